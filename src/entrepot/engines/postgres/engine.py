"""The engine for a warehouse in a PostgreSQL database."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psycopg

from entrepot.engines.dialect import Dialect
from entrepot.engines.engine import Index, Mode, Place, Relations, convert_to_utc
from entrepot.engines.postgres import indexes
from entrepot.engines.postgres.attachments import Attachments, copy_schema_privileges, list_materialized_views
from entrepot.engines.postgres.connection import describe_error, open_connection, translate_errors
from entrepot.engines.postgres.inventory import Inventory
from entrepot.engines.postgres.scrubbing import scrub
from entrepot.engines.postgres.second_connection import run_on_second_connection
from entrepot.engines.postgres.vacancies import Vacancies
from entrepot.engines.server import READ_ONLY_ADVICE, Server
from entrepot.errors import UsageError
from entrepot.project import Project
from entrepot.sql import names, quote

if TYPE_CHECKING:
    import pyarrow as pa

_TYPES = {
    "text": "TEXT",
    "integer": "BIGINT",
    "int32": "INTEGER",
    "float": "DOUBLE PRECISION",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMPTZ",
    "json": "TEXT",  # as on the other engines: `json` cannot be compared, and `jsonb` rewrites its input
    "hash": "UUID",
}
_LOCAL_TYPES = {"DOUBLE": "DOUBLE PRECISION", "TINYINT": "SMALLINT", "HUGEINT": "NUMERIC", "VARCHAR": "TEXT"}
_DAY_NUMBER = "replace(CAST({0} AS TEXT), '-', '')"  # about twice as fast as taking a date apart
# If the planner sees an anti-join, it may expect one row of it, and then join all its rows in a nested loop.
_UNMATCHED = "CASE WHEN {0} IS NULL THEN TRUE ELSE FALSE END"
_ANALYZE_THRESHOLD = 2000  # new rows; with more and stale statistics, the planner may pick a nested loop


class _Rehearsed(Exception):
    """Rolls a rehearsal back."""


class Postgres(Server):
    prefers_local_joins = has_attachments = True

    def __init__(self, project: Project, address: str, scratch: Path, *, mode: Mode, patience: float) -> None:
        super().__init__(project, scratch)
        self.dialect = Dialect("postgres", _TYPES, project.prefix, ' COLLATE "C"', _DAY_NUMBER, _UNMATCHED)
        self._connect = partial(open_connection, address, project.zone.key, patience)
        self._connection = self._connect()
        self._drop_caches()
        self._mode, self._patience = mode, patience
        self._inside = False
        self._numbers = count()
        self._reusable_tables: dict[tuple[str, str], str] = {}  # by name and columns
        self._temp_tables: list[str] = []
        self._to_index_at_commit: set[str] = set()
        self._to_index_later: set[str] = set()  # filled with `index_later`
        self._readers_lock = (
            f"hashtextextended({self.dialect.literal(f'entrepot readers {project.prefix}')}, 0)"
        )
        try:
            if mode != "read":
                lock = self.dialect.literal(f"entrepot {project.prefix}")
                self._run(f"SELECT pg_advisory_lock(hashtextextended({lock}, 0))")
            else:
                self._run(f"SELECT pg_advisory_lock_shared({self._readers_lock})")
            if mode != "write":  # one snapshot for the whole session, and nothing committed
                self._run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        except BaseException:
            self.close()
            raise

    def _drop_caches(self) -> None:
        self._inventory, self._vacancies = Inventory(self), Vacancies(self, self._connection.transaction)

    def _run(self, statement: str) -> psycopg.Cursor[Any]:
        with translate_errors():
            return self._connection.execute(statement.encode())

    def has_other_writer(self) -> bool:
        lock = f"hashtextextended({self.dialect.literal(f'entrepot {self.project.prefix}')}, 0)"
        return not self.value(
            f"SELECT CASE WHEN pg_try_advisory_lock_shared({lock}) THEN pg_advisory_unlock_shared({lock}) END"
        )

    def _isolate_failure(self) -> AbstractContextManager[object]:
        """Return a savepoint if the whole session is one transaction, so that an error does not abort it."""
        return nullcontext() if self._inside or self._mode == "write" else self._connection.transaction()

    def execute(self, statement: str) -> None:
        with translate_errors(), self._isolate_failure():
            self._run(statement)

    def rows(self, select: str) -> list[tuple[Any, ...]]:
        with translate_errors(), self._isolate_failure():
            return convert_to_utc(self._run(select).fetchall())

    @contextmanager
    def _open_server_cursor(self, select: str) -> Iterator[psycopg.Cursor[Any]]:
        """Open a server-side cursor, so that rows are sent only as they are read."""
        outside_transaction = self._mode == "write" and not self._inside
        with self._connection.cursor(f"rows_{next(self._numbers)}", withhold=outside_transaction) as cursor:
            yield cursor.execute(select.encode())

    def stream(self, select: str) -> pa.RecordBatchReader:
        import pyarrow as pa

        from entrepot.engines.postgres.results import Result

        with translate_errors(), ExitStack() as opening:
            result = Result(opening.enter_context(self._open_server_cursor(select)), self.project.zone.key)
            schema = result.schema(self._measure_scales(select, result.types))
            cursor = opening.pop_all()

        def batches() -> Iterator[pa.RecordBatch]:
            with translate_errors(), cursor:
                yield from result.batches(schema)

        return pa.RecordBatchReader.from_batches(schema, batches())

    def download(self, name: str, select: str) -> str:
        """Download through COPY. Unlike `stream`, this handles times outside Python's range."""
        from entrepot.engines.postgres.download import copy_out
        from entrepot.engines.postgres.results import Result

        with translate_errors(), self._isolate_failure():
            shape = Result(self._run(f"SELECT * FROM ({select}) AS shape LIMIT 0"), self.project.zone.key)
            schema = shape.schema(self._measure_scales(select, shape.types))
            return copy_out(self._connection, select, schema, partial(self._store_locally, name))

    def _measure_scales(self, select: str, types: Sequence[object]) -> dict[int, int | None]:
        """Query the scale of each numeric column of unknown type, and return them by position.

        A decimal loses its declared scale in CASE or coalesce, though its values keep it.
        """
        unknown = [number for number, kind in enumerate(types) if kind is None]
        if not unknown:
            return {}
        scales = ", ".join(f"max(scale(c{number}))" for number in unknown)
        columns = ", ".join(f"c{number}" for number in range(len(types)))
        return dict(
            zip(unknown, self.rows(f"SELECT {scales} FROM ({select}) AS s ({columns})")[0], strict=True)
        )

    def user_query(self, query: str) -> pa.Table:
        from entrepot.engines.postgres.results import Result

        try:
            with self._connection.transaction(force_rollback=True), ExitStack() as cursors:
                reset_settings = "SET LOCAL work_mem TO DEFAULT; SET LOCAL enable_parallel_hash TO DEFAULT"
                self._connection.execute(f"SET TRANSACTION READ ONLY; {reset_settings}".encode())
                if re.match(r"\s*(explain|show)\b", query, re.IGNORECASE):
                    with self._connection.pipeline():  # a pipeline refuses a query of several SQL statements
                        cursor = self._connection.execute(query.encode())
                else:
                    cursor = cursors.enter_context(self._open_server_cursor(query))
                return Result(cursor, self.project.zone.key).table()
        except (
            psycopg.errors.SyntaxError,
            psycopg.errors.ReadOnlySqlTransaction,
            psycopg.NotSupportedError,
        ) as error:
            raise UsageError(f"The query failed: {describe_error(error)}. {READ_ONLY_ADVICE}") from None
        except psycopg.Error as error:
            raise UsageError(f"The query failed: {describe_error(error)}.") from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._inside:
            yield
            return
        self._inside = True
        try:
            with translate_errors(), self._connection.transaction():
                yield
                if self._reusable_tables:
                    self._run(f"DROP TABLE IF EXISTS {', '.join(self._temp_tables)}")
                self._vacancies.settle(self.leniency)
                self._inventory.build_indexes(self._to_index_at_commit | self._vacancies.tables_to_index)
                self._vacancies.rebuild()
        except BaseException:
            self._drop_caches()
            raise
        finally:
            self._inside = False
            self._reusable_tables.clear()
            self._temp_tables.clear()
            self._to_index_at_commit.clear()

    @contextmanager
    def rehearse(self) -> Iterator[None]:
        with suppress(_Rehearsed), self.transaction():
            yield
            self._vacancies.settle(None)
            raise _Rehearsed

    def has_dependents(self) -> bool:
        return self._inventory.has_dependents()

    def clear_vacancies(self) -> list[str]:
        if self.leniency or not self._vacancies.are_left:
            return []
        with self.transaction():
            return self._vacancies.clear()

    def _prepare_temp_table(self, name: str, columns: str, select: str = "") -> str:
        """Return the name of an empty temporary table, reusing one where possible.

        Even a dropped table holds its locks until the transaction ends, so a long replay that made a new
        table each time would run out of locks.
        """
        # Temporary tables are joined to the vault through its indexes, so those must exist by now.
        self._inventory.build_indexes(self._to_index_later)
        self._to_index_later.clear()
        table = self._reusable_tables.get((name, columns))
        if table is None or table in select:
            table = f"pg_temp.{quote(f'work_{next(self._numbers)}_{name[:40]}')}"
            self._reusable_tables[name, columns] = table
            self._temp_tables.append(table)
        self._run(f"CREATE TEMP TABLE IF NOT EXISTS {table} {columns}; TRUNCATE {table}")
        return table

    def temp_table(self, name: str, select: str) -> str:
        with translate_errors(), self._isolate_failure():
            shape = self._run(f"SELECT * FROM ({select}) AS shape LIMIT 0").description or []
            table = self._prepare_temp_table(
                name, _format_columns({c.name: c.type_display for c in shape}), select
            )
            self._run(f"INSERT INTO {table} SELECT * FROM ({select}) AS result; ANALYZE {table}")
        return table

    def upload(self, name: str, select: str) -> str:
        from entrepot.engines.postgres.upload import copy_in

        rows = self.local.sql(select)
        types = (_LOCAL_TYPES.get(str(kind), str(kind)) for kind in rows.types)
        with translate_errors(), self._isolate_failure():
            table = self._prepare_temp_table(
                name, _format_columns(dict(zip(rows.columns, types, strict=True)))
            )
            copy_in(self._connection, table, rows.columns, self.local, select)
            self._run(f"ANALYZE {table}")
        return table

    def append(self, table: str, columns: Sequence[str], select: str) -> None:
        self._add_rows(table, lambda: self._run(f"INSERT INTO {table} ({names(columns)}) {select}").rowcount)

    def upload_into(
        self, table: str, columns: Sequence[str], select: str, *, index_later: bool = False
    ) -> None:
        from entrepot.engines.postgres.upload import copy_in, omit_default_columns

        def add() -> int:
            sent, rows = omit_default_columns(self._connection, table, columns, self.local, select)
            return copy_in(self._connection, table, sent, self.local, rows)

        self._add_rows(table, add, index_later)

    def _add_rows(self, table: str, add: Callable[[], int], index_later: bool = False) -> None:
        """Call `add`, which returns how many rows it inserted, then see to indexes and statistics."""
        with translate_errors(), self.transaction() if self._mode == "write" else self._isolate_failure():
            if added := add():
                (self._to_index_later if index_later else self._to_index_at_commit).add(table)
            if added > _ANALYZE_THRESHOLD:
                self._inventory.build_indexes(self._to_index_at_commit & {table})
                self._run(f"ANALYZE {table}")

    @contextmanager
    def build_deferred_indexes(self) -> Iterator[None]:
        self._to_index_later.clear()
        if not (due := self._inventory.find_tables_to_index()):
            yield
            return
        with run_on_second_connection(self._connect, self._inventory.build_index_sql(due)):
            yield
        self._inventory = Inventory(self)
        with self.transaction():
            self._inventory.build_indexes(due)

    def ensure_index(self, table: str, key: Mapping[str, str]) -> None:
        if self.rows(indexes.select_matching(self.dialect, table, key)):
            return
        create = f"CREATE INDEX ON {table} {indexes.build_definition(self.dialect, key, Index(list(key)))}"
        too_long = psycopg.errors.ProgramLimitExceeded  # for a B-tree; the table is then scanned instead
        with translate_errors(), suppress(too_long), self._connection.transaction():
            self._connection.execute(create.encode())

    def number_rows(self, select: str) -> str:
        return f"(SELECT s.*, row_number() OVER () AS _number FROM ({select}) AS s)"

    def relations(self) -> Relations:
        return dict(self._inventory.relations)

    def create_schema(self, schema: str) -> None:
        self._inventory.create_schema(schema)

    def create_table(
        self,
        schema: str,
        name: str,
        columns: Mapping[str, str],
        lookups: Sequence[Index] = (),
        runs: Collection[str] = (),
    ) -> None:
        self.create_schema(schema)
        wanted = [indexes.build_definition(self.dialect, columns, lookup) for lookup in lookups]
        is_vacant = self.is_vacant((schema, name))
        self._inventory.register(schema, name, list(columns), wanted, is_vacant=is_vacant)
        if not is_vacant:
            super().create_table(schema, name, columns)
            return
        with self.transaction():
            types = {column: self.dialect.type(kind) for column, kind in columns.items()}
            self._vacancies.fill_with_table((schema, name), types, self.leniency)

    def add_column(self, schema: str, name: str, column: str, kind: str) -> None:
        if (schema, name, column) in self._vacancies:
            self._vacancies.fill_column((schema, name), column, self.dialect.type(kind))
        else:
            super().add_column(schema, name, column, kind)

    def set_defaults(self, table: str, defaults: Mapping[str, object]) -> None:
        clauses = (f"ALTER {quote(c)} SET DEFAULT {self.dialect.literal(v)}" for c, v in defaults.items())
        self.execute(f"ALTER TABLE {table} {', '.join(clauses)}")

    def create_view(self, schema: str, name: str, select: str) -> None:
        self.create_schema(schema)
        is_vacant = self.is_vacant((schema, name))
        is_replaced = is_vacant or (schema, name) in self._inventory.relations
        self._inventory.register(schema, name, is_vacant=is_vacant)
        if not is_replaced:
            super().create_view(schema, name, select)
            return
        with self.transaction():
            self._vacancies.fill_with_view((schema, name), select, self.leniency)

    def drop(self, schema: str, name: str) -> None:
        with self.transaction():
            if (schema, name) in self._inventory.relations:
                self._wait_for_readers()
                self._vacancies.vacate((schema, name))
            self._inventory.unregister(schema, name)

    def rename_table(
        self,
        old: Place,
        new: Place,
        columns: Mapping[str, tuple[str, str]],
        lookups: Sequence[Index] = (),
        constants: Mapping[str, str] | None = None,
    ) -> None:
        renamed = {was: name for name, (was, _) in columns.items() if was != name}
        # After a restore, the new name may be waiting with what users have attached to it.
        if any(
            vacancy in self._vacancies for vacancy in [(*new, ""), *((*old, c) for c in renamed.values())]
        ):
            super().rename_table(old, new, columns, lookups, constants)
            return
        self._inventory.build_indexes({self.dialect.table(*old)})  # their definitions have the old names
        self._alter_names(old, new, renamed)
        for column, value in (constants or {}).items():
            self.execute(
                f"UPDATE {self.dialect.table(*new)} SET {quote(column)} = {self.dialect.literal(value)}"
            )

    def rename_view(self, old: Place, new: Place, columns: Mapping[str, str]) -> None:
        if self.is_vacant(new) or old not in self._inventory.relations:
            self.drop(*old)
            return
        present = Attachments(self, self.dialect.table(*old)).list_columns()
        self._alter_names(old, new, {a: b for a, b in columns.items() if a in present and b not in present})

    def _alter_names(self, old: Place, new: Place, columns: Mapping[str, str]) -> None:
        table, schema = self.dialect.table, self.dialect.schema
        self._wait_for_readers()
        for was, name in columns.items():
            self.execute(f"ALTER TABLE {table(*old)} RENAME {quote(was)} TO {quote(name)}")
        if old == new:
            return
        is_new_schema = not any(place[0] == new[0] for place in self._inventory.relations)
        self.create_schema(new[0])
        self._inventory.move(old, new)
        if old[0] != new[0]:
            self.execute(f"ALTER TABLE {table(*old)} SET SCHEMA {schema(new[0])}")
            if is_new_schema:
                copy_schema_privileges(self, schema(old[0]), schema(new[0]))
        if old[1] != new[1]:
            self.execute(f"ALTER TABLE {table(new[0], old[1])} RENAME TO {quote(new[1])}")

    def is_vacant(self, place: Place) -> bool:
        return (*place, "") in self._vacancies

    def is_attached_to(self, place: Place) -> bool:
        found = Attachments(self, self.dialect.table(*place))
        own = {f"view {self.dialect.table(*p)}".replace('"', "") for p in self._inventory.relations}
        users = [d for d in found.list_dependents() if d.name.replace('"', "") not in own]
        return bool(users) or found.has_privileges() or found.has_parts()

    def _wait_for_readers(self) -> None:
        """Wait for the commands that read: to their older snapshot, a recreated table would look empty."""
        if self._mode == "write":
            self._run(f"SELECT pg_advisory_xact_lock({self._readers_lock})")

    def scrub(self) -> list[str]:
        tables = [self.dialect.table(*key) for key, kind in self.relations().items() if kind == "table"]
        copies = [
            f"The materialized view {view} keeps the rows that it has read: have its owner refresh it."
            for view in list_materialized_views(self, tables)
        ]
        return scrub(self, tables, self._patience) + copies

    def close(self) -> None:
        self._connection.close()
        super().close()


def _format_columns(types: Mapping[str, str]) -> str:
    return "(" + ", ".join(f"{quote(column)} {kind}" for column, kind in types.items()) + ")"
