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
FEW = 5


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


def check_repeat(source: Source, batch: Batch, identical: Sequence[Batch]) -> str | None:
    """Hold a large batch that repeats another. `identical` are the earlier batches with the same bytes."""
    if source.allow_repeats or batch.kind == "snapshot" or batch.rows < LARGE:
        return None
    for earlier in identical:
        if (earlier.delivery, earlier.delivered_at) != (batch.delivery, batch.delivered_at):
            return f"It repeats {earlier.label} byte for byte. If that is usual, set allow_repeats = true."
    return None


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
