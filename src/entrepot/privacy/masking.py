"""Masks personal values in what commands and the console show, unless the user asks to see them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from entrepot.project import Project

if TYPE_CHECKING:
    import pyarrow as pa


class Masked:
    """A placeholder for a hidden value. It holds nothing of that value."""


MASKED: Final = Masked()


def masked_columns(project: Project, name: str) -> set[str]:
    """Return the columns of a source or an entity that are personal, or that hold a person's key."""
    shape, found = project.shapes[name], set()
    for source in project.shapes[shape.sources[0].hub].sources:  # personal in one source is personal in all
        own = {column for column, declared in source.columns.items() if declared.personal}
        if scope := project.erasure_scopes.get(source.name):
            own |= {
                column
                for link in [scope.person, *scope.person_keys]
                if link
                for column in link.erased_columns
            }
            own |= {
                *scope.personal_key_columns,
                *(column for parent in scope.parents for column in parent.personal_key_columns),
            }
        renamed = dict(zip(source.key_columns, shape.key, strict=True))
        found |= {renamed.get(column, column) for column in own}
    return found


def mask(value: object, hidden: bool) -> object:
    """Return MASKED if the value is to be hidden and is not empty, and otherwise the value."""
    return MASKED if hidden and value not in (None, "") else value


def mask_sample(project: Project, source: str, sample: pa.Table) -> pa.Table:
    """Return a sample of changes with its personal columns masked. The first column is the kind of change."""
    import pyarrow as pa

    personal = masked_columns(project, source)
    for position, name in enumerate(sample.column_names):
        if position and name in personal:
            sample = sample.set_column(position, name, pa.repeat("(personal)", len(sample)))
    return sample
