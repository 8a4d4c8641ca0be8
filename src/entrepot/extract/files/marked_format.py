"""What the writer of a marked workbook (`staging/marked.py`) and its reader agree on.

The first sheet has the rows of a raw batch, each with its line. A hidden sheet has notes, in JSON, on all
that cells cannot show: first an `Original`, then a `RowNote` for each row that needs one.
"""

import re
from collections.abc import Collection

from pydantic import BaseModel, ConfigDict

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import EMPTY_LIST, ERASED, NULLS, PROBLEM, ROW_ID, TEXT
from entrepot.project import Source

ROWS_SHEET, FAULTS_SHEET, NOTES_SHEET = "Delivery", "Faults", "Entrepot notes"
ADDED_HEADERS = LINE_HEADER, FAULTS_HEADER = "Delivered on line", "Faults found"
KEPT_MARKS = (PROBLEM, TEXT, NULLS, EMPTY_LIST, ERASED, ROW_ID)
HAS_PSEUDONYMS = "holds pseudonyms, and they would be taken for other people"
CUT = "…"  # ends a value that is too long for a cell
_CELL_LENGTH = 32_767  # in UTF-16 units
_PIECE = 16_000  # characters, each of one or two units
# Spreadsheet programs differ in what they make of these, and of `_x000D_`, by which a workbook escapes them.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)|_(?<=_x[0-9A-Fa-f]{4}_)")
_TABLE_SETTINGS = {"member", "header_rows", "skip_rows", "footer_rows", "unnamed", "record_type", "drop"}


class Original(BaseModel):
    """The delivery that a marked workbook stands for."""

    model_config = ConfigDict(defer_build=True)

    source: str
    table: str | None  # see `describe_table`
    headers: list[str]
    kinds: list[str | None]  # for each header; see `Delivery.columns`
    delimiter: str | None
    blank: str | None  # what an empty cell stands for
    shows_left_out: bool  # it tells a field that is left out from one that is cleared
    marks: dict[str, str | None]  # those that every row has, unless its note says otherwise
    refusal: str | None  # why it cannot be delivered

    def find_refusal(self, source: Source) -> str | None:
        """Return why the source would load the workbook wrongly, or None if it would not."""
        if self.refusal:
            reason = self.refusal
        elif source.name != self.source and not (self.table and self.table == describe_table(source)):
            reason = f"has only the records of {self.source}, while {source.name} reads the file too"
        elif source.is_debezium:
            reason = "lacks the order and the kinds of the changes"
        elif any(column.pseudonymise for column in source.columns.values()):
            reason = HAS_PSEUDONYMS
        elif source.partial_updates is True and not self.shows_left_out:
            reason = "cannot tell a field that was left out from one that was cleared"
        else:
            return None
        return f"This is a marked file, which {reason}. Correct the original file, and deliver that."


class RowNote(BaseModel):
    """A row as it is in the raw batch."""

    model_config = ConfigDict(defer_build=True)

    line: int
    values: list[str | None]
    marks: dict[str, str]


def describe_table(source: Source) -> str | None:
    """Return a text that is equal for the sources that get the same raw batch from a delimited file."""
    if source.is_fixed_width or not source.header_height:
        return None
    return source.model_dump_json(include=_TABLE_SETTINGS)


def show_value(value: str | None) -> str:
    """Return the text of a value's cell: one that every spreadsheet program saves unchanged."""
    if not value or value.isspace():
        return ""
    if "_x" in value or not value.isprintable():
        value = _UNSAFE.sub(lambda found: "＿" if found[0] == "_" else "�", re.sub(r"\r\n?", "\n", value))
    if len(value) > _CELL_LENGTH // 2 and len(units := value.encode("utf-16-le")) > 2 * _CELL_LENGTH:
        return units[: 2 * _CELL_LENGTH - 2].decode("utf-16-le", errors="ignore") + CUT
    return value


def split_note(note: str) -> list[str]:
    """Return the cells for a note. Each is in brackets, which keep the spaces at its ends."""
    safe = re.sub(r"_(?=x)|[\ufffe\uffff]", lambda found: f"\\u{ord(found[0]):04x}", note)
    return [f"[{safe[start : start + _PIECE]}]" for start in range(0, len(safe), _PIECE)]


def join_note(cells: list[object]) -> str:
    """Return the note that `split_note` made these cells from."""
    return "".join(str(cell)[1:-1] for cell in cells if cell)


def refuse_marked_copy(headers: Collection[str]) -> None:
    """Raise `UnreadableDelivery` for the rows of a marked workbook that come without its notes."""
    if LINE_HEADER in headers and FAULTS_HEADER in headers:
        raise UnreadableDelivery(
            "It is a copy of a marked file, without the hidden sheet that says how to read it. Deliver the "
            "marked workbook itself, under this name. Or check every row and number, and delete the columns "
            f'"{LINE_HEADER}" and "{FAULTS_HEADER}".'
        )
