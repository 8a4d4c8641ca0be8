"""Loading batches: type each one, compare it with the vault, run the gates, and write it.

A batch's status, its source's position and its vault rows commit together.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from entrepot.ledger import Batch, Load, state
from entrepot.ledger.batches import KEYS_KEPT, VANISHED
from entrepot.load import groups, quarantine, repeats, resent, writer
from entrepot.load.clashes import ClashFinder
from entrepot.load.order import sequence
from entrepot.load.pending import PendingLoad, fetch_parent_keys
from entrepot.load.recall import may_recall_files, recall_files
from entrepot.load.restaging import NoLongerLoads, stage_as_loaded
from entrepot.session import Session
from entrepot.sql import names
from entrepot.staging import gates
from entrepot.staging.rows import preserve_staged_rows, release_staged_rows
from entrepot.staging.staged import Staged, StagingJob
from entrepot.vault import incoming
from entrepot.vault.new_rows import NewRows

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class LoadResult:
    batch: Batch  # with its new status
    sample: pa.Table | None = None  # some of what it would change, if it is held or this is a dry run
    new_rows: NewRows | None = None
    recalled: Sequence[Batch] = ()  # the loaded files that must go through the gates again because of it


def load(
    session: Session, batches: Sequence[Batch], *, approved: bool = False, keep_rows_of: Collection[str] = ()
) -> list[LoadResult]:
    """Load the batches in order, or stop them, in one transaction.

    With `approved`, a person has let them pass the gates. For the sources in `keep_rows_of`, a result carries
    the typed rows where outputs can be derived faster from those than from the vault.
    """
    results = []
    with session.transaction():
        for batch in batches:
            if batch.status == "staged" and batch.position:
                session.ledger.put(state.POSITION[batch.source], json.loads(batch.position))
            keep_rows = batch.source in keep_rows_of
            if batch.status == "loaded":
                results.append(_retry_quarantined_rows(session, batch))
            else:
                results.append(_load_or_stop(session, batch, approved, keep_rows))
    if any(batch.rows >= incoming.LARGE for batch in batches):
        release_staged_rows(session.engine.local)
    return results


def load_together(session: Session, batches: Sequence[Batch], least: int) -> list[LoadResult]:
    """Load the first of a source's staged batches as a group, up to one that is not ordinary.

    The others stay as they are. It does not try if fewer than `least` can be typed together.
    """
    source, ledger = session.project.sources[batches[0].source], session.ledger
    results, loads = list[LoadResult](), list[Load]()
    with session.transaction():
        if not (group := groups.compare_group(session, batches, _build_jobs(session, batches), least)):
            return []
        with ledger.buffer(source.name):
            finder = ClashFinder(session, batches)
            for compared in group.batches:
                repeats.fill_digests(session, compared.batch)
                pending = groups.PendingMember(session, compared.batch, group.diff, compared, finder)
                if not pending.is_ordinary():
                    break
                loads.append(pending.load)
                ledger.add_load(pending.load)
                counts = {**_count_rows(pending.staged), **_count_changes(pending)}
                loaded = {"status": "loaded", "loaded_at": pending.load.loaded_at, "waived": False}
                results.append(_record_verdict(session, pending.batch, **counts, **loaded, reason=None))
                if may_recall_files(session, results[-1].batch):  # that takes the vault, so the group ends
                    break
        if results:
            group.diff.write(loads)
            quarantine.record_group_warnings(session, [result.batch for result in results])
            results[-1] = replace(results[-1], recalled=recall_files(session, results[-1].batch))
    return results


def _build_jobs(session: Session, batches: Sequence[Batch]) -> Iterator[StagingJob]:
    source = session.project.sources[batches[0].source]
    parents = fetch_parent_keys(session, source.name)
    for batch in batches:
        raw = session.raw.open(batch)
        if raw.layout and raw.layout not in source.layouts:
            return
        yield StagingJob(source, raw, batch.delivered_at, batch.kind, batch.part, parents)


def _load_or_stop(session: Session, batch: Batch, approved: bool, keep_rows: bool) -> LoadResult:
    if batch.raw is None:  # it could not be read, and stays rejected
        return _record_verdict(session, batch)
    source = session.project.sources[batch.source]
    if (
        source.has_cursor
        and source.absent == "kept"
        and (batch.stamp == VANISHED or batch.kind == "snapshot")
    ):
        return _record_verdict(session, batch, status="discarded", reason=KEYS_KEPT)
    if batch.status == "staged":
        resent.replace_corrected_files(session, batch)
    repeats.fill_digests(session, batch)
    if batch.number is not None and batch.status in ("staged", "waiting"):
        batch, reason = sequence.assign_time(session, batch)
        if reason:
            return _record_verdict(session, batch, status="waiting", reason=reason)
    pending = PendingLoad(session, batch)
    replaces = pending.replaces
    successor = replaces if replaces and replaces.batch > batch.batch else None
    if successor and (approved or resent.is_corrected_by(session, batch, successor)):
        return _record_verdict(
            session, batch, status="replaced", reason=f"Replaced by batch {successor.batch}."
        )

    staged = pending.staged
    quarantine.record_errors(session, batch, staged)
    counts = {**_count_rows(staged), "new": 0, "changed": 0, "deleted": 0}
    if reason := gates.check_errors(pending.source, staged, batch.rows):
        return _record_verdict(session, batch, **counts, status="rejected", reason=reason)
    if successor:
        return _record_verdict(
            session, batch, **counts, status="held", reason=gates.describe_successor(successor)
        )

    counts |= _count_changes(pending)
    reason = None if approved else pending.find_hold_reason()
    sample = pending.sample_changes() if reason or session.dry_run else None
    if reason:
        return replace(_record_verdict(session, batch, **counts, status="held", reason=reason), sample=sample)

    clashing = [clash.other for clash in pending.clashes if clash.other_yields]
    if replaces:
        session.ledger.update_batch(replaces, status="replaced", reason=f"Replaced by batch {batch.batch}.")
    previous_load, loaded_at = session.ledger.last_load([batch.source]), pending.diff.load.loaded_at
    outcome = _write(pending)
    result = _record_verdict(
        session, batch, **counts, **outcome, status="loaded", loaded_at=loaded_at, waived=approved
    )
    if keep_rows and _is_worth_keeping(pending):
        rows = preserve_staged_rows(session.engine.local, pending.source, batch.delivered_at)
        generation = session.ledger.get(state.GENERATION[batch.source])
        result = replace(result, new_rows=NewRows(rows, staged.good, previous_load, loaded_at, generation))
    return replace(result, sample=sample, recalled=recall_files(session, result.batch, clashing))


def _retry_quarantined_rows(session: Session, batch: Batch) -> LoadResult:
    """Load a batch again if some of its quarantined rows now pass, and its loaded rows would not change."""
    pending, local = PendingLoad(session, batch), session.engine.local
    stated = names(["hash_key", "inscribed_at", "_sequence", "_deleted", *pending.source.stored_columns])
    try:
        then = stage_as_loaded(session, batch, session.ledger.loads(batch=batch.batch, stands=True)[0])
    except NoLongerLoads:
        return _record_verdict(session, batch)
    local.execute(f"CREATE OR REPLACE TEMP TABLE loaded_rows AS SELECT {stated} FROM {then.rows}")
    staged = pending.staged
    if staged.refusal or staged.bad >= batch.errors:
        return _record_verdict(session, batch)
    if local.execute(f"FROM loaded_rows EXCEPT SELECT {stated} FROM {staged.rows} LIMIT 1").fetchall():
        session.workspace.progress.note(
            f"The bad rows of {batch.label} stay out: read as the project file now says, its loaded rows "
            "would change. Deliver them again, corrected."
        )
        return _record_verdict(session, batch)
    counts = {name: getattr(batch, name) + more for name, more in vars(pending.diff.counts).items()}
    quarantine.mark_rows_loaded(session, batch, staged, pending.diff.load)
    return _record_verdict(session, batch, **_count_rows(staged), **counts, **_write(pending))


def _write(pending: PendingLoad) -> dict[str, Any]:
    """Write the batch to the vault. Return the batch's `reason` and `pending` columns."""
    session, source, staged = pending.session, pending.source, pending.staged
    writer.write(session, pending.diff)
    waiting = 0
    if source.has_cursor or source.is_log:
        waiting = quarantine.resolve_superseded_errors(session, pending.batch, staged)
    if source.is_log or source.has_dependent_files:
        writer.reload_dependents(session, pending.batch.batch)
    return {"reason": f"Quarantined: {staged.summary}" if staged.bad else None, "pending": waiting}


def _record_verdict(session: Session, batch: Batch, **columns: Any) -> LoadResult:
    """Update the batch, and note what the verdict depended on: the queue tries again when that changes."""
    watched = [batch.source, *session.project.required_parents(batch.source)]
    batch = session.ledger.update_batch(
        batch,
        **columns,
        definition=session.project.sources[batch.source].fingerprint,
        judged_after=session.ledger.last_load_number(watched),
        position=None,
    )
    return LoadResult(batch)


def _is_worth_keeping(pending: PendingLoad) -> bool:
    diff = pending.diff
    return (
        pending.session.engine.prefers_local_joins
        and not (pending.source.is_log or pending.source.has_partial_updates)
        and diff.incoming.is_large
        and pending.staged.is_stored
        and diff.is_all_new
    )


def _count_changes(pending: PendingLoad) -> dict[str, Any]:
    return {**vars(pending.counts), "rows_digest": pending.rows_digest}


def _count_rows(staged: Staged) -> dict[str, Any]:
    rows = {"good": staged.good, "errors": staged.bad, "repeated": staged.repeated, "warnings": staged.warned}
    return {**rows, "notes": "\n".join(staged.notes) or None}
