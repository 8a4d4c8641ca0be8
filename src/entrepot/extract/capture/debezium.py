"""Debezium's change events, in JSON with or without their schema, as rows."""

import json
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from entrepot.errors import UnreadableDelivery
from entrepot.extract.capture.changes import CHUNK_CELLS, Marks
from entrepot.extract.capture.debezium_values import Values, is_placeholder, may_have_placeholder
from entrepot.extract.capture.log_positions import CHANGE, DELETION, READ, Places, time_of
from entrepot.extract.capture.log_reader import moment
from entrepot.extract.delivery import PROBLEM, TEXT, Delivery, Position, Rows
from entrepot.extract.files import limits
from entrepot.extract.files.cells import Number
from entrepot.extract.files.chunks import of_columns
from entrepot.extract.remote.selection import matching
from entrepot.project import Source

Record = dict[str, Any]
_decode = json.JSONDecoder(parse_float=Number, parse_constant=Number, strict=False).decode
_HALF_A_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


class Message(NamedTuple):
    line: int
    text: str
    key: bytes | None = None  # Kafka's


class _Malformed(Exception):
    pass


class Reader:
    """The events of one delivery. `position` is brought up to date as they are read."""

    def __init__(self, source: Source, position: Position) -> None:
        self.source, self.places, self.values = source, Places(position), Values(source)
        self._truncations: dict[int, int] = {}  # the time of each, by place
        self._table: str | None = None
        self._keys: dict[tuple[str, ...], list[str]] = {}  # by the fields of a record
        self._records: list[Record] = []
        self._marks = Marks()
        self._lines: list[int] = []
        self._line = 0
        self._has_rows = False

    def rows(self, messages: Iterable[Message]) -> Iterator[Rows]:
        size = 0
        for message in messages:
            try:
                self._read(message)
            except _Malformed as problem:
                self._add({}, message, None, None)
                self._marks.set(PROBLEM, str(problem))
                self._marks.set(TEXT, message.text.encode(errors="replace").decode())
            size += len(message.text)
            if self._records and (size > limits.CHUNK_BYTES or len(self._records) > CHUNK_CELLS // 20):
                yield self._chunk()
                size = 0
        if self._records:
            yield self._chunk()
        if not self._has_rows:  # deletions and bad lines do not show the table's columns
            shown = set(chain.from_iterable(self._keys.values()))
            yield of_columns([n for n in self.source.columns if not matching(self.source, n, shown)], [], [])

    def truncations(self, name: str) -> Iterator[Delivery]:
        """Asked once the rows have been read."""
        for place, time in self._truncations.items():
            nothing = [of_columns(list(self.source.columns), [], [])]
            yield Delivery(f"{name} (TRUNCATE)", moment(time), "snapshot", nothing, stamp=str(place))

    def _read(self, message: Message) -> None:
        event, schema = _opened(message.text)
        if event is None or ("op" not in event and _is_about_no_row(event)) or event.get("op") == "m":
            return
        op, origin = event.get("op"), event.get("source")
        if op not in ("c", "r", "u", "d", "t"):
            raise _Malformed("the line is not a Debezium change event: it has no known op")
        origin = origin if type(origin) is dict else {}
        if not self._is_of_our_table(origin.get("table"), message):
            return
        time = time_of(origin) or time_of(event)
        place = self.places.of(origin, op == "r", time)
        if op == "t":
            if time is None:
                raise _Malformed("the TRUNCATE has no time")
            self._truncations[place] = self.places.truncation(place, time)
            return
        before = self.values.record(event.get("before"), schema, "before")
        after = None if op == "d" else self.values.record(event.get("after"), schema, "after")
        if op == "d":
            before = before or self._kafka_key(message)
            self._delete(before, message, time, place)
        elif not after:
            raise _Malformed("the event has no row in after")
        else:
            moved = bool(before) and any(before.get(k) not in (None, after[k]) for k in self._key_of(after))
            self._has_rows = True
            if moved:
                self._delete(before, message, time, place)
            self._add(after, message, time, place + (READ if op == "r" else CHANGE))
            if unsent := self._unsent(after, before, message):
                self._marks.unsent(unsent)
            # A connector sends a change of the primary key as a deletion and a creation, at one place.
            if moved or (op == "c" and (unsent or self.places.is_its_own(place))):
                self._marks.moved()

    def _unsent(self, after: Record, before: Record, message: Message) -> list[str]:
        if not may_have_placeholder(message.text):
            return []
        unsent = [name for name, value in after.items() if is_placeholder(value)]
        for name in unsent:
            after[name] = None if is_placeholder(before.get(name)) else before.get(name) or None
        return [name for name in unsent if after[name] is None]

    def _delete(self, before: Record, message: Message, time: int | None, place: int) -> None:
        if not (key := {name: before[name] for name in self._key_of(before)}):
            raise _Malformed("the deletion has no key in before")
        self._add(key, message, time, place + DELETION)
        self._marks.deleted()

    def _kafka_key(self, message: Message) -> Record:
        key, schema = _opened(message.key.decode(errors="replace")) if message.key else (None, None)
        return self.values.record(key, schema and {"fields": [{**schema, "field": "key"}]}, "key")

    def _key_of(self, record: Record) -> list[str]:
        fields = tuple(record)
        if fields not in self._keys:
            found = (matching(self.source, name, fields)[:1] for name in self.source.key_columns)
            self._keys[fields] = list(chain.from_iterable(found))
        return self._keys[fields]

    def _is_of_our_table(self, table: Any, message: Message) -> bool:
        if type(table) is not str or table == self._table:
            return True
        if self.source.table:
            return fnmatchcase(table.lower(), self.source.table_parts[-1].lower())
        if self._table is not None:
            raise UnreadableDelivery(
                f"It has events of several tables: {self._table}, and {table} at event {message.line}. "
                'Say which to load, with table = "...", which may have *.'
            )
        self._table = table
        return True

    def _add(self, record: Record, message: Message, time: int | None, place: int | None) -> None:
        self._line = max(self._line + 1, message.line)
        self._records.append(record)
        self._lines.append(self._line)
        self._marks.add(time, place)

    def _chunk(self) -> Rows:
        headers = list(dict.fromkeys(chain.from_iterable(self._records)))
        limits.check_columns(len(headers))
        columns = [self.values.texts(h, [record.get(h) for record in self._records]) for h in headers]
        rows = self._marks.rows(headers, columns, self._lines)
        self._records, self._marks, self._lines = [], Marks(), []
        return rows


def _opened(text: str) -> tuple[Record | None, Record | None]:
    """The payload and its schema. A tombstone has neither."""
    try:
        value = _decode(text)
        if ("\\u" in text or not text.isascii()) and _HALF_A_CHARACTER.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise _Malformed("the line is not valid JSON") from None
    schema = None
    if type(value) is dict and "payload" in value:
        value, schema = value["payload"], value.get("schema")
    if value is not None and type(value) is not dict:
        raise _Malformed("the line is not a JSON object")
    return value, schema if type(schema) is dict else None


def _is_about_no_row(event: Record) -> bool:
    """A heartbeat, the start or end of a transaction, or a change of schema."""
    marks_transaction = event.get("status") in ("BEGIN", "END") and "event_count" in event
    return event.keys() == {"ts_ms"} or marks_transaction or ("ddl" in event and "source" in event)
