"""Short, stable digests of definitions, which tell whether a definition has changed since it was stored."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import date, time, timedelta
from decimal import Decimal

from pydantic import BaseModel

_SCALARS = (str, int, float, Decimal, date, time, timedelta, range, type(None))


def fingerprint(definition: object) -> str:
    """Return 16 hex digits that depend only on the data, never on the name of a class or of its fields."""
    return hashlib.sha256(repr(_to_plain_data(definition)).encode()).hexdigest()[:16]


def _to_plain_data(value: object) -> object:
    if isinstance(value, _SCALARS):
        return value
    if isinstance(value, BaseModel):  # settings go by the names that they have in the project file
        declared = type(value).model_fields
        given = {declared[name].alias or name: getattr(value, name) for name in value.model_fields_set}
        return _to_plain_data(dict(sorted(given.items())))
    if is_dataclass(value):  # a field with repr=False, such as a description, is no part of the definition
        return [_to_plain_data(getattr(value, field.name)) for field in fields(value) if field.repr]
    if isinstance(value, Mapping):
        return {key: _to_plain_data(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_to_plain_data, value))
    if isinstance(value, tuple):
        return tuple(map(_to_plain_data, value))
    raise TypeError(f"A {type(value).__name__} has no stable fingerprint.")
