"""A database's log as deliveries, whatever the database.

Each transaction is inscribed at its commit time, or just after the one before where times tie or go back. So
history, which shows the last statement of each instant, holds every committed version in log order.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from typing import Any, NamedTuple, cast

from entrepot.extract.capture import changes
from entrepot.extract.capture.changes import Cells, Marks
from entrepot.extract.delivery import Delivery, Position, Request, Rows
from entrepot.extract.files import limits
from entrepot.extract.files.chunks import of_columns
from entrepot.extract.remote.selection import matching
from entrepot.extract.remote.tables import Table


class Boundary(NamedTuple):
    """All before it is committed, and reading can resume from `place`."""

    place: Any  # JSON
    time: int = 0  # when the next transaction committed, in microseconds since 1970; 0 at the end


class Truncation:
    """Every row is gone."""


class Doubt(NamedTuple):
    """The table may have changed in a way that the log does not spell out."""

    why: str


Change = tuple[Cells | None, Cells | None, int]  # the selected columns before and after, and about their size
Event = Change | Boundary | Truncation | Doubt
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def key_headers(table: Table) -> list[str]:
    return [matching(table.source, name, table.selected)[0] for name in table.source.key_columns]


class Follower:
    """Its position has `place`, the `clock` and `count` of the last change, and the reader's own facts."""

    def __init__(self, request: Request, table: Table, is_unique: bool) -> None:
        """Unless the key `is_unique`, two rows may share it until their transaction ends."""
        self.request, self.table, self.name = request, table, request.source.table or ""
        self.position: Position = {"clock": 0, "count": 0, **(request.position or {})}
        self._clock, self._count = self.position["clock"], self.position["count"]
        self._stopped_at: Event | None = None
        self._written: set[Any] | None = None if is_unique else set()  # the keys, in this transaction

    def changes(self, events: Iterator[Event]) -> Iterator[Delivery]:
        """The events start and end with a boundary."""
        while True:
            now, rows = self.request.workspace.now(), self._chunks(events)
            yield Delivery(
                self.name, now, "changes", rows, position=self.position.copy, columns=self.table.columns
            )
            if self._stopped_at is None:
                return
            if isinstance(self._stopped_at, Truncation):
                # Within a transaction, so it has no position. Read again, it gives the same statements.
                nothing = [of_columns(self.table.selected, [], [])]
                yield Delivery(f"{self.name} (TRUNCATE)", moment(self._clock + 1), "snapshot", nothing)
                self._clock += 2

    def snapshot(self, time: int, place: Any, why: str | None, **facts: Any) -> Delivery:
        """The table as its open transaction sees it, which is as the log has it at `place`."""
        if why:
            self.request.workspace.progress.note(f"{self.request.source.name}: {why} Taking a new snapshot.")
        self._clock = max(time, self._clock + 1)
        self.position = {**facts, "place": place, "clock": self._clock, "count": self._count}
        return Delivery(
            f"{self.name} (snapshot)",
            moment(self._clock),
            "snapshot",
            self.table.rows(),
            position=self.position.copy,
            columns=self.table.columns,
        )

    def _chunks(self, events: Iterator[Event]) -> Iterator[Rows]:
        headers = self.table.selected
        places = [headers.index(header) for header in key_headers(self.table)]
        key, most = itemgetter(*places), changes.CHUNK_CELLS // max(len(headers), 10)
        rows: list[Cells] = []
        marks, done, size, flushed, written = Marks(), 0, 0, 0, self._written
        self._stopped_at = None

        def chunk() -> Rows:
            return marks.rows(headers, list(zip(*rows, strict=True)), range(done + 1, done + len(rows) + 1))

        for event in events:
            if type(event) is tuple:
                old, new, weight = cast(Change, event)
                size += weight
                lacks = new is not None and ... in new
                if lacks and old and new:
                    new = [before if after is ... else after for before, after in zip(old, new, strict=True)]
                gone = old is not None and (new is None or key(old) != key(new))
                if old and gone:
                    rows.append([None] * len(old))
                    for place in places:
                        rows[-1][place] = None if old[place] is ... else old[place]
                    self._count += 1
                    marks.add(self._clock, self._count)
                    marks.deleted()
                    if written and key(old) in written:
                        self.position["doubt"] = "Two rows may have shared a key within a transaction."
                if new:
                    self._count += 1
                    marks.add(self._clock, self._count)
                    if gone:
                        marks.moved()
                    if lacks and ... in new:
                        marks.unsent([h for h, v in zip(headers, new, strict=True) if v is ...])
                        new = [None if value is ... else value for value in new]
                    rows.append(new)
                    if written is not None and (gone or not old):
                        written.add(key(new))
                if len(rows) >= most or size - flushed > limits.CHUNK_BYTES:
                    yield chunk()
                    rows, marks, done, flushed = [], Marks(), done + len(rows), size
            elif type(event) is Boundary:
                self.position.update(place=event.place, clock=self._clock, count=self._count)
                if written:
                    written.clear()
                if event.time:
                    self._clock = max(event.time, self._clock + 1)
                    if done + len(rows) >= changes.BATCH_ROWS or size > changes.BATCH_BYTES:
                        self._stopped_at = event
                        break
            elif type(event) is Doubt:
                self.position["doubt"] = event.why  # it outlasts a run that fails before its snapshot
            else:
                self._stopped_at = event
                break
        if rows:
            yield chunk()


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
