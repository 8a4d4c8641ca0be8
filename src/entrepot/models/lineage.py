"""Column lineage within one query: the columns of its inputs that each of its own comes from."""

from collections.abc import Iterator

from sqlglot import exp

from entrepot.models.parsing import find_cte
from entrepot.models.query import Query
from entrepot.models.trees import find_own, get_label, list_named_sources

Read = tuple[str, str]  # an input's label and its column, in lower case


def trace_columns(query: Query, tree: exp.Select) -> None:
    """Fill in a query's lineage from its qualified tree."""
    reads = {
        (label.lower(), c.lower()): [label, c] for label, columns in query.reads.items() for c in columns
    }
    for name, output in zip(query.columns, tree.selects, strict=True):
        tracer = _Tracer()
        found = dict.fromkeys(tracer.trace_value(output.unalias().this))  # without its cast
        query.values[name] = [reads[read] for read in found if read in reads]
        if found and tracer.only_copies:
            query.copies.append(name)
    shown = [read for values in query.values.values() for read in values]
    query.through = [read for read in reads.values() if read not in shown]


class _Tracer:
    def __init__(self) -> None:
        self.only_copies = True
        self._seen: set[tuple[int, int]] = set()  # a recursive query leads back to itself

    def trace_output(self, query: exp.Expr, position: int) -> Iterator[Read]:
        if (id(query), position) in self._seen:
            return
        self._seen.add((id(query), position))
        if isinstance(query, exp.Subquery | exp.Lateral | exp.CTE):
            yield from self.trace_output(query.this, position)
        elif isinstance(query, exp.SetOperation):
            yield from self.trace_output(query.left, position)
            yield from self.trace_output(query.right, position)
        else:  # of VALUES, unnest and generate_series, any argument may give the value
            value = query.selects[position].unalias() if isinstance(query, exp.Select) else query
            yield from self.trace_value(value)

    def trace_value(self, value: exp.Expr) -> Iterator[Read]:
        self.only_copies &= isinstance(value, exp.Column)
        if isinstance(value, exp.Query):
            yield from self.trace_output(value, 0)
            return
        for node in find_own(value, exp.Column, exp.Query):
            yield from self._trace_column(node) if isinstance(node, exp.Column) else self.trace_value(node)

    def _trace_column(self, column: exp.Column) -> Iterator[Read]:
        select = column.find_ancestor(exp.Select)
        while select:
            for source in list_named_sources(select):
                if source.alias_or_name == column.table:
                    yield from self._trace_source(source, column.name)
                    return
                # An argument of a series, as in range(n), is not qualified, so any other source may have it.
                if not column.table and not source.find(exp.GenerateSeries):
                    yield from self._trace_source(source, column.name)
            select = select.find_ancestor(exp.Select)

    def _trace_source(self, source: exp.Expr, name: str) -> Iterator[Read]:
        if isinstance(source, exp.Table) and source.db:
            yield get_label(source), name
            return
        query = (find_cte(source) if isinstance(source, exp.Table) else None) or source
        inner = query.this if isinstance(query.this, exp.Query) else None
        outputs = (
            source.alias_column_names or query.alias_column_names or (inner.named_selects if inner else [])
        )
        if name in outputs or not inner:
            yield from self.trace_output(query, outputs.index(name) if name in outputs else 0)
