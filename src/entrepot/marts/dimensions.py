"""SQL for the rows that a dimension should have, before they get their surrogate keys."""

from collections.abc import Iterable
from datetime import datetime

from entrepot.marts.keys import make_natural_key
from entrepot.outputs.joins import JoinClause, JoinPlan
from entrepot.outputs.periods import to_instant
from entrepot.outputs.reader import VaultReader
from entrepot.project.star import DimensionTable
from entrepot.sql import names, quote


class DimensionRows:
    """Builds a dimension's selects: the natural key, the attributes, `_from`, `_to` and `_member`."""

    def __init__(self, reader: VaultReader, table: DimensionTable) -> None:
        self.reader, self.table = reader, table
        self.natural_key = make_natural_key(reader.dialect, table)
        self.plan = plan = JoinPlan(reader.dialect, reader.project, table.origin)
        self.key_parts = [plan.build_value(path) for path in table.key.values()]
        values = [f"{plan.build_value(path)} AS {quote(name)}" for name, path in table.attributes.items()]
        self.select_list = ", ".join([self.natural_key.alias_parts(self.key_parts), *values])
        self.columns = names([*self.natural_key.columns, *table.attributes])
        self.at = to_instant(reader.dialect, plan.build_value(table.at), table.at.kind) if table.at else None
        has_key = "TRUE"
        if table.flat:
            erased = plan.build_erased_test(table.key.values())
            has_key = f"{self.natural_key.is_given(self.key_parts)} AND NOT {erased}"
        elif reader.project.is_model(table.origin):  # unlike a source's, its key may be empty
            has_key = self.natural_key.is_given(self.key_parts)
        self.row_filter = f"{has_key} AND {plan.build_filter(table.where)}"
        self.by_validity = bool(reader.project.validity(table.origin)) and not table.flat

    def find_affected(self, since: datetime, changed: Iterable[str]) -> str:
        """Return a temporary table of the natural keys that loads after `since` may have changed.

        It also has `hash_key`, unless the dimension comes from a flat export.
        """
        reader, natural_key = self.reader, self.natural_key
        roots = self.plan.select_affected(reader, since, changed, history=not (self.at or self.by_validity))
        if self.table.flat:  # a row may have left one member for another
            keys = reader.temp_table(roots)
            now, before = (self._join(vault, keys).clause for vault in (reader, reader.as_known_at(since)))
            return reader.temp_table(
                " UNION ".join(
                    f"SELECT {natural_key.alias_parts(self.key_parts)} FROM {c}" for c in (now, before)
                )
            )
        key_columns = [f"t.{quote(path.name)}" for path in self.table.key.values()]
        if self.by_validity:  # one period's start can end another, so take all rows of these keys
            natural_keys = f"(SELECT {natural_key.alias_parts(key_columns)} FROM ({roots}) AS t)"
            all_keys = reader.select_touched(self.table.origin, None)
            roots = f"SELECT * FROM ({all_keys}) AS t WHERE {natural_key.is_in(key_columns, natural_keys)}"
        return reader.temp_table(
            f"SELECT hash_key, {natural_key.alias_parts(key_columns)} FROM ({roots}) AS t"
        )

    def select(self, scope: str | None = None, reader: VaultReader | None = None) -> str:
        """Select the rows of every natural key, or only of those in `scope`, a table from `find_affected`."""
        known = (
            f"SELECT r.*, 'known' AS _member FROM ({self._select_periods(reader or self.reader, scope)}) AS r"
        )
        if not self.plan.fingerprint_restrictions(self.reader):
            return known
        return self.add_withheld(known, self.reader.without_restrictions(), scope)

    def add_withheld(self, rows: str, unrestricted: VaultReader, scope: str | None = None) -> str:
        """Add the members that only restrictions hide. They stay in the registry, to get their keys back."""
        return self.add_missing(rows, self._select_periods(unrestricted, scope))

    def add_missing(self, rows: str, periods: str) -> str:
        """Add, as withheld, those of `periods` whose natural key `rows` lacks."""
        known = self.reader.temp_table(rows)
        others = self.natural_key.anti_join(f"({periods})", known)
        return f"SELECT * FROM {known} AS k UNION ALL SELECT r.*, 'withheld' FROM {others} AS r"

    def _join(self, reader: VaultReader, keys: str | None) -> JoinClause:
        if self.by_validity:
            return self.plan.join_validity(reader, keys)
        return (
            self.plan.join_latest(reader, keys, with_period=True)
            if self.at
            else self.plan.join_history(reader, keys)
        )

    def _select_periods(self, reader: VaultReader, scope: str | None) -> str:
        if self.table.flat:
            return self._merge_periods(self._select_flat_periods(reader, scope))
        joined = self._join(reader, scope)
        periods = f"""
            SELECT {self.select_list}, {joined.start} AS _from, {joined.end} AS _to
            FROM {joined.clause} WHERE {self.row_filter}"""
        if self._has_one_row_per_version():
            return periods
        if scope:
            return self._merge_periods(periods)
        # Most keys have one open period, and need no sorting.
        closed = reader.temp_table(
            f"SELECT {names(self.natural_key.columns)} FROM ({periods}) AS p WHERE _to IS NOT NULL"
        )
        if not reader.count(closed):
            return periods
        changed = self.natural_key.is_in(self.natural_key.qualify("p"), closed)
        return f"""
            SELECT * FROM {self.natural_key.anti_join(f"({periods})", closed)} AS p
            UNION ALL
            {self._merge_periods(f"SELECT * FROM ({periods}) AS p WHERE {changed}")}"""

    def _has_one_row_per_version(self) -> bool:
        """True if the vault's versions need no merging, as it already merged them on the tracked columns."""
        table, has_no_joins = self.table, not self.by_validity and len(self.plan.tables) == 1
        plain = not (table.overwrite or table.where or self.plan.rules or self.reader.restricted)
        return has_no_joins and plain and bool(table.track)

    def _select_flat_periods(self, reader: VaultReader, scope: str | None) -> str:
        """Select the periods from a flat export, where a row describes its member from its time on."""
        natural_key, key, joined = self.natural_key, names(self.natural_key.columns), self._join(reader, None)
        origin = reader.project.origins[self.table.origin]
        row_key = {f"_own{number}": column for number, column in enumerate(origin.key)}
        time = f"coalesce({self.at}, {joined.start})" if self.at else joined.start
        observations = f"""
            SELECT {self.select_list}, {time} AS _from, {joined.start} AS _inscribed,
                {", ".join(f"p0.{quote(column)} AS {name}" for name, column in row_key.items())}
            FROM {joined.clause}
            WHERE {self.row_filter} AND {natural_key.is_in(self.key_parts, scope) if scope else "TRUE"}"""
        ranges = reader.temp_table(f"""
            SELECT {self.columns}, min(_from) AS _from, max(_from) AS _last
            FROM ({observations}) AS s GROUP BY {self.columns}""")
        # A member's rows need sorting only if the time ranges of two sets of its values overlap.
        window = f"OVER (PARTITION BY {key} ORDER BY _from)"
        interleaved = reader.temp_table(f"""
            SELECT {key} FROM (SELECT {key}, _from, lag(_last) {window} AS _before FROM {ranges} AS s) AS s
            WHERE _before >= _from""")
        states = f"SELECT {self.columns}, _from FROM {ranges} AS s"
        if reader.count(interleaved):
            tie_breakers = (
                name + (reader.dialect.binary_collation if origin.columns[column].kind == "text" else "")
                for name, column in row_key.items()
            )
            last_first = ", ".join(f"{term} DESC" for term in ["_inscribed", *tie_breakers])
            is_interleaved = natural_key.is_in(natural_key.qualify("s"), interleaved)
            states = f"""
                SELECT {self.columns}, _from FROM {natural_key.anti_join(ranges, interleaved)} AS s
                UNION ALL
                SELECT {self.columns}, _from FROM (
                    SELECT s.*, row_number() OVER (PARTITION BY {key}, _from ORDER BY {last_first}) AS _rank
                    FROM ({observations}) AS s WHERE {is_interleaved}
                ) AS ranked WHERE _rank = 1"""
        return f"SELECT {self.columns}, _from, lead(_from) {window} AS _to FROM ({states}) AS states"

    def _merge_periods(self, periods: str) -> str:
        """Merge adjacent periods with equal tracked attributes. If none is tracked, merge all of a key's."""
        table = self.table
        by_key = f"PARTITION BY {names(self.natural_key.columns)} ORDER BY _from"
        window = f"OVER ({by_key})"
        all_rows = f"OVER ({by_key} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        changes = [f"{quote(c)} IS DISTINCT FROM lag({quote(c)}) {window}" for c in table.track]
        gap = f"_from IS DISTINCT FROM lag(_to) {window}"
        starts = " OR ".join([gap, *changes]) if changes else f"lag(_from) {window} IS NULL"
        latest = [f"last_value({quote(c)}) {all_rows} AS {quote(c)}" for c in table.overwrite]
        return f"""
            SELECT {self.columns}, _from, coalesce(lead(_ended) {window}, _ends) AS _to
            FROM (
                SELECT {", ".join([names([*self.natural_key.columns, *table.track]), *latest])}, _from,
                    lag(_to) {window} AS _ended, last_value(_to) {all_rows} AS _ends, ({starts}) AS _starts
                FROM ({periods}) AS periods
            ) AS compared
            WHERE _starts"""
