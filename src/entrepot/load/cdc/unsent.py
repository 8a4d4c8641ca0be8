"""Filling in the values that a change log or a partial update left out because they had not changed.

Each is copied from the key's previous version. The warehouse is asked only what other batches have stated, in
portable SQL. The rest is worked out beside the staged rows, in the embedded DuckDB.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.engines.engine import convert_to_utc
from entrepot.extract.delivery import MOVED, UNSENT
from entrepot.ledger import Batch, Load
from entrepot.load.cdc import order
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import equal, names, quote, text, union
from entrepot.staging.staged import Staged
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.statements import INSTANT, Statements
from entrepot.vault.timeline import select_effective_rows
from entrepot.words import count

_DOUBLINGS = 40  # rounds; each doubles how far back an origin is traced
_ACROSS_KEYS = f"{UNSENT} NOT NULL AND {MOVED} NOT NULL"


def complete_rows(session: Session, batch: Batch, staged: Staged, load: Load) -> Staged:
    """Return the staged rows with every unsent value filled in, and a log's times in log order."""
    if batch.kind == "snapshot" or not staged.good:
        return staged
    source = session.project.sources[batch.source]
    prior = PriorVersions(session, source, load)
    if source.is_debezium:
        staged = replace(
            staged, rows=order.assign_log_times(session, prior.statements, prior.standing, staged)
        )
    if not staged.unsent:
        return staged
    moves = MOVED in session.raw.open(batch).marks
    return replace(staged, rows=prior.fill_unchanged_columns(staged.rows, staged.unsent, moves))


@dataclass
class PriorVersions:
    """The versions that the source's other batches have stated."""

    session: Session
    source: Source
    load: Load

    @cached_property
    def statements(self) -> Statements:
        return Statements(self.session.engine.dialect, self.source, self.load.part)

    @cached_property
    def standing(self) -> str:
        """A relation of the loads whose statements count."""
        others = f'stands AND "load" <> {self.load.withdraws or 0}'
        return f"(SELECT * FROM {self.statements.loads} AS l WHERE {others})"

    def fill_unchanged_columns(self, rows: str, headers: Mapping[str, str], moves: bool) -> str:
        """Return a local table of the rows with unsent values filled in.

        `headers` has the name by which the mark lists each column.
        """
        local = self.session.engine.local
        marks = [mark for (mark,) in local.sql(f"SELECT DISTINCT {UNSENT} FROM {rows}").fetchall() if mark]
        unsent = {c: f",{h}," for c, h in headers.items() if any(f",{h}," in mark for mark in marks)}
        if not unsent:
            return rows
        self._trace_origins(rows, self._find_previous(rows, moves), unsent)
        self._fetch_values(rows, list(unsent))
        joins, values, erased = [], [], []
        for n, column in enumerate(unsent):
            joins.append(
                f"LEFT JOIN (FROM carry_links WHERE field = {n}) AS l{n} ON l{n}._line = r._line "
                f"LEFT JOIN carry_values AS v{n} ON v{n}._line = l{n}.origin"
            )
            values.append(f"coalesce(r.{quote(column)}, v{n}.{quote(column)}) AS {quote(column)}")
            mark = text(f",{column},")
            erased.append(f"CASE WHEN contains(v{n}.{ERASED}, {mark}) THEN {mark} END")
        values.append(
            f"coalesce(r.{ERASED}, nullif(replace(concat({', '.join(erased)}), ',,', ','), '')) AS {ERASED}"
        )
        local.execute(
            f"CREATE OR REPLACE TEMP TABLE carried_rows AS "
            f"SELECT r.* REPLACE ({', '.join(values)}) FROM {rows} AS r {' '.join(joins)}"
        )
        if self.source.is_log and not self.load.withdraws:  # in a file, a new row may well leave fields out
            self._report_unfilled_rows(rows)
        return "carried_rows"

    def _report_unfilled_rows(self, rows: str) -> None:
        orphans = self.session.engine.local.sql(f"""
            SELECT count(*) FROM {rows} WHERE {UNSENT} NOT NULL AND {ERASED} IS NULL AND _line NOT IN (
                SELECT l._line FROM carry_links AS l JOIN carry_values AS v ON v._line = l.origin
            )""").fetchall()[0][0]
        if orphans:
            self.session.workspace.progress.note(
                f"{self.source.name}: no earlier version is known of {count(orphans, 'row')} with unsent "
                "values. They stay empty until one arrives."
            )

    def _find_previous(self, rows: str, moves: bool) -> str:
        """Return a table with the statement before each row that has an unsent value.

        That is a `line` of the batch, or else an instant in the vault. If the row's key has changed, it is
        the statement before the old key's deletion.
        """
        engine, local = self.session.engine, self.session.engine.local
        starts = f"SELECT _line, {UNSENT}, {names(INSTANT)} FROM {rows} WHERE {UNSENT} NOT NULL"
        starts += " AND NOT _deleted"
        if moves:
            before = engine.upload(
                "moves", f"SELECT _sequence - 1 AS _sequence FROM {rows} WHERE {_ACROSS_KEYS}"
            )
            deletions = f"SELECT {names(INSTANT)} FROM {rows} WHERE _deleted"
            if self.source.is_debezium:  # where the two keys may be in different partitions, and so batches
                elsewhere = self._fetch_instants(
                    "deletions", f"_sequence IN (SELECT _sequence FROM {before})"
                )
                deletions += f" UNION ALL SELECT {names(INSTANT)} FROM {elsewhere}"
            starts += f""" AND {MOVED} IS NULL
                UNION ALL
                SELECT r._line, r.{UNSENT}, {names(INSTANT, "d")}
                FROM {rows} AS r JOIN ({deletions}) AS d ON d._sequence = r._sequence - 1
                WHERE {_ACROSS_KEYS}
                QUALIFY row_number() OVER (PARTITION BY r._line ORDER BY d.inscribed_at) = 1"""
        local.execute(f"CREATE OR REPLACE TEMP TABLE carry_starts AS {starts}")
        # Where files state the same instant, each builds on the one that it overrules. A log's event that
        # comes twice counts once.
        rank = "0" if self.source.is_log else "(epoch_us(precedence), batch)"
        precedence = f"{LOCAL.literal(self.load.precedence)} AS precedence, {self.load.batch} AS batch"
        local.execute(f"""
            CREATE OR REPLACE TEMP TABLE carry_previous AS
            WITH own AS (SELECT {precedence}),
            stated AS (
                SELECT {names(INSTANT)}, _line AS line, own.* FROM {rows}, own
                UNION ALL BY NAME {self._select_statements()}
            ),
            instants AS (
                SELECT {names(INSTANT)}, {rank} AS rank, max(line) AS line,
                    max(load) AS load, max(loaded_at) AS loaded_at
                FROM stated SEMI JOIN carry_starts USING (hash_key)
                WHERE load IS DISTINCT FROM {self.load.withdraws or 0} GROUP BY ALL
            ),
            ordered AS (
                SELECT {names(INSTANT)}, rank,
                    lag(instants) OVER (PARTITION BY hash_key ORDER BY inscribed_at, _sequence, rank) AS was
                FROM instants
            ),
            found AS (
                SELECT s._line, s.{UNSENT}, s.hash_key, was.inscribed_at, was._sequence, was.line,
                    was.load AS _load, was.loaded_at AS _known_at
                FROM (SELECT s.*, {rank} AS rank FROM carry_starts AS s, own) AS s
                JOIN ordered USING ({names(INSTANT)}, rank)
            )
            SELECT f.*, w.hash_key NOT NULL AS _overruled
            FROM found AS f LEFT JOIN (
                SELECT DISTINCT {names(INSTANT)} FROM stated WHERE load = {self.load.withdraws or 0}
                UNION SELECT {names(INSTANT)} FROM {rows}
            ) AS w ON {equal(INSTANT, "w", "f")}""")
        return "carry_previous"

    def _select_statements(self) -> str:
        """Return a local SELECT of what the active loads have stated about the keys of `carry_starts`."""
        engine, statements = self.session.engine, self.statements
        keys = engine.upload("carried_keys", "SELECT DISTINCT hash_key FROM carry_starts")
        recorded = statements.select_recorded(f"hash_key IN (SELECT hash_key FROM {keys})")
        stated = [f"SELECT {names(INSTANT)}, _load FROM ({recorded}) AS r"]
        if snapshots := self._find_snapshots():  # a snapshot states every key
            stated.append(
                f"SELECT {names(INSTANT)}, _load FROM ({statements.select_covered(keys, snapshots)}) AS c"
            )
        select = f"""
            SELECT {names(INSTANT, "s")}, l."load", l.loaded_at, l.precedence, l.batch
            FROM ({union(stated)}) AS s JOIN {statements.loads} AS l ON l."load" = s._load WHERE l.stands"""
        return f"FROM {engine.download('carried_from', select)}"

    def _find_snapshots(self) -> list[int]:
        """Return the loads of the snapshots that can be the statement before a row of `carry_starts`."""
        engine = self.session.engine
        span = engine.local.execute(
            "SELECT min(inscribed_at), max(inscribed_at) FROM carry_starts"
        ).fetchall()
        first, last = convert_to_utc(span)[0]
        where = f"l.covers <= {self.session.ledger.literal(last)}" if last else "FALSE"
        found = engine.rows(self.statements.select_snapshots(where))
        since = max((at for _, at, has_every_key in found if has_every_key and at < first), default=None)
        return [load for load, at, _ in found if since is None or at >= since]

    def _fetch_instants(self, name: str, where: str) -> str:
        return order.fetch_stated_instants(self.session, self.statements, self.standing, name, where)

    def _trace_origins(self, rows: str, previous: str, unsent: Mapping[str, str]) -> None:
        """Make the table `carry_links`, with the `origin` of each unsent value.

        That is a line of the batch; or, negated, the line whose previous version is in the vault.
        """
        local = self.session.engine.local
        links = union(
            f"SELECT _line, {number} AS field, coalesce(line, -_line) AS origin FROM {previous} "
            f"WHERE contains({UNSENT}, {text(mark)}) "
            f"AND _line NOT IN (SELECT _line FROM {rows} WHERE contains({ERASED}, {text(f',{column},')}))"
            for number, (column, mark) in enumerate(unsent.items())
        )
        local.execute(f"CREATE OR REPLACE TEMP TABLE carry_links AS {links}")
        further = """UPDATE carry_links AS l SET origin = p.origin FROM carry_links AS p
            WHERE p._line = l.origin AND p.field = l.field"""
        for _ in range(_DOUBLINGS):
            if not local.execute(further).fetchall()[0][0]:
                break

    def _fetch_values(self, rows: str, columns: list[str]) -> None:
        """Make `carry_values`, which has the values of every origin."""
        engine = self.session.engine
        asked = engine.upload(
            "asked",
            f"SELECT -_line AS _line, {names(INSTANT)}, _load, _known_at, _overruled FROM carry_previous "
            "WHERE line IS NULL AND inscribed_at NOT NULL",
        )
        shown, joins = [*columns, ERASED], list[str]()
        for number, satellite in enumerate(satellites(self.source)):
            if values := [column for column in shown if column in satellite.values]:
                standing = select_effective_rows(
                    f"{self.statements.rows(satellite, asked)} AS s", ["hash_key"], values
                )
                held, overruled = (f"(SELECT * FROM {asked} WHERE {n} _overruled)" for n in ("NOT", ""))
                found = engine.download(
                    f"believed_{number}",
                    f"""SELECT * FROM ({_select_values_at(held, standing, values)}) AS h
                    UNION ALL SELECT a._line, {names(values, "o")} FROM {overruled} AS a
                    JOIN ({self.statements.select_original_values(satellite, overruled)}) AS o
                        ON {equal([*INSTANT, "_load"], "o", "a")}""",
                )
                joins.append(f"JOIN {found} USING (_line)" if joins else found)
        engine.local.execute(f"""
            CREATE OR REPLACE TEMP TABLE carry_values AS
            SELECT _line, {names(shown)} FROM {rows} WHERE _line IN (SELECT origin FROM carry_links)
            UNION ALL SELECT _line, {names(shown)} FROM {" ".join(joins)}""")


def _select_values_at(asked: str, standing: str, values: list[str]) -> str:
    """Return a select of a satellite's values at each asked instant. A deletion has no values."""
    return f"""
        WITH standing AS ({standing}),
        ranked AS (
            SELECT a._line, {names(INSTANT, "s")}, row_number() OVER (
                PARTITION BY a._line ORDER BY s.inscribed_at DESC, s._sequence DESC
            ) AS _from_end
            FROM {asked} AS a JOIN standing AS s ON s.hash_key = a.hash_key
            WHERE s.inscribed_at < a.inscribed_at
                OR (s.inscribed_at = a.inscribed_at AND s._sequence <= a._sequence)
        )
        SELECT r._line, {names(values, "s")}
        FROM ranked AS r JOIN standing AS s ON {equal(INSTANT, "s", "r")}
        WHERE r._from_end = 1"""
