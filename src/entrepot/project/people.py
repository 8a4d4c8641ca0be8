"""Who the people of a project are, and how each source's rows lead to them."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from entrepot.errors import UsageError
from entrepot.project.privacy import ProjectPrivacy
from entrepot.project.settings import nearest
from entrepot.project.shapes import Reference, Shapes
from entrepot.project.sources import Source


@dataclass(frozen=True)
class Kind:
    """A population with keys of its own: the hub of a subject, or one column of a flat export."""

    name: str  # the hub, or "source.column"
    source: Source  # one that declares the key
    key: tuple[str, ...]
    names: tuple[str, ...]  # all that it can be called

    @property
    def spelling(self) -> list[list[object]]:
        """All that decides which delivered texts are the same key."""
        return [[c.case, c.pad, c.pseudonymise] for c in map(self.source.columns.__getitem__, self.key)]


@dataclass(frozen=True)
class Tie:
    """Columns that hold a person's key."""

    kind: str
    columns: tuple[str, ...]
    taken: tuple[str, ...]  # those that erasure takes; the others, such as a shop's code, name nobody
    owns: bool  # the row is about that person


@dataclass(frozen=True)
class Parent:
    """A reference to rows that may be about a person."""

    hub: str
    columns: tuple[str, ...]
    veiled: tuple[str, ...]  # those that hold a personal part of the parent's key
    owns: bool


@dataclass(frozen=True)
class Reach:
    """How a source's rows lead to people, and what erasure takes from them."""

    person: Tie | None  # each row is that person, and goes with them
    ties: tuple[Tie, ...]
    parents: tuple[Parent, ...]
    personal: tuple[str, ...]  # value columns that a row about an erased person loses
    veiled: tuple[str, ...]  # personal columns of the key, which get a stand-in instead
    linking: frozenset[str]  # columns that cannot be emptied: the key, and references to such keys
    remembered: bool  # other rows, or other versions, depend on whether a key was an erased person's


class People(Shapes, ProjectPrivacy):
    @cached_property
    def kinds(self) -> dict[str, Kind]:
        found = {}
        for name, source in self.sources.items():
            if source.subject and source.hub not in found:
                members = (s.name for s in self.shapes[source.hub].sources)
                found[source.hub] = Kind(
                    source.hub, source, source.key, tuple(dict.fromkeys([source.hub, *members]))
                )
            columns = [c for c, column in source.columns.items() if column.subject]
            for column in columns:
                full = f"{name}.{column}"
                is_only_kind = len(columns) == 1 and not source.subject
                found[full] = Kind(full, source, (column,), (full, name) if is_only_kind else (full,))
        return found

    def kind(self, name: str) -> Kind:
        for kind in self.kinds.values():
            if name in kind.names:
                return kind
        if not self.kinds:
            raise UsageError(
                "This project declares no people. Set subject = true on the source whose keys are people, "
                "or on the column that identifies one."
            )
        raise UsageError(f'The keys of "{name}" are not people. {nearest(name, self.kinds)}')

    def inactivity(self, kind: Kind) -> timedelta | None:
        """How long its people are kept after their last activity: the longest that a source says."""
        periods = (source.retention.inactive for source in self.shapes[kind.source.hub].sources)
        return max(filter(None, periods), default=None)

    def undeclared_period(self, source: Source) -> timedelta | None:
        own = source.retention.undeclared
        period = (self.privacy.undeclared if self.kinds else None) if own is None else own
        return period if isinstance(period, timedelta) else None

    @cached_property
    def reaches(self) -> dict[str, Reach]:
        """The sources whose rows are people, or lead to people."""
        ties = {name: tuple(dict.fromkeys(self._find_ties(s, ()))) for name, s in self.sources.items()}
        owned_hubs = {self.sources[n].hub for n in ties if any(tie.owns for tie in ties[n])}
        for _ in self.sources:
            owned_hubs |= {
                s.hub for s in self.sources.values() if any(p.owns for p in self._find_parents(s, owned_hubs))
            }
        parents = {name: tuple(self._find_parents(s, owned_hubs)) for name, s in self.sources.items()}
        referenced_hubs = {parent.hub for found in parents.values() for parent in found}
        reaches = {}
        for name, source in self.sources.items():
            if not (source.hub in self.kinds or source.hub in owned_hubs or ties[name] or parents[name]):
                continue
            tied = {column for tie in ties[name] for column in tie.columns}
            linking = {*source.key_columns}
            for link in self.shapes[name].references.values():
                linking |= set(() if self._target_hub(link) in self.kinds else link.columns) & tied
            linking |= {column for parent in parents[name] for column in parent.veiled}
            members = self.shapes[source.hub].sources
            has_personal_columns = any(
                column.personal for s in members for column in s.stored_columns.values()
            )
            veiled = tuple(
                source.key_columns[position] for position in self._find_personal_key_positions(source.hub, ())
            )
            reaches[name] = Reach(
                Tie(source.hub, source.key, source.key, True) if source.hub in self.kinds else None,
                ties[name],
                parents[name],
                tuple(
                    c for c in source.value_columns if source.columns[c].personal and c not in tied | linking
                ),
                veiled,
                frozenset(linking),
                source.hub in owned_hubs
                and (has_personal_columns or bool(veiled) or source.hub in referenced_hubs),
            )
        return reaches

    def _target_hub(self, link: Reference) -> str:
        return self.shapes[link.target].sources[0].hub

    def _is_owned_through(self, source: Source, link: Reference) -> bool:
        return source.hub not in self.kinds and all(source.columns[c].owner for c in link.columns)

    def _find_ties(self, source: Source, visited: tuple[str, ...]) -> Iterator[Tie]:
        for name, column in source.stored_columns.items():
            if column.subject:
                yield Tie(f"{source.name}.{name}", (name,), (name,), source.hub not in self.kinds)
        for link in self.shapes[source.name].references.values():
            hub, owns = self._target_hub(link), self._is_owned_through(source, link)
            if kind := self.kinds.get(hub):
                columns = link.columns[: len(kind.key)]
                yield Tie(hub, columns, _choose_erased_columns(kind, source, columns), owns)
            elif hub not in visited:  # a parent's key may hold a person's
                for member in self.shapes[hub].sources:
                    local_names = dict(zip(member.key_columns, link.columns, strict=True))
                    for tie in self._find_ties(member, (*visited, hub)):
                        if local_names.keys() >= set(tie.columns):
                            columns, taken = (
                                tuple(map(local_names.__getitem__, c)) for c in (tie.columns, tie.taken)
                            )
                            yield Tie(tie.kind, columns, taken, owns and tie.owns)

    def _find_parents(self, source: Source, owned_hubs: set[str]) -> Iterator[Parent]:
        for link in self.shapes[source.name].references.values():
            if (hub := self._target_hub(link)) in owned_hubs:
                veiled = tuple(
                    link.columns[position] for position in self._find_personal_key_positions(hub, ())
                )
                if (owns := self._is_owned_through(source, link)) or veiled:
                    yield Parent(hub, link.columns, veiled, owns)

    def _find_personal_key_positions(self, hub: str, visited: tuple[str, ...]) -> list[int]:
        """The places in a hub's key that are personal, without being a whole key of a person."""
        positions: set[int] = set()
        for source in () if hub in self.kinds or hub in visited else self.shapes[hub].sources:
            personal = {c for c in source.key_columns if source.columns[c].personal}
            for link in self.shapes[source.name].references.values():
                personal |= {
                    link.columns[position]
                    for position in self._find_personal_key_positions(self._target_hub(link), (*visited, hub))
                }
            for tie in self._find_ties(source, ()):
                whole = set(tie.columns) <= set(source.key_columns)
                personal = personal - set(tie.columns) if whole else personal | set(tie.taken)
            positions |= {position for position, c in enumerate(source.key_columns) if c in personal}
        return sorted(positions)


def _choose_erased_columns(kind: Kind, source: Source, columns: tuple[str, ...]) -> tuple[str, ...]:
    """Of a composite key, the parts that are marked personal; else all but those that mean something else."""
    declared = [kind.source.columns[name] for name in kind.key]
    marked = [own for own, part in zip(columns, declared, strict=False) if part.personal]
    shared = {"part", "date"} | {own for own, part in zip(columns, declared, strict=False) if part.references}
    if not set(columns) <= set(source.key_columns):
        shared |= set(columns[:-1]) & set(source.key_columns)
    return tuple(marked or [own for own in columns if own not in shared] or columns)
