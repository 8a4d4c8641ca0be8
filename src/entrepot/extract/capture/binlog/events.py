"""What a binlog's events say of one table. Where they do not say enough, the answer is a `Doubt`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from entrepot.extract.capture.binlog import stream
from entrepot.extract.capture.binlog.stream import HEADER, header
from entrepot.extract.capture.binlog.tables import Bytes, Layout, fields_of
from entrepot.extract.capture.binlog.values import Undecodable
from entrepot.extract.capture.log_reader import Boundary, Doubt, Event, Truncation

Name = tuple[str, str]  # a database and a table
Place = list[Any]  # a file, an offset, and the file's `birth`

_MYSQL_GTIDS, _MARIADB_GTID, _IS_XA = (33, 34, 42), 162, 64
_LOAD, _INCIDENT, _PARTIAL_UPDATE = 18, 26, 39
# By type of row event: whether it has old rows, new rows, a header of varying length, and compression.
_ROWS = {
    first + n: (n > 0, n < 2, first in (30, 169), first > 100)
    for first in (23, 30, 166, 169)
    for n in range(3)
}
_COMMENTS = re.compile(r"/\*(?!M?!).*?\*/|/\*M?!\d*|\*/|^\s*(?:--\s|#)[^\n]*", re.S | re.M)
_PART = r"""(`(?:[^`]|``)+`|"[^"]+"|[\w$]+)"""
_TRUNCATE = re.compile(rf"\s*TRUNCATE\s+(?:TABLE\s+)?(?:{_PART}\s*\.\s*)?{_PART}", re.I)
_ALTERS = re.compile(
    r"\s*(ALTER|RENAME|INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH|SET|REPAIR|CREATE\s+OR|CREATE\s+TABLE|DROP)\b",
    re.I,
)
_UNSURE = re.compile(r"\s*(XA\s+COMMIT|ROLLBACK)\b", re.I)


@dataclass
class Parent:
    """A table whose changes cascade into ours. The binlog has only its own."""

    on_delete: bool = False
    on_update: set[str] = field(default_factory=set)  # the columns


@dataclass
class Binlog:
    table: Name
    selected: Mapping[str, str]  # the columns, with their types in SQL
    key: list[str]
    parents: Mapping[Name, Parent]
    charsets: Mapping[int, str]  # by collation
    is_mariadb: bool
    now: int  # the server's clock, in microseconds. A session can set any time on its events.
    _maps: dict[bytes, tuple[bytes, Name, Layout | None]] = field(default_factory=dict)  # by table id

    def events(self, events: Iterator[bytes], start: Place, end: Place) -> Iterator[Event]:
        file, born, is_last, in_xa = start[0], start[2], start[0] == end[0], False
        for event in events:
            kind = event[4]
            if kind in _ROWS:
                if event[HEADER : HEADER + 6] in self._maps and not in_xa:  # which may yet be rolled back
                    yield from self._rows(event, *_ROWS[kind])
            elif kind == stream.TABLE_MAP:
                yield from self._map(event)
            elif kind == _MARIADB_GTID or kind in _MYSQL_GTIDS:
                _, _, _, size, offset = header(event)
                if is_last and offset > end[1]:
                    break
                in_xa = kind == _MARIADB_GTID and bool(event[HEADER + 12] & _IS_XA)
                yield Boundary([file, offset - size, born], max(1, min(_commit_time(event), self.now)))
            elif kind in (stream.QUERY, stream.PACKED_QUERY, _LOAD):
                database, statement = _statement(event)
                in_xa |= statement.startswith("XA START")
                if statement not in ("BEGIN", "COMMIT"):
                    yield from self._statement(database, _COMMENTS.sub(" ", statement))
            elif kind == stream.ROTATE and (name := event[HEADER + 8 :].decode()) != file:
                if is_last:
                    break
                file, is_last = name, name == end[0]
            elif kind == stream.DESCRIPTION:
                born = birth(event)
            elif kind == _INCIDENT:
                yield Doubt("The binlog says that it has lost events.")
            elif kind == _PARTIAL_UPDATE and event[HEADER : HEADER + 6] in self._maps:
                yield Doubt("The binlog has partial updates of JSON; set binlog_row_value_options = ''.")
        yield Boundary([end[0], end[1], born])

    def _map(self, event: bytes) -> Iterator[Doubt]:
        """It comes before each statement's rows, and is seldom new."""
        number, body = event[HEADER : HEADER + 6], event[HEADER + 8 :]
        if number in self._maps and self._maps[number][0] == body:
            return
        self._maps.pop(number, None)
        read = Bytes(body)
        database, _, table, _ = read.counted(), read.take(1), read.counted(), read.take(1)
        name, layout = (database.decode(), table.decode()), None
        if name != self.table and name not in self.parents:
            return
        try:
            fields = fields_of(read, self.charsets, self.is_mariadb)
            referenced = dict.fromkeys(self.parents[name].on_update, "key") if name in self.parents else {}
            layout = Layout(
                fields, self.selected if name == self.table else referenced, {*self.key, *referenced}
            )
        except Undecodable as what:
            yield Doubt(f"The binlog has {what}.")
        self._maps[number] = body, name, layout

    def _rows(self, event: bytes, old: bool, new: bool, varies: bool, packed: bool) -> Iterator[Event]:
        _, name, layout = self._maps[event[HEADER : HEADER + 6]]
        if layout is None:
            return
        at = HEADER + 8 + (int.from_bytes(event[HEADER + 8 : HEADER + 10], "little") if varies else 0)
        at += 1 if event[at] < 251 else 3  # the count of columns
        if packed:
            rows = at + layout.bitmap_size * (old + new)
            event = event[:rows] + stream.inflated(event, rows)
        try:
            if name == self.table:
                yield from layout.changes(event, at, old, new)
                if not old and not layout.is_whole(event, at):
                    yield Doubt("The binlog has inserts that leave columns out; set binlog_row_image = FULL.")
            if old and name in self.parents and self._cascades(name, layout, event, at, new):
                yield Doubt(f"A change to {name[1]} may have cascaded, which the binlog does not show.")
        except UnicodeError:
            yield Doubt("The binlog has text that is not valid in its character set.")

    def _cascades(self, name: Name, layout: Layout, event: bytes, at: int, is_update: bool) -> bool:
        parent = self.parents[name]
        if not is_update:
            return parent.on_delete
        if not parent.on_update:
            return False
        columns = list(self.selected if name == self.table else parent.on_update)
        if not parent.on_update <= set(columns):
            return True
        places = [columns.index(column) for column in parent.on_update]
        changes = layout.changes(event, at, True, True)
        return any(old and new and new[p] not in (..., old[p]) for old, new, _ in changes for p in places)

    def _statement(self, database: str, statement: str) -> Iterator[Event]:
        ours = tuple(part.lower() for part in self.table)
        if named := _TRUNCATE.match(statement):
            name = (_bare(named[1]) if named[1] else database, _bare(named[2]))
            if name == self.table:
                yield Truncation()
            elif (name[0].lower(), name[1].lower()) == ours:
                yield Doubt("A table whose name differs only in case was truncated.")
        elif _UNSURE.match(statement):
            yield Doubt("The binlog has an XA transaction, or one that was partly rolled back.")
        elif _ALTERS.match(statement):
            words = set(identifiers(statement.lower())) | {database.lower()}
            if words.issuperset(ours):
                yield Doubt("The binlog has a statement that names the table, in place of its rows.")


def birth(description: bytes) -> str:
    """Tells a binlog file from one of the same name, after a reset or on another server."""
    time, _, server, _, _ = header(description)
    return f"{server}/{time}"


def _commit_time(event: bytes) -> int:
    """MySQL 8 gives the microsecond, and MariaDB only the second."""
    if event[4] in (33, 34) and len(event) >= HEADER + 49:
        return int.from_bytes(event[HEADER + 42 : HEADER + 49], "little") % 2**55
    return int(header(event)[0] * 1_000_000)


def _statement(event: bytes) -> tuple[str, str]:
    start = (
        HEADER
        + (26 if event[4] == _LOAD else 13)
        + int.from_bytes(event[HEADER + 11 : HEADER + 13], "little")
    )
    end = start + event[HEADER + 8]
    text = stream.inflated(event, end + 1) if event[4] == stream.PACKED_QUERY else event[end + 1 :]
    return event[start:end].decode(), text.decode(errors="replace")


def identifiers(sql: str) -> list[str]:
    return [_bare(word) for word in re.findall(_PART, sql)]


def _bare(name: str) -> str:
    return name[1:-1].replace("``", "`") if name[0] in '`"' else name
