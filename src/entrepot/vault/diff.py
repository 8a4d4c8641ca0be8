"""The comparison of a batch with the vault. The gates check its counts, and the writer reuses its rows."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from duckdb import OutOfMemoryException

from entrepot.engines import Dialect, Engine
from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.engines.embedded import fit_large_join
from entrepot.ledger import Load
from entrepot.project import Project, Source
from entrepot.sql import anti_join, differ, names, quote, union
from entrepot.vault.incoming import IncomingRows
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.lists import ListChange
from entrepot.vault.periods import holds_at
from entrepot.vault.statements import Statements
from entrepot.vault.timeline import Timeline

_MAX_SAMPLED_KEYS = 20_000  # for a larger sample, counting all keys is no slower


@dataclass(frozen=True)
class Counts:
    """The numbers of keys that a batch changes. A key that changes in several ways counts once."""

    new: int = 0
    changed: int = 0
    deleted: int = 0


class Diff:
    """The differences between a batch's incoming rows and the vault.

    Each result is computed on first use, and must be read before the load is written.
    """

    def __init__(
        self,
        engine: Engine,
        project: Project,
        load: Load,
        incoming: IncomingRows,
        list_parent: Sequence[str] = (),
    ) -> None:
        """`list_parent` has the columns that identify a parent, if the source states lists."""
        self.engine, self.load, self.incoming = engine, load, incoming
        self.source = project.sources[load.source]
        self.statements = Statements(engine.dialect, self.source, load.part)
        self.project = project
        self.lists = ListChange(engine, self.statements, load, list_parent, incoming) if list_parent else None
        self.values = [*self.source.value_columns, ERASED]
        self.last_inscribed_at, self.last_snapshot_at = engine.rows(
            f"SELECT max({quote('until')}), max(CASE WHEN stands THEN covers END) "
            f"FROM {self.statements.loads} AS l"
        )[0]

    def timeline(self, keys: str | None = None) -> Timeline:
        """Return a reader of this load's part of the vault, limited to `keys` if given."""
        return Timeline(self.engine.dialect, self.project, keys, part=self.load.part)

    @cached_property
    def known_keys(self) -> str | None:
        """A temporary table of the keys to write that the vault already has, or None if there are none."""
        if self.last_inscribed_at is None:
            return None
        if not self.load.covers:
            return self.engine.temp_table_or_none(
                "known", self.statements.select_known_keys(self.incoming.keys)
            )
        if not self.changed_rows:
            return None
        live = f"SELECT hash_key FROM {self.changed_rows} WHERE _change <> 'new'"
        returning = self.statements.select_known_keys(
            f"(SELECT hash_key FROM {self.changed_rows} WHERE _change = 'new') AS n"
        )
        return self.engine.temp_table_or_none("known", union([live, returning]))

    @cached_property
    def is_all_new(self) -> bool:
        """True if every row is the first of its key, and the load has nothing else to write."""
        incoming = self.incoming
        is_simple = (
            incoming.as_typed
            and incoming.one_per_key
            and not self.load.withdraws
            and not self.lists
            and not self.has_later_snapshot
        )
        return (
            is_simple
            and not (self.load.covers and self.last_inscribed_at)
            and not incoming.has_deletions
            and not self.known_keys
        )

    @property
    def has_later_snapshot(self) -> bool:
        """True if a loaded snapshot is dated at or after this batch's earliest row.

        A key that is missing from that snapshot was absent at that time. So even a key that the vault has
        never seen needs a deletion row at the snapshot's time, and cannot simply be appended.
        """
        return bool(self.last_snapshot_at and self.last_snapshot_at >= self.incoming.earliest)

    @cached_property
    def changed_rows(self) -> str | None:
        """A temporary table of the statements that differ from the vault at their time, or None if none do.

        It has the columns of the incoming rows, `_change` ('new', 'changed' or 'deleted'), and a flag
        `_in_<n>` that is true if the statement differs from satellite n. Keys that the vault has never seen
        are left out, unless the batch is a covering snapshot.
        """
        if self.last_inscribed_at is None or not (self.load.covers or self.known_keys):
            return None
        engine, incoming = self.engine, self.incoming
        if not self.load.covers:
            stored = self.timeline(self.known_keys).versions(self.source.name, self.values)
            joined = f"""{incoming.rows} AS c LEFT JOIN ({stored}) AS b
                ON b.hash_key = c.hash_key AND {holds_at(engine.dialect, "b", "c.inscribed_at")}"""
            condition = f"c.hash_key IN (SELECT hash_key FROM {self.known_keys})"
            select = select_changes(
                self.source, joined, "c.inscribed_at, c._sequence", "c._deleted", condition
            )
            return engine.temp_table_or_none("altered", select)
        stored = self.timeline().live(self.source, self.values, self.load.covers)
        fit_large_join(engine.local, self.project, incoming.size)
        prefer_local = (
            engine.prefers_local_joins and incoming.is_large and incoming.as_typed and self._has_most_keys()
        )
        if prefer_local and (local_select := self._compare_locally(stored)):
            return engine.none_if_empty(engine.upload("altered", local_select))
        select = self._select_snapshot_changes(
            engine.dialect, incoming.rows, f"({stored})", incoming.quarantined_keys
        )
        return engine.temp_table_or_none("altered", select)

    def _compare_locally(self, stored: str) -> str | None:
        """Compare a snapshot in the embedded DuckDB, and return a SELECT of the changes there.

        Return None if the rows do not fit in its `memory`. Downloading the stored rows costs about as much as
        uploading the snapshot, and saves the server the join.
        """
        engine, incoming = self.engine, self.incoming
        with suppress(OutOfMemoryException):
            quarantined = incoming.quarantined_keys and engine.download(
                "silent", f"SELECT hash_key FROM {incoming.quarantined_keys}"
            )
            select = self._select_snapshot_changes(
                LOCAL, f"({incoming.typed})", engine.download("believed", stored), quarantined
            )
            engine.local.execute(f"CREATE OR REPLACE TEMP TABLE work_altered AS {select}")
            return "SELECT * FROM work_altered"
        return None

    def _has_most_keys(self) -> bool:
        """True if the batch seems to hold over half the live keys, going by the active loads' counts."""
        live = self.engine.value(f"""
            SELECT sum("new" - deleted) FROM {self.engine.dialect.table("audit", "batches")}
            WHERE batch IN (SELECT batch FROM {self.statements.loads} AS l WHERE stands)""")
        return 2 * self.incoming.size > (live or 0)

    def _select_snapshot_changes(
        self, dialect: Dialect, rows: str, stored: str, quarantined: str | None
    ) -> str:
        """Return a SELECT of a snapshot's changes. A missing key is deleted, unless it is quarantined."""
        joined = f"{rows} AS c FULL JOIN {stored} AS b ON b.hash_key = c.hash_key"
        instant = f"{dialect.literal(self.load.covers)} AS inscribed_at, 0 AS _sequence"
        absent = "c.hash_key IS NULL"
        return select_changes(
            self.source, joined, instant, absent, f"NOT ({absent} AND {_key_in_sql('b', quarantined)})"
        )

    @cached_property
    def dropped_keys(self) -> str | None:
        """A temporary table of the withdrawn load's keys that this batch lacks, or None if there are none."""
        if not self.load.withdraws or self.load.covers or self.incoming.keyless:
            return None
        gone = self.statements.select_dropped_keys(self.load.withdraws, self.incoming.keys)
        quarantined = _key_in_sql("n", self.incoming.quarantined_keys)
        return self.engine.temp_table_or_none(
            "dropped", f"SELECT hash_key FROM ({gone}) AS n WHERE NOT {quarantined}"
        )

    @cached_property
    def deleted_keys(self) -> str | None:
        """A temporary table of the keys that are dropped or missing from their list, if there are any."""
        if not (self.lists and self.lists.missing_members):
            return self.dropped_keys
        versions = self.timeline(self.lists.missing_members).versions(self.source.name, self.lists.parent)
        selects = [self.lists.select_removed_members(versions)]
        selects += [f"SELECT hash_key FROM {self.dropped_keys}"] if self.dropped_keys else []
        return self.engine.temp_table_or_none("deleted", " UNION ".join(selects))

    @cached_property
    def counts(self) -> Counts:
        if self.is_all_new:
            return Counts(new=self.incoming.size)
        counts = {"new": 0, "changed": 0, "deleted": 0}
        if self.changed_rows:
            change, deleted = "_change", "_deleted"
            if self.load.withdraws and not self.load.covers:  # a row moved to an earlier time is not new
                withdrawn = self.statements.select_recorded(f"_load = {self.load.withdraws}")
                replaced = f"SELECT hash_key FROM ({withdrawn}) AS n"
                change = f"CASE WHEN hash_key IN ({replaced}) THEN 'changed' ELSE _change END"
            if not self.incoming.one_per_key:  # many exports write an update as a deletion and an insertion
                deleted = f"""hash_key IN (
                    SELECT hash_key FROM (
                        SELECT hash_key, _deleted, row_number() OVER (
                            PARTITION BY hash_key ORDER BY inscribed_at DESC, _sequence DESC
                        ) AS _from_end
                        FROM {self.incoming.rows}
                        WHERE hash_key IN (SELECT hash_key FROM {self.changed_rows} WHERE _deleted)
                    ) AS c WHERE _from_end = 1 AND _deleted)"""
            changes = f"""
                SELECT hash_key,
                    CASE WHEN {deleted} THEN 'deleted' WHEN _deleted THEN 'changed' ELSE {change} END
                        AS _change
                FROM {self.changed_rows}"""
            if not self.incoming.one_per_key:
                changes = f"SELECT min(_change) AS _change FROM ({changes}) AS a GROUP BY hash_key"
            counts |= self.engine.rows(
                f"SELECT _change, count(*) FROM ({changes}) AS by_key GROUP BY _change"
            )
        if self.last_inscribed_at is None or not self.load.covers:
            counted = "count(*)" if self.incoming.one_per_key else "count(DISTINCT hash_key)"
            counts["new"] += self.engine.value(
                f"SELECT {counted} FROM ({self.select_new_key_rows(self.incoming.rows)}) AS c"
            )
        if self.deleted_keys:
            counts["deleted"] += self.engine.value(f"SELECT count(*) FROM {self.deleted_keys}")
        return Counts(**counts)

    def select_new_key_rows(self, rows: str) -> str:
        """Return a SELECT of the `rows` that are not deletions and whose key is not in `known_keys`."""
        live = f"SELECT * FROM {rows} AS r WHERE NOT _deleted"
        return anti_join(f"({live})", self.known_keys) if self.known_keys else live

    def count_live_keys(self, at: datetime, enough: int) -> int:
        """Count the keys that are live at `at`.

        A result of `enough` or more may be too low: a small delivery should not pay for counting every key.
        """
        if self.last_inscribed_at is None:
            return 0
        if self.load.covers == at and self.incoming.as_typed and not self.incoming.quarantined_keys:
            return self.incoming.size - self.counts.new + self.counts.deleted
        enough = sys.maxsize if self.load.covers else enough
        return count_live_keys(self.engine, self.project, self.statements, at, enough)

    def count_keys_of_load(self, load: int) -> int:
        return int(self.engine.value(f"SELECT count(*) FROM ({self.statements.select_keys(load)}) AS k"))

    def count_keys_in_other_loads(self) -> int:
        """Count the batch's keys that are also in an active load other than the one that it replaces."""
        if not self.known_keys:
            return 0
        others = (
            f'SELECT "load" FROM {self.statements.loads} AS l WHERE stands '
            f'AND "load" <> {self.load.withdraws or 0}'
        )
        recorded = self.statements.select_recorded(
            f"hash_key IN (SELECT hash_key FROM {self.known_keys}) AND _load IN ({others})"
        )
        return int(self.engine.value(f"SELECT count(DISTINCT hash_key) FROM ({recorded}) AS noted"))

    def select_sample(self, size: int) -> str:
        """Return a SELECT of up to `size` rows of each kind of change: `_change`, then the stored columns.

        A changed row comes after the row that it would replace, which is marked 'was'.
        """
        columns = list(self.source.stored_columns)
        shown = ["hash_key", "inscribed_at", *columns]
        picks = []
        if self.changed_rows:
            picks += [
                (c, f"SELECT * FROM {self.changed_rows} WHERE _change = '{c}'")
                for c in ("new", "changed", "deleted")
            ]
        if self.last_inscribed_at is None or not self.load.covers:
            picks.append(("new", self.select_new_key_rows(self.incoming.rows)))
        order = f"ORDER BY {names(self.source.key_columns)} LIMIT {size}"
        picked = [
            f"SELECT * FROM (SELECT '{c}' AS _change, {names(shown)} FROM ({s}) AS s {order}) AS s"
            for c, s in picks
        ]
        if not picked:
            types = {"_change": "text", "hash_key": "hash", "inscribed_at": "timestamp"}
            types |= {column: self.source.columns[column].type for column in columns}
            picked = [self.engine.dialect.empty_select(types)]
        chosen = self.engine.temp_table("sample", union(picked))
        before = self.timeline(chosen).versions(self.source.name, self.values)
        parts = [
            f"SELECT _change, hash_key, {names(columns)} FROM {chosen} WHERE _change <> 'deleted'",
            f"""SELECT CASE WHEN c._change = 'changed' THEN 'was' ELSE 'deleted' END, c.hash_key,
                {names(columns, "b")}
            FROM {chosen} AS c JOIN ({before}) AS b
            ON b.hash_key = c.hash_key AND {holds_at(self.engine.dialect, "b", "c.inscribed_at")}""",
        ]
        if self.deleted_keys:
            gone = self.timeline(self.deleted_keys).live(self.source, self.source.value_columns)
            parts.append(
                f"SELECT * FROM (SELECT 'deleted', hash_key, {names(columns)} "
                f"FROM ({gone}) AS g {order}) AS g"
            )
        return f"""
            SELECT _change, {names(columns)} FROM ({union(parts)}) AS sample
            ORDER BY CASE _change WHEN 'deleted' THEN 0 WHEN 'new' THEN 2 ELSE 1 END,
                {names(self.source.key_columns)}, _change DESC"""


def select_changes(source: Source, joined: str, instant: str, absent: str, condition: str) -> str:
    """Return the SELECT for `Diff.changed_rows`, from a join of incoming rows `c` and stored rows `b`."""
    key, values = source.key_columns, [*source.value_columns, ERASED]
    added_or_deleted = f"({absent}) <> (b.hash_key IS NULL)"
    flags = [
        f"({added_or_deleted} OR {differ(satellite.values, 'c', 'b')}) AS _in_{number}"
        for number, satellite in enumerate(satellites(source))
    ]
    return f"""
        SELECT {", ".join(f"coalesce(c.{k}, b.{k}) AS {k}" for k in map(quote, ["hash_key", *key]))},
            {instant}, c._line, {absent} AS _deleted, {names(values, "c")}, {", ".join(flags)},
            CASE WHEN {absent} THEN 'deleted' WHEN b.hash_key IS NULL THEN 'new'
                ELSE 'changed' END AS _change
        FROM {joined}
        WHERE {condition} AND ({added_or_deleted} OR {differ(values, "c", "b")})"""


def count_live_keys(
    engine: Engine, project: Project, statements: Statements, at: datetime | None, enough: int
) -> int:
    """Count the keys that are live at `at`, or after all else. It may stop once it has found `enough`."""

    def count(keys: str | None) -> int:
        live = Timeline(engine.dialect, project, keys, part=statements.part).live(statements.source, [], at)
        return int(engine.value(f"SELECT count(*) FROM ({live}) AS live"))

    if enough <= _MAX_SAMPLED_KEYS:
        rows = statements.rows(statements.main)
        found = count(engine.temp_table("some", f"SELECT hash_key FROM {rows} AS s LIMIT {2 * enough}"))
        if found >= enough:
            return found
    return count(None)


def _key_in_sql(row: str, keys: str | None) -> str:
    return f"({row}.hash_key IN (SELECT hash_key FROM {keys}))" if keys else "FALSE"
