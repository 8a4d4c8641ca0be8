"""Judging every batch that is due, until none is."""

from collections.abc import Collection

import duckdb

from entrepot.engines.embedded import explain
from entrepot.errors import BusyError, EntrepotError
from entrepot.flow.intake import receiving
from entrepot.flow.report import Report
from entrepot.flow.session import Session
from entrepot.ledger import Batch
from entrepot.ledger.batches import STOPPED
from entrepot.secrets import redact

_OPEN = "(status IN ('staged', 'rejected', 'held', 'waiting') OR (status = 'loaded' AND errors > 0))"


def settle(
    session: Session, sources: Collection[str], report: Report, kept: Collection[int] = ()
) -> set[int]:
    """The ledger alone says what is due, so the run after a crash picks up where that one was.

    Gives the batches that failed. Those `kept` have failed earlier in this run, and are not tried again.
    """
    failed = set(kept)
    moved = True
    while moved:
        moved = False
        candidates = [b for b in session.ledger.batches(_OPEN) if b.source in sources]
        # New batches go first, and parents before the children that would be rejected without them.
        candidates.sort(key=lambda b: (b.status != "staged", _depth(session, b.source), b.batch))
        blocked: set[str] = set()
        for done, batch in enumerate(candidates):
            if batch.source in blocked or not _due(session, batch):
                continue
            session.workspace.progress.step(f"Loading {batch.delivery}", done, len(candidates))
            try:
                moved |= batch.batch not in failed and _judge(session, batch, report)
            except BusyError:
                raise
            except (EntrepotError, duckdb.Error) as error:
                why = explain(error) if isinstance(error, duckdb.Error) else str(error)
                report.failures[batch.source] = redact(f"{batch.label} is kept for the next run. {why}")
                failed.add(batch.batch)
            if batch.batch in failed and not batch.digest:  # its position must not be passed
                blocked.add(batch.source)
    return failed


def _judge(session: Session, batch: Batch, report: Report) -> bool:
    """Whether the batch's lot has changed in a way that others may be waiting for."""
    from entrepot.flow.intake.judging import judge

    if batch.status != "staged":
        status, batch = batch.status, session.ledger.batch(batch.batch)
        if batch.status != status:  # replaced meanwhile
            return False
    source = session.project.sources[batch.source]
    if batch.status in STOPPED and batch.digest and source.files and batch.definition != source.fingerprint:
        from entrepot.flow.intake.relabelling import relabelled

        with session.transaction():
            batch = relabelled(session, batch)
        batch = receiving.read_again(session, batch)
    after = judge(session, batch, samples=report.samples)
    if (after.status, after.errors) == (batch.status, batch.errors):
        if after.batch in report.handled:
            report.handled[after.batch] = after
        return False
    report.handled[after.batch] = after
    if not session.rehearsal:  # a log must not tell of loads that never were
        session.workspace.progress.judged(
            after.label, after.status, source=after.source, batch=after.batch, rows=after.rows
        )
    return True


def _due(session: Session, batch: Batch) -> bool:
    source = session.project.sources[batch.source]
    if batch.status in ("staged", "waiting"):
        return True
    if batch.raw is None and batch.status != "rejected":
        return False
    watched = session.project.strict_parents(source.name) + ([source.name] if batch.status == "held" else [])
    return batch.definition != source.fingerprint or batch.judged_after < session.ledger.last_load_number(
        watched
    )


def _depth(session: Session, source: str, seen: tuple[str, ...] = ()) -> int:
    parents = set(session.project.strict_parents(source)) - {source, *seen}
    return max((1 + _depth(session, parent, (*seen, source)) for parent in parents), default=0)
