"""A decoder for PostgreSQL's pgoutput messages, in version 1 of the protocol, with values as text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from struct import Struct

from entrepot.extract.capture.changes import Cells
from entrepot.extract.capture.log_reader import Boundary, Event, Truncation

_BEGIN, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE = b"BRIUDT"
_TEXT, _NULL, _NEW = b"tnN"
_YEAR_2000 = 946_684_800_000_000
_MONEY = 790
_unpack_uint32 = Struct(">I").unpack_from
_unpack_begin = Struct(">xQq").unpack_from


class Decoder:
    """Decodes the messages about one table, which is identified by its oid."""

    def __init__(self, oid: int, selected: Sequence[str], money_scale: int) -> None:
        self.oid, self.selected, self.money_scale = oid.to_bytes(4), selected, money_scale
        self.indexes: list[int] = []  # for each column sent, its index among the selected columns, or -1
        self.money_indexes: list[int] = []

    def decode(self, messages: Iterable[bytes], start: int, end: int) -> Iterator[Event]:
        """Yield the events of the transactions that committed at or after `start` and before `end`."""
        wanted, oid = False, self.oid
        for message in messages:
            kind = message[0]
            if kind == _BEGIN:
                commit, time = _unpack_begin(message)
                if wanted := start <= commit < end:
                    yield Boundary(commit, time + _YEAR_2000)
            elif kind == _TRUNCATE:
                if wanted and any(message[at : at + 4] == oid for at in range(6, len(message), 4)):
                    yield Truncation()
            elif message[1:5] != oid:
                continue
            elif kind == _RELATION:
                self._read_relation(message)
            elif wanted and kind in (_INSERT, _UPDATE, _DELETE):
                old, at = None, 5
                # In an old row, a null may also mean that the column is not in the key.
                if message[at] != _NEW:
                    old, at = self._read_tuple(message, at, null=...)
                yield (
                    old,
                    None if kind == _DELETE else self._read_tuple(message, at, null=None)[0],
                    len(message),
                )
        yield Boundary(max(start, end))

    def _read_relation(self, message: bytes) -> None:
        """Read a Relation message, which lists the columns that later rows will have."""
        # Skip the names, the replica identity and the column count.
        at = message.index(0, message.index(0, 5) + 1) + 4
        self.indexes, self.money_indexes = [], []
        while at < len(message):
            end = message.index(0, at + 1)
            name = message[at + 1 : end].decode()
            self.indexes.append(self.selected.index(name) if name in self.selected else -1)
            if name in self.selected and _unpack_uint32(message, end + 1)[0] == _MONEY:
                self.money_indexes.append(self.indexes[-1])
            at = end + 9

    def _read_tuple(self, message: bytes, at: int, null: object) -> tuple[Cells, int]:
        """Return a row's cells and the offset after them. A column that the table lacked then is `...`."""
        cells: Cells = [...] * (len(self.selected) + 1)  # the extra cell absorbs unselected columns
        at += 3
        for index in self.indexes:
            kind = message[at]
            if kind == _TEXT:
                start = at + 5
                at = start + _unpack_uint32(message, at + 1)[0]
                cells[index] = message[start:at]
            else:
                at += 1
                if kind == _NULL:
                    cells[index] = null
        cells.pop()
        for index in self.money_indexes:
            if isinstance(cells[index], bytes):
                cells[index] = self._parse_money(cells[index])
        return cells, at

    def _parse_money(self, money: bytes) -> str:
        """Return a `money` value as a plain decimal. The server sends it formatted for its locale."""
        amount = Decimal(re.sub(rb"\D", b"", money).decode()).scaleb(-self.money_scale)
        return format(-amount if re.search(rb"[-(]", money) else amount, "f")
