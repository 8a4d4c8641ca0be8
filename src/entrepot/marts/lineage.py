"""Column lineage: which columns of which sources each column of the marts and documents comes from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from entrepot.engines.duckdb import DIALECT
from entrepot.models.plan import Plan, make_plan
from entrepot.outputs.joins import JoinPath, JoinPlan
from entrepot.project import Project
from entrepot.project.paths import ColumnPath

Origin = tuple[str, str]  # a source and its column


@dataclass(frozen=True)
class Lineage:
    """Where one column of a mart, or one field of a document, comes from."""

    relation: str  # such as "mart.fact_sales"
    column: str
    sources: tuple[Origin, ...]  # the columns that it shows, or is computed from
    rules: tuple[str, ...]  # inner ones first
    through: tuple[Origin, ...]  # references and times that only choose the row
    copied: bool  # True if it holds the sources' values, and not a surrogate key
    computed: bool = False  # a rule or a model computes it


def trace_lineage(project: Project, plan: Plan | None = None) -> list[Lineage]:
    """Return the lineage of every column that comes from a source; so not `valid_from` or the calendar's.

    A model whose SQL has a mistake is left out.
    """
    return [traced for traced in _trace_all(project, plan) if not traced.relation.startswith("test.")]


def trace_test(project: Project, name: str) -> dict[str, tuple[Origin, ...]]:
    """Return, for each column of a data test, the source columns whose values it may show."""
    traced = [entry for entry in _trace_all(project, None) if entry.relation == f"test.{name}"]
    return {entry.column: entry.sources if entry.copied else () for entry in traced}


def _trace_all(project: Project, plan: Plan | None) -> list[Lineage]:
    """Trace each column one step back, and then follow the steps that lead to other marts."""
    steps = [*_trace_star(project), *_trace_queries(project, plan or make_plan(project))]
    by_column = {(step.relation, step.column): step for step in steps}

    done: dict[Origin, Lineage] = {}

    def follow(step: Lineage) -> Lineage:
        if (step.relation, step.column) not in done:
            done[step.relation, step.column] = replace(step, sources=(), through=())  # ends a cycle
            done[step.relation, step.column] = combine(step)
        return done[step.relation, step.column]

    def combine(step: Lineage) -> Lineage:
        shown, chosen = (
            [follow(by_column[origin]) for origin in origins if origin in by_column]
            for origins in (step.sources, step.through)
        )
        copied = step.copied and (not shown or any(inner.copied for inner in shown))
        sources = [origin for origin in step.sources if origin[0] in project.sources]
        through = [origin for origin in step.through if origin[0] in project.sources]
        for inner in shown:  # a surrogate key among values adds no value of its own
            (sources if inner.copied or not copied else through).extend(inner.sources)
        through += [o for inner in (*shown, *chosen) for o in (*inner.sources, *inner.through)]
        rules = [*(rule for inner in shown for rule in inner.rules), *step.rules]
        return replace(
            step,
            sources=tuple(dict.fromkeys(sources)),
            rules=tuple(dict.fromkeys(rules)),
            through=tuple(origin for origin in dict.fromkeys(through) if origin not in sources),
            copied=copied,
            computed=step.computed or any(inner.computed for inner in shown),
        )

    return list(map(follow, steps))


def _trace_queries(project: Project, plan: Plan) -> Iterator[Lineage]:
    def find_origins(reads: list[list[str]]) -> Iterator[Origin]:
        for label, column in reads:
            schema, name = label.split(".")
            yield from [(label, column)] if schema == "mart" else _list_sources(project, name, column)

    for query in plan.queries:
        through = tuple(find_origins(query.through))
        for column, reads in query.values.items():
            computed = column not in query.copies
            yield Lineage(query.label, column, tuple(find_origins(reads)), (), through, True, computed)


def _trace_star(project: Project) -> list[Lineage]:
    found = []
    for dimension in project.dimension_tables.values():
        for column, path in {**dimension.key, **dimension.attributes}.items():
            relation = f"mart.{dimension.relation}"
            found.append(_trace(project, dimension.origin, relation, column, [path], copied=True))
    for fact in project.fact_tables.values():
        paths_by_column = {
            column: [path] for column, path in {**fact.key, **fact.dates, **fact.values}.items() if path
        }
        paths_by_column |= {sk: list(dimension_key.key) for sk, dimension_key in fact.dimension_keys.items()}
        for column in filter(paths_by_column.__contains__, fact.columns):
            copied, relation = column not in fact.dimension_keys, f"mart.{fact.relation}"
            found.append(
                _trace(project, fact.origin, relation, column, paths_by_column[column], copied=copied)
            )
    for documents in project.document_sets.values():
        for field, origin, path in documents.fields():
            found.append(_trace(project, origin, documents.label, field, [path], copied=True))
    return found


def _trace(
    project: Project, origin: str, relation: str, column: str, paths: list[ColumnPath], *, copied: bool
) -> Lineage:
    plan = JoinPlan(DIALECT, project, origin)
    for path in paths:
        plan.build_value(path)
    sources = dict.fromkeys(
        _list_origins(
            plan, (read for path in paths for read in plan.list_read_columns(path, include_joins=False))
        )
    )
    all_reads = _list_origins(
        plan, ((join_path, read) for join_path, table in plan.tables.items() for read in table.columns)
    )
    through = dict.fromkeys(read for read in all_reads if read not in sources)
    return Lineage(
        relation, column, tuple(sources), tuple(plan.rules), tuple(through), copied, bool(plan.rules)
    )


def _list_origins(plan: JoinPlan, reads: Iterable[tuple[JoinPath, str]]) -> Iterator[Origin]:
    for join_path, column in reads:
        name = plan.tables[join_path].shape
        is_model = plan.project.is_model(name)
        yield from [(f"mart.{name}", column)] if is_model else _list_sources(plan.project, name, column)


def _list_sources(project: Project, name: str, column: str) -> Iterator[Origin]:
    """Yield the source columns behind a column. An entity's comes from each source that has it."""
    shape = project.shapes[name]
    for source in shape.sources:
        if column in shape.key:
            yield source.name, source.key_columns[shape.key.index(column)]
        elif column in source.value_columns:
            yield source.name, column
