"""Recognising records that are the members of a parent's list, such as the lines of an order."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from entrepot.extract.files.declared_columns import DeclaredColumns
from entrepot.extract.files.headers import normalise_header
from entrepot.project import Source

_ID_WORDS = ("id", "uuid", "guid", "key", "no", "nr", "num", "number", "code", "ref", "reference")


class Ancestor(NamedTuple):
    """One of the objects around a record."""

    name: str  # of its list or element
    fields: Mapping[str, Any]
    is_item: bool  # of a list


class ParentField(NamedTuple):
    """Where a declared column's value is found among the objects around a record."""

    level: int  # 0 for the innermost
    name: str


class NestedList(NamedTuple):
    parent: list[str]  # the declared columns that identify the parent
    has_parent_id: bool  # false if they may be something that several parents share, such as a shop's code
    fields: dict[str, ParentField]  # for the columns that the parent has, control columns included


def find_nested_list(
    source: Source, expected: DeclaredColumns, ancestors: Sequence[Ancestor], own: Mapping[str, Any] | None
) -> NestedList | None:
    """Return what ties a record to its parent, or None if no key or reference column comes from a parent.

    `own` has the record's own values by declared column. It is None if the parent's list is empty.
    """
    found: dict[str, ParentField] = {}
    for level, ancestor in enumerate(ancestors):
        for name, value in ancestor.fields.items():
            column = _match_column(expected, level, ancestor, name)
            if column and column not in found and not isinstance(value, Mapping | list):
                is_copy = own is not None and column in own  # a child may repeat its parent's id
                if not is_copy or (column in expected.links and own and own[column] == value):
                    found[column] = ParentField(level, name)
    links = {column: field for column, field in found.items() if column in expected.links}
    if links.keys() >= expected.key:  # with no record to look at, the child's `id` is taken for its parent's
        links = {
            c: field
            for c, field in links.items()
            if c not in expected.key or normalise_header(c) not in _ID_WORDS
        }
    if not links or links.keys() >= expected.key:
        return None
    nearest = min(field.level for field in links.values())
    is_nearest = not any(ancestor.is_item for ancestor in ancestors[:nearest])
    ids = [
        c
        for c, field in links.items()
        if field.level == nearest and _is_id(field.name, ancestors[nearest], source)
    ]
    keyed = [column for column in source.key if column in links]
    parent = keyed if set(ids) & set(keyed) else [*keyed, *ids[:1]] or list(links)[:1]
    return NestedList(parent, bool(ids) and is_nearest, found)


def _match_column(expected: DeclaredColumns, level: int, ancestor: Ancestor, name: str) -> str | None:
    """Return the declared column that a parent's field stands for."""
    for header in (
        "parent." * (level + 1) + name,
        f"{ancestor.name}.{name}",
        f"{_singular(ancestor.name)}_{name}",
    ):
        if (column := expected.column(header)) and normalise_header(header) != normalise_header(name):
            return column
    column = expected.column(name)
    return column if column in expected.links else None


def _is_id(field: str, ancestor: Ancestor, source: Source) -> bool:
    """True for `id`, and for `order_id` or `orderNumber` in a list `orders` or in a source `order_lines`."""
    stems: Collection[str] = {"", _singular(ancestor.name), _singular(source.name.partition("_")[0])}
    return normalise_header(field) in {normalise_header(stem + word) for stem in stems for word in _ID_WORDS}


def _singular(name: str) -> str:
    return name[:-3] + "y" if name.endswith("ies") else name.removesuffix("s")
