"""Taking a loaded batch back, for `undo` or to put it to the gates again."""

from datetime import datetime

from entrepot.ledger import Batch, Load, state
from entrepot.ledger.loads import RULES
from entrepot.load import writer
from entrepot.load.time_zones import apply_time_zones
from entrepot.session import Session


def withdraw_batch(session: Session, batch: Batch, **columns: object) -> tuple[Batch, list[Batch]]:
    """Withdraw a batch's statements and update its `columns`, in the caller's transaction.

    Return the batch, and the file that it had replaced, if any, which is loaded again.
    """
    ledger, source = session.ledger, session.project.sources[batch.source]
    loads = ledger.loads(batch=batch.batch)
    last, replaced = loads[-1], _find_replaced_load(session, loads)
    load = ledger.next_load(
        session.workspace.now(), batch.source, withdraws=last.load, restores=replaced, part=last.part
    )
    writer.withdraw(session, load)
    if source.is_log or source.has_dependent_files:
        writer.reload_dependents(session, batch.batch)
    restored = [
        ledger.update_batch(ledger.batch(earlier.batch or 0), status="loaded", reason=None)
        for earlier in (ledger.loads(load=replaced) if replaced else [])
    ]
    batch = ledger.update_batch(batch, **columns)
    if restored:  # it may be from before an edit of the time zone, or from before the upgrade
        from entrepot.load.old_loads import reload_old_loads

        apply_time_zones(session)
        reload_old_loads(session, source)
    return batch, restored


def can_recall(session: Session, batch: Batch) -> bool:
    """True if a loaded batch may be judged again: nobody approved it, and retention has not reached it."""
    if batch.waived or batch.raw is None:
        return False
    if session.ledger.loads(f"rules < {RULES}", batch=batch.batch):  # format 2 did not record approvals
        return False
    if horizon := session.ledger.get(state.HISTORY_HORIZON[batch.source]):
        has_own_times = session.project.sources[batch.source].inscribed_at
        return not has_own_times and batch.delivered_at > datetime.fromisoformat(horizon)
    return True


def _find_replaced_load(session: Session, loads: list[Load]) -> int | None:
    """Return the load of another batch that these loads of one batch withdrew, if it is still replaced."""
    for load in reversed(loads):  # the later ones may only reload the batch itself
        for withdrawn in session.ledger.loads(load=load.withdraws) if load.withdraws else []:
            if withdrawn.batch != load.batch:
                is_replaced = session.ledger.batch(withdrawn.batch or 0).status == "replaced"
                return withdrawn.load if is_replaced else None
    return None
