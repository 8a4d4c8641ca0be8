"""Files that come again under their name and time: whether the later one corrects a stopped one, or adds."""

from dataclasses import replace

from entrepot.ledger import Batch
from entrepot.ledger.batches import STOPPED
from entrepot.load.order.file_order import is_undated
from entrepot.load.order.file_times import is_corrected_by_hand
from entrepot.load.pending import PendingLoad
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import text
from entrepot.staging import gates


def may_be_partial(source: Source, batch: Batch) -> bool:
    """True for a file that may have rows which the next one of its name and time will not repeat."""
    is_window = batch.kind == "snapshot" and source.keeps_absent_keys and not is_undated(source, batch)
    return bool(batch.digest) and (batch.kind == "changes" or is_window)


def replace_corrected_files(session: Session, batch: Batch) -> None:
    """Mark the stopped files that a new one corrects as replaced. It stages them, so call it first."""
    if not may_be_partial(session.project.sources[batch.source], batch):
        return
    for old in session.ledger.batches(source=batch.source, delivery=batch.delivery, status=STOPPED):
        is_same_time = batch.number is not None or old.delivered_at == batch.delivered_at
        if old.batch < batch.batch and is_same_time and is_corrected_by(session, old, batch):
            session.ledger.update_batch(old, status="replaced", reason=f"Replaced by batch {batch.batch}.")


def is_corrected_by(session: Session, old: Batch, new: Batch) -> bool:
    """True if `new` takes the place of `old`, an earlier file of its name and time that is not loaded.

    Where files correct, it may lack as many keys as a correction of a loaded file may. Where they add, only a
    rejected file is replaced, and only by one that has all its keys.
    """
    source, local = session.project.sources[old.source], session.engine.local
    adds = source.resent == "adds"
    if not may_be_partial(source, old) or is_corrected_by_hand(session, old):
        return True
    if not adds and source.change_limit is None:
        return True
    if adds and old.status != "rejected":
        return False
    staged = PendingLoad(session, replace(old, delivered_at=new.delivered_at)).staged if old.raw else None
    if not (staged and new.raw) or staged.refusal:
        return not adds
    keys = f"SELECT hash_key, {'inscribed_at' if adds else 'NULL::TIMESTAMPTZ'} AS _at FROM {staged.rows}"
    if adds and not any(source.columns[name].row_id for name in source.key_columns):
        keys += f"""
            UNION ALL SELECT hash_key, NULL FROM {staged.row_errors}
            WHERE severity = 'error' AND hash_key IS NOT NULL GROUP BY hash_key
            HAVING count_if("column" IN ({", ".join(map(text, source.key_columns))})) = 0"""
    local.execute(f"CREATE OR REPLACE TEMP TABLE stopped_keys AS SELECT DISTINCT * FROM ({keys})")
    ((had,),) = local.execute("SELECT count(*) FROM stopped_keys").fetchall()
    if not had:
        return not adds
    staged = PendingLoad(session, replace(new, status="held")).staged
    if staged.refusal:
        return False
    ((lacking,),) = local.execute(f"""
        SELECT count(*) FROM stopped_keys AS k
        ANTI JOIN {staged.rows} AS r
            ON r.hash_key = k.hash_key AND r.inscribed_at = coalesce(k._at, r.inscribed_at)
        ANTI JOIN {staged.row_errors} AS e ON e.hash_key = k.hash_key AND e.severity = 'error'""").fetchall()
    return not (lacking if adds else gates.check_resent(source, old, lacking, had))
