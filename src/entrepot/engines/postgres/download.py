"""A result into Arrow through COPY, which the server may run on several cores, and with no Python values."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import Queue
from selectors import EVENT_READ, DefaultSelector

import pyarrow as pa
from psycopg import errors, pq
from pyarrow import csv

from entrepot.engines.postgres.connection import Connection

_BYTES_AT_A_TIME = 2_000_000


def copy_out(
    connection: Connection, select: str, schema: pa.Schema, consume: Callable[[pa.RecordBatchReader], str]
) -> str:
    """`take` runs in another thread, so that Ctrl-C and the server's errors never pass through DuckDB.

    If it fails, the rest is still read: cancelling would spoil the transaction.
    """
    aliases = [f"c{number}" for number in range(len(schema))]
    sent = dict(map(_cast_for_wire, aliases, schema.types))
    rows = f"SELECT {', '.join(sent)} FROM ({select}) AS s ({', '.join(aliases)})"
    statement = f"COPY ({rows}) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"  # or Arrow would drop a leading U+FEFF
    types = dict(zip(aliases, sent.values(), strict=True))
    queue: Queue[bytearray | None] = Queue(2)

    def run_consumer() -> str:
        chunks = iter(queue.get, None)
        tables = (_parse_chunk(chunk, types).rename_columns(schema.names).cast(schema) for chunk in chunks)
        try:
            return consume(
                pa.RecordBatchReader.from_batches(schema, (b for t in tables for b in t.to_batches()))
            )
        finally:
            deque(chunks, maxlen=0)  # so that the reader is never kept waiting

    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        stack.callback(queue.put, None)
        consumed, chunks = thread.submit(run_consumer), _read_chunks(connection.pgconn)
        try:
            stack.enter_context(connection.cursor().copy(statement.encode()))
        except KeyboardInterrupt:  # psycopg has cancelled it, but leaves its output in the way of a rollback
            with suppress(errors.Error):
                deque(chunks, maxlen=0)
            raise
        for chunk in chunks:
            queue.put(chunk)
    return consumed.result()


def _parse_chunk(chunk: bytearray, types: dict[str, pa.DataType]) -> pa.Table:
    read_options = csv.ReadOptions(column_names=list(types), block_size=len(chunk), use_threads=False)
    parse_options = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    convert_options = csv.ConvertOptions(
        column_types=types,
        null_values=[""],
        true_values=["t"],
        false_values=["f"],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    return csv.read_csv(pa.py_buffer(chunk), read_options, parse_options, convert_options)


def _cast_for_wire(column: str, kind: pa.DataType) -> tuple[str, pa.DataType]:
    """Times go as numbers: Arrow reads no year before 1 or after 9999, nor a zone's offset in seconds."""
    if pa.types.is_timestamp(kind):
        return f"CAST(extract(epoch FROM {column}) * 1000000 AS BIGINT)", pa.int64()
    if pa.types.is_date(kind):
        return f"{column} - DATE '1970-01-01'", pa.int32()
    return column, kind


def _read_chunks(pgconn: pq.abc.PGconn) -> Iterator[bytearray]:
    """Of whole rows. psycopg's own reader costs three times as much for each."""
    chunk = bytearray()
    with DefaultSelector() as selector:
        selector.register(pgconn.socket, EVENT_READ)
        while (row := pgconn.get_copy_data(1))[0] >= 0:
            if not row[0]:
                selector.select()
                pgconn.consume_input()
            chunk += row[1]
            if len(chunk) > _BYTES_AT_A_TIME:
                yield chunk
                chunk = bytearray()
    for result in list(iter(pgconn.get_result, None)):
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
    if chunk:
        yield chunk
