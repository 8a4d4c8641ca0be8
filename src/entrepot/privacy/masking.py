"""Which values are kept from the eye until someone asks for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from entrepot.project import Project

if TYPE_CHECKING:
    import pyarrow as pa


class Masked:
    """Stands where a value was, and holds nothing of it."""


MASKED: Final = Masked()


def masked_columns(project: Project, name: str) -> set[str]:
    """Of a source or an entity: the personal columns, and those that hold a person's key."""
    shape, found = project.shapes[name], set()
    for source in project.shapes[shape.sources[0].hub].sources:  # what one source of a hub says holds for all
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
    return MASKED if hidden and value not in (None, "") else value


def mask_sample(project: Project, source: str, sample: pa.Table) -> pa.Table:
    """Return a sample of changes with its personal columns masked. The first column is the kind of change."""
    import pyarrow as pa

    personal = masked_columns(project, source)
    for position, name in enumerate(sample.column_names):
        if position and name in personal:
            sample = sample.set_column(position, name, pa.repeat("(personal)", len(sample)))
    return sample
