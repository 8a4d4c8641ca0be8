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
    _dated_path: ColumnPath | None = None

    def build_dated_value(self, path: ColumnPath) -> str:
        self._dated_path = path
        value = self.build_value(path)
        self._dated_path = None
        return value

    def build_value(self, path: ColumnPath, start: JoinPath = ()) -> str:
        if self._dated_path is None:
            return super().build_value(path, start)
        join_path = list(start)
        for step in path.steps:
            gives_the_time = self.time and self.time.steps[: len(join_path) + 1] == (*join_path, step)
            if step.at or gives_the_time or self.project.validity(step.target):
                join_path.append(step)
            elif self.time:
                join_path.append(replace(step, at=self.time, from_root=True))
            else:
                raise ProjectError(
                    f"A document shows the rule {self._dated_path.text}, which reads {path.text}. Say as of "
                    "when, with `at`; or list the rule under `current`."
                )
        return super().build_value(replace(path, steps=tuple(join_path[len(start) :])), start)

    def add_join(self, join_path: JoinPath) -> JoinedTable:
        dated_path, self._dated_path = (
            self._dated_path,
            None,
        )  # a lookup's own key and time mean what they always do
        found = super().add_join(join_path)
        self._dated_path = dated_path
        return found


class LevelRows:
    """Of one level. A `scope` is a work table of `hash_key` and the key of some of its rows."""

    def __init__(self, reader: VaultReader, level: Level) -> None:
        self.reader, self.level = reader, level
        self.plan = plan = DatedJoinPlan(reader.dialect, reader.project, level.origin)
        plan.time = level.at
        self.parent_key = [path.name for path in level.parent_step.key] if level.parent_step else []
        values = [
            self._mask_key_part(path, plan.build_dated_value(path)) for path in level.as_of_fields.values()
        ]
        values += [self._mask_key_part(path, plan.build_value(path)) for path in level.current.values()]
        groups = {
            "key": [plan.build_value(path) for path in level.key.values()],
            "tie": [plan.root.read(column) for column in self.parent_key],
            "order": [plan.build_value(path) for path, _ in level.order],
            "value": values,
        }
        self.select_list = [
            f"{sql} AS _{group}{n}" for group, sqls in groups.items() for n, sql in enumerate(sqls)
        ]
        # A document is known by its key, so there is none where that would name a restricted person.
        key_may_be_personal = not level.parent_step and self._has_people(level.origin)
        is_restricted = plan.build_erased_test(level.key.values()) if key_may_be_personal else "FALSE"
        self.row_filter = f"{plan.build_filter(level.where)} AND NOT {is_restricted}"
        self.embeds = {name: LevelRows(reader, embed) for name, embed in level.embeds.items()}

    def walk_levels(self) -> Iterator["LevelRows"]:
        yield self
        for embed in self.embeds.values():
            yield from embed.walk_levels()

    def select(self, scope: str | None) -> str:
        """Gives `_key0`..., `_tie0`..., `_order0`... and `_value0`..."""
        joined = self.plan.join_latest(self.reader, scope)
        return f"SELECT {', '.join(self.select_list)} FROM {joined.clause} WHERE {self.row_filter}"

    def find_children(self, parent: "LevelRows", scope: str) -> str:
        """The scope of the rows that belong to a scope of the parent."""
        live = self.reader.select_latest(self.level.origin, self.parent_key)
        return self._find_matching(
            live, self.parent_key, f"SELECT {names(parent.level.key)} FROM {scope} AS s"
        )

    def find_affected(self, since: datetime, loaded: Sequence[str]) -> str:
        """The scope of the rows whose objects the later loads of the `loaded` sources may alter."""
        reader, key = self.reader, list(self.level.key)
        selects = [self.plan.select_affected(reader, since, loaded)]
        for embed in self.embeds.values():
            if reader.count(changed := embed.find_affected(since, loaded)):
                # The parents that they had, and those that they have.
                rows = (
                    r.select_latest(embed.level.origin, embed.parent_key, changed)
                    for r in (reader.as_known_at(since), reader)
                )
                parents = union(f"SELECT {names(embed.parent_key)} FROM ({select}) AS v" for select in rows)
                scope = self._find_matching(reader.select_touched(self.level.origin, None, key), key, parents)
                selects.append(f"SELECT * FROM {scope} AS s")
        return reader.temp_table(
            f"SELECT DISTINCT {names(['hash_key', *key])} FROM ({union(selects)}) AS reached"
        )

    def _find_matching(self, rows: str, columns: Sequence[str], wanted: str) -> str:
        return self.reader.temp_table(f"""
            SELECT {names(["hash_key", *self.level.key])} FROM ({rows}) AS r
            WHERE ({", ".join(f"r.{quote(column)}" for column in columns)}) IN ({wanted})""")

    def _mask_key_part(self, path: ColumnPath, value: str) -> str:
        """The reader empties what a restriction conceals, but for the parts of a key."""
        if path.name in self.reader.project.shapes[path.shape].key and self._has_people(path.shape):
            return f"CASE WHEN {self.plan.build_erased_test([path])} THEN NULL ELSE {value} END"
        return value

    def _has_people(self, shape: str) -> bool:
        project = self.reader.project
        return any(source.name in project.erasure_scopes for source in project.shapes[shape].sources)
