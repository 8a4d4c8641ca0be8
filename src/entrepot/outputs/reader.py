"""How outputs read the vault: as it was known at a given load, and without restricted people."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import count

from entrepot.engines import Dialect, Engine
from entrepot.fingerprint import fingerprint
from entrepot.outputs.changes import Changes
from entrepot.outputs.model_rows import ModelRows
from entrepot.project import Project, Source
from entrepot.sql import anti_join, names, quote, union
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.periods import holds_at
from entrepot.vault.timeline import FirstRows, Timeline


@dataclass(frozen=True)
class VaultReader:
    """Builds selects on the vault that hide restricted people.

    `privacy.restriction` lists what to hide. A person's own row is left out, and the references to it and the
    values that are only theirs are read as if erasure had emptied them. For an output that serves a purpose,
    those who object to it count as restricted too.
    """

    engine: Engine
    project: Project
    restricted: frozenset[str] = frozenset()  # the sources that have rows listed
    known_at: datetime | None = None
    prefix: str = "mart"  # of its temporary tables, so that two readers do not clash
    listed: str = ""  # a subquery of the listed rows
    withheld: str = ""  # a subquery of the rows of `audit.withheld` that apply
    withheld_columns: frozenset[tuple[str, str]] = frozenset()  # each source and column that it names
    first_rows: FirstRows | None = None  # read only these rows of their source, unless keys are given
    changes: Changes | None = None  # what the refresh under way has changed in the marts
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # by label: read this instead of a mart table
    _table_numbers: Iterator[int] = field(default_factory=count)
    _restricted_tables: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        engine: Engine,
        project: Project,
        relations: Collection[tuple[str, str]],
        prefix: str = "mart",
        purposes: Sequence[str] = (),
    ) -> "VaultReader":
        """Return a reader that applies the current restrictions. `relations` are the warehouse's tables."""
        dialect, filters = engine.dialect, {"restricted": "TRUE"}
        if purposes:
            filters["objections"] = f"purpose IN ({', '.join(map(dialect.literal, purposes))})"
        listed = union(
            f"SELECT source, hash_key FROM {dialect.table('audit', table)} WHERE {where}"
            for table, where in filters.items()
            if ("audit", table) in relations
        )
        found = engine.rows(f"SELECT DISTINCT source FROM ({listed}) AS l") if listed else []
        withheld = f"""(
            SELECT * FROM {dialect.table("audit", "withheld")}
            WHERE purpose IN ({", ".join(map(dialect.literal, ["", *purposes]))}))"""
        has_withheld = ("audit", "withheld") in relations
        columns = engine.rows(f"SELECT DISTINCT source, name FROM {withheld} AS w") if has_withheld else []
        return cls(
            engine,
            project,
            frozenset(row[0] for row in [*found, *columns]),
            prefix=prefix,
            listed=f"({listed})",
            withheld=withheld,
            withheld_columns=frozenset(columns),
        )

    @property
    def dialect(self) -> Dialect:
        return self.engine.dialect

    def as_known_at(self, known_at: datetime | None) -> "VaultReader":
        return replace(self, known_at=known_at)

    def without_restrictions(self) -> "VaultReader":
        return replace(self, restricted=frozenset())

    def limit_to_new_keys(
        self, name: str, since: datetime | None = None, *, certain: bool = False
    ) -> "VaultReader | None":
        """Return a reader of the keys that a source gained after `since`, or None if old keys changed too.

        Each such key has a single row, so no history has to be computed. With `certain`, the caller knows
        that all the keys are new, and the query that checks it is skipped.
        """
        source = self.project.sources.get(name)
        if not source or satellites(source)[0].by_part:
            return None
        first_rows = FirstRows(source, since)
        if not certain and self.engine.rows(first_rows.select_counterexample(self.dialect)):
            return None
        return replace(self, first_rows=first_rows)

    def get_mart_table(self, label: str) -> str:
        """Return the relation to read for a table such as "mart.fact_sales"."""
        return self.stand_ins.get(label) or self.dialect.table(*label.split("."))

    def temp_table(self, select: str) -> str:
        """Store a select in a new temporary table, and return the table's name."""
        return self.engine.temp_table(f"{self.prefix}_{next(self._table_numbers)}", select)

    def count(self, relation: str, where: str = "TRUE") -> int:
        return int(self.engine.value(f"SELECT count(*) FROM {relation} AS counted WHERE {where}"))

    def select_touched(self, name: str, since: datetime | None, columns: Sequence[str] = ()) -> str:
        """Select the keys of the rows loaded after `since`, restricted or not. See `Timeline`."""
        if self.project.is_model(name):
            return self._read_model(name).select_touched(since)
        return Timeline(self.dialect, self.project, known_at=self.known_at).touched(name, since, columns)

    def select_versions(self, name: str, columns: Sequence[str], keys: str | None = None) -> str:
        """Select one row for each version. With `keys`, only of the hash keys in that relation."""
        if self.project.is_model(name):
            return self._read_model(name).select(columns, keys, with_period=True)
        timeline = self._make_timeline(name, keys)
        return self._select_masked(name, columns, timeline.versions, ["inscribed_from", "inscribed_to"])

    def select_latest(self, name: str, columns: Sequence[str], keys: str | None = None) -> str:
        """Select one row for each live key. With `keys`, only of the hash keys in that relation."""
        if self.project.is_model(name):
            return self._read_model(name).select(columns, keys)
        return self._select_masked(name, columns, self._make_timeline(name, keys).latest, [])

    def _read_model(self, name: str) -> ModelRows:
        """A model has read the vault through a reader, so it needs no masks of its own."""
        shape, label = self.project.origins[name], f"mart.{name}"
        changed = self.changes.find(label, list(shape.columns)) if self.changes else None
        return ModelRows(self.dialect, shape, self.get_mart_table(label), changed, bool(self.known_at))

    def _make_timeline(self, name: str, keys: str | None) -> Timeline:
        first_rows = (
            self.first_rows if self.first_rows and self.first_rows.source.name == name and not keys else None
        )
        return Timeline(self.dialect, self.project, keys, self.known_at, firsts=first_rows)

    def _select_masked(
        self, name: str, columns: Sequence[str], select: Callable[[str, Sequence[str]], str], times: list[str]
    ) -> str:
        """Wrap a timeline's select so that restricted people are left out and their values are null."""
        shape = self.project.shapes[name]
        values = [column for column in columns if column not in shape.key]
        restricted_people = self.find_restricted(name) if self._is_person(name) else None
        masks = self._list_masks(name, columns)
        if not restricted_people and not masks:
            return select(name, values)
        selected = {column: f"v.{quote(column)}" for column in values}
        joins, emptied = [], []
        for number, (restricted_rows, on, masked) in enumerate(masks):
            matched = f"m{number}.hash_key IS NOT NULL"
            equal = " AND ".join(f"m{number}.{quote(theirs)} = v.{quote(own)}" for own, theirs in on.items())
            joins.append(f"LEFT JOIN {restricted_rows} AS m{number} ON {equal}")
            for column in selected.keys() & masked:  # a key column keeps its value, and is only marked
                selected[column] = f"CASE WHEN {matched} THEN NULL ELSE {selected[column]} END"
            markers = self.dialect.literal(f",{','.join(masked)},")
            emptied.append(f"CASE WHEN {matched} THEN {markers} ELSE '' END")
        if ERASED in selected:
            selected[ERASED] = " || ".join([f"coalesce({selected[ERASED]}, '')", *emptied])
        read = [*values, *(own for _, on, _ in masks for own in on if own != "hash_key")]
        joins += (
            [f"LEFT JOIN {restricted_people} AS h ON h.hash_key = v.hash_key"] if restricted_people else []
        )
        return f"""
            SELECT {names(["hash_key", *shape.key, *times], "v")}
                {"".join(f", {sql} AS {quote(column)}" for column, sql in selected.items())}
            FROM ({select(name, read)}) AS v {" ".join(joins)}
            WHERE {"h.hash_key IS NULL" if restricted_people else "TRUE"}"""

    def fingerprint_restrictions(self, name: str, columns: Sequence[str]) -> str:
        """Return a fingerprint of the restricted rows that affect these columns; empty if none can."""
        if self.project.is_model(name):
            return ""
        tables = [restricted_rows for restricted_rows, _, _ in self._list_masks(name, columns)]
        tables += filter(None, [self.find_restricted(name)] if self._is_person(name) else [])
        if not tables:
            return ""
        found = self.engine.rows(union(f"SELECT hash_key FROM {table} AS c" for table in tables))
        return fingerprint(sorted(map(str, found)))

    def _list_masks(self, name: str, columns: Sequence[str]) -> list[tuple[str, dict[str, str], list[str]]]:
        """Return the masks that restrictions put on these columns.

        Each is a table of restricted rows, the columns to join it on, and the columns that a match sets to
        null.
        """
        if not self.restricted:
            return []
        shape, masks = self.project.shapes[name], []
        for reference in shape.references.values():
            masked = [c for c in reference.columns if c in columns]
            if not masked or not self._is_person(reference.target):
                continue
            if restricted_rows := self.find_restricted(reference.target):
                on = dict(zip(reference.columns, self.project.shapes[reference.target].key, strict=True))
                masks.append((restricted_rows, on, masked))
        # Other references are not masked, even if they are personal, because totals must not change.
        joining = {c for r in shape.references.values() if not self._is_person(r.target) for c in r.columns}
        joining -= {c for r in shape.references.values() if self._is_person(r.target) for c in r.columns}
        for column in dict.fromkeys(columns):
            if column not in joining and (values := self._find_withheld_values(name, column)):
                masks.append((values, {"hash_key": "hash_key", column: column}, [column]))
        return masks

    def find_restricted(self, name: str) -> str | None:
        """Return a temporary table of the rows that are restricted people, or have data of theirs.

        It has `hash_key` and the key. Return None if this source or entity has no such rows.
        """
        if not self.restricted:
            return None
        if name not in self._restricted_tables and (restricted := self._make_restricted_timeline(name)):
            key_columns = names(["hash_key", *self.project.shapes[name].key])
            self._restricted_tables[name] = self.temp_table(
                f"SELECT DISTINCT {key_columns} FROM ({restricted.touched(name, None)}) AS concealed"
            )
        return self._restricted_tables.get(name)

    def _make_restricted_timeline(self, name: str) -> Timeline | None:
        """Return a timeline of only the rows listed in `audit.restricted`, or None if there are none."""
        if not (
            sources := [
                self.dialect.literal(s.name)
                for s in self._list_hub_sources(name)
                if s.name in self.restricted
            ]
        ):
            return None
        keys = f"(SELECT hash_key FROM {self.listed} AS l WHERE source IN ({', '.join(sources)})) AS listed"
        return Timeline(self.dialect, self.project, keys)

    def _find_withheld_values(self, name: str, column: str) -> str | None:
        """Return a temporary table of each `hash_key` with the column's values to hide, or None."""
        shape, label = self.project.shapes[name], f"{name}.{column}"
        if label not in self._restricted_tables:
            own_names = (
                (source, dict(zip(shape.key, source.key_columns, strict=True)).get(column, column))
                for source in shape.sources
            )
            values = union(
                f"SELECT hash_key, _value AS {quote(column)} FROM ({self._select_withheld(source, own)}) AS w"
                for source, own in own_names
                if (source.name, own) in self.withheld_columns
            )
            found = self.temp_table(f"SELECT DISTINCT * FROM ({values}) AS w") if values else None
            self._restricted_tables[label] = found
        return self._restricted_tables[label]

    def _select_withheld(self, source: Source, column: str) -> str:
        """Select `(hash_key, _value)`: all that the listed keys had in a column, but others' values."""
        dialect, value = self.dialect, quote(column)
        listed = f"""(
            SELECT * FROM {self.withheld} AS w
            WHERE source = {dialect.literal(source.name)} AND name = {dialect.literal(column)})"""
        versions = Timeline(dialect, self.project, f"{listed} AS listed").versions(source.name, [column])
        satellite = next(s for s in satellites(source) if column in s.columns)
        stated = f"""(
            SELECT s.hash_key, w.purpose, s.{value} AS _value FROM {satellite.table(dialect)} AS s
            JOIN {listed} AS w ON w.hash_key = s.hash_key
            WHERE w.kept_at IS NULL AND s.{value} IS NOT NULL)"""
        shown = f"""(
            SELECT v.hash_key, w.purpose, v.{value} AS _value FROM ({versions}) AS v
            JOIN {listed} AS w ON w.hash_key = v.hash_key AND {holds_at(dialect, "v", "w.kept_at")})"""
        return anti_join(stated, shown, ["hash_key", "purpose", "_value"])

    def _list_hub_sources(self, name: str) -> list[Source]:
        hub = self.project.shapes[name].sources[0].hub
        return [source for source in self.project.sources.values() if source.hub == hub]

    def _is_person(self, name: str) -> bool:
        return any(source.subject for source in self._list_hub_sources(name))
