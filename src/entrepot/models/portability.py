"""Rewriting a query so that it means the same on every engine, where sqlglot's translation would not."""

from collections.abc import Callable

from sqlglot import exp
from sqlglot.optimizer.annotate_types import annotate_types
from sqlglot.schema import MappingSchema

from entrepot.models.parsing import find_line
from entrepot.models.query import Mistake
from entrepot.models.trees import make_alias, make_subquery
from entrepot.outputs.rounding import make_rounding_portable
from entrepot.outputs.rules import count_boundaries

_TYPES = exp.DataType
_ORDERING = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Greatest, exp.Least, exp.Min, exp.Max)
_WHOLE_DAYS = ("year", "quarter", "month", "week", "day")
_DATE_PARTS: dict[type[exp.Expr], str] = {
    **{exp.Year: "year", exp.Quarter: "quarter", exp.Month: "month", exp.Week: "week", exp.Day: "day"},
    **{
        exp.WeekOfYear: "week",
        exp.DayOfYear: "doy",
        exp.DayOfWeek: "dow",
        exp.Hour: "hour",
        exp.Minute: "minute",
    },
}


def make_portable(tree: exp.Expr, schema: MappingSchema, engine: str) -> exp.Expr:
    """Rewrite a qualified query in place, and return it with its types."""
    for division in list(tree.find_all(exp.Div, exp.IntDiv, exp.Mod)):  # engines disagree on x / 0
        if not (division.expression.is_number and division.expression.to_py()):
            division.set("expression", exp.Nullif(this=division.expression, expression=exp.Literal.number(0)))
    tree = annotate_types(tree, schema=schema, dialect="duckdb")
    for node in reversed(list(tree.walk(bfs=False))):  # operands first
        if isinstance(node, exp.ArgMax | exp.ArgMin):
            _pick_by_order(node, engine)
        elif engine != "duckdb":
            _rewrite_for_servers(node)
            (_rewrite_for_postgres if engine == "postgres" else _rewrite_for_spark)(node)
    if engine == "duckdb":
        _truncate_dates(tree)
    make_rounding_portable(tree, engine, annotate=False)
    for extraction in tree.find_all(exp.Extract) if engine == "duckdb" else ():
        extraction.expression.type = (
            None  # sqlglot refuses a timestamp here, as Snowflake's zone might differ
        )
    return tree


def _truncate_dates(tree: exp.Expr) -> None:
    """Truncate a time's date in place of the time, where only a date is wanted. It is twice as fast."""
    found = list(tree.find_all(exp.TimestampTrunc))
    is_wanted = (isinstance(node.parent, exp.Cast) and node.parent.to.is_type("date") for node in found)
    if all(is_wanted):  # or a column might no longer match its GROUP BY
        for node in found:
            if node.this.is_type("timestamptz") and node.text("unit").lower() in _WHOLE_DAYS:
                _replace(node.this, lambda time: exp.cast(time, "date"))


def _replace(node: exp.Expr, make: Callable[[exp.Expr], exp.Expr]) -> None:
    """Put a new node, made from a copy of the old one, in its place and with its type."""
    node.replace(make(node.copy())).type = node.type


def _rewrite_for_servers(node: exp.Expr) -> None:
    if isinstance(node, exp.Join) and node.method == "ASOF":
        raise Mistake(
            "Only DuckDB has ASOF JOIN. Join on the start and the end of each period.", find_line(node)
        )
    if isinstance(node, exp.First | exp.Last):
        raise Mistake(
            "Only DuckDB has first and last with an order. Use arg_min or arg_max.", find_line(node)
        )
    if isinstance(node, exp.DateFromParts):
        for part in ("year", "month", "day"):
            node.set(part, exp.cast(node.args[part], "int"))


def _rewrite_for_spark(node: exp.Expr) -> None:
    if isinstance(node, exp.Sub) and node.left.is_type("date") and node.right.is_type("date"):
        _replace(node, lambda old: exp.DateDiff(this=old.this, expression=old.expression))
    elif isinstance(node, exp.GenerateSeries) and not (
        node.args.get("step") or node.args.get("is_end_exclusive")
    ):
        # With the end included, Spark would count down to an end that is before the start.
        node.set("end", exp.Paren(this=node.args["end"] + 1))
        node.set("is_end_exclusive", True)
    elif isinstance(node, exp.DateDiff):
        count_boundaries(node)
    elif isinstance(node, exp.Table) and isinstance(node.this, exp.GenerateSeries):
        values = make_alias(exp.Explode(this=node.this.copy()), node.alias_column_names[0])
        rows = make_subquery(exp.select(values), node.alias)
        node.replace(exp.Lateral(this=rows) if node.find(exp.Column) else rows)
    elif isinstance(node, exp.Avg) and not isinstance(node.this, exp.Distinct):
        node.set("this", exp.cast(node.this, "double"))  # or it keeps only four more places
    elif isinstance(node, exp.DataType) and node.is_type("timestampntz"):  # times are in the project's zone
        node.set("this", _TYPES.Type.TIMESTAMP)


def _rewrite_for_postgres(node: exp.Expr) -> None:
    if isinstance(node, exp.TryCast):  # sqlglot would silently turn it into CAST
        raise Mistake("PostgreSQL has no TRY_CAST. Test the value with CASE, then CAST it.", find_line(node))
    if isinstance(node, exp.JSONExtractScalar):  # json is stored as text
        node.set("this", exp.cast(node.this, "json"))
    elif part := _DATE_PARTS.get(type(node)):
        _replace(node, lambda old: exp.cast(exp.Extract(this=exp.var(part), expression=old.this), "int"))
    elif isinstance(node, exp.Explode) and isinstance(node.this, exp.GenerateSeries):
        # There a series gives rows, and not a list.
        _replace(node, lambda old: old.this)
    elif isinstance(node, exp.Min | exp.Max) and node.this.is_type("boolean"):
        _replace(
            node, lambda old: (exp.LogicalAnd if isinstance(old, exp.Min) else exp.LogicalOr)(this=old.this)
        )
    elif isinstance(node, exp.Order) and isinstance(node.this, exp.Distinct):
        # An aggregate of distinct values must be ordered by those very values.
        for value in list(node.this.expressions):
            _collate(value)
    elif isinstance(node, exp.Ordered):
        _collate(_find_output(node) or node.this)
    elif isinstance(node, _ORDERING) and all(v.is_type(*_TYPES.TEXT_TYPES) for v in node.iter_expressions()):
        _collate(node.this)


def _collate(value: exp.Expr) -> None:
    """Make PostgreSQL compare a text by code point, as the other engines do, whatever the server's locale."""
    if value.is_type(*_TYPES.TEXT_TYPES):
        collation = exp.to_identifier("C", quoted=True)
        _replace(
            value, lambda old: exp.Paren(this=exp.Collate(this=exp.Paren(this=old), expression=collation))
        )


def _find_output(term: exp.Ordered) -> exp.Expr | None:
    """Return the value of the column that a term of a query's ORDER BY names, if it names one."""
    query = term.parent.parent if term.parent else None
    if not (isinstance(query, exp.Query) and isinstance(term.this, exp.Column) and not term.this.table):
        return None
    return next((output.this for output in query.selects if output.alias == term.this.name), None)


def _pick_by_order(node: exp.ArgMax | exp.ArgMin, engine: str) -> None:
    """Rewrite arg_max or arg_min so that, of tied rows, it takes the greatest or the least value."""
    value, by, is_max = node.this, node.expression, isinstance(node, exp.ArgMax)
    whole = node.parent if isinstance(node.parent, exp.Filter) else node
    given = [whole.expression.this] if whole is not node else []
    counts = exp.and_(*given, *(exp.Paren(this=term.copy()).is_(exp.null()).not_() for term in (value, by)))
    picked: exp.Expr
    if engine == "spark":
        pair = exp.Anonymous(this="struct", expressions=[by.copy(), value.copy()])
        picked = exp.Anonymous(this="max_by" if is_max else "min_by", expressions=[value.copy(), pair])
    else:
        terms = [exp.Ordered(this=term.copy(), desc=is_max, nulls_first=False) for term in (by, value)]
        for term in terms if engine == "postgres" else ():
            _collate(term.this)
        ordered = exp.Order(this=value.copy(), expressions=terms)
        picked = exp.Anonymous(this="first" if engine == "duckdb" else "array_agg", expressions=[ordered])
    picked = exp.Filter(this=picked, expression=exp.Where(this=counts))
    if engine == "postgres":  # the index is no literal, or sqlglot might shift it
        picked = exp.Bracket(this=exp.Paren(this=picked), expressions=[exp.var("1")])
    whole.replace(picked).type = value.type
