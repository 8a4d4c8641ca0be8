"""The reader for a marked workbook that its sender has corrected and delivered again.

It gives the raw batch that the workbook was made from, with the sender's edits. So the source's reading
settings, which were applied to the original, are not applied again.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import pyarrow as pa
from pydantic import ValidationError

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import BY_PATH, EMPTY_LIST, ERASED, LIST, PROBLEM, ROW_ID, TEXT, Rows
from entrepot.extract.files import limits
from entrepot.extract.files.cells import ValueKinds
from entrepot.extract.files.chunks import rows_from_cells
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.layout import HEADER_SEARCH_ROWS
from entrepot.extract.files.marked_format import (
    ADDED_HEADERS,
    CUT,
    FAULTS_SHEET,
    KEPT_MARKS,
    LINE_HEADER,
    NOTES_SHEET,
    ROWS_SHEET,
    Original,
    RowNote,
    join_note,
    show_value,
)
from entrepot.extract.files.unpacking import XLS, ZIP, peek
from entrepot.extract.files.workbook_process import SheetRow, Workbook, open_workbook
from entrepot.extract.files.workbooks import format_cell, require_calculated, split_rows
from entrepot.project import Source
from entrepot.project.columns import NUMBER_TYPES

_DAMAGED = "It is a marked file whose hidden sheet was changed. Get a new one, and correct that."
_UNTOUCHED = f'; if the marked file shows it right, empty its cell under "{LINE_HEADER}"'
_LAST_MARK = re.compile(r"([.,])(\d+)\D*$")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d+)")


class _Column(NamedTuple):
    """One of the sheet's columns, other than those that were added to the delivery."""

    header: str
    place: int  # on the sheet
    origin: int | None  # its place in the original, unless it is new
    kind: str | None
    is_number: bool
    decimal_mark: str  # as declared, or empty


class _Record(NamedTuple):
    line: int
    values: list[str | None]
    marks: dict[str, str]


def is_marked(workbook: Workbook) -> bool:
    return NOTES_SHEET in workbook.sheets


def find_original(stream: IO[bytes]) -> Original | None:
    """Return what a file stands for, if it is a marked workbook. Leave the stream at its start."""
    try:
        if peek(stream, 4).startswith((*ZIP, XLS)):  # type: ignore[arg-type]
            with suppress(UnreadableDelivery), open_workbook(stream) as workbook:
                return _read_original(workbook.read_sheet(NOTES_SHEET)) if is_marked(workbook) else None
        return None
    finally:
        stream.seek(0)


def _read_original(notes: Iterator[SheetRow]) -> Original:
    try:
        original = Original.model_validate_json(join_note(next(notes).cells))
    except (StopIteration, ValidationError):
        raise UnreadableDelivery(_DAMAGED) from None
    if len(original.kinds) != len(original.headers):
        raise UnreadableDelivery(_DAMAGED)
    return original


class MarkedWorkbook:
    """A marked workbook. The constructor reads its notes and its header; `chunks` reads its rows."""

    def __init__(self, workbook: Workbook, source: Source) -> None:
        self._workbook, self._source = workbook, source
        notes = workbook.read_sheet(NOTES_SHEET)
        self.original = _read_original(notes)
        if refusal := self.original.find_refusal(source):
            raise UnreadableDelivery(refusal)
        texts = (join_note(row.cells) for row in notes)
        self._notes = {self._parse_note(text).line: text for text in texts}  # as text, which is smaller
        others = (name for name in workbook.sheets if name not in (FAULTS_SHEET, NOTES_SHEET))
        self._sheet = ROWS_SHEET if ROWS_SHEET in workbook.sheets else next(others, "")
        self._read_header(workbook.read_sheet(self._sheet, from_column_a=True) if self._sheet else iter(()))
        self._seen: set[int] = set()
        self._new_rows: list[_Record] = []

    def _parse_note(self, text: str) -> RowNote:
        with suppress(ValidationError):
            note = RowNote.model_validate_json(text)
            if len(note.values) == len(self.original.headers):
                return note
        raise UnreadableDelivery(_DAMAGED)

    def _read_header(self, rows: Iterator[SheetRow]) -> None:
        head = list(islice(rows, HEADER_SEARCH_ROWS))
        if not head:
            raise UnreadableDelivery(f'It is a marked file with nothing on its sheet "{ROWS_SHEET}".')
        top = next((n for n, row in enumerate(head) if LINE_HEADER in row.cells), 0)
        headers = [format_cell(cell) or "" for cell in head[top].cells]
        limits.check_columns(len(headers) - len(ADDED_HEADERS))
        self._line_place = headers.index(LINE_HEADER) if LINE_HEADER in headers else None
        added = [place for place, header in enumerate(headers) if header in ADDED_HEADERS]
        # To the right of the added columns, one with no header has the sender's remarks.
        own = {
            place: header
            for place, header in enumerate(headers)
            if place not in added and (header or place < min(added, default=len(headers)))
        }
        self._columns = self._trace_columns(own)
        self._top = head[top].line
        self._rows = require_calculated(self._workbook, self._sheet, chain(head[top + 1 :], rows), self._top)

    def _trace_columns(self, headers: dict[int, str]) -> list[_Column]:
        """Find which of the original's columns each one is, though they may have been moved or renamed."""
        original, source, expected = self.original, self._source, DeclaredColumns(self._source)
        left = {n: show_value(h) for n, h in enumerate(original.headers) if h not in ADDED_HEADERS}
        origins: dict[int, int] = {}
        for place, header in headers.items():
            if (origin := next((n for n, shown in left.items() if shown == header), None)) is not None:
                origins[place], headers[place] = origin, original.headers[origin]
                del left[origin]
        new = [place for place in headers if place not in origins]
        if len(new) == len(left):
            origins |= zip(new, left, strict=True)
        elif new and any(original.kinds[origin] for origin in left):
            raise UnreadableDelivery(
                "It is a marked file in which columns were both renamed and added or deleted, so it is not "
                "clear how their values are written. Give the renamed ones their old headers."
            )
        by_position = {column.position: name for name, column in source.columns.items() if column.position}
        columns = []
        for position, (place, header) in enumerate(headers.items(), start=1):
            declared = source.columns.get(by_position.get(position) or expected.column(header) or "")
            formats = source.effective_formats() | (declared.effective_formats() if declared else {})
            origin = origins.get(place)
            kind = None if origin is None else original.kinds[origin]
            is_number = declared is not None and declared.kind in NUMBER_TYPES
            mark = str(formats.get("decimal_mark") or "")
            columns.append(_Column(header, place, origin, kind, is_number, mark))
        return columns

    def chunks(self, kinds: ValueKinds) -> Iterator[Rows]:
        """Yield the rows with the lines that they had. Those that the sender added come after them."""
        for column in self._columns:
            if column.kind:
                kinds.add(column.header, column.kind)
        for rows in split_rows(self._rows):
            yield self._build_chunk([record for row in rows if (record := self._read_row(row))])
        if self._new_rows:
            has_line_key = any(column.line_number for column in self._source.columns.values())
            if (
                not self._seen
                and (self._line_place is None or self._new_rows[1:])
                and (self._notes or has_line_key)
            ):
                raise UnreadableDelivery(
                    f'It is a marked file that has lost its column "{LINE_HEADER}", without which its rows '
                    "cannot be read as they came. Put it back."
                )
            lines = enumerate(self._new_rows, start=max(self._seen, default=self._top) + 1)
            records = [record._replace(line=line) for line, record in lines]
            size = max(1, limits.CHUNK_CELLS // max(1, len(self._columns)))
            yield from (self._build_chunk(records[n : n + size]) for n in range(0, len(records), size))

    def _build_chunk(self, records: Sequence[_Record]) -> Rows:
        headers = [column.header for column in self._columns]
        rows = rows_from_cells(headers, [r.values for r in records], [r.line for r in records])
        usual = self.original.marks
        marks = {
            name: pa.array([record.marks.get(name, usual.get(name)) for record in records], pa.string())
            for name in (*KEPT_MARKS, LIST, BY_PATH)
            if name in usual or any(name in record.marks for record in records)
        }
        return Rows(rows.values, rows.lines, marks)

    def _read_row(self, row: SheetRow) -> _Record | None:
        """Return a row's record. Return None for one that was cleared, or that is set aside as new."""
        written = "" if self._line_place is None else (format_cell(row.cells[self._line_place]) or "").strip()
        line = int(written) if re.fullmatch(r"[0-9]{1,12}", written) else 0
        cells = [row.cells[column.place] for column in self._columns]
        record = _Record(line, [], {})
        for column, cell in zip(self._columns, cells, strict=True):
            record.values.append(self._read_cell(column, cell, record.marks) or self.original.blank)
        is_untouched = line in self._notes and self._apply_note(self._parse_note(self._notes[line]), record)
        if not is_untouched and not any(value and value.strip() for value in record.values):
            return None
        if not line or line in self._seen:
            self._new_rows.append(record)
            return None
        self._seen.add(line)
        return record

    def _apply_note(self, note: RowNote, record: _Record) -> bool:
        """Restore a record's untouched values, and the marks that still hold. True if it is all untouched."""
        is_untouched, has_new_value = True, False
        for n, column in enumerate(self._columns):
            if column.origin is None:
                continue
            was, now = note.values[column.origin], record.values[n] or ""
            if now == (shown := show_value(was)):
                record.values[n] = was
                continue
            is_untouched, has_new_value = False, has_new_value or not shown
            if now.endswith(CUT) and shown.endswith(CUT) and shown != was:
                record.marks[PROBLEM] = "a value was too long for its cell; correct it in the original file"
        outdated = [
            *([] if is_untouched else [PROBLEM, TEXT]),
            *([EMPTY_LIST, ERASED, ROW_ID] * has_new_value),
        ]
        marks = {name: mark for name, mark in note.marks.items() if name not in outdated}
        if PROBLEM in marks and any(note.values):
            marks[PROBLEM] = marks[PROBLEM].removesuffix(_UNTOUCHED) + _UNTOUCHED
        record.marks.update(marks)
        return is_untouched

    def _read_cell(self, column: _Column, cell: Any, marks: dict[str, str]) -> str | None:
        """Return a cell's text. A number that the sender entered is written like the rest of its column."""
        text = format_cell(cell)
        if not (text and column.is_number):
            return text
        if column.kind == "number":  # all its numbers had a decimal point, so one with a comma is an edit
            found = "," in text and _DECIMAL_COMMA.fullmatch(text)
            is_decimal = found and (column.decimal_mark or ("." if len(found[1]) == 3 else ",")) == ","
            return text.replace(",", ".") if is_decimal else text
        if type(cell) is not float or "." not in text or column.kind:
            return text
        mark = column.decimal_mark or self._decimal_marks[column.place]
        if not mark:
            marks[PROBLEM] = (
                "a number was entered in a column whose decimal mark is unclear; set decimal_mark"
            )
        return text.replace(".", mark or ".")

    @cached_property
    def _decimal_marks(self) -> dict[int, str | None]:
        """The decimal mark that each column's text cells show, by its place. None if they are unclear."""
        counts = {column.place: Counter[str]() for column in self._columns if column.is_number}
        for row in self._workbook.read_sheet(self._sheet, from_column_a=True):
            for place, count in counts.items():
                if type(cell := row.cells[place]) is str and (found := _LAST_MARK.search(cell)):
                    is_clear = len(found[2]) != 3 or ("." in cell and "," in cell)
                    count[found[1] if is_clear else "unclear"] += 1
        return {
            place: "," if n[","] > n["."] else "." if n["."] > n[","] or not n.total() else None
            for place, n in counts.items()
        }
