"""The FROM and WHERE clauses of one SELECT, and which of the joined rows a change of one source can reach.

A joined row can differ after a change only if it holds, or would match, an old or a new row of the changed
source. So those rows are joined to the old and new rows of the other sources. Sources and conditions may be
left out of that join, since that only ever gives more rows.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from entrepot.models.relations import Obstacle, Relation, Terms
from entrepot.models.trees import make_alias, make_column, make_select, make_subquery

Place = tuple[str, str]  # a source's alias, and one of its columns
_NOT_ROW_BY_ROW = (exp.Query, exp.AggFunc, exp.Window, exp.Explode, exp.Unnest, exp.Star)


@dataclass
class Source:
    """A table or subquery in FROM, or a subquery in an expression, which acts like an outer join."""

    alias: str
    relation: Relation
    is_optional: bool = False  # a joined row can exist without a row of it
    matches: list[exp.Expr] = field(default_factory=list)  # if so, what a row of it must meet to count
    is_in_from: bool = True


@dataclass
class Joins:
    sources: dict[str, Source]
    conditions: list[exp.Expr]  # every joined row meets these

    @property
    def required(self) -> set[str]:
        return {alias for alias, source in self.sources.items() if not source.is_optional}

    def is_traceable(self, value: exp.Expr, present: set[str]) -> bool:
        """True if an expression is computed, row by row, from traceable columns of these sources."""
        return not value.find(*_NOT_ROW_BY_ROW) and all(
            column.table in present and column.name in self.sources[column.table].relation.traceable
            for column in value.find_all(exp.Column)
        )

    def select_touched(self, changed: Source, label: str, values: Terms) -> exp.Query:
        """Select the values that the joined rows have, wherever one source's input has changed."""
        if not changed.relation.traceable:
            raise Obstacle(changed.relation.obstacle)
        conditions = self._list_conditions(changed)
        own = self._find_equals(changed, conditions)
        values = {name: _rename(value, own, changed.alias) for name, value in values.items()}
        joined = self._connect(changed, _list_aliases(*values.values()), conditions)
        kept = [condition.copy() for condition in conditions if _list_aliases(condition) <= joined]
        places = [
            (c.table, c.name) for value in [*values.values(), *kept] for c in value.find_all(exp.Column)
        ]
        items = []
        for source in (source for alias, source in self.sources.items() if alias in joined):
            used = list(dict.fromkeys(name for alias, name in places if alias == source.alias))
            if source is not changed:
                items.append(make_subquery(source.relation.select_old_and_new(used), source.alias))
            elif used := used or (source.relation.traceable[:1] if len(joined) == 1 else []):
                items.append(make_subquery(source.relation.select_touched(label, used), source.alias))
            else:
                raise Obstacle(source.relation.obstacle)
        return make_select(
            [make_alias(value, name) for name, value in values.items()], items, kept
        ).distinct()

    def restrict(self, values: Terms) -> bool:
        """Restrict each source by the values that its columns give. Return True if that is all it takes."""
        is_exact = False
        for source in (source for source in self.sources.values() if source.is_in_from):
            own = self._find_equals(source, self._list_conditions(source, through_others=False))
            terms = {
                group: _rename(value, own, None)
                for group, value in values.items()
                if all((column.table, column.name) in own for column in value.find_all(exp.Column))
            }
            if terms and source.relation.traceable and source.relation.restrict(terms):
                is_exact |= len(terms) == len(values) and not source.is_optional
        return is_exact

    def _list_conditions(self, source: Source, *, through_others: bool = True) -> list[exp.Expr]:
        """Return traceable conditions that hold for every joined row that a row of `source` is part of."""
        present, matches, waiting = self.required, list[exp.Expr](), [source] if source.is_optional else []
        while waiting:
            optional = waiting.pop()
            present.add(optional.alias)
            matches += optional.matches
            # Null equals nothing, so a row that matches on a column of an optional source has a row of it.
            equated = (
                side.table
                for condition in (optional.matches if through_others else ())
                if isinstance(condition, exp.EQ)
                for side in (condition.left, condition.right)
                if isinstance(side, exp.Column) and side.table in self.sources
            )
            waiting += [self.sources[alias] for alias in dict.fromkeys(equated) if alias not in present]
        return [
            *(condition for condition in self.conditions if self.is_traceable(condition, self.required)),
            *(condition for condition in matches if self.is_traceable(condition, present)),
        ]

    def _find_equals(self, source: Source, conditions: Sequence[exp.Expr]) -> dict[Place, str]:
        """Return, for each column that must have the very value of a column of `source`, that column."""
        equals = {(source.alias, name): name for name in source.relation.traceable}
        pairs = [
            pair for one, other in self._list_equalities(conditions) for pair in ((one, other), (other, one))
        ]
        while more := {one: equals[other] for one, other in pairs if other in equals and one not in equals}:
            equals |= more
        return equals

    def _list_equalities(self, conditions: Sequence[exp.Expr]) -> Iterator[tuple[Place, Place]]:
        for condition in conditions:
            sides = (condition.left, condition.right) if isinstance(condition, exp.EQ) else ()
            places = [(side.table, side.name) for side in sides if isinstance(side, exp.Column)]
            types = {self.sources[alias].relation.types.get(name) for alias, name in places}
            if len(places) == 2 and len(types) == 1 and None not in types:
                yield places[0], places[1]

    def _connect(self, start: Source, wanted: set[str], conditions: Sequence[exp.Expr]) -> set[str]:
        """Return the sources to join, to get from one to those that are wanted."""
        paths = {start.alias: {start.alias}}
        kinds: tuple[Callable[[exp.Expr], bool], ...] = (lambda c: isinstance(c, exp.EQ), lambda _: True)
        for is_used in kinds:  # equalities first, as they join the fewest rows
            links = [_list_aliases(condition) for condition in conditions if is_used(condition)]
            while more := {
                alias: paths[known] | link
                for link in reversed(links)
                for known in sorted(link & paths.keys())
                for alias in link - paths.keys()
            }:
                paths |= more
        if wanted - paths.keys():
            # Every row pairs with every row. That is bearable only if the query itself does so.
            written = [*self.conditions, *start.matches]
            if any(len(_list_aliases(c)) > 1 for c in written if c not in conditions):
                raise Obstacle("a join is on a total, a rank or the optional side of an outer join")
        return {start.alias}.union(*(paths.get(alias, {alias}) for alias in wanted))


def _list_aliases(*values: exp.Expr) -> set[str]:
    return {column.table for value in values for column in value.find_all(exp.Column)}


def _rename(value: exp.Expr, own: dict[Place, str], alias: str | None) -> exp.Expr:
    """Return a copy of an expression that reads one source's columns in place of those that equal them."""

    def replace(node: exp.Expr) -> exp.Expr:
        name = own.get((node.table, node.name)) if isinstance(node, exp.Column) else None
        return make_column(name, alias) if name else node

    return value.transform(replace)
