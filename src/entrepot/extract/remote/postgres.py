"""PostgreSQL as a source, read with COPY."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyarrow import csv

from entrepot.errors import SourceError
from entrepot.extract.files import limits
from entrepot.extract.remote.addresses import make_address_error, require_encoded_password
from entrepot.extract.remote.tables import CursorFilter, Table, import_driver
from entrepot.project import Source

if TYPE_CHECKING:
    from psycopg import Connection

_OUTPUT_SETTINGS = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'iso_8601';
    SET extra_float_digits = 3; SET bytea_output = 'hex'"""
_TIMEOUTS = {"connect_timeout": 30, "keepalives_idle": 60, "keepalives_interval": 10, "keepalives_count": 6}
_MONEY = 790
KINDS = {16: "boolean", 1082: "date", 1114: "timestamp", 1184: "timestamp"}  # by the type's oid
KINDS |= dict.fromkeys((20, 21, 23, 26, 700, 701, _MONEY, 1700), "number")
# SQLSTATE classes whose messages name only objects and settings. Others may quote a value.
_SAFE_TO_QUOTE = ("08", "0A", "25", "28", "3D", "3F", "40", "42", "53", "55", "57", "58")


@contextmanager
def connect(url: str) -> Iterator[Connection[Any]]:
    """Yield a connection in autocommit mode, set to print values the same way on every server.

    The driver's errors become `SourceError`.
    """
    psycopg = import_driver("postgres", "psycopg")
    try:
        given = psycopg.conninfo.conninfo_to_dict(
            f"postgresql://{require_encoded_password(url).partition('://')[2]}"
        )
    except psycopg.Error:
        raise make_address_error("postgresql") from None
    settings = {**_TIMEOUTS, "application_name": "entrepot", **given, "client_encoding": "UTF8"}
    with (
        translate_errors(),
        closing(psycopg.connect(autocommit=True, prepare_threshold=None, **settings)) as connection,
    ):
        connection.execute(_OUTPUT_SETTINGS)
        yield connection


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn the driver's errors into `SourceError`, leaving out any message that might quote a value."""
    try:
        yield
    except import_driver("postgres", "psycopg").Error as error:
        is_safe = error.sqlstate is None or error.sqlstate.startswith(_SAFE_TO_QUOTE)
        why = (
            str(error).strip().partition("\n")[0] if is_safe else f"{type(error).__name__} ({error.sqlstate})"
        )
        raise SourceError(f"PostgreSQL could not be read: {why.rstrip('.')}.") from None


@contextmanager
def open_table(url: str, source: Source) -> Iterator[Table]:
    """Yield the source's table, inside a read-only transaction with a consistent snapshot."""
    with connect(url) as connection:
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield PostgresTable(connection, source)


class PostgresTable(Table):
    def __init__(self, connection: Connection[Any], source: Source) -> None:
        super().__init__(source)
        self.connection = connection

    @cached_property
    def relation(self) -> str:
        """The SQL that follows FROM. A table's name is tried as written, and then in lower case."""
        exact = super().relation
        if self.source.query or self.connection.execute("SELECT to_regclass(%s)", [exact]).fetchall()[0][0]:
            return exact
        return exact.lower()

    @cached_property
    def _types(self) -> list[tuple[str, int]]:
        cursor = self.connection.execute(f"SELECT * FROM {self.relation} LIMIT 0")
        return [(column.name, column.type_code) for column in cursor.description or ()]

    def describe(self) -> list[tuple[str, str | None]]:
        return [(name, KINDS.get(oid)) for name, oid in self._types]

    def value_sql(self, column: str) -> str:
        return self.quote(column) + ("::numeric" if (column, _MONEY) in self._types else "")

    def fetch_value(self, select: str) -> Any:
        return self.connection.execute(select).fetchall()[0][0]

    def fetch(self, since: CursorFilter | None) -> Iterator[Sequence[pa.Array]]:
        block = bytearray()
        with self.connection.cursor().copy(
            f"COPY ({self.build_select(since)}) TO STDOUT (FORMAT csv)"
        ) as copy:
            for row in copy:  # the server sends one whole row at a time
                block += row
                if len(block) > limits.CHUNK_BYTES:
                    yield self._parse_csv(block)
                    block = bytearray()
        if block:
            yield self._parse_csv(block)

    def _parse_csv(self, block: bytearray) -> list[pa.Array]:
        names = [str(number) for number in range(len(self.selected))]
        table = csv.read_csv(
            pa.py_buffer(block),
            csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        return [column.combine_chunks() for column in table.columns]
