"""Where privacy enters every command: nobody who was erased comes back, and no erasure stays half done.

With nobody erased, these cost next to nothing: the work is imported when there is some.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from entrepot.errors import UsageError, WarehouseError
from entrepot.ledger import Batch
from entrepot.privacy.encryption import raw_key
from entrepot.privacy.journal import Journal
from entrepot.project import Project, Source

if TYPE_CHECKING:
    from entrepot.extract.delivery import Request, Rows
    from entrepot.flow.session import Session
    from entrepot.staging.raw import RawFile

# The ledger's notes of this kind: "journal", how much of it is applied; "model", under which declarations;
# "unfinished", while what is derived or deleted may still hold someone; "restricted"; and "holds".
PRIVACY = "privacy"
STORED = "minimised"  # by source: how its raw batches are stored


def checked_journal(session: Session) -> Journal:
    journal = Journal(session.workspace)
    if seal := session.ledger.get(PRIVACY, "journal"):
        journal.insist_on(seal)
    if journal.content:
        _ = journal.secret
    return journal


def is_pending(session: Session) -> bool:
    """A reader must let a writer go first: the warehouse may show people whom the journal says are gone."""
    seal = session.ledger.get(PRIVACY, "journal")
    # Until someone is listed, a warehouse on a server can be read from a machine that has no journal.
    needed = (seal and seal["entries"]) or Journal(session.workspace).content
    behind = needed and is_behind(session, checked_journal(session))
    return bool(behind or session.ledger.get(PRIVACY, "unfinished"))


def before_handing_out(session: Session) -> None:
    """For a writer that does not `resume`, and is about to put rows where no erasure will reach them."""
    if is_pending(session):
        raise WarehouseError(
            "An erasure or a restriction is not finished, so nothing was written. "
            "`entrepot run` finishes it, or says what is in the way."
        )
    restrict(session)


def is_behind(session: Session, journal: Journal) -> bool:
    return not journal.is_blank and session.ledger.get(PRIVACY, "journal") != journal.seal()


def conform(session: Session) -> None:
    """Before the vault follows an edit of the project file, the raw batches do."""
    project, journal = session.project, checked_journal(session)
    if session.rehearsal:
        if is_behind(session, journal) and session.ledger.last_batch():
            raise UsageError("An erasure is not finished. `entrepot status` finishes it; then try again.")
        return
    if project.kinds:
        journal.start()
        if not session.ledger.get(PRIVACY, "journal"):  # so that even the oldest backup knows there is one
            with session.transaction():
                session.ledger.put(PRIVACY, "journal", journal.blank_seal())
    for source in project.sources.values():
        if session.ledger.get(STORED, source.name) != storage(project, source):
            from entrepot.flow.people.sweeping import store_again

            store_again(session, source)


def resume(session: Session) -> None:
    """Once the vault fits the project: apply what the warehouse has not, and finish what was cut short."""
    ledger, journal = session.ledger, checked_journal(session)
    if session.rehearsal:
        return
    stale = not journal.is_blank and ledger.get(PRIVACY, "model") != model(session.project)
    holds = ledger.get(PRIVACY, "holds")
    due = holds and datetime.fromisoformat(holds) <= session.workspace.now()
    if stale or due or is_behind(session, journal) or ledger.get(PRIVACY, "unfinished"):
        from entrepot.flow.people.sweeping import catch_up

        catch_up(session, journal, sweep=stale or is_behind(session, journal))


def restrict(session: Session) -> None:
    """Before anything is derived: list the rows of restricted people that have been loaded since."""
    if session.ledger.get(PRIVACY, "restricted") and (
        lag := session.ledger.lag("audit.restricted", "", session.project.reaches)
    ):
        from entrepot.flow.people.sweeping import list_restricted

        with session.transaction():
            list_restricted(session, checked_journal(session), lag.since)


def store_raw(
    request: Request, path: Path, rows: Iterable[Rows], about: Callable[[], Mapping[str, Any]]
) -> RawFile:
    """Write a delivery as the project wants it stored: minimised on the way, and encrypted."""
    from entrepot.staging.raw import write_raw

    workspace, source = request.workspace, request.source
    if not minimises(source):
        return write_raw(path, rows, about, raw_key(workspace.project))
    from entrepot.privacy.minimising import Minimiser

    minimiser = Minimiser(workspace, source)
    return write_raw(path, minimiser.rows(rows), lambda: minimiser.about(about()), raw_key(workspace.project))


def screened(session: Session, batches: Sequence[Batch]) -> list[Batch]:
    """Take erased people out of raw files that are still in `incoming/`, before the ledger knows them."""
    if not batches or (journal := checked_journal(session)).is_blank:
        return list(batches)
    from entrepot.flow.people.sweeping import screen

    return screen(session, journal, batches)


def minimises(source: Source) -> bool:
    return bool(source.drop) or any(column.pseudonymise for column in source.columns.values())


def storage(project: Project, source: Source) -> dict[str, Any] | None:
    hashed = {name: list(c.header) for name, c in source.columns.items() if c.pseudonymise}
    wanted = {"drop": list(source.drop), "hashed": hashed, "encrypted": bool(project.privacy.encryption_key)}
    return wanted if any(wanted.values()) else None


def model(project: Project) -> str:
    """Changes whenever erasure would reach other columns, or a legal hold other rows."""
    reaches = [(n, r.person, r.ties, r.parents, r.personal, r.veiled) for n, r in project.reaches.items()]
    holds = [(name, source.legal_hold) for name, source in project.sources.items() if source.legal_hold]
    keys = [kind.spelling for kind in project.kinds.values()]
    return hashlib.sha256(repr([reaches, holds, keys, project.privacy.renamed]).encode()).hexdigest()[:16]
