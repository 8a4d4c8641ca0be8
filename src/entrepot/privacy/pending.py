"""Whether the warehouse is behind the journal of erasures.

Every command asks, so this module is cheap, and imports the code that does the work only when there is some.
"""

from datetime import datetime

from entrepot.errors import UsageError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.ledger.batches import UNLOADED
from entrepot.privacy.journal import Journal
from entrepot.privacy.purposes import have_purposes_changed
from entrepot.project import Project
from entrepot.session import Session
from entrepot.workspace import Workspace

RESTRICTED_CHECKPOINT = "audit.restricted"


def open_journal(workspace: Workspace, ledger: Ledger) -> Journal:
    """Return the journal. Refuse one that lacks its secret, or entries that the warehouse has applied."""
    journal = Journal(workspace)
    if seal := ledger.get(state.JOURNAL_APPLIED):
        journal.require_entries(seal)
    if journal.content:
        _ = journal.secret
    return journal


def is_erasure_pending(session: Session) -> bool:
    """True if the warehouse may show someone who is erased or restricted, so that a writer must go first."""
    ledger, seal = session.ledger, session.ledger.get(state.JOURNAL_APPLIED)
    # Until someone is listed, a warehouse on a server can be read from a machine that has no journal.
    needs_journal = (seal and seal["entries"]) or Journal(session.workspace).content
    behind = needs_journal and is_behind(ledger, open_journal(session.workspace, ledger))
    return bool(behind or ledger.get(state.UNFINISHED_ERASURE))


def require_journal_applied(session: Session) -> None:
    """Refuse a dry run on a warehouse that is behind the journal: it could not clean the raw batches."""
    if (
        is_behind(session.ledger, open_journal(session.workspace, session.ledger))
        and session.ledger.last_batch()
    ):
        raise UsageError("An erasure is not finished. `entrepot status` finishes it; then try again.")


def is_work_due(session: Session) -> bool:
    """True if a writer has an erasure to apply or to finish, or a legal hold has ended."""
    ledger, journal = session.ledger, open_journal(session.workspace, session.ledger)
    if session.dry_run:
        have_purposes_changed(session)  # which refuses an edit that would lose objections
        return False
    is_due = needs_search(session, journal) or is_recheck_due(session, journal)
    return is_due or may_hold_have_ended(session) or bool(ledger.get(state.UNFINISHED_ERASURE))


def may_hold_have_ended(session: Session) -> bool:
    """True if a legal hold has run out, or a batch that one may rest on is no longer waiting."""
    if not (end := session.ledger.get(state.NEXT_HOLD_END)):
        return False
    return datetime.fromisoformat(end) <= session.workspace.now() or bool(list_settled_batches(session))


def describe_history(session: Session) -> state.Rechecked:
    """Return what decides whose the stored values are: the last load, and the batches that may yet load."""
    ledger, sources = session.ledger, session.project.erasure_scopes
    last, waiting = ledger.last_load(sources), ledger.batches(f"(status IN {UNLOADED} OR pending > 0)")
    return {
        "seen": last.isoformat() if last else None,
        "unloaded": [b.batch for b in waiting if b.source in sources],
    }


def list_settled_batches(session: Session) -> list[int]:
    """Return the batches that were waiting at the last recheck, and no longer are."""
    then = session.ledger.get(state.RECHECKED)
    if not then or not then["unloaded"]:
        return []
    return sorted({*then["unloaded"]} - {*describe_history(session)["unloaded"]})


def is_recheck_due(session: Session, journal: Journal) -> bool:
    """True if history has changed since the last check, which may give the erased more data."""
    return not journal.is_blank and session.ledger.get(state.RECHECKED) != describe_history(session)


def needs_search(session: Session, journal: Journal) -> bool:
    """True if all that is stored must be searched for the journal's people: it grew, or the model changed."""
    edited = not journal.is_blank and session.ledger.get(state.ERASURE_MODEL) != fingerprint_model(
        session.project
    )
    return have_purposes_changed(session) or edited or is_behind(session.ledger, journal)


def is_behind(ledger: Ledger, journal: Journal) -> bool:
    """True if the journal has entries that the warehouse has not applied."""
    return not journal.is_blank and ledger.get(state.JOURNAL_APPLIED) != journal.seal()


def mark_unfinished(ledger: Ledger, *, scrub: bool) -> None:
    """Note that the outputs must be cleaned; with `scrub`, the warehouse's storage too."""
    before = ledger.get(state.UNFINISHED_ERASURE)
    scrub = scrub or bool(before and before["scrub"])
    ledger.put(state.UNFINISHED_ERASURE, state.UnfinishedErasure(scrub=scrub))


def list_newly_restricted_rows(session: Session) -> None:
    """Add the rows of restricted people that were loaded since the last refresh to `audit.restricted`."""
    ledger = session.ledger
    if ledger.get(state.ANYONE_RESTRICTED) and (
        lag := ledger.lag(RESTRICTED_CHECKPOINT, "", session.project.erasure_scopes)
    ):
        from entrepot.privacy.restriction import list_restricted_rows

        with session.transaction():
            list_restricted_rows(session, open_journal(session.workspace, ledger), lag.since)
            ledger.save_checkpoint(lag)


def fingerprint_model(project: Project) -> str:
    """Return a fingerprint of the columns that erasure reaches, and of the rows that legal holds keep."""
    scopes = [
        (n, r.person, r.person_keys, r.parents, r.owners, r.personal_values, r.personal_key_columns)
        for n, r in project.erasure_scopes.items()
    ]
    holds = [(name, source.legal_hold) for name, source in project.sources.items() if source.legal_hold]
    members = [project.find_undecided_member(source.hub) for source in project.sources.values()]
    keys = [kind.key_normalisation for kind in project.subject_types.values()]
    return fingerprint([scopes, members, holds, keys, project.privacy.renamed])
