"""Debezium's ways of sending decimals, dates and times, as plain text.

An event's schema says which is used. With none, the declared type does where it can, and `encoded` where not.
"""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files.cells import Kinds, Number, spelled
from entrepot.extract.files.expected import Expected
from entrepot.project import Source
from entrepot.project.capture import Encoding
from entrepot.project.columns import MOMENTS, NUMBERS

_PLACEHOLDER = "__debezium_unavailable_value"
_AS_BYTES = b64encode(_PLACEHOLDER.encode()).decode()
_PLACEHOLDERS = (
    *(_PLACEHOLDER, _AS_BYTES, [_PLACEHOLDER], [_AS_BYTES], list(_PLACEHOLDER.encode())),
    *({_PLACEHOLDER: _PLACEHOLDER}, f'{{"{_PLACEHOLDER}":"{_PLACEHOLDER}"}}'),
)
_BASE64 = re.compile(r"(?:[\w+/]{4})*(?:[\w+/]{4}|[\w+/]{3}=|[\w+/]{2}==)", re.A)
_NANOSECONDS = {"milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_1980, _2200 = 315 * 10**15, 7258 * 10**15  # in nanoseconds: no number lies between them in two units


class _SchemaString(str):
    """Text that a schema has vouched for."""

    __slots__ = ()


def may_have_placeholder(event: str) -> bool:
    return _PLACEHOLDER in event or _AS_BYTES in event or "[95," in event


def is_placeholder(value: Any) -> bool:
    return value in _PLACEHOLDERS


def _decode_decimal(scale: int, value: str) -> Decimal:
    return Decimal(f"{int.from_bytes(b64decode(value, validate=True), signed=True)}e{-scale}")


def _decode_variable_decimal(value: dict[str, Any]) -> Decimal:
    if abs(value["scale"]) > 20_000:
        raise ValueError
    return _decode_decimal(value["scale"], value["value"])


def _decode_date(days: int) -> date:
    return date(1970, 1, 1) + timedelta(days=days)


def _decode_timestamp(unit: str, count: int) -> datetime:
    """It is the database's wall clock, with no zone."""
    return datetime.min.replace(year=1970) + timedelta(microseconds=count * _NANOSECONDS[unit] // 1000)  # noqa: DTZ901


def _decode_time(unit: str, count: int) -> timedelta:
    return timedelta(microseconds=count * _NANOSECONDS[unit] // 1000)


_DECODERS_BY_TYPE: dict[str, Callable[[Any], Any]] = {
    "Date": _decode_date,
    "VariableScaleDecimal": _decode_variable_decimal,
}
for _prefix, _infer_unit in zip(("", "Micro", "Nano"), _NANOSECONDS, strict=True):
    _DECODERS_BY_TYPE |= {
        f"{_prefix}Timestamp": partial(_decode_timestamp, _infer_unit),
        f"{_prefix}Time": partial(_decode_time, _infer_unit),
    }


class ValueDecoder:
    def __init__(self, source: Source) -> None:
        self.source, self.expected, self.kinds = source, Expected(source), Kinds()
        self._schema: Any = None
        self._decoders: dict[str, dict[str, Callable[[Any], Any]]] = {}  # by part of the event, then field
        self._inferred: dict[str, Encoding] = {}

    def decode_record(self, row: Any, schema: dict[str, Any] | None, part: str) -> dict[str, Any]:
        """A row of an event, with the values that its schema describes decoded."""
        if type(row) is not dict:
            return {}
        if schema is not None:
            if schema != self._schema:
                self._schema, self._decoders = schema, _make_decoders(schema)
            for name, decode in self._decoders.get(part, {}).items():
                if row.get(name) is not None:
                    row[name] = _try_decode(decode, row[name])
        return row

    def convert_to_text(self, header: str, values: list[Any]) -> list[Any]:
        types = set(map(type, values))
        name = self.expected.column(header)
        if name and Number in types and self.source.columns[name].kind in MOMENTS:  # as 19783.0
            values = [
                _try_decode(lambda n: int(n.removesuffix(".0")), v) if type(v) is Number else v
                for v in values
            ]
            types = set(map(type, values))
        if name and (decode := self._choose_decoder(name, values, types)):
            values = [_try_decode(decode, v) if type(v) in (str, int, dict) else v for v in values]
            types = set(map(type, values))
        if not name or self.source.columns[name].kind != "text":
            self.kinds.note(header, values, types)
        if types <= {str, Number, _SchemaString, type(None)}:
            return values
        return list(map(str if types == {int} else spelled, values))

    def _choose_decoder(self, name: str, values: list[Any], types: set[type]) -> Callable[[Any], Any] | None:
        column, encoding = self.source.columns[name], self.source.encoded.get(name)
        if encoding is None:
            if column.kind in NUMBERS and str in types:
                encoding = self._infer_scale(name, [value for value in values if type(value) is str])
            elif column.kind in MOMENTS and int in types:
                encoding = self._infer_unit(name, [value for value in values if type(value) is int])
            elif column.kind in NUMBERS and dict in types:
                return _decode_variable_decimal
        if isinstance(encoding, int):
            return partial(_decode_decimal, encoding)
        if encoding in _NANOSECONDS:
            return partial(_decode_timestamp, str(encoding))
        return _decode_date if encoding == "days" else None

    def _infer_scale(self, name: str, texts: list[str]) -> Encoding:
        """Digits alone, four or eight of them, are both a number and base64."""
        column = self.source.columns[name]
        if name not in self._inferred:
            encoded = [text for text in texts if _BASE64.fullmatch(text)]
            if len(texts) > 2 * len(encoded):
                self._inferred[name] = "plain"
            elif column.kind == "decimal" and not all(map(str.isdigit, encoded)):
                self._inferred[name] = column.scale
            else:
                raise UnreadableDelivery(
                    f"{name} seems to be a decimal in base64, and no schema gives its scale. "
                    f"Write encoded = {{ {name} = 2 }} with the scale that it has in the database, "
                    f'or encoded = {{ {name} = "plain" }} if it is written in digits.'
                )
        return self._inferred[name]

    def _infer_unit(self, name: str, counts: list[int]) -> Encoding:
        if name not in self._inferred:
            units: list[Any] = [
                unit for unit, size in _NANOSECONDS.items() if any(_1980 <= n * size < _2200 for n in counts)
            ]
            if self.source.columns[name].kind == "date" and not units:
                units = ["days"]
            if not units:
                raise UnreadableDelivery(
                    f"{name} is a count since 1970, and the events have no schema to give its unit. Write "
                    f'encoded = {{ {name} = "milliseconds" }}, or "microseconds", "nanoseconds" or "days".'
                )
            self._inferred[name] = units[-1]  # an early time in a fine unit looks like a coarser one
        return self._inferred[name]


def _try_decode(decode: Callable[[Any], Any], value: Any) -> Any:
    """What cannot be decoded stays as it came, for its column's type to refuse."""
    try:
        return decode(value)
    except (ValueError, TypeError, KeyError, ArithmeticError):
        return value


def _make_decoders(schema: dict[str, Any]) -> dict[str, dict[str, Callable[[Any], Any]]]:
    found: dict[str, dict[str, Callable[[Any], Any]]] = {}
    with suppress(
        AttributeError, TypeError, KeyError, ValueError
    ):  # what it fails to say is left to be declared
        for part in schema["fields"]:
            decoders = found[part["field"]] = {}
            for field in part.get("fields", ()):
                name = (field.get("name") or "").rpartition(".")[2]
                if name == "Decimal":
                    decoders[field["field"]] = partial(_decode_decimal, int(field["parameters"]["scale"]))
                elif name in _DECODERS_BY_TYPE:
                    decoders[field["field"]] = _DECODERS_BY_TYPE[name]
                elif field.get("type") == "string":
                    decoders[field["field"]] = _SchemaString
    return found
