"""How the sources of a project depend on each other for their owners."""

from functools import cached_property

from entrepot.project.people import People
from entrepot.project.sources import Source


class OwnerGraph(People):
    """The part of `Project` that follows the paths to owners from hub to hub."""

    @cached_property
    def owners_first(self) -> list[Source]:
        """The sources that have an `ErasureScope`, each after those through which it has owners."""
        ordered: dict[str, Source] = {}

        def visit(hub: str, visiting: tuple[str, ...]) -> None:
            members = self.shapes[hub].sources
            if hub not in visiting and members[0].name not in ordered:
                for other in self.list_owning_hubs(hub):
                    visit(other, (*visiting, hub))
                ordered.update({s.name: s for s in members if s.name in self.erasure_scopes})

        for name in self.erasure_scopes:
            visit(self.sources[name].hub, ())
        return list(ordered.values())

    def list_owning_hubs(self, hub: str) -> list[str]:
        """Return the hubs of the parents and link tables through which a hub's rows or values have owners."""
        scopes = filter(None, (self.erasure_scopes.get(source.name) for source in self.shapes[hub].sources))
        paths = (path for scope in scopes for path in scope.paths if path.kind != "person")
        return [self.shapes[path.target].sources[0].hub for path in paths]

    def has_dependents(self, hub: str) -> bool:
        """True if what erasure takes from the rows of other sources may depend on who holds a hub's keys."""
        parents = (parent for scope in self.erasure_scopes.values() for parent in scope.parents)
        is_shared = hub in self.owner_model.owned_hubs and len(self.shapes[hub].sources) > 1
        return is_shared or any(parent.hub == hub for parent in parents)

    def list_holder_columns(self, source: Source) -> list[str]:
        """Return the columns whose history says whose the personal values of other sources are."""
        scope = self.erasure_scopes.get(source.name)
        needed = [
            self.sources[name].hub
            for name, other in self.erasure_scopes.items()
            if not other.person and (other.personal_values or other.personal_key_columns)
        ]
        above: set[str] = set()
        while found := {hub for below in (*needed, *above) for hub in self.list_owning_hubs(below)} - above:
            above |= found
        if not scope or source.hub not in above:
            return []
        links = [p.columns for p in scope.parents if self.owner_model.is_link(source, p.columns)]
        own = [path.columns for path in scope.owners.paths if path.kind != "link"]
        return list(dict.fromkeys(column for columns in [*own, *links] for column in columns))

    def is_held_from_outside(self, hub: str) -> bool:
        """True if a row of the hub may have owners that its own columns do not lead to."""
        members = self.shapes[hub].sources
        return len(members) > 1 or bool(self.owner_model.links[members[0].name])

    @property
    def has_undecided_owners(self) -> bool:
        return any(
            scope.owners.undecided or self.find_undecided_member(self.sources[name].hub)
            for name, scope in self.erasure_scopes.items()
        )

    def find_undecided_member(self, hub: str) -> str | None:
        """Return a source that does not say whose its rows are, if several of an entity's have owners."""
        members = self.shapes[hub].sources if hub in self.owner_model.owned_hubs else ()
        owning = [source for source in members if self.erasure_scopes[source.name].owners.paths]
        return next((source.name for source in owning if not source.belongs_to), None) if owning[1:] else None

    def list_stand_in_positions(self, hub: str) -> list[int]:
        """Return the positions in a hub's key where an erasure may have put a stand-in."""
        members = (source for source in self.shapes[hub].sources if source.name in self.erasure_scopes)
        return sorted(
            {
                position
                for source in members
                for position, column in enumerate(source.key_columns)
                if column in self.erasure_scopes[source.name].stand_in_columns
            }
        )
