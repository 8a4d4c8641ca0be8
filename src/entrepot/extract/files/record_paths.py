"""Detection of the path to the records in a JSON or XML document, when `records` is not set."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from entrepot.errors import UnreadableDelivery
from entrepot.extract.files.declared_columns import DeclaredColumns

_MAX_DEPTH = 8
_SAMPLE_SIZE = 50


class _Candidate(NamedTuple):
    """A path in the document at which the records might be."""

    path: tuple[str, ...]
    is_list: bool
    columns: set[str]  # the declared columns that its objects have
    size: int


def find_records(head: Any, expected: DeclaredColumns) -> tuple[str, ...]:
    """Return the path to the records, given the parsed start of a document.

    It is the outermost list whose objects have the key, or else the object with the most declared columns.
    """
    candidates = list(_find_candidates([head], (), expected))
    keyed = [candidate for candidate in candidates if expected.key and candidate.columns >= expected.key]
    if not keyed:
        return _choose_by_shape(candidates, expected)
    best = max(keyed, key=lambda candidate: (len(candidate.columns), -len(candidate.path)))
    on_other_branches = [p for p in keyed if any(a != b for a, b in zip(p.path, best.path, strict=False))]
    if rivals := [
        candidate for candidate in on_other_branches if candidate.columns >= best.columns - expected.optional
    ]:
        raise _ambiguity_error([best, *rivals])
    return best.path


def _choose_by_shape(candidates: list[_Candidate], expected: DeclaredColumns) -> tuple[str, ...]:
    """Choose the path to the records when no candidate has the key."""
    lists = [candidate for candidate in candidates if candidate.is_list or candidate.columns]
    if not lists or not lists[0].path or candidates[0].columns:
        return ()
    best = max(lists, key=lambda c: (len(c.columns), c.size > 0, -len(c.path), c.size))
    if expected.columns and not best.size:  # the empty list may be one of errors, in a reply with no data
        raise _ambiguity_error(lists)
    return best.path


def _ambiguity_error(candidates: list[_Candidate]) -> UnreadableDelivery:
    choices = " or ".join(f'records = "{".".join(candidate.path)}"' for candidate in candidates[:5])
    return UnreadableDelivery(f"It is not clear which list holds the records. Set {choices}.")


def _find_candidates(
    values: list[Any], path: tuple[str, ...], expected: DeclaredColumns
) -> Iterator[_Candidate]:
    is_list = any(isinstance(value, list) for value in values)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    objects = [item for item in items if isinstance(item, dict)][:_SAMPLE_SIZE]
    if not objects and (items or not is_list):
        return
    columns = expected.columns_among(
        header for record in objects for header in list_paths(record, "", expected)
    )
    yield _Candidate(path, is_list, columns, len(items))
    has_part_of_key = set() < columns & expected.key < expected.key  # so they may be the records' parents
    if len(path) < _MAX_DEPTH and (has_part_of_key or not (is_list and (columns or not expected.key))):
        for key in dict.fromkeys(key for record in objects for key in record):
            yield from _find_candidates(
                [record[key] for record in objects if key in record], (*path, key), expected
            )


def list_paths(record: Any, prefix: str, expected: DeclaredColumns) -> Iterator[str]:
    """Yield the paths of an object's fields, and of those within them that may be declared."""
    for key, value in record.items() if isinstance(record, dict) else ():
        yield f"{prefix}{key}"
        if isinstance(value, dict) and expected.inside(f"{prefix}{key}"):
            yield from list_paths(value, f"{prefix}{key}.", expected)
