"""The rows under study, in the embedded DuckDB."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.project import Source
from entrepot.sql import quote, text


@dataclass(frozen=True)
class Dataset:
    local: DuckDBPyConnection
    table: str  # the source's stored columns, `_erased`, and an `orphan` flag for each reference
    source: Source
    hidden: frozenset[str]  # the columns whose values may not be shown
    references: Mapping[str, tuple[str, ...]]  # each with its columns

    def aggregate(self, *expressions: str) -> tuple[Any, ...]:
        return self.local.execute(f"SELECT {', '.join(expressions)} FROM {self.table}").fetchall()[0]

    def is_code(self, column: str) -> bool:
        """A number that only names something has no order and no mean."""
        identifying = [*self.source.key, *(c for columns in self.references.values() for c in columns)]
        return column in identifying and self.source.columns[column].kind not in ("date", "timestamp")


def is_missing(column: str) -> str:
    """A value that erasure took is no fault of the source."""
    return f"({quote(column)} IS NULL AND contains(_erased, {text(f',{column},')}) IS NOT TRUE)"


def orphan_flag(reference: str) -> str:
    """True where the parent is unknown, false where it is known, and null where there is no reference."""
    return quote(f"_orphan {reference}")


def format_value(value: object) -> str:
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
