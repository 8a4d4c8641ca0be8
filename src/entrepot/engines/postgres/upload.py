"""Upload from the embedded DuckDB to PostgreSQL in COPY's binary format, which halves the server's work.

A row is its number of fields, then each field's length (-1 for a null) and bytes, all big-endian.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TypeAlias

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.copy import QueuedLibpqWriter

from entrepot.engines.embedded import describe_error
from entrepot.engines.postgres.connection import Connection
from entrepot.errors import WarehouseError
from entrepot.sql import names, quote

Piece: TypeAlias = np.ndarray | pa.Array  # part of each encoded row; a NumPy array if its width is fixed
_ROWS_AT_A_TIME = 10_000
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_MICROSECONDS = "epoch_us(CAST({} AS {})) - epoch_us(TIMESTAMP '2000-01-01')"
_WIRE_VALUES = {  # for each PostgreSQL type, the DuckDB expression to send; other types go as text
    "bool": "CAST({} AS TINYINT)",
    "int2": "CAST({} AS SMALLINT)",
    "int4": "CAST({} AS INTEGER)",
    "int8": "CAST({} AS BIGINT)",
    "float4": "CAST({} AS FLOAT)",
    "float8": "CAST({} AS DOUBLE)",
    "date": "CAST(CAST({} AS DATE) - DATE '2000-01-01' AS INTEGER)",
    "timestamp": _MICROSECONDS.format("{}", "TIMESTAMP"),
    "timestamptz": _MICROSECONDS.format("{}", "TIMESTAMPTZ"),
    "uuid": "CAST(CAST({} AS UUID) AS BLOB)",
}
_DEFAULTS = """
    SELECT attname, pg_get_expr(adbin, adrelid)
    FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid = %s::regclass AND attname = ANY (%s)"""


def copy_in(
    connection: Connection, table: str, columns: Sequence[str], local: duckdb.DuckDBPyConnection, select: str
) -> int:
    """Copy the result of a SELECT on `local` into a table, and return the number of rows."""
    description = (
        connection.execute(f"SELECT {names(columns)} FROM {table} LIMIT 0".encode()).description or []
    )
    aliases = [f"c{number}" for number in range(len(description))]
    values = ", ".join(map(_cast_for_wire, aliases, description))
    rows = local.sql(f"SELECT {values} FROM ({select}) AS s({', '.join(aliases)})")
    statement = f"COPY {table} ({names(columns)}) FROM STDIN (FORMAT binary)".encode()
    with connection.cursor() as cursor:
        with cursor.copy(statement, writer=QueuedLibpqWriter(cursor)) as copy:
            copy.write(_HEADER)
            for batch in _read_batches(rows):
                copy.write(_encode_batch(batch))
            copy.write(_TRAILER)
        return cursor.rowcount


def omit_default_columns(
    connection: Connection, table: str, columns: Sequence[str], local: duckdb.DuckDBPyConnection, select: str
) -> tuple[list[str], str]:
    """Return the columns and the SELECT, without the columns in which every row has the default value.

    The server then need not parse them.
    """
    rows = f"({select}) AS given ({names(columns)})"
    listed = connection.execute(_DEFAULTS, [table, list(columns)]).fetchall()
    omitted = []
    for column, default in listed:
        (value,) = connection.execute(f"SELECT {default}".encode()).fetchall()[0]
        other = f"SELECT 1 FROM {rows} WHERE {quote(column)} IS DISTINCT FROM ? LIMIT 1"
        omitted += [] if local.execute(other, [value]).fetchall() else [column]
    sent = [column for column in columns if column not in omitted]
    return sent, f"SELECT {names(sent)} FROM {rows}"


def _read_batches(rows: duckdb.DuckDBPyRelation) -> Iterator[pa.RecordBatch]:
    try:
        yield from rows.to_arrow_reader(_ROWS_AT_A_TIME)
    except (OSError, pa.ArrowException) as error:  # a DuckDB error, wrapped by Arrow
        raise WarehouseError(describe_error(duckdb.DataError(str(error)))) from error


def _cast_for_wire(value: str, column: psycopg.Column) -> str:
    if column.type_display.startswith("numeric"):
        return f"CAST({value} AS DECIMAL({column.precision or 38}, {column.scale or 0}))"
    return _WIRE_VALUES.get(column.type_display, "CAST({} AS VARCHAR)").format(value)


def _encode_batch(batch: pa.RecordBatch) -> memoryview:
    """Encode Arrow rows in COPY's binary format."""
    pieces: list[Piece] = [np.full(len(batch), batch.num_columns, ">i2")]
    for column in batch.columns:
        pieces += _encode_field(column)
    joined: list[pa.Array] = []
    for fixed_width, group in groupby(pieces, lambda piece: isinstance(piece, np.ndarray)):
        run = list(group)
        if fixed_width:  # interleaving them in NumPy is far faster than joining them row by row
            run = [_to_binary_array(np.rec.fromarrays([piece.view(f"V{piece.itemsize}") for piece in run]))]
        joined += run
    if len(joined) > 1:
        joined = [pc.binary_join_element_wise(*joined, b"", null_handling="replace")]
    _, offsets, data = joined[0].buffers()
    return memoryview(data).cast("B")[: np.frombuffer(offsets, np.int32)[len(batch)]]


def _encode_field(column: pa.Array) -> list[Piece]:
    """Encode one column as the pieces that hold each value's length and bytes."""
    size = len(column)
    if column.null_count == size:
        return [np.full(size, -1, ">i4")]
    if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
        field = column.cast(pa.binary())
    else:
        filled = column.fill_null(0) if column.null_count else column
        numbers = _encode_decimals(filled) if pa.types.is_decimal(column.type) else filled.to_numpy()
        field = _to_binary_array(numbers.astype(numbers.dtype.newbyteorder(">")))
        field = pc.if_else(column.is_valid(), field, None) if column.null_count else field
    lengths = np.array(pc.binary_length(field).fill_null(-1), ">i4")
    if lengths[0] <= 0 or (lengths != lengths[0]).any():
        return [lengths, field]
    _, offsets, data = field.buffers()
    start = np.frombuffer(offsets, np.int32)[field.offset]
    return [lengths, np.frombuffer(data, f"V{lengths[0]}", size, start)]


def _encode_decimals(column: pa.Array) -> np.ndarray:
    """Encode decimals in PostgreSQL's NUMERIC format.

    Each value is its number of base-10,000 digits, the first digit's weight, the sign, the scale, and then
    the digits.
    """
    scale = column.type.scale
    whole, fraction = (-(-places // 4) for places in (column.type.precision - scale, scale))
    unscaled, count = column.view(pa.decimal128(38, 0)), whole + fraction
    words = np.empty((len(column), 4 + count), ">i2")
    words[:, :4] = count, whole - 1, 0, scale
    words[:, 2] = (pc.sign(unscaled).to_numpy() < 0) * 0x4000
    if count <= 4:  # it fits a 64-bit integer
        remainder = np.abs(unscaled.cast(pa.int64()).to_numpy()) * 10 ** (4 * fraction - scale)
        for place in reversed(range(count)):
            remainder, words[:, 4 + place] = np.divmod(remainder, 10_000)
        return words
    text = pc.ascii_lpad(pc.abs(unscaled).cast(pa.string()), 4 * whole + scale, "0")
    text = pc.ascii_rpad(text, 4 * count, "0")
    digits = np.frombuffer(text.buffers()[2], np.uint8, len(text) * count * 4).reshape(-1, count, 4)
    words[:, 4:] = (digits - ord("0")) @ np.array([1000, 100, 10, 1], np.int16)
    return words


def _to_binary_array(rows: np.ndarray) -> pa.Array:
    """View a NumPy array as an Arrow array with one binary value for each row."""
    width = rows.nbytes // len(rows)
    offsets = np.arange(0, rows.nbytes + 1, width, dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), len(rows), [None, pa.py_buffer(offsets), pa.py_buffer(rows)])
