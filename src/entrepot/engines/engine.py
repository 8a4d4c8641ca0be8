"""What a warehouse must be able to do. The defaults are standard SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal

from entrepot.engines.dialect import Dialect
from entrepot.sql import equal, names, quote

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

Mode = Literal["read", "write", "rehearse"]  # a rehearsal may write, and leaves the warehouse as it was
Relations = dict[tuple[str, str], Literal["table", "view"]]
_ROWS_PER_INSERT = 500


@dataclass(frozen=True)
class Lookup:
    """Columns by which a few rows of a table are sought."""

    columns: Sequence[str]
    rising: bool = False  # each grows as rows are appended, or nearly
    where: str = ""  # only the few rows that pass this test are sought


def in_utc(rows: Iterable[Iterable[Any]]) -> list[tuple[Any, ...]]:
    return [tuple(v.astimezone(UTC) if isinstance(v, datetime) else v for v in row) for row in rows]


class Engine(ABC):
    """One open connection. Sessions run in the project's time zone, and failures are `WarehouseError`s."""

    dialect: Dialect
    local: DuckDBPyConnection
    """The embedded DuckDB, where batches are typed and checked. Only temporary tables may be made in it."""
    joins_slowly = False
    """A large join is quicker on `local`, even counting the way there and back."""

    @abstractmethod
    def execute(self, statement: str) -> None: ...

    @abstractmethod
    def rows(self, select: str) -> list[tuple[Any, ...]]:
        """A small result. Times are in UTC: Python compares and adds times of one zone by the wall clock."""

    @abstractmethod
    def stream(self, select: str) -> pa.RecordBatchReader:
        """A result of any size. Read it to its end before the next statement."""

    @abstractmethod
    def ask(self, query: str) -> pa.Table:
        """A user's own query, in the engine's dialect. One that would write is a `UsageError`."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """All or nothing, even across a crash. An inner transaction joins the outer one."""

    @abstractmethod
    def work(self, name: str, select: str) -> str:
        """Keep a result until the transaction ends, or `name` is used again; gives what to select from."""

    @abstractmethod
    def receive(self, name: str, select: str) -> str:
        """Like `work`, for a select on `local`, whose tables must stay as they are while it is in use."""

    @abstractmethod
    def fetch(self, name: str, select: str) -> str:
        """The reverse of `receive`: bring a result of the warehouse into a temporary table of `local`."""

    @abstractmethod
    def relations(self) -> Relations:
        """The project's tables and views, by schema (without the prefix) and name."""

    @abstractmethod
    def scrub(self) -> list[str]:
        """Rewrite storage so that no deleted value is left in it, outside any transaction. Gives sentences
        on the places that are out of its reach."""

    @abstractmethod
    def close(self) -> None: ...

    def compact(self) -> None:  # noqa: B027
        """Reclaim the room of deleted rows, on an engine that does not do so by itself."""

    def released(self) -> AbstractContextManager[None]:
        """Let readers in while the warehouse is not needed, on an engine where a writer shuts them out."""
        return nullcontext()

    def indexing(self) -> AbstractContextManager[None]:
        """Build the indexes that `load` left for later, beside work that only reads those tables."""
        return nullcontext()

    def seek(self, table: str, key: Mapping[str, str]) -> None:  # noqa: B027
        """Index a table by these columns (names and types), where indexes pay and it has none on them."""

    def value(self, select: str) -> Any:
        found = self.rows(select)
        return found[0][0] if found else None

    def work_if_any(self, name: str, select: str) -> str | None:
        """Like `work`, but None where the select gives no row."""
        return self.if_any(self.work(name, select))

    def if_any(self, table: str) -> str | None:
        return table if self.rows(f"SELECT 1 FROM {table} LIMIT 1") else None

    def numbered(self, select: str) -> str:
        """A relation of the rows, each with a `_number` from 1, in any order."""
        return f"(SELECT s.*, row_number() OVER (ORDER BY NULL) AS _number FROM ({select}) AS s)"

    def arrow(self, select: str) -> pa.Table:
        return self.stream(select).read_all()

    def create_schema(self, schema: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.dialect.schema(schema)}")

    def create_table(
        self, schema: str, name: str, columns: Mapping[str, str], lookups: Sequence[Lookup] = ()
    ) -> None:
        """`columns` have the project's types. `lookups` are indexed, where indexes pay."""
        self.create_schema(schema)
        typed = ", ".join(f"{quote(column)} {self.dialect.type(kind)}" for column, kind in columns.items())
        self.execute(f"CREATE TABLE {self.dialect.table(schema, name)} ({typed})")

    def expect(self, table: str, defaults: Mapping[str, object]) -> None:  # noqa: B027
        """Tell of a new table what most rows will hold in some columns, so that `load` need not send it."""

    def add_column(self, schema: str, name: str, column: str, kind: str) -> None:
        table = self.dialect.table(schema, name)
        self.execute(f"ALTER TABLE {table} ADD COLUMN {quote(column)} {self.dialect.type(kind)}")

    def create_view(self, schema: str, name: str, select: str) -> None:
        self.create_schema(schema)
        self.execute(f"CREATE OR REPLACE VIEW {self.dialect.table(schema, name)} AS {select}")

    def drop(self, schema: str, name: str) -> None:
        """Drop a table or a view, if it is there. Drop the views on a table before the table."""
        if kind := self.relations().get((schema, name)):
            self.execute(f"DROP {kind.upper()} {self.dialect.table(schema, name)}")

    def describe(self, schema: str, name: str, comment: str | None, columns: Mapping[str, str]) -> None:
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
        self.execute(f"INSERT INTO {table} ({names(columns)}) {select}")

    def load(self, table: str, columns: Sequence[str], select: str, *, index_later: bool = False) -> None:
        """Like `append`, for a select on `local`. With `index_later`, a table's first rows are indexed by
        `indexing`, or before the next work table is made."""
        self.append(table, columns, f"SELECT * FROM {self.receive('loaded', select)}")

    def insert(self, table: str, records: Sequence[Mapping[str, object]]) -> None:
        """A few rows from Python, all with the same columns."""
        for start in range(0, len(records), _ROWS_PER_INSERT):
            rows = records[start : start + _ROWS_PER_INSERT]
            values = (", ".join(self.dialect.literal(value) for value in row.values()) for row in rows)
            self.append(table, list(rows[0]), "VALUES " + ", ".join(f"({row})" for row in values))

    def delete(self, table: str, using: str, on: Sequence[str]) -> None:
        """Delete the rows that match a row of the work table `using`."""
        self.execute(f"DELETE FROM {table} AS t USING {using} AS u WHERE {equal(on, 't', 'u')}")

    def update(self, table: str, using: str, on: Sequence[str], columns: Sequence[str]) -> None:
        """Set `columns` from the one matching row of the work table `using`."""
        changes = ", ".join(f"{quote(column)} = u.{quote(column)}" for column in columns)
        self.execute(f"UPDATE {table} AS t SET {changes} FROM {using} AS u WHERE {equal(on, 't', 'u')}")
