"""One SELECT as a relation: which of its columns are traceable, given its joins, groups and windows."""

from collections.abc import Iterator, Sequence

from sqlglot import exp

from entrepot.models.catalog import CALENDAR
from entrepot.models.joins import Joins, Source
from entrepot.models.qualifying import to_data_type
from entrepot.models.relations import (
    Constant,
    Context,
    Input,
    Obstacle,
    Opaque,
    Relation,
    SetOperation,
    Terms,
    list_labels,
    substitute,
    unite,
)
from entrepot.models.translation import IN_GROUPS
from entrepot.models.trees import (
    find_own,
    is_grouped,
    list_outer_columns,
    list_sources,
    make_alias,
    make_column,
    split_conjunction,
)

NOT_ANALYSED = "a part of its SQL is not analysed"
_UNKEYED_SUBQUERY = "a subquery reads it that is in a NOT IN, or is not tied to each row by an equality"


def analyse(context: Context, tree: exp.Expr) -> Relation:
    """Return a query as a relation. It must be qualified, and have no WITH clause."""
    if tree.args.get("limit") or tree.args.get("offset"):
        return Opaque(context, tree, "it has a LIMIT")
    if isinstance(tree, exp.Subquery):
        return analyse(context, tree.this)
    if isinstance(tree, exp.Query) and len(set(tree.named_selects)) == len(tree.selects):
        if isinstance(tree, exp.SetOperation):
            return SetOperation(context, tree, lambda side: analyse(context, side))
        if isinstance(tree, exp.Select):
            obstacle = _find_obstacle(tree)
            return Opaque(context, tree, obstacle) if obstacle else Block(context, tree)
    return Opaque(context, tree, NOT_ANALYSED)


def _find_obstacle(select: exp.Select) -> str | None:
    """Return why any row of a SELECT may depend on any row that it reads, if that is so."""
    group = select.args.get("group")
    if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return "it has ROLLUP, CUBE or GROUPING SETS"
    if is_grouped(select) and not group:
        return "it aggregates with no GROUP BY"
    if _list_partition_keys(select) == []:
        return "its windows have no PARTITION BY in common"
    if any(join.side in ("RIGHT", "FULL") for join in select.args.get("joins") or ()):
        return "it has a RIGHT or FULL JOIN"
    return None


def _list_partition_keys(select: exp.Select) -> list[exp.Expr] | None:
    """Return what all the windows of a SELECT are partitioned by, or None if it has no window."""
    partitions = [window.args.get("partition_by") or [] for window in find_own(select, exp.Window)]
    return [key for key in partitions[0] if all(key in other for other in partitions)] if partitions else None


class Block(Relation):
    """A SELECT. Its traceable columns are those that are the same for a whole group and a whole partition."""

    tree: exp.Select

    def __init__(self, context: Context, tree: exp.Select) -> None:
        super().__init__(context, tree)
        self.values = {output.alias_or_name: output.unalias() for output in tree.selects}
        self.joins = Joins({}, split_conjunction(tree.args.get("where")))
        for item in list_sources(tree):
            self._add_source(item)
        for number, subquery in enumerate(list(self._find_subqueries())):
            source = self._read_subquery(subquery, f"_subquery{number}")
            self.joins.sources[source.alias] = source

        group, partition = tree.args.get("group"), _list_partition_keys(tree)
        keys = [keys for keys in (group.expressions if group else None, partition) if keys is not None]
        self.traceable = [
            name
            for name, value in self.values.items()
            if self.joins.is_traceable(value, self.joins.required)
            and all(_is_built_from(value, k) for k in keys)
        ]
        self.grain = (not keys and self._find_inherited_grain()) or self.traceable
        if any(key not in self.values.values() for listed in keys for key in listed):
            self.obstacle = "it does not show the columns that it is grouped or partitioned by"
        elif keys:
            self.obstacle = "it is grouped by a total, a rank, a float or the optional side of an outer join"
        sources = [source.relation for source in self.joins.sources.values() if not source.is_optional]
        self.obstacle = next(
            (relation.obstacle for relation in sources if not relation.traceable), self.obstacle
        )

    def _add_source(self, item: exp.Expr) -> None:
        join = item.parent if isinstance(item.parent, exp.Join) else exp.Join()
        matches = split_conjunction(join.args.get("on"))
        is_optional = bool(join.side or join.method == "ASOF" or join.kind in ("SEMI", "ANTI"))
        alias = item.alias_or_name or f"_item{len(self.joins.sources)}"
        self.joins.sources[alias] = Source(
            alias, self._read_item(item), is_optional, matches if is_optional else []
        )
        self.joins.conditions += [] if is_optional else matches

    def _read_item(self, item: exp.Expr) -> Relation:
        context, labels = self.context, list_labels(item)
        if list_outer_columns(item) or item.args.get("joins") or not item.alias:
            return Opaque(context, item, "it is read by a LATERAL or a nested join")
        if isinstance(item, exp.Table) and item.db:
            return Input(context, item)
        own = item.this.named_selects if isinstance(item.this, exp.Query) else []
        is_plain = isinstance(item, exp.Subquery) and own and item.alias_column_names in ([], own)
        relation = analyse(context, item.this) if is_plain else Opaque(context, item, NOT_ANALYSED)
        if set(labels) <= {CALENDAR} and not (labels and own and relation.traceable == own):
            return Constant(context, item, item.alias_column_names or own)
        return relation

    def _find_subqueries(self) -> Iterator[exp.Query]:
        """Yield the subqueries that are in the SELECT's expressions, and not in its FROM clause."""
        items = set(map(id, list_sources(self.tree)))

        def is_leaf(node: exp.Expr) -> bool:
            return id(node) in items or (node is not self.tree and isinstance(node, exp.Query))

        for node in self.tree.walk(prune=is_leaf):
            if is_leaf(node) and id(node) not in items and isinstance(node, exp.Query):
                yield node

    def _read_subquery(self, subquery: exp.Query, alias: str) -> Source:
        """Return a subquery as an optional source, matched on the equalities that tie it to each row."""
        inner, test, relation, sought = subquery.unnest(), subquery.parent, None, list[exp.Expr]()
        if list_outer_columns(subquery):
            if isinstance(inner, exp.Select) and (untied := _untie(inner)):
                relation, sought = analyse(self.context, untied[0]), untied[1]
        # Elsewhere than as a condition by itself, IN also depends on whether the subquery has a null.
        elif isinstance(test, exp.In) and any(test is condition for condition in self.joins.conditions):
            is_one_column = subquery.arg_key == "query" and len(subquery.selects) == 1
            relation, sought = analyse(self.context, inner) if is_one_column else None, [test.this]
        if relation is None:
            return Source(alias, Opaque(self.context, subquery, _UNKEYED_SUBQUERY), True, is_in_from=False)
        pairs = zip(relation.columns, sought, strict=True)
        matches: list[exp.Expr] = [exp.EQ(this=make_column(c, alias), expression=v.copy()) for c, v in pairs]
        return Source(alias, relation, True, matches, is_in_from=False)

    def _find_inherited_grain(self) -> list[str]:
        """Return the columns that show the grain of the first source, if all of that is shown."""
        copies = {}
        for name in self.traceable:
            value = self.values[name]
            shown = value.this if isinstance(value, exp.Cast) else value
            if isinstance(shown, exp.Column):
                copies[shown.table, shown.name] = name
        for first in list(self.joins.sources.values())[:1]:
            if all((first.alias, name) in copies for name in first.relation.grain):
                return [copies[first.alias, name] for name in first.relation.grain]
        return []

    def select_touched(self, label: str, columns: Sequence[str]) -> exp.Query:
        values = {name: self.values[name] for name in columns}
        changed = [source for source in self.joins.sources.values() if label in source.relation.labels]
        if not changed:
            raise Obstacle(NOT_ANALYSED)
        return unite([self.joins.select_touched(source, label, values) for source in changed])

    def restrict(self, terms: Terms) -> bool:
        values = {group: self._drop_idle_cast(substitute(term, self.values)) for group, term in terms.items()}
        if not self.joins.restrict(values):
            condition = exp.Anonymous(this=IN_GROUPS, expressions=list(values.values()))
            condition.meta["columns"] = list(values)
            self.tree.where(condition, copy=False)
        return True

    def _drop_idle_cast(self, value: exp.Expr) -> exp.Expr:
        """Return an input's column without a cast to its own type, so that an index can serve it."""
        if not isinstance(value, exp.Cast):
            return value
        column = self._drop_idle_cast(value.this)
        relation = self.joins.sources[column.table].relation if isinstance(column, exp.Column) else None
        kind = relation.types.get(column.name) if isinstance(relation, Input) else None
        own = to_data_type(kind) if kind == "integer" else kind and exp.DataType.build(kind, dialect="duckdb")
        return column if own == value.to else value


def _is_built_from(value: exp.Expr, keys: Sequence[exp.Expr]) -> bool:
    """True if an expression has no columns but those inside these keys."""
    if value in keys:
        return True
    return not isinstance(value, exp.Column) and all(
        _is_built_from(v, keys) for v in value.iter_expressions()
    )


def _untie(select: exp.Select) -> tuple[exp.Select, list[exp.Expr]] | None:
    """Split a correlated subquery into a SELECT of the values that it looks up, and what they must equal."""
    outer = set(map(id, list_outer_columns(select)))
    inside, outside, kept = [], [], []
    for condition in split_conjunction(select.args.get("where")):
        sides = [condition.left, condition.right] if isinstance(condition, exp.EQ) else []
        kinds = [{id(column) in outer for column in side.find_all(exp.Column)} for side in sides]
        if kinds in ([{False}, {True}], [{True}, {False}]):
            inside.append(sides[kinds.index({False})].copy())
            outside.append(sides[kinds.index({True})])
        elif not any(id(column) in outer for column in condition.find_all(exp.Column)):
            kept.append(condition.copy())
    copy = select.copy()
    outputs = [make_alias(value, f"_key{number}") for number, value in enumerate(inside)]
    untied = exp.Select(expressions=outputs, from_=copy.args.get("from_"), joins=copy.args.get("joins"))
    untied = untied.where(*kept, copy=False)
    has_all_tables = len(list(untied.find_all(exp.Table))) == len(list(select.find_all(exp.Table)))
    return (untied, outside) if inside and has_all_tables and not list_outer_columns(untied) else None
