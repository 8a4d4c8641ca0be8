"""A profile as plain data. It holds no value of a personal column, and no person's key."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from entrepot.words import age, percent


@dataclass(frozen=True)
class Point:
    batch: int
    at: datetime  # the delivery's time
    value: float


@dataclass(frozen=True)
class Measure:
    name: str  # completeness, validity, uniqueness, consistency, freshness or accuracy
    value: float | None  # a share; for freshness, an age in seconds. None where it cannot be measured.
    threshold: float | None
    met: bool | None  # None with no threshold, or no value
    detail: str
    trend: tuple[Point, ...] = ()

    def spelled(self, value: float | None) -> str:
        return "" if value is None else age(value) if self.name == "freshness" else percent(value)


@dataclass(frozen=True)
class Bar:
    label: str
    rows: int


@dataclass(frozen=True)
class Group:
    label: str
    rows: int
    missing: int

    @property
    def share(self) -> float:
        return self.missing / self.rows


@dataclass(frozen=True)
class Dependence:
    """One column's gaps, held against a column that is always filled."""

    column: str
    by: str  # how its rows are grouped: "range", "value", "weekday" or "hour"
    p_value: float  # adjusted for all the tests of the profile
    effect: float  # Cramér's V: 0 for none, 1 where the group alone tells whether a value is missing
    groups: tuple[Group, ...]

    @property
    def significance(self) -> str:
        return "p < 1e-15" if self.p_value < 1e-15 else f"p = {self.p_value:.1g}"


@dataclass(frozen=True, kw_only=True)
class ColumnProfile:
    column: str
    type: str
    personal: bool
    rows: int
    missing: int
    missing_depends_on: tuple[str, ...] = ()  # the strongest first
    missing_because: str | None = None  # as declared
    tested_against: tuple[str, ...] = ()
    dependences: tuple[Dependence, ...] = ()
    mean_is_likely: Literal["too low", "too high"] | None = None
    findings: tuple[str, ...] = ()  # what is known of the gaps, in sentences
    completeness: float | None = None
    least_completeness: float | None = None
    completeness_trend: tuple[Point, ...] = ()
    distinct: int = 0
    minimum: str | None = None
    median: str | None = None
    maximum: str | None = None
    mean: float | None = None  # of the known values
    mean_at_least: float | None = None  # of all the values, whatever the missing ones are
    mean_at_most: float | None = None
    distribution: tuple[Bar, ...] = ()
    ordered: bool = False  # the bars follow an axis, rather than their sizes
    invalid: int = 0  # errors in the latest delivery
    orphans: int | None = None
    compared: int = 0  # values of the reference sample
    accuracy: float | None = None

    @property
    def complete_enough(self) -> bool | None:
        return meets_threshold(self.completeness, self.least_completeness)


@dataclass(frozen=True)
class Profile:
    source: str
    scope: str  # which rows, in words
    at: datetime
    rows: int
    measures: tuple[Measure, ...]
    columns: tuple[ColumnProfile, ...]


def meets_threshold(share: float | None, threshold: float | None) -> bool | None:
    return None if share is None or threshold is None else share >= threshold - 1e-12
