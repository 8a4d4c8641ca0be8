"""The reader for one sheet of an xlsx, xls or ods workbook."""

import zipfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from typing import Any, BinaryIO, NamedTuple

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import Rows
from entrepot.extract.files import limits
from entrepot.extract.files.cells import ValueKinds, format_value
from entrepot.extract.files.chunks import rows_from_columns
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.formulas import find_uncalculated_rows
from entrepot.extract.files.layout import HEADER_SEARCH_ROWS, Layout, Row, find_layout
from entrepot.project.file_settings import FileSettings
from entrepot.project.settings import suggest_choice

Cells = tuple[int, list[Any]]  # a row's number, and its values


class _Sheet(NamedTuple):
    name: str
    layout: Layout
    records: Iterator[Cells]
    width: int
    header: int  # the number of the last row above the records


def read_workbook(
    stream: BinaryIO,
    settings: FileSettings,
    expected: DeclaredColumns,
    kinds: ValueKinds,
    table_sheets: list[str],
) -> Iterator[Rows]:
    """Choose a sheet and read it as chunks of text rows.

    The name of each sheet that could have been chosen is appended to `table_sheets`.
    """
    if package := zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None:
        _check_size(package)
    stream.seek(0)
    try:
        with CalamineWorkbook.from_filelike(stream) as workbook:
            sheet = _choose_sheet(workbook, settings, expected, table_sheets)
    except PasswordError:
        raise UnreadableDelivery("The workbook has a password. Have it saved without one.") from None
    except BaseException as error:  # a Rust panic does not derive from Exception
        if not isinstance(error, CalamineError) and type(error).__name__ != "PanicException":
            raise
        if "limit" in str(error).lower():
            raise UnreadableDelivery(
                "A sheet spans more than the limit of 100 million cells. Delete any stray cell far away."
            ) from None
        raise UnreadableDelivery(
            "It is damaged, or not an xlsx, xls or ods workbook. Have it saved and sent again."
        ) from None
    uncalculated = find_uncalculated_rows(package, sheet.name) if package else set()
    if sheet.layout.refusal:
        raise UnreadableDelivery(sheet.layout.refusal)
    names = sheet.layout.names
    size = max(1, limits.CHUNK_CELLS // sheet.width)
    limits.check_columns(len(names))
    records = (
        _require_calculated(sheet, uncalculated, settings.footer_rows or 0) if uncalculated else sheet.records
    )
    chunk = list(islice(records, size))
    if not chunk:
        yield rows_from_columns(names, [], [])
    while chunk:
        columns = list(zip(*(cells for _, cells in chunk), strict=True))[: len(names)]
        columns += [(None,) * len(chunk)] * (len(names) - len(columns))
        for name, column in zip(names, columns, strict=True):
            kinds.observe(name, column, set(map(type, column)))
        yield rows_from_columns(
            names, [list(map(_format_cell, column)) for column in columns], [line for line, _ in chunk]
        )
        chunk = list(islice(records, size))


def _require_calculated(sheet: _Sheet, uncalculated: set[int], footer_rows: int) -> Iterator[Cells]:
    """Return the sheet's records, or raise `UnreadableDelivery` if one has an uncalculated formula.

    Such formulas are harmless above the table and in its footer.
    """
    records = list(sheet.records)
    end = records[-footer_rows][0] if 0 < footer_rows <= len(records) else float("inf")
    if line := min((row for row in uncalculated if sheet.header < row < end), default=None):
        raise UnreadableDelivery(
            f"Row {line} has a formula that was never calculated. Open and save the workbook in a "
            "spreadsheet program, or have it sent with values. If the row is a total, set footer_rows."
        )
    return iter(records)


def _choose_sheet(
    workbook: CalamineWorkbook, settings: FileSettings, expected: DeclaredColumns, table_sheets: list[str]
) -> _Sheet:
    """Return the sheet that the settings name, or else the visible one with the most declared columns."""
    sheets = [metadata for metadata in workbook.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet]
    names, wanted = [metadata.name for metadata in sheets], settings.sheet
    if wanted is None:
        candidates = [metadata.name for metadata in sheets if metadata.visible == SheetVisibleEnum.Visible]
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
            best = sheet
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
    workbook: CalamineWorkbook, name: str, settings: FileSettings, expected: DeclaredColumns
) -> _Sheet | None:
    """Open a sheet and detect its layout. Return None if it is empty."""
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if not sheet.start or not sheet.end:
        return None
    rows = enumerate(sheet.iter_rows(preserve_errors=True, empty_as_none=True), start=1)
    filled = (row for row in rows if row[1].count(None) < len(row[1]) and any(map(_is_filled, row[1])))
    head = list(islice(filled, (settings.skip_rows or 0) + 2 * HEADER_SEARCH_ROWS))
    if not head:
        return None
    layout = find_layout(
        [Row(n, [_format_cell(c) or "" for c in cells]) for n, cells in head], settings, expected
    )
    header = head[layout.start - 1][0] if layout.start else settings.skip_rows or 0
    return _Sheet(name, layout, chain(head[layout.start :], filled), sheet.width, header)


def _is_filled(cell: Any) -> bool:
    return cell is not None and (type(cell) is not str or bool(cell.strip()))


def _format_cell(cell: Any) -> str | None:
    if cell is None or type(cell) is str:
        return cell
    if type(cell) is float:
        return _format_number(cell)
    return cell.value if isinstance(cell, CellError) else format_value(cell)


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


def _check_size(package: zipfile.ZipFile) -> None:
    parts = package.infolist()
    unpacked = sum(part.file_size for part in parts)
    if unpacked > limits.WORKBOOK:
        raise UnreadableDelivery(
            f"The workbook unpacks to more than the limit of {limits.WORKBOOK // limits.MIB:,} MiB. "
            "Have it sent as CSV."
        )
    limits.check_compression_ratio(sum(part.compress_size for part in parts), unpacked)
