"""Incremental reads: each starts at the last run's cursor value, less an overlap for ties and late commits.

The stored position has these keys:

- `cursor`: the greatest value read so far.
- `scope` and `columns`: a digest of the query, and the columns, for which that value is valid.
- `began`: when the source was first read.
- `seen`: the fingerprints of the rows that the next read will repeat, and of the whole last read.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.errors import SourceError
from entrepot.extract.delivery import Delivery, Position, Request, Rows
from entrepot.extract.remote.cursor_formats import Bound, CursorFormat
from entrepot.extract.remote.reads import ReadResult, Spool, is_snapshot_due, open_spool, short_digest
from entrepot.extract.remote.selection import find_headers, list_required_columns
from entrepot.project.remote import Cursor
from entrepot.secrets import expand_variables
from entrepot.sql import text
from entrepot.words import count

ReadFunction = Callable[[Request, Bound | None], ReadResult]
_SAMPLE_SIZE = 100
_CLOCK_SKEW = timedelta(minutes=5)  # a difference between two clocks that is too small to warn about


def deliveries(request: Request, cursor: Cursor, name: str, read: ReadFunction) -> Iterator[Delivery]:
    """Yield the rows that changed since the last run, and then a snapshot if one is due.

    The changes are read even when a snapshot is due, because only they give each row its own time.
    """
    source, now = request.source, request.workspace.now
    position = _resume_position(request, cursor)
    with open_spool(request) as spool:
        tracker = _CursorTracker(request, cursor, spool, position["cursor"])
        result = read(request, tracker.lower_bound())
        # A database that stores times as text returns rows from before the bound too, so filter here.
        tracker.consume(tracker.filter_from_bound(result.rows) if source.database else result.rows)
        first = not (position["cursor"] or position["seen"])  # a first read is large and will not recur
        fingerprint = None if first else spool.fingerprint(spool)
        rows: Iterable[Rows] = () if fingerprint and fingerprint in position["seen"] else spool
        if rows and tracker.future_rows:
            request.workspace.progress.note(
                f"{source.name}: {cursor.column} lies in the future in {count(tracker.future_rows, 'row')}. "
                "The cursor stays behind. If times carry no offset, check timezone."
            )
        position |= {
            "cursor": tracker.value,
            "seen": [spool.fingerprint(tracker.filter_from_bound(spool)), fingerprint],
        }
        yield Delivery(
            name, now(), "changes", rows, live=True, position=position.copy, columns=result.columns
        )
    if not is_snapshot_due(request):
        return
    with open_spool(request) as spool:
        result, from_start = read(request, None), _CursorTracker(request, cursor, spool, None)
        from_start.consume(result.rows)
        tracker = _CursorTracker(request, cursor, spool, tracker.value)
        if spool.fingerprint(tracker.filter_from_bound(spool)) != position["seen"][0]:
            position["seen"] = []  # rows changed between the two reads, and might change back
        if tracker.is_past(from_start.value):  # for example, when a table's ids have been reset
            position |= {"cursor": from_start.value, "seen": []}
        yield Delivery(
            name, now(), "snapshot", spool, live=True, position=position.copy, columns=result.columns
        )


def _resume_position(request: Request, cursor: Cursor) -> Position:
    """Return the position to resume from. It starts over if the query changed or a column was added."""
    source, previous = request.source, request.position or {}
    # Include the server, as a variable may be pointed at another. Leave out the login: a new password must
    # not restart the read.
    address = re.sub(r"(?<=://).*@|[?#].*", "", expand_variables(source.url or source.database or ""))
    scope = short_digest(source.url, source.params, source.body, address, source.table, source.query)
    scope = short_digest(scope, cursor.column, cursor.start)
    columns = list_required_columns(source) if source.database else []
    position = {
        "cursor": None,
        "seen": [],
        "began": previous.get("began", request.workspace.now().isoformat()),
    }
    if previous.get("scope") == scope and set(columns) <= set(previous["columns"]):
        position |= previous
    elif previous:
        request.workspace.progress.note(
            f"{source.name} asks for other rows or columns, so all are read again."
        )
    return position | {"scope": scope, "columns": columns}


def _round_down(number: str) -> str:
    """Round a whole number down to a multiple of 100.

    The position is kept after an erasure, so it must not hold the exact key of the newest person.
    """
    return (number[:-2] + "00" if number[2:] else "0") if number.isdigit() else number


class _CursorTracker:
    """A cursor's current value, which advances as the rows of one read are consumed."""

    def __init__(self, request: Request, cursor: Cursor, spool: Spool, value: str | None) -> None:
        self.source, self.cursor, self.spool = request.source, cursor, spool
        self.now = request.workspace.now
        reach = request.workspace.project.erasure_scopes.get(self.source.name)
        ties = filter(None, [reach.person, *reach.person_keys]) if reach else ()
        declared = self.source.columns.get(cursor.column)
        self.is_personal = any(cursor.column in tie.columns for tie in ties) or (
            declared and declared.personal
        )
        self.format: CursorFormat | None = None
        self.future_rows = 0
        self.value = value if value and self._detect_format([value]) else None

    def lower_bound(self) -> Bound | None:
        """Return the value from which to read, or None to read everything."""
        return self.format.subtract_overlap(self.value) if self.format and self.value else None

    def filter_from_bound(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """Yield the rows at or after the lower bound, and those whose cursor is null or cannot be parsed."""
        bound = self.lower_bound()
        for chunk in chunks:
            values = self._get_cursor_values(chunk)
            if self.format and bound and values is not None and len(values):
                early = f"{self.format.sort_key('value')} < {self.format.sort_key(text(bound.text))}"
                rows = self.spool.local.from_arrow(pa.table({"value": values}))
                kept = rows.select(f"({early}) IS NOT TRUE").to_arrow_table()[0].combine_chunks()
                marks = {name: mark.filter(kept) for name, mark in chunk.marks.items()}
                chunk = Rows(chunk.values.filter(kept), chunk.lines.filter(kept), marks)
            yield chunk

    def consume(self, chunks: Iterable[Rows]) -> None:
        """Spool the rows, and advance to their greatest cursor value that is not after the read's start."""
        now, value, rows, has_column, has_values = self.now(), self.value, 0, False, False
        for chunk in chunks:
            self.spool.add(chunk)
            rows += len(chunk.lines)
            values = self._get_cursor_values(chunk)
            has_column |= values is not None
            if values is not None and len(values := pc.drop_null(values)):
                has_values = True
                if self.format or self._detect_format(pc.unique(values)[:_SAMPLE_SIZE].to_pylist()):
                    value = self._find_greatest(pa.chunked_array([values, [value]], pa.string()), now)
        if rows and not has_column and not value:
            raise SourceError(f"No record has its cursor, {self.cursor.column}. Check cursor.column.")
        if has_values and not self.format:
            raise SourceError(
                f"Its cursor {self.cursor.column} is neither a number nor an ISO 8601 time. "
                "Choose another column, or declare this one a timestamp with its date_format."
            )
        # An API with no paging may return only the next few rows, and would never advance from a rounded
        # value.
        reads_to_the_end = self.source.database or self.source.paging
        if (
            self.is_personal
            and reads_to_the_end
            and self.format
            and self.format.notation == "number"
            and value
        ):
            value = _round_down(value)
        self.value = value

    def is_past(self, value: str | None) -> bool:
        """True if the cursor is already beyond this value."""
        both = pa.chunked_array([[self.value, value]], pa.string())
        return bool(self.value) and self._find_greatest(both, self.now()) != value

    def _find_greatest(self, values: pa.ChunkedArray, now: datetime) -> str | None:
        """Return the greatest value that is not after `now`, and add to the count of future rows."""
        assert self.format
        rows = self.spool.local.from_arrow(pa.table({"value": values}))
        keyed = rows.select(f"value, {self.format.sort_key('value')} AS place")
        # The sort key stops at microseconds, so the text breaks ties.
        best, future_rows = keyed.aggregate(
            f"arg_max(value, (place, value)) FILTER ({self.format.is_not_future('place', now)}), "
            f"count(place) FILTER (NOT {self.format.is_not_future('place', self.now() + _CLOCK_SKEW)})"
        ).fetchall()[0]
        self.future_rows += future_rows
        return str(best) if best else None

    def _detect_format(self, samples: list[str]) -> bool:
        """Adopt the format that fits the most samples. Return False if none fits any."""
        formats = [
            found for sample in samples if (found := CursorFormat.detect(self.source, self.cursor, sample))
        ]
        if formats:
            self.format = max(formats, key=formats.count)
            self.spool.local.execute(f"SET TimeZone = {text(self.format.zone.key)}")
        return bool(formats)

    def _get_cursor_values(self, chunk: Rows) -> pa.Array | None:
        headers = chunk.values.schema.names
        found = find_headers(self.source, self.cursor.column, headers)
        return chunk.values.column(headers.index(found[0])) if found else None
