"""A result into Arrow through COPY, which the server may run on several cores, and with no Python values."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from selectors import EVENT_READ, DefaultSelector

import pyarrow as pa
from psycopg import errors, pq
from pyarrow import csv

from entrepot.engines.postgres.connection import Connection

_BYTES_AT_A_TIME = 2_000_000


@contextmanager
def copy_out(connection: Connection, select: str, schema: pa.Schema) -> Iterator[pa.RecordBatchReader]:
    """Read it to its end. A failure cuts it short, and is raised on leaving: DuckDB would garble it."""
    given = [f"c{number}" for number in range(len(schema))]
    sent = dict(map(_sent, given, schema.types))
    rows = f"SELECT {', '.join(sent)} FROM ({select}) AS s ({', '.join(given)})"
    parsing = csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    values = csv.ConvertOptions(
        column_types=dict(zip(given, sent.values(), strict=True)),
        null_values=[""],
        true_values=["t"],
        false_values=["f"],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
    )
    failures: list[BaseException] = []

    def batches(chunks: Iterator[bytearray]) -> Iterator[pa.RecordBatch]:
        try:
            for chunk in chunks:
                reading = csv.ReadOptions(column_names=given, block_size=len(chunk), use_threads=False)
                table = csv.read_csv(pa.py_buffer(chunk), reading, parsing, values)
                yield from table.rename_columns(schema.names).cast(schema).to_batches()
        except (Exception, KeyboardInterrupt) as failure:
            failures.append(failure)

    statement = f"COPY ({rows}) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"  # or Arrow would drop a leading U+FEFF
    with connection.cursor() as cursor, ExitStack() as copying:
        chunks = _chunks(connection.pgconn)
        try:
            copying.enter_context(cursor.copy(statement.encode()))
        except KeyboardInterrupt:  # psycopg has cancelled it, but leaves its output in the way of a rollback
            with suppress(errors.Error):
                deque(chunks, maxlen=0)
            raise
        first = list(islice(chunks, 1))  # the long wait, in the thread that Ctrl-C reaches
        yield pa.RecordBatchReader.from_batches(schema, batches(chain(first, chunks)))
        if failures:
            raise failures[0]


def _sent(column: str, kind: pa.DataType) -> tuple[str, pa.DataType]:
    """Times go as numbers: Arrow reads no year before 1 or after 9999, nor a zone's offset in seconds."""
    if pa.types.is_timestamp(kind):
        return f"CAST(extract(epoch FROM {column}) * 1000000 AS BIGINT)", pa.int64()
    if pa.types.is_date(kind):
        return f"{column} - DATE '1970-01-01'", pa.int32()
    return column, kind


def _chunks(link: pq.abc.PGconn) -> Iterator[bytearray]:
    """Of whole rows. psycopg's own reader costs three times as much for each."""
    chunk = bytearray()
    with DefaultSelector() as waiting:
        waiting.register(link.socket, EVENT_READ)
        while (row := link.get_copy_data(1))[0] >= 0:
            if not row[0]:
                waiting.select()
                link.consume_input()
            chunk += row[1]
            if len(chunk) > _BYTES_AT_A_TIME:
                yield chunk
                chunk = bytearray()
    for result in list(iter(link.get_result, None)):
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
    if chunk:
        yield chunk
