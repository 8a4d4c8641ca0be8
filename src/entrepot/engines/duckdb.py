"""The default warehouse: one DuckDB file, attached to the embedded DuckDB."""

from __future__ import annotations

import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from entrepot.engines.dialect import Dialect
from entrepot.engines.embedded import describe_error, open_embedded, share_memory
from entrepot.engines.engine import Engine, Mode, Relations, convert_to_utc
from entrepot.errors import BusyError, UsageError, WarehouseError
from entrepot.project import Project
from entrepot.sql import quote, text

if TYPE_CHECKING:
    import pyarrow as pa


class _Dialect(Dialect):
    def type(self, declared: str) -> str:
        if declared.startswith("one of "):  # an ENUM is several times faster to write than a string
            return f"ENUM({', '.join(map(text, declared.split()[2:]))})"
        return super().type(declared)


DIALECT = _Dialect(
    "duckdb",
    {
        "text": "VARCHAR",
        "integer": "BIGINT",
        "int32": "INTEGER",
        "float": "DOUBLE",
        "boolean": "BOOLEAN",
        "date": "DATE",
        "timestamp": "TIMESTAMPTZ",
        "json": "VARCHAR",
        "hash": "UUID",
    },
    utc_day_sql="CAST(make_timestamp(epoch_us({0})) AS DATE)",  # four times as fast as through a calendar
    run_length_sql=" USING COMPRESSION rle",  # trying the other methods takes as long as the writing
)
_MANY_VALUES = 20  # from this many rows, JSON is parsed far sooner than VALUES
_STORAGE_VERSION = "STORAGE_VERSION 'v1.0.0'"  # many BI tools have 1.x clients, which cannot open a 2.0 file
_LONG_ROWS_STREAMED = 256  # in one batch


def check_database_path(path: Path) -> Path:
    """Return the path, or raise `UsageError` if DuckDB could not write to a database there."""
    if "?" in str(path.resolve()):  # DuckDB takes it for a URL's query, and puts its log in another folder
        raise UsageError(
            f'DuckDB cannot write a file whose path has a "?", as {path.resolve()} has. '
            'Rename the folder or file with the "?", and try again.'
        )
    return path


class DuckDB(Engine):
    """An engine on a DuckDB file. The warehouse and `local` share one connection."""

    dialect = DIALECT

    def __init__(self, project: Project, path: Path, scratch: Path, *, mode: Mode, patience: float) -> None:
        check_database_path(path)
        self.path, self.scratch = path, scratch
        self.local = open_embedded(project, scratch)
        self._project, self._patience = project, patience
        self._temp_relations: dict[str, str] = {}
        self._depth = 0
        if mode == "dry_run":  # a dry run works on a copy, since even a rollback alters the file
            self.path = check_database_path(scratch / path.name)
            if path.exists():
                with self._lock_for_reading(path):  # copy the main file last: closing it releases the lock
                    for file in (path.with_name(path.name + ".wal"), path):
                        if file.exists():
                            shutil.copyfile(file, scratch / file.name)
        if mode != "read" and not self.path.exists():
            with self._replace_file():
                pass
        if self.path.exists():
            self._attach(self.path, "(READ_ONLY)" if mode == "read" else "")
        else:
            self.execute("ATTACH ':memory:' AS warehouse; USE warehouse")

    @contextmanager
    def _lock_for_reading(self, path: Path) -> Iterator[None]:
        """Attach the file read-only for the length of the block, which keeps writers out."""
        self._attach(path, "(READ_ONLY)")
        yield
        self._detach()

    def _detach(self) -> None:
        self.execute("USE memory; DETACH warehouse")

    @contextmanager
    def release_for_readers(self) -> Iterator[None]:
        self._detach()
        yield
        self._attach(self.path, "")

    def _attach(self, path: Path, options: str) -> None:
        """Attach the file as `warehouse`, retrying while another process has it locked."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                self.local.execute(f"ATTACH {text(str(path))} AS warehouse {options}; USE warehouse")
                return
            except duckdb.Error as error:
                reason = str(error)
            if not any(sign in reason for sign in ("set lock", "already attached", "another process")):
                raise WarehouseError(f"{self.path} cannot be opened: {reason.splitlines()[0]}")
            if time.monotonic() > deadline:
                raise BusyError(
                    f"Another program has {self.path.name} open. Close it there and try again. "
                    "A BI tool should read a copy: see `entrepot export`."
                )
            time.sleep(0.05)

    @contextmanager
    def _replace_file(self) -> Iterator[None]:
        """Attach an empty database `fresh` for the block to fill, then swap it in atomically."""
        fresh = self.path.with_name(self.path.name + ".new")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for leftover in (fresh, fresh.with_name(fresh.name + ".wal")):
            leftover.unlink(missing_ok=True)
        self.execute(f"ATTACH {text(str(fresh))} AS fresh ({_STORAGE_VERSION})")
        fresh.chmod(0o600)
        yield
        self.execute("DETACH fresh")
        with fresh.open("rb+") as written:
            os.fsync(written.fileno())
        fresh.replace(self.path)

    def _run(self, statement: str) -> duckdb.DuckDBPyConnection:
        try:
            return self.local.execute(statement)
        except duckdb.Error as error:
            raise WarehouseError(f"{self.path.name}: {describe_error(error)}") from error

    def execute(self, statement: str) -> None:
        self._run(statement)

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        return convert_to_utc(self._run(select).fetchall())

    def stream(self, select: str) -> pa.RecordBatchReader:
        try:
            rows = self.local.sql(select)
            return rows.to_arrow_reader(_LONG_ROWS_STREAMED) if self.vector_bytes else rows.to_arrow_reader()
        except duckdb.Error as error:
            raise WarehouseError(f"{self.path.name}: {describe_error(error)}") from error

    def user_query(self, query: str) -> pa.Table:
        try:
            kinds = [statement.type for statement in self.local.extract_statements(query)]
            if kinds not in ([duckdb.StatementType.SELECT], [duckdb.StatementType.EXPLAIN]):
                raise UsageError("Give one query that only reads, such as SELECT or DESCRIBE.")
            self.local.execute("SET enable_external_access = false")
            return self.local.sql(query).to_arrow_table()
        except duckdb.Error as error:
            raise UsageError(f"The query failed. {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._depth:
            yield
            return
        self.execute("BEGIN")
        self._depth = 1
        try:
            yield
            for name in list(self._temp_relations):
                self._drop_temp(name)
            self.execute("COMMIT")
        except BaseException:
            with suppress(duckdb.Error):  # a failed commit has rolled back by itself
                self.local.execute("ROLLBACK")
            raise
        finally:
            self._depth = 0
            self._temp_relations.clear()

    def _drop_temp(self, name: str) -> None:
        self.execute(f"DROP {self._temp_relations.pop(name)} IF EXISTS temp.{quote('work_' + name)}")

    def _create_temp(self, kind: str, name: str, select: str) -> str:
        """Create a temporary TABLE or VIEW that is dropped when the transaction ends."""
        if self._temp_relations.get(name, kind) != kind:
            self._drop_temp(name)
        relation = quote("work_" + name)
        self.execute(f"CREATE OR REPLACE TEMP {kind} {relation} AS {select}")
        self._temp_relations[name] = kind
        return relation

    def temp_table(self, name: str, select: str) -> str:
        return self._create_temp("TABLE", name, select)

    def upload(self, name: str, select: str) -> str:
        return self._create_temp("VIEW", name, select)

    def download(self, name: str, select: str) -> str:
        return self.temp_table(name, select)

    def _select_values(self, rows: Sequence[Sequence[object]]) -> str:
        if len(rows) < _MANY_VALUES:
            return super()._select_values(rows)
        texts = [
            [None if value is None else str(value).replace("\0", "\ufffd") for value in row] for row in rows
        ]
        parsed = f"""from_json({text(json.dumps(texts, ensure_ascii=False))}, '[["VARCHAR"]]')"""
        columns = ", ".join(f"texts[{n}]" for n in range(1, len(rows[0]) + 1))
        return f"SELECT {columns} FROM (SELECT unnest({parsed}) AS texts)"

    def number_rows(self, select: str) -> str:
        # Use a temporary table: DuckDB numbers a table's rows on all cores, but numbers a query's rows, and
        # runs everything after that, on one.
        return f"(SELECT *, row_number() OVER () AS _number FROM {self.temp_table('numbered', select)})"

    def relations(self) -> Relations:
        found = self.rows(
            "SELECT schema_name, table_name, 'table' FROM duckdb_tables() WHERE database_name = 'warehouse' "
            "UNION ALL "
            "SELECT schema_name, view_name, 'view' FROM duckdb_views() WHERE database_name = 'warehouse'"
        )
        return {(schema, name): kind for schema, name, kind in found}

    def compact(self) -> None:
        self.execute("SET max_vacuum_tasks = 100")  # for the checkpoint that closes this session

    def scrub(self) -> list[str]:
        # DELETE, VACUUM and CHECKPOINT all leave deleted text in free blocks. A fresh copy has none.
        self.execute("CHECKPOINT warehouse")
        limited = [self.local] if self.vector_bytes else []
        with share_memory(self._project, self.vector_bytes, *limited, copies=2), self._replace_file():
            self.execute("COPY FROM DATABASE warehouse TO fresh")
            self._detach()
        self._attach(self.path, "")
        return []

    def close(self) -> None:
        self.local.close()
