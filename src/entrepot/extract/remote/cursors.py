"""Reading a source from where the last run stopped, less an overlap for ties and late commits.

The position holds the `cursor`, the `scope` and `columns` for which it stands, when reading `began`, and
the fingerprints of what was `seen`: in the last read, and in the part of it that the next read will repeat.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.errors import SourceError
from entrepot.extract.delivery import Delivery, Position, Request, Rows
from entrepot.extract.remote.cursor_formats import Bound, Scale
from entrepot.extract.remote.reads import Reading, Spool, digest, is_full, spooling
from entrepot.extract.remote.selection import matching, needed
from entrepot.project.remote import Cursor
from entrepot.secrets import expand
from entrepot.sql import text
from entrepot.words import count

Read = Callable[[Request, Bound | None], Reading]
_SAMPLED = 100
_SKEW = timedelta(minutes=5)  # between two clocks, and not worth a word


def deliveries(request: Request, cursor: Cursor, name: str, read: Read) -> Iterator[Delivery]:
    """The changes come first even when a snapshot is due: only they give each row its own time."""
    source, now = request.source, request.workspace.now
    position = _resumed(request, cursor)
    with spooling(request) as spool:
        course = _Course(request, cursor, spool, position["cursor"])
        reading = read(request, course.bound())
        # A database is asked for more than is wanted where it keeps its times as text.
        course.follow(course.since(reading.rows) if source.database else reading.rows)
        first = not (position["cursor"] or position["seen"])  # it is large, and like no other read
        whole = None if first else spool.fingerprint(spool)
        rows: Iterable[Rows] = () if whole and whole in position["seen"] else spool
        if rows and course.ahead:
            request.workspace.progress.note(
                f"{source.name}: {cursor.column} lies in the future in {count(course.ahead, 'row')}. "
                "The cursor stays behind. If times carry no offset, check timezone."
            )
        position |= {"cursor": course.value, "seen": [spool.fingerprint(course.since(spool)), whole]}
        yield Delivery(
            name, now(), "changes", rows, live=True, position=position.copy, columns=reading.columns
        )
    if not is_full(request):
        return
    with spooling(request) as spool:
        reading, afresh = read(request, None), _Course(request, cursor, spool, None)
        afresh.follow(reading.rows)
        course = _Course(request, cursor, spool, course.value)
        if spool.fingerprint(course.since(spool)) != position["seen"][0]:
            position["seen"] = []  # rows changed between the two reads, and may change back
        if course.is_past(afresh.value):  # as when a table's ids have started over
            position |= {"cursor": afresh.value, "seen": []}
        yield Delivery(
            name, now(), "snapshot", spool, live=True, position=position.copy, columns=reading.columns
        )


def _resumed(request: Request, cursor: Cursor) -> Position:
    """What was read with another query, or without a column, is read again from the start."""
    source, before = request.source, request.position or {}
    # A variable may come to name another server. A new password changes nothing.
    address = re.sub(r"(?<=://).*@|[?#].*", "", expand(source.url or source.database or ""))
    scope = digest(source.url, source.params, source.body, address, source.table, source.query)
    scope = digest(scope, cursor.column, cursor.start)
    columns = needed(source) if source.database else []
    position = {"cursor": None, "seen": [], "began": before.get("began", request.workspace.now().isoformat())}
    if before.get("scope") == scope and set(columns) <= set(before["columns"]):
        position |= before
    elif before:
        request.workspace.progress.note(
            f"{source.name} asks for other rows or columns, so all are read again."
        )
    return position | {"scope": scope, "columns": columns}


def _rounded(number: str) -> str:
    """Down to a hundred. The position outlives an erasure, so it must not be the newest person's key."""
    return (number[:-2] + "00" if number[2:] else "0") if number.isdigit() else number


class _Course:
    """Where a cursor stands, and how the rows of one read move it."""

    def __init__(self, request: Request, cursor: Cursor, spool: Spool, value: str | None) -> None:
        self.source, self.cursor, self.spool = request.source, cursor, spool
        self.now = request.workspace.now
        reach = request.workspace.project.reaches.get(self.source.name)
        ties = filter(None, [reach.person, *reach.ties]) if reach else ()
        declared = self.source.columns.get(cursor.column)
        self.is_personal = any(cursor.column in tie.columns for tie in ties) or (
            declared and declared.personal
        )
        self.scale: Scale | None = None
        self.ahead = 0  # rows that are dated in the future
        self.value = value if value and self._learn([value]) else None

    def bound(self) -> Bound | None:
        return self.scale.back_from(self.value) if self.scale and self.value else None

    def since(self, chunks: Iterable[Rows]) -> Iterator[Rows]:
        """The rows from the bound on, with all whose cursor is null or cannot be read."""
        bound = self.bound()
        for chunk in chunks:
            values = self._values(chunk)
            if self.scale and bound and values is not None and len(values):
                early = f"{self.scale.place('value')} < {self.scale.place(text(bound.text))}"
                rows = self.spool.local.from_arrow(pa.table({"value": values}))
                kept = rows.select(f"({early}) IS NOT TRUE").to_arrow_table()[0].combine_chunks()
                marks = {name: mark.filter(kept) for name, mark in chunk.marks.items()}
                chunk = Rows(chunk.values.filter(kept), chunk.lines.filter(kept), marks)
            yield chunk

    def follow(self, chunks: Iterable[Rows]) -> None:
        """Spool the rows, and move to their greatest value that is no later than the start of the read."""
        now, value, rows, named, filled = self.now(), self.value, 0, False, False
        for chunk in chunks:
            self.spool.add(chunk)
            rows += len(chunk.lines)
            values = self._values(chunk)
            named |= values is not None
            if values is not None and len(values := pc.drop_null(values)):
                filled = True
                if self.scale or self._learn(pc.unique(values)[:_SAMPLED].to_pylist()):
                    value = self._greatest(pa.chunked_array([values, [value]], pa.string()), now)
        if rows and not named and not value:
            raise SourceError(f"No record has its cursor, {self.cursor.column}. Check cursor.column.")
        if filled and not self.scale:
            raise SourceError(
                f"Its cursor {self.cursor.column} is neither a number nor an ISO 8601 time. "
                "Choose another column, or declare this one a timestamp with its date_format."
            )
        # An API with no paging may give only the next few rows, and would never get past a rounded position.
        reads_to_the_end = self.source.database or self.source.paging
        if self.is_personal and reads_to_the_end and self.scale and self.scale.spelling == "number" and value:
            value = _rounded(value)
        self.value = value

    def is_past(self, value: str | None) -> bool:
        both = pa.chunked_array([[self.value, value]], pa.string())
        return bool(self.value) and self._greatest(both, self.now()) != value

    def _greatest(self, values: pa.ChunkedArray, now: datetime) -> str | None:
        assert self.scale
        rows = self.spool.local.from_arrow(pa.table({"value": values}))
        placed = rows.select(f"value, {self.scale.place('value')} AS place")
        # Digits past the microsecond count only as text.
        best, ahead = placed.aggregate(
            f"arg_max(value, (place, value)) FILTER ({self.scale.passed('place', now)}), "
            f"count(place) FILTER (NOT {self.scale.passed('place', self.now() + _SKEW)})"
        ).fetchall()[0]
        self.ahead += ahead
        return str(best) if best else None

    def _learn(self, samples: list[str]) -> bool:
        scales = [scale for sample in samples if (scale := Scale.of(self.source, self.cursor, sample))]
        if scales:
            self.scale = max(scales, key=scales.count)
            self.spool.local.execute(f"SET TimeZone = {text(self.scale.zone.key)}")
        return bool(scales)

    def _values(self, chunk: Rows) -> pa.Array | None:
        headers = chunk.values.schema.names
        found = matching(self.source, self.cursor.column, headers)
        return chunk.values.column(headers.index(found[0])) if found else None
