"""Writing one load into the vault, by the cheapest route that is exact.

1. A key that nobody has spoken of gets its first row, with no diff.
2. In a batch that comes after all others, the statements that differ are the rows to insert.
3. Anything else (late, corrected, withdrawn, many changes to a key) goes through `restate`.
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

Place = Literal["first", "last", "anywhere"]  # of new rows, among those of their key


class VaultWriter:
    def __init__(self, ledger: Ledger, project: Project, load: Load) -> None:
        self.ledger, self.engine, self.project, self.load = ledger, ledger.engine, project, load
        self.source = project.sources[load.source]
        self.satellites = satellites(self.source)
        self.statements = Statements(self.engine.dialect, self.source, load.part)
        self.literal = self.engine.dialect.literal

    def withdraw(self) -> None:
        """An undo: a load that makes no statement of its own."""
        self.ledger.add_load(self.load)
        self._restate(None, self._released(None))

    def write(self, diff: Diff) -> None:
        load, incoming = self.load, diff.incoming
        altered, known = diff.changed_rows, diff.known
        self.ledger.add_load(load)
        self._note_silence(diff)
        if diff.is_all_new:
            for satellite in self.satellites:
                self._insert_all(satellite, incoming)
            return
        released = self._released(incoming.rows) if load.withdraws else None
        # What a snapshot merely repeats needs no note: the list of snapshots tells that it was stated.
        stated = altered if load.covers and diff.newest else incoming.rows
        if stated is None:
            self._restate(None, released)
            return

        in_order = diff.newest is None or diff.newest < incoming.earliest
        appending = incoming.one_per_key and in_order and not released
        rest: str | None = stated
        if incoming.one_per_key and not diff.has_later_snapshot:
            first = diff.new_key_rows(stated)
            for satellite in self.satellites:
                self._insert(satellite, self._as_stated(first), "first")
            left = f"SELECT * FROM {stated} WHERE _deleted"
            left += f" OR hash_key IN (SELECT hash_key FROM {known})" if known else ""
            rest = f"({left})" if appending else self.engine.temp_table_or_none("rest", left)

        if not appending:
            self._restate(rest and self._may_differ(rest, diff, released), released)
        elif altered and known:
            differing = f"SELECT * FROM {altered} WHERE hash_key IN (SELECT hash_key FROM {known})"
            for number, satellite in enumerate(self.satellites):
                self._insert(satellite, self._as_stated(f"{differing} AND _in_{number}"), "last")
        if rest and not load.covers:
            written = self.statements.rows(self.satellites[0])
            written = f"(SELECT * FROM {written} AS s WHERE _load = {load.load})"
            self._track(anti_join(rest, written, INSTANT), stated=True)

    def _may_differ(self, rest: str, diff: Diff, released: str | None) -> str:
        """Leave out the keys whose statements all agree with the satellites, and so need only tracking."""
        if self.load.covers or not diff.known or self.source.sequence or self.source.is_log:
            return rest  # the comparison does not look within an instant
        unsettled = union(f"SELECT hash_key FROM {keys}" for keys in (diff.changed_rows, released) if keys)
        settled = anti_join(diff.known, f"({unsettled})") if unsettled else f"SELECT * FROM {diff.known}"
        return self.engine.temp_table("differing", anti_join(rest, f"({settled})"))

    def _note_silence(self, diff: Diff) -> None:
        """The key of a quarantined row keeps what was said of it before."""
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
            spared = (
                "TRUE"
                if incoming.keyless
                else f"hash_key IN (SELECT hash_key FROM {incoming.quarantined_keys})"
            )
            earlier = self.statements.noted(f"_load = {self.load.withdraws} AND {spared}")
            line = self.engine.dialect.null("integer")
            self._track(
                f"SELECT DISTINCT {names(INSTANT)}, {line} AS _line FROM ({earlier}) AS n", stated=True
            )

    def _released(self, incoming: str | None) -> str | None:
        """The instants that a withdrawn or restored load stated and that the batch does not, if any."""
        others = self.ledger.loads(load=(self.load.withdraws, self.load.restores))
        instants = []
        for other in others:
            if other.covers:  # where no satellite has a row, the snapshot changed nothing
                where = f"inscribed_at = {self.literal(other.covers)} AND _sequence = 0"
                rows = (self.statements.rows(satellite) for satellite in self.satellites)
                instants += [f"SELECT {names(INSTANT)} FROM {r} AS s WHERE {where}" for r in rows]
            else:
                noted = self.statements.noted(f"_load = {other.load}")
                instants.append(f"SELECT {names(INSTANT)} FROM ({noted}) AS n")
        select = f"SELECT DISTINCT {names(INSTANT)} FROM ({union(instants)}) AS i"
        if incoming:
            select = anti_join(f"({select})", incoming, INSTANT)
        return self.engine.temp_table_or_none("released", select)

    def _restate(self, incoming: str | None, released: str | None) -> None:
        if not incoming and not released:
            return
        main, work = self.satellites[0], self.engine.temp_table
        key = names(["hash_key", *main.key])
        if not incoming:
            values = {**main.key, **{c: kind for s in self.satellites for c, kind in s.values.items()}}
            shape = {**TRACKING_COLUMNS, "_deleted": "boolean", **values}
            incoming = work("no_claims", self.engine.dialect.empty_select(shape))
        named = [f"SELECT {key} FROM {incoming}"]
        if released:
            named.append(f"SELECT {key} FROM {self.statements.rows(main, released)} AS s")
        keys = work("keys", f"SELECT DISTINCT {key} FROM ({union(named)}) AS named")
        instants = union(f"SELECT inscribed_at FROM {table}" for table in (incoming, released) if table)
        earliest, latest = self.engine.rows(
            f"SELECT min(inscribed_at), max(inscribed_at) FROM ({instants}) AS i"
        )[0]
        if earliest is None:
            return
        winners = work("winners", self.statements.winners(keys, self._snapshots(earliest, latest)))
        points = work(
            "points",
            restatement.points(incoming, released or incoming, winners, self.load.load, self.load.batch or 0),
        )
        for satellite in self.satellites:
            rows = restatement.rows(self.statements, satellite, points, incoming, keys, recall=bool(released))
            keyed = (
                f"SELECT r.*, {names(main.key, 'k')} FROM ({rows}) AS r JOIN {keys} AS k "
                "ON k.hash_key = r.hash_key"
            )
            self._insert(satellite, keyed, "anywhere")

    def _snapshots(self, earliest: datetime, latest: datetime) -> list[int]:
        """The standing snapshots from `earliest` until one after `latest` that speaks of every key."""
        found = self.engine.rows(self.statements.snapshots(f"l.covers >= {self.literal(earliest)}"))
        end = min((at for _, at, whole in found if whole and at > latest), default=None)
        return [load for load, at, _ in found if end is None or at <= end]

    def _as_stated(self, rows: str) -> str:
        return f"""
            SELECT *, {self.load.load} AS _load, CASE WHEN _deleted THEN 'deleted' ELSE 'live' END AS _state
            FROM ({rows}) AS stated"""

    def _insert_all(self, satellite: Satellite, incoming: IncomingRows) -> None:
        if not incoming.is_large:
            self._insert(satellite, self._as_stated(f"SELECT * FROM {incoming.rows}"), "first")
        else:  # straight from the embedded DuckDB
            select = self._stamped(LOCAL, satellite, self._as_stated(incoming.typed), "first")
            self.engine.upload_into(
                satellite.table(self.engine.dialect), list(satellite.columns), select, index_later=True
            )

    def _insert(self, satellite: Satellite, rows: str, place: Place) -> None:
        select = self._stamped(self.engine.dialect, satellite, rows, place)
        self.engine.append(satellite.table(self.engine.dialect), list(satellite.columns), select)

    def _stamped(self, dialect: Dialect, satellite: Satellite, rows: str, place: Place) -> str:
        stamp = {"loaded_at": self.load.loaded_at, "record_source": self.source.name, "_part": self.load.part}
        stamp |= {"_first": place == "first", "_in_order": place != "anywhere"}
        shown = (f"{dialect.literal(stamp[c])} AS {c}" if c in stamp else quote(c) for c in satellite.columns)
        return f"SELECT {', '.join(shown)} FROM ({rows}) AS new_rows"

    def _track(self, instants: str, *, stated: bool) -> None:
        select = (
            f"SELECT {names(INSTANT)}, {self.load.load}, _line, {self.literal(stated)} FROM ({instants}) AS i"
        )
        self.engine.append(self.statements.tracking, list(TRACKING_COLUMNS), select)
