"""Header detection: where the table starts among a file's first rows, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from entrepot.extract.files import limits
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.table_shape import count_spellings
from entrepot.project.file_settings import FileSettings

HEADER_SEARCH_ROWS = 100  # the header must be within this many rows
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")
_PLACEHOLDER = re.compile(r"Column\d+")  # what Excel's import puts above a whole file
_EMPTY, _NUMBER = (False, False), (True, False)

Shape = tuple[bool, bool]  # whether a cell has digits, and whether it has letters


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """A table's column names, and the row at which its records start."""

    names: list[str]  # "" for an unnamed column; empty columns on the right are omitted
    start: int  # the index of the first record
    score: int  # how many declared columns the header matches
    refusal: str | None = None  # why the file cannot be read with this layout


def find_layout(rows: Sequence[Row], settings: FileSettings, expected: DeclaredColumns) -> Layout:
    """Find the header and the first record among `rows`, the file's first non-empty rows."""
    first = sum(row.line <= (settings.skip_rows or 0) for row in rows)
    height = settings.header_height
    if height == 0:
        return _layout_without_header(rows, first, settings, expected)
    tops = range(
        first, min(len(rows) - height + 1, first + (HEADER_SEARCH_ROWS if settings.skip_rows is None else 1))
    )
    if not tops:
        return Layout([], 0, -1, "It ends before its header. Check skip_rows and header_rows.")
    top = _find_header_by_names(rows, tops, height, expected) if expected.columns else None
    if top is None:
        top = _find_header_by_shape(rows, tops, height)
    start = top + height
    extra_names = iter(settings.unnamed)
    names = [
        name if name.strip() else next(extra_names, "") for name in _header_names(rows[top:start], expected)
    ]
    names += extra_names
    usual_width = _median([_width(row.cells) for row in rows[start:]])
    names = names[: max(_width(names), usual_width, expected.last_position)]
    key = [n for n, name in enumerate(names) if expected.column(name) in expected.key]
    score = len(expected.columns_among(names))
    refusal = _check_rows_above_header(rows[first:top], rows[top], rows[start:], key) if score else None
    return Layout(names, start, score, refusal)


def _layout_without_header(
    rows: Sequence[Row], first: int, settings: FileSettings, expected: DeclaredColumns
) -> Layout:
    names = list(settings.unnamed or expected.name_fields())
    widths = Counter(_width(row.cells) for row in rows[first:])
    usual = widths.most_common(1)[0][0] if widths else 0
    if not names or (expected.last_position == len(names) and not names[-1] and not settings.unnamed):
        # The last column has a position, so any fields after it are known not to be wanted.
        return Layout(names + [""] * (max(widths, default=1) - len(names)), first, 0)
    if usual > len(names):
        refusal = (
            f"Its rows have {usual} fields, for {len(names)} names. List them all, in order, in unnamed."
        )
        return Layout(names, first, 0, refusal)
    return Layout(names, first, 0)


def _find_header_by_names(
    rows: Sequence[Row], tops: range, height: int, expected: DeclaredColumns
) -> int | None:
    """Return the index of the first header that matches the most declared columns, or None."""

    def score(top: int) -> int:
        return len(expected.columns_among(_header_names(rows[top : top + height], expected)))

    best, best_score = None, 0
    for top in tops:
        if (found := score(top)) > best_score:
            best, best_score = top, found
        if best_score == len(set(expected.columns.values())):
            break
    # Skip a title above a multi-row header, or the header's last row would be read as a record.
    while best is not None and height > 1 and best + 1 in tops and _width(rows[best].cells) == 1:
        last = rows[best + height].cells
        numeric = [
            n for n, shapes in enumerate(_column_shapes(rows[best + height + 1 :])) if _NUMBER in shapes
        ]
        if score(best + 1) < best_score or not numeric or not all(_cell_shape(last, n)[1] for n in numeric):
            break
        best += 1
    return best


def _find_header_by_shape(rows: Sequence[Row], tops: range, height: int) -> int:
    """Return the index of the first row that has about as many filled cells as the records.

    This is the fallback when no declared column is found.
    """
    filled = [_count_filled(row.cells) for row in rows]
    usual = _median(filled[len(filled) // 3 :])
    wide = [n for n, count in enumerate(filled) if count >= 3 * usual]
    if len(wide) > 2 and wide[-1] - wide[0] < len(wide):  # a short table below a long preamble
        usual = _median([filled[n] for n in wide])
    if (
        len(tops) > 1
        and filled[tops[1]] <= usual / 2
        and all(map(_PLACEHOLDER.fullmatch, rows[tops[0]].cells))
    ):
        tops = tops[1:]
    top = next((n for n in tops if filled[n] > usual / 2 and _width(rows[n].cells) >= usual), tops[0])
    # A row of group names or column numbers may precede the header, which has more distinct values.
    while height == 1 and top + 2 < len(rows) and top + 1 in tops:
        this, below = ({cell.strip() for cell in row.cells} - {""} for row in rows[top : top + 2])
        grouping = len(this) < filled[top] / 2
        shapes = _column_shapes(rows[top + 2 :])
        like_a_record = _record_similarity(rows[top + 1].cells, shapes) > 0.4
        # So may a line of metadata. It has figures of its own, where the header has words above all figures.
        numeric = [n for n, seen in enumerate(shapes) if seen - {_EMPTY} == {_NUMBER}]
        names_figures = len(numeric) > 1 and all(_cell_shape(rows[top + 1].cells, n)[1] for n in numeric)
        has_figures = any(_cell_shape(rows[top].cells, n) == _NUMBER for n in range(len(rows[top].cells)))
        like_a_record &= not (names_figures and has_figures)
        if len(below) <= len(this) or (like_a_record and not grouping):
            break
        top += 1
    return top


def _header_names(header: Sequence[Row], expected: DeclaredColumns) -> list[str]:
    """Return the column names from a header of one or more rows.

    A name joins all the header cells above its column, or only some of them if those match a declared column.
    """
    if len(header) == 1:
        return header[0].cells
    names = []
    above = [""] * len(header)
    for position in range(min(max(len(row.cells) for row in header), limits.COLUMNS + 1)):
        cells = [" ".join("".join(row.cells[position : position + 1]).split()) for row in header]
        first_filled = next((level for level, cell in enumerate(cells) if cell), 0)
        above = (
            above[:first_filled] + cells[first_filled:]
        )  # a group's name is written only over its first column
        stack = [cell for cell in above if cell]
        spans = ((a, a + n) for n in range(len(stack), 0, -1) for a in range(len(stack) - n, -1, -1))
        names.append(next(filter(expected.column, (" ".join(stack[a:b]) for a, b in spans)), " ".join(stack)))
    return names


def _check_rows_above_header(
    above: Sequence[Row], header: Row, records: Sequence[Row], key: list[int]
) -> str | None:
    """Return an error message if a row above the header looks like a record.

    Sorting a file can move its header down. The records above it must not be skipped as if they were a title.
    """
    if not above:
        return None
    separated = above[-1].line + 1 + sum(cell.count("\n") for cell in above[-1].cells) < header.line
    width, shapes = _width(header.cells), _column_shapes(records)
    for line, cells in above:
        # A pair such as `Exported,Monday` is a title if a blank line separates it from the header.
        minimum = max(2 if separated else 1, width / 2)
        full = _count_filled(cells) > minimum and _width(cells) <= width <= len(cells)
        keyed = all(_count_filled(cells[n : n + 1]) for n in key)
        if full and keyed and (not records or _record_similarity(cells, shapes) == 1):
            return (
                f"Line {line} looks like a record, but stands above the header on line {header.line}. "
                f"Move the header up; or, if it is a title, set skip_rows = {header.line - 1}."
            )
    return None


def _record_similarity(cells: list[str], shapes: list[set[Shape]]) -> float:
    """Return the share of a row's filled cells that have the same shape as some value in their column."""
    pairs = [
        (_cell_shape(cells, n), seen) for n, seen in enumerate(shapes) if _cell_shape(cells, n) != _EMPTY
    ]
    return sum(shape in seen or seen == {_EMPTY} for shape, seen in pairs) / max(1, len(pairs))


def _column_shapes(records: Sequence[Row]) -> list[set[Shape]]:
    columns = zip_longest(*(record.cells for record in records), fillvalue="")
    return [{_cell_shape([cell], 0) for cell in count_spellings(cells)} for cells in columns]


def _cell_shape(cells: list[str], position: int) -> Shape:
    cell = cells[position][:200] if position < len(cells) else ""
    return bool(_DIGIT.search(cell)), bool(_LETTER.search(cell))


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))


def _width(cells: Sequence[str]) -> int:
    """Return the number of cells up to and including the last one that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def _median(counts: list[int]) -> int:
    return sorted(counts)[(len(counts) - 1) // 2] if counts else 0
