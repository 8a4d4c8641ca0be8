"""The reader for one sheet of an xlsx, xls or ods workbook."""

from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, NamedTuple

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import Rows
from entrepot.extract.files import limits
from entrepot.extract.files.cells import ValueKinds, format_value
from entrepot.extract.files.chunks import rows_from_columns
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.formulas import find_uncalculated_rows
from entrepot.extract.files.layout import HEADER_SEARCH_ROWS, Layout, Row, find_layout
from entrepot.extract.files.workbook_process import SheetRow, Workbook
from entrepot.project.file_settings import FileSettings
from entrepot.project.settings import suggest_choice


class _Sheet(NamedTuple):
    name: str
    layout: Layout
    records: Iterator[SheetRow]
    width: int
    header: int  # the number of the last row above the records


def read_workbook(
    workbook: Workbook,
    settings: FileSettings,
    expected: DeclaredColumns,
    kinds: ValueKinds,
    table_sheets: list[str],
) -> Iterator[Rows]:
    """Choose a sheet and read it as chunks of text rows.

    The name of each sheet that could have been chosen is appended to `table_sheets`.
    """
    sheet = _choose_sheet(workbook, settings, expected, table_sheets)
    if sheet.layout.refusal:
        raise UnreadableDelivery(sheet.layout.refusal)
    names = sheet.layout.names
    limits.check_columns(len(names))
    records = require_calculated(workbook, sheet.name, sheet.records, sheet.header, settings.footer_rows or 0)
    for chunk in split_rows(records):
        columns = list(zip(*(row.cells for row in chunk), strict=True))[: len(names)]
        columns += [(None,) * len(chunk)] * (len(names) - len(columns))
        for name, column in zip(names, columns, strict=True):
            kinds.observe(name, column, set(map(type, column)))
        yield rows_from_columns(
            names, [list(map(format_cell, column)) for column in columns], [row.line for row in chunk]
        )


def split_rows(rows: Iterable[SheetRow]) -> Iterator[list[SheetRow]]:
    """Yield the rows in lists of limited size. With no rows, yield one empty list."""
    chunk: list[SheetRow] = []
    size = 0
    for row in rows:
        if size > limits.CHUNK_BYTES or len(chunk) * len(row.cells) >= limits.CHUNK_CELLS:
            yield chunk
            chunk, size = [], 0
        chunk.append(row)
        size += row.size
    yield chunk


def require_calculated(
    workbook: Workbook, sheet: str, records: Iterable[SheetRow], header: int, footer_rows: int = 0
) -> Iterator[SheetRow]:
    """Yield a sheet's records, then raise `UnreadableDelivery` if one had an uncalculated formula.

    Such formulas are harmless down to the row `header`, and in the footer.
    """
    uncalculated = find_uncalculated_rows(workbook.package, sheet) if workbook.package else set()
    footer: deque[int] = deque(maxlen=footer_rows)
    for record in records:
        footer.append(record.line)
        yield record
    end = footer[0] if 0 < footer_rows == len(footer) else float("inf")
    if line := min((row for row in uncalculated if header < row < end), default=None):
        raise UnreadableDelivery(
            f"Row {line} has a formula that was never calculated. Open and save the workbook in a "
            "spreadsheet program, or have it sent with values. If the row is a total, set footer_rows."
        )


def _choose_sheet(
    workbook: Workbook, settings: FileSettings, expected: DeclaredColumns, table_sheets: list[str]
) -> _Sheet:
    """Return the sheet that the settings name, or else the visible one with the most declared columns."""
    names, wanted = list(workbook.sheets), settings.sheet
    if wanted is None:
        candidates = [name for name, is_visible in workbook.sheets.items() if is_visible]
    elif isinstance(wanted, int):
        candidates = names[wanted - 1 : wanted]
    else:
        candidates = [name for name in names if name.strip().casefold() == wanted.strip().casefold()][:1]
    if wanted and not candidates:
        raise UnreadableDelivery(f'It has no sheet "{wanted}". {suggest_choice(str(wanted), names)}')
    best: _Sheet | None = None
    scores = {}
    for sheet in filter(None, (_open_sheet(workbook, name, settings, expected) for name in candidates)):
        scores[sheet.name] = sheet.layout.score, expected.columns_among(sheet.layout.names)
        if sum(map(bool, sheet.layout.names)) > 1:
            table_sheets.append(sheet.name)
        if best is None or (sheet.layout.score, sheet.width > 1) > (best.layout.score, best.width > 1):
            if best:
                workbook.close_sheet(best.name)
            best = sheet
        else:
            workbook.close_sheet(sheet.name)
    if best is None:
        raise UnreadableDelivery(
            "Its sheet is empty. Have it sent again with a header, or choose another sheet."
        )
    # Reading January's sheet and ignoring February's would silently lose rows.
    needed = scores[best.name][1] - expected.optional
    matching = [name for name, (_, columns) in scores.items() if needed and columns >= needed]
    if matching[1:]:
        listed = ", ".join(f'"{name}"' for name in matching)
        raise UnreadableDelivery(f'The sheets {listed} all have its columns. Choose one with sheet = "...".')
    return best


def _open_sheet(
    workbook: Workbook, name: str, settings: FileSettings, expected: DeclaredColumns
) -> _Sheet | None:
    """Open a sheet and detect its layout. Return None if it is empty."""
    filled = workbook.read_sheet(name)
    head = list(islice(filled, (settings.skip_rows or 0) + 2 * HEADER_SEARCH_ROWS))
    if not head:
        return None
    layout = find_layout(
        [Row(row.line, [format_cell(c) or "" for c in row.cells]) for row in head], settings, expected
    )
    header = head[layout.start - 1].line if layout.start else settings.skip_rows or 0
    return _Sheet(name, layout, chain(head[layout.start :], filled), len(head[0].cells), header)


def format_cell(cell: Any) -> str | None:
    """Return a cell's value as text."""
    if cell is None or type(cell) is str:
        return cell
    if type(cell) is float:
        return _format_number(cell)
    return format_value(cell)


def _format_number(cell: float) -> str:
    if abs(cell) >= 2**53:  # above this, a float may not hold the digits that were typed
        return repr(cell)
    if cell.is_integer():
        return str(int(cell))
    text = repr(cell)
    # Spreadsheets show 15 digits. If the 15th is zero, any later digits are floating-point noise.
    if len(text) > 16 and abs(cell) < 1e12 and float(f"{cell:.15g}") == float(f"{cell:.14g}"):
        text = f"{cell:.14g}"
    return format(Decimal(text), "f") if "e" in text else text
