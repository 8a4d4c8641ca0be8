"""A query as a tree of relations, each of which knows which of its rows a change of an input can reach.

A column of a relation is *traceable* if the rows with one value of it depend only on input rows that can be
told from that value. A GROUP BY key is traceable, and a sum is not. Every relation keeps two promises:

- `select_touched` gives values of traceable columns. For any value that it does not give, the relation has
  the same rows before and after the change. It may give more values than needed.
- After `restrict`, the relation still has the same rows for the touched groups. It may have others too.

Whatever is not understood has no traceable column, and so leads to a rebuild. `blocks.py` has the SELECT.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from sqlglot import exp

from entrepot.models.binding import Binder, to_project_type
from entrepot.models.query import Mistake
from entrepot.models.translation import CHANGES, NEEDS
from entrepot.models.trees import get_label, make_alias, make_column, make_select, make_subquery

Terms = dict[str, exp.Expr]  # by group column: its value, as an expression on a relation's columns


class Obstacle(Exception):
    """The changes of an input cannot be traced to groups. The message completes "It is rebuilt, as ..."."""


@dataclass
class Context:
    """What the relations of one query share. Labels and names are in lower case."""

    binder: Binder
    columns: Mapping[str, Sequence[str]]  # by input: those that are read
    keys: Mapping[str, Sequence[str]]  # by input: those that identify a row, if it has such
    obstacles: dict[str, str] = field(default_factory=dict)  # by input: why a change of it rebuilds


class Relation(ABC):
    def __init__(self, context: Context, tree: exp.Expr) -> None:
        self.context, self.tree = context, tree
        self.labels = list_labels(tree)
        self.columns: list[str] = tree.named_selects if isinstance(tree, exp.Query) else []
        self.traceable: list[str] = []
        self.grain: list[str] = []  # the traceable columns that best tell its groups apart
        self.obstacle = "no column of it tells which rows a change reaches"

    @abstractmethod
    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        """Select the values of these traceable columns that the changes of one input may touch."""

    def restrict(self, terms: Terms) -> bool:
        """Edit the tree, to skip rows outside the touched groups. Return True if it skips all of them."""
        return False

    def select_all(self, columns: Sequence[str]) -> exp.Query:
        """Select these columns of the rows that it has now."""
        return _project(make_subquery(self.tree.copy(), "r"), columns)

    def select_old_and_new(self, columns: Sequence[str]) -> exp.Query:
        """Select at least the values that these traceable columns have now, or had before the changes."""
        selects = [self.select_all(columns)]
        for label in self.labels:
            try:
                selects.append(self.select_touched(label, columns))
            except Obstacle as obstacle:  # so this select is used only while that input stays as it is
                self.context.obstacles.setdefault(label, str(obstacle))
        return unite(selects)

    @cached_property
    def types(self) -> dict[str, str]:
        """The types of the columns whose values are the same wherever `=` calls them equal."""
        try:
            described = self.context.binder.describe(self.select_all(self.columns).sql("duckdb"))
        except Mistake:
            return {}
        kinds = ((name, kind, to_project_type(kind)) for name, kind in described)
        return {
            name: own if own == "integer" else kind for name, kind, own in kinds if own and own != "float"
        }


class Opaque(Relation):
    """A relation that is not understood."""

    def __init__(self, context: Context, tree: exp.Expr, obstacle: str) -> None:
        super().__init__(context, tree)
        self.obstacle = obstacle

    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        raise Obstacle(self.obstacle)


class Input(Relation):
    """A table or view of the warehouse."""

    def __init__(self, context: Context, tree: exp.Table) -> None:
        super().__init__(context, tree)
        self.columns = self.traceable = list(context.columns[get_label(tree)])
        key = context.keys.get(get_label(tree), ())
        self.grain = list(key) if set(key) <= set(self.columns) else []

    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        changes = self.tree.copy()
        changes.meta[CHANGES] = True
        return _project(changes, columns)

    def select_all(self, columns: Sequence[str]) -> exp.Query:
        return _project(self.tree.copy(), columns)

    def restrict(self, terms: Terms) -> bool:
        self.tree.meta[NEEDS] = {t.name: group for group, t in terms.items() if isinstance(t, exp.Column)}
        return False


class Constant(Relation):
    """An item of FROM that reads no input, or only one that rarely changes. All its columns can be used."""

    def __init__(self, context: Context, tree: exp.Expr, columns: Sequence[str]) -> None:
        super().__init__(context, tree)
        self.columns = self.traceable = list(columns)

    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        raise Obstacle("it aggregates the calendar")

    def select_all(self, columns: Sequence[str]) -> exp.Query:
        return _project(self.tree.copy(), columns)


class SetOperation(Relation):
    """UNION, INTERSECT or EXCEPT. Each decides on a row from the equal rows of its two sides alone."""

    def __init__(
        self, context: Context, tree: exp.SetOperation, analyse: Callable[[exp.Expr], Relation]
    ) -> None:
        super().__init__(context, tree)
        self.sides = left, right = analyse(tree.left), analyse(tree.right)
        for ours, theirs in zip(left.columns, right.columns, strict=True):
            is_traceable = ours in left.traceable and theirs in right.traceable
            if is_traceable and left.types.get(ours, "") == right.types.get(theirs):
                self.traceable.append(ours)
        preferred = {name for side in self.sides for name in self._rename(side.grain, side, self)}
        self.grain = [name for name in self.traceable if name in preferred] or self.traceable
        self.obstacle = next((side.obstacle for side in self.sides if not side.traceable), self.obstacle)

    @staticmethod
    def _rename(columns: Sequence[str], old: Relation, new: Relation) -> list[str]:
        return [new.columns[old.columns.index(column)] for column in columns]

    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        selects = []
        for side in (side for side in self.sides if label in side.labels):
            theirs = self._rename(columns, self, side)
            outputs = [make_alias(make_column(a, "r"), b) for a, b in zip(theirs, columns, strict=True)]
            selects.append(make_select(outputs, [make_subquery(side.select_touched(label, theirs), "r")]))
        return unite(selects)

    def restrict(self, terms: Terms) -> bool:
        results = []
        for side in self.sides:
            renamed = {
                ours: make_column(theirs) for ours, theirs in zip(self.columns, side.columns, strict=True)
            }
            results.append(side.restrict({g: substitute(term, renamed) for g, term in terms.items()}))
        return all(results)


def list_labels(tree: exp.Expr) -> list[str]:
    """Return the inputs that are read anywhere under a node."""
    return list(dict.fromkeys(get_label(table) for table in tree.find_all(exp.Table) if table.db))


def substitute(term: exp.Expr, values: Mapping[str, exp.Expr]) -> exp.Expr:
    """Return a copy of an expression with each column replaced by its value."""

    def replace(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Column):
            return node
        value = values[node.name].copy()
        return value if isinstance(value, exp.Column | exp.Func) else exp.Paren(this=value)

    return term.transform(replace)


def unite(selects: Sequence[exp.Query]) -> exp.Query:
    """Return the UNION ALL of some selects."""
    parts = [
        _project(make_subquery(s, "r"), s.named_selects) if isinstance(s, exp.Union) else s for s in selects
    ]
    return exp.union(*parts, distinct=False, copy=False) if len(parts) > 1 else selects[0]


def _project(source: exp.Expr, columns: Sequence[str]) -> exp.Select:
    return make_select([make_alias(make_column(c, source.alias_or_name), c) for c in columns], [source])
