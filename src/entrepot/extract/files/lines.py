"""Text as Arrow arrays of lines, so that a reader can work on a block of lines at once."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import Rows
from entrepot.extract.files import limits

_BLOCK = 4 * limits.MIB
BLANK = " \t\x1a"  # old programs end a file with Ctrl-Z


def read_lines(blocks: Iterator[bytes]) -> Iterator[Rows]:
    """Yield UTF-8 text as chunks of one column, with a row for each line. There is at least one chunk."""
    pending, line = b"", 1
    for block in blocks:
        pending += block
        if len(pending) < _BLOCK:
            continue
        end = pending.rfind(b"\n") + 1 or pending.rfind(b"\r", 0, -1) + 1
        if end:
            chunk, pending = _split_lines(pending[:end], line), pending[end:]
            line += len(chunk.lines)
            yield chunk
        if len(pending) > limits.RECORD:
            raise limits.too_long(line)
    yield _split_lines(pending, line)


def _split_lines(data: bytes, first: int) -> Rows:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = split_bytes(data.removesuffix(b"\n")).view(pa.string())[: None if data else 0]
    return Rows(pa.record_batch([lines], [""]), pa.arange(first, first + len(lines)))


def split_bytes(data: bytes) -> pa.Array:
    """Return the pieces of `data` between its line feeds."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int32))
    whole = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
    return pc.split_pattern(whole, "\n").flatten()


def join_lines(lines: pa.Array) -> bytes:
    """Return the lines with a line feed between each two."""
    offsets = pa.arange(0, 2 * len(lines), len(lines)).cast(pa.int32())
    lists = pa.ListArray.from_arrays(offsets, lines.view(pa.binary()))
    return bytes(pc.binary_join(lists, b"\n")[0].as_py())


def is_filled(lines: pa.Array) -> pa.Array:
    """Return a mask of the lines that are not blank."""
    return pc.binary_length(pc.ascii_ltrim(lines, BLANK)).cast(pa.bool_())
