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
from entrepot.extract.remote.selection import find_headers
from entrepot.extract.remote.tables import Table


class Boundary(NamedTuple):
    """All before it is committed, and reading can resume from `place`."""

    place: Any  # JSON
    time: int = 0  # when the next transaction committed, in microseconds since 1970; 0 at the end


class Truncation:
    """Every row is gone."""


class ResnapshotNeeded(NamedTuple):
    """The table may have changed in a way that the log does not spell out."""

    reason: str


Change = tuple[Cells | None, Cells | None, int]  # the selected columns before and after, and about their size
Event = Change | Boundary | Truncation | ResnapshotNeeded
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def find_key_headers(table: Table) -> list[str]:
    return [find_headers(table.source, name, table.selected)[0] for name in table.source.key_columns]


class LogReader:
    """Its position has `place`, the `clock` and `count` of the last change, and the reader's own facts."""

    def __init__(self, request: Request, table: Table, is_unique: bool) -> None:
        """Unless the key `is_unique`, two rows may share it until their transaction ends."""
        self.request, self.table, self.name = request, table, request.source.table or ""
        self.position: Position = {"clock": 0, "count": 0, **(request.position or {})}
        self._clock, self._count = self.position["clock"], self.position["count"]
        self._stopped_at: Event | None = None
        self._written_keys: set[Any] | None = None if is_unique else set()  # the keys, in this transaction

    def read_changes(self, events: Iterator[Event]) -> Iterator[Delivery]:
        """The events start and end with a boundary."""
        while True:
            now, rows = self.request.workspace.now(), self._read_chunks(events)
            yield Delivery(
                self.name, now, "changes", rows, position=self.position.copy, columns=self.table.column_kinds
            )
            if self._stopped_at is None:
                return
            if isinstance(self._stopped_at, Truncation):
                # Within a transaction, so it has no position. Read again, it gives the same statements.
                empty = [of_columns(self.table.selected, [], [])]
                yield Delivery(f"{self.name} (TRUNCATE)", to_datetime(self._clock + 1), "snapshot", empty)
                self._clock += 2

    def take_snapshot(self, time: int, place: Any, reason: str | None, **extra: Any) -> Delivery:
        """The table as its open transaction sees it, which is as the log has it at `place`."""
        if reason:
            self.request.workspace.progress.note(
                f"{self.request.source.name}: {reason} Taking a new snapshot."
            )
        self._clock = max(time, self._clock + 1)
        self.position = {**extra, "place": place, "clock": self._clock, "count": self._count}
        return Delivery(
            f"{self.name} (snapshot)",
            to_datetime(self._clock),
            "snapshot",
            self.table.read_rows(),
            position=self.position.copy,
            columns=self.table.column_kinds,
        )

    def _read_chunks(self, events: Iterator[Event]) -> Iterator[Rows]:
        headers = self.table.selected
        key_indexes = [headers.index(header) for header in find_key_headers(self.table)]
        key, max_rows = itemgetter(*key_indexes), changes.CHUNK_CELLS // max(len(headers), 10)
        rows: list[Cells] = []
        marks, yielded_rows, size, flushed_size, written_keys = Marks(), 0, 0, 0, self._written_keys
        self._stopped_at = None

        def build_chunk() -> Rows:
            return marks.build_rows(
                headers, list(zip(*rows, strict=True)), range(yielded_rows + 1, yielded_rows + len(rows) + 1)
            )

        for event in events:
            if type(event) is tuple:
                old, new, change_size = cast(Change, event)
                size += change_size
                has_unsent = new is not None and ... in new
                if has_unsent and old and new:
                    new = [before if after is ... else after for before, after in zip(old, new, strict=True)]
                is_old_key_gone = old is not None and (new is None or key(old) != key(new))
                if old and is_old_key_gone:
                    rows.append([None] * len(old))
                    for index in key_indexes:
                        rows[-1][index] = None if old[index] is ... else old[index]
                    self._count += 1
                    marks.add(self._clock, self._count)
                    marks.mark_deleted()
                    if written_keys and key(old) in written_keys:
                        self.position["doubt"] = "Two rows may have shared a key within a transaction."
                if new:
                    self._count += 1
                    marks.add(self._clock, self._count)
                    if is_old_key_gone:
                        marks.mark_moved()
                    if has_unsent and ... in new:
                        marks.mark_unsent([h for h, v in zip(headers, new, strict=True) if v is ...])
                        new = [None if value is ... else value for value in new]
                    rows.append(new)
                    if written_keys is not None and (is_old_key_gone or not old):
                        written_keys.add(key(new))
                if len(rows) >= max_rows or size - flushed_size > limits.CHUNK_BYTES:
                    yield build_chunk()
                    rows, marks, yielded_rows, flushed_size = [], Marks(), yielded_rows + len(rows), size
            elif type(event) is Boundary:
                self.position.update(place=event.place, clock=self._clock, count=self._count)
                if written_keys:
                    written_keys.clear()
                if event.time:
                    self._clock = max(event.time, self._clock + 1)
                    if yielded_rows + len(rows) >= changes.BATCH_ROWS or size > changes.BATCH_BYTES:
                        self._stopped_at = event
                        break
            elif type(event) is ResnapshotNeeded:
                self.position["doubt"] = event.reason  # it outlasts a run that fails before its snapshot
            else:
                self._stopped_at = event
                break
        if rows:
            yield build_chunk()


def to_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)
