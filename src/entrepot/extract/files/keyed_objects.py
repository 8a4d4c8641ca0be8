"""Objects whose keys are data, such as a stock by SKU. A column for each key would take rows x keys cells."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from entrepot.extract.files import limits
from entrepot.extract.files.declared_columns import DeclaredColumns

OTHER_FIELDS = "(other fields)"


class KeyedObjects:
    """Chooses which fields of a delivery's objects get a column. The rest of an object shares one."""

    def __init__(self, expected: DeclaredColumns) -> None:
        self._expected = expected
        self._with_column: dict[str, set[str]] = {}  # by the object's path, which ends in a dot
        self._shared_headers: dict[str, str] = {}  # by path, for the objects that are keyed by data

    def split(
        self, path: str, objects: Sequence[Mapping[str, Any]], keys: Collection[str]
    ) -> tuple[Collection[str], dict[str, list[Any]]]:
        """Return those of the objects' `keys` that get a column, and the column for the others, if any."""
        known = self._with_column.setdefault(path, set())
        if path not in self._shared_headers:
            if not self._is_keyed(path, objects, len(known.union(keys))):
                known.update(keys)
                return keys, {}
            # The object's own name is only for a column that has all of it, in every row.
            self._shared_headers[path] = path[:-1] if path and not known else path + OTHER_FIELDS
        header = self._shared_headers[path]
        own = dict.fromkeys(key for key in keys if key in known or self._expected.needs(f"{path}{key}"))
        apart = own if header.endswith(OTHER_FIELDS) else ()
        return own, {header: [self._select(path, fields, apart) or None for fields in objects]}

    def _is_keyed(self, path: str, objects: Sequence[Mapping[str, Any]], keys: int) -> bool:
        if keys <= (limits.OBJECT_KEYS if path else limits.RECORD_KEYS) or not (
            path or self._expected.columns
        ):
            return False
        sizes = list(filter(None, map(len, objects)))
        is_sparse = 4 * sum(sizes) < keys * len(sizes)
        return is_sparse or (bool(path) and keys > limits.RECORD_KEYS)

    def _select(self, path: str, fields: Mapping[str, Any], apart: Collection[str] = ()) -> dict[str, Any]:
        """Return an object without the fields that are `apart`, and without those that must not be stored."""
        if not self._expected.withholds:
            return {key: value for key, value in fields.items() if key not in apart}
        if path.count(".") > limits.NESTING:
            raise limits.too_deep()
        return {
            key: self._select(f"{path}{key}.", value) if isinstance(value, Mapping) else value
            for key, value in fields.items()
            if key not in apart and not self._expected.is_withheld(f"{path}{key}")
        }
