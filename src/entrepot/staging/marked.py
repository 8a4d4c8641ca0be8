"""Export of a delivery as a workbook with its row errors highlighted, to return to its sender.

Every cell is written as text.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import xlsxwriter

from entrepot.errors import UsageError
from entrepot.extract.delivery import TEXT
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.staging.headers import match_headers
from entrepot.staging.raw import RawFile

MOST_ROWS = 1_048_575  # Excel's limit, less the header row
_MAX_CELL_LENGTH = 32_767  # in UTF-16 units
_ERROR_COLUMNS = ("line", "column", "value", "problem", "severity")
_STYLES: dict[str, dict[str, object]] = {
    "plain": {},
    "header": {"bold": True, "bg_color": "#E7E6E6"},
    "error": {"bg_color": "#FFC7CE", "font_color": "#9C0006"},
    "warning": {"bg_color": "#FFEB9C", "font_color": "#7F6000"},
}

RowError = dict[str, Any]
Cells = Sequence[tuple[object, str]]  # each cell's value and style name


def write_marked(raw: RawFile, source: Source, row_errors: pa.Table, path: Path) -> None:
    """Write the marked workbook. If the delivery is too long for one sheet, write only the marked rows."""
    if path.suffix.lower() != ".xlsx" or not path.parent.is_dir():
        raise UsageError(f"Cannot write {path}. Name a file that ends in .xlsx, in a folder that exists.")
    listed = row_errors.select(_ERROR_COLUMNS).sort_by("line").slice(0, MOST_ROWS).to_pylist()
    rows = [[(error[name], "plain") for name in _ERROR_COLUMNS] for error in listed]
    if len(row_errors) > MOST_ROWS:
        rows[-1] = [
            (f"And {len(row_errors) - MOST_ROWS + 1:,} more, which `entrepot errors` lists.", "header")
        ]
    with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        partial = Path(scratch) / path.name
        with xlsxwriter.Workbook(
            partial, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        ) as book:
            styles = {name: book.add_format({"num_format": "@", **style}) for name, style in _STYLES.items()}
            title = "Delivery" if raw.rows <= MOST_ROWS else "Faulty rows"
            headers = [*raw.header.values(), "Delivered on line", "Faults found"]
            _write_sheet(book.add_worksheet(title), styles, headers, _marked_rows(raw, source, listed))
            _write_sheet(
                book.add_worksheet("Faults"), styles, [name.title() for name in _ERROR_COLUMNS], rows
            )
        partial.chmod(0o600)
        partial.replace(path)


def _marked_rows(raw: RawFile, source: Source, row_errors: list[RowError]) -> Iterator[Cells]:
    by_line: dict[int, list[RowError]] = {}
    for error in row_errors:
        by_line.setdefault(error["line"], []).append(error)
    source = source.in_layout(raw.layout)
    declared = dict.fromkeys(source.control_columns, Column()) | source.columns
    positions = {
        name: list(raw.header).index(found)
        for name, found in match_headers(source, raw, declared).found.items()
    }
    for chunk in raw.chunks():
        texts = chunk.marks[TEXT].to_pylist() if TEXT in chunk.marks else [None] * len(chunk.lines)
        columns = [column.to_pylist() for column in chunk.values.columns]
        for line, original, *values in zip(chunk.lines.to_pylist(), texts, *columns, strict=True):
            line_errors = sorted(by_line.get(line, ()), key=lambda error: error["severity"] == "error")
            if not line_errors and raw.rows > MOST_ROWS:
                continue
            styles = ["plain"] * len(values)
            for error in line_errors:  # errors are sorted last, so their style overrides that of warnings
                named = [positions[name] for name in (error["column"] or "").split(", ") if name in positions]
                for position in named if error["column"] else range(len(values)):
                    styles[position] = error["severity"]
            messages = [f"{error['column'] or 'The row:'} {error['problem']}" for error in line_errors]
            messages += [f"It came as: {original}"] if original else []
            message_cell = ("; ".join(messages), line_errors[-1]["severity"] if line_errors else "plain")
            yield [*zip(values, styles, strict=True), (line, "plain"), message_cell]


def _write_sheet(sheet: Any, styles: dict[str, Any], headers: Sequence[str], rows: Iterable[Cells]) -> None:
    sheet.freeze_panes(1, 0)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for position, header in enumerate(headers):
        wide = header in ("Faults found", "Problem")
        sheet.set_column(
            position, position, 80 if wide else min(max(len(header) + 4, 14), 40), styles["plain"]
        )
        _write_cell(sheet, 0, position, header, styles["header"])
    row = 0
    for row, cells in enumerate(rows, start=1):
        for position, (value, style) in enumerate(cells):
            if value not in (None, "") or style != "plain":
                _write_cell(sheet, row, position, "" if value is None else str(value), styles[style])
    sheet.autofilter(0, 0, row, len(headers) - 1)


def _write_cell(sheet: Any, row: int, position: int, value: str, style: Any) -> None:
    if len(value) > _MAX_CELL_LENGTH // 2 and len(units := value.encode("utf-16-le")) > 2 * _MAX_CELL_LENGTH:
        value = units[: 2 * _MAX_CELL_LENGTH - 2].decode("utf-16-le", errors="ignore") + "…"
    if value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would treat it as rich text
        sheet.write_rich_string(row, position, value[0], style, value[1:], style)
    else:
        sheet.write_string(row, position, value, style)
