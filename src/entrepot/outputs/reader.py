"""The vault as those who derive from it may see it: as known at a load, less restricted people."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count

from entrepot.engines import Dialect, Engine
from entrepot.fingerprint import fingerprint
from entrepot.project import Project, Reference, Source
from entrepot.sql import names, quote, union
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.timeline import FirstRows, Timeline


@dataclass(frozen=True)
class VaultReader:
    """`audit.restricted` lists rows by source and hash key. A subject's row is left out. Any other listed
    row, and any row that refers to such rows, is read as if erasure had emptied it.
    """

    engine: Engine
    project: Project
    restricted: frozenset[str] = frozenset()  # the sources that have rows listed
    known_at: datetime | None = None
    purpose: str = "mart"  # keeps its work tables apart from those of others
    firsts: FirstRows | None = None  # stands for all of its source, where no keys are given
    _numbers: Iterator[int] = field(default_factory=count)
    _found: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def open(
        cls, engine: Engine, project: Project, relations: Collection[tuple[str, str]], purpose: str = "mart"
    ) -> "VaultReader":
        listed = f"SELECT DISTINCT source FROM {engine.dialect.table('audit', 'restricted')}"
        found = engine.rows(listed) if ("audit", "restricted") in relations else []
        return cls(engine, project, frozenset(source for (source,) in found), purpose=purpose)

    @property
    def dialect(self) -> Dialect:
        return self.engine.dialect

    def at(self, known_at: datetime | None) -> "VaultReader":
        return replace(self, known_at=known_at)

    def unrestricted(self) -> "VaultReader":
        return replace(self, restricted=frozenset())

    def first_rows(
        self, name: str, since: datetime | None = None, *, certain: bool = False
    ) -> "VaultReader | None":
        """A reader of the keys that a source gained after `since`, if it gained nothing else. Each has one
        row, so no history need be worked out."""
        source = self.project.sources.get(name)
        if not source or satellites(source)[0].by_part:
            return None
        firsts = FirstRows(source, since)
        if not certain and self.engine.rows(firsts.select_counterexample(self.dialect)):
            return None
        return replace(self, firsts=firsts)

    def temp_table(self, select: str) -> str:
        return self.engine.temp_table(f"{self.purpose}_{next(self._numbers)}", select)

    def count(self, relation: str, where: str = "TRUE") -> int:
        return int(self.engine.value(f"SELECT count(*) FROM {relation} AS counted WHERE {where}"))

    def touched(self, name: str, since: datetime | None, columns: Sequence[str] = ()) -> str:
        return Timeline(self.dialect, self.project, known_at=self.known_at).touched(name, since, columns)

    def versions(self, name: str, columns: Sequence[str], keys: str | None = None) -> str:
        """As `Timeline.versions`; with `keys`, only of the hash keys in that relation."""
        timeline = self._timeline(name, keys)
        return self._masked(name, columns, timeline.versions, ["inscribed_from", "inscribed_to"])

    def latest(self, name: str, columns: Sequence[str], keys: str | None = None) -> str:
        return self._masked(name, columns, self._timeline(name, keys).latest, [])

    def _timeline(self, name: str, keys: str | None) -> Timeline:
        firsts = self.firsts if self.firsts and self.firsts.source.name == name and not keys else None
        return Timeline(self.dialect, self.project, keys, self.known_at, firsts=firsts)

    def _masked(
        self, name: str, columns: Sequence[str], select: Callable[[str, Sequence[str]], str], times: list[str]
    ) -> str:
        shape = self.project.shapes[name]
        values = [column for column in columns if column not in shape.key]
        hidden = self.find_restricted(name) if self._is_person(name) else None
        masks = self._masks(name, columns)
        if not hidden and not masks:
            return select(name, values)
        shown = {column: f"v.{quote(column)}" for column in values}
        joins, emptied = [], []
        for number, (concealed, on, masked) in enumerate(masks):
            found = f"m{number}.hash_key IS NOT NULL"
            equal = " AND ".join(f"m{number}.{quote(theirs)} = v.{quote(own)}" for own, theirs in on.items())
            joins.append(f"LEFT JOIN {concealed} AS m{number} ON {equal}")
            for column in shown.keys() & masked:  # a part of the key stays, and is only listed
                shown[column] = f"CASE WHEN {found} THEN NULL ELSE {shown[column]} END"
            listed = self.dialect.literal(f",{','.join(masked)},")
            emptied.append(f"CASE WHEN {found} THEN {listed} ELSE '' END")
        if ERASED in shown:
            shown[ERASED] = " || ".join([f"coalesce({shown[ERASED]}, '')", *emptied])
        read = [*values, *(own for _, on, _ in masks for own in on if own != "hash_key")]
        joins += [f"LEFT JOIN {hidden} AS h ON h.hash_key = v.hash_key"] if hidden else []
        return f"""
            SELECT {names(["hash_key", *shape.key, *times], "v")}
                {"".join(f", {sql} AS {quote(column)}" for column, sql in shown.items())}
            FROM ({select(name, read)}) AS v {" ".join(joins)}
            WHERE {"h.hash_key IS NULL" if hidden else "TRUE"}"""

    def fingerprint_restrictions(self, name: str, columns: Sequence[str]) -> str:
        """Changes whenever the rows that are concealed from this reading do. Empty if none can be."""
        tables = [concealed for concealed, _, _ in self._masks(name, columns)]
        tables += filter(None, [self.find_restricted(name)] if self._is_person(name) else [])
        if not tables:
            return ""
        found = self.engine.rows(union(f"SELECT hash_key FROM {table} AS c" for table in tables))
        return fingerprint(sorted(map(str, found)))

    def _masks(self, name: str, columns: Sequence[str]) -> list[tuple[str, dict[str, str], list[str]]]:
        """Each is a table of concealed rows, the columns that join it, and those that a match empties."""
        if not self.restricted:
            return []
        shape, masks = self.project.shapes[name], []
        for link in shape.references.values():
            masked = [c for c in link.columns if c in columns]
            if not masked or not self._is_person(link.target):
                continue
            if concealed := self.find_restricted(link.target):
                on = dict(zip(link.columns, self.project.shapes[link.target].key, strict=True))
                masks.append((concealed, on, masked))
            if orphans := self._orphans(name, link):
                masks.append((orphans, {column: column for column in ("hash_key", *link.columns)}, masked))
        linking = {c for link in shape.references.values() for c in link.columns}  # totals must not change
        personal = [c for c in columns if c != ERASED and c not in linking and shape.columns[c].personal]
        if personal and not self._is_person(name) and (concealed := self.find_restricted(name)):
            masks.append((concealed, {"hash_key": "hash_key"}, personal))
        return masks

    def find_restricted(self, name: str) -> str | None:
        """A work table of the rows that are restricted, or lead to such a row: `hash_key` and the key."""
        if not self.restricted:
            return None
        if name in self._found:
            return self._found[name]
        self._found[name] = None  # ends a circle of references
        shape, timeline = self.project.shapes[name], Timeline(self.dialect, self.project)
        shown, selects = names(["hash_key", *shape.key]), []
        if listed := self._listed(name):
            selects.append(listed.touched(name, None))
        for link in () if self._is_person(name) else shape.references.values():
            about = all(shape.columns[column].owner for column in link.columns)
            if about and (parents := self.find_restricted(link.target)):
                pairs = zip(link.columns, self.project.shapes[link.target].key, strict=True)
                on = " AND ".join(f"p.{quote(theirs)} = v.{quote(own)}" for own, theirs in pairs)
                selects.append(f"""
                    SELECT {shown} FROM ({timeline.versions(name, link.columns)}) AS v
                    WHERE EXISTS (SELECT 1 FROM {parents} AS p WHERE {on})""")
        if selects:
            self._found[name] = self.temp_table(
                f"SELECT DISTINCT {shown} FROM ({union(selects)}) AS concealed"
            )
        return self._found[name]

    def _listed(self, name: str) -> Timeline | None:
        """Reads only the listed rows of a shape, if it has any."""
        if not (
            sources := [self.dialect.literal(s.name) for s in self._hub(name) if s.name in self.restricted]
        ):
            return None
        table = self.dialect.table("audit", "restricted")
        keys = f"(SELECT hash_key FROM {table} WHERE source IN ({', '.join(sources)})) AS listed"
        return Timeline(self.dialect, self.project, keys)

    def _orphans(self, name: str, link: Reference) -> str | None:
        """A person with no row cannot be listed, so the rows that name them are. A work table of those."""
        label = f"{name}.{link.name}"
        if label not in self._found and (listed := self._listed(name)):
            key = self.project.shapes[link.target].key
            on = (
                f"p.{quote(theirs)} = v.{quote(own)}" for own, theirs in zip(link.columns, key, strict=True)
            )
            self._found[label] = self.temp_table(f"""
                SELECT DISTINCT {names(["hash_key", *link.columns], "v")}
                FROM ({listed.versions(name, link.columns)}) AS v
                LEFT JOIN ({self.at(None).touched(link.target, None)}) AS p ON {" AND ".join(on)}
                WHERE p.hash_key IS NULL""")
        return self._found.get(label)

    def _hub(self, name: str) -> list[Source]:
        hub = self.project.shapes[name].sources[0].hub
        return [source for source in self.project.sources.values() if source.hub == hub]

    def _is_person(self, name: str) -> bool:
        return any(source.subject for source in self._hub(name))
