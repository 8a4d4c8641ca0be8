"""The rows that a dimension should have, before they get their surrogate keys."""

from collections.abc import Iterable
from datetime import datetime

from entrepot.marts.keys import code_of
from entrepot.outputs.joins import Joined, JoinPlan
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.spans import to_instant
from entrepot.project.star import DimensionTable
from entrepot.sql import names, quote


class Members:
    """Its selects give the code, the attributes, `_from`, `_to` and `_member`."""

    def __init__(self, reader: VaultReader, table: DimensionTable) -> None:
        self.reader, self.table = reader, table
        self.code = code_of(reader.dialect, table)
        self.walk = walk = JoinPlan(reader.dialect, reader.project, table.origin)
        self.key = [walk.value(path) for path in table.key.values()]
        values = [f"{walk.value(path)} AS {quote(name)}" for name, path in table.attributes.items()]
        self.shown = ", ".join([self.code.named(self.key), *values])
        self.columns = names([*self.code.columns, *table.attributes])
        self.at = to_instant(reader.dialect, walk.value(table.at), table.at.kind) if table.at else None
        named = (
            f"{self.code.given(self.key)} AND NOT {walk.erased(table.key.values())}" if table.flat else "TRUE"
        )
        self.admitted = f"{named} AND {walk.build_filter(table.where)}"
        self.by_validity = bool(reader.project.validity(table.origin)) and not table.flat

    def affected(self, since: datetime, changed: Iterable[str]) -> str:
        """A work table of the codes that later loads may alter, with `hash_key` unless it is flat."""
        reader, code = self.reader, self.code
        roots = self.walk.select_affected(reader, since, changed, history=not (self.at or self.by_validity))
        if self.table.flat:  # a row may have left one member for another
            keys = reader.temp_table(roots)
            now, before = (self._joined(one, keys).clause for one in (reader, reader.at(since)))
            return reader.temp_table(
                " UNION ".join(f"SELECT {code.named(self.key)} FROM {c}" for c in (now, before))
            )
        own = [f"t.{quote(path.name)}" for path in self.table.key.values()]
        if self.by_validity:  # the periods of one key bound each other
            codes = f"(SELECT {code.named(own)} FROM ({roots}) AS t)"
            every = reader.touched(self.table.origin, None)
            roots = f"SELECT * FROM ({every}) AS t WHERE {code.among(own, codes)}"
        return reader.temp_table(f"SELECT hash_key, {code.named(own)} FROM ({roots}) AS t")

    def rows(self, scope: str | None = None, reader: VaultReader | None = None) -> str:
        """Of every code, or of those in the work table from `affected`."""
        known = f"SELECT r.*, 'known' AS _member FROM ({self._rows(reader or self.reader, scope)}) AS r"
        if not self.walk.fingerprint_restrictions(self.reader):
            return known
        # Those who are restricted stay in the registry, to get their keys back.
        known = self.reader.temp_table(known)
        others = self.code.without(f"({self._rows(self.reader.unrestricted(), scope)})", known)
        return f"SELECT * FROM {known} AS k UNION ALL SELECT r.*, 'withheld' FROM {others} AS r"

    def _joined(self, reader: VaultReader, keys: str | None) -> Joined:
        if self.by_validity:
            return self.walk.validity(reader, keys)
        return self.walk.latest(reader, keys, timed=True) if self.at else self.walk.history(reader, keys)

    def _rows(self, reader: VaultReader, scope: str | None) -> str:
        if self.table.flat:
            return self._merged(self._flat_periods(reader, scope))
        joined = self._joined(reader, scope)
        periods = f"""
            SELECT {self.shown}, {joined.start} AS _from, {joined.end} AS _to
            FROM {joined.clause} WHERE {self.admitted}"""
        if self._are_versions():
            return periods
        if scope:
            return self._merged(periods)
        # Most keys have one open period, and need no sorting.
        closed = reader.temp_table(
            f"SELECT {names(self.code.columns)} FROM ({periods}) AS p WHERE _to IS NOT NULL"
        )
        if not reader.count(closed):
            return periods
        changed = self.code.among(self.code.of("p"), closed)
        return f"""
            SELECT * FROM {self.code.without(f"({periods})", closed)} AS p
            UNION ALL
            {self._merged(f"SELECT * FROM ({periods}) AS p WHERE {changed}")}"""

    def _are_versions(self) -> bool:
        """Whether each version that the vault gives is a row: it merges them on just the tracked columns."""
        table, own = self.table, not self.by_validity and len(self.walk.tables) == 1
        plain = not (table.overwrite or table.where or self.walk.rules or self.reader.restricted)
        return own and plain and bool(table.track)

    def _flat_periods(self, reader: VaultReader, scope: str | None) -> str:
        """Each row of a flat export describes its member from its time on."""
        code, key, joined = self.code, names(self.code.columns), self._joined(reader, None)
        origin = reader.project.shapes[self.table.origin]
        own = {f"_own{number}": column for number, column in enumerate(origin.key)}
        time = f"coalesce({self.at}, {joined.start})" if self.at else joined.start
        sightings = f"""
            SELECT {self.shown}, {time} AS _from, {joined.start} AS _inscribed,
                {", ".join(f"p0.{quote(column)} AS {name}" for name, column in own.items())}
            FROM {joined.clause}
            WHERE {self.admitted} AND {code.among(self.key, scope) if scope else "TRUE"}"""
        spells = reader.temp_table(f"""
            SELECT {self.columns}, min(_from) AS _from, max(_from) AS _last
            FROM ({sightings}) AS s GROUP BY {self.columns}""")
        # Only where two descriptions of a member interleave must its rows be sorted.
        in_time = f"OVER (PARTITION BY {key} ORDER BY _from)"
        tangled = reader.temp_table(f"""
            SELECT {key} FROM (SELECT {key}, _from, lag(_last) {in_time} AS _before FROM {spells} AS s) AS s
            WHERE _before >= _from""")
        states = f"SELECT {self.columns}, _from FROM {spells} AS s"
        if reader.count(tangled):
            ties = (
                name + (reader.dialect.binary_collation if origin.columns[column].kind == "text" else "")
                for name, column in own.items()
            )
            last_first = ", ".join(f"{term} DESC" for term in ["_inscribed", *ties])
            states = f"""
                SELECT {self.columns}, _from FROM {code.without(spells, tangled)} AS s
                UNION ALL
                SELECT {self.columns}, _from FROM (
                    SELECT s.*, row_number() OVER (PARTITION BY {key}, _from ORDER BY {last_first}) AS _rank
                    FROM ({sightings}) AS s WHERE {code.among(code.of("s"), tangled)}
                ) AS ranked WHERE _rank = 1"""
        return f"SELECT {self.columns}, _from, lead(_from) {in_time} AS _to FROM ({states}) AS states"

    def _merged(self, periods: str) -> str:
        """Merge neighbours that agree on the tracked attributes; with none, all of a key's periods."""
        table = self.table
        by_key = f"PARTITION BY {names(self.code.columns)} ORDER BY _from"
        in_time = f"OVER ({by_key})"
        whole = f"OVER ({by_key} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        changes = [f"{quote(c)} IS DISTINCT FROM lag({quote(c)}) {in_time}" for c in table.track]
        gap = f"_from IS DISTINCT FROM lag(_to) {in_time}"
        starts = " OR ".join([gap, *changes]) if changes else f"lag(_from) {in_time} IS NULL"
        latest = [f"last_value({quote(c)}) {whole} AS {quote(c)}" for c in table.overwrite]
        return f"""
            SELECT {self.columns}, _from, coalesce(lead(_ended) {in_time}, _ends) AS _to
            FROM (
                SELECT {", ".join([names([*self.code.columns, *table.track]), *latest])}, _from,
                    lag(_to) {in_time} AS _ended, last_value(_to) {whole} AS _ends, ({starts}) AS _starts
                FROM ({periods}) AS periods
            ) AS compared
            WHERE _starts"""
