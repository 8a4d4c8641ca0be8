"""Every write to the vault: a new load, a withdrawal, or a reload. No other module calls `VaultWriter`."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from entrepot.ledger import Batch, Load
from entrepot.load.cdc import dependents
from entrepot.load.cdc.unsent import complete_log_rows
from entrepot.load.lists import attach_lists, get_list_parent
from entrepot.load.restaging import NoLongerLoads, stage_as_loaded
from entrepot.session import Session
from entrepot.sql import names
from entrepot.staging.staged import Staged
from entrepot.vault.diff import Diff
from entrepot.vault.incoming import IncomingRows
from entrepot.vault.layout import ERASED
from entrepot.vault.live_reads import LiveRead
from entrepot.vault.writer import VaultWriter


def compare(session: Session, batch: Batch, staged: Staged, load: Load) -> Diff:
    """Compare a batch's good rows with the vault, as the statements of `load`. Nothing is written."""
    engine, source = session.engine, session.project.sources[batch.source]
    columns = ["hash_key", "inscribed_at", "_sequence", "_line", "_deleted", ERASED, *source.stored_columns]
    if source.is_log:
        staged = complete_log_rows(session, batch, staged, load)
    typed = f"SELECT {names(columns)} FROM {staged.rows}"
    incoming = IncomingRows(
        engine, typed, staged.good, staged.one_per_key, batch.delivered_at, keyless=staged.keyless
    )
    if staged.bad:
        errors = f"{staged.row_errors} WHERE severity = 'error'"
        keys = f"SELECT DISTINCT hash_key FROM {errors} AND hash_key IS NOT NULL"
        incoming.quarantined_keys = engine.upload("quarantined_keys", keys)
    if batch.live:
        LiveRead(engine, session.project, batch, get_list_parent(session, source.name)).adjust(incoming)
    latest = batch.delivered_at
    if (
        batch.kind != "snapshot"
        and (source.inscribed_at or source.deleted or source.is_log or batch.live)
        and staged.good
    ):
        incoming.earliest, latest = (time or batch.delivered_at for time in incoming.find_time_range())
    covers = batch.kind == "snapshot" and not source.keeps_absent_keys and not staged.keyless
    load = replace(
        load, stands=True, part=batch.part or "", covers=incoming.earliest if covers else None, until=latest
    )
    load = replace(load, precedence=find_precedence(batch, source.delivery))
    attach_lists(session, batch, staged, load, incoming)
    if incoming.lists and (last_list := engine.value(f"SELECT max(inscribed_at) FROM {incoming.lists}")):
        load = replace(load, until=max(latest, last_list))
    return Diff(engine, session.project, load, incoming, get_list_parent(session, source.name))


def find_precedence(batch: Batch, delivery: str | None) -> datetime:
    """Return the time by which a batch wins over others. `delivery` is its source's setting.

    That is its delivery time; a moment later for a delta, which follows the snapshot of its day.
    """
    is_delta = delivery == "snapshot" and batch.kind == "changes"
    return batch.delivered_at + timedelta(microseconds=is_delta)


def write(session: Session, diff: Diff) -> None:
    """Write the statements of a compared batch, and record its load."""
    VaultWriter(session.ledger, session.project, diff.load).write(diff)


def withdraw(session: Session, load: Load) -> None:
    """Write a load that has no batch: it only takes back the statements of the load that it `withdraws`."""
    VaultWriter(session.ledger, session.project, load).withdraw(get_list_parent(session, load.source))


def reorder(session: Session, load: Load) -> None:
    """Write a load that has no batch, and lets today's precedence decide where that of format 2 did."""
    VaultWriter(session.ledger, session.project, load).reorder()


def reload(session: Session, batch: Batch, load: Load, *, todays_formats: bool = False) -> Staged:
    """Write a batch that was loaded before as `load`, typed as it was then, and without the gates."""
    staged = stage_as_loaded(session, batch, load, todays_formats=todays_formats)
    if todays_formats:
        load = replace(load, definition=session.project.sources[batch.source].fingerprint)
    write(session, compare(session, batch, staged, load))
    return staged


def reload_dependents(session: Session, number: int) -> None:
    """Reload the batches of a change log that depend on one that was just loaded or undone.

    Call it in the same transaction. It stages other batches, which replaces the staged tables.
    """
    ledger = session.ledger
    cause = ledger.loads(batch=number)[-1]
    source = session.project.sources[cause.source]
    if not source.is_debezium and not ledger.loads(f"batch > {number}", source=source.name, stands=True):
        return  # a database's own log arrives in order
    due = dependents.find_dependent_batches(session, cause)
    while due:
        due.remove(number := min(due))
        batch, old = ledger.batch(number), ledger.loads(batch=number, stands=True)[0]
        load = ledger.next_load(
            session.workspace.now(), source.name, batch=number, withdraws=old.load, definition=old.definition
        )
        with suppress(NoLongerLoads):  # it stays as it is, rather than lose rows that are loaded
            diff = compare(session, batch, stage_as_loaded(session, batch, load), load)
            if dependents.would_change_history(diff, batch):
                write(session, diff)
                due |= dependents.find_dependent_batches(session, diff.load)
