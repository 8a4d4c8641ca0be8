"""The columns that a source declares, indexed for the readers that look for them in a file."""

import re
from collections.abc import Iterable
from functools import cached_property

from entrepot.extract.files.headers import find_rivalries, matches_any, normalise_header
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.project.file_settings import FileSettings

_LONGEST_HEADER = 1000


class DeclaredColumns:
    """The declared columns to look for in a file. Empty if the settings do not belong to a source."""

    def __init__(self, source: FileSettings) -> None:
        declared: dict[str, Column] = {}
        key: set[str] = set()
        composite: set[str] = set()
        others = [source.record_type.column] if source.record_type else []  # read, though not declared
        self._drop = source.drop if isinstance(source, Source) else ()
        if isinstance(source, Source):
            undeclared = [name for name in source.control_columns if name not in source.columns]
            declared = {name: column for name, column in source.columns.items() if not column.is_derived}
            declared |= {name: Column.model_construct(optional=True) for name in undeclared}
            declared = {name: column for name, column in declared.items() if name not in source.lacks}
            key = set(source.key) & declared.keys()
            composite = {name for link in source.references.values() for name in link.columns}
            others += [source.cursor.column] if source.cursor else []
        self._others = [normalise_header(name) for name in others if name]
        self._ignore = source.ignore if isinstance(source, Source) else ()
        from_name = {name for name in ("date", "part") if f"{{{name}}}" in (source.files or "")}
        self._inside: dict[str, set[str]] = {}
        for name, column in declared.items():
            for header in (name, *column.header):
                for separator in re.finditer(r"[\W_]+", header):
                    self._inside.setdefault(normalise_header(header[: separator.start()]), set()).add(name)
        # Maps each normalised name or header to its declared column.
        self.columns = {normalise_header(name): name for name in declared}
        self.columns |= {
            normalise_header(header): name for name, column in declared.items() for header in column.header
        }
        self.headers = {name: name for name, column in declared.items() if not column.header}  # as written
        self.headers |= {header: name for name, column in declared.items() for header in column.header}
        self._given = {name: column.header for name, column in declared.items()}
        self.in_order = [name for name in declared if name not in from_name]
        self.key = key - from_name
        # Key and reference columns. A nested record may inherit these from its parent without a prefix.
        self.links = self.key | composite | {name for name, column in declared.items() if column.references}
        self.optional = from_name | {name for name, column in declared.items() if column.optional}
        self._pseudonymised = {name for name, column in declared.items() if column.pseudonymise}
        self.withholds = bool(self._drop or self._pseudonymised)
        self.json = {name for name, column in declared.items() if column.kind == "json"}
        self.last_position = max((column.position or 0 for column in declared.values()), default=0)
        self._positions = {name: declared[name].position for name in self.in_order}
        self._type_position = source.record_type.position if source.record_type else None

    @cached_property
    def look_alike(self) -> dict[str, str]:
        """The exact header of each column that only its exact header tells from another."""
        return {
            name: (*self._given[name], name)[0]
            for name, forms in find_rivalries(self._given).items()
            if forms
        }

    def name_fields(self) -> list[str]:
        """Return a name for each field of a file with no header, or "" where staging goes by position.

        A column with no position takes the field after those of the columns declared before it.
        """
        names: list[str] = []
        for name, position in self._positions.items():
            if position:
                names += [""] * (position - len(names))
            else:
                names += ["", name] if len(names) + 1 == self._type_position else [name]
        return names + [""] * (max(self.last_position, self._type_position or 0) - len(names))

    def column(self, header: str) -> str | None:
        """Return the name of the declared column that a header matches, or None."""
        if len(header) > _LONGEST_HEADER:
            return None
        return self.headers.get(header) or self.columns.get(normalise_header(header))

    def columns_among(self, headers: Iterable[str]) -> set[str]:
        """Return the declared columns that these headers match."""
        return {column for header in headers if (column := self.column(header))}

    def takes_whole(self, path: str) -> bool:
        """True if a column is declared for the object or list at `path`, and not for a field of it."""
        column = self.column(path)
        return bool(column) and not any(h.startswith(f"{path}.") for h in self._given[column or ""])

    def needs(self, path: str) -> bool:
        """True if the source reads the field at `path`, or may read a field inside it."""
        return bool(self.column(path) or self.inside(path)) or normalise_header(path) in self._others

    def is_withheld(self, path: str) -> bool:
        """True if the field must not be stored as it came: the source drops or pseudonymises it."""
        return matches_any(path, self._drop) or self.column(path) in self._pseudonymised

    def is_ignored(self, path: str) -> bool:
        return matches_any(path, (*self._ignore, *self._drop))

    def inside(self, path: str) -> set[str]:
        """Return the columns that may be fields of the object at `path`: `address_city` for `address`."""
        return self._inside.get(normalise_header(path), set())
