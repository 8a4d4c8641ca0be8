"""Deliveries with a {seq}: waiting for a gap, and keeping the order of the numbers in history."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise

from entrepot.flow.intake.restaging import restaged
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.staging import gates
from entrepot.vault.loading import Loader

_NUDGE = timedelta(milliseconds=1)
_SAME_DATE = timedelta(minutes=1)  # further apart than nudges go
_PUSHED = "pushed"  # the ledger's notes, by batch: each time that it had, with the last load made until then


def placed(session: Session, batch: Batch) -> tuple[Batch, str | None]:
    """The batch at its time, or the reason why it must wait."""
    others = session.ledger.batches(
        f"batch <> {batch.batch} AND number IS NOT NULL", source=batch.source, part=batch.part
    )
    dated = session.project.sources[batch.source].is_dated(batch.kind)
    near = [b for b in others if not dated or abs(b.delivered_at - batch.delivered_at) < _SAME_DATE]
    if reason := gates.gap(batch, near if dated and _restarts([*others, batch]) else others):
        return batch, reason
    if dated and batch.kind == "partition":  # its date is what it replaces by
        return batch, None
    passed = [b for b in near if b.status not in ("staged", "waiting")]
    if dated and all(b.raw or b.status != "loaded" for b in passed):
        at = _time(batch, [b for b in passed if (b.number or 0) <= (batch.number or 0)])
        _make_room(session, at, [b for b in passed if (b.number or 0) > (batch.number or 0)])
    else:
        at = _time(batch, passed)
    return session.ledger.change(batch, delivered_at=at), None


def as_loaded(session: Session, batch: Batch, load: Load) -> Batch:
    """The batch at the time that it had at one of its loads."""
    for last, at in session.ledger.get(_PUSHED, str(batch.batch)) or []:
        if load.load <= last:
            return replace(batch, delivered_at=datetime.fromisoformat(at))
    return batch


def _make_room(session: Session, at: datetime, successors: list[Batch]) -> None:
    """Push them on to the times that they would have had in order, so that arrival leaves no trace."""
    times: dict[int | None, datetime] = {}
    for batch in sorted(successors, key=lambda b: b.number or 0):
        at = times.setdefault(batch.number, max(batch.delivered_at, at + _NUDGE))
    for batch in sorted(successors, key=lambda b: -(b.number or 0)):
        if batch.delivered_at != times[batch.number]:
            _push(session, batch, times[batch.number])


def _push(session: Session, batch: Batch, at: datetime) -> None:
    from entrepot.flow.intake.judging import compare

    ledger, now = session.ledger, session.workspace.now
    if batch.loaded_at:
        had = [ledger.last_load_number([batch.source]), batch.delivered_at.isoformat()]
        ledger.put(_PUSHED, str(batch.batch), [*(ledger.get(_PUSHED, str(batch.batch)) or []), had])
    batch = ledger.change(batch, delivered_at=at)
    for old in ledger.loads(batch=batch.batch, stands=True):
        withdrawal = ledger.next_load(now(), batch.source, withdraws=old.load, part=old.part)
        Loader(ledger, session.project, withdrawal).withdraw()
        load = ledger.next_load(now(), batch.source, batch=batch.batch, definition=old.definition)
        comparison = compare(session, batch, restaged(session, batch, load)[0], load)
        Loader(ledger, session.project, comparison.load).write(comparison)


def _restarts(batches: list[Batch]) -> bool:
    """Whether the numbers start again with each date."""
    ordered = sorted((batch.delivered_at, batch.number or 0) for batch in batches)
    return any(b[0] - a[0] >= _SAME_DATE and b[1] <= a[1] for a, b in pairwise(ordered))


def _time(batch: Batch, others: list[Batch]) -> datetime:
    """Between its neighbours, which stay. A file that fills a gap is written after its successors."""
    at, number = batch.delivered_at, batch.number or 0
    passed = [(b.number or 0, b.delivered_at) for b in others]
    if same := [time for other, time in passed if other == number]:
        return same[0]
    before = max((time for other, time in passed if other < number), default=None)
    after = min((time for other, time in passed if other > number), default=None)
    if before and at <= before:
        at = before + _NUDGE
    if after and at >= after:  # half-way leaves room for the other numbers of a gap that was waived
        at = before + (after - before) / 2 if before else after - _NUDGE
    return at
