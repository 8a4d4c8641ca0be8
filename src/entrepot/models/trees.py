"""Small functions on sqlglot's trees of qualified queries, in which each column names its source."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from sqlglot import exp

E = TypeVar("E", bound=exp.Expr)


def make_column(name: str, table: str | None = None) -> exp.Column:
    return exp.column(name, table, quoted=True)


def make_alias(node: exp.Expr, name: str) -> exp.Alias:
    return exp.Alias(this=node, alias=exp.to_identifier(name, quoted=True))


def make_subquery(query: exp.Expr, alias: str) -> exp.Subquery:
    return exp.Subquery(this=query, alias=exp.TableAlias(this=exp.to_identifier(alias, quoted=True)))


def make_select(
    outputs: Iterable[exp.Expr], sources: Iterable[exp.Expr], conditions: Iterable[exp.Expr] = ()
) -> exp.Select:
    """Return a SELECT from the cross join of `sources`."""
    first, *others = sources
    joins = [exp.Join(this=other, kind="CROSS") for other in others]
    select = exp.Select(expressions=list(outputs), from_=exp.From(this=first), joins=joins)
    return select.where(*conditions, copy=False)


def get_label(table: exp.Table) -> str:
    """Return "schema.name" in lower case, as qualifying leaves it."""
    return f"{table.db}.{table.name}"


def list_sources(select: exp.Select) -> list[exp.Expr]:
    """Return the tables and subqueries in a SELECT's FROM clause."""
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def list_named_sources(select: exp.Select) -> list[exp.Expr]:
    """Return the sources that a SELECT's columns can name, so also those of a join in brackets."""
    found, waiting = [], list_sources(select)
    while waiting:
        source = waiting.pop(0)
        waiting += [join.this for join in source.args.get("joins") or ()]
        if isinstance(source, exp.Subquery) and not source.alias:
            waiting.append(source.this)
        else:
            found.append(source)
    return found


def find_own(node: exp.Expr, *kinds: type[E]) -> Iterator[E]:
    """Yield the nodes of these kinds under `node`, without looking into its subqueries."""
    for inner in node.walk(prune=lambda inner: inner is not node and isinstance(inner, exp.Query)):
        if isinstance(inner, kinds):
            yield inner


def is_grouped(select: exp.Select) -> bool:
    """True if a SELECT aggregates its rows."""
    aggregates = (a for a in find_own(select, exp.AggFunc) if not get_window(a))
    return bool(select.args.get("group") or select.args.get("having") or next(aggregates, None))


def get_window(function: exp.Expr) -> exp.Window | None:
    """Return the window that a function is computed over, if it has one."""
    while function.arg_key == "this" and function.parent:
        function = function.parent
        if isinstance(function, exp.Window):
            return function
        if not isinstance(function, exp.Filter | exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
            break
    return None


def list_outer_columns(node: exp.Expr) -> list[exp.Column]:
    """Return the columns under `node` whose source is outside it, or is not known."""

    def is_outer(column: exp.Column) -> bool:
        if not column.table:  # outside a FROM clause, that is the name of one of the query's own columns
            query = column.find_ancestor(exp.Table, exp.Select, exp.SetOperation)
            return not (isinstance(query, exp.Query) and column.name in query.named_selects)
        around: exp.Expr | None = column
        while around and around is not node:
            around = around.parent
            if isinstance(around, exp.Select) and column.table in (
                source.alias_or_name for source in list_sources(around)
            ):
                return False
        return True

    return [column for column in node.find_all(exp.Column) if is_outer(column)]


def split_conjunction(condition: exp.Expr | None) -> list[exp.Expr]:
    """Return the conditions that AND joins."""
    if condition is None:
        return []
    inner = condition.this if isinstance(condition, exp.Where | exp.Paren) else None
    if isinstance(condition, exp.And):
        return split_conjunction(condition.this) + split_conjunction(condition.expression)
    return split_conjunction(inner) if inner else [condition]
