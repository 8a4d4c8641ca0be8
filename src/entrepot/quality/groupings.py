"""Groups rows by a column that is always filled, and counts the other columns' missing values per group."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from entrepot.project.columns import NUMBER_TYPES, TIME_TYPES
from entrepot.quality.dataset import Dataset, format_value, is_missing
from entrepot.quality.report import ColumnProfile
from entrepot.quality.significance import Counts
from entrepot.sql import quote

OTHERS = "(all others)"
_RANGES = 10
_MAX_GROUPS = 1000
_MIN_GROUP_ROWS = 3  # values with fewer rows are pooled in one group


@dataclass(frozen=True)
class Grouping:
    """One way to group the rows by a column, with the counts of each group.

    The groups are chosen without looking at the missing values. Otherwise a test on them would be biased.
    """

    column: str
    by: str
    ordered: bool
    labels: Sequence[str]
    rows: Counts
    missing: Mapping[str, Counts]  # by incomplete column
    means: Mapping[str, NDArray[np.float64]]  # of their known values, in standard deviations; NaN with none


def group_rows(
    dataset: Dataset, filled: ColumnProfile, incomplete: Sequence[str], scores: Mapping[str, str]
) -> Iterator[Grouping]:
    """Yield each grouping that suits the column `filled`: by value, by range, by weekday or by hour.

    `incomplete` names the columns with missing values. `scores` has a SQL expression for each numeric one.
    """
    value, kind = quote(filled.column), dataset.source.columns[filled.column].kind
    table, methods = dataset.table, []
    if kind in NUMBER_TYPES + TIME_TYPES and not dataset.is_code(filled.column):
        if filled.distinct <= _RANGES:
            methods.append(("value", value, value))
        else:
            deciles = [n / _RANGES for n in range(1, _RANGES)]
            table = f"{table}, (SELECT quantile_disc({value}, {deciles}) AS _cuts FROM {table})"
            # A value that spans several deciles gets a group of its own.
            rank = " + ".join(f"({value} > _cuts[{n}])::INT" for n in range(1, _RANGES))
            is_frequent = " OR ".join(
                f"({value} = _cuts[{n}] AND {value} = _cuts[{n + 1}])" for n in range(1, _RANGES - 1)
            )
            methods.append(("range", f"2 * ({rank}) + ({is_frequent})::INT", value))
        if kind in TIME_TYPES:
            methods.append(("weekday", f"isodow({value})", f"dayname({value})"))
        if kind == "timestamp":
            methods.append(
                (
                    "hour",
                    f"hour({value}) // 2",
                    f"lpad((hour({value}) // 2 * 2)::VARCHAR, 2, '0') || ':00 and on'",
                )
            )
        ordered = True
    elif filled.distinct < filled.rows:
        common = f"""
            SELECT {value} AS _common FROM {table} GROUP BY 1 HAVING count(*) >= {_MIN_GROUP_ROWS}
            ORDER BY count(*) DESC, 1 LIMIT {_MAX_GROUPS}"""
        table, ordered = f"{table} LEFT JOIN ({common}) ON {value} = _common", False
        methods.append(("value", "_common", "_common"))

    for by, key, label in methods:
        aggregates = [
            *(f"count(*) FILTER ({is_missing(c)})" for c in incomplete),
            *(f"avg({score})" for score in scores.values()),
        ]
        found = dataset.local.execute(
            f"SELECT min({label}), max({label}), count(*), {', '.join(aggregates)} FROM {table} "
            f"GROUP BY {key} ORDER BY {key}"
        ).fetchall()
        if len(found) < 2:
            continue
        lows, highs, rows, *counted = zip(*found, strict=True)
        labels = (
            [f"group {n + 1}" for n in range(len(found))]
            if filled.personal
            else list(map(_range_label, lows, highs))
        )
        yield Grouping(
            filled.column,
            by,
            ordered,
            labels,
            np.array(rows),
            dict(zip(incomplete, map(np.array, counted), strict=False)),
            {
                c: np.array(means, dtype=np.float64)
                for c, means in zip(scores, counted[len(incomplete) :], strict=True)
            },
        )


def _range_label(low: object, high: object) -> str:
    if low is None:
        return OTHERS
    return format_value(low) if low == high else f"{format_value(low)} to {format_value(high)}"
