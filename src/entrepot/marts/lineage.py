"""Column lineage: which columns of which sources each column of the marts and documents comes from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from entrepot.engines.duckdb import DIALECT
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


def trace_lineage(project: Project) -> list[Lineage]:
    """Return the lineage of every column that comes from a source; so not `valid_from` or the calendar's."""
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
    return Lineage(relation, column, tuple(sources), tuple(plan.rules), tuple(through), copied)


def _list_origins(plan: JoinPlan, reads: Iterable[tuple[JoinPath, str]]) -> Iterator[Origin]:
    """Yield the source columns behind these reads. An entity's column comes from each source that has it."""
    for join_path, column in reads:
        shape = plan.project.shapes[plan.tables[join_path].shape]
        for source in shape.sources:
            if column in shape.key:
                yield source.name, source.key_columns[shape.key.index(column)]
            elif column in source.value_columns:
                yield source.name, column
