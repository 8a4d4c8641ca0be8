"""Comparing a source's keys with the vault's, and making a batch of those that have vanished."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from entrepot.errors import SourceError
from entrepot.extract.delivery import DELETED, EMPTY_LIST, ERASED, Delivery, Request, Rows
from entrepot.extract.remote.cursor_formats import CursorFormat
from entrepot.extract.remote.selection import find_headers, list_required_columns
from entrepot.ledger import Batch
from entrepot.ledger.batches import KEYS_KEPT, VANISHED, ScreenedBatches
from entrepot.load.extraction import store_delivery
from entrepot.project import Project, Source
from entrepot.session import Session
from entrepot.sql import quote, text
from entrepot.staging.fields import NULL_TEXT, resolve_fields
from entrepot.staging.raw import LINE, RawFile, write_raw
from entrepot.staging.rows import is_deletion_sql, key_hash
from entrepot.staging.stage import typed_rows
from entrepot.staging.staged import StagingJob
from entrepot.vault.statements import Statements
from entrepot.vault.timeline import Timeline

# Tables in the embedded DuckDB, which last for one comparison.
_LIVE = "check_live"  # the vault's keys
_VANISHED = "check_vanished"  # those of them that no read has shown
_MISSING = "check_missing"  # the keys that a read has shown, and the vault lacks
_READ = "check_read"
_STANDING = "check_standing"
_CELL_KINDS = {"integer": "number", "decimal": "number"} | {k: k for k in ("date", "timestamp", "boolean")}


def list_needed_columns(project: Project, source: Source) -> set[str]:
    """Return the columns to read: the key, the control columns, and those by which erasure finds people."""
    scope = project.erasure_scopes.get(source.name)
    links = [*(k.columns for k in scope.person_keys), *(p.columns for p in scope.parents)] if scope else []
    controls = [
        source.inscribed_at,
        source.sequence,
        *(s.column for s in (source.deleted, source.cursor) if s),
    ]
    return set(source.key_columns).union(filter(None, controls), *links)


def select_standing_keys(session: Session, batch: Batch) -> str:
    """Return a local SELECT of the keys of a batch that is not loaded, unless a later batch has them too."""
    keys = _select_keys(session, batch, session.raw.open(batch))
    session.engine.local.execute(f"CREATE OR REPLACE TEMP TABLE {_STANDING} AS {keys}")
    _drop_stated_keys(session, batch.source, _STANDING, after=batch.batch)
    return f"SELECT hash_key FROM {_STANDING}"


def _select_keys(session: Session, batch: Batch, raw: RawFile) -> str:
    """Return a local SELECT of the `hash_key`, `_line` and `_is_deleted` of each row with a valid key."""
    job = StagingJob(session.project.sources[batch.source], raw, batch.delivered_at, batch.kind)
    deleted, local = is_deletion_sql(job, resolve_fields(job)[0]), session.engine.local
    typed = typed_rows(local, job, [*job.source.key_columns, *([DELETED] if deleted else [])])
    is_member = "true"
    if EMPTY_LIST in raw.marks:
        is_member = f"{LINE} IN (SELECT {LINE} FROM {raw.scan(local)} WHERE {EMPTY_LIST} IS NULL)"
    return f"""
        SELECT {key_hash(job)} AS hash_key, {LINE}, {deleted or "false"} AS _is_deleted FROM ({typed})
        WHERE hash_key NOT NULL AND {is_member}"""


def _drop_stated_keys(session: Session, source: str, table: str, after: int) -> None:
    """Delete from a local table the keys that a batch with a higher number than `after` has loaded."""
    engine, loads = session.engine, session.ledger.loads(f"batch > {after}", source=source, stands=True)
    if not loads:
        return
    statements = Statements(engine.dialect, session.project.sources[source], "")
    with session.transaction():
        keys = engine.upload("doubted", f"SELECT hash_key FROM {table}")
        recorded = statements.select_recorded(
            f"_load IN ({', '.join(str(load.load) for load in loads)}) "
            f"AND hash_key IN (SELECT hash_key FROM {keys})",
            implied=True,
        )
        stated = engine.download("stated", f"SELECT hash_key FROM ({recorded}) AS n")
        engine.local.execute(f"DELETE FROM {table} WHERE hash_key IN (FROM {stated})")


@dataclass
class KeyComparison:
    """The differences between a source's keys and the vault's, as far as the keys have been read."""

    session: Session
    source: Source
    last_batch: int  # when the comparison began
    rows: int = 0  # that the source has

    def count_vanished(self) -> int:
        return int(self._value(f"SELECT count(*) FROM {_VANISHED}"))

    def count_missing(self) -> int:
        return int(self._value(f"SELECT count(DISTINCT hash_key) FROM {_MISSING}"))

    def add_keys(self, batches: ScreenedBatches, read: int | None) -> None:
        """Compare the keys in incoming raw files.

        Those that the vault lacks are noted under the number `read`, unless that is None.
        """
        session, local = self.session, self.session.engine.local
        for batch in batches:
            raw = session.raw.open_file(session.raw.incoming() / (batch.raw or ""))
            if raw.rows and not all(
                find_headers(self.source, name, raw.header.values()) for name in self.source.key
            ):
                raise SourceError("Its rows lack the key.")
            local.execute(f"CREATE OR REPLACE TEMP TABLE {_READ} AS {_select_keys(session, batch, raw)}")
            local.execute(f"DELETE FROM {_VANISHED} WHERE hash_key IN (SELECT hash_key FROM {_READ})")
            if read is None:
                continue
            self.rows += batch.rows
            local.execute(f"""
                INSERT INTO {_MISSING}
                SELECT k.hash_key, c.value, {read}
                FROM (FROM {_READ} ANTI JOIN {_LIVE} USING (hash_key)) AS k
                JOIN (SELECT {LINE}, {self._cursor_sql(raw)} AS value FROM {raw.scan(local)}) AS c
                    USING ({LINE})
                WHERE k.hash_key NOT IN (SELECT hash_key FROM {_READ} WHERE _is_deleted)""")

    def _cursor_sql(self, raw: RawFile) -> str:
        """Return the raw file's column with the cursor, or null if it has only pseudonyms of it, or none."""
        cursor, names = self.source.cursor, {header: name for name, header in raw.header.items()}
        found = find_headers(self.source, cursor.column, names) if cursor else []
        is_plain = found and found[0] not in raw.about.get("pseudonymised", ())
        return quote(names[found[0]]) if is_plain else NULL_TEXT

    def drop_explained(self) -> None:
        """Drop the keys that have been loaded meanwhile, that are quarantined, or that a person set aside."""
        session, name, ledger = self.session, self.source.name, self.session.ledger
        local = session.engine.local
        for table in (_VANISHED, _MISSING):
            _drop_stated_keys(session, name, table, after=self.last_batch)
        for batch in ledger.batches("raw IS NOT NULL", source=name, status=("discarded", "undone")):
            table = _VANISHED if batch.stamp == VANISHED else _MISSING
            if batch.reason != KEYS_KEPT and self._value(f"SELECT count(*) FROM {table}"):
                local.execute(
                    f"DELETE FROM {table} WHERE hash_key IN ({select_standing_keys(session, batch)})"
                )
        if self.count_missing():
            with session.transaction():
                bad = session.engine.download(
                    "bad_keys",
                    f"""SELECT hash_key FROM {ledger.table("errors")}
                    WHERE severity = 'error' AND released_by IS NULL AND batch IN (
                        SELECT batch FROM {ledger.table("batches")} WHERE source = {ledger.literal(name)})""",
                )
                local.execute(f"DELETE FROM {_MISSING} WHERE hash_key IN (FROM {bad})")

    def find_cursor_before_missing(self, sample: str | None) -> str | None:
        """Return a cursor value before those of the missing keys, written like `sample`; None if unknown."""
        cursor = self.source.cursor
        if not (cursor and sample and (notation := CursorFormat.detect(self.source, cursor, sample))):
            return None
        place = notation.sort_key("value")
        least = self._value(
            f"SELECT arg_min(value, {place}) FROM {_MISSING} HAVING count({place}) = count(*)"
        )
        return notation.step_back(least) if least else None

    def find_first_missing_read(self) -> int:
        return int(self._value(f"SELECT min(read) FROM {_MISSING}"))

    def is_same_as(self, finding: Batch) -> bool:
        """True if a stopped finding lists exactly the keys that have vanished."""
        standing = select_standing_keys(self.session, finding)
        shared = self._value(f"SELECT count(*) FROM {_VANISHED} WHERE hash_key IN ({standing})")
        return bool(shared == finding.rows == self.count_vanished())

    def write_finding(self) -> Batch:
        """Write the vanished keys to a raw file of deletions, and return its batch."""
        session, source, engine = self.session, self.source, self.session.engine
        columns = {name: source.columns[name] for name in source.key_columns}
        kinds = {name: _CELL_KINDS[c.kind] for name, c in columns.items() if c.kind in _CELL_KINDS}
        hashed = {"pseudonymised": [name for name, column in columns.items() if column.pseudonymise]}

        def write(
            _: Request, path: Path, rows: Iterable[Rows], about: Callable[[], Mapping[str, Any]]
        ) -> RawFile:
            """The keys come from the vault, so they are minimised already."""
            return write_raw(path, rows, lambda: {**about(), **hashed}, session.raw.key())

        with session.transaction():
            keys = engine.upload("vanished", f"FROM {_VANISHED}")
            live = Timeline(engine.dialect, session.project, keys).live(source, [ERASED])
            rows = self._read_deletions(engine.download("vanished_keys", live))
            at, incoming = session.workspace.now(), session.raw.incoming()
            delivery = Delivery(
                "vanished keys", at, "changes", rows, stamp=VANISHED, live=True, columns=kinds.copy
            )
            return store_delivery(Request(session.workspace, source, incoming), delivery, incoming, write)

    def _read_deletions(self, table: str) -> Iterator[Rows]:
        """Yield a deletion for each key of a local table. The other columns are there, and empty."""
        key, line = self.source.key_columns, 1
        headers = list_required_columns(self.source)
        texts = [f"CAST({quote(name)} AS VARCHAR)" if name in key else NULL_TEXT for name in headers]
        select = f"""
            SELECT {", ".join(texts)}, CASE WHEN {_has_stand_in_sql(self.source)} THEN {ERASED} END
            FROM {table} ORDER BY {", ".join(f"{table}.{quote(name)}" for name in key)}"""
        for chunk in self.session.engine.local.sql(select).to_arrow_reader():
            *values, erased = chunk.columns
            marks = {DELETED: pa.repeat("true", len(chunk)), ERASED: erased}
            yield Rows(pa.record_batch(values, headers), pa.arange(line, line + len(chunk)), marks)
            line += len(chunk)

    def _value(self, select: str) -> Any:
        found = self.session.engine.local.execute(select).fetchall()
        return found[0][0] if found else None


def _has_stand_in_sql(source: Source) -> str:
    """Return a condition that an erasure has replaced a part of the row's key."""
    parts = (f"contains({ERASED}, {text(f',{name},')})" for name in source.key_columns)
    return f"({' OR '.join(parts)}) IS TRUE"


@contextmanager
def open_comparison(session: Session, source: Source, judge_stand_ins: bool) -> Iterator[KeyComparison]:
    """Yield a comparison in which no key has been read yet, so that every live key counts as vanished.

    Without `judge_stand_ins`, keys that an erasure has replaced are left out: a read might not repeat them.
    """
    engine, comparison = session.engine, KeyComparison(session, source, session.ledger.last_batch())
    live = Timeline(engine.dialect, session.project).live(source, [ERASED])
    is_judged = "true" if judge_stand_ins else f"NOT ({_has_stand_in_sql(source)})"
    with session.transaction():
        keys = engine.download("live_keys", f"SELECT hash_key, {ERASED} FROM ({live}) AS live")
        engine.local.execute(f"""
            CREATE OR REPLACE TEMP TABLE {_LIVE} AS SELECT hash_key FROM {keys};
            CREATE OR REPLACE TEMP TABLE {_VANISHED} AS SELECT hash_key FROM {keys} WHERE {is_judged};
            CREATE OR REPLACE TEMP TABLE {_MISSING} (hash_key UUID, value VARCHAR, read INTEGER)""")
    yield comparison
    for table in (_LIVE, _VANISHED, _MISSING, _READ, _STANDING):
        engine.local.execute(f"DROP TABLE IF EXISTS temp.{table}")
