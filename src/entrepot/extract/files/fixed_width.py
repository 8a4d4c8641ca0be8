"""The reader for fixed-width text. It slices each column out of a block of lines at once."""

import codecs
import re
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import PROBLEM, TEXT, Rows
from entrepot.extract.files.cells import ValueKinds
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.layout import HEADER_SEARCH_ROWS
from entrepot.extract.files.lines import BLANK, is_filled, join_lines, read_lines, split_bytes
from entrepot.extract.files.non_records import cut_last_lines, mark_non_records
from entrepot.extract.files.record_types import TypeFilter
from entrepot.project import Source
from entrepot.project.columns import NUMBER_TYPES
from entrepot.project.layouts import find_starts

_CUT_CHARACTER = "\ufffd"
_MISPLACED_TEXT = r"^ +\S.* $|\S {2,}\S"  # aligned neither left nor right, or parts of two values
_MISPLACED_NUMBER = r"\d +\d|\pL.*\d"
_PADDED_NUMBER = r"^(?: {2,}[+-]?|[+-]?0)\d[\d.,]*$"
_OVERPUNCHED = {"+": "{ABCDEFGHI", "-": "}JKLMNOPQR"}  # COBOL writes a sign and the last digit as one letter


class FixedWidth:
    """A fixed-width file. `encoding` returns the file's encoding, once it is known."""

    def __init__(self, source: Source, expected: DeclaredColumns, encoding: Callable[[], str]) -> None:
        self.source, self.expected, self.encoding = source, expected, encoding
        self.spans = {
            name: (start - 1, start - 1 + (source.columns[name].width or 0))
            for name, start in find_starts(source.columns).items()
        }
        self.types = TypeFilter(source.record_type) if source.record_type else None
        ends = [end for _, end in [*self.spans.values(), *([self.types.span] if self.types else [])]]
        self.width = max(source.line_width or 0, *ends)
        self.unit: str | None = source.width_unit

    def chunks(self, blocks: Iterator[bytes], kinds: ValueKinds) -> Iterator[Rows]:
        chunks = self._skip_header(c.filter(is_filled(c.values[0])) for c in read_lines(blocks))
        for name in self.spans:
            if self.source.columns[name].implied_decimals is not None and self._decimal_mark(name) == ".":
                kinds.add(name, "number")
        if not self.types:
            yield from mark_non_records(map(self._read_rows, chunks), self.source, self.expected)
            return
        for chunk in cut_last_lines(chunks, self.source.footer_rows) if self.source.footer_rows else chunks:
            own = self.types.find_own(self._read_types(chunk.values[0]), chunk.lines)
            yield self._read_rows(chunk.filter(own))
        yield from self.types.report_unknown(list(self.spans))

    def _skip_header(self, chunks: Iterator[Rows]) -> Iterator[Rows]:
        source, first = self.source, next(chunks)
        first = first.filter(pc.greater(first.lines, source.skip_rows or 0))
        top = first.values[0][:HEADER_SEARCH_ROWS].to_pylist()
        height = source.header_rows
        if height is None:
            height = next((n for n, line in enumerate(top, 1) if self._is_header(line)), 0)
            if height and re.fullmatch(r"[-=+| ]{3,}", "".join(top[height : height + 1])):
                height += 1
        yield Rows(first.values.slice(height), first.lines[height:])
        yield from chunks

    def _is_header(self, line: str) -> bool:
        named = [self.expected.column(line[a:b]) == name for name, (a, b) in self.spans.items()]
        return sum(named) > len(named) / 2

    def _read_types(self, lines: pa.Array) -> pa.Array:
        assert self.types
        found = pc.utf8_slice_codeunits(lines, *self.types.span)
        if self.source.width_unit == "characters" or (encoded := self._encode(lines)) is None:
            return found
        by_bytes = self._slice_bytes(encoded, *self.types.span)
        return by_bytes if self.source.width_unit else pc.if_else(self.types.is_known(found), found, by_bytes)

    def _read_rows(self, chunk: Rows) -> Rows:
        lines = chunk.values[0]
        encoded = None if self.unit == "characters" else self._encode(lines)
        if encoded is not None and not self.unit:
            self.unit = self._detect_unit(chunk, encoded)
        *cells, rest = self._slice(lines, encoded if self.unit == "bytes" else None)
        marks = {}
        if problems := [
            pc.if_else(bad, why, None) for bad, why in self._check(lines, cells, rest) if bad.true_count
        ]:
            problem = pc.coalesce(*problems)
            marks = {PROBLEM: problem, TEXT: pc.if_else(pc.is_valid(problem), lines, None)}
        values = [self._read_values(name, column) for name, column in zip(self.spans, cells, strict=True)]
        return Rows(pa.record_batch(values, list(self.spans)), chunk.lines, marks)

    def _slice(self, lines: pa.Array, encoded: pa.Array | None) -> list[pa.Array]:
        """Return each column's padded cells, then the rest of the lines. With `encoded`, count bytes."""
        spans = [*self.spans.values(), (self.width, 2**31)]
        if encoded is not None:
            return [self._slice_bytes(encoded, *span) for span in spans]
        if pc.string_is_ascii(lines).false_count:
            return [pc.utf8_slice_codeunits(lines, *span) for span in spans]
        return [pc.binary_slice(lines.view(pa.binary()), *span).view(pa.string()) for span in spans]

    @property
    def _codec(self) -> str:
        return codecs.lookup(self.encoding()).name.removesuffix("-sig")

    def _encode(self, lines: pa.Array) -> pa.Array | None:
        """Return the lines in the file's encoding, or None if all their characters are equally wide."""
        if not pc.string_is_ascii(lines).false_count or "\n".encode(self._codec) != b"\n":
            return None
        text = join_lines(lines).decode()
        data = text.encode(self._codec)
        return split_bytes(data) if len(data) > len(text) else None

    def _slice_bytes(self, encoded: pa.Array, start: int, end: int) -> pa.Array:
        cells = join_lines(pc.binary_slice(encoded, start, end))
        return split_bytes(cells.decode(self._codec, "replace").encode()).view(pa.string())

    def _detect_unit(self, chunk: Rows, encoded: pa.Array) -> str | None:
        """Return what the widths count, or None if that makes no difference to these lines."""
        lines = chunk.values[0]
        lengths = {"characters": pc.utf8_length(lines), "bytes": pc.binary_length(encoded)}
        wide = pc.not_equal(*lengths.values())
        readings = {
            "characters": self._slice(lines.filter(wide), None),
            "bytes": self._slice(lines.filter(wide), encoded.filter(wide)),
        }
        if all(_trim(a).equals(_trim(b)) for a, b in zip(*readings.values(), strict=True)):
            return None
        longest = {unit: pc.max(length).as_py() for unit, length in lengths.items()}
        evidence = [  # how much speaks against each unit, the surest kind first
            {unit: is_filled(cells[-1]).true_count > 0 for unit, cells in readings.items()},
            {unit: _count_cut(cells) for unit, cells in readings.items()},
            {unit: pc.min(length).as_py() != longest[unit] for unit, length in lengths.items()},
            {unit: self._count_misplaced(cells) for unit, cells in readings.items()},
            {unit: pc.max(length.filter(wide)).as_py() != self.width for unit, length in lengths.items()},
        ]
        for against in evidence:
            if against["characters"] != against["bytes"]:
                return min(against, key=against.__getitem__)
        raise UnreadableDelivery(
            f"Line {chunk.lines.filter(wide)[0]} has characters of several bytes, and nothing shows what its "
            'widths count. Set width_unit = "characters" or width_unit = "bytes".'
        )

    def _count_misplaced(self, cells: list[pa.Array]) -> int:
        patterns = (_MISPLACED_NUMBER if self._is_number(name) else _MISPLACED_TEXT for name in self.spans)
        return sum(pc.match_substring_regex(c, p).true_count for p, c in zip(patterns, cells, strict=False))

    def _check(
        self, lines: pa.Array, cells: list[pa.Array], rest: pa.Array
    ) -> Iterator[tuple[pa.Array, str]]:
        """Yield a mask for each way in which a line can be malformed, with the problem."""
        yield (
            is_filled(rest),
            f"the line goes on past character {self.width}; correct it or the widths, or set line_width",
        )
        short = pc.less(pc.binary_length(lines), self.width)
        if short.true_count:
            has_tab = pc.match_substring(pc.ascii_rtrim(lines, BLANK), "\t")
            yield pc.and_(short, has_tab), "the line has a tab in place of spaces; correct it"
        for (name, (start, end)), column in zip(self.spans.items(), cells, strict=True):
            if self.unit == "bytes":
                cut = pc.and_not(*(pc.match_substring(text, _CUT_CHARACTER) for text in (column, lines)))
                yield cut, f"{name} starts or ends within a character; correct the line, or width_unit"
            if short.true_count and self._is_number(name):  # a padded number has no spaces to lose at its end
                cut = pc.and_(short, pc.less(pc.binary_length(column), end - start))
                padded = pc.match_substring_regex(column, _PADDED_NUMBER)
                yield pc.and_(cut, padded), f"the line ends in the middle of {name}; it may be cut off"

    def _is_number(self, name: str) -> bool:
        return self.source.columns[name].kind in NUMBER_TYPES

    def _decimal_mark(self, name: str) -> str:
        formats = self.source.effective_formats() | self.source.columns[name].effective_formats()
        return str(formats.get("decimal_mark") or ".")

    def _read_values(self, name: str, cells: pa.Array) -> pa.Array:
        column = self.source.columns[name]
        if column.kind != "text" or (self.source.trim if column.trim is None else column.trim) is not False:
            cells = _trim(cells)
        if column.implied_decimals is None:
            return cells
        return _insert_decimal_mark(cells, column.implied_decimals, self._decimal_mark(name))


def _insert_decimal_mark(cells: pa.Array, decimals: int, mark: str) -> pa.Array:
    """Turn 0012345- or 001234N into -123.45. A cell that is not a whole number stays as it is."""
    signed = cells
    if pc.match_substring_regex(cells, r"\D$").true_count:
        signed = pc.replace_substring_regex(cells, r"^(\d+)([+-])$", r"\2\1")
        if pc.match_substring_regex(signed, r"^\d+[{}A-R]$").true_count:
            for sign, letters in _OVERPUNCHED.items():
                for digit, letter in enumerate(letters):
                    signed = pc.replace_substring_regex(signed, rf"^(\d+)[{letter}]$", rf"{sign}\1{digit}")
    digits = pc.utf8_lpad(pc.ascii_ltrim(signed, "+- 0"), decimals + 1, "0")
    if decimals:
        digits = pc.utf8_replace_slice(digits, -decimals, -decimals, mark)
    number = pc.binary_join_element_wise(pc.if_else(pc.starts_with(signed, "-"), "-", ""), digits, "")
    return pc.if_else(pc.match_substring_regex(signed, r"^[+-]? *\d+$"), number, cells)


def _count_cut(cells: list[pa.Array]) -> int:
    return sum(pc.match_substring(column, _CUT_CHARACTER).true_count for column in cells)


def _trim(cells: pa.Array) -> pa.Array:
    return pc.ascii_trim(cells, BLANK)
