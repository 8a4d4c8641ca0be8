"""The writer that inserts one load into the vault, by the cheapest of three exact routes.

1. A key that the vault has never seen gets its first row, with no comparison.
2. If the batch is later than all others, the statements that differ are appended.
3. Anything else (late, corrected, withdrawn, several changes to a key) goes through `restatement`.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Literal

from entrepot.engines import Dialect
from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.ledger import Ledger, Load
from entrepot.project import Project
from entrepot.sql import anti_join, equal, names, quote, union
from entrepot.vault import restatement
from entrepot.vault.diff import Diff
from entrepot.vault.incoming import IncomingRows
from entrepot.vault.layout import TRACKING_COLUMNS, Satellite, satellites
from entrepot.vault.lists import ListChange
from entrepot.vault.statements import INSTANT, Statements

Position = Literal["first", "last", "anywhere"]  # where new rows fall among the rows of their key


class VaultWriter:
    """Writes one load to a source's satellites and tracking table, and adds it to the ledger."""

    def __init__(self, ledger: Ledger, project: Project, load: Load) -> None:
        self.ledger, self.engine, self.project, self.load = ledger, ledger.engine, project, load
        self.source = project.sources[load.source]
        self.satellites = satellites(self.source)
        self.statements = Statements(self.engine.dialect, self.source, load.part)
        self.literal = self.engine.dialect.literal
        self.implied: str | None = (
            None  # the deletions that lists imply after this load, for the keys it affects
        )

    def withdraw(self, list_parent: Sequence[str]) -> None:
        """Write an undo: a load that withdraws statements and makes none of its own."""
        lists = ListChange(self.engine, self.statements, self.load, list_parent) if list_parent else None
        relisted = self._add_load(lists, None)
        self._restate(None, self._merge_instants(self._find_released_instants(None), relisted))

    def reorder(self) -> None:
        """Write a load that lets today's precedence decide where that of format 2 did, if the two differ."""
        engine, statements, at = self.engine, self.statements, names(INSTANT)
        active = f"SELECT * FROM {statements.loads} AS l WHERE stands"
        recorded = statements.select_recorded(f'_load IN (SELECT "load" FROM ({active}) AS l)')
        contested = engine.temp_table_or_none(
            "contested",
            f"""SELECT {at} FROM ({recorded}) AS s GROUP BY {at} HAVING min(_load) < max(_load)
            UNION SELECT {names(INSTANT, "s")} FROM ({recorded}) AS s
            JOIN ({active}) AS l ON l.covers = s.inscribed_at AND s._sequence = 0 AND l."load" <> s._load""",
        )
        if not contested:
            return
        snapshots = [load for load, _, _ in engine.rows(statements.select_snapshots("TRUE"))]
        old, new = (
            statements.select_winners(contested, snapshots, w)
            for w in (replace(self.load, rules=2), self.load)
        )
        differing = f"""
            SELECT {names(INSTANT, "n")} FROM ({new}) AS n JOIN ({old}) AS o ON {equal(INSTANT, "o", "n")}
            WHERE o._load <> n._load"""
        if released := engine.temp_table_or_none("released", differing):
            self.ledger.add_load(self.load)
            self._restate(None, released)

    def write(self, diff: Diff) -> None:
        """Write the statements of a batch that has been compared with the vault."""
        load, incoming, engine = self.load, diff.incoming, self.engine
        changed, known = diff.changed_rows, diff.known_keys
        if diff.is_all_new:
            self.ledger.add_load(load)
            self._track_quarantined_keys(incoming)
            for satellite in self.satellites:
                self._insert_all(satellite, incoming)
            return
        # A covering snapshot need not record its unchanged rows: its load implies that they were stated.
        stated = changed if load.covers and diff.last_inscribed_at else incoming.rows
        if carried := self._carry_quarantined_keys(incoming):
            columns = names([*INSTANT, "_line", "_deleted", *self.source.key_columns, *diff.values])
            stated = engine.temp_table(
                "with_carried", union(f"SELECT {columns} FROM {t}" for t in (stated, carried))
            )
        relisted = self._add_load(diff.lists, stated, incoming)
        released = (
            self._find_released_instants(stated if carried else incoming.rows) if load.withdraws else None
        )
        released = self._merge_instants(released, relisted)
        if stated is None:
            self._restate(None, released)
            return

        # These keys change other than by the batch's own rows, so they take no shortcut.
        entangled = union(f"SELECT hash_key FROM {keys}" for keys in (released, carried) if keys)
        in_order = diff.last_inscribed_at is None or diff.last_inscribed_at < incoming.earliest
        appending = incoming.one_per_key and in_order and not entangled
        remaining: str | None = stated
        if incoming.one_per_key and not diff.has_later_snapshot:
            first = diff.select_new_key_rows(stated)
            first = anti_join(f"({first})", f"({entangled})") if entangled else first
            for satellite in self.satellites:
                self._insert(satellite, self._add_load_and_state(first), "first")
            select_remaining = f"SELECT * FROM {stated} WHERE _deleted"
            select_remaining += f" OR hash_key IN (SELECT hash_key FROM {known})" if known else ""
            select_remaining += f" OR hash_key IN ({entangled})" if entangled else ""
            remaining = (
                f"({select_remaining})" if appending else engine.temp_table_or_none("rest", select_remaining)
            )

        if not appending:
            self._restate(remaining and self._exclude_unchanged_keys(remaining, diff, entangled), released)
        elif changed and known:
            differing = f"SELECT * FROM {changed} WHERE hash_key IN (SELECT hash_key FROM {known})"
            for number, satellite in enumerate(self.satellites):
                self._insert(satellite, self._add_load_and_state(f"{differing} AND _in_{number}"), "last")
        if remaining and not load.covers:
            written = self.statements.rows(self.satellites[0])
            written = f"(SELECT * FROM {written} AS s WHERE _load = {load.load})"
            self._track(anti_join(remaining, written, INSTANT), stated=True)

    def _add_load(
        self, lists: ListChange | None, stated: str | None, incoming: IncomingRows | None = None
    ) -> str | None:
        """Add the load and its lists.

        Return a table of the instants where that alters an implied deletion.
        """
        before = lists.find_implied_deletions("implied_before") if lists and lists.missing_members else None
        self.ledger.add_load(self.load)
        if incoming:
            self._track_quarantined_keys(incoming)
        if lists:
            lists.store()
        if not (lists and before):
            return None
        self.implied = lists.find_implied_deletions("implied_after", stated)
        differing = union(
            anti_join(a, b, [*INSTANT, "_load"]) for a, b in ((before, self.implied), (self.implied, before))
        )
        return self.engine.temp_table_or_none(
            "relisted", f"SELECT DISTINCT {names(INSTANT)} FROM ({differing}) AS d"
        )

    def _merge_instants(self, first: str | None, second: str | None) -> str | None:
        if not (first and second):
            return first or second
        return self.engine.temp_table(
            "all_released", " UNION ".join(f"SELECT {names(INSTANT)} FROM {t}" for t in (first, second))
        )

    def _exclude_unchanged_keys(self, rows: str, diff: Diff, entangled: str) -> str:
        """Return `rows` without the keys whose statements all match the vault. Those need only tracking."""
        has_sequence = self.source.is_log or any(s.sequence for s in self.source.all_layouts.values())
        if self.load.covers or not diff.known_keys or has_sequence:
            return rows  # the diff compares by inscription time only, and ignores `_sequence`
        changed = diff.changed_rows and f"SELECT hash_key FROM {diff.changed_rows}"
        affected = union(filter(None, [changed, entangled]))
        unchanged = (
            anti_join(diff.known_keys, f"({affected})") if affected else f"SELECT * FROM {diff.known_keys}"
        )
        return self.engine.temp_table("differing", anti_join(rows, f"({unchanged})"))

    def _track_quarantined_keys(self, incoming: IncomingRows) -> None:
        """Note the keys of quarantined rows, so that a snapshot or list that lacks them deletes none."""
        if incoming.quarantined_keys and (self.load.covers or incoming.lists):
            at = self.literal(self.load.covers or incoming.earliest)
            keys = (
                anti_join(incoming.quarantined_keys, incoming.keys)
                if self.load.covers
                else f"SELECT * FROM {incoming.quarantined_keys}"
            )
            self._track(
                f"""SELECT DISTINCT hash_key, {at} AS inscribed_at, 0 AS _sequence,
                    {self.engine.dialect.null("integer")} AS _line
                FROM ({keys}) AS q""",
                stated=False,
            )

    def _carry_quarantined_keys(self, incoming: IncomingRows) -> str | None:
        """Return a table of what the withdrawn load stated about the keys of this batch's quarantined rows.

        The new load states that again, with no line, so that a bad row in a correction loses nothing.
        """
        if not (self.load.withdraws and incoming.quarantined_keys) or self.load.covers or self.source.is_log:
            return None
        (withdrawn,) = self.ledger.loads(load=self.load.withdraws)
        engine, main = self.engine, self.satellites[0]
        where = f"_load = {withdrawn.load}"
        where += (
            "" if incoming.keyless else f" AND hash_key IN (SELECT hash_key FROM {incoming.quarantined_keys})"
        )
        where += (
            " AND _line IS NULL" if withdrawn.batch == self.load.batch else ""
        )  # only what it had carried
        earlier = anti_join(f"({self.statements.select_recorded(where)})", incoming.rows, INSTANT)
        instants = engine.temp_table_or_none(
            "carried_instants",
            f"""SELECT DISTINCT {names(INSTANT)}, _load, {self.literal(withdrawn.loaded_at)} AS _known_at
            FROM ({earlier}) AS e""",
        )
        if not instants:
            return None
        values = [names(s.values, f"v{n}") for n, s in enumerate(self.satellites) if s.values]
        joins = (
            f"LEFT JOIN ({self.statements.select_original_values(s, instants)}) AS v{n} "
            f"ON {equal(INSTANT, f'v{n}', 'i')}"
            for n, s in enumerate(self.satellites)
        )
        keys = (
            f"SELECT DISTINCT {names(['hash_key', *main.key])} "
            f"FROM {self.statements.rows(main, instants)} AS s"
        )
        no_line = f"{engine.dialect.null('integer')} AS _line"
        # A key that was only ever deleted has no row, and so no key values. Its deletion needs only tracking.
        self._track(
            f"SELECT {names(INSTANT)}, {no_line} FROM ({anti_join(instants, f'({keys})')}) AS d", stated=True
        )
        return engine.temp_table(
            "carried",
            f"""SELECT {names(INSTANT, "i")}, {no_line}, v0.hash_key IS NULL AS _deleted,
                {", ".join([names(main.key, "k"), *values])}
            FROM {instants} AS i JOIN ({keys}) AS k ON k.hash_key = i.hash_key {" ".join(joins)}""",
        )

    def _find_released_instants(self, incoming: str | None) -> str | None:
        """Return a temporary table of the instants that the withdrawn or restored load stated.

        Those that the incoming rows state again are left out. Return None if none remain.
        """
        others = self.ledger.loads(load=(self.load.withdraws, self.load.restores))
        instants = []
        for other in others:
            if other.covers:  # where no satellite has a row, the snapshot changed nothing
                where = f"inscribed_at = {self.literal(other.covers)} AND _sequence = 0"
                rows = (self.statements.rows(satellite) for satellite in self.satellites)
                instants += [f"SELECT {names(INSTANT)} FROM {r} AS s WHERE {where}" for r in rows]
            else:
                recorded = self.statements.select_recorded(f"_load = {other.load}")
                instants.append(f"SELECT {names(INSTANT)} FROM ({recorded}) AS n")
        select = f"SELECT DISTINCT {names(INSTANT)} FROM ({union(instants)}) AS i"
        if incoming:
            select = anti_join(f"({select})", incoming, INSTANT)
        return self.engine.temp_table_or_none("released", select)

    def _restate(self, incoming: str | None, released: str | None) -> None:
        """Place the incoming rows in history, and decide again which statement wins at released instants."""
        if not incoming and not released:
            return
        main, temp_table = self.satellites[0], self.engine.temp_table
        key = names(["hash_key", *main.key])
        if not incoming:
            values = {**main.key, **{c: kind for s in self.satellites for c, kind in s.values.items()}}
            shape = {**TRACKING_COLUMNS, "_deleted": "boolean", **values}
            incoming = temp_table("no_claims", self.engine.dialect.empty_select(shape))
        key_selects = [f"SELECT {key} FROM {incoming}"]
        if released:
            key_selects.append(f"SELECT {key} FROM {self.statements.rows(main, released)} AS s")
        keys = temp_table("keys", f"SELECT DISTINCT {key} FROM ({union(key_selects)}) AS named")
        instants = union(f"SELECT inscribed_at FROM {table}" for table in (incoming, released) if table)
        earliest, latest = self.engine.rows(
            f"SELECT min(inscribed_at), max(inscribed_at) FROM ({instants}) AS i"
        )[0]
        if earliest is None:
            return
        winners = temp_table(
            "winners",
            self.statements.select_winners(
                keys, self._find_snapshots(earliest, latest), self.load, self.implied
            ),
        )
        points = temp_table(
            "points",
            restatement.select_points(incoming, released, winners, self.load.load),
        )
        for satellite in self.satellites:
            rows = restatement.select_rows_to_insert(
                self.statements, satellite, points, incoming, keys, recall=bool(released)
            )
            keyed = (
                f"SELECT r.*, {names(main.key, 'k')} FROM ({rows}) AS r JOIN {keys} AS k "
                "ON k.hash_key = r.hash_key"
            )
            self._insert(satellite, keyed, "anywhere")

    def _find_snapshots(self, earliest: datetime, latest: datetime) -> list[int]:
        """Return the active snapshots from `earliest` up to the first after `latest` that skips no key."""
        found = self.engine.rows(self.statements.select_snapshots(f"l.covers >= {self.literal(earliest)}"))
        end = min((at for _, at, covers_all_keys in found if covers_all_keys and at > latest), default=None)
        return [load for load, at, _ in found if end is None or at <= end]

    def _add_load_and_state(self, rows: str) -> str:
        return f"""
            SELECT *, {self.load.load} AS _load, CASE WHEN _deleted THEN 'deleted' ELSE 'live' END AS _state
            FROM ({rows}) AS stated"""

    def _insert_all(self, satellite: Satellite, incoming: IncomingRows) -> None:
        if not incoming.is_large:
            self._insert(satellite, self._add_load_and_state(f"SELECT * FROM {incoming.rows}"), "first")
        else:  # upload straight into the satellite, with no temporary table
            select = self._select_satellite_columns(
                LOCAL, satellite, self._add_load_and_state(incoming.typed), "first"
            )
            self.engine.upload_into(
                satellite.table(self.engine.dialect), list(satellite.columns), select, index_later=True
            )

    def _insert(self, satellite: Satellite, rows: str, position: Position) -> None:
        select = self._select_satellite_columns(self.engine.dialect, satellite, rows, position)
        self.engine.append(satellite.table(self.engine.dialect), list(satellite.columns), select)

    def _select_satellite_columns(
        self, dialect: Dialect, satellite: Satellite, rows: str, position: Position
    ) -> str:
        """Return a SELECT of the satellite's columns from `rows`, with the load's constants filled in."""
        constants = {
            "loaded_at": self.load.loaded_at,
            "record_source": self.source.name,
            "_part": self.load.part,
        }
        constants |= {"_first": position == "first", "_in_order": position != "anywhere"}
        columns = (
            f"{dialect.literal(constants[c])} AS {c}" if c in constants else quote(c)
            for c in satellite.columns
        )
        return f"SELECT {', '.join(columns)} FROM ({rows}) AS new_rows"

    def _track(self, instants: str, *, stated: bool) -> None:
        """Append these instants to the tracking table."""
        select = (
            f"SELECT {names(INSTANT)}, {self.load.load}, _line, {self.literal(stated)} FROM ({instants}) AS i"
        )
        self.engine.append(self.statements.tracking, list(TRACKING_COLUMNS), select)
