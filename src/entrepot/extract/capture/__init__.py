"""Change data capture from PostgreSQL's logical decoding, MySQL's binlog, and Debezium events."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from typing import Protocol, cast

from entrepot.errors import EntrepotError, ProjectError
from entrepot.extract.capture.log_retention import Retention
from entrepot.extract.delivery import Delivery, Position, Request
from entrepot.extract.remote.addresses import detect_scheme
from entrepot.project import Source
from entrepot.secrets import expand_variables, redact
from entrepot.workspace import Workspace

_MODULES = {"postgresql": "postgres", "mysql": "mysql"}


class _LogModule(Protocol):
    """The functions that the `postgres` and `mysql` modules both provide."""

    def deliveries(self, url: str, request: Request) -> Iterator[Delivery]: ...

    def measure_retention(self, url: str, position: Position) -> Retention: ...


def deliveries(request: Request) -> Iterator[Delivery]:
    """Yield the source's new changes from Kafka, from event files, or from its database's log."""
    if request.source.kafka:
        from entrepot.extract.capture import kafka

        return kafka.deliveries(request)
    if request.source.files:
        from entrepot.extract.capture import event_files

        return event_files.deliveries(request)
    kind, url = _resolve_database(request.source)
    return _import_log_module(kind).deliveries(
        url, replace(request, position=_keep_log_position(request.position))
    )


def acknowledge(request: Request) -> None:
    """Advance a PostgreSQL slot to the committed position. No other log waits for its readers."""
    if request.source.capture and request.position and "slot" in request.position and not request.dry_run:
        from entrepot.extract.capture import postgres

        postgres.acknowledge(_resolve_database(request.source)[1], request.position)


def measure_retention(workspace: Workspace, source: Source, position: Position | None) -> Retention:
    """Return how much log the server holds for a source. Never fails, and gives up on a slow server."""
    try:
        (kind, url), position = _resolve_database(source), _keep_log_position(position)
        if kind == "postgres":
            from entrepot.extract.capture.slots import choose_slot_name

            position = {**(position or {}), "slot": choose_slot_name(workspace, source, position)}
        return _import_log_module(kind).measure_retention(url, position) if position else Retention()
    except (EntrepotError, OSError) as error:
        return Retention(note=redact(f"How much log it retains is not known. {error}"))


def release(workspace: Workspace, source: Source, position: Position | None) -> list[str]:
    """Drop the source's slot and publication. Return messages on what was done and what is left to do."""
    kind, url = (
        _resolve_database(source)
        if source.capture or (source.database and _keep_log_position(position))
        else ("", "")
    )
    if kind != "postgres":
        raise ProjectError(f"{source.name} holds no slot. Only a PostgreSQL source with capture = true does.")
    from entrepot.extract.capture import postgres, slots

    return postgres.release(url, slots.choose_slot_name(workspace, source, position))


def _keep_log_position(position: Position | None) -> Position | None:
    """Return the position if it is one in a log. The source may have been read in another way before."""
    return position if position and "place" in position else None


def _resolve_database(source: Source) -> tuple[str, str]:
    """Return the name of the module that captures the source's database, and the expanded URL."""
    url = expand_variables(source.database or "")
    kind = _MODULES.get(detect_scheme(url))
    if kind is None:
        raise ProjectError(
            f"sources.{source.name}.capture: Only postgresql:// and mysql:// databases can be captured. "
            "For another, use a cursor, or Debezium's events."
        )
    return kind, url


def _import_log_module(kind: str) -> _LogModule:
    return cast(_LogModule, import_module(f"{__name__}.{kind}"))
