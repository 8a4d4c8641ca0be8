"""Checks whether new loads have made stored values an erased person's.

A late delivery may move a hand-over, an undo may bring back a reference, and the other holder of a joint
account may leave it. This looks only at the keys that were loaded since the last check.
"""

from datetime import datetime

from entrepot.ledger import state
from entrepot.privacy import pending, vault_edits
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.hand_overs import has_changed_hands
from entrepot.privacy.journal import Journal
from entrepot.privacy.raw_files import list_unloaded, open_raw_file
from entrepot.privacy.search import open_search
from entrepot.session import Session


def recheck(session: Session, journal: Journal) -> bool:
    """Return True if all that is stored must be searched again. If not, note that nothing is due."""
    if _may_hold_erased_values(session, journal):
        return True
    with session.transaction():
        session.ledger.put(state.RECHECKED, pending.describe_history(session))
    return False


def _may_hold_erased_values(session: Session, journal: Journal) -> bool:
    if not any(status.erased or status.erased_until for status in journal.statuses.values()):
        return False
    then = session.ledger.get(state.RECHECKED)
    if not then or not then["seen"]:
        return True
    since, numbers = datetime.fromisoformat(then["seen"]), tuple(pending.list_settled_batches(session))
    settled = session.ledger.batches("raw IS NOT NULL", batch=numbers) if numbers else []
    with open_search(session, journal, by_token=True) as search:
        search.add_saved_keys()  # screening has left only marks of the people themselves
        search.probes_every_key = bool(settled)
        files = [open_raw_file(session, session.raw.open(b).path, b.source, b) for b in settled]
        plan = ErasurePlan(search, [*files, *(u.file for u in list_unloaded(search).values())], since=since)
        holders = plan.holders
        for name, rows in holders.rows.items():
            if name in plan.vault_matches and search.count_rows(
                vault_edits.select_changed_rows(search, plan.vault_matches[name])
            ):
                return True
            if search.count_rows(f"{plan.losses.matches[name]} WHERE _file >= 0 AND _changed"):
                return True
            # A batch that was set aside may have named a holder for whose sake values were kept.
            if search.count_rows(f"{rows} WHERE _file BETWEEN 0 AND {len(files) - 1}"):
                return True
        return has_changed_hands(holders, since, holders.select_erased_keys)
