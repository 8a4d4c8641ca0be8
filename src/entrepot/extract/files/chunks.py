"""Functions that build `Rows` chunks from Python values, and combine them."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from entrepot.extract.delivery import PROBLEM, TEXT, Rows
from entrepot.extract.files import limits

Texts = Sequence[str | bytes | None]


def rows_from_columns(
    names: Sequence[str], columns: Sequence[Texts | pa.Array], lines: Sequence[int]
) -> Rows:
    """Build a chunk from columns of text."""
    # Arrow imports pandas when it first converts Python objects. Avoid that cost for an empty chunk.
    if not lines:
        return Rows(pa.record_batch([pa.nulls(0, pa.string())] * len(names), list(names)), pa.arange(0, 0))
    arrays = [pa.array(column, pa.string()) for column in columns]
    return Rows(pa.record_batch(arrays, list(names)), pa.array(lines, pa.int64()))


def rows_from_cells(names: Sequence[str], rows: Sequence[Texts], lines: Sequence[int]) -> Rows:
    """Build a chunk from rows of text. Each row is truncated or padded with nulls to fit the names."""
    width = len(names)
    padded = (row if len(row) == width else [*row[:width], *[None] * (width - len(row))] for row in rows)
    return rows_from_columns(names, list(zip(*padded, strict=True)), lines)


def mark_problems(rows: Rows, problems: Texts, texts: Texts) -> Rows:
    """Add the `PROBLEM` and `TEXT` marks to a chunk, if any of its rows is malformed."""
    if not any(problems):
        return rows
    marks = {PROBLEM: pa.array(problems, pa.string()), TEXT: pa.array(texts, pa.string())}
    return Rows(rows.values, rows.lines, marks)


def merge_small_chunks(pieces: Iterable[Rows]) -> Iterator[Rows]:
    """Yield pieces that have the same columns as fewer, larger chunks."""
    held: list[Rows] = []
    size = rows = 0
    for piece in pieces:
        held.append(piece)
        size, rows = size + piece.values.nbytes, rows + len(piece.lines)
        if 2 * size > limits.CHUNK_BYTES or 2 * rows > limits.CHUNK_ROWS:
            yield concat_chunks(held)
            held, size, rows = [], 0, 0
    if held:
        yield concat_chunks(held)


def concat_chunks(pieces: list[Rows]) -> Rows:
    """Concatenate chunks that have the same columns."""
    pieces = [piece for piece in pieces if len(piece.lines)] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    marks = {
        mark: pa.concat_arrays([p.marks.get(mark, pa.nulls(len(p.lines), pa.string())) for p in pieces])
        for mark in dict.fromkeys(mark for piece in pieces for mark in piece.marks)
    }
    lines = pa.concat_arrays([piece.lines for piece in pieces])
    return Rows(pa.concat_batches([piece.values for piece in pieces]), lines, marks)
