"""Settings of notifications and OpenLineage events."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from entrepot.project.settings import SettingError, Settings, Strings


def _check_addresses(given: tuple[str, ...]) -> tuple[str, ...]:
    for address in given:
        if not re.fullmatch(r"[^\s@<>,]+@[^\s@<>,]+", address):
            raise ValueError(f'"{address}" is no e-mail address. Write one such as "ops@example.org".')
    return given


class Email(Settings):
    server: str
    """smtp://host:587 or smtps://host:465, with user:${PASSWORD}@ before the host if it needs a login."""
    sender: Annotated[Strings, AfterValidator(_check_addresses)] = Field(
        alias="from", min_length=1, max_length=1
    )
    """The sender's address."""
    to: Annotated[Strings, AfterValidator(_check_addresses)] = Field(min_length=1)
    """The recipients."""


class Notify(Settings):
    name: str | None = None
    """The project's name in messages. Default: its folder's name."""
    email: Email | None = None
    """Send each message by e-mail."""
    webhook: str | None = None
    """A URL that is sent each message as JSON."""


class OpenLineage(Settings):
    url: str | None = None
    """The endpoint that takes events, such as http://localhost:5000/api/v1/lineage."""
    token: str | None = None
    """A bearer token for it, as ${NAME}."""
    file: str | None = None
    """A file to which events are appended, one per line."""
    namespace: str = "entrepot"
    """The namespace of the jobs and the sources."""

    @model_validator(mode="after")
    def _require_destination(self) -> Self:
        if not self.url and not self.file:
            raise SettingError(problem="Say where events go, with url or file.")
        return self


class Integrations(Settings):
    """The part of `Project` that configures notifications and lineage events."""

    notify: Notify | None = None
    """Who is notified of a stopped batch, a failed or stale source, or a missing delivery."""
    openlineage: OpenLineage | None = None
    """Where OpenLineage events go."""
