"""The writer that inserts one load into the vault, by the cheapest of three exact routes.

1. A key that the vault has never seen gets its first row, with no comparison.
2. If the batch is later than all others, the statements that differ are appended.
3. Anything else (late, corrected, withdrawn, several changes to a key) goes through `restatement`.
"""

from datetime import datetime
from typing import Literal

from entrepot.engines import Dialect
from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.ledger import Ledger, Load
from entrepot.project import Project
from entrepot.sql import anti_join, names, quote, union
from entrepot.vault import restatement
from entrepot.vault.diff import Diff
from entrepot.vault.incoming import IncomingRows
from entrepot.vault.layout import TRACKING_COLUMNS, Satellite, satellites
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

    def withdraw(self) -> None:
        """Write an undo: a load that withdraws statements and makes none of its own."""
        self.ledger.add_load(self.load)
        self._restate(None, self._find_released_instants(None))

    def write(self, diff: Diff) -> None:
        """Write the statements of a batch that has been compared with the vault."""
        load, incoming = self.load, diff.incoming
        changed, known = diff.changed_rows, diff.known_keys
        self.ledger.add_load(load)
        self._track_quarantined_keys(diff)
        if diff.is_all_new:
            for satellite in self.satellites:
                self._insert_all(satellite, incoming)
            return
        released = self._find_released_instants(incoming.rows) if load.withdraws else None
        # A covering snapshot need not record its unchanged rows: its load implies that they were stated.
        stated = changed if load.covers and diff.last_inscribed_at else incoming.rows
        if stated is None:
            self._restate(None, released)
            return

        in_order = diff.last_inscribed_at is None or diff.last_inscribed_at < incoming.earliest
        appending = incoming.one_per_key and in_order and not released
        remaining: str | None = stated
        if incoming.one_per_key and not diff.has_later_snapshot:
            first = diff.select_new_key_rows(stated)
            for satellite in self.satellites:
                self._insert(satellite, self._add_load_and_state(first), "first")
            select_remaining = f"SELECT * FROM {stated} WHERE _deleted"
            select_remaining += f" OR hash_key IN (SELECT hash_key FROM {known})" if known else ""
            remaining = (
                f"({select_remaining})"
                if appending
                else self.engine.temp_table_or_none("rest", select_remaining)
            )

        if not appending:
            self._restate(remaining and self._exclude_unchanged_keys(remaining, diff, released), released)
        elif changed and known:
            differing = f"SELECT * FROM {changed} WHERE hash_key IN (SELECT hash_key FROM {known})"
            for number, satellite in enumerate(self.satellites):
                self._insert(satellite, self._add_load_and_state(f"{differing} AND _in_{number}"), "last")
        if remaining and not load.covers:
            written = self.statements.rows(self.satellites[0])
            written = f"(SELECT * FROM {written} AS s WHERE _load = {load.load})"
            self._track(anti_join(remaining, written, INSTANT), stated=True)

    def _exclude_unchanged_keys(self, rows: str, diff: Diff, released: str | None) -> str:
        """Return `rows` without the keys whose statements all match the vault. Those need only tracking."""
        if self.load.covers or not diff.known_keys or self.source.sequence or self.source.is_log:
            return rows  # the diff compares by inscription time only, and ignores `_sequence`
        affected = union(f"SELECT hash_key FROM {keys}" for keys in (diff.changed_rows, released) if keys)
        unchanged = (
            anti_join(diff.known_keys, f"({affected})") if affected else f"SELECT * FROM {diff.known_keys}"
        )
        return self.engine.temp_table("differing", anti_join(rows, f"({unchanged})"))

    def _track_quarantined_keys(self, diff: Diff) -> None:
        """Write tracking rows, so that the key of a quarantined row keeps its earlier values."""
        incoming = diff.incoming
        if self.load.covers and incoming.quarantined_keys:
            at = self.literal(self.load.covers)
            self._track(
                f"""SELECT DISTINCT hash_key, {at} AS inscribed_at, 0 AS _sequence,
                    {self.engine.dialect.null("integer")} AS _line
                FROM ({anti_join(incoming.quarantined_keys, incoming.keys)}) AS q""",
                stated=False,
            )
        elif self.load.withdraws and incoming.quarantined_keys and self.source.delivery == "partition":
            is_quarantined = (
                "TRUE"
                if incoming.keyless
                else f"hash_key IN (SELECT hash_key FROM {incoming.quarantined_keys})"
            )
            earlier = self.statements.select_recorded(f"_load = {self.load.withdraws} AND {is_quarantined}")
            line = self.engine.dialect.null("integer")
            self._track(
                f"SELECT DISTINCT {names(INSTANT)}, {line} AS _line FROM ({earlier}) AS n", stated=True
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
            "winners", self.statements.select_winners(keys, self._find_snapshots(earliest, latest))
        )
        points = temp_table(
            "points",
            restatement.select_points(
                incoming, released or incoming, winners, self.load.load, self.load.batch or 0
            ),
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
