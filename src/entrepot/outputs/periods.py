"""SQL for matching rows on a natural key, and for their periods.

A row's period runs from `_from` until `_to`, which is excluded, and is null while the period is open.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from entrepot.engines import Dialect
from entrepot.project import Shape
from entrepot.project.sources import Validity
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME

START_OF_TIME = datetime(1, 1, 3, tzinfo=UTC)
LATEST_TIME = datetime(9999, 1, 1, tzinfo=UTC)  # any later time means "no end"
_NULL_SUBSTITUTES = {
    "text": "''",
    "json": "''",
    "boolean": "FALSE",
    "date": "'2000-01-01'",
    "timestamp": "'2000-01-01'",
}


@dataclass(frozen=True)
class NaturalKey:
    """Builds SQL on a natural key. Wherever rows are matched on it, its columns are `_k1`, `_k2`...

    `parts`, `left` and `right` hold one SQL expression for each part of the key.
    """

    dialect: Dialect
    types: tuple[str, ...]
    partial: bool = False  # some of its parts may be null

    @property
    def columns(self) -> list[str]:
        return [f"_k{number}" for number in range(1, len(self.types) + 1)]

    def qualify(self, table: str) -> list[str]:
        """Return the key's columns, prefixed with a table's alias."""
        return [f"{table}.{column}" for column in self.columns]

    def alias_parts(self, parts: Sequence[str]) -> str:
        """Return a select list that names the parts `_k1`, `_k2`..."""
        return ", ".join(f"{part} AS {column}" for part, column in zip(parts, self.columns, strict=True))

    def is_given(self, parts: Sequence[str]) -> str:
        """Return a condition that no part is null; for a partial key, that at least one is not."""
        return "(" + (" OR " if self.partial else " AND ").join(f"{part} IS NOT NULL" for part in parts) + ")"

    def match(self, left: Sequence[str], right: Sequence[str]) -> str:
        """Return a condition that two keys are equal. In a partial key, null equals null."""
        return " AND ".join(
            f"{a} = {b}" for a, b in zip(self._to_comparable(left), self._to_comparable(right), strict=True)
        )

    def match_tables(self, left: str, right: str) -> str:
        """Return a condition that the rows of two table aliases have the same key."""
        return self.match(self.qualify(left), self.qualify(right))

    def is_in(self, parts: Sequence[str], relation: str) -> str:
        """Return a condition that `relation` has this key."""
        other_terms = ", ".join(self._to_comparable(self.columns))
        return f"({', '.join(self._to_comparable(parts))}) IN (SELECT {other_terms} FROM {relation} AS among)"

    def anti_join(self, relation: str, other: str) -> str:
        """Return a subquery of the rows of `relation` whose key is not in `other`.

        It is a LEFT JOIN because DuckDB would buffer all the rows for a NOT EXISTS.
        """
        other_terms = self._to_comparable(self.columns)
        aliased = ", ".join(f"{term} AS _t{number}" for number, term in enumerate(other_terms))
        on = " AND ".join(
            f"{term} = o._t{number}" for number, term in enumerate(self._to_comparable(self.qualify("r")))
        )
        return f"""(
            SELECT r.* FROM {relation} AS r LEFT JOIN (SELECT {aliased} FROM {other} AS o) AS o ON {on}
            WHERE o._t0 IS NULL)"""

    def _to_comparable(self, parts: Sequence[str]) -> list[str]:
        """Return terms that `=` can compare even if a part is null.

        IS NOT DISTINCT FROM would be simpler, but PostgreSQL cannot use a hash join for it.
        """
        if not self.partial:
            return list(parts)
        pairs = zip(parts, self.types, strict=True)
        return [term for part, kind in pairs for term in split_nullable(self.dialect, part, kind)]


def split_nullable(dialect: Dialect, sql: str, kind: str) -> list[str]:
    """Return two terms that are never null, and that `=` can compare in place of a value that may be."""
    return [f"coalesce({sql}, {dialect.cast(_NULL_SUBSTITUTES.get(kind, '0'), kind)})", f"(({sql}) IS NULL)"]


def to_instant(dialect: Dialect, sql: str, kind: str) -> str:
    """Convert a date to its midnight in the project's time zone. A timestamp stays as it is."""
    return dialect.cast(sql, "timestamp") if kind == "date" else sql


def to_bounded_instant(dialect: Dialect, sql: str, kind: str) -> str:
    """Like `to_instant`, but clamped so that any value falls within the periods of `extend_periods`.

    Null becomes `START_OF_TIME`.
    """
    bounded = f"greatest({to_instant(dialect, sql, kind)}, {dialect.literal(START_OF_TIME)})"
    return f"least({bounded}, {dialect.literal(LATEST_TIME)})"


def cover_all_time(dialect: Dialect) -> str:
    """Return `_since` and `_until` for a key's only row, which applies at every time."""
    return f"{dialect.literal(START_OF_TIME)} AS _since, {dialect.literal(END_OF_TIME)} AS _until"


def extend_periods(natural_key: NaturalKey, relation: str, columns: Sequence[str]) -> str:
    """Select the rows with `_since` and `_until`: their periods, extended to leave no gap.

    Each row lasts until the key's next row, and the first goes back to `START_OF_TIME`. For speed, only keys
    that have a closed row are sorted.
    """
    start_of_time, end = natural_key.dialect.literal(START_OF_TIME), natural_key.dialect.literal(END_OF_TIME)
    selected = names([*natural_key.columns, *columns])
    closed = f"(SELECT * FROM {relation} AS c WHERE _to IS NOT NULL)"
    never_closed = natural_key.anti_join(relation, closed)
    window = f"OVER (PARTITION BY {names(natural_key.columns)} ORDER BY _from)"
    return f"""
        SELECT {selected}, {cover_all_time(natural_key.dialect)} FROM {never_closed} AS r
        UNION ALL
        SELECT {selected},
            CASE WHEN lag(_from) {window} IS NULL THEN {start_of_time} ELSE _from END AS _since,
            coalesce(lead(_from) {window}, {end}) AS _until
        FROM {relation} AS r WHERE {natural_key.is_in(natural_key.columns, closed)}"""


def select_validity_periods(
    natural_key: NaturalKey, rows: str, shape: Shape, valid: Validity, columns: Sequence[str]
) -> str:
    """Select the rows' periods of business validity. Where two overlap, the one that starts later wins."""
    dialect, key = natural_key.dialect, names(natural_key.columns)
    start = to_bounded_instant(dialect, quote(valid.start), shape.columns[valid.start].kind)
    end = f"lead({start}) OVER (PARTITION BY {key} ORDER BY {quote(valid.start)})"
    if valid.end:
        declared_end, kind = quote(valid.end), shape.columns[valid.end].kind
        if valid.inclusive:
            declared_end, kind = f"{dialect.cast(declared_end, 'date')} + 1", "date"
        end = f"coalesce({to_instant(dialect, declared_end, kind)}, {end})"
    last, same_key = dialect.literal(LATEST_TIME), natural_key.match_tables("s", "e")
    return f"""
        WITH spans AS (
            SELECT {names([*natural_key.columns, *columns])}, {start} AS _start, least({end}, {last}) AS _end
            FROM {rows} AS r
        ), edges AS (
            SELECT {key}, _edge, lead(_edge) OVER (PARTITION BY {key} ORDER BY _edge) AS _next
            FROM (SELECT {key}, _start AS _edge FROM spans UNION SELECT {key}, _end FROM spans) AS e
        )
        SELECT {names([*natural_key.columns, *columns])}, _edge AS _from, nullif(_next, {last}) AS _to
        FROM (
            SELECT s.*, e._edge, e._next,
                row_number() OVER (
                    PARTITION BY {names(natural_key.columns, "s")}, e._edge ORDER BY s._start DESC
                ) AS _rank
            FROM edges AS e
            JOIN spans AS s ON {same_key} AND s._start <= e._edge AND e._edge < s._end
        ) AS ranked
        WHERE _rank = 1"""
