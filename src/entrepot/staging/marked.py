"""Export of a delivery as a workbook with its row errors highlighted, to return to its sender.

Every cell is written as text. `extract/files/marked_format.py` describes the workbook.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import xlsxwriter

from entrepot.errors import UsageError
from entrepot.extract.delivery import BY_PATH, LIST, NULLS, TEXT
from entrepot.extract.files import marked_format
from entrepot.extract.files.marked_format import KEPT_MARKS, Original, RowNote, show_value
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.staging.headers import match_headers
from entrepot.staging.raw import RawFile

MOST_ROWS = 1_048_575  # Excel's limit, less the header row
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
            title = marked_format.ROWS_SHEET if raw.rows <= MOST_ROWS else "Faulty rows"
            delivery, faults, notes = map(
                book.add_worksheet, (title, marked_format.FAULTS_SHEET, marked_format.NOTES_SHEET)
            )
            notes.very_hidden()
            source = source.in_layout(raw.layout)
            original, add_note = _describe(raw, source), _start_notes(notes)
            add_note(original.model_dump_json())
            headers = [*raw.header.values(), *marked_format.ADDED_HEADERS]
            _write_sheet(delivery, styles, headers, _marked_rows(raw, source, listed, original, add_note))
            _write_sheet(faults, styles, [name.title() for name in _ERROR_COLUMNS], rows)
        partial.chmod(0o600)
        partial.replace(path)


def _describe(raw: RawFile, source: Source) -> Original:
    """Return what the reader must know of the delivery that the workbook stands for."""
    about, first = raw.about, next(raw.chunks())
    lacks = {
        "has only the faulty rows of a long delivery": raw.rows > MOST_ROWS,
        marked_format.HAS_PSEUDONYMS: about.get("pseudonymised"),
        "lacks the values that have expired": "expired" in about,
    }
    kinds = about.get("columns") or {}
    marks: dict[str, str | None] = {mark: None for mark in (NULLS, BY_PATH) if mark in raw.marks}
    if LIST in raw.marks and raw.rows:
        marks[LIST] = first.marks[LIST][0].as_py()
    return Original(
        source=source.name,
        table=marked_format.describe_table(source) if about.get("delimiter") else None,
        headers=list(raw.header.values()),
        kinds=[kinds.get(header) for header in raw.header.values()],
        delimiter=about.get("delimiter"),
        blank="" if about.get("delimiter") or source.is_fixed_width else None,
        shows_left_out=bool(about.get("delimiter") or about.get("partial_updates")),
        marks=marks,
        refusal=next((reason for reason, applies in lacks.items() if applies), None),
    )


def _start_notes(sheet: Any) -> Callable[[str], None]:
    """Return a function that writes a note on the sheet's next row."""
    rows = count()

    def add_note(note: str) -> None:
        row = next(rows)
        for position, piece in enumerate(marked_format.split_note(note)):
            sheet.write_string(row, position, piece)

    return add_note


def _marked_rows(
    raw: RawFile,
    source: Source,
    row_errors: list[RowError],
    original: Original,
    add_note: Callable[[str], None],
) -> Iterator[Cells]:
    """Yield the cells of each row, and add a note for each row that its cells do not tell whole."""
    by_line: dict[int, list[RowError]] = {}
    for error in row_errors:
        by_line.setdefault(error["line"], []).append(error)
    declared = dict.fromkeys(source.control_columns, Column()) | source.columns
    positions = {
        name: list(raw.header).index(found)
        for name, found in match_headers(source, raw, declared).found.items()
    }
    for chunk in raw.chunks():
        kept = {name: mark.to_pylist() for name, mark in chunk.marks.items() if name in KEPT_MARKS}
        columns = [column.to_pylist() for column in chunk.values.columns]
        for row, (line, *values) in enumerate(zip(chunk.lines.to_pylist(), *columns, strict=True)):
            line_errors = sorted(by_line.get(line, ()), key=lambda error: error["severity"] == "error")
            if not line_errors and raw.rows > MOST_ROWS:
                continue
            marks = {name: mark[row] for name, mark in kept.items() if mark[row] is not None}
            shown = list(map(show_value, values))
            if marks or not any(shown) or values != [cell or original.blank for cell in shown]:
                add_note(RowNote(line=line, values=values, marks=marks).model_dump_json())
            styles = ["plain"] * len(values)
            for error in line_errors:  # errors are sorted last, so their style overrides that of warnings
                named = [positions[name] for name in (error["column"] or "").split(", ") if name in positions]
                for position in named if error["column"] else range(len(values)):
                    styles[position] = error["severity"]
            messages = [f"{error['column'] or 'The row:'} {error['problem']}" for error in line_errors]
            messages += [f"It came as: {marks[TEXT]}"] if marks.get(TEXT) else []
            message_cell = ("; ".join(messages), line_errors[-1]["severity"] if line_errors else "plain")
            yield [*zip(shown, styles, strict=True), (line, "plain"), message_cell]


def _write_sheet(sheet: Any, styles: dict[str, Any], headers: Sequence[str], rows: Iterable[Cells]) -> None:
    sheet.freeze_panes(1, 0)
    sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    for position, header in enumerate(headers):
        wide = header in (marked_format.FAULTS_HEADER, "Problem")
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
    value = show_value(value)
    if value.startswith("<r>") and value.endswith("</r>"):  # XlsxWriter would treat it as rich text
        sheet.write_rich_string(row, position, value[0], style, value[1:], style)
    else:
        sheet.write_string(row, position, value, style)
