"""Turning dotted paths into SQL: the joins that they need, and the rows that a load affects through them.

A join reads the parent as a fact reads a dimension: it takes the last version that started at or before the
given time, or else the first version. So a deleted parent keeps its last values, and a parent whose file
arrived just after its child's leaves no gap.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from entrepot.engines import Dialect
from entrepot.fingerprint import fingerprint
from entrepot.outputs.periods import NaturalKey, extend_periods, select_validity_periods, to_bounded_instant
from entrepot.outputs.reader import VaultReader
from entrepot.project import Project
from entrepot.project.paths import ColumnPath, JoinStep
from entrepot.sql import names, quote, union
from entrepot.vault.layout import ERASED
from entrepot.vault.periods import END_OF_TIME

JoinPath = tuple[JoinStep, ...]


@dataclass
class JoinedTable:
    """One source or entity in a join plan, with the columns that are read from it."""

    alias: str
    shape: str
    key: list[str] = field(default_factory=list)  # the foreign key, as SQL on the tables joined earlier
    at: str | None = None  # SQL for the time as of which the table is read
    columns: dict[str, None] = field(default_factory=dict)

    def read(self, column: str) -> str:
        """Record that a column is needed, and return its qualified name."""
        self.columns[column] = None
        return f"{self.alias}.{quote(column)}"


@dataclass(frozen=True)
class JoinClause:
    """A FROM clause, with SQL for the start and the end of each row's period."""

    clause: str
    start: str
    end: str


class JoinPlan:
    """The joins that some dotted paths need, from the rows of one source or entity: the root.

    Call `build_value` for every path first, since that adds the tables and columns to the plan. Then call one
    of the `join_*` methods for the FROM clause. The root's alias is `p0`.
    """

    def __init__(self, dialect: Dialect, project: Project, shape: str) -> None:
        self.dialect, self.project = dialect, project
        self.root = JoinedTable("p0", shape)
        self.tables: dict[JoinPath, JoinedTable] = {(): self.root}
        self.rules: dict[str, None] = {}
        self._open_rules: list[str] = []  # those being translated, to detect a circle

    # Values

    def build_value(self, path: ColumnPath, start: JoinPath = ()) -> str:
        """Return the SQL of a path that begins at the table `start`, and add the joins that it needs."""
        join_path = (*start, *path.steps)
        if not path.is_rule:
            return self.add_join(join_path).read(path.name)
        from entrepot.outputs import rules

        if path.name in self._open_rules:
            raise rules.make_error(
                path.name,
                f"It needs its own result, through {', '.join(self._open_rules)}. Break the circle.",
            )
        self._open_rules.append(path.name)
        inputs = {
            text: self.build_value(input_path, join_path)
            for text, input_path in rules.resolve_inputs(self.project, path.name).items()
        }
        self.rules[self._open_rules.pop()] = None
        return rules.translate(self.dialect, self.project, path.name, inputs)

    def add_join(self, join_path: JoinPath) -> JoinedTable:
        """Return the table at the end of `join_path`, adding it and those before it if they are new."""
        if join_path not in self.tables:
            prefix, step = join_path[:-1], join_path[-1]
            self.add_join(prefix)
            key = [self.build_value(path, prefix) for path in step.key]
            start = () if step.from_root else prefix
            at = (
                to_bounded_instant(self.dialect, self.build_value(step.at, start), step.at.kind)
                if step.at
                else None
            )
            self.tables[join_path] = JoinedTable(f"p{len(self.tables)}", step.target, key, at)
        return self.tables[join_path]

    def build_erased_test(self, paths: Iterable[ColumnPath]) -> str:
        """Return a condition that is true where erasure emptied a column that the paths read or join on."""
        tests: dict[str, None] = {}
        for path in paths:
            for join_path, column in self.list_read_columns(path):
                marker = self.dialect.literal(f",{column},")
                tests[f"position({marker} IN {self.add_join(join_path).read(ERASED)}) > 0"] = None
        return f"coalesce({' OR '.join(tests)}, FALSE)"

    def list_read_columns(
        self, path: ColumnPath, start: JoinPath = (), *, include_joins: bool = True
    ) -> Iterator[tuple[JoinPath, str]]:
        """Yield the columns that give a path its value. With `include_joins`, also those it joins on."""
        for depth, step in enumerate(path.steps if include_joins else ()):
            for part in step.key:
                yield from self.list_read_columns(part, (*start, *path.steps[:depth]))
        join_path = (*start, *path.steps)
        if path.is_rule:
            from entrepot.outputs import rules

            for input_path in rules.resolve_inputs(self.project, path.name).values():
                yield from self.list_read_columns(input_path, join_path, include_joins=include_joins)
        else:
            yield join_path, path.name

    def build_filter(self, filters: Iterable[ColumnPath]) -> str:
        """Return a condition that is true for a row that passes the filters and waits for no parent.

        Call it after `build_value`: which parents are required depends on the columns that are read.
        """
        tests = [self.build_value(path) for path in filters]
        required_parents = []
        for join_path, table in self.tables.items():
            for name, reference in self.project.origins[table.shape].references.items():
                if reference.orphans == "wait" and (
                    not join_path or set(reference.columns) <= table.columns.keys()
                ):
                    required_parents.append((*join_path, self.project.resolve_step(table.shape, name)))
        for parent in map(self.add_join, required_parents):
            tests.append(
                f"({' OR '.join(f'{part} IS NULL' for part in parent.key)} OR {parent.alias}._k1 IS NOT NULL)"
            )
        return " AND ".join(tests or ["TRUE"])

    # Dependencies

    @property
    def sources(self) -> list[str]:
        return sorted(
            {s.name for table in self.tables.values() for s in self.project.origins[table.shape].sources}
        )

    @property
    def models(self) -> list[str]:
        """The models that it reads. They are among its `sources` too."""
        return [name for name in self.sources if self.project.is_model(name)]

    def joins_any(self, sources: Iterable[str]) -> bool:
        """True if one of these sources is read through a join, and not only as the root."""
        shapes = [self.project.origins[table.shape] for join_path, table in self.tables.items() if join_path]
        return not {source.name for shape in shapes for source in shape.sources}.isdisjoint(sources)

    @property
    def definition(self) -> str:
        """A fingerprint that changes with any edit of the project that changes the plan's result."""
        project = self.project
        precedence = [
            project.precedence(table.shape, column)
            for table in self.tables.values()
            for column in table.columns
            if table.shape in project.shapes.keys() - project.sources.keys()
            and column in project.shapes[table.shape].values
        ]
        validity = [project.validity(table.shape) for table in self.tables.values()]
        rules = [(project.rules[name].sql, project.rules[name].type) for name in self.rules]
        return fingerprint([list(self.tables.items()), precedence, validity, rules, project.zone.key])

    def fingerprint_restrictions(self, reader: VaultReader) -> str:
        """Return a fingerprint of the restricted rows in the plan's tables. It is empty if none applies."""
        return "".join(
            reader.fingerprint_restrictions(table.shape, list(table.columns))
            for table in self.tables.values()
        )

    def select_affected(
        self, reader: VaultReader, since: datetime, changed: Iterable[str], *, history: bool = False
    ) -> str:
        """Select `hash_key` and the key of the root rows that loads after `since` may have changed.

        `changed` names the sources that have such loads.
        """
        changed = set(changed)
        root = self.project.origins[self.root.shape]
        selects = [reader.select_touched(root.name, since, self._list_columns(self.root))]
        for join_path, table in self.tables.items():
            if join_path and changed & {source.name for source in self.project.origins[table.shape].sources}:
                # Today's joins suffice: the rows before the first changed row on a path still lead to it.
                prefix_plan = JoinPlan(self.dialect, self.project, root.name)
                key = [prefix_plan.build_value(path, join_path[:-1]) for path in join_path[-1].key]
                natural_key, key_columns = self._get_join_key(table)
                touched = reader.select_touched(table.shape, since, self._list_columns(table))
                is_affected = natural_key.is_in(
                    key, f"(SELECT {natural_key.alias_parts(key_columns)} FROM ({touched}) AS t)"
                )
                joined = prefix_plan.join_history(reader) if history else prefix_plan.join_latest(reader)
                selects.append(
                    f"SELECT {names(['hash_key', *root.key], 'p0')} FROM {joined.clause} WHERE {is_affected}"
                )
        return union(selects)

    # FROM clauses. With `keys`, a relation of hash keys, only those root rows and their parents are read.

    def join_latest(
        self, reader: VaultReader, keys: str | None = None, *, with_period: bool = False
    ) -> JoinClause:
        """Return a join with one row for each live root key.

        Its `start` and `end` are usable only if `with_period` is set, which costs more.
        """
        if with_period:
            root = f"SELECT * FROM ({self._select_versions(reader, self.root, keys)}) AS v WHERE _to IS NULL"
        else:
            root = reader.select_latest(self.root.shape, self._list_columns(self.root), keys)
        return self._join_parents(reader, root, keys, history=False)

    def join_history(self, reader: VaultReader, keys: str | None = None) -> JoinClause:
        """Return a join with one row for each period in which neither a root row nor its parents changed."""
        return self._join_parents(reader, self._select_versions(reader, self.root, keys), keys, history=True)

    def join_validity(self, reader: VaultReader, keys: str | None = None) -> JoinClause:
        """Return a join with one row for each period of business validity."""
        return self._join_parents(
            reader, self._select_validity_periods(reader, self.root, keys), keys, history=False
        )

    def _join_parents(self, reader: VaultReader, root: str, keys: str | None, *, history: bool) -> JoinClause:
        """Left-join every other table of the plan to `root`, a select of the root's rows."""
        parents = [table for join_path, table in self.tables.items() if join_path]
        only_some_roots = keys or (reader.first_rows and reader.first_rows.since)
        clause = f"{reader.temp_table(root)} AS p0" if only_some_roots and parents else f"({root}) AS p0"
        end_of_time = self.dialect.literal(END_OF_TIME)
        start, end = "p0._from", f"coalesce(p0._to, {end_of_time})"
        for table in parents:
            natural_key, key_columns = self._get_join_key(table)
            parent_keys = None
            if only_some_roots:
                referenced = f"(SELECT {natural_key.alias_parts(table.key)} FROM {clause})"
                all_keys = reader.select_touched(table.shape, None, self._list_columns(table))
                is_referenced = natural_key.is_in([f"t.{column}" for column in key_columns], referenced)
                parent_keys = reader.temp_table(
                    f"SELECT hash_key FROM ({all_keys}) AS t WHERE {is_referenced}"
                )
            since, until = f"{table.alias}._since", f"{table.alias}._until"
            if table.at and self.project.validity(table.shape):
                periods = self._select_validity_periods(reader, table, parent_keys)
                parent = (
                    f"SELECT v.*, _from AS _since, coalesce(_to, {end_of_time}) AS _until "
                    f"FROM ({periods}) AS v"
                )
            else:
                parent = extend_periods(
                    natural_key,
                    reader.temp_table(self._select_versions(reader, table, parent_keys)),
                    list(table.columns),
                )
            if table.at:
                in_period = f"{since} <= {table.at} AND {table.at} < {until}"
            elif history:
                in_period = f"{since} < {end} AND {start} < {until}"
                start, end = f"greatest({start}, {since})", f"least({end}, {until})"
            else:
                in_period = f"{until} = {end_of_time}"
            same_key = natural_key.match(natural_key.qualify(table.alias), table.key)
            clause += f"\nLEFT JOIN ({parent}) AS {table.alias} ON {same_key} AND {in_period}"
        return JoinClause(clause, start, f"nullif({end}, {end_of_time})" if history and parents else "p0._to")

    def _select_versions(self, reader: VaultReader, table: JoinedTable, keys: str | None) -> str:
        natural_key, key_columns = self._get_join_key(table)
        columns = self._list_columns(table)
        root_key = ["hash_key", *self.project.origins[table.shape].key] if table is self.root else []
        selected = [natural_key.alias_parts(key_columns), *map(quote, dict.fromkeys([*root_key, *columns]))]
        return f"""
            SELECT {", ".join(selected)},
                inscribed_from AS _from, inscribed_to AS _to
            FROM ({reader.select_versions(table.shape, columns, keys)}) AS v"""

    def _select_validity_periods(self, reader: VaultReader, table: JoinedTable, keys: str | None) -> str:
        shape, valid = self.project.origins[table.shape], self.project.validity(table.shape)
        assert valid
        key = self.project.business_key(table.shape)
        natural_key = NaturalKey(self.dialect, tuple(path.type for path in key))
        columns = self._list_columns(table)
        rows = f"""(
            SELECT {natural_key.alias_parts([quote(path.name) for path in key])}, {names(columns)}
            FROM ({reader.select_latest(table.shape, columns, keys)}) AS v)"""
        return select_validity_periods(natural_key, rows, shape, valid, columns)

    def _list_columns(self, table: JoinedTable) -> list[str]:
        """Return the columns to read from a table, including those of its business validity."""
        valid = self.project.validity(table.shape)
        return list(dict.fromkeys([*table.columns, *filter(None, [valid.start, valid.end] if valid else [])]))

    def _get_join_key(self, table: JoinedTable) -> tuple[NaturalKey, list[str]]:
        """Return the key that a table is joined on, and the table's quoted columns that hold it."""
        shape = self.project.origins[table.shape]
        key = [path.name for path in self.project.business_key(table.shape)] if table.at else shape.key
        return NaturalKey(self.dialect, tuple(shape.columns[c].type for c in key)), [quote(c) for c in key]
