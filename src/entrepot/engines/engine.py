"""The interface that every warehouse engine implements, with defaults in standard SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from entrepot.engines.dialect import Dialect
from entrepot.engines.embedded import fit_long_rows
from entrepot.project import Project
from entrepot.sql import equal, names, quote

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

# "dry_run" is a dry run: it may write, but leaves the warehouse as it was.
Mode = Literal["read", "write", "dry_run"]
Relations = dict[tuple[str, str], Literal["table", "view"]]
Place = tuple[str, str]  # a relation's schema, without the prefix, and its name
# Why a table or a column that is dropped stays behind, empty, for the users' views that need it.
Leniency = Literal["restore", "erasure"] | None
_ROWS_PER_INSERT = 500


@dataclass(frozen=True)
class Index:
    """An index request: the columns by which a few rows of a table are looked up."""

    columns: Sequence[str]
    ascending: bool = False  # the values grow, at least roughly, as rows are appended
    where: str = ""  # for a partial index: only the few rows that meet this condition are looked up


def convert_to_utc(rows: Iterable[Iterable[Any]]) -> list[tuple[Any, ...]]:
    """Return the rows as tuples, with every datetime converted to UTC."""
    return [tuple(v.astimezone(UTC) if isinstance(v, datetime) else v for v in row) for row in rows]


class Engine(ABC):
    """An open connection to a warehouse. It uses the project's time zone, and raises `WarehouseError`."""

    dialect: Dialect
    local: DuckDBPyConnection
    """The embedded DuckDB, where batches are typed and checked. Only temporary tables may be made in it."""
    scratch: Path
    """A private folder, which is deleted once the connection is closed."""
    prefers_local_joins = False
    """True if a large join is faster on `local`, even counting the download and the upload."""
    vector_bytes = 0
    """If rows are long, about the most bytes that `VECTOR_ROWS` of them take."""

    has_attachments = False
    """True if users attach grants and views to a relation, which it keeps when it is dropped and created."""
    leniency: Leniency = None
    """While it is set, a user's view does not stop a drop. `clear_vacancies` finishes those drops."""

    def expect_long_rows(self, project: Project, vector_bytes: int) -> None:
        """Prepare for rows of which `VECTOR_ROWS` take this many bytes."""
        self.vector_bytes = vector_bytes
        fit_long_rows(self.local, project, vector_bytes)

    @abstractmethod
    def execute(self, statement: str) -> None:
        """Run a SQL statement that returns no rows."""

    @abstractmethod
    def rows(self, select: str) -> list[tuple[Any, ...]]:
        """Return all rows of a small result.

        Times are in UTC, because Python compares and adds times of one zone by the wall clock.
        """

    @abstractmethod
    def stream(self, select: str) -> pa.RecordBatchReader:
        """Stream a result of any size. Read it to its end before running the next SQL statement."""

    @abstractmethod
    def user_query(self, query: str) -> pa.Table:
        """Run a user's query, in the engine's dialect. Raise `UsageError` if it would write."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Make the block atomic, even across a crash. A nested transaction joins the outer one."""

    @abstractmethod
    def temp_table(self, name: str, select: str) -> str:
        """Store a result in a temporary table of the warehouse, and return the name to select from.

        The table lasts until the transaction ends or `name` is used again.
        """

    @abstractmethod
    def upload(self, name: str, select: str) -> str:
        """Upload the result of a SELECT on `local` to a temporary relation, and return its name.

        It lasts as long as one from `temp_table`. It may be a view, so the local tables that it reads must
        not change while it is in use.
        """

    @abstractmethod
    def download(self, name: str, select: str) -> str:
        """Download a result from the warehouse into a temporary table of `local`, and return its name."""

    @abstractmethod
    def relations(self) -> Relations:
        """Return the project's tables and views, by schema (without the prefix) and name."""

    @abstractmethod
    def scrub(self) -> list[str]:
        """Rewrite storage so that no deleted value is left in it. Call it outside any transaction.

        Return sentences that name the places it cannot clean, such as the server's logs.
        """

    @abstractmethod
    def close(self) -> None: ...

    def compact(self) -> None:  # noqa: B027
        """Reclaim the space of deleted rows, on an engine that does not do so by itself."""

    def has_other_writer(self) -> bool:
        """True if a command on any machine is writing, on an engine that can tell a reader so."""
        return False

    def release_for_readers(self) -> AbstractContextManager[None]:
        """Unlock the warehouse during the block, on an engine where a writer locks readers out."""
        return nullcontext()

    def build_deferred_indexes(self) -> AbstractContextManager[None]:
        """Build the indexes that `upload_into` deferred while the block runs.

        It may only read those tables.
        """
        return nullcontext()

    def has_dependents(self) -> bool:
        """True if a user's view or policy could keep a relation from being replaced."""
        return False

    def rehearse(self) -> AbstractContextManager[None]:
        """Roll the block back, and raise `EditBlocked` if a user's view would have stopped its commit.

        Only an engine that `has_attachments` can.
        """
        raise NotImplementedError

    def clear_vacancies(self) -> list[str]:
        """Finish the drops that `leniency` put off. Return a sentence for each view that still stops one."""
        return []

    def ensure_index(self, table: str, key: Mapping[str, str]) -> None:  # noqa: B027
        """Ensure an index on these columns (names and types), on an engine that benefits from indexes."""

    def value(self, select: str) -> Any:
        """Return the first value of the first row, or None if there is no row."""
        found = self.rows(select)
        return found[0][0] if found else None

    def temp_table_or_none(self, name: str, select: str) -> str | None:
        """Like `temp_table`, but return None if the result is empty."""
        return self.none_if_empty(self.temp_table(name, select))

    def none_if_empty(self, table: str) -> str | None:
        """Return `table` if it has rows, or else None."""
        return table if self.rows(f"SELECT 1 FROM {table} LIMIT 1") else None

    def number_rows(self, select: str) -> str:
        """Return a subquery that adds a column `_number`, counting the rows from 1 in any order."""
        return f"(SELECT s.*, row_number() OVER (ORDER BY NULL) AS _number FROM ({select}) AS s)"

    def arrow(self, select: str) -> pa.Table:
        """Return a whole result as an Arrow table."""
        return self.stream(select).read_all()

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.dialect.schema(schema)}")

    def create_table(
        self,
        schema: str,
        name: str,
        columns: Mapping[str, str],
        lookups: Sequence[Index] = (),
        runs: Collection[str] = (),
    ) -> None:
        """Create a table whose `columns` have the project's types. Engines may index its `lookups`.

        The columns in `runs` are expected to repeat their value over many consecutive rows.
        """
        self.create_schema(schema)
        typed = ", ".join(
            f"{quote(column)} {self.dialect.type(kind)}{self.dialect.run_length_sql * (column in runs)}"
            for column, kind in columns.items()
        )
        self.execute(f"CREATE TABLE {self.dialect.table(schema, name)} ({typed})")

    def set_defaults(self, table: str, defaults: Mapping[str, object]) -> None:  # noqa: B027
        """Declare the usual value of some columns of a new table, so that uploads can leave it out."""

    def add_column(self, schema: str, name: str, column: str, kind: str) -> None:
        table = self.dialect.table(schema, name)
        self.execute(f"ALTER TABLE {table} ADD COLUMN {quote(column)} {self.dialect.type(kind)}")

    def create_view(self, schema: str, name: str, select: str) -> None:
        self.create_schema(schema)
        self.execute(f"CREATE OR REPLACE VIEW {self.dialect.table(schema, name)} AS {select}")

    def drop(self, schema: str, name: str) -> None:
        """Drop a table or a view, if it exists. Drop the views on a table before the table."""
        if kind := self.relations().get((schema, name)):
            self.execute(f"DROP {kind.upper()} {self.dialect.table(schema, name)}")

    def rename_table(
        self,
        old: Place,
        new: Place,
        columns: Mapping[str, tuple[str, str]],
        lookups: Sequence[Index] = (),
        constants: Mapping[str, str] | None = None,
    ) -> None:
        """Give a table or its columns new names. Drop the views on it first, and create them afterwards.

        `columns` has the old name and the type of each column. `constants` sets some to one text.
        """
        values = {name: quote(was) for name, (was, _) in columns.items()}
        values |= {
            name: self.dialect.cast(self.dialect.literal(v), "text") for name, v in (constants or {}).items()
        }
        shown = ", ".join(f"{value} AS {quote(name)}" for name, value in values.items())
        with self.transaction():  # a copy, since neither an ENUM nor an Iceberg table is altered with it
            rows = self.temp_table("renamed", f"SELECT {shown} FROM {self.dialect.table(*old)}")
            self.drop(*old)
            self.create_table(*new, {name: kind for name, (_, kind) in columns.items()}, lookups)
            self.append(self.dialect.table(*new), list(columns), f"SELECT * FROM {rows} AS r")

    def rename_view(self, old: Place, new: Place, columns: Mapping[str, str]) -> None:
        """Say that the view `new`, which the caller then drops and creates, takes the place of `old`.

        `columns` has the new names of its columns, by the old ones.
        """
        self.drop(*old)

    def is_vacant(self, place: Place) -> bool:
        """True if a dropped relation is being kept, empty, for what is attached to it."""
        return False

    def is_attached_to(self, place: Place) -> bool:
        """True if a relation has grants, policies or users' views, which one of another name would lack."""
        return False

    def set_comments(self, schema: str, name: str, comment: str | None, columns: Mapping[str, str]) -> None:
        """Set the comments of a relation and of its columns."""
        if not comment and not columns:
            return
        relation = self.dialect.table(schema, name)
        if comment:
            kind = self.relations()[schema, name].upper()
            self.execute(f"COMMENT ON {kind} {relation} IS {self.dialect.string(comment)}")
        for column, description in columns.items():
            self.execute(
                f"COMMENT ON COLUMN {relation}.{quote(column)} IS {self.dialect.string(description)}"
            )

    def append(self, table: str, columns: Sequence[str], select: str) -> None:
        """Insert the result of a SELECT on the warehouse into a table."""
        self.execute(f"INSERT INTO {table} ({names(columns)}) {select}")

    def upload_into(
        self, table: str, columns: Sequence[str], select: str, *, index_later: bool = False
    ) -> None:
        """Insert the result of a SELECT on `local` into a table of the warehouse.

        With `index_later`, the indexes on a table's first rows are not built yet. They are built by
        `build_deferred_indexes`, or before the next temporary table is made.
        """
        self.append(table, columns, f"SELECT * FROM {self.upload('loaded', select)}")

    def insert(self, table: str, records: Sequence[Mapping[str, object]]) -> None:
        """Insert a few rows from Python. They must all have the same columns."""
        for start in range(0, len(records), _ROWS_PER_INSERT):
            rows = records[start : start + _ROWS_PER_INSERT]
            self.append(table, list(rows[0]), self._select_values([list(row.values()) for row in rows]))

    def store_values(self, name: str, columns: Mapping[str, str], rows: Sequence[Sequence[object]]) -> str:
        """Store some rows from Python in a temporary table. `columns` has their names and types."""
        typed = ", ".join(f"{self.dialect.cast(quote(c), kind)} AS {quote(c)}" for c, kind in columns.items())
        return self.temp_table(
            name, f"SELECT {typed} FROM ({self._select_values(rows)}) AS v ({names(columns)})"
        )

    def _select_values(self, rows: Sequence[Sequence[object]]) -> str:
        """Return a query for rows from Python, whose values are to be inserted or cast."""
        return "VALUES " + ", ".join(f"({', '.join(map(self.dialect.literal, row))})" for row in rows)

    def delete(self, table: str, using: str, on: Sequence[str]) -> None:
        """Delete the rows that match a row of the temporary table `using`."""
        self.delete_where(table, using, equal(on, "t", "u"))

    def delete_where(self, table: str, using: str, condition: str) -> None:
        """Delete each row `t` that meets a condition with a row `u` of the temporary table `using`."""
        self.execute(f"DELETE FROM {table} AS t USING {using} AS u WHERE {condition}")

    def update(self, table: str, using: str, on: Sequence[str], columns: Sequence[str]) -> None:
        """Set `columns` from the one matching row of the temporary table `using`."""
        changes = ", ".join(f"{quote(column)} = u.{quote(column)}" for column in columns)
        self.execute(f"UPDATE {table} AS t SET {changes} FROM {using} AS u WHERE {equal(on, 't', 'u')}")
