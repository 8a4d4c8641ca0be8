"""The order of files with no {date} or {seq}: what their names and times say, and what stays in doubt."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any

from entrepot.ledger import Batch
from entrepot.load.order.name_order import NameRank, rank_name, split_naturally
from entrepot.load.order.time_steps import STEP
from entrepot.project import Source

ACTIVE = ("staged", "loaded", "held", "rejected")
_BURST = 0.5  # seconds between two files of one copy
_COARSE_BURST = 2.0  # the same where times are in whole seconds, as on S3 and SFTP
_COPY_SPEED = 10_000_000  # bytes a second: a large file is finished that much later


def is_undated(source: Source, batch: Batch) -> bool:
    """True for a file of rows whose pattern gives it neither a time nor a number."""
    is_file = bool(source.files and batch.digest) and not source.is_log
    return is_file and batch.number is None and not source.is_dated(batch.kind, batch.delivery)


def get_modified_time(batch: Batch) -> datetime:
    return batch.modified_at or batch.delivered_at


@dataclass
class _File:
    batch: Batch
    rank: NameRank
    modified: datetime  # no earlier than that of the name's former content
    is_rewritten: bool  # its name had other content before
    burst: int = 0  # files that were written together share this number, which grows with time
    is_out_of_turn: bool = False  # it came after higher numbers, and is not simply late
    stretch: int = 0  # files share this number if their names cannot have wrapped around between them

    @property
    def series(self) -> tuple[str, str | None, str]:
        return self.batch.kind, self.batch.part, self.rank.series


class FileOrder:
    """The order of a source's undated files. It depends on which files there are, not on when they came."""

    def __init__(self, source: Source, batches: Iterable[Batch]) -> None:
        self.source = source
        self._files: dict[int, _File] = {}
        former: dict[str, _File] = {}
        date_order = source.effective_formats().get("date_order")
        for batch in sorted(batches, key=lambda batch: batch.batch):
            tomorrow, modified = batch.received_at + timedelta(days=1), get_modified_time(batch)
            is_future = modified > tomorrow and not source.allow_future  # it must not drag others along
            if batch.status not in ACTIVE or is_future or not is_undated(source, batch):
                continue
            old = former.get(batch.delivery)
            rank = rank_name(batch.delivery, date_order, tomorrow.date())
            is_rewritten = bool(old and (old.is_rewritten or old.batch.status != "rejected"))
            file = _File(batch, rank, max(modified, old.modified) if old else modified, is_rewritten)
            self._files[batch.batch] = former[batch.delivery] = file
        for before, after in pairwise(sorted(self._files.values(), key=lambda file: file.modified)):
            after.burst = before.burst + (not _is_same_burst(before, after))
        if source.order is None:
            for series in self._group_series():
                _mark_out_of_turn(series)
                _mark_stretches(series)

    def list_chains(self) -> list[list[Batch]]:
        """Return the lists of files whose order is known. Between two lists, the times decide."""
        if self.source.order is None:
            out_of_turn: dict[str, list[_File]] = defaultdict(list)
            for file in self._files.values():
                if file.is_out_of_turn:
                    out_of_turn[file.batch.delivery].append(file)
            in_turn = ([f for f in series if not f.is_out_of_turn] for series in self._group_series())
            chains = [*in_turn, *out_of_turn.values()]
        else:
            groups: dict[object, list[_File]] = defaultdict(list)
            for file in sorted(self._files.values(), key=self._sort_as_declared):
                groups[file.batch.kind, file.batch.part].append(file)
            chains = list(groups.values())
        return [[file.batch for file in chain] for chain in chains]

    def suggest_time(self, batch: Batch) -> datetime:
        """Return the time that a file gets if its chain allows it."""
        return self._times_by_name.get(batch.batch) or self._files[batch.batch].modified

    def find_doubts(self, batch: Batch) -> list[tuple[Batch, bool]]:
        """Return each file that could as well come before this one as after it.

        With it comes True if the two were written together, or False if their names and times disagree.
        """
        file = self._files.get(batch.batch)
        if self.source.order or not file:
            return []
        return [
            (other.batch, other.burst == file.burst)
            for other in self._files.values()
            if other.batch.delivery != batch.delivery and _is_in_doubt(file, other)
        ]

    def rank_for_holding(self, batch: Batch) -> tuple[Any, ...]:
        """Return a sort key that a copy of the files keeps. Of two files that clash, the greater is held."""
        file = self._files.get(batch.batch)
        at = self._burst_starts[file.burst] if file else batch.delivered_at
        return at, split_naturally(batch.delivery), batch.batch

    def _group_series(self) -> list[list[_File]]:
        series: dict[object, list[_File]] = defaultdict(list)
        for file in sorted(self._files.values(), key=lambda f: (f.rank.numbers, f.modified, f.batch.batch)):
            series[file.series].append(file)
        return list(series.values())

    def _sort_as_declared(self, file: _File) -> tuple[Any, ...]:
        name = split_naturally(file.rank.series), file.rank.numbers, split_naturally(file.batch.delivery)
        return (*((file.modified,) if self.source.order == "modified" else ()), *name, file.batch.batch)

    @cached_property
    def _burst_starts(self) -> dict[int, datetime]:
        return {f.burst: f.modified for f in sorted(self._files.values(), key=lambda f: f.modified)[::-1]}

    @cached_property
    def _times_by_name(self) -> dict[int, datetime]:
        """With order = "name", times that put each burst in that order, across parts too."""
        times, free = {}, dict(self._burst_starts)
        for file in sorted(self._files.values(), key=self._sort_as_declared):
            times[file.batch.batch] = free[file.burst]
            free[file.burst] += STEP
        return times if self.source.order == "name" else {}


def _is_same_burst(before: _File, after: _File) -> bool:
    size = int((after.batch.stamp or "0").partition(":")[0])
    is_coarse = not (before.modified.microsecond or after.modified.microsecond)
    allowed = (_COARSE_BURST if is_coarse else _BURST) + size / _COPY_SPEED
    return (after.modified - before.modified).total_seconds() <= allowed


def _mark_out_of_turn(series: Sequence[_File]) -> None:
    """Mark the files that the names cannot place, as when week 1 follows week 52. `series` is in name order.

    A file that was written after higher numbers is only late if its date says so, or if its name is new and
    its number fills a small gap. One that is too high to start again may be just below all the others.
    """
    first_burst = [file.burst for file in series]  # from each place on
    for place in reversed(range(len(series) - 1)):
        first_burst[place] = min(first_burst[place : place + 2])
    below: _File | None = None
    for place, file in enumerate(series):
        if first_burst[place] < file.burst:
            ahead = [other.rank for other in series[place + 1 :] if _has_overtaken(other, file)]
            fills_gap = below and all(map(file.rank.is_near, [below.rank, *ahead[:1]]))
            is_close = fills_gap or (not file.rank.may_start_again and all(map(file.rank.is_near, ahead)))
            file.is_out_of_turn = bool(ahead) and (file.is_rewritten or not is_close)
        if not file.is_out_of_turn and file.rank.numbers:
            below = file


def _mark_stretches(series: Sequence[_File]) -> None:
    """Split the files where names such as 1, 51, 52 may have wrapped around. `series` is in name order."""
    for lower, higher in pairwise(series):
        higher.stretch = lower.stretch + lower.rank.may_have_wrapped_before(higher.rank, series[-1].rank)


def _has_overtaken(higher: _File, lower: _File) -> bool:
    """True if a higher number was written before a lower one, and no date in the names explains it."""
    is_higher = higher.series == lower.series and higher.rank.numbers > lower.rank.numbers
    return is_higher and higher.burst < lower.burst and not higher.rank.has_other_date(lower.rank)


def _is_in_doubt(one: _File, other: _File) -> bool:
    if one.burst != other.burst:
        earlier, later = sorted((one, other), key=lambda file: file.burst)
        return later.is_out_of_turn and _has_overtaken(earlier, later)
    are_comparable = (one.series, one.stretch) == (other.series, other.stretch) and one.rank != other.rank
    return not are_comparable or one.is_out_of_turn or other.is_out_of_turn
