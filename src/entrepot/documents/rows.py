"""SQL for the warehouse: the rows that documents are made of, and the documents that a load reaches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from entrepot.errors import ProjectError
from entrepot.outputs.joins import JoinedTable, JoinPath, JoinPlan
from entrepot.outputs.reader import VaultReader
from entrepot.project.documents import Level
from entrepot.project.paths import ColumnPath
from entrepot.sql import names, quote, union


class DatedJoinPlan(JoinPlan):
    """A walk that can read a path, and the paths inside its rules, as of one time of its root."""

    time: ColumnPath | None = None
    _dating: ColumnPath | None = None

    def dated(self, path: ColumnPath) -> str:
        self._dating = path
        value = self.value(path)
        self._dating = None
        return value

    def value(self, path: ColumnPath, start: JoinPath = ()) -> str:
        if self._dating is None:
            return super().value(path, start)
        way = list(start)
        for step in path.steps:
            gives_the_time = self.time and self.time.steps[: len(way) + 1] == (*way, step)
            if step.at or gives_the_time or self.project.validity(step.target):
                way.append(step)
            elif self.time:
                way.append(replace(step, at=self.time, from_root=True))
            else:
                raise ProjectError(
                    f"A document shows the rule {self._dating.text}, which reads {path.text}. Say as of "
                    "when, with `at`; or list the rule under `current`."
                )
        return super().value(replace(path, steps=tuple(way[len(start) :])), start)

    def join(self, way: JoinPath) -> JoinedTable:
        dating, self._dating = self._dating, None  # a lookup's own key and time mean what they always do
        found = super().join(way)
        self._dating = dating
        return found


class Rows:
    """Of one level. A `scope` is a work table of `hash_key` and the key of some of its rows."""

    def __init__(self, reader: VaultReader, level: Level) -> None:
        self.reader, self.level = reader, level
        self.walk = walk = DatedJoinPlan(reader.dialect, reader.project, level.origin)
        walk.time = level.at
        self.tie = [path.name for path in level.parent_step.key] if level.parent_step else []
        values = [self._shown(path, walk.dated(path)) for path in level.as_of_fields.values()]
        values += [self._shown(path, walk.value(path)) for path in level.current.values()]
        groups = {
            "key": [walk.value(path) for path in level.key.values()],
            "tie": [walk.root.read(column) for column in self.tie],
            "order": [walk.value(path) for path, _ in level.order],
            "value": values,
        }
        self.shown = [f"{sql} AS _{group}{n}" for group, sqls in groups.items() for n, sql in enumerate(sqls)]
        # A document is known by its key, so there is none where that would name a restricted person.
        named = not level.parent_step and self._has_people(level.origin)
        withheld = walk.erased(level.key.values()) if named else "FALSE"
        self.admitted = f"{walk.build_filter(level.where)} AND NOT {withheld}"
        self.embeds = {name: Rows(reader, embed) for name, embed in level.embeds.items()}

    def levels(self) -> Iterator["Rows"]:
        yield self
        for embed in self.embeds.values():
            yield from embed.levels()

    def select(self, scope: str | None) -> str:
        """Gives `_key0`..., `_tie0`..., `_order0`... and `_value0`..."""
        joined = self.walk.latest(self.reader, scope)
        return f"SELECT {', '.join(self.shown)} FROM {joined.clause} WHERE {self.admitted}"

    def below(self, parent: "Rows", scope: str) -> str:
        """The scope of the rows that belong to a scope of the parent."""
        live = self.reader.latest(self.level.origin, self.tie)
        return self._among(live, self.tie, f"SELECT {names(parent.level.key)} FROM {scope} AS s")

    def affected(self, since: datetime, loaded: Sequence[str]) -> str:
        """The scope of the rows whose objects the later loads of the `loaded` sources may alter."""
        reader, key = self.reader, list(self.level.key)
        selects = [self.walk.select_affected(reader, since, loaded)]
        for embed in self.embeds.values():
            if reader.count(changed := embed.affected(since, loaded)):
                # The parents that they had, and those that they have.
                rows = (r.latest(embed.level.origin, embed.tie, changed) for r in (reader.at(since), reader))
                parents = union(f"SELECT {names(embed.tie)} FROM ({select}) AS v" for select in rows)
                scope = self._among(reader.touched(self.level.origin, None, key), key, parents)
                selects.append(f"SELECT * FROM {scope} AS s")
        return reader.temp_table(
            f"SELECT DISTINCT {names(['hash_key', *key])} FROM ({union(selects)}) AS reached"
        )

    def _among(self, rows: str, columns: Sequence[str], wanted: str) -> str:
        return self.reader.temp_table(f"""
            SELECT {names(["hash_key", *self.level.key])} FROM ({rows}) AS r
            WHERE ({", ".join(f"r.{quote(column)}" for column in columns)}) IN ({wanted})""")

    def _shown(self, path: ColumnPath, value: str) -> str:
        """The reader empties what a restriction conceals, but for the parts of a key."""
        if path.name in self.reader.project.shapes[path.shape].key and self._has_people(path.shape):
            return f"CASE WHEN {self.walk.erased([path])} THEN NULL ELSE {value} END"
        return value

    def _has_people(self, shape: str) -> bool:
        project = self.reader.project
        return any(source.name in project.erasure_scopes for source in project.shapes[shape].sources)
