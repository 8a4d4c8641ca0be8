"""The rhythm of a feed of files, learnt from the days of its deliveries, and the days that it has missed.

A gap is judged by the feed's other deliveries. The gap after the last one is a delivery that is overdue.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import count, pairwise, takewhile
from typing import NamedTuple

DAY = timedelta(days=1)
_MIN_DAYS = 8  # deliveries of a daily feed; with fewer, it is too young to have a rhythm
_MIN_INTERVALS = 3  # of a weekly or monthly feed
_ONE_IN = 10  # a rhythm allows one exception for so many deliveries
_GRACE = timedelta(hours=12)  # beyond the usual lag
_REPORTED_FOR = timedelta(days=14)  # or two periods, if that is longer; twice as long while nothing comes
_WEEKENDS = (set[int](), {5, 6}, {6}, {6, 0}, {4, 5})  # the usual days off, where Monday is 0
_PERIODS = (("weekly", 7, 1), ("monthly", 30, 4))  # the days between deliveries, give or take some


class Gap(NamedTuple):
    rhythm: str  # such as "daily"
    days: tuple[date, ...]  # on which a delivery was due
    is_open: bool  # nothing has come since


@dataclass(frozen=True)
class Rhythm:
    name: str
    period: timedelta = DAY
    slack: timedelta = timedelta()  # how far a delivery may be from its due day
    weekdays: frozenset[int] = frozenset(range(7))

    def list_due_days(self, after: date) -> Iterator[date]:
        """Yield, without end, the days on which deliveries are due after the one of that day."""
        for number in count(1):
            day = _add_months(after, number) if self.name == "monthly" else after + number * self.period
            if day.weekday() in self.weekdays:
                yield day


def find_gaps(arrivals: Mapping[date, datetime], now: datetime) -> Iterator[Gap]:
    """Yield a feed's recent gaps. `arrivals` has the time at which each day's delivery was received.

    All times are local, with no zone.
    """
    days = sorted(day for day in arrivals if day <= now.date() + DAY)
    for last, following in pairwise([*days, date.max]):
        is_long_past = days[-1] - following > 2 * max(_REPORTED_FOR, following - last)
        if following - last == DAY or is_long_past:
            continue
        if not (rhythm := _learn_period(days, last) or _learn_week(days, last)):
            continue
        is_open, lag = following == date.max, _measure_lag(days, arrivals, rhythm)
        if lag is None and is_open:  # old files were loaded, and nothing shows that the feed still runs
            continue
        expected = (now - (lag or timedelta()) - rhythm.slack - _GRACE).date()
        until = min(expected, following - (rhythm.period.days // 2 + 1) * DAY)
        missed = tuple(takewhile(until.__ge__, rhythm.list_due_days(last)))
        reported_for = max(_REPORTED_FOR, 2 * rhythm.period)
        if missed and (
            expected - missed[0] < 2 * reported_for if is_open else expected - missed[-1] < reported_for
        ):
            yield Gap(rhythm.name, missed, is_open)


def _learn_period(days: Sequence[date], gap_after: date) -> Rhythm | None:
    """Return the weekly or monthly rhythm that the intervals other than the gap show, if they show one."""
    intervals = [(later - earlier).days for earlier, later in pairwise(days) if earlier != gap_after]
    for name, period, slack in _PERIODS:
        exceptions = sum(abs(interval - period) > slack for interval in intervals)
        if len(intervals) >= _MIN_INTERVALS and exceptions <= len(days) // _ONE_IN:
            return Rhythm(name, period * DAY, slack * DAY)
    return None


def _learn_week(days: Sequence[date], gap_after: date) -> Rhythm | None:
    """Return the rhythm of a feed that comes on five or more fixed days of the week, if this is one."""
    if len(days) < _MIN_DAYS or days[-1] - days[0] > 3 * len(days) * DAY:
        return None
    breaks = [
        [(earlier + n * DAY).weekday() for n in range(1, (later - earlier).days)]
        for earlier, later in pairwise(days)
        if earlier != gap_after
    ]
    came, lacked = Counter(day.weekday() for day in days), Counter(w for weekdays in breaks for w in weekdays)
    due = {weekday for weekday in came if came[weekday] >= lacked[weekday]}
    # A weekday that only the gap has had is due, unless it may be part of the feed's weekend.
    due |= {w for w in range(5) if not lacked[w] and (w not in (0, 4) or {5, 6} <= due)}
    exceptions = sum(not due.isdisjoint(weekdays) for weekdays in breaks)
    exceptions += sum(number for weekday, number in came.items() if weekday not in due)
    is_young = len(days) < 2 * _ONE_IN  # it may lack any weekday by chance
    if len(due) < 5 or (is_young and set(range(7)) - due not in _WEEKENDS):
        return None
    if exceptions > (len(days) - 2) // _ONE_IN:
        return None
    return Rhythm("daily" if len(due) == 7 else f"on {len(due)} days of the week", weekdays=frozenset(due))


def _measure_lag(days: Sequence[date], arrivals: Mapping[date, datetime], rhythm: Rhythm) -> timedelta | None:
    """Return how long after the start of its day a delivery may usually come, or None for a backfill.

    Of the files that came on the first day, only the newest shows the lag. One delay among many is left out.
    """
    first = min(arrivals[day].date() for day in days)
    newest = max(day for day in days if arrivals[day].date() == first)
    recent = [day for day in days if day >= newest][-_ONE_IN:]
    lags = sorted(arrivals[day] - datetime.combine(day, time()) for day in recent)
    lag = lags[-2 if len(lags) > _ONE_IN // 2 else -1]
    is_running = len({arrivals[day].date() for day in days}) > 2
    return lag if lag <= (2 * rhythm.period + 14 * DAY if is_running else rhythm.period + 4 * DAY) else None


def _add_months(day: date, months: int) -> date:
    """Return the same day of a later month. The last day of a month gives the last day."""
    year, month = divmod(day.year * 12 + day.month + months, 12)
    last = date(year, month + 1, 1) - DAY
    return last if (day + DAY).day == 1 else last.replace(day=min(day.day, last.day))
