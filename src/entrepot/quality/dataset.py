"""The rows being profiled, as a table in the embedded DuckDB, and SQL expressions over them."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.project import Source
from entrepot.sql import quote, text


@dataclass(frozen=True)
class Dataset:
    """A local table of the rows to profile, with what the project declares about them."""

    local: DuckDBPyConnection
    table: str  # the source's stored columns, `_erased`, and an orphan flag for each reference
    source: Source
    hidden: frozenset[str]  # the columns whose values may not be shown
    references: Mapping[str, tuple[str, ...]]  # the columns of each reference

    def aggregate(self, *expressions: str) -> tuple[Any, ...]:
        """Return the values of aggregate expressions over the whole table."""
        return self.local.execute(f"SELECT {', '.join(expressions)} FROM {self.table}").fetchall()[0]

    def is_code(self, column: str) -> bool:
        """True if the column is part of a key or a reference, and no time: its order and mean say nothing."""
        identifying = [*self.source.key, *(c for columns in self.references.values() for c in columns)]
        return column in identifying and self.source.columns[column].kind not in ("date", "timestamp")


def is_missing(column: str) -> str:
    """Return a SQL condition that is true where the column is missing.

    An erased value does not count, since the source did deliver it.
    """
    return f"({quote(column)} IS NULL AND contains(_erased, {text(f',{column},')}) IS NOT TRUE)"


def orphan_flag(reference: str) -> str:
    """Return the quoted name of a reference's orphan flag.

    The flag is true where the parent is unknown, false where it is known, and null where the reference is
    empty.
    """
    return quote(f"_orphan {reference}")


def format_value(value: object) -> str:
    """Format a value for a report, as at most 60 printable characters."""
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return f"{value:%Y-%m-%d %H:%M}"
        case date():
            return value.isoformat()
        case float():
            return f"{value:.7g}"
    shown = "".join(c if c.isprintable() else " " for c in str(value)[:61])
    return shown if len(shown) <= 60 else shown[:59] + "…"
