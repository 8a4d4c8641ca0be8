"""Retention, which `run` applies and `run --dry-run` previews. With nothing due, it imports nothing heavy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from entrepot.errors import UsageError
from entrepot.ledger import Batch, state
from entrepot.ledger.batches import NEEDS_A_PERSON
from entrepot.outputs.output import Output
from entrepot.privacy.pending import mark_unfinished, open_journal
from entrepot.project import Project, Source
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.vault.statements import Statements
from entrepot.words import count

_SETTLED = f"raw IS NOT NULL AND status <> 'staged' AND NOT {NEEDS_A_PERSON}"


def apply_retention(session: Session, outputs: Sequence[Output]) -> list[str]:
    """Remove what has expired, and return sentences on it; in a dry run, on what would be removed."""
    project, done = session.project, list[str]()
    for source in project.sources.values():
        if source.retention.raw:
            done += _raw(session, source, source.retention.raw)
    done += _undeclared(session)
    for kind in project.subject_types.values():
        if period := project.inactive_period(kind):
            done += _inactive(session, outputs, kind, period)
    for source in project.sources.values():
        if source.retention.versions:
            done += _versions(session, source, source.retention.versions)
    verb = "would remove" if session.dry_run else "removed"
    return [f"Retention {verb} {what}." for what in done]


def describe_retention(session: Session) -> list[str]:
    """For `status`: when undeclared columns expire next, and how far back history goes."""
    found, project = [], session.project
    for name, source in project.sources.items():
        if period := project.undeclared_period(source):
            trimmed = _get_expired_columns(session, name)["through"]
            where = f"batch > {trimmed} AND {_SETTLED}" + (
                "" if source.ignore else " AND notes LIKE '%Not declared%'"
            )
            if kept := session.ledger.batches(where, source=name):
                day = _day(project, kept[0].received_at + period)
                found.append(
                    f"The undeclared columns of {name} expire from {day} on, starting with {kept[0].label}. "
                    "Declare those that you need before then."
                )
        if since := get_horizon(session, name):
            found.append(
                f"The history of {name} is complete from {_day(project, since)}; older versions have expired."
            )
    return found


def get_horizon(session: Session, source: str) -> datetime | None:
    """Versions that had ended by then are gone, so answers about earlier times are incomplete."""
    noted = session.ledger.get(state.HISTORY_HORIZON[source])
    return datetime.fromisoformat(noted) if noted else None


def require_undoable(session: Session, batch: Batch) -> None:
    """Undoing a batch brings back what held before it, so that must still be there."""
    if limit := get_horizon(session, batch.source):
        load = session.ledger.loads(batch=batch.batch)[-1]
        statements = Statements(session.engine.dialect, session.project.sources[batch.source], load.part)
        noted = statements.select_recorded(f"_load = {load.load}")
        earliest = load.covers or session.engine.value(f"SELECT min(inscribed_at) FROM ({noted}) AS noted")
        if earliest and earliest <= limit:
            raise UsageError(
                f"Batch {batch.batch} cannot be undone: the versions that it replaced have expired. "
                "Deliver a correction instead."
            )


def _get_expired_columns(session: Session, source: str) -> state.ExpiredColumns:
    return session.ledger.get(state.EXPIRED_COLUMNS[source]) or {"through": 0, "but": []}


def _day(project: Project, time: datetime) -> str:
    return time.astimezone(project.zone).date().isoformat()


def _ago(session: Session, period: timedelta) -> datetime:
    return session.workspace.now() - period


def _raw(session: Session, source: Source, period: timedelta) -> Iterator[str]:
    ledger, limit = session.ledger, _ago(session, period)
    expired = ledger.batches(f"{_SETTLED} AND received_at <= {ledger.literal(limit)}", source=source.name)
    if expired:
        yield f"the raw copy of {count(len(expired), 'batch', 'batches')} of {source.name}"
    if session.dry_run:
        return
    if expired:
        with session.transaction():
            _drop_values(session, expired)
            for batch in expired:
                session.ledger.update_batch(batch, raw=None)
    # By age too, and not only by the ledger: a crash or an older warehouse may have left files that it lacks.
    kept = {batch.raw for batch in session.ledger.batches("raw IS NOT NULL", source=source.name)}
    numbers = {batch.batch for batch in session.ledger.batches(raw=None, source=source.name)}
    for path in session.workspace.home("raw", source.name).glob("[0-9]*-*"):
        named = int(path.name.partition("-")[0]) in numbers
        if path.name not in kept and (named or path.stat().st_mtime <= limit.timestamp()):
            path.unlink()


def _drop_values(session: Session, batches: list[Batch], only: str = "TRUE") -> None:
    """The values in error lists go with the raw ones that they copy."""
    from entrepot.privacy.audit_cleanup import drop_values

    if drop_values(session.ledger, [batch.batch for batch in batches], only):
        mark_unfinished(session.ledger, scrub=True)


def _undeclared(session: Session) -> Iterator[str]:
    ledger, project, due = session.ledger, session.project, []
    for name, source in project.sources.items():
        if period := project.undeclared_period(source):
            noted = _get_expired_columns(session, name)
            new = f"(batch > {noted['through']} OR batch IN ({', '.join(map(str, [0, *noted['but']]))}))"
            old = f"received_at <= {ledger.literal(_ago(session, period))}"
            due.append(f"(source = {ledger.literal(name)} AND {new} AND {old})")
    batches = ledger.batches(f"{_SETTLED} AND ({' OR '.join(due)})") if due else []
    for name in dict.fromkeys(batch.source for batch in batches):
        yield from _trim(session, name, [batch for batch in batches if batch.source == name])


def _trim(session: Session, name: str, batches: list[Batch]) -> Iterator[str]:
    from entrepot.privacy.expiry import expire_undeclared
    from entrepot.privacy.raw_files import open_raw_file

    there = [batch for batch in batches if session.raw.path(batch).exists()]
    files = [
        copy
        for batch in there
        if (copy := open_raw_file(session, session.raw.path(batch), name, batch)).undeclared
    ]
    if files:
        yield f"the undeclared columns of {count(len(files), 'batch', 'batches')} of {name}"
    if session.dry_run:
        return
    for copy in files:
        expire_undeclared(copy)
    noted = _get_expired_columns(session, name)
    through, done = max(noted["through"], batches[-1].batch), {batch.batch for batch in batches}
    passed = session.ledger.batches(
        f"batch > {noted['through']} AND batch <= {through} AND raw IS NOT NULL", source=name
    )
    with session.transaction():
        if files:
            _drop_values(session, [copy.batch for copy in files if copy.batch], '"column" IS NULL')
        but = sorted({*noted["but"], *(batch.batch for batch in passed)} - done)
        session.ledger.put(state.EXPIRED_COLUMNS[name], state.ExpiredColumns(through=through, but=but))


def _stamp(session: Session, sources: list[str], period: timedelta) -> list[object]:
    """Rules that read the whole vault are applied once a day, and again when old statements come late."""
    ledger, limit = session.ledger, _ago(session, period)
    late = f'"until" <= {ledger.literal(limit)} AND source IN ({", ".join(map(ledger.literal, sources))})'
    loads = session.engine.value(f"SELECT count(*) FROM {ledger.table('loads')} WHERE {late}")
    return [_day(session.project, limit), loads, [ledger.get(state.GENERATION[source]) for source in sources]]


def _versions(session: Session, source: Source, period: timedelta) -> Iterator[str]:
    rule = f"versions of {source.name}"
    if session.ledger.get(state.RETENTION_APPLIED[rule]) == _stamp(session, [source.name], period):
        return
    from entrepot.privacy.expiry import ClosedVersions
    from entrepot.privacy.search import open_search

    limit = _ago(session, period)
    with open_search(session, open_journal(session.workspace, session.ledger), by_token=False) as search:
        closed = ClosedVersions(search, source, limit)
        rows = len(closed)
        with session.transaction():
            if rows:
                closed.drop()
                session.ledger.invalidate(source.name)
                session.ledger.put(
                    state.HISTORY_HORIZON[source.name],
                    max(limit, get_horizon(session, source.name) or limit).isoformat(),
                )
                mark_unfinished(session.ledger, scrub=True)
            session.ledger.put(state.RETENTION_APPLIED[rule], _stamp(session, [source.name], period))
    if rows:
        day = _day(session.project, limit)
        yield f"{count(rows, 'row')} of versions of {source.name} that had ended by {day}"


def _inactive(
    session: Session, outputs: Sequence[Output], kind: SubjectType, period: timedelta
) -> Iterator[str]:
    project, rule, sources = session.project, f"people of {kind.name}", list(session.project.erasure_scopes)
    if session.ledger.get(state.RETENTION_APPLIED[rule]) == _stamp(session, sources, period):
        return
    from entrepot.privacy.rights import expire_inactive_people

    limit = _ago(session, period)
    if people := expire_inactive_people(session, outputs, kind, limit):
        yield f"{count(people, 'person', 'people')} of {kind.name}, inactive since {_day(project, limit)}"
    with session.transaction():
        session.ledger.put(state.RETENTION_APPLIED[rule], _stamp(session, sources, period))
