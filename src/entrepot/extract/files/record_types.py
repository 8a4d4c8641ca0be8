"""Taking one source's records from a file that mixes several types.

A record of a type that no source takes becomes a bad row. It has no values, as they could be anyone's.
"""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.errors import UnreadableDelivery
from entrepot.extract.delivery import LIST, NO_RECORD, PROBLEM, Rows
from entrepot.extract.files.chunks import rows_from_columns
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.headers import normalise_header
from entrepot.extract.files.lines import BLANK
from entrepot.project.file_settings import RecordType


class TypeFilter:
    """Tells a source's own records from the others, and remembers the lines of unknown types."""

    def __init__(self, settings: RecordType) -> None:
        self.known = list(dict.fromkeys([*settings.values, *settings.skip]))
        self.own = pa.array(settings.values)
        start = (settings.start or 1) - 1
        self.span = start, start + (settings.width or max(map(len, self.known)))
        self._unknown: list[pa.Array] = []

    def is_known(self, types: pa.Array) -> pa.Array:
        return pc.is_in(pc.ascii_trim(types, BLANK), pa.array(self.known))

    def find_own(self, types: pa.Array, lines: pa.Array) -> pa.Array:
        """Return a mask of the source's own records."""
        if len(unknown := lines.filter(pc.invert(self.is_known(types)))):
            self._unknown.append(unknown)
        return pc.is_in(pc.ascii_trim(types, BLANK), self.own)

    def report_unknown(self, names: Sequence[str]) -> Iterator[Rows]:
        """Yield a bad row for each record of an unknown type."""
        problem = (
            f"the record is of none of the types {', '.join(self.known)}; correct it, declare a source for "
            "its type, or list that in skip of record_type"
        )
        for lines in self._unknown:
            values = pa.record_batch([pa.nulls(len(lines), pa.string())] * len(names), list(names))
            yield Rows(values, lines, {PROBLEM: pa.repeat(problem, len(lines))})


def filter_rows(chunks: Iterable[Rows], settings: RecordType, expected: DeclaredColumns) -> Iterator[Rows]:
    """Yield the source's own rows of a file whose records all have the same columns, or name theirs."""
    types, has_rows, seen = TypeFilter(settings), False, dict[str, None]()
    for chunk in chunks:
        if LIST in chunk.marks:
            raise UnreadableDelivery(
                "Its records are nested lists, which record_type would cut short. Set list_per = false."
            )
        names = chunk.values.schema.names
        seen |= dict.fromkeys(names)
        named = [normalise_header(name) == normalise_header(settings.column or "") for name in names]
        position = settings.position or (named.index(True) + 1 if any(named) else len(names) + 1)
        found = (
            chunk.values[position - 1] if position <= len(names) else pa.nulls(len(chunk.lines), pa.string())
        )
        if PROBLEM in chunk.marks:  # a row that is left out has no type, and may hold any source's values
            is_record = pc.invert(pc.fill_null(pc.starts_with(chunk.marks[PROBLEM], NO_RECORD), False))
            chunk, found = chunk.filter(is_record), found.filter(is_record)
        own = types.find_own(found, chunk.lines)
        chunk = chunk.filter(own)
        values = chunk.values
        if not (expected.last_position or settings.position):  # leave out the fields that only others have
            values = values.select(
                [
                    n
                    for n, name in enumerate(names)
                    if expected.column(name) or values[n].null_count < len(values)
                ]
            )
        has_rows |= bool(own.true_count)
        yield Rows(values, chunk.lines, chunk.marks)
    if not has_rows and not expected.last_position:
        found = expected.columns_among(seen)
        yield rows_from_columns([name for name in expected.in_order if name not in found], [], [])
    yield from types.report_unknown([])
