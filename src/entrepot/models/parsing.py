"""Parsing a query, and refusing one that writes or that reads anything but the warehouse."""

from collections.abc import Collection

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import ParseError, SqlglotError

from entrepot.models.query import MARK, Mistake
from entrepot.project.settings import suggest_choice

_WRITES = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.Drop, exp.Alter, exp.Pragma, exp.Set)
_GENERATORS = (exp.GenerateSeries, exp.Unnest, exp.Explode)  # the table functions that read nothing
_UNSUPPORTED: dict[type[exp.Expr], str] = {
    exp.Pivot: "PIVOT and UNPIVOT cannot be used. Write a sum(...) FILTER (WHERE ...) for each column of a "
    "PIVOT, or a SELECT for each column of an UNPIVOT, with UNION ALL between them.",
    exp.Columns: "COLUMNS(...) cannot be used. Name the columns.",
    exp.Collate: "COLLATE cannot be used: texts compare by code point on every engine. Use lower(...).",
    exp.Placeholder: "A query takes no parameters. Write the value in its place.",
    exp.Parameter: "A query takes no parameters. Write the value in its place.",
    exp.PositionalColumn: "Name the column, instead of its position.",
    exp.Describe: "Write one SELECT.",
    exp.Summarize: "Write one SELECT.",
}


def parse(sql: str) -> exp.Query:
    """Return the tree of one query that only reads."""
    if MARK in sql:
        raise Mistake("It holds a NUL character. Save it as UTF-8 text.")
    try:
        statements = [s for s in sqlglot.parse(sql, read="duckdb") if s and not isinstance(s, exp.Semicolon)]
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        raise Mistake(
            f'This is not valid SQL, near "{first.get("highlight", "")}". Correct it.', first.get("line")
        ) from None
    except SqlglotError:
        raise Mistake("This is not valid SQL. Check its quotes and brackets.") from None
    if len(statements) != 1:
        raise Mistake("Write one SELECT.", find_line(statements[1]) if statements else None)
    _require_written_units(sql)
    tree = statements[0]
    if (writing := tree.find(*_WRITES)) or not isinstance(tree, exp.Query):
        raise Mistake("Write a SELECT: it may only read.", find_line(writing or tree))
    for node in tree.walk():
        node.comments = None
        if isinstance(node, exp.SetOperation) and node.args.get("by_name"):
            raise Mistake(
                "BY NAME cannot be used. List the same columns on both sides.", find_line(node.right)
            )
        if isinstance(node, exp.Dot) and isinstance(
            node.expression, exp.Func
        ):  # sqlglot sees no column in it
            raise Mistake("Write f(x) in place of x.f().", find_line(node))
        if type(node) in _UNSUPPORTED:
            raise Mistake(_UNSUPPORTED[type(node)], find_line(node))
    while isinstance(tree, exp.Subquery) and not any(tree.args.get(a) for a in ("order", "limit", "with_")):
        tree = tree.this
    return tree.copy()


def _require_written_units(sql: str) -> None:
    """Refuse date_trunc(column, ...), in which sqlglot would take the column's name for the unit."""
    tokens = sqlglot.tokenize(sql, read="duckdb")
    for name, bracket, unit in zip(tokens, tokens[1:], tokens[2:], strict=False):
        is_call = name.text.lower() in ("date_trunc", "datetrunc") and bracket.text == "("
        if is_call and unit.token_type != TokenType.STRING:
            raise Mistake("Write the unit of date_trunc as text, such as 'month'.", name.line)


def normalise_calls(tree: exp.Expr) -> None:
    """Rewrite the calls that sqlglot does not know or misreads, so that it can analyse and translate them."""
    for call in reversed(list(tree.find_all(exp.Anonymous))):  # inner ones first
        name, arguments = call.name.lower(), call.expressions
        if name == "mean":
            call.replace(exp.Avg(this=arguments[0]))
        elif name in ("date_part", "datepart") and arguments[0].is_string and arguments[0].name.isalpha():
            extraction = sqlglot.parse_one(f"extract({arguments[0].name} FROM ?)", read="duckdb")
            call.replace(exp.replace_placeholders(extraction, arguments[1]))
    for match in list(tree.find_all(exp.JarowinklerSimilarity)):
        if cutoff := match.args.get("case_insensitive"):  # which is what sqlglot takes a third argument for
            arguments = [match.this, match.expression, cutoff]
            match.replace(exp.Anonymous(this="jaro_winkler_similarity", expressions=arguments))


def list_inputs(tree: exp.Expr, labels: Collection[str]) -> list[str]:
    """Return the relations that a query reads. Each must be one of `labels`."""
    known, found = {label.lower(): label for label in labels}, []
    for node in tree.find_all(exp.Table, exp.Lateral):
        if isinstance(node.this, exp.GenerateSeries) and not node.alias_column_names:
            raise Mistake("Name the column of this series, as in range(3) AS series(n).", find_line(node))
        if isinstance(node.this, (*_GENERATORS, exp.Subquery)):
            continue
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
            raise Mistake(
                "A query reads only the warehouse. Of table functions, it may use generate_series, range "
                "and unnest.",
                find_line(node),
            )
        written = ".".join(part.name for part in node.parts)
        if written.lower() in known and len(node.parts) == 2:
            found.append(known[written.lower()])
        elif not find_cte(node):
            same = [label for label in labels if label.lower().endswith(f".{written.lower()}")]
            raise Mistake(
                f"There is no {written} to read. A query reads latest.*, history.* and mart.*. "
                + suggest_choice(same[0] if same else written, labels),
                find_line(node),
            )
    return list(dict.fromkeys(found))


def find_cte(table: exp.Table) -> exp.CTE | None:
    """Return the common table expression that a name refers to, if it refers to one."""
    inner: exp.Expr = table
    while not table.db and (outer := inner.parent):
        visible: list[exp.CTE] = []
        if isinstance(outer, exp.With):
            visible = outer.expressions[: (inner.index or 0) + bool(outer.args.get("recursive"))]
        elif isinstance(outer, exp.Query) and not isinstance(inner, exp.With):
            visible = outer.ctes
        if found := [cte for cte in visible if cte.alias.lower() == table.name.lower()]:
            return found[-1]
        inner = outer
    return None


def find_line(node: exp.Expr) -> int | None:
    """Return the line of the SQL on which a node, or else the nearest one around it, starts."""
    lines = [part.meta["line"] for part in node.walk() if "line" in part.meta]
    return min(lines) if lines else find_line(node.parent) if node.parent else None
