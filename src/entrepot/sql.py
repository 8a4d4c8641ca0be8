"""Small functions that build SQL text: identifiers, literals, column lists and conditions."""

from collections.abc import Iterable, Sequence
from pathlib import Path


def quote(name: str) -> str:
    """Quote an identifier."""
    return '"' + name.replace('"', '""') + '"'


def text(value: str) -> str:
    """Return a string literal for the embedded DuckDB. SQL for the warehouse uses `Dialect.literal`."""
    return "'" + value.replace("'", "''") + "'"


def path_literal(path: Path) -> str:
    """Return a path as a literal for DuckDB's file readers, with the wildcards *, ? and [ escaped."""
    return text("".join(f"[{c}]" if c in "*?[" else c for c in str(path)))


def names(columns: Iterable[str], table: str = "") -> str:
    """Return a comma-separated list of quoted columns, qualified by `table` if it is given."""
    prefix = f"{table}." if table else ""
    return ", ".join(prefix + quote(column) for column in columns)


def alias_list(columns: Iterable[str], aliases: Iterable[str]) -> str:
    """Return a select list that gives each column its alias."""
    return ", ".join(f"{quote(a)} AS {quote(b)}" for a, b in zip(columns, aliases, strict=True))


def equal(columns: Iterable[str], left: str, right: str) -> str:
    """Return an equi-join condition on columns that are never null."""
    return " AND ".join(f"{left}.{quote(column)} = {right}.{quote(column)}" for column in columns)


def differ(columns: Iterable[str], left: str, right: str) -> str:
    """Return a condition that is true where any column differs. Two nulls count as equal."""
    tests = [f"{left}.{quote(column)} IS DISTINCT FROM {right}.{quote(column)}" for column in columns]
    return "(" + " OR ".join(tests or ["FALSE"]) + ")"


def anti_join(rows: str, others: str, on: Sequence[str] = ("hash_key",), is_null: str = "{0} IS NULL") -> str:
    """Return an anti-join: a SELECT of the `rows` that match none of the `others`.

    It uses a LEFT JOIN because DuckDB plans NOT EXISTS by buffering every row.
    """
    return f"""
        SELECT kept.* FROM {rows} AS kept LEFT JOIN {others} AS other ON {equal(on, "other", "kept")}
        WHERE {is_null.format(f"other.{quote(on[0])}")}"""


def union(selects: Iterable[str]) -> str:
    """Combine SELECTs with UNION ALL."""
    return "\nUNION ALL\n".join(selects)
