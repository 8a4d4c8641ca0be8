"""Detection of the delimiter, the header and the first record from the first lines of delimited text."""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files import limits
from entrepot.extract.files.csv_dialect import Dialect, Record
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.layout import HEADER_SEARCH_ROWS, Layout, Row, find_layout
from entrepot.project.file_settings import FileSettings

# A comma is last, since in a tie it is the likeliest to be plain text.
DELIMITERS = [b"\t", b";", b"|", b","]
SEP_LINE = re.compile(rb'"?sep=([^\w\r\n"\x80-\xff])"?[,;\t| ]*(?:\r\n|\r|\n)', re.I)


class TableStart(NamedTuple):
    """How to parse a delimited file, and the offset and line of its first record."""

    dialect: Dialect
    names: list[str]
    position: int
    line: int
    width: int  # how many fields most records have
    widths: set[int]  # the field counts allowed, provided that the fields after the named ones are empty


class _Candidate(NamedTuple):
    """The first records of a file, parsed with one possible delimiter."""

    dialect: Dialect
    layout: Layout
    head: list[Record]

    def rank(self) -> tuple[int, float, int]:
        """Return a sort key: the declared columns found, then how evenly the delimiter splits the rows."""
        rows = self.head[max(0, self.layout.start - 1) :]
        named = len(self.layout.names)
        split = [len(row.fields) for row in rows if len(row.fields) >= named and not row.problem]
        if named < 2 or len(split) <= len(rows) / 2:
            return self.layout.score, float(self.dialect.delimiter == b"," and named == 1) / 2, 0
        return self.layout.score, len(split) + Counter(split).most_common(1)[0][1], named > 2


def find_start(
    data: bytes, complete: bool, settings: FileSettings, expected: DeclaredColumns
) -> TableStart | None:
    """Detect the dialect and the header. Return None if more of the file is needed."""
    sep = SEP_LINE.match(data)
    position, line = (sep.end(), 2) if sep else (0, 1)
    given = settings.delimiter.encode() if settings.delimiter else sep[1] if sep else None
    present = [d for d in DELIMITERS if d == b"," or data.find(d, 0, limits.MIB) >= 0]
    candidates = []
    for delimiter in [given] if given else present:
        dialect = Dialect.of(settings, delimiter)
        records = (r for r in dialect.records(data, position, line, complete) if not r.is_empty)
        head = list(islice(records, (settings.skip_rows or 0) + 2 * HEADER_SEARCH_ROWS))
        if not complete and len(head) <= settings.header_height and len(data) <= limits.RECORD:
            return None
        rows = [Row(r.line, [field.decode() for field in r.fields[: limits.COLUMNS + 1]]) for r in head]
        candidates.append(_Candidate(dialect, find_layout(rows, settings, expected), head))
    dialect, layout, head = max(candidates, key=_Candidate.rank)
    if not head and (settings.header_height or not complete):
        raise UnreadableDelivery(
            "It starts with nothing but empty lines. Have it sent again, with its header."
        )
    if layout.refusal:
        raise UnreadableDelivery(layout.refusal)
    limits.check_columns(len(layout.names))
    header = head[max(0, layout.start - settings.header_height) : layout.start]
    for record in header:
        if record.problem:
            raise UnreadableDelivery(f"In the header on line {record.line}, {record.problem}.")
    if layout.start:
        position, line = head[layout.start - 1].end, head[layout.start - 1].next_line
    return TableStart(
        dialect, layout.names, position, line, *_allowed_widths(layout.names, header, head[layout.start :])
    )


def _allowed_widths(names: list[str], header: list[Record], records: list[Record]) -> tuple[int, set[int]]:
    """Return the usual number of fields in a record, and all the numbers that are allowed.

    Empty trailing fields are harmless if the header or most rows have them. In a single row, they may mean
    that a delimiter inside a value shifted the other fields.
    """
    named = len(names)
    allowed = {named, *(len(record.fields) for record in header if len(record.fields) > named)}
    padded = Counter(len(r.fields) for r in records if not any(map(bytes.strip, r.fields[named:])))
    for width, count in padded.most_common(1):
        if width in allowed or (width > named and count > max(1, len(records) / 2)):
            return width, allowed | {width}
    return named, allowed
