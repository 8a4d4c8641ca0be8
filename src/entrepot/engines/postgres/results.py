"""Conversion of PostgreSQL results to Arrow, with the same types that DuckDB gives."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.types.string import TextLoader

ROWS_AT_A_TIME = 20_000
_DIGITS = 38
_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "interval": pa.duration("us"),
    "bytea": pa.binary(),
}


class Result:
    """The rows of an executed cursor. A type that Arrow lacks is read as text."""

    def __init__(self, cursor: psycopg.Cursor[Any], zone: str) -> None:
        self.cursor, self.columns = cursor, cursor.description or []
        known = _TYPES | {"timestamptz": pa.timestamp("us", zone)}
        self.types: list[pa.DataType | None] = []  # None for a numeric whose scale depends on its values
        for column in self.columns:
            name = column.type_display.partition("(")[0] if "[" not in column.type_display else "array"
            if name == "numeric":
                fits = column.precision and 0 <= (column.scale or 0) <= column.precision <= _DIGITS
                self.types.append(pa.decimal128(column.precision, column.scale) if fits else None)
            else:
                self.types.append(known.get(name, pa.string()))
                if name not in known:
                    cursor.adapters.register_loader(column.type_code, TextLoader)

    def schema(self, scales: Mapping[int, int | None]) -> pa.Schema:
        """Return the Arrow schema. `scales` has the scale of each numeric of unknown type, by position."""
        return pa.schema(
            (column.name, kind or pa.decimal128(_DIGITS, scales[number] or 0))
            for number, (column, kind) in enumerate(zip(self.columns, self.types, strict=True))
        )

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        while rows := self.cursor.fetchmany(ROWS_AT_A_TIME):
            yield pa.RecordBatch.from_arrays(
                list(map(pa.array, zip(*rows, strict=True), schema.types)), schema=schema
            )

    def table(self) -> pa.Table:
        chunks: list[list[Any]] = [[] for _ in self.columns]
        while rows := self.cursor.fetchmany(ROWS_AT_A_TIME):
            for chunk, kind, values in zip(chunks, self.types, zip(*rows, strict=True), strict=True):
                chunk.extend([pa.array(values, kind)] if kind else values)
        columns = [
            pa.chunked_array(chunk, kind) if kind else _to_number_array(chunk)
            for chunk, kind in zip(chunks, self.types, strict=True)
        ]
        return pa.table(columns, names=[column.name for column in self.columns])


def _to_number_array(values: Sequence[Any]) -> pa.Array:
    """Convert numerics to an array of decimals, or of floats if they do not fit one."""
    try:
        return pa.array(values, pa.decimal128(_DIGITS, getattr(pa.array(values).type, "scale", 0)))
    except (pa.ArrowException, TypeError):  # infinite, or longer than any decimal
        return pa.array([None if value is None else float(value) for value in values], pa.float64())
