"""The position of a Debezium event in its database's log, as one integer (a "place") that orders events."""

import re
from typing import Any

from entrepot.extract.delivery import Position

# A place is a multiple of 4, and these offsets order the rows at one place. A snapshot's row comes before a
# change. In a change of key, the deletion comes just before the creation.
READ, DELETION, CHANGE = 0, 1, 2
_FILE_SHIFT = 42  # a binlog file's number is stored above this many bits
_YEAR_10000 = 253_402_300_800_000_000
_HALF_A_MILLISECOND = 500


def read_time(block: dict[str, Any]) -> int | None:
    """Return the time in an event or its `source` block, in microseconds, or None.

    Older connectors give 0 for the rows of a snapshot.
    """
    time = _parse_whole_number(block.get("ts_us")) or _parse_whole_number(block.get("ts_ms")) * 1000
    return time if 0 < time < _YEAR_10000 else None


class LogPositions:
    """Assigns places to events, and keeps what it needs for that in `position`.

    That is the `furthest` place and the `latest` time so far, the last `snapshot` and truncation, and any
    `restarts` of the binlog's numbering.
    """

    def __init__(self, position: Position) -> None:
        self.position = position
        self.position.setdefault("furthest", 0)
        self.position.setdefault("latest", 0)
        self._files: dict[Any, int] = {}

    def locate(self, origin: dict[str, Any], is_snapshot_row: bool, time: int | None) -> int:
        """Return the place of an event, given its `source` block."""
        position = self.position
        if "lsn" in origin and (lsn := _parse_whole_number(origin["lsn"])):
            place = self._order_after_snapshot(lsn << 2, origin, time or 0, is_snapshot_row)
        elif offset := _parse_whole_number(origin.get("pos")):
            # Each byte of offset leaves room for 256 rows, far more than an event can hold.
            place = (
                (self._parse_file_number(origin.get("file")) << _FILE_SHIFT)
                + (offset << 10)
                + (_parse_whole_number(origin.get("row")) << 2)
            )
            place = self._shift_after_failover(place, time or 0, is_snapshot_row)
        elif position["furthest"]:  # a row of an incremental snapshot, which is read between two changes
            return int(position["furthest"] + 4)
        else:  # an unknown kind of log: order by time if there is one, then by arrival
            position["count"] = count = int(position.get("count", 0)) + 1
            return (time // 1000 % 2**42 << 19 | count % 2**19 if time else count) << 2
        if place > position["furthest"]:
            position["furthest"] = place
        if time and time > position["latest"] and not is_snapshot_row:
            position["latest"] = time
        return place % 2**63

    def is_unique_place(self, place: int) -> bool:
        """False for a place that `locate` may give to several unrelated events."""
        return place not in (self.position["furthest"] + 4, self.position.get("snapshot", (0,))[0])

    def assign_truncation_time(self, place: int, time: int) -> int:
        """Return a TRUNCATE's inscription time, with room on both sides for events that share its time."""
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
        """Return the place, moved up to the snapshot's if the change was committed after the snapshot.

        PostgreSQL logs a change when it is made. Its place may so be before a snapshot that does not include
        it.
        """
        snapshot_place, snapshot_time = self.position.get("snapshot", (0, 0))
        if place > snapshot_place and is_snapshot_row:
            self.position["snapshot"] = [place, time]
        elif place < snapshot_place and not is_snapshot_row:
            commit_before = re.match(r'\["(\d{1,19})"', str(origin.get("sequence")))
            if time > snapshot_time > 0 or (commit_before and int(commit_before[1]) << 2 >= snapshot_place):
                return int(snapshot_place)
        return place

    def _shift_after_failover(self, place: int, time: int, is_snapshot_row: bool) -> int:
        """Return the place, shifted so that it still increases after a failover.

        A new server numbers its binlog files afresh, so a newer event may be in a file with a lower number.
        """
        position = self.position
        shift = max((shift for since, shift in position.get("restarts", ()) if time > since), default=0)
        behind = (position["furthest"] >> _FILE_SHIFT) - (place + shift >> _FILE_SHIFT)
        if behind > 0 and time > position["latest"] > 0 and (not is_snapshot_row or behind > 1):
            shift += behind + 1 << _FILE_SHIFT
            position["restarts"] = [*position.get("restarts", ()), [position["latest"], shift]]
        return int(place + shift)


def _parse_whole_number(value: Any) -> int:
    """Return a positive integer, or 0 if the value is not one.

    Tools that events pass through may rewrite a long number as text, or with a decimal point.
    """
    if isinstance(value, str) and (digits := re.fullmatch(r"(\d{1,19})(\.0*)?", value)):
        value = int(digits[1])
    return value if type(value) is int and 0 < value < 2**61 else 0
