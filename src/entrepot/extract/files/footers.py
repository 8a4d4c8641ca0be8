"""Detection of notes, totals and further tables below a table, so that they are not loaded as records."""

import re
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import PROBLEM, Rows
from entrepot.extract.files.chunks import concat_chunks
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.headers import normalise_header

_ROWS_INSPECTED = 20
_MAX_SEARCH_WORDS = 16
_TOTAL = re.compile(
    r"(grand|sub|sous)?(totals?|totaux|totale?s?|totaal|totalt|sum|summe|somme|suma|summa|razem|celkem|ialt)"
    r"(general|generale|geral)?|(ins)?gesamt(summe|ergebnis)?|eindtotaal|итого|合計|合计"
)
_BALANCE = re.compile(r"solde|saldo|balance|(end|schluss|eind)saldo|kontostand")
_SUBTOTAL = r"(?i)^ *(sub.?tota(a?l|le)|sous.?total|zwischensumme)\b"
_FIGURE = re.compile(r"\W*(\w{3} )?\d[\d\W]*(\w{3})?")

Cells = Sequence[str]


def strip_footer(
    chunks: Iterable[Rows], footer_rows: int | None, expected: DeclaredColumns
) -> Iterator[Rows]:
    """Drop the last `footer_rows` rows. If that is None, mark rows that look like a footer as malformed."""
    buffered: list[Rows] = []
    for chunk in chunks:
        _reject_second_header(chunk)
        buffered.append(chunk if footer_rows == 0 else _mark_subtotals(chunk))
        while sum(len(later.lines) for later in buffered[1:]) > (footer_rows or _ROWS_INSPECTED):
            yield buffered.pop(0)
    last = concat_chunks(buffered)
    if footer_rows is None:
        yield _mark_footer(last, keyed=bool(expected.key))
        return
    kept = len(last.lines) - footer_rows
    if kept < 0:
        raise UnreadableDelivery(f"It has fewer rows than footer_rows = {footer_rows}. It may be cut off.")
    marks = {name: mark[:kept] for name, mark in last.marks.items() if mark[:kept].null_count < kept}
    yield Rows(last.values.slice(0, kept), last.lines[:kept], marks)


def _mark_footer(chunk: Rows, keyed: bool) -> Rows:
    """Mark the last rows of the final chunk as malformed, if they look like notes or totals."""
    size = len(chunk.lines)
    start = max(0, size - _ROWS_INSPECTED)
    rows = _trimmed_cells(chunk.values.slice(start))
    filled = [list(filter(None, row)) for row in rows]
    totals = [_is_total(row, rows[:n], keyed) for n, row in enumerate(rows)]
    lines = chunk.lines[start:].to_pylist()
    problems = chunk.marks[PROBLEM][start:].to_pylist() if PROBLEM in chunk.marks else [None] * len(rows)
    top = len(rows)
    while top > 1 and chunk.values.num_columns > 1:
        if not (problems[top - 1] or totals[top - 1] or len(filled[top - 1]) == 1):
            break
        top -= 1
    footer = None  # the index of its first row
    for n in range(top, len(rows)):
        after_blank_line = lines[n] - lines[n - 1] > 1 + sum(cell.count("\n") for cell in filled[n - 1])
        prose = len("".join(filled[n]).split()) > 2 > len(rows[top - 1][0].split())
        alone = len(filled[n]) == 1 and (after_blank_line or prose or problems[n])
        if footer is None and (alone or totals[n]):
            footer = n
    if footer is None:
        return chunk
    advice = (
        f"looks like a footer or a total; set footer_rows = {len(rows) - footer} to leave it out, "
        "or footer_rows = 0 if it is a record"
    )
    problems[footer:] = [
        f"{problem.partition(';')[0]}, and {advice}" if problem else f"the row {advice}"
        for problem in problems[footer:]
    ]
    earlier = chunk.marks[PROBLEM][:start] if PROBLEM in chunk.marks else pa.nulls(start, pa.string())
    marks = {**chunk.marks, PROBLEM: pa.concat_arrays([earlier, pa.array(problems, pa.string())])}
    return Rows(chunk.values, chunk.lines, marks)


def _is_total(row: Cells, above: Sequence[Cells], keyed: bool) -> bool:
    """True if a row looks like a total.

    Figures after a plain `Total` are enough. A row with another label, or with none, must also have empty
    cells where the records above have values.
    """
    filled = list(filter(None, row))
    labels = [cell for cell in filled if not _FIGURE.fullmatch(cell)]
    if labels[1:] or len(labels) == len(filled) or any(len(label) > 60 for label in labels):
        return False
    if labels == filled[:1] and _TOTAL.fullmatch(normalise_header(labels[0])):
        return True
    if not labels:  # if the source has a key, a row that lacks it is a row error anyway
        gaps = [n for n, cell in enumerate(row) if not cell and all(other[n] for other in above)]
        return not keyed and len(gaps) > 1 and gaps[0] == 0
    words = map(normalise_header, re.findall(r"\w+", labels[0])[:2])
    sparse = 2 * sum(len(row) - other.count("") > len(filled) for other in above) > len(above)
    return sparse and any(_TOTAL.fullmatch(word) or _BALANCE.fullmatch(word) for word in words)


def _may_start_with(chunk: Rows, words: Sequence[str]) -> bool:
    """Return False if the first column certainly holds none of these words.

    This is a prefilter. Searching the column's bytes for a few words is much faster than matching a regex
    against each value, and searching for single letters is faster still.
    """
    if len(words) > _MAX_SEARCH_WORDS or not all(word.isascii() for word in words):
        return True
    content = chunk.values.column(0).buffers()[2]
    lowered = content.to_pybytes().lower() if content else b""
    needles = (word.lower().encode() for word in words)
    return any(all(letter in lowered for letter in word) and word in lowered for word in needles)


def _mark_subtotals(chunk: Rows) -> Rows:
    """Mark the rows that have a label such as `Subtotal`, followed only by figures, as malformed."""
    if not len(chunk.lines) or not chunk.values.num_columns or not _may_start_with(chunk, ["tota", "summe"]):
        return chunk
    labelled = pc.match_substring_regex(chunk.values.column(0), _SUBTOTAL)
    if not labelled.true_count:
        return chunk
    other_cells = (list(filter(None, row[1:])) for row in _trimmed_cells(chunk.values.filter(labelled)))
    messages = [
        'the row looks like a subtotal; have it left out, or set it aside with on_error = "quarantine"'
        if rest and all(map(_FIGURE.fullmatch, rest))
        else None
        for rest in other_cells
    ]
    if not any(messages):
        return chunk
    none = pa.nulls(len(labelled), pa.string())
    subtotals = pc.replace_with_mask(none, labelled, pa.array(messages, pa.string()))
    problems = pc.coalesce(chunk.marks.get(PROBLEM, none), subtotals)
    return Rows(chunk.values, chunk.lines, {**chunk.marks, PROBLEM: problems})


def _reject_second_header(chunk: Rows) -> None:
    """Raise `UnreadableDelivery` if a row repeats the header in another order or written differently.

    Files that were concatenated may differ in column order. An exact repeat is harmless: staging drops it.
    """
    names = [name.strip() for name in chunk.values.schema.names]
    if len(names) < 2 or not len(chunk.lines) or not _may_start_with(chunk, names):
        return
    any_name = "|".join(rf"\Q{name}\E" for name in names if 0 < len(name) < 100 and "\\" not in name)
    if not any_name or len(any_name) > 10_000:
        return
    values, lines = chunk.values, chunk.lines
    for position in (0, 1):
        named = pc.match_substring_regex(values.column(position), rf"(?i)^[\x{{feff}}\" ]*({any_name}) *\"?$")
        values, lines = values.filter(named), lines.filter(named)
    for line, row in zip(
        lines[:_ROWS_INSPECTED].to_pylist(), _trimmed_cells(values[:_ROWS_INSPECTED]), strict=True
    ):
        cells = [cell.strip('\ufeff"') for cell in row]
        if cells != names and sorted(map(normalise_header, cells)) == sorted(map(normalise_header, names)):
            raise UnreadableDelivery(
                f"Line {line} is a second header, in another order or spelling. "
                "Have each table sent as a file of its own."
            )


def _trimmed_cells(values: pa.RecordBatch) -> list[Cells]:
    columns = ([(cell or "").strip() for cell in column.to_pylist()] for column in values.columns)
    return list(zip(*columns, strict=True))
