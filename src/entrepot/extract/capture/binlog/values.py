"""The decoding of the values in a binlog row, each to the same text as a snapshot of the table gives."""

import codecs
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from struct import Struct, pack, unpack
from time import gmtime, strftime
from typing import Any
from uuid import UUID

from entrepot.extract.capture.binlog import column_types as types
from entrepot.extract.capture.binlog.packed_values import (
    Formatter,
    format_datetime,
    format_fraction,
    format_time,
    make_decimal_formatter,
)

Read = Callable[[bytes, int], tuple[Any, int]]  # returns a value and the offset of the next

_CODECS = {
    "utf16": "utf-16-be",
    "ucs2": "utf-16-be",
    "utf32": "utf-32-be",
    "koi8r": "koi8-r",
    "koi8u": "koi8-u",
}
_CODECS |= {"latin7": "iso8859-13", "utf16le": "utf-16-le"}
_LATIN1 = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_BINARY_TYPES: dict[str, Formatter] = {  # MariaDB logs these as plain bytes
    "uuid": lambda data: str(UUID(bytes=data)),
    "inet4": lambda data: str(IPv4Address(data)),
    "inet6": lambda data: f"::ffff:{v4}" if (v4 := IPv6Address(data).ipv4_mapped) else str(IPv6Address(data)),
}


class Undecodable(Exception):
    """The log has changes that cannot be decoded. The message completes the sentence "The binlog has ..."."""


@dataclass
class Field:
    """A column, as a table map describes it."""

    type: int
    # By type: a length, the width of a length prefix, a decimal's precision, or a time's fractional digits.
    size: int = 0
    scale: int = 0
    unsigned: bool = False
    charset: str = "binary"
    members: Sequence[bytes] = ()
    name: str = ""


def make_reader(field: Field, declared: str | None) -> Read | int:
    """Return a function that reads one value of the column.

    `declared` is the column's SQL type, or None if its values are only to be skipped.

    Most of a log is text that needs no decoding. For that, the result is just the width of its length prefix,
    so that the caller can slice the value out itself.
    """
    if field.type in (types.VARCHAR, types.STRING):
        return _make_counted_reader(
            1 if field.size < 256 else 2, declared and _make_text_formatter(field, declared)
        )
    if field.type in (types.BLOB, types.GEOMETRY, types.VECTOR):
        return _make_counted_reader(field.size, declared and _make_text_formatter(field, declared))
    if field.type == types.JSON:
        from entrepot.extract.capture.binlog.json_values import format_json

        return _make_counted_reader(field.size, declared and format_json)
    if field.type in types.INTEGERS and "zerofill" not in (declared or ""):
        return _make_integer_reader(types.INTEGERS[field.type], not field.unsigned)
    size, formatter = _make_fixed_formatter(field, declared or "")
    if declared is None:
        return lambda data, at: (None, at + size)
    return lambda data, at: (formatter(data[at : at + size]), at + size)


def _make_integer_reader(size: int, signed: bool) -> Read:
    if size == 3:
        return lambda data, at: (str(int.from_bytes(data[at : at + 3], "little", signed=signed)), at + 3)
    code = {1: "b", 2: "h", 4: "i", 8: "q"}[size]
    unpack_from = Struct(f"<{code if signed else code.upper()}").unpack_from
    return lambda data, at: (str(unpack_from(data, at)[0]), at + size)


def _make_counted_reader(width: int, formatter: Any) -> Read | int:
    """Return a reader for values that follow a length of `width` bytes."""
    if not formatter and width <= 2:
        return width

    def read(data: bytes, at: int) -> tuple[Any, int]:
        start = at + width
        end = start + _little_endian(data[at:start])
        return formatter(data[start:end]) if formatter else data[start:end], end

    return read


def _make_text_formatter(field: Field, declared: str) -> Formatter | None:
    """Return a function that converts the column's bytes to text, or None if they are UTF-8 already."""
    if field.charset.startswith("utf8") or field.charset == "ascii":
        return None
    if field.charset == "latin1":
        return lambda data: codecs.charmap_decode(data, "strict", _LATIN1)[0]
    if field.charset == "binary":  # the log drops the zeros that pad a BINARY(n)
        size, formatter = (
            field.size if field.type == types.STRING else 0,
            _BINARY_TYPES.get(declared, b64encode),
        )
        return lambda data: formatter(data.ljust(size, b"\0"))
    try:
        codec = codecs.lookup(_CODECS.get(field.charset, field.charset)).name
    except LookupError:
        raise Undecodable(f"text in the character set {field.charset}") from None
    return lambda data: data.decode(codec)


def _make_fixed_formatter(field: Field, declared: str) -> tuple[int, Formatter]:
    """Return the size of a fixed-size value, and a function that formats it."""
    kind, digits, fraction = field.type, field.size, (field.size + 1) // 2
    if kind in types.INTEGERS:
        width = int(declared.partition("(")[2].partition(")")[0] or 0)
        return types.INTEGERS[kind], lambda data: str(_little_endian(data)).zfill(width)
    if kind in (types.ENUM, types.SET):
        formatter = _make_text_formatter(field, "") if declared else None
        members = [
            formatter(member) if formatter else member.decode(errors="replace") for member in field.members
        ]
        if kind == types.ENUM:
            return field.size, lambda data: members[_little_endian(data) - 1] if any(data) else ""
        return field.size, lambda data: ",".join(
            m for i, m in enumerate(members) if _little_endian(data) >> i & 1
        )
    formatters: dict[int, tuple[int, Formatter]] = {
        types.FLOAT: (4, _format_float),
        types.DOUBLE: (8, lambda data: repr(unpack("<d", data)[0]).removesuffix(".0")),
        types.YEAR: (1, lambda data: str(data[0] + 1900) if data[0] else "0000"),
        types.DATE: (3, _format_date),
        types.BIT: (field.size, lambda data: str(int.from_bytes(data))),
        types.TIMESTAMP: (4 + fraction, lambda data: _format_timestamp(data, digits)),
        types.DATETIME: (5 + fraction, lambda data: format_datetime(_unpack_time(data, 5), digits)),
        types.TIME: (3 + fraction, lambda data: format_time(_unpack_time(data, 3), digits)),
    }
    if kind == types.DECIMAL:
        return make_decimal_formatter(field.size, field.scale)
    if kind not in formatters:
        raise Undecodable(f"a column of the type numbered {kind}")
    return formatters[kind]


def _little_endian(data: bytes) -> int:
    return int.from_bytes(data, "little")


@lru_cache(maxsize=2**16)
def _format_date(data: bytes) -> str:
    number = _little_endian(data)
    return f"{number >> 9:04}-{number >> 5 & 15:02}-{number & 31:02}"


def _format_float(data: bytes) -> str:
    """Format a 32-bit float with the fewest digits that give the same float back."""
    (number,) = unpack("<f", data)
    for digits in range(6, 9):
        shorter = f"{number:.{digits}g}"
        if abs(float(shorter)) < 3.4028235677e38 and pack("<f", float(shorter)) == data:
            return shorter
    return f"{number:.9g}"


def _unpack_time(data: bytes, whole_size: int) -> int:
    """Return a stored time as one signed integer: its fields, and then 24 bits of microseconds."""
    number, rest = int.from_bytes(data) - (1 << 8 * len(data) - 1), len(data) - whole_size
    fields, fraction = divmod(abs(number), 1 << 8 * rest)
    return ((fields << 24) + fraction * int(100 ** (3 - rest))) * (-1 if number < 0 else 1)


def _format_timestamp(data: bytes, digits: int) -> str:
    clock = (
        strftime("%Y-%m-%d %H:%M:%S", gmtime(int.from_bytes(data[:4])))
        if any(data)
        else format_datetime(0, 0)
    )
    return f"{clock}{format_fraction(int.from_bytes(data[4:]) * 100 ** (7 - len(data)), digits)}+00:00"
