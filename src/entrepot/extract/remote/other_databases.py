"""SQLite, and any database that SQLAlchemy supports. For these, column types are inferred from the values."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from entrepot.errors import SourceError
from entrepot.extract.files.cells import ValueKinds
from entrepot.extract.remote.tables import CursorFilter, FilterValue, Table, import_driver
from entrepot.project import Source

_LOCK_TIMEOUT = 30  # seconds to wait for a writer
_MAY_QUOTE_A_VALUE = ("JSON path", "bad JSON path")


@contextmanager
def open_sqlite(url: str, source: Source, folder: Path) -> Iterator[Table]:
    """Open a SQLite file read-only, and yield the source's table.

    `sqlite:///shop.db` is relative to the project's folder, and `sqlite:////data/shop.db` is absolute.
    """
    path = folder / unquote(url.removeprefix("sqlite://").removeprefix("/").partition("?")[0])
    if not path.is_file():
        raise SourceError(
            f"There is no SQLite file at {path}. Write sqlite:///relative or sqlite:////absolute."
        )
    try:
        address = f"{path.resolve().as_uri()}?mode=ro"
        with closing(
            sqlite3.connect(address, uri=True, timeout=_LOCK_TIMEOUT, isolation_level=None)
        ) as connection:
            connection.execute("BEGIN")
            yield SQLiteTable(connection, source)
    except sqlite3.Error as error:
        why = str(error).partition(" with text")[0]
        why = "a JSON path is wrong" if why.startswith(_MAY_QUOTE_A_VALUE) else why
        raise SourceError(f"SQLite could not be read: {why}.") from None


@contextmanager
def open_sqlalchemy(url: str, source: Source) -> Iterator[Table]:
    """Connect with SQLAlchemy, and yield the source's table. The transaction is rolled back afterwards."""
    sqlalchemy = import_driver("sqlalchemy", "sqlalchemy")
    try:
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        raise SourceError(f"Its driver is missing: {error}. Install it.") from None
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise SourceError(
            "SQLAlchemy does not know its address. Check how it starts, and install that database's dialect."
        ) from None
    is_reading_rows = False  # once rows are read, a driver's message may quote a value
    try:
        with engine.connect() as connection:
            table = AlchemyTable(connection, source)
            is_reading_rows = bool(table.selected)
            yield table
    except sqlalchemy.exc.SQLAlchemyError as error:
        detail = "" if is_reading_rows else str(getattr(error, "orig", "")).strip().partition("\n")[0]
        why = detail or type(error).__name__
        raise SourceError(f"The database could not be read: {why.rstrip('.')}.") from None


class SQLiteTable(Table):
    def __init__(self, connection: sqlite3.Connection, source: Source) -> None:
        super().__init__(source)
        self.connection = connection

    def describe(self) -> list[tuple[str, str | None]]:
        described = self.connection.execute(f"SELECT * FROM {self.relation} LIMIT 0").description
        return [(column[0], None) for column in described]

    def find_comparison_kind(self, column: str) -> str | None:
        # SQLite sorts text after numbers, so the maximum is a number only if no value is text.
        return _infer_kind(self.fetch_value(f"SELECT max({self.quote(column)}) FROM {self.relation}"))

    def fetch_value(self, select: str) -> Any:
        return self.connection.execute(select).fetchone()[0]

    def fetch(self, since: CursorFilter | None) -> Iterator[Sequence[pa.Array]]:
        return self.fetch_in_chunks(self.connection.execute(self.build_select(since)).fetchmany)


class AlchemyTable(Table):
    def __init__(self, connection: Any, source: Source) -> None:
        super().__init__(source)
        self.connection = connection

    def quote(self, name: str) -> str:
        return str(self.connection.dialect.identifier_preparer.quote(name)).replace("%%", "%")

    def format_literal(self, bound: FilterValue) -> str:
        return "\0" if isinstance(bound, date) else super().format_literal(bound)

    def describe(self) -> list[tuple[str, str | None]]:
        with self._execute(f"SELECT * FROM {self.relation} WHERE 1 = 0") as result:
            return [(name, None) for name in list(result.keys())]

    def find_comparison_kind(self, column: str) -> str | None:
        return _infer_kind(self.fetch_value(f"SELECT max({self.quote(column)}) FROM {self.relation}"))

    def fetch_value(self, select: str) -> Any:
        return self._execute(select).scalar()

    def fetch(self, since: CursorFilter | None) -> Iterator[Sequence[pa.Array]]:
        return self.fetch_in_chunks(self._execute(self.build_select(since), since and since.bound).fetchmany)

    def _execute(self, select: str, bound: FilterValue | None = None) -> Any:
        """Run a SELECT, with `bound` as a parameter where `format_literal` left a NUL character.

        Times are passed as parameters because each database has its own syntax for them.
        """
        statement = import_driver("sqlalchemy", "sqlalchemy").text(
            select.replace(":", "\\:").replace("\0", ":bound")
        )
        statement = statement.bindparams(bound=bound) if "\0" in select else statement
        return self.connection.execute(statement, execution_options={"stream_results": True})


def _infer_kind(value: Any) -> str | None:
    kinds = ValueKinds()
    kinds.observe("", [value], {type(value)})
    return kinds().get("")
