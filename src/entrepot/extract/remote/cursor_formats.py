"""How the values of a cursor are ordered, and how to step back from one without changing its spelling."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import ceil
from zoneinfo import ZoneInfo

from entrepot.errors import SourceError
from entrepot.project import Source
from entrepot.project.columns import MOMENTS
from entrepot.project.remote import Cursor
from entrepot.sql import text

NUMBER = r"-?\d{1,30}(?:\.\d+)?"
_HOUR, _SIXTY = r"(?:[01]\d|2[0-3])", r"[0-5]\d"
_CLOCK = rf"{_HOUR}:{_SIXTY}(?::{_SIXTY}(?:\.\d+)?)?(?:Z|[+-]{_HOUR}(?::?{_SIXTY})?)?"
ISO = rf"[1-9]\d{{3}}-\d\d-\d\d(?:[T ]{_CLOCK})?"
PER_SECOND = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6, "unix_ns": 10**9}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)
_TIME_OVERLAP, _NUMBER_OVERLAP = timedelta(minutes=5), 1000


@dataclass(frozen=True)
class Bound:
    """The least value to read."""

    text: str  # spelled as the source spells it
    time: datetime | None = None  # with no zone if the source gives none


@dataclass(frozen=True)
class Scale:
    cursor: Cursor
    zone: ZoneInfo
    spelling: str  # "number", "iso", a key of PER_SECOND, or a pattern

    @classmethod
    def of(cls, source: Source, cursor: Cursor, sample: str) -> "Scale | None":
        """The scale on which this value lies, if it can be read."""
        column = source.columns.get(cursor.column)
        timed = column.kind in MOMENTS if column else cursor.column == source.inscribed_at
        formats = ((column and column.date_format) or source.date_format or ()) if timed else ()
        zone = ZoneInfo((column and column.timezone) or source.timezone or "UTC")
        for spelling in ("iso", *formats, "number"):
            with suppress(ValueError, ArithmeticError):
                scale = cls(cursor, zone, spelling)
                scale._time(sample)
                return scale
        return None

    def place(self, value: str) -> str:
        """SQL for a number that orders the values, null for one that cannot be read. It needs the session's
        time zone to be the scale's."""
        if self.spelling == "iso":
            instant = f"epoch_us(TRY_CAST({value} AS TIMESTAMPTZ))"
            place = f"CASE WHEN regexp_full_match({value}, '{ISO}') THEN {instant} END"
        elif "%" in self.spelling:
            place = f"epoch_us(CAST(try_strptime({value}, {text(self.spelling)}) AS TIMESTAMPTZ))"
        else:
            place = f"CASE WHEN regexp_full_match({value}, '{NUMBER}') THEN {value} END"
        return f"TRY_CAST({place} AS DECIMAL(38, 6))"

    def passed(self, place: str, now: datetime) -> str:
        """SQL: its time has come. A cursor that went further would pass rows that are not yet written."""
        if self.spelling == "number":
            return f"{place} IS NOT NULL"
        return f"{place} <= {(now - _EPOCH) // _TICK * PER_SECOND.get(self.spelling, 10**6) // 10**6}"

    def back_from(self, value: str) -> Bound:
        overlap, time = self.cursor.overlap, self._time(value)
        if overlap is not None and overlap and isinstance(overlap, int) != (time is None):
            raise SourceError(
                f'Its cursor {self.cursor.column} is a time, so write its overlap like "5 minutes".'
                if time
                else f"Its cursor {self.cursor.column} is a number, so write its overlap like 1000. "
                'If it counts time, declare it a timestamp with a date_format such as "unix".'
            )
        if overlap is not None and not overlap:
            return Bound(value, time)
        if time is None:
            return Bound(_less(value, overlap if isinstance(overlap, int) else _NUMBER_OVERLAP))
        seconds = ceil((overlap if isinstance(overlap, timedelta) else _TIME_OVERLAP).total_seconds())
        earlier = time - timedelta(seconds=seconds)
        if time.tzinfo is None:  # around a change of the clocks, a later row may show an earlier time
            earlier -= max(self._clock_change(time), self._clock_change(earlier))
        if self.spelling in PER_SECOND:
            return Bound(_less(value, seconds * PER_SECOND[self.spelling]), earlier)
        if self.spelling != "iso":
            return Bound(earlier.strftime(self.spelling), earlier)
        kept = 19 if value[16:17] == ":" else min(16, len(value))
        return Bound(earlier.isoformat(value[10:11] or "T")[:kept] + value[kept:], earlier)

    def _clock_change(self, wall: datetime) -> timedelta:
        first, second = (wall.replace(tzinfo=self.zone, fold=fold).utcoffset() for fold in (0, 1))
        return abs((first or timedelta()) - (second or timedelta()))

    def _time(self, value: str) -> datetime | None:
        """Raises ValueError if the value is not spelled so."""
        if "%" in self.spelling:
            return datetime.strptime(value, self.spelling)  # noqa: DTZ007
        if not re.fullmatch(ISO if self.spelling == "iso" else NUMBER, value, re.ASCII):
            raise ValueError
        if self.spelling == "iso":
            return datetime.fromisoformat(value)
        if self.spelling in PER_SECOND:
            return _EPOCH + timedelta(microseconds=int(Decimal(value) * 10**6 / PER_SECOND[self.spelling]))
        return None


def _less(number: str, by: int) -> str:
    """A count that starts at nought stays there: an API may refuse a negative one."""
    whole, point, fraction = number.partition(".")
    less = int(whole) - by
    return "0" if less < 0 and not number.startswith("-") else f"{less}{point}{fraction}"
