"""The layout of a source's charts on the overview page: its rows, and its share of bad rows, by day."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

from entrepot.commands.overview import Day

_WIDTH = 300
_MIN_SLOTS = 10


@dataclass(frozen=True)
class Bar:
    day: Day
    x: float
    loaded: float  # this and the next two are fractions of their chart's height
    stopped: float
    errors: float


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    start: date
    width: float  # of a bar
    max_rows: int
    max_error_share: float


def draw_volume(days: Sequence[Day]) -> Chart:
    """Lay out one bar for each day.

    The axis is proportional to time and ends at the latest day, so a missed delivery shows as a gap.
    """
    step = min(((b.day - a.day).days for a, b in pairwise(days)), default=1)
    span = max((days[-1].day - days[0].day).days + step, _MIN_SLOTS * step)
    slot_width = max(_WIDTH * step / span, 2)
    error_shares = [day.errors / day.read if day.read else 0 for day in days]
    max_rows, max_error_share = max(day.loaded + day.stopped for day in days), max(error_shares)
    bars = [
        Bar(
            day,
            round((_WIDTH - slot_width) * (1 - (days[-1].day - day.day).days / (span - step)), 1),
            day.loaded / (max_rows or 1),
            day.stopped / (max_rows or 1),
            share / (max_error_share or 1),
        )
        for day, share in zip(days, error_shares, strict=True)
    ]
    start = date.fromordinal(max(days[-1].day.toordinal() - span + step, 1))
    return Chart(bars, start, round(0.76 * slot_width, 1), max_rows, max_error_share)
