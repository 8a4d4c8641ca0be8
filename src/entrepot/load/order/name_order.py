"""What the names of files say about their order, when the pattern has no {date} or {seq}."""

import re
from datetime import date
from typing import NamedTuple

from entrepot.extract.files.patterns import parse_name_date
from entrepot.project.file_settings import DATE

_DATE = re.compile(rf"(?<![0-9]){DATE}")
_NUMBER = re.compile(r"([0-9]+)")
_YEAR = re.compile(r"(?:19|20)[0-9][0-9]")
_NEAR = 10  # a late file is fewer places behind than this; months that start again drop by more
_NEVER_WRAPS = re.compile(r"(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])?|[0-9]{9,}")  # a year, its month, or a clock
_LONGEST_CYCLE = 60  # quarters, months, hours, days, weeks and minutes all start again before this
_SHORT_CYCLES = (4, 7, 12)  # these start again with a drop that could pass for a few missing files
_DATED = "/"  # the series of all names with a date; no file has this name


class NameRank(NamedTuple):
    """A name's place. Only names of one series can be compared."""

    series: str  # the name without the numbers that count: "stock_#.csv"
    numbers: tuple[int, ...]  # the most significant first

    def is_near(self, other: "NameRank") -> bool:
        """True if only a few files can lie between the two."""
        return self.numbers[:-1] == other.numbers[:-1] and abs(self.numbers[-1] - other.numbers[-1]) < _NEAR

    @property
    def may_wrap(self) -> bool:
        """True if a lower number may be a later file, as with weeks, or a date whose year comes last."""
        is_bare = self.series != _DATED and len(self.numbers) == 1
        return is_bare and not _NEVER_WRAPS.fullmatch(str(self.numbers[0]))

    @property
    def may_start_again(self) -> bool:
        """True if its number is low enough to be in a new round, though it is near those of the last."""
        return self.may_wrap and self.numbers[0] <= _LONGEST_CYCLE

    def may_have_wrapped_before(self, following: "NameRank", highest: "NameRank") -> bool:
        """True if the gap up to the `following` name may be where a new round ends and the old one starts."""
        if not (self.may_wrap or following.may_wrap):
            return False
        has_gap = following.numbers[0] - self.numbers[0] > 1
        return not self.is_near(following) or (has_gap and highest.numbers[0] in _SHORT_CYCLES)

    def has_other_date(self, other: "NameRank") -> bool:
        return self.series == _DATED and self.numbers[0] != other.numbers[0]


def rank_name(name: str, date_order: object, latest: date) -> NameRank:
    """Return a name's place, by its date if it has one up to `latest`, or else by its year and last number.

    The numbers that follow a date or a year count too, as in `2026/10/stock_3.csv`.
    """
    for found in _DATE.finditer(name):
        named = parse_name_date(found[0], date_order)
        if named and named.year >= 1900 and named.date() <= latest:
            following = map(int, _NUMBER.findall(name, found.end()))
            return NameRank(_DATED, (int(f"{named:%Y%m%d%H%M%S}"), *following))
    pieces = _NUMBER.split(name.casefold())
    places = list(range(1, len(pieces), 2))
    year = [place for place in places if _YEAR.fullmatch(pieces[place])][:1]
    following_places = [place for place in places if year and place > year[0]]
    counted = year + (following_places or [place for place in places if place not in year][-1:])
    series = "".join("#" if place in counted else piece for place, piece in enumerate(pieces))
    return NameRank(series, tuple(int(pieces[place]) for place in counted))


def split_naturally(name: str) -> list[str | int]:
    """Return a sort key under which `stock_2` comes before `stock_10`."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(_NUMBER.split(name.casefold()))]
