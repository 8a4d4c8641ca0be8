"""The conversion of Debezium's JSON change events, with or without their schema, into rows."""

import json
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any, NamedTuple

from entrepot.errors import UnreadableDelivery
from entrepot.extract.capture.changes import CHUNK_CELLS, Marks
from entrepot.extract.capture.debezium_values import ValueDecoder, is_placeholder, may_have_placeholder
from entrepot.extract.capture.log_positions import CHANGE, DELETION, READ, LogPositions, read_time
from entrepot.extract.capture.log_reader import to_datetime
from entrepot.extract.delivery import PROBLEM, TEXT, Delivery, Position, Rows
from entrepot.extract.files import limits
from entrepot.extract.files.cells import Number
from entrepot.extract.files.chunks import rows_from_columns
from entrepot.extract.remote.selection import find_headers
from entrepot.project import Source

Record = dict[str, Any]
_decode = json.JSONDecoder(parse_float=Number, parse_constant=Number, strict=False).decode
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


class Message(NamedTuple):
    """The text of one event, with its line or ordinal in the delivery."""

    line: int
    text: str
    key: bytes | None = None  # the Kafka message's key


class _Malformed(Exception):
    """An event that cannot be used, and becomes a row error."""

    pass


class EventReader:
    """Reads the events of one delivery, and updates `position` as it goes."""

    def __init__(self, source: Source, position: Position) -> None:
        self.source, self.positions, self.values = source, LogPositions(position), ValueDecoder(source)
        self._truncations: dict[int, int] = {}  # inscription times, by log position
        self._table: str | None = None
        self._keys: dict[tuple[str, ...], list[str]] = {}  # the key fields, by a record's field names
        self._records: list[Record] = []
        self._marks = Marks()
        self._lines: list[int] = []
        self._line = 0
        self._has_rows = False

    def read_rows(self, messages: Iterable[Message]) -> Iterator[Rows]:
        """Yield the events as chunks of rows. A malformed one becomes a row marked with its problem."""
        size = 0
        for message in messages:
            try:
                self._read_message(message)
            except _Malformed as problem:
                self._add({}, message, None, None)
                self._marks.set(PROBLEM, str(problem))
                self._marks.set(TEXT, message.text.encode(errors="replace").decode())
            size += len(message.text)
            if self._records and (size > limits.CHUNK_BYTES or len(self._records) > CHUNK_CELLS // 20):
                yield self._build_chunk()
                size = 0
        if self._records:
            yield self._build_chunk()
        if not self._has_rows:  # deletions and malformed lines do not show the table's columns
            key_fields = set(chain.from_iterable(self._keys.values()))
            yield rows_from_columns(
                [n for n in self.source.columns if not find_headers(self.source, n, key_fields)], [], []
            )

    def deliver_truncations(self, name: str) -> Iterator[Delivery]:
        """Yield an empty snapshot for each TRUNCATE. Call it after the rows have been read."""
        for place, time in self._truncations.items():
            empty = [rows_from_columns(list(self.source.columns), [], [])]
            yield Delivery(f"{name} (TRUNCATE)", to_datetime(time), "snapshot", empty, stamp=str(place))

    def _read_message(self, message: Message) -> None:
        event, schema = _parse_envelope(message.text)
        if event is None or ("op" not in event and _is_control_event(event)) or event.get("op") == "m":
            return
        op, origin = event.get("op"), event.get("source")
        if op not in ("c", "r", "u", "d", "t"):
            raise _Malformed("the line is not a Debezium change event: it has no known op")
        origin = origin if type(origin) is dict else {}
        if not self._is_of_our_table(origin.get("table"), message):
            return
        time = read_time(origin) or read_time(event)
        place = self.positions.locate(origin, op == "r", time)
        if op == "t":
            if time is None:
                raise _Malformed("the TRUNCATE has no time")
            self._truncations[place] = self.positions.assign_truncation_time(place, time)
            return
        before = self.values.decode_record(event.get("before"), schema, "before")
        after = None if op == "d" else self.values.decode_record(event.get("after"), schema, "after")
        if op == "d":
            before = before or self._read_kafka_key(message)
            self._add_deletion(before, message, time, place)
        elif not after:
            raise _Malformed("the event has no row in after")
        else:
            moved = bool(before) and any(
                before.get(k) not in (None, after[k]) for k in self._find_key_fields(after)
            )
            self._has_rows = True
            if moved:
                self._add_deletion(before, message, time, place)
            self._add(after, message, time, place + (READ if op == "r" else CHANGE))
            if unsent := self._resolve_unsent(after, before, message):
                self._marks.mark_unsent(unsent)
            # Debezium sends a change of primary key as a deletion and a creation at one log position.
            if moved or (op == "c" and (unsent or self.positions.is_unique_place(place))):
                self._marks.mark_moved()

    def _resolve_unsent(self, after: Record, before: Record, message: Message) -> list[str]:
        """Fill in unchanged values from `before`, and return the fields that are still unknown."""
        if not may_have_placeholder(message.text):
            return []
        unsent = [name for name, value in after.items() if is_placeholder(value)]
        for name in unsent:
            after[name] = None if is_placeholder(before.get(name)) else before.get(name) or None
        return [name for name in unsent if after[name] is None]

    def _add_deletion(self, before: Record, message: Message, time: int | None, place: int) -> None:
        if not (key := {name: before[name] for name in self._find_key_fields(before)}):
            raise _Malformed("the deletion has no key in before")
        self._add(key, message, time, place + DELETION)
        self._marks.mark_deleted()

    def _read_kafka_key(self, message: Message) -> Record:
        key, schema = _parse_envelope(message.key.decode(errors="replace")) if message.key else (None, None)
        return self.values.decode_record(key, schema and {"fields": [{**schema, "field": "key"}]}, "key")

    def _find_key_fields(self, record: Record) -> list[str]:
        fields = tuple(record)
        if fields not in self._keys:
            found = (find_headers(self.source, name, fields)[:1] for name in self.source.key_columns)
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

    def _build_chunk(self) -> Rows:
        headers = list(dict.fromkeys(chain.from_iterable(self._records)))
        limits.check_columns(len(headers))
        columns = [
            self.values.convert_to_text(h, [record.get(h) for record in self._records]) for h in headers
        ]
        rows = self._marks.build_rows(headers, columns, self._lines)
        self._records, self._marks, self._lines = [], Marks(), []
        return rows


def _parse_envelope(text: str) -> tuple[Record | None, Record | None]:
    """Return an event's payload and its schema. A tombstone has neither."""
    try:
        value = _decode(text)
        if ("\\u" in text or not text.isascii()) and _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        raise _Malformed("the line is not valid JSON") from None
    schema = None
    if type(value) is dict and "payload" in value:
        value, schema = value["payload"], value.get("schema")
    if value is not None and type(value) is not dict:
        raise _Malformed("the line is not a JSON object")
    return value, schema if type(schema) is dict else None


def _is_control_event(event: Record) -> bool:
    """True for a heartbeat, the start or end of a transaction, or a schema change."""
    marks_transaction = event.get("status") in ("BEGIN", "END") and "event_count" in event
    return event.keys() == {"ts_ms"} or marks_transaction or ("ddl" in event and "source" in event)
