"""Describes each column: counts, range, mean and distribution."""

import math
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

from entrepot.project.columns import NUMBER_TYPES, TIME_TYPES
from entrepot.quality.dataset import Dataset, format_value, is_missing, orphan_flag
from entrepot.quality.report import Bar, ColumnProfile
from entrepot.sql import quote

_MAX_BARS = 24
_MAX_TOP_VALUES = 8
_MIN_VALUES_FOR_MEAN = 20  # in a personal column, the mean of fewer reveals too much about each
_DAY = 86400
_EPOCH = datetime.fromisoformat("1970-01-01")
_EARLIEST, _LATEST = (datetime.fromisoformat(day) - _EPOCH for day in ("0001-01-01", "9999-12-31"))
_PERIODS = (
    60,
    600,
    3600,
    6 * 3600,
    *(days * _DAY for days in (1, 2, 7, 14, 28, 91, 182, 365, 1826, 3652, 36524)),
)


def describe_column(dataset: Dataset, name: str) -> ColumnProfile:
    """Return a column's profile. That of a personal column shows none of its values."""
    column, value = dataset.source.columns[name], quote(name)
    flags = [orphan_flag(reference) for reference, columns in dataset.references.items() if name in columns]
    rows, known, missing, distinct, orphans = dataset.aggregate(
        "count(*)",
        f"count({value})",
        f"count(*) FILTER ({is_missing(name)})",
        f"count(DISTINCT {value})",
        f"count(*) FILTER ({' OR '.join(flags)})" if flags else "NULL",
    )
    profile = ColumnProfile(
        column=name,
        type=column.type,
        personal=name in dataset.hidden,
        rows=rows,
        missing=missing,
        missing_because=dataset.source.quality.missing_because.get(name),
        completeness=1 - missing / rows if rows else None,
        least_completeness=1.0 if column.required else column.completeness,
        distinct=distinct,
        orphans=orphans,
    )
    is_quantity = column.kind in NUMBER_TYPES + TIME_TYPES and not dataset.is_code(name)
    if (
        is_quantity
        and column.kind in NUMBER_TYPES
        and known >= (_MIN_VALUES_FOR_MEAN if profile.personal else 1)
    ):
        profile = _with_mean(dataset, profile, known)
    if profile.personal or not known or column.kind == "json":
        return profile
    if not is_quantity:
        return replace(
            profile, distribution=_top_value_bars(dataset, value, known) if distinct < known else ()
        )
    minimum, (low, median, high), maximum = dataset.aggregate(
        f"min({value})", f"quantile_disc({value}, [0.01, 0.5, 0.99])", f"max({value})"
    )
    bars = _bar_per_value(dataset, value) if distinct <= _MAX_BARS else _histogram(dataset, name, low, high)
    return replace(
        profile,
        minimum=format_value(minimum),
        median=format_value(median),
        maximum=format_value(maximum),
        distribution=bars,
        ordered=True,
    )


def _with_mean(dataset: Dataset, profile: ColumnProfile, known: int) -> ColumnProfile:
    """Add the mean of the known values, and the bounds that the declared range puts on the true mean."""
    column = dataset.source.columns[profile.column]
    mean = dataset.aggregate(f"fsum({quote(profile.column)}::DOUBLE / {known})")[0]
    missing_share = profile.missing / (known + profile.missing)
    at_least, at_most = (
        mean * (1 - missing_share) + float(str(limit)) * missing_share
        if missing_share and limit is not None
        else None
        for limit in (column.min, column.max)
    )
    return replace(profile, mean=mean, mean_at_least=at_least, mean_at_most=at_most)


def _count_values(dataset: Dataset, expression: str, order: str) -> list[tuple[object, int]]:
    return dataset.local.execute(
        f"SELECT value, count(*) FROM (SELECT {expression} AS value FROM {dataset.table}) "
        f"WHERE value NOT NULL GROUP BY value ORDER BY {order}"
    ).fetchall()


def _bar_per_value(dataset: Dataset, value: str) -> tuple[Bar, ...]:
    return tuple(Bar(format_value(label), rows) for label, rows in _count_values(dataset, value, "1"))


def _top_value_bars(dataset: Dataset, value: str, known: int) -> tuple[Bar, ...]:
    bars = [
        Bar(format_value(label), rows)
        for label, rows in _count_values(dataset, value, f"2 DESC, 1 LIMIT {_MAX_TOP_VALUES}")
    ]
    rest = known - sum(bar.rows for bar in bars)
    return (*bars, Bar("(all others)", rest)) if rest else tuple(bars)


def _histogram(dataset: Dataset, name: str, low: object, high: object) -> tuple[Bar, ...]:
    """Return bars of equal width from `low` to `high`.

    Outliers go in an open-ended bar at each end, so that they do not squeeze the rest into a few bars.
    """
    kind = dataset.source.columns[name].kind
    if kind in TIME_TYPES:
        axis = f"epoch({quote(name)}::TIMESTAMP)"
        start, end = (
            (datetime.fromisoformat(str(moment)).replace(tzinfo=None) - _EPOCH).total_seconds()
            for moment in (low, high)
        )
        min_step = max((end - start) / _MAX_BARS, _DAY if kind == "date" else 1)
        step = Decimal(next((period for period in _PERIODS if period >= min_step), math.ceil(min_step)))
    else:
        axis, start, end = f"{quote(name)}::DOUBLE", float(str(low)), float(str(high))
        step = _round_step(max(end / _MAX_BARS - start / _MAX_BARS, abs(end) * 1e-9, kind == "integer") or 1)

    def edge(index: int) -> str:
        if kind in NUMBER_TYPES:
            exact = (index * step).normalize()
            return f"{exact:,f}" if abs(exact.adjusted()) < 16 else str(exact)
        moment = _EPOCH + min(max(timedelta(seconds=int(index * step)), _EARLIEST), _LATEST)
        return format_value(moment.date() if step >= _DAY else moment)

    first, last = (math.floor(bound / float(step) + 1e-9) for bound in (start, end))
    index = f"least(greatest(floor({axis} / {float(step)!r} + 1e-9), {first - 1}), {last + 1})::BIGINT"
    counts = dict(_count_values(dataset, f"CASE WHEN {quote(name)} NOT NULL THEN {index} END", "1"))
    bars = [Bar(f"{edge(n)} to <{edge(n + 1)}", counts.get(n, 0)) for n in range(first, last + 1)]
    under, over = (
        Bar(f"under {edge(first)}", counts.get(first - 1, 0)),
        Bar(f"{edge(last + 1)} and over", counts.get(last + 1, 0)),
    )
    return (*([under] if under.rows else []), *bars, *([over] if over.rows else []))


def _round_step(minimum: float) -> Decimal:
    """Return the smallest step that is at least `minimum`, and is 1, 2 or 5 times a power of ten."""
    power = Decimal(10) ** math.floor(math.log10(minimum))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= minimum)
