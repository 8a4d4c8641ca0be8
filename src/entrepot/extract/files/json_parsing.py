"""Parsing JSON so that numbers keep their digits, and a key that is given twice is noticed."""

import json
from typing import Any

from entrepot.extract.files import limits
from entrepot.extract.files.cells import Number
from entrepot.extract.files.field_columns import DuplicateKeys


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    return (
        fields
        if len(fields) == len(pairs) or all(fields[k] == v for k, v in pairs)
        else DuplicateKeys(fields)
    )


DECODER = json.JSONDecoder(
    parse_float=Number, parse_int=Number, parse_constant=Number, object_pairs_hook=_build_object, strict=False
)


def loads(text: str) -> Any:
    """Parse JSON, keeping the exact digits of its numbers. Raises json.JSONDecodeError."""
    try:
        return DECODER.decode(text)
    except RecursionError:
        raise limits.too_deep() from None
