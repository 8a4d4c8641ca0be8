"""The reader for delimited text whose lines are of several record types."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import Rows
from entrepot.extract.files.chunks import concat_chunks
from entrepot.extract.files.csv_dialect import Dialect
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.delimited import Delimited
from entrepot.extract.files.lines import BLANK, join_lines, read_lines
from entrepot.extract.files.non_records import cut_last_lines
from entrepot.extract.files.record_types import TypeFilter
from entrepot.extract.files.sniffing import DELIMITERS, SEP_LINE
from entrepot.project.file_settings import FileSettings

_LINES_SNIFFED = 1000
_LONGEST_RECORD = 1000  # lines


class MixedDelimited:
    """A delimited file with no header, whose record types may differ in their number of fields.

    The source's own lines are picked out, and read as if they were a file of their own.
    """

    def __init__(self, blocks: Iterator[bytes], settings: FileSettings, expected: DeclaredColumns) -> None:
        assert settings.record_type and settings.record_type.position
        self.position, self.types = settings.record_type.position, TypeFilter(settings.record_type)
        self.settings, self.expected = settings, expected
        chunks = read_lines(blocks)
        first = next(chunks)
        first = first.filter(pc.greater(first.lines, settings.skip_rows or 0))
        self.dialect, first = self._find_dialect(first)
        self._chunks = chain([first], chunks)
        self._lines = np.zeros(0, np.int64)  # for each own line that is not read yet, its number in the file
        self._lines_read = 0

    def _find_dialect(self, chunk: Rows) -> tuple[Dialect, Rows]:
        """Return the dialect in which most lines have a known type, and the chunk without a `sep=` line."""
        settings, top = self.settings, chunk.values[0][:_LINES_SNIFFED]
        delimiters = [settings.delimiter.encode()] if settings.delimiter else DELIMITERS
        if len(top) and (sep := SEP_LINE.match(top[0].as_py().encode() + b"\n")):
            delimiters = delimiters if settings.delimiter else [sep[1]]
            chunk = chunk.filter(pc.greater(chunk.lines, chunk.lines[0]))
        dialects = [Dialect.of(settings, delimiter) for delimiter in delimiters]
        return max(dialects, key=lambda d: self.types.is_known(self._read_types(top, d)).true_count), chunk

    def chunks(self) -> Iterator[Rows]:
        plain = {"delimiter": self.dialect.delimiter.decode(), "header_rows": 0, "skip_rows": 0}
        table = Delimited(self._pick_own_text(), self.settings.model_copy(update=plain), self.expected)
        for chunk in table.chunks():
            places = chunk.lines.to_numpy() - self._lines_read
            yield Rows(chunk.values, pa.array(self._lines[places - 1]), chunk.marks)
            if len(places):
                self._lines, self._lines_read = self._lines[places[-1] :], self._lines_read + places[-1]
        yield from self.types.report_unknown(table.names)

    def _pick_own_text(self) -> Iterator[bytes]:
        records = self._join_continuation_lines()
        if self.settings.footer_rows:
            records = cut_last_lines(records, self.settings.footer_rows)
        for chunk in records:
            own = chunk.filter(
                self.types.find_own(self._read_types(chunk.values[0], self.dialect), chunk.lines)
            )
            if len(own.lines):
                heights = pc.count_substring(own.values[0], "\n").to_numpy() + 1
                self._lines = np.concatenate([self._lines, np.repeat(own.lines.to_numpy(), heights)])
                yield join_lines(own.values[0]) + b"\n"

    def _join_continuation_lines(self) -> Iterator[Rows]:
        """Yield the records that are not empty. One may span lines, inside quotes."""
        held = None
        for chunk in self._chunks:
            chunk, held = self._join_lines(concat_chunks([held, chunk]) if held else chunk, is_last=False)
            yield self._drop_empty(chunk)
        if held:
            yield self._drop_empty(self._join_lines(held, is_last=True)[0])

    def _drop_empty(self, chunk: Rows) -> Rows:
        filled = pc.ascii_ltrim(
            chunk.values[0], BLANK + (self.dialect.delimiter + self.dialect.quote).decode()
        )
        return chunk.filter(pc.binary_length(filled).cast(pa.bool_()))

    def _join_lines(self, chunk: Rows, is_last: bool) -> tuple[Rows, Rows | None]:
        """Return the chunk's records, and its last lines if their quote may close in the next chunk."""
        dialect, lines = self.dialect, chunk.values[0]
        if not dialect.quote:
            return chunk, None
        field, delimiter = _field_pattern(dialect), _escape(dialect.delimiter)
        closed = pc.match_substring_regex(lines, rf"^(?:{field}{delimiter})*{field}$")
        if not closed.false_count:
            return chunk, None
        texts, end = lines.to_pylist(), len(lines)
        starts_record = self.types.is_known(self._read_types(lines, dialect)).to_pylist()
        for first in pc.indices_nonzero(pc.invert(closed)).to_pylist():
            if texts[first] is None:
                continue
            # A stray quote must not swallow the records after it, which may be another source's.
            limit = min(len(texts), first + _LONGEST_RECORD)
            last = next(
                (n for n in range(first + 1, limit) if starts_record[n] and not dialect.trusted), limit
            )
            data = "\n".join([*texts[first:last], ""]).encode()
            record = next(dialect.records(data, 0, first, is_last or last < len(texts)), None)
            if record is None:
                end = first
                break
            span = texts[first : record.next_line]
            texts[first : record.next_line] = ["\n".join(span), *[None] * (len(span) - 1)]
        records = Rows(pa.record_batch([pa.array(texts[:end], pa.string())], [""]), chunk.lines[:end])
        held = Rows(chunk.values.slice(end), chunk.lines[end:]) if end < len(lines) else None
        return records.filter(pc.is_valid(records.values[0])), held

    def _read_types(self, records: pa.Array, dialect: Dialect) -> pa.Array:
        field, delimiter = _field_pattern(dialect), _escape(dialect.delimiter)
        pattern = rf"^(?:{field}{delimiter}){{{self.position - 1}}}(?P<type>{field})(?:{delimiter}|$)"
        found = pc.struct_field(pc.extract_regex(records, pattern), "type")
        return pc.ascii_trim(found, BLANK + dialect.quote.decode())


def _field_pattern(dialect: Dialect) -> str:
    """Return a regex for one whole field."""
    d, q, e = map(_escape, (dialect.delimiter, dialect.quote, dialect.escape))
    if not q:
        return f"[^{d}]*"
    padding, escaped = "" if dialect.delimiter == b" " else " *", f"|{e}(?s:.)" if e else ""
    return f"(?:{padding}{q}(?:[^{q}{e}]|{q}{q}{escaped})*{q}{padding}|{padding}(?:[^ {q}{d}][^{d}]*)?)"


def _escape(character: bytes) -> str:
    return "".join(f"\\x{byte:02x}" for byte in character)
