"""Upgrading a warehouse from format 2, the only earlier format that was released."""

from entrepot.commands import steps
from entrepot.ledger import Ledger, state
from entrepot.ledger.ledger import FORMAT
from entrepot.report import Report
from entrepot.session import Session

_OBSOLETE_NOTES = [state.Note[str]("marts", "edition"), state.Note[str]("documents", "edition")]


def upgrade_tables(ledger: Ledger) -> None:
    """Take the first step, in the caller's transaction: make what is stored readable by this release.

    A restore puts an old backup's rows into today's tables, so a table may have its new shape already.
    """
    for note in _OBSOLETE_NOTES:
        ledger.put(note, None)
    ledger.put(state.CHECKPOINT["marts"], None)  # its tables' fingerprints are computed differently now
    ledger.put(state.UPGRADED_FROM, ledger.format)
    ledger.put(state.FORMAT, FORMAT)


def finish_upgrade(session: Session, report: Report) -> None:
    """Take the last step, once the vault fits the project file: derive the outputs again."""
    if not session.ledger.get(state.UPGRADED_FROM):
        return
    steps.refresh_outputs(
        session, Report()
    )  # `status` tells of an output that fails, and each run tries again
    with session.transaction():
        session.ledger.put(state.UPGRADED_FROM, None)
