"""Whose data each source holds: the paths from its rows, and from each personal column, to people."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from entrepot.project.shapes import Reference, Shape
from entrepot.project.sources import Source


@dataclass(frozen=True)
class OwnerPath:
    """One way from a row to the people that it may belong to.

    - "person": `columns` hold the key of a person of the subject type `target`.
    - "parent": `columns` refer to a row of the hub `target`, which has owners.
    - "link": the rows of the source `target` refer to this row, with their `columns`, and have owners.
    """

    name: str  # as `belongs_to` spells it
    kind: Literal["person", "parent", "link"]
    target: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Owners:
    """Whom a row or a value belongs to: jointly, all the people that its paths lead to."""

    paths: tuple[OwnerPath, ...] = ()
    undecided: bool = False  # there are several paths, and the project does not say which count

    @property
    def names(self) -> list[str]:
        return [path.name for path in self.paths]


class OwnerModel:
    """Reads `belongs_to` and `owner`, and fills in what can mean only one thing."""

    def __init__(self, shapes: Mapping[str, Shape], people: Collection[str]) -> None:
        self._shapes, self._people = shapes, people
        self._sources = [shape.sources[0] for name, shape in shapes.items() if shape.sources[0].name == name]
        self.links: dict[str, list[OwnerPath]] = {
            source.name: [path for path in self.list_links(source) if path.name in _list_named(source)]
            for source in self._sources
        }
        """By source: the link tables through which its rows have owners."""
        self.owned_hubs: set[str] = set()
        """The hubs whose rows belong to people, without being people."""
        self._find_owned_hubs()
        for source in self._sources:
            if len(found := self._find_missing_links(source)) == 1:
                self.links[found[0][0].name].append(found[0][1])
                self._find_owned_hubs()

    def find_row_owners(self, source: Source) -> Owners:
        """Return whom a source's rows belong to, with their undeclared columns and the rows under them."""
        if source.hub in self._people:
            return Owners((OwnerPath(source.name, "person", source.hub, source.key),))
        paths = self.list_paths(source)
        if source.belongs_to:
            return _choose(paths, source.belongs_to)
        declared = {frozenset(source.columns[name].belongs_to) for name in self._list_personal(source)}
        if len(declared) == 1 and (agreed := declared.pop()):
            return _choose(paths, agreed)
        return Owners(tuple(paths), undecided=len(paths) > 1)

    def find_value_owners(self, source: Source, column: str) -> Owners:
        """Return whom the values of a personal column belong to."""
        named = source.columns[column].belongs_to
        return _choose(self.list_paths(source), named) if named else self.find_row_owners(source)

    def list_paths(self, source: Source) -> list[OwnerPath]:
        """Return the paths from a source's rows to people, other than those with `owner = false`."""
        paths = [
            OwnerPath(name, "person", f"{source.name}.{name}", (name,))
            for name, column in source.stored_columns.items()
            if column.subject and column.owner
        ]
        for reference in self._list_owning_references(source):
            hub = self._get_hub(reference.target)
            if hub in self._people:
                key = self._shapes[hub].sources[0].key
                paths.append(OwnerPath(reference.name, "person", hub, reference.columns[: len(key)]))
            elif hub in self.owned_hubs and not self.is_link(source, reference.columns):
                paths.append(OwnerPath(reference.name, "parent", hub, reference.columns))
        with_owners = {*self._people, *self.owned_hubs}
        return paths + [path for path in self.links[source.name] if self._get_hub(path.target) in with_owners]

    def list_links(self, source: Source) -> Iterator[OwnerPath]:
        """Yield a path for each reference that another source has to this one."""
        for other in self._sources:
            references = self._shapes[other.name].references.values()
            found = [r for r in references if self._get_hub(r.target) == source.hub != other.hub]
            for reference in found:
                name = f"{other.name}.{reference.name}" if found[1:] else other.name
                yield OwnerPath(name, "link", other.name, reference.columns)

    def is_link(self, source: Source, columns: tuple[str, ...]) -> bool:
        """True if these columns pass the source's owners on to the row that they refer to."""
        return any(
            (path.target, path.columns) == (source.name, columns)
            for paths in self.links.values()
            for path in paths
        )

    def _find_owned_hubs(self) -> None:
        for _ in self._sources:  # each pass reaches one reference further
            found = {
                s.hub for s in self._sources if s.hub not in self._people and self.find_row_owners(s).paths
            }
            if found <= self.owned_hubs:
                return
            self.owned_hubs |= found

    def _find_missing_links(self, source: Source) -> list[tuple[Source, OwnerPath]]:
        """Return the link tables that could give owners to personal columns that have none.

        Each comes with the source that it would own: this one, or else one of its nearest ancestors.
        """
        named = _list_named(source)
        level = [
            self._shapes[reference.target].sources[0]
            for reference in self._list_owning_references(source)
            if reference.name in named
        ]
        if not named and self._list_personal(source):
            level = [source]
        seen = {*self._people, *self.owned_hubs}
        while level := list({s.hub: s for s in level if s.hub not in seen}.values()):
            if found := [
                (s, path) for s in level for path in self.list_links(s) if self._is_link_table(path)
            ]:
                return found
            seen |= {s.hub for s in level}
            level = [
                self._shapes[r.target].sources[0] for s in level for r in self._list_owning_references(s)
            ]
        return []

    def _is_link_table(self, link: OwnerPath) -> bool:
        """True if the key of the link's source holds both this reference and a person."""
        table = self._shapes[link.target].sources[0]
        return table.hub not in self._people and any(
            path.kind == "person" and {*path.columns, *link.columns} <= set(table.key_columns)
            for path in self.list_paths(table)
        )

    def _list_owning_references(self, source: Source) -> list[Reference]:
        references = self._shapes[source.name].references.values()
        return [r for r in references if all(source.columns[column].owner for column in r.columns)]

    def _list_personal(self, source: Source) -> list[str]:
        """Return the personal columns, other than those that hold a person's key."""
        references = self._shapes[source.name].references.values()
        keys = {c for r in references if self._get_hub(r.target) in self._people for c in r.columns}
        return [n for n, c in source.stored_columns.items() if c.personal and not c.subject and n not in keys]

    def _get_hub(self, name: str) -> str:
        return self._shapes[name].sources[0].hub


def _list_named(source: Source) -> set[str]:
    """Return every name that a `belongs_to` of the source, or of one of its columns, has."""
    return {*source.belongs_to, *(name for column in source.columns.values() for name in column.belongs_to)}


def _choose(paths: list[OwnerPath], names: Collection[str]) -> Owners:
    return Owners(tuple(path for path in paths if path.name in names))
