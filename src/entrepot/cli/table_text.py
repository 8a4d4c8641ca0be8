"""A table as CSV or JSON, formatted a column at a time in Arrow.

Each shortcut gives null for a value that it cannot spell exactly as `value_text` does, which then spells it.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.cli.value_text import format_csv, format_json, to_python

_TEXT = pa.large_string()
_CHUNK_BYTES = 2 << 20
_THREADS = 3
_DAY = 86_400_000_000  # in microseconds
_YEARS_1_TO_9999 = (-719_162 * _DAY, 2_932_897 * _DAY)
_YEARS_1973_TO_2036 = (1_096 * _DAY, 24_472 * _DAY)  # in which Arrow and Python agree on every zone


def csv_pieces(table: pa.Table) -> Iterator[str]:
    """Yield the table as CSV with a header, some rows at a time."""
    yield (",".join(map(format_csv, table.column_names)) or '""') + "\n"
    yield from _format_chunks(table, _format_csv_rows)


def json_pieces(table: pa.Table) -> Iterator[str]:
    """Yield the table as a JSON list with an object on each line, some rows at a time."""
    yield "["
    for number, objects in enumerate(_format_chunks(table, _format_json_objects)):
        yield from (",\n " * bool(number), objects)
    yield "]\n"


def _format_chunks(table: pa.Table, format_chunk: Callable[[pa.RecordBatch], str]) -> Iterator[str]:
    """Yield the text of each chunk in turn, while other threads format the next few."""
    rows = _CHUNK_BYTES * table.num_rows // max(table.nbytes, table.num_rows, 1)
    chunks = (chunk for chunk in table.to_batches(min(max(rows, 2048), 50_000)) if chunk.num_rows)
    with ThreadPoolExecutor(_THREADS) as pool:
        ahead = deque(pool.submit(format_chunk, chunk) for chunk in islice(chunks, _THREADS))
        while ahead:
            ahead.extend(pool.submit(format_chunk, chunk) for chunk in islice(chunks, 1))
            yield ahead.popleft().result()


def _format_csv_rows(chunk: pa.RecordBatch) -> str:
    fields = [_format_column(column, as_json=False) for column in chunk.columns]
    if len(fields) == 1:  # an empty line would be no row
        fields = [pc.if_else(pc.equal(fields[0], _text("")), _text('""'), fields[0])]
    return _concatenate(pc.binary_join_element_wise(*fields, _text(",")), "\n") + "\n"


def _format_json_objects(chunk: pa.RecordBatch) -> str:
    labels = [f"{', ' if n else '{'}{format_json(name)}: " for n, name in enumerate(chunk.schema.names)]
    values = [_format_column(column, as_json=True) for column in chunk.columns]
    objects = _join(*(part for pair in zip(labels, values, strict=True) for part in pair), "}")
    return _concatenate(objects, ",\n ")


def _format_column(column: pa.Array, as_json: bool) -> pa.Array:
    kind, texts = column.type, pa.nulls(len(column), _TEXT)
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        texts = (_quote_for_json if as_json else _quote_for_csv)(column.cast(_TEXT))
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        texts = column.cast(_TEXT)
    elif pa.types.is_decimal(kind) or pa.types.is_float64(kind):
        texts = _format_numbers(column)
    elif pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and kind.unit == "us"):
        texts = _format_dates(column) if pa.types.is_date32(kind) else _format_timestamps(column)
        texts = _join('"', texts, '"') if as_json else texts
    format_value = format_json if as_json else format_csv
    if texts.null_count > column.null_count:
        left = pc.and_(texts.is_null(), column.is_valid())
        values = to_python(column if texts.null_count == len(column) else column.filter(left))
        spelt = pa.array(list(map(format_value, values)), _TEXT)
        texts = spelt if len(spelt) == len(column) else pc.replace_with_mask(texts, left, spelt)
    return texts.fill_null(_text(format_value(None))) if texts.null_count else texts


def _quote_for_csv(texts: pa.Array) -> pa.Array:
    content = _bytes_of(texts)
    if not (present := [sign for sign in ',"\r\n' if sign.encode() in content]):
        return texts
    quoted = _join('"', pc.replace_substring(texts, '"', '""') if '"' in present else texts, '"')
    return pc.if_else(pc.match_substring_regex(texts, f"[{''.join(present)}]"), quoted, texts)


def _quote_for_json(texts: pa.Array) -> pa.Array:
    content = _bytes_of(texts)
    for sign in map(chr, [ord("\\"), ord('"'), *range(0x20)]):
        if sign.encode() in content:
            texts = pc.replace_substring(texts, sign, format_json(sign)[1:-1])
    return _join('"', texts, '"')


def _format_numbers(numbers: pa.Array) -> pa.Array:
    texts = numbers.cast(_TEXT)
    if pa.types.is_decimal(numbers.type):
        return _keep(texts, pc.invert(pc.match_substring(texts, "E"))) if b"E" in _bytes_of(texts) else texts
    size = pc.abs(numbers)
    has_no_exponent = pc.or_(pc.and_(pc.greater_equal(size, 1e-4), pc.less(size, 1e9)), pc.equal(size, 0.0))
    return _keep(pc.if_else(pc.equal(numbers, pc.floor(numbers)), _join(texts, ".0"), texts), has_no_exponent)


def _format_dates(dates: pa.Array) -> pa.Array:
    first, end = (limit // _DAY for limit in _YEARS_1_TO_9999)
    return _keep_between(dates, dates.view(pa.int32()), first, end).cast(_TEXT)


def _format_timestamps(times: pa.Array) -> pa.Array:
    zone = times.type.tz
    has_rules = zone not in (None, "UTC", "Etc/UTC")
    span = _YEARS_1973_TO_2036 if has_rules else _YEARS_1_TO_9999
    times = _keep_between(times, times.view(pa.int64()), *span)
    try:
        wall = pc.local_timestamp(times) if has_rules else times.view(pa.timestamp("us"))
    except pa.ArrowInvalid:  # the system has no table of zones
        return pa.nulls(len(times), _TEXT)
    seconds = wall.cast(pa.timestamp("s"), safe=False)
    is_whole = pc.equal(seconds.cast(wall.type), wall)
    texts = seconds.cast(_TEXT)
    if is_whole.false_count:
        texts = pc.if_else(is_whole, texts, wall.cast(_TEXT))
    texts = pc.binary_replace_slice(texts, 10, 11, "T")
    if not zone:
        return texts
    offsets = pc.subtract(wall.view(pa.int64()), times.view(pa.int64())).dictionary_encode()
    spelt = pa.array([_format_offset(offset) for offset in offsets.dictionary.to_pylist()], _TEXT)
    return _join(texts, spelt.take(offsets.indices))


def _format_offset(microseconds: int) -> str:
    return datetime(2000, 1, 1, tzinfo=timezone(timedelta(microseconds=microseconds))).isoformat()[19:]


def _keep_between(values: pa.Array, counts: pa.Array, first: int, end: int) -> pa.Array:
    return _keep(values, pc.and_(pc.greater_equal(counts, first), pc.less(counts, end)))


def _keep(values: pa.Array, mask: pa.Array) -> pa.Array:
    """Return the values, with null where the mask is false."""
    return pc.if_else(mask, values, pa.scalar(None, values.type)) if mask.false_count else values


def _bytes_of(texts: pa.Array) -> bytes:
    """Return the bytes of all the texts, in which one search is far quicker than a search in each."""
    _, offsets, content = texts.buffers()
    edges = memoryview(offsets).cast("B").cast("q")
    return bytes(content[edges[texts.offset] : edges[texts.offset + len(texts)]]) if content else b""


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _join(*parts: pa.Array | str) -> pa.Array:
    """Return each row's parts as one text, which is null if any part is."""
    return pc.binary_join_element_wise(*(_text(p) if isinstance(p, str) else p for p in parts), _text(""))


def _concatenate(texts: pa.Array, separator: str) -> str:
    as_one_list = pa.LargeListArray.from_arrays([0, len(texts)], texts)
    return str(pc.binary_join(as_one_list, _text(separator))[0].as_py())
