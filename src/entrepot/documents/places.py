"""Where a set of documents is stored in Redis. The ledger records this, so it holds no secret."""

import re
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

from entrepot.errors import ProjectError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.project import Project
from entrepot.project.documents import REDIS_SCHEMES, DocumentSet
from entrepot.secrets import expand_variables, register_secret

_VARIABLE = r"\$\{\w+\}"
_PASSWORDS = (
    re.compile(rf"(://[^/:@]*:)(?!{_VARIABLE}@).*(?=@)"),
    re.compile(rf"([?&]\w*password=)(?!{_VARIABLE}(?:&|$))[^&]*"),
)


@dataclass(frozen=True)
class Place:
    """A Redis database and a key prefix. The names of the fields are stored in the ledger."""

    name: str  # of the documents
    prefix: str
    store: str  # the setting, without any literal password
    server: str  # a digest of the address, which may come from the environment

    @classmethod
    def from_documents(cls, documents: DocumentSet) -> "Place":
        store = documents.store
        for password in _PASSWORDS:
            store = password.sub(r"\1", store)
        return cls(
            documents.name, documents.prefix or "", store, fingerprint_server(documents.name, documents.store)
        )

    @property
    def id(self) -> str:
        return fingerprint([self.name, self.prefix, self.server])

    @property
    def address(self) -> str:
        """The URL without its login and options, for messages."""
        return re.sub(r"(?<=://).*@|\?.*", "", self.store)

    @property
    def description(self) -> str:
        return f'under "{self.prefix}" in Redis at {self.address}'


def fingerprint_server(name: str, store: str) -> str:
    """Return a fingerprint of the host, port and database in the URL `store`. Raise if it is invalid."""
    url = expand_variables(store)
    with suppress(ValueError):
        parts = urlsplit(url)
        options = parse_qs(parts.query)
        for option in options:
            if option.endswith("password"):
                register_secret(options[option][0])
        host, database = parts.hostname, parts.path.strip("/") or "0"
        if parts.scheme == "unix":
            host, database = parts.path, "0"
        if url.startswith(REDIS_SCHEMES) and host and database.isdecimal():
            return fingerprint([host, parts.port or 6379, options.get("db", [database])[0]])
    raise ProjectError(
        f"documents.{name}.store is not a Redis URL. Write it like redis://user:${{PASSWORD}}@host:6379/0, "
        "with any / ? # or @ of a password percent-encoded."
    )


def list_former_places(ledger: Ledger, project: Project) -> list[Place]:
    """Return the places that were written to, and that the project file no longer names."""
    found = []
    for note in ledger.all(state.REDIS_PLACES).values():
        place = Place(**note["place"])
        documents = project.document_sets.get(place.name)
        with suppress(ProjectError):  # a store that cannot be read just now has not moved
            if not documents or not documents.in_redis or Place.from_documents(documents).id != place.id:
                found.append(place)
    return found
