"""Finding the groups by which a query can be updated, and the SQL that finds and computes the touched ones.

An update deletes the rows of the touched groups, and computes those groups again. `relations.py` says why
that equals a rebuild.
"""

from collections.abc import Mapping, Sequence

from sqlglot import exp

from entrepot.models.binding import Binder
from entrepot.models.blocks import NOT_ANALYSED, analyse
from entrepot.models.parsing import find_cte
from entrepot.models.query import Query
from entrepot.models.relations import Context, Obstacle, Relation
from entrepot.models.translation import Translator
from entrepot.models.trees import make_column

_MAX_NODES = 20_000  # of a query with its CTEs written out; beyond it, planning costs more than it saves


def plan_groups(
    query: Query, tree: exp.Select, translator: Translator, binder: Binder, keys: Mapping[str, Sequence[str]]
) -> None:
    """Fill in a query's groups and their templates, or else the obstacles. `keys` are those of its inputs."""
    context = Context(
        binder,
        {label.lower(): [column.lower() for column in columns] for label, columns in query.reads.items()},
        {label.lower(): [column.lower() for column in key] for label, key in keys.items()},
    )
    try:
        _plan(query, _inline_ctes(tree.copy()), translator, context)
    except Obstacle as obstacle:
        context.obstacles = dict.fromkeys(context.columns, str(obstacle))
    except Exception:  # a rebuild is right for any query
        context.obstacles = dict.fromkeys(context.columns, NOT_ANALYSED)
    query.obstacles = {r: context.obstacles[r.lower()] for r in query.reads if r.lower() in context.obstacles}
    query.select_touched = {r: sql for r, sql in query.select_touched.items() if r not in query.obstacles}
    if not query.select_touched:
        query.groups, query.select_groups = [], ""


def _plan(query: Query, tree: exp.Expr, translator: Translator, context: Context) -> None:
    relation = analyse(context, tree)
    grain, traceable = (
        [name for name in columns if query.columns[name] != "float"]
        for columns in (relation.grain, relation.traceable)
    )
    if not traceable:
        raise Obstacle(relation.obstacle)
    # The finest groups may take a column from a source that some change cannot be traced to.
    best = _Choice(relation, grain or traceable)
    for name in traceable if len(traceable) > 1 else ():
        if best.obstacles and len((coarser := _Choice(relation, [name])).obstacles) < len(best.obstacles):
            best = coarser
    query.groups, context.obstacles = best.groups, best.obstacles
    for label in query.reads:
        if label.lower() not in best.obstacles:
            query.select_touched[label] = translator.translate(best.touched[label.lower()])
    relation.restrict({name: make_column(name) for name in query.groups})
    query.select_groups = translator.translate(tree)


class _Choice:
    """A choice of group columns, with what finds the touched groups for each input, or prevents that."""

    def __init__(self, relation: Relation, groups: list[str]) -> None:
        self.groups, self.touched = groups, dict[str, exp.Expr]()
        self.obstacles = relation.context.obstacles = {}
        for label in relation.context.columns:
            try:
                self.touched[label] = _require_small(relation.select_touched(label, groups))
            except Obstacle as obstacle:
                self.obstacles[label] = str(obstacle)


def _inline_ctes(tree: exp.Expr) -> exp.Expr:
    """Put each common table expression where it is read, since each reader may need other rows of it."""
    if any(clause.args.get("recursive") for clause in tree.find_all(exp.With)):
        raise Obstacle("it is recursive")

    def inline(node: exp.Expr) -> None:
        for table in list(node.find_all(exp.Table)):
            if cte := find_cte(table):
                inline(cte.this)
                alias = table.args["alias"].copy()
                alias.set("columns", alias.columns or [name.copy() for name in cte.args["alias"].columns])
                table.replace(exp.Subquery(this=_require_small(cte.this).copy(), alias=alias))

    inline(tree)
    for clause in list(tree.find_all(exp.With)):
        clause.pop()
    return _require_small(tree)


def _require_small(tree: exp.Expr) -> exp.Expr:
    if sum(1 for _ in tree.walk()) > _MAX_NODES:
        raise Obstacle("it is too large to analyse; split it into several models")
    return tree
