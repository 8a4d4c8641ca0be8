"""SQL for the warehouse: the rows that documents are made of, and the documents that a load affects."""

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
    """A join plan that can read a path, and the paths inside its rules, as of the root row's `time`."""

    time: ColumnPath | None = None
    _dated_path: ColumnPath | None = None

    def build_dated_value(self, path: ColumnPath) -> str:
        """Like `build_value`, but read the joined tables as of `time`."""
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
        # The key and the time of a lookup are not themselves read as of `time`.
        dated_path, self._dated_path = self._dated_path, None
        found = super().add_join(join_path)
        self._dated_path = dated_path
        return found


class LevelRows:
    """Builds the selects for one level of a document: its root, or an embedded list.

    A `scope` is a temporary table with `hash_key` and the key of some of the level's rows.
    """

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
        # A document's key cannot be masked, so leave out a document whose key names a restricted person.
        key_may_be_personal = not level.parent_step and self._has_people(level.origin)
        is_restricted = plan.build_erased_test(level.key.values()) if key_may_be_personal else "FALSE"
        self.row_filter = f"{plan.build_filter(level.where)} AND NOT {is_restricted}"
        if reader.project.is_model(level.origin) and not level.parent_step:  # its key may be empty
            self.row_filter += "".join(f" AND {part} IS NOT NULL" for part in groups["key"])
        self.embeds = {name: LevelRows(reader, embed) for name, embed in level.embeds.items()}

    def walk_levels(self) -> Iterator["LevelRows"]:
        yield self
        for embed in self.embeds.values():
            yield from embed.walk_levels()

    def select(self, scope: str | None) -> str:
        """Select the rows, as `_key0`..., `_tie0`... (the parent's key), `_order0`... and `_value0`..."""
        joined = self.plan.join_latest(self.reader, scope)
        return f"SELECT {', '.join(self.select_list)} FROM {joined.clause} WHERE {self.row_filter}"

    def find_children(self, parent: "LevelRows", scope: str) -> str:
        """Return the scope of this level's rows that belong to the parent's rows in `scope`."""
        live = self.reader.select_latest(self.level.origin, self.parent_key)
        return self._find_matching(
            live, self.parent_key, f"SELECT {names(parent.level.key)} FROM {scope} AS s"
        )

    def find_affected(self, since: datetime, loaded: Sequence[str]) -> str:
        """Return the scope of the rows whose JSON objects may have changed after `since`.

        `loaded` names the sources that were loaded since then.
        """
        reader, key = self.reader, list(self.level.key)
        selects = [self.plan.select_affected(reader, since, loaded)]
        for embed in self.embeds.values():
            if reader.count(changed := embed.find_affected(since, loaded)):
                # A row may have moved, so both its old and its new parent are affected.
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
        """Return the scope of those `rows` whose `columns` are in the select `wanted`."""
        return self.reader.temp_table(f"""
            SELECT {names(["hash_key", *self.level.key])} FROM ({rows}) AS r
            WHERE ({", ".join(f"r.{quote(column)}" for column in columns)}) IN ({wanted})""")

    def _mask_key_part(self, path: ColumnPath, value: str) -> str:
        """Return `value`, made null if it is a restricted key column. The reader masks only other columns."""
        if path.name in self.reader.project.origins[path.shape].key and self._has_people(path.shape):
            return f"CASE WHEN {self.plan.build_erased_test([path])} THEN NULL ELSE {value} END"
        return value

    def _has_people(self, shape: str) -> bool:
        project = self.reader.project
        return any(source.name in project.erasure_scopes for source in project.origins[shape].sources)
