"""Where a Debezium event stands in its database's log, as one whole number."""

import re
from typing import Any

from entrepot.extract.delivery import Position

# Added to a place, which is a multiple of 4. A snapshot's row comes before a change at its position, and
# a deletion just before the creation with which it makes a change of key.
READ, DELETION, CHANGE = 0, 1, 2
_FILE = 42  # bits below a binlog file's number
_YEAR_10000 = 253_402_300_800_000_000
_HALF_A_MILLISECOND = 500


def time_of(block: dict[str, Any]) -> int | None:
    """In microseconds. Snapshots of older connectors say 0."""
    time = _whole(block.get("ts_us")) or _whole(block.get("ts_ms")) * 1000
    return time if 0 < time < _YEAR_10000 else None


class Places:
    """Keeps in `position` the `furthest` place and the `latest` time so far, and the log's landmarks."""

    def __init__(self, position: Position) -> None:
        self.position = position
        self.position.setdefault("furthest", 0)
        self.position.setdefault("latest", 0)
        self._files: dict[Any, int] = {}

    def of(self, origin: dict[str, Any], is_read: bool, time: int | None) -> int:
        position = self.position
        if "lsn" in origin and (lsn := _whole(origin["lsn"])):
            place = self._past_snapshot(lsn << 2, origin, time or 0, is_read)
        elif offset := _whole(origin.get("pos")):
            # An event is far longer than a byte for each 256 of its rows.
            place = (
                (self._file(origin.get("file")) << _FILE) + (offset << 10) + (_whole(origin.get("row")) << 2)
            )
            place = self._past_restarts(place, time or 0, is_read)
        elif position["furthest"]:  # an incremental snapshot reads between two changes
            return int(position["furthest"] + 4)
        else:  # a log whose positions are not known here: by time if there is one, then as they come
            position["count"] = count = int(position.get("count", 0)) + 1
            return (time // 1000 % 2**42 << 19 | count % 2**19 if time else count) << 2
        if place > position["furthest"]:
            position["furthest"] = place
        if time and time > position["latest"] and not is_read:
            position["latest"] = time
        return place % 2**63

    def is_its_own(self, place: int) -> bool:
        """False for those that `of` may give to unrelated events."""
        return place not in (self.position["furthest"] + 4, self.position.get("snapshot", (0,))[0])

    def truncation(self, place: int, time: int) -> int:
        """When to inscribe it: with room on both sides for the events that share its time."""
        last_place, last_time = self.position.get("truncated", (-1, 0))
        if place > last_place:
            self.position["truncated"] = [place, max(time, last_time) + _HALF_A_MILLISECOND]
        return time + _HALF_A_MILLISECOND if place < last_place else int(self.position["truncated"][1])

    def _file(self, name: Any) -> int:
        if type(name) is not str:
            return 0
        if name not in self._files:
            number = re.search(r"\d{1,6}$", name)
            self._files[name] = int(number[0]) if number else 0
        return self._files[name]

    def _past_snapshot(self, place: int, origin: dict[str, Any], time: int, is_read: bool) -> int:
        """PostgreSQL logs a change when it is made: perhaps before a snapshot that its commit follows."""
        taken, taken_at = self.position.get("snapshot", (0, 0))
        if place > taken and is_read:
            self.position["snapshot"] = [place, time]
        elif place < taken and not is_read:
            commit_before = re.match(r'\["(\d{1,19})"', str(origin.get("sequence")))
            if time > taken_at > 0 or (commit_before and int(commit_before[1]) << 2 >= taken):
                return int(taken)
        return place

    def _past_restarts(self, place: int, time: int, is_read: bool) -> int:
        """After a failover, binlog files are numbered anew: a newer event is in an older file."""
        position = self.position
        shift = max((shift for since, shift in position.get("restarts", ()) if time > since), default=0)
        behind = (position["furthest"] >> _FILE) - (place + shift >> _FILE)
        if behind > 0 and time > position["latest"] > 0 and (not is_read or behind > 1):
            shift += behind + 1 << _FILE
            position["restarts"] = [*position.get("restarts", ()), [position["latest"], shift]]
        return int(place + shift)


def _whole(value: Any) -> int:
    """Tools that events pass through may write a long number as text, or with a point."""
    if isinstance(value, str) and (digits := re.fullmatch(r"(\d{1,19})(\.0*)?", value)):
        value = int(digits[1])
    return value if type(value) is int and 0 < value < 2**61 else 0
