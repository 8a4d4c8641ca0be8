"""Where a Debezium event stands in its database's log, as one whole number."""

import re
from typing import Any

from entrepot.extract.delivery import Position

# Added to a place, which is a multiple of 4. A snapshot's row comes before a change at its position, and
# a deletion just before the creation with which it makes a change of key.
READ, DELETION, CHANGE = 0, 1, 2
_FILE_SHIFT = 42  # bits below a binlog file's number
_YEAR_10000 = 253_402_300_800_000_000
_HALF_A_MILLISECOND = 500


def read_time(block: dict[str, Any]) -> int | None:
    """In microseconds. Snapshots of older connectors say 0."""
    time = _parse_whole_number(block.get("ts_us")) or _parse_whole_number(block.get("ts_ms")) * 1000
    return time if 0 < time < _YEAR_10000 else None


class LogPositions:
    """Keeps in `position` the `furthest` place and the `latest` time so far, and the log's landmarks."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.position.setdefault("furthest", 0)
        self.position.setdefault("latest", 0)
        self._files: dict[Any, int] = {}

    def locate(self, origin: dict[str, Any], is_snapshot_row: bool, time: int | None) -> int:
        position = self.position
        if "lsn" in origin and (lsn := _parse_whole_number(origin["lsn"])):
            place = self._order_after_snapshot(lsn << 2, origin, time or 0, is_snapshot_row)
        elif offset := _parse_whole_number(origin.get("pos")):
            # An event is far longer than a byte for each 256 of its rows.
            place = (
                (self._parse_file_number(origin.get("file")) << _FILE_SHIFT)
                + (offset << 10)
                + (_parse_whole_number(origin.get("row")) << 2)
            )
            place = self._shift_after_failover(place, time or 0, is_snapshot_row)
        elif position["furthest"]:  # an incremental snapshot reads between two changes
            return int(position["furthest"] + 4)
        else:  # a log whose positions are not known here: by time if there is one, then as they come
            position["count"] = count = int(position.get("count", 0)) + 1
            return (time // 1000 % 2**42 << 19 | count % 2**19 if time else count) << 2
        if place > position["furthest"]:
            position["furthest"] = place
        if time and time > position["latest"] and not is_snapshot_row:
            position["latest"] = time
        return place % 2**63

    def is_unique_place(self, place: int) -> bool:
        """False for those that `of` may give to unrelated events."""
        return place not in (self.position["furthest"] + 4, self.position.get("snapshot", (0,))[0])

    def assign_truncation_time(self, place: int, time: int) -> int:
        """When to inscribe it: with room on both sides for the events that share its time."""
        last_place, last_time = self.position.get("truncated", (-1, 0))
        if place > last_place:
            self.position["truncated"] = [place, max(time, last_time) + _HALF_A_MILLISECOND]
        return time + _HALF_A_MILLISECOND if place < last_place else int(self.position["truncated"][1])

    def _parse_file_number(self, name: Any) -> int:
        if type(name) is not str:
            return 0
        if name not in self._files:
            number = re.search(r"\d{1,6}$", name)
            self._files[name] = int(number[0]) if number else 0
        return self._files[name]

    def _order_after_snapshot(
        self, place: int, origin: dict[str, Any], time: int, is_snapshot_row: bool
    ) -> int:
        """PostgreSQL logs a change when it is made: perhaps before a snapshot that its commit follows."""
        snapshot_place, snapshot_time = self.position.get("snapshot", (0, 0))
        if place > snapshot_place and is_snapshot_row:
            self.position["snapshot"] = [place, time]
        elif place < snapshot_place and not is_snapshot_row:
            commit_before = re.match(r'\["(\d{1,19})"', str(origin.get("sequence")))
            if time > snapshot_time > 0 or (commit_before and int(commit_before[1]) << 2 >= snapshot_place):
                return int(snapshot_place)
        return place

    def _shift_after_failover(self, place: int, time: int, is_snapshot_row: bool) -> int:
        """After a failover, binlog files are numbered anew: a newer event is in an older file."""
        position = self.position
        shift = max((shift for since, shift in position.get("restarts", ()) if time > since), default=0)
        behind = (position["furthest"] >> _FILE_SHIFT) - (place + shift >> _FILE_SHIFT)
        if behind > 0 and time > position["latest"] > 0 and (not is_snapshot_row or behind > 1):
            shift += behind + 1 << _FILE_SHIFT
            position["restarts"] = [*position.get("restarts", ()), [position["latest"], shift]]
        return int(place + shift)


def _parse_whole_number(value: Any) -> int:
    """Tools that events pass through may write a long number as text, or with a point."""
    if isinstance(value, str) and (digits := re.fullmatch(r"(\d{1,19})(\.0*)?", value)):
        value = int(digits[1])
    return value if type(value) is int and 0 < value < 2**61 else 0
