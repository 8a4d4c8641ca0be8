"""Turning nested objects into columns that are named by their dotted paths."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from operator import methodcaller
from typing import Any

from entrepot.extract.files import limits
from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.keyed_objects import KeyedObjects
from entrepot.extract.files.record_paths import list_paths

Columns = dict[str, list[Any]]
SURROGATE = re.compile("[\ud800-\udfff]")


class DuplicateKeys(dict[str, Any]):
    """A JSON object that has the same key twice, with different values."""


class TooManyCells(Exception):
    """The records of a chunk have so many different fields that it must be split."""


class FieldColumns:
    """Makes the columns of one delivery's objects. A row that cannot be flattened gets one of `problems`."""

    def __init__(self, expected: DeclaredColumns) -> None:
        self._expected, self._keyed = expected, KeyedObjects(expected)
        self._cells_left = math.inf

    def flatten_records(self, records: Sequence[Any], problems: list[str | None]) -> Columns:
        """Return a chunk's columns, or raise `TooManyCells`."""
        self._cells_left = limits.SPARSE_CHUNK_CELLS
        try:
            return self.flatten(records, problems)
        finally:
            self._cells_left = math.inf

    def flatten(
        self, records: Sequence[Any], problems: list[str | None], prefix: str = "", depth: int = 1
    ) -> Columns:
        """Return each field's values, keyed by dotted path. `records` has {} where a row lacks the object."""
        if depth > limits.NESTING:
            raise limits.too_deep()
        if DuplicateKeys in set(map(type, records)):
            for row, record in enumerate(records):
                if type(record) is DuplicateKeys:
                    problems[row] = "the record has two values under one name"
        orders = dict.fromkeys(map(tuple, records))
        found_keys = dict.fromkeys(chain.from_iterable(orders))
        keys, shared = self._keyed.split(prefix, records, found_keys)
        limits.check_columns(len(keys))
        self._cells_left -= len(keys) * len(records)
        if self._cells_left < 0 and len(records) > 1:
            raise TooManyCells
        columns: Columns = {}
        if len(orders) == 1 and len(keys) == len(found_keys):  # as usual, the records are rows of a table
            by_key: Iterator[list[Any]] = map(list, zip(*map(methodcaller("values"), records), strict=True))
        else:
            by_key = ([record.get(key) for record in records] for key in keys)
        for key, values in zip(keys, by_key, strict=True):
            header = prefix + SURROGATE.sub("\ufffd", str(key))
            found, types = {header: values}, set(map(type, values))
            if list in types and self._expected.inside(header) and not self._expected.takes_whole(header):
                siblings = self._expected.columns_among(f"{prefix}{other}" for other in keys)
                self._unwrap_lists(header, values, problems, siblings)
                types = set(map(type, values))
            if any(issubclass(kind, Mapping) for kind in types):
                found = self._flatten_object(header, values, problems, depth)
            for path, cells in found.items():
                columns[path] = _merge_columns(columns[path], cells, problems) if path in columns else cells
            limits.check_columns(len(columns))
        return columns | shared

    def _unwrap_lists(
        self, path: str, values: list[Any], problems: list[str | None], taken: set[str]
    ) -> None:
        """Where columns are declared inside a list, replace it by its one member. Several make a bad row."""
        for row, value in enumerate(values):
            if type(value) is list:
                paths = (p for member in value for p in list_paths(member, f"{path}.", self._expected))
                wanted = self._expected.columns_among(paths) - taken
                if wanted and len(value) == 1:
                    values[row] = value[0]
                elif wanted:
                    problems[row] = (
                        f"the record has several values for {min(wanted)}; declare their list as a source "
                        "of its own, or as a json column"
                    )

    def _flatten_object(
        self, header: str, values: list[Any], problems: list[str | None], depth: int
    ) -> Columns:
        """Return the columns for a field that holds objects. A declared field is kept whole."""
        declared = self._expected.takes_whole(header)
        if declared and not self._expected.inside(header):
            return {header: values}
        kinds = {kind for kind in set(map(type, values)) if issubclass(kind, Mapping)}
        objects: list[Any] = [value if type(value) in kinds else {} for value in values]
        inner = self.flatten(objects, problems, f"{header}.", depth + 1)
        if declared:
            return {header: values} | {
                path: cells for path, cells in inner.items() if path != header and self._expected.column(path)
            }
        others = [None if type(value) in kinds else value for value in values]
        if header in inner:  # the object is kept whole
            return inner | {header: _merge_columns(inner[header], others, problems)}
        return inner | ({header: others} if not inner or others.count(None) < len(others) else {})


def _merge_columns(first: list[Any], second: list[Any], problems: list[str | None]) -> list[Any]:
    """Merge two columns that have the same path, as `{"a.b": 1}` and `{"a": {"b": 1}}` do."""
    for row, (one, other) in enumerate(zip(first, second, strict=True)):
        if one is not None and other is not None and one != other:
            problems[row] = "the record has two values under one path"
    return [other if one is None else one for one, other in zip(first, second, strict=True)]
