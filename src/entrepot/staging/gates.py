"""The gates, which decide whether a batch may load.

Each returns None to let the batch pass, or else the reason to stop it, with any setting that would allow it.
"""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from math import ceil

from entrepot.ledger import Batch
from entrepot.project import Source
from entrepot.staging.staged import Staged
from entrepot.words import count

LARGE = 100  # from this many keys or rows, percentages are meaningful and a repeat is not a coincidence
FEW = 5  # fewer keys than this may go, or change back, all at once by chance
RECEIVED = ("loaded", "replaced", "held", "rejected")  # the batches that show a source's habits
_CHANGES_PER_NEW_KEY = 3
_NEW_KEYS_FACTOR = 10
_LEAST_HABIT = 3  # batches after the initial load; until then, a source is too young to have habits
_INITIAL_LOAD = timedelta(minutes=1)  # it may come as several files


def check_errors(source: Source, staged: Staged, rows: int) -> str | None:
    """Reject a batch that failed as a whole, or that has more bad rows than the source allows."""
    if staged.refusal:
        return staged.refusal
    if staged.bad <= source.error_limit(rows):
        return None
    over_limit = ", more than max_errors allows" if source.quarantines else ""
    return (
        f"{staged.bad:,} of {count(rows, 'row')} {'is' if staged.bad == 1 else 'are'} bad{over_limit}. "
        f"{staged.summary}"
    )


def check_gap(batch: Batch, numbered: Sequence[Batch]) -> str | None:
    """Make a batch wait for lower numbers. `numbered` are the other batches of its source and part."""
    if batch.number is None or batch.waived:
        return None
    passed = [b.number or 0 for b in numbered if b.status not in ("staged", "waiting")]
    before = [b.number for b in numbered if b.number is not None and b.number < batch.number]
    if not before or max(passed, default=-1) >= batch.number - 1:
        return None
    received = {b.number for b in numbered}
    missing = max(passed, default=min(before)) + 1
    while missing in received:
        missing += 1
    if missing >= batch.number:
        return f"Delivery number {batch.number - 1} must go first."
    return f"Delivery number {missing} has not come. This one loads when it does, or once approved."


def check_repeat(repeated: Sequence[Batch], *, new: int, altered: int) -> str | None:
    """Hold a file that has the rows of the `repeated` ones, unless loading it changes nothing.

    A snapshot may undo a few changes: a source does return to an earlier state when a value flips back.
    """
    if not repeated or new + altered < (FEW if repeated[0].kind == "snapshot" else 1):
        return None
    first = min(repeated, key=lambda batch: (batch.status != "loaded", batch.delivered_at))
    effect = f"bring back old values of {count(altered, 'key')}" if altered else "add them again"
    return _describe_repeat(first, effect if first.status == "loaded" else "load them after all")


def describe_overlap(batch: Batch, other: Batch, rows: int) -> str:
    """Return why a file is held whose rows are known by their line, and which shares `rows` with another."""
    if rows == batch.rows == other.rows:
        return _describe_repeat(other, "count them twice")
    return (
        f"It shares a run of {count(rows, 'row')} with {other.label}, which would count twice. If the "
        'exports overlap, make the key a new column row_id = { type = "text", '
        'row_id = true }, set delivery = "changes", and run `entrepot migrate --yes`; if equal rows are '
        "separate events, set allow_repeats = true."
    )


def _describe_repeat(other: Batch, effect: str) -> str:
    fate = "" if other.status == "loaded" else f", which is {other.status}"
    return (
        f"It repeats the rows of {other.label}{fate}, and would {effect}. If it was sent twice, discard it; "
        "if equal files are usual, set allow_repeats = true."
    )


def describe_unknown_order(batch: Batch, other: Batch, *, written_together: bool) -> str:
    """Return why a file is held whose order with another matters, and cannot be told."""
    why = (
        "they were written together, as by a copy, and their names do not tell"
        if written_together
        else "their names and their modification times disagree"
    )
    return (
        f"It matters whether it comes before or after {other.label}, but {why}. If the names give the order, "
        'set order = "name"; if the modification times do, set order = "modified". Approving it puts it '
        f"{'before' if batch.delivered_at < other.delivered_at else 'after'}."
    )


def check_new_keys(
    source: Source, batch: Batch, new: int, list_received: Callable[[], Sequence[Batch]]
) -> str | None:
    """Hold a file of changes that brings far more `new` keys than those before it did.

    `list_received` returns the source's batches with a status in `RECEIVED`.
    """
    limit = source.max_new
    if limit is False or batch.kind != "changes" or not batch.digest or source.is_log:
        return None
    if new < LARGE if limit is None else new <= limit:
        return None
    earlier = [b for b in list_received() if b.part == batch.part and b.delivered_at < batch.delivered_at]
    loaded = [b for b in earlier if b.loaded_at and b.status in ("loaded", "replaced")]
    start = min((b.delivered_at for b in loaded), default=batch.delivered_at)
    if batch.delivered_at - start <= _INITIAL_LOAD:
        return None
    if limit is not None:
        return (
            f"It brings {count(new, 'new key')}, and max_new is {limit:,}. If that is usual, raise max_new."
        )
    usual = [b for b in loaded if b.delivered_at - start > _INITIAL_LOAD]
    if len({b.delivered_at for b in usual}) < _LEAST_HABIT:
        return None
    times = sorted({b.delivered_at for b in earlier})
    intervals = (batch.delivered_at - times[-1]) / ((times[-1] - times[0]) / (len(times) - 1))
    most = max(b.new for b in usual)
    if new <= most * max(_NEW_KEYS_FACTOR, 2 * intervals):  # after a gap, it catches up
        return None
    return (
        f"It brings {count(new, 'new key')}, and the most since the initial load was {most:,}. "
        "If its keys are wrong, discard it; if such growth is usual, set max_new to a number, or to false."
    )


def check_renamed(source: Source, batch: Batch, same_date: Sequence[Batch]) -> str | None:
    """Hold a file that would override one with another name.

    `same_date` are the loaded batches with the same kind, delivery time and part.
    """
    if source.allow_renamed or batch.kind == "changes" or not batch.digest or not same_date:
        return None
    if any(other.delivery == batch.delivery for other in same_date):
        return None
    return (
        f"Its date is already loaded, by {same_date[-1].label}, which it would override. If files of one "
        "date are corrections, set allow_renamed = true; if they are siblings, put {part} in the pattern."
    )


def check_resent(source: Source, earlier: Batch, dropped: int, keys: int) -> str | None:
    """Hold a file that comes again under its name and time, and lacks too many of the `keys` that it had."""
    if not check_max_change(source, dropped, dropped, lambda _: keys):
        return None
    return (
        f"It comes again under the name and date of batch {earlier.batch}, and lacks {dropped:,} of its "
        f"{count(keys, 'key')}. If it corrects that file, approve it or set max_change = false; if it "
        "adds to it, "
        'set resent = "adds".'
    )


def describe_successor(successor: Batch) -> str:
    """Return why a file is held whose later version is loaded, and has other keys."""
    return (
        f"Batch {successor.batch} came later under its name and date, and lacks many of its keys. If that "
        'corrects this file, discard this one; if it adds to it, set resent = "adds".'
    )


def check_vanished(source: Source, keys: int) -> str | None:
    """Hold the keys that have vanished from a cursor source, unless the project says what that means."""
    if not keys or source.absent or source.full_every is not None:
        return None
    return (
        f"{count(keys, 'key is', 'keys are')} no longer in the source. If such rows were deleted, set "
        'absent = "deleted"; if old rows are purged or left out there, set absent = "kept".'
    )


def check_future(source: Source, latest: datetime, now: datetime) -> str | None:
    """Hold a batch whose latest inscription time is more than a day in the future."""
    if source.allow_future or latest <= now + timedelta(days=1):
        return None
    return "It is inscribed more than a day in the future. If that is right, set allow_future = true."


def check_moved_rows(source: Source, batch: Batch, count_moved: Callable[[], int]) -> str | None:
    """Hold a partition that has keys of another partition. `count_moved` counts those keys."""
    if batch.kind != "partition" or source.rows_move or not (keys := count_moved()):
        return None
    return (
        f"It has {count(keys, 'key')} of another partition. If numbers restart, add the date to the key; "
        "if rows really move between partitions, set rows_move = true."
    )


def is_growth(new: int, changed: int) -> bool:
    """True if the changed keys come with so many new ones that `max_change` leaves them aside.

    A young source changes a large share of its keys every day, as yesterday's orders are shipped.
    """
    return changed <= _CHANGES_PER_NEW_KEY * new


def check_max_change(
    source: Source, changed: int, removed: int, baseline: Callable[[int], int]
) -> str | None:
    """Hold a batch that changes more keys than `max_change` allows, or removes most of a small source.

    `baseline(n)` counts the known keys. It may stop counting at n, since that many let the batch pass.
    """
    limit = source.change_limit
    if limit is None or not changed:
        return None
    keys = baseline(max(LARGE, ceil(changed / limit) + 1) if limit else sys.maxsize)
    if keys >= LARGE and changed > round(limit * keys, 9):
        return (
            f"It would alter {count(changed, 'key')} against {keys:,} known ({changed / keys:.0%}), and "
            f"max_change is {limit * 100:g}%. If that is usual, raise max_change."
        )
    if 0 < keys < LARGE and removed > keys / 2 and (removed >= FEW or removed >= keys):
        return f"It would remove {removed} of {count(keys, 'key')}. If that is usual, set max_change = false."
    return None
