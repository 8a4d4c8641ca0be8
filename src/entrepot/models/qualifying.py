"""Rewriting a query into one plain form: no stars, no shorthand, and each column with its source."""

from collections.abc import Mapping

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from entrepot.engines.duckdb import DIALECT
from entrepot.models.catalog import Catalog
from entrepot.models.parsing import find_cte, find_line
from entrepot.models.query import Mistake
from entrepot.models.trees import (
    find_own,
    get_label,
    get_window,
    list_named_sources,
    make_alias,
    make_column,
    make_select,
    make_subquery,
)


def build_schema(catalog: Catalog) -> MappingSchema:
    """Return the catalog as sqlglot needs it."""
    tables: dict[str, dict[str, dict[str, str]]] = {}
    for label, columns in catalog.items():
        schema, name = label.split(".")
        tables.setdefault(schema, {})[name] = {c: DIALECT.type(kind) for c, kind in columns.items()}
    return MappingSchema(dict(tables), dialect="duckdb")


def qualify_query(tree: exp.Query, schema: MappingSchema) -> exp.Query:
    """Return the query in its plain form. Names are then in lower case."""
    for select in tree.find_all(exp.Select):
        _expand_named_windows(select)
    for table in list(tree.find_all(exp.Table)):
        if table.db and table.alias_column_names:  # in a subquery, each new name says which column it is
            alias, joins = table.args.pop("alias"), table.args.pop("joins", None)
            table.replace(exp.Subquery(this=exp.select("*").from_(table.copy()), alias=alias, joins=joins))
    for written in tree.find_all(exp.Coalesce):
        written.meta["written"] = True
    try:
        tree = qualify(tree, schema=schema, dialect="duckdb", validate_qualify_columns=False)
    except SqlglotError as error:
        raise Mistake(f"{error}. Write it another way.") from None
    _expand_whole_rows(tree, schema)
    for select in list(tree.find_all(exp.Select)):
        _simplify_using(select)
        if (group := select.args.get("group")) and group.args.get("all"):
            keys = [output.unalias().copy() for output in select.selects if _is_group_key(output)]
            select.set("group", exp.Group(expressions=keys) if keys else None)
        _expand_distinct_on(select)
    return tree


def _expand_whole_rows(tree: exp.Expr, schema: MappingSchema) -> None:
    """Write out the columns where a source's name stands for its whole row, as in to_json(c).

    Lineage and the search for groups see only columns, so they would take such a value for a constant.
    """
    for node in list(tree.find_all(exp.TableColumn, exp.Column, exp.Star)):
        if isinstance(node, exp.Star):
            if not isinstance(node.parent, exp.Count):
                raise Mistake("Name the columns here, instead of *.", find_line(node))
            continue
        may_be_row = isinstance(node, exp.TableColumn) or not (node.text("table") or _is_output_name(node))
        if may_be_row and (columns := _list_row_columns(node, schema)):
            values = [make_column(column, node.name) for column in columns]
            fields = [exp.PropertyEQ(this=value.this.copy(), expression=value) for value in values]
            node.replace(exp.Struct(expressions=fields))


def _is_output_name(column: exp.Expr) -> bool:
    """True if a name, such as one in ORDER BY, stands for a column of its own query."""
    query = column.find_ancestor(exp.Select, exp.SetOperation)
    is_shown = query and any(column is node for output in query.selects for node in output.walk())
    return bool(query and column.name in query.named_selects and not is_shown)


def _list_row_columns(name: exp.Expr, schema: MappingSchema) -> list[str]:
    """Return the columns of the source that has this name, or none if there is no such source."""
    select = name.find_ancestor(exp.Select)
    while select:
        for source in (source for source in list_named_sources(select) if source.alias == name.name):
            if isinstance(source, exp.Table) and source.db:
                return list(schema.column_names(source))
            query = (find_cte(source) if isinstance(source, exp.Table) else None) or source
            own = query.this.named_selects if isinstance(query.this, exp.Query) else []
            renamed = source.alias_column_names or query.alias_column_names
            columns = [*renamed, *own[len(renamed) :]]
            return [] if name.name in columns else columns
        select = select.find_ancestor(exp.Select)
    return []


def _expand_named_windows(select: exp.Select) -> None:
    named = {window.name.lower(): window for window in select.args.get("windows") or ()}
    for window in list(find_own(select, exp.Window)):
        seen = set()
        while (name := window.alias.lower()) in named and name not in seen:
            seen.add(name)
            base = named[name].copy()
            for part in ("partition_by", "order", "spec"):
                window.set(part, window.args.get(part) or base.args.get(part))
            window.set("alias", base.args.get("alias"))
    select.set("windows", None)


def _simplify_using(select: exp.Select) -> None:
    """Take a column of USING from the left side. sqlglot coalesces both sides, which few joins need."""
    if not any(join.side in ("RIGHT", "FULL") for join in select.args.get("joins") or ()):
        for added in list(find_own(select, exp.Coalesce)):
            if not added.meta.get("written"):
                added.replace(added.this)


def _expand_distinct_on(select: exp.Select) -> None:
    """Rewrite DISTINCT ON as a window, which all engines have and read alike."""
    distinct, order = select.args.get("distinct"), select.args.get("order")
    if not (distinct and (on := distinct.args.get("on"))):
        return
    if select.args.get("qualify") or any(find_own(select, exp.Window)):
        raise Mistake("Put DISTINCT ON and window functions in separate SELECTs.", find_line(on))
    outputs = {output.alias_or_name: output.unalias() for output in select.selects}

    def expand(node: exp.Expr) -> exp.Expr:
        is_output = isinstance(node, exp.Column) and not node.table and node.name in outputs
        return outputs[node.name].copy() if is_output else node

    keys = [key.transform(expand) for key in on.expressions]
    rank = exp.Window(
        this=exp.RowNumber(), partition_by=keys, order=order and order.transform(expand), over="OVER"
    )
    select.set("distinct", None)
    select.set("qualify", exp.Qualify(this=rank.eq(1)))


def _is_group_key(output: exp.Expr) -> bool:
    is_aggregate = any(not get_window(function) for function in find_own(output, exp.AggFunc))
    return bool(output.find(exp.Column)) and not is_aggregate and not any(find_own(output, exp.Window))


def cast_outputs(tree: exp.Query, columns: Mapping[str, str]) -> exp.Select:
    """Return a SELECT that gives the query's columns their names and types in the table."""
    if len(set(tree.named_selects)) != len(columns):
        raise Mistake("Its columns cannot be told apart. Name each of them, instead of *.")
    if not any(tree.args.get(clause) for clause in ("limit", "offset")):
        tree.set("order", None)  # a table has no order
    by_name = {name.lower() for name in columns} == set(tree.named_selects)
    inner_names = [name.lower() for name in columns] if by_name else tree.named_selects
    outputs = [
        make_alias(exp.Cast(this=make_column(inner, "result"), to=to_data_type(kind)), name)
        for inner, (name, kind) in zip(inner_names, columns.items(), strict=True)
    ]
    return make_select(outputs, [make_subquery(tree, "result")])


def to_data_type(kind: str) -> exp.DataType:
    return exp.DataType.build(DIALECT.type(kind), dialect="duckdb")


def list_read_columns(tree: exp.Expr, label: str, columns: Mapping[str, str]) -> list[str]:
    """Return the columns of an input that a query may use: at least one."""
    aliases = {"", *(t.alias_or_name for t in tree.find_all(exp.Table) if get_label(t) == label.lower())}
    used = {column.name for column in tree.find_all(exp.Column) if column.table in aliases}
    return [column for column in columns if column.lower() in used] or list(columns)[:1]
