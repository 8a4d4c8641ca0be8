"""Dotted paths as SQL: the joins that they need, and the rows that a load reaches through them.

A step reads the parent as a fact reads a dimension: the version that started last at or before the time
asked, else the first. So a parent that is deleted keeps its last values, and one whose file came a
moment after its child's leaves no gap.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from entrepot.engines import Dialect
from entrepot.fingerprint import fingerprint
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.spans import NaturalKey, extend_periods, select_validity_periods, to_bounded_instant
from entrepot.project import Project
from entrepot.project.paths import ColumnPath, JoinStep
from entrepot.sql import names, quote, union
from entrepot.vault.layout import ERASED
from entrepot.vault.periods import END_OF_TIME

JoinPath = tuple[JoinStep, ...]


@dataclass
class JoinedTable:
    """One relation of the join."""

    alias: str
    shape: str
    key: list[str] = field(default_factory=list)  # SQL on the hops before it
    at: str | None = None
    columns: dict[str, None] = field(default_factory=dict)

    def read(self, column: str) -> str:
        self.columns[column] = None
        return f"{self.alias}.{quote(column)}"


@dataclass(frozen=True)
class Joined:
    """A FROM clause, with the SQL of the period in which each of its rows holds."""

    clause: str
    start: str
    end: str


class JoinPlan:
    """Ask it for values first, and then for the join that serves them. The root's alias is `p0`."""

    def __init__(self, dialect: Dialect, project: Project, shape: str) -> None:
        self.dialect, self.project = dialect, project
        self.root = JoinedTable("p0", shape)
        self.tables: dict[JoinPath, JoinedTable] = {(): self.root}
        self.rules: dict[str, None] = {}
        self._open: list[str] = []

    # Values

    def value(self, path: ColumnPath, start: JoinPath = ()) -> str:
        way = (*start, *path.steps)
        if not path.is_rule:
            return self.join(way).read(path.name)
        from entrepot.outputs import rules

        if path.name in self._open:
            raise rules.wrong(
                path.name, f"It needs its own result, through {', '.join(self._open)}. Break the circle."
            )
        self._open.append(path.name)
        given = {text: self.value(read, way) for text, read in rules.inputs(self.project, path.name).items()}
        self.rules[self._open.pop()] = None
        return rules.translate(self.dialect, self.project, path.name, given)

    def join(self, way: JoinPath) -> JoinedTable:
        if way not in self.tables:
            before, step = way[:-1], way[-1]
            self.join(before)
            key = [self.value(path, before) for path in step.key]
            start = () if step.from_root else before
            at = (
                to_bounded_instant(self.dialect, self.value(step.at, start), step.at.kind)
                if step.at
                else None
            )
            self.tables[way] = JoinedTable(f"p{len(self.tables)}", step.target, key, at)
        return self.tables[way]

    def erased(self, paths: Iterable[ColumnPath]) -> str:
        """True where erasure has emptied a column that these paths read or follow."""
        tests: dict[str, None] = {}
        for path in paths:
            for way, column in self.reads(path):
                listed = self.dialect.literal(f",{column},")
                tests[f"position({listed} IN {self.join(way).read(ERASED)}) > 0"] = None
        return f"coalesce({' OR '.join(tests)}, FALSE)"

    def reads(
        self, path: ColumnPath, start: JoinPath = (), *, followed: bool = True
    ) -> Iterator[tuple[JoinPath, str]]:
        """The columns that give a path its value; with `followed`, also those that lead to them."""
        for depth, step in enumerate(path.steps if followed else ()):
            for part in step.key:
                yield from self.reads(part, (*start, *path.steps[:depth]))
        way = (*start, *path.steps)
        if path.is_rule:
            from entrepot.outputs import rules

            for read in rules.inputs(self.project, path.name).values():
                yield from self.reads(read, way, followed=followed)
        else:
            yield way, path.name

    def build_filter(self, filters: Iterable[ColumnPath]) -> str:
        """True for a row that passes the filters and waits for no parent. Ask for it after all values."""
        tests = [self.value(path) for path in filters]
        waits = []
        for way, hop in self.tables.items():
            for name, link in self.project.shapes[hop.shape].references.items():
                if link.orphans == "wait" and (not way or set(link.columns) <= hop.columns.keys()):
                    waits.append((*way, self.project.resolve_step(hop.shape, name)))
        for parent in map(self.join, waits):
            tests.append(
                f"({' OR '.join(f'{part} IS NULL' for part in parent.key)} OR {parent.alias}._k1 IS NOT NULL)"
            )
        return " AND ".join(tests or ["TRUE"])

    # What it depends on

    @property
    def sources(self) -> list[str]:
        return sorted(
            {s.name for hop in self.tables.values() for s in self.project.shapes[hop.shape].sources}
        )

    def joins_any(self, sources: Iterable[str]) -> bool:
        shapes = [self.project.shapes[hop.shape] for way, hop in self.tables.items() if way]
        return not {source.name for shape in shapes for source in shape.sources}.isdisjoint(sources)

    @property
    def definition(self) -> str:
        """Changes with any edit of the project that changes what the walk gives."""
        project = self.project
        precedence = [
            project.precedence(hop.shape, column)
            for hop in self.tables.values()
            for column in hop.columns
            if hop.shape not in project.sources and column in project.shapes[hop.shape].values
        ]
        validity = [project.validity(hop.shape) for hop in self.tables.values()]
        rules = [(project.rules[name].sql, project.rules[name].type) for name in self.rules]
        return fingerprint([list(self.tables.items()), precedence, validity, rules, project.zone.key])

    def fingerprint_restrictions(self, reader: VaultReader) -> str:
        return "".join(
            reader.fingerprint_restrictions(hop.shape, list(hop.columns)) for hop in self.tables.values()
        )

    def select_affected(
        self, reader: VaultReader, since: datetime, changed: Iterable[str], *, history: bool = False
    ) -> str:
        """Selects `hash_key` and the key of the roots that later loads of the `changed` sources may alter."""
        changed = set(changed)
        root = self.project.shapes[self.root.shape]
        selects = [reader.touched(root.name, since, self._columns(self.root))]
        for way, hop in self.tables.items():
            if way and changed & {source.name for source in self.project.shapes[hop.shape].sources}:
                # The first changed row on a path is still reached by the rows before it.
                before = JoinPlan(self.dialect, self.project, root.name)
                key = [before.value(path, way[:-1]) for path in way[-1].key]
                code, own = self._code(hop)
                touched = reader.touched(hop.shape, since, self._columns(hop))
                among = code.among(key, f"(SELECT {code.named(own)} FROM ({touched}) AS t)")
                joined = before.history(reader) if history else before.latest(reader)
                selects.append(
                    f"SELECT {names(['hash_key', *root.key], 'p0')} FROM {joined.clause} WHERE {among}"
                )
        return union(selects)

    # Joins. With `keys`, a relation of hash keys, only those roots and their parents are read.

    def latest(self, reader: VaultReader, keys: str | None = None, *, timed: bool = False) -> Joined:
        """One row per live root. Only with `timed`, which costs more, has it a period."""
        if timed:
            root = f"SELECT * FROM ({self._periods(reader, self.root, keys)}) AS v WHERE _to IS NULL"
        else:
            root = reader.latest(self.root.shape, self._columns(self.root), keys)
        return self._join(reader, root, keys, history=False)

    def history(self, reader: VaultReader, keys: str | None = None) -> Joined:
        """One row for each period in which neither a root nor its parents changed."""
        return self._join(reader, self._periods(reader, self.root, keys), keys, history=True)

    def validity(self, reader: VaultReader, keys: str | None = None) -> Joined:
        """One row for each period of business validity."""
        return self._join(reader, self._in_force(reader, self.root, keys), keys, history=False)

    def _join(self, reader: VaultReader, root: str, keys: str | None, *, history: bool) -> Joined:
        parents = [hop for way, hop in self.tables.items() if way]
        few = keys or (reader.firsts and reader.firsts.since)
        clause = f"{reader.temp_table(root)} AS p0" if few and parents else f"({root}) AS p0"
        never = self.dialect.literal(END_OF_TIME)
        start, end = "p0._from", f"coalesce(p0._to, {never})"
        for hop in parents:
            code, own = self._code(hop)
            wanted = None
            if few:
                cited = f"(SELECT {code.named(hop.key)} FROM {clause})"
                every = reader.touched(hop.shape, None, self._columns(hop))
                among = code.among([f"t.{column}" for column in own], cited)
                wanted = reader.temp_table(f"SELECT hash_key FROM ({every}) AS t WHERE {among}")
            since, until = f"{hop.alias}._since", f"{hop.alias}._until"
            if hop.at and self.project.validity(hop.shape):
                periods = self._in_force(reader, hop, wanted)
                parent = (
                    f"SELECT v.*, _from AS _since, coalesce(_to, {never}) AS _until FROM ({periods}) AS v"
                )
            else:
                parent = extend_periods(
                    code, reader.temp_table(self._periods(reader, hop, wanted)), list(hop.columns)
                )
            if hop.at:
                holds = f"{since} <= {hop.at} AND {hop.at} < {until}"
            elif history:
                holds = f"{since} < {end} AND {start} < {until}"
                start, end = f"greatest({start}, {since})", f"least({end}, {until})"
            else:
                holds = f"{until} = {never}"
            found = code.equal(code.of(hop.alias), hop.key)
            clause += f"\nLEFT JOIN ({parent}) AS {hop.alias} ON {found} AND {holds}"
        return Joined(clause, start, f"nullif({end}, {never})" if history and parents else "p0._to")

    def _periods(self, reader: VaultReader, hop: JoinedTable, keys: str | None) -> str:
        code, own = self._code(hop)
        columns = self._columns(hop)
        shown = ["hash_key", *self.project.shapes[hop.shape].key] if hop is self.root else []
        return f"""
            SELECT {", ".join([code.named(own), *map(quote, dict.fromkeys([*shown, *columns]))])},
                inscribed_from AS _from, inscribed_to AS _to
            FROM ({reader.versions(hop.shape, columns, keys)}) AS v"""

    def _in_force(self, reader: VaultReader, hop: JoinedTable, keys: str | None) -> str:
        shape, valid = self.project.shapes[hop.shape], self.project.validity(hop.shape)
        assert valid
        key = self.project.business_key(hop.shape)
        code = NaturalKey(self.dialect, tuple(path.type for path in key))
        columns = self._columns(hop)
        rows = f"""(
            SELECT {code.named([quote(path.name) for path in key])}, {names(columns)}
            FROM ({reader.latest(hop.shape, columns, keys)}) AS v)"""
        return select_validity_periods(code, rows, shape, valid, columns)

    def _columns(self, hop: JoinedTable) -> list[str]:
        valid = self.project.validity(hop.shape)
        return list(dict.fromkeys([*hop.columns, *filter(None, [valid.start, valid.end] if valid else [])]))

    def _code(self, hop: JoinedTable) -> tuple[NaturalKey, list[str]]:
        """What a hop is joined on, and its own columns that hold that."""
        shape = self.project.shapes[hop.shape]
        key = [path.name for path in self.project.business_key(hop.shape)] if hop.at else shape.key
        return NaturalKey(self.dialect, tuple(shape.columns[c].type for c in key)), [quote(c) for c in key]
