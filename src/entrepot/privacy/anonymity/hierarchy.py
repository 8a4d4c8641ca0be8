"""Generalisation hierarchies, which give each value of a column a coarser label at each level.

Level 0 is the value itself. For an age, the levels might be 34, 30-39 and *.
"""

import csv
import io
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from entrepot.errors import ProjectError, UnreadableDelivery
from entrepot.extract.files.decoding import read_as_utf8
from entrepot.project.releases import DAYS_PER_YEAR, Steps, period_in_days
from entrepot.sql import quote, text

ANY = "*"
_NUMBERS = ("BIGINT", "INTEGER", "DOUBLE", "FLOAT", "DECIMAL")
_TIMES = ("DATE", "TIMESTAMP")


class UnlistedValues(ProjectError):
    """A hierarchy file lacks some of a column's values.

    The values may be personal, so they are kept out of the message and carried in `values`, as the bad values
    of a batch are.
    """

    def __init__(self, message: str, values: pa.Table) -> None:
        super().__init__(message)
        self.values = values


@dataclass(frozen=True)
class Hierarchy:
    """A column's hierarchy, as a local table.

    The table has a row for each distinct value, with an `id` from 0 and the labels `level_0`, `level_1`...
    """

    column: str
    table: str
    levels: tuple[str, ...]  # a description of each level


def column_type(local: DuckDBPyConnection, rows: str, column: str) -> str:
    """Return the DuckDB type of a column of `rows`."""
    return str(local.sql(f"SELECT {quote(column)} FROM {rows}").types[0])


def has_order(kind: str) -> bool:
    return kind.startswith(_NUMBERS + _TIMES)


def build_hierarchy(
    local: DuckDBPyConnection, rows: str, column: str, table: str, definition: Path | Steps | None
) -> Hierarchy:
    """Create the hierarchy of a column in the local table `table`.

    `definition` is a hierarchy file, built-in steps, or None for the exact values alone.
    """
    kind = column_type(local, rows, column)
    values = f"""
        SELECT row_number() OVER (ORDER BY {quote(column)}) - 1 AS id, {quote(column)} AS level_0
        FROM {rows} GROUP BY {quote(column)}"""
    if isinstance(definition, Path):
        return _build_from_file(local, values, kind, column, table, definition)
    steps = {} if definition is None else _built_in_levels(definition, column, kind)
    labels = "".join(f", {label} AS level_{level}" for level, label in enumerate(steps.values(), start=1))
    local.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT *{labels} FROM ({values})")
    return Hierarchy(column, table, ("exact", *steps))


def _built_in_levels(steps: Steps, column: str, kind: str) -> dict[str, str]:
    """Return the SQL for each level above the exact value, by the level's description."""
    for setting, kinds, wanted in (("date", _TIMES, "dates or timestamps"), ("bands", _NUMBERS, "numbers")):
        if getattr(steps, setting) and not kind.startswith(kinds):
            raise ProjectError(
                f"The hierarchy of {column} has `{setting}`, which needs {wanted}. Declare the column's "
                "type, or give it another hierarchy."
            )
    return {
        **{period: _period_sql(period_in_days(period)) for period in steps.date},
        **{f"first {length}": _prefix_sql(length) for length in steps.prefix},
        **{f"bands of {width:f}": _band_sql("level_0", width) for width in steps.bands},
        "hidden": text(ANY),
    }


def _period_sql(length: int) -> str:
    """Return SQL that labels a date with its period of `length` days: a day, month, quarter, or years."""
    if length > DAYS_PER_YEAR:
        return _band_sql("year(level_0)", Decimal(length // DAYS_PER_YEAR))
    if length == period_in_days("quarter"):
        return "year(level_0) || '-Q' || quarter(level_0)"
    pattern = {1: "%Y-%m-%d", period_in_days("month"): "%Y-%m", DAYS_PER_YEAR: "%Y"}[length]
    return f"strftime(level_0, '{pattern}')"


def _prefix_sql(length: int) -> str:
    """Return SQL that keeps the first `length` characters of a value.

    The labels are padded to one width, so that they do not reveal which codes are long and which are short.
    """
    width = f"CAST(greatest(max(length(level_0::VARCHAR)) OVER (), {length + 1}) AS INTEGER)"
    return f"rpad(left(level_0::VARCHAR, {length}), {width}, '{ANY}')"


def _band_sql(number: str, width: Decimal) -> str:
    """Return SQL that labels a number with its band, such as `[10, 20)`.

    The label is an interval because a spreadsheet would take 10-19 for a date. The arithmetic is in decimals
    because 0.3 / 0.1 is not 3 in floats.
    """
    exact, step = f"TRY_CAST({number} AS DECIMAL(36, 12))", f"CAST('{width:f}' AS DECIMAL(36, 12))"
    low = f"{exact} - ({exact} % {step} + {step}) % {step}"
    start, end = (f"regexp_replace(({bound})::VARCHAR, '\\.?0+$', '')" for bound in (low, f"{low} + {step}"))
    return f"'[' || {start} || ', ' || {end} || ')'"


def _build_from_file(
    local: DuckDBPyConnection, values: str, kind: str, column: str, table: str, path: Path
) -> Hierarchy:
    """Create a hierarchy from a file. Raise `UnlistedValues` if the file lacks any of the column's values."""
    lines = read_hierarchy(path)
    height = len(lines[0])
    listed = {f"label_{level}": [line[level] or None for line in lines] for level in range(height)}
    local.register(
        "listed", pa.table({name: pa.array(labels, pa.string()) for name, labels in listed.items()})
    )
    # If the file does not list the null, it stays null up to a level with one label for all values.
    labels = [
        f"coalesce(label_{level}, {text(distinct.pop()) if len(distinct) == 1 else 'NULL'}) AS level_{level}"
        for level in range(1, height)
        for distinct in [{line[level] for line in lines}]
    ]
    compared_as = "DOUBLE" if kind.startswith(_NUMBERS) else kind
    local.execute(f"""
        CREATE OR REPLACE TEMP TABLE {table} AS
        WITH typed AS (
            SELECT DISTINCT ON (typed) *, TRY_CAST(label_0 AS {compared_as}) AS typed FROM listed
            WHERE typed IS NOT NULL OR label_0 IS NULL ORDER BY label_0
        )
        SELECT v.*, {", ".join(labels)}, level_0 IS NOT NULL AND label_0 IS NULL AS unlisted
        FROM ({values}) AS v LEFT JOIN typed ON CAST(level_0 AS {compared_as}) IS NOT DISTINCT FROM typed""")
    local.unregister("listed")
    unlisted_rows = local.sql(f"SELECT level_0 AS {quote(column)} FROM {table} WHERE unlisted ORDER BY id")
    if len(unlisted := unlisted_rows.to_arrow_table()):
        raise UnlistedValues(
            f"The hierarchy {path.name} lacks {len(unlisted):,} of the values of {column}. Add them.",
            unlisted,
        )
    hidden = {line[-1] for line in lines} == {ANY}
    levels = [f"level {level}" for level in range(1, height)]
    return Hierarchy(column, table, ("exact", *levels[:-1], "hidden" if hidden else levels[-1]))


def read_hierarchy(path: Path) -> list[list[str]]:
    """Read and check a hierarchy file in ARX's format: no header, and a value and its labels per line."""
    try:
        with path.open("rb") as file:
            content = b"".join(read_as_utf8(file)).decode()
        candidates = [_parse_csv(content, delimiter) for delimiter in ";\t,"]
    except OSError as error:
        raise ProjectError(
            f"The hierarchy {path} cannot be read: {error.strerror}. Correct its path."
        ) from None
    except (UnreadableDelivery, csv.Error):
        raise ProjectError(f"The hierarchy {path.name} is not CSV in UTF-8. Save it as that.") from None
    lines = next((candidate for candidate in candidates if len(next(iter(candidate.values()), [])) > 1), None)
    if not lines:
        raise ProjectError(
            f"The hierarchy {path.name} has no levels on its first line. With no title or header, write on "
            "each line a value and its labels: 34;30-39;*"
        )
    first = next(iter(lines))
    parents: dict[tuple[int, str], tuple[str, int]] = {}
    for number, cells in lines.items():
        place = f"The hierarchy {path.name}, line {number}"
        if cells[0] and not all(cells):
            raise ProjectError(f"{place}: cell {cells.index('') + 1} is empty. Give it a label.")
        if len(cells) != len(lines[first]):
            raise ProjectError(f"{place}: give it {len(lines[first])} cells, as line {first} has.")
        for level, (label, parent) in enumerate(pairwise(cells)):
            earlier, line = parents.setdefault((level, label), (parent, number))
            if earlier != parent:
                raise ProjectError(
                    f"{place}: it agrees with line {line} in cell {level + 1}, but not in cell {level + 2}. "
                    "What one level merges, the next cannot split. Correct one of the two."
                )
    return list(lines.values())


def _parse_csv(content: str, delimiter: str) -> dict[int, list[str]]:
    """Return the cells of each line that is not empty, by line number."""
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter)
    lines = {}
    for number, record in enumerate(reader, start=1):
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:  # spreadsheets pad lines with empty cells
            cells.pop()
        if cells:
            lines[number] = cells
    return lines
