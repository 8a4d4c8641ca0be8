"""Formatting of typed values as text, in one form that does not depend on a locale."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from json.encoder import encode_basestring
from string import digits
from typing import Any

from entrepot.extract.files import limits


class Number(str):
    """A JSON number, kept as its original text so that no digit is lost."""

    __slots__ = ()


_KINDS: dict[type, str] = {bool: "boolean", datetime: "timestamp", date: "date"}
_KINDS |= dict.fromkeys((Number, int, float, Decimal), "number")


def _format_duration(span: timedelta) -> str:
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    seconds = f"{rest.seconds:02}.{rest.microseconds:06}".rstrip("0").rstrip(".")
    return f"{'-' * (span < timedelta())}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


_FORMATTERS: list[tuple[Any, Callable[[Any], str]]] = [
    (str, lambda text: text),
    (bool, lambda flag: "true" if flag else "false"),
    (Decimal, lambda number: format(number, "f")),
    ((date, time), lambda moment: moment.isoformat()),
    (timedelta, _format_duration),
    ((bytes, bytearray, memoryview), lambda data: b64encode(data).decode()),
    ((Mapping, list, tuple), lambda nested: as_json(nested)),
]


def format_value(value: Any) -> str | None:
    """Format a value as text: dates in ISO form, bytes in base64, nested values as JSON."""
    value_type: type = type(value)
    return None if value is None else _find_formatter(value_type)(value)


@lru_cache(maxsize=256)
def _find_formatter(value_type: type) -> Callable[[Any], str]:
    return next((formatter for kind, formatter in _FORMATTERS if issubclass(value_type, kind)), str)


def as_json(value: Any, depth: int = 0) -> str:
    """Serialise a value as compact JSON, keeping the exact digits of its numbers."""
    if depth > limits.NESTING:
        raise limits.too_deep()
    if type(value) is Number:
        return value
    if type(value) is str:
        return encode_basestring(value)
    if isinstance(value, (list, tuple)):
        return "[" + ",".join([as_json(inner, depth + 1) for inner in value]) + "]"
    if isinstance(value, (dict, Mapping)):
        pairs = [f"{encode_basestring(str(key))}:{as_json(inner, depth + 1)}" for key, inner in value.items()]
        return "{" + ",".join(pairs) + "}"
    if value is None:
        return "null"
    text = format_value(value) or ""
    return text if isinstance(value, int | float | Decimal) else encode_basestring(text)


class ValueKinds:
    """Tracks which kinds of typed value each header had. Call it to get `Delivery.columns`."""

    def __init__(self) -> None:
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        self.path: tuple[str, ...] = ()  # in a nested file, where the values' records were found

    def add(self, header: str, kind: str) -> None:
        self._seen[header].add(kind)

    def observe(self, header: str, values: Iterable[Any], types: set[type]) -> None:
        """Record the kinds of a column's values. `types` is the set of their Python types."""
        seen = self._seen[header]
        for value_type in types:
            seen.update([kind for known, kind in _KINDS.items() if issubclass(value_type, known)][:1])
        # Text with no digit, such as "n/a", parses alike in every locale, so the column is not mixed.
        if str in types and "text" not in seen:
            texts = values if types == {str} else [value for value in values if type(value) is str]
            joined = "".join(texts)
            seen.update(["text"] if any(digit in joined for digit in digits) else [])

    def __call__(self) -> dict[str, str]:
        kinds = {h: seen - {"date"} if "timestamp" in seen else seen for h, seen in self._seen.items()}
        return {h: "mixed" if len(seen) > 1 else min(seen) for h, seen in kinds.items() if seen - {"text"}}
