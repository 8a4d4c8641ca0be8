"""The tables and views that the project's star needs."""

from collections.abc import Mapping

from entrepot.engines import Dialect, Index
from entrepot.marts import calendar, keys
from entrepot.marts.facts import unresolved
from entrepot.outputs.tables import TableSpec
from entrepot.project import Project
from entrepot.project.paths import ColumnPath


def specify_tables(dialect: Dialect, project: Project) -> dict[str, TableSpec]:
    """By label; views after their tables."""
    wanted = []
    for d in project.dimension_tables.values():
        comment = (
            d.description or project.shapes[d.origin].sources[0].description or f"Derived from {d.origin}."
        )
        comments = _descriptions({**d.key, **d.attributes})
        lookups = [Index([d.sk]), Index(list(d.key))]
        wanted.append(TableSpec("mart", d.relation, d.columns, comment, comments, lookups))
        code = keys.code_of(dialect, d)
        lookups = [Index(keys.sought_by(code)), Index(["_sk"], where="_member = 'inferred'")]
        wanted.append(TableSpec("audit", keys.registry_name(d), keys.registry_columns(code), indexes=lookups))
    if project.facts:
        wanted.append(
            TableSpec("mart", calendar.RELATION, calendar.COLUMNS, "The calendar.", {}, [Index(["date_sk"])])
        )
    for f in project.fact_tables.values():
        comment = (
            f.description or project.shapes[f.origin].sources[0].description or f"Derived from {f.origin}."
        )
        # These two cost next to nothing. `StoredFact.seek` adds others when a load needs them.
        lookups = [Index(list(f.dates), ascending=True)]
        lookups += [Index(list(f.dimension_keys)[:1], where=unresolved(f))] if f.dimension_keys else []
        wanted.append(
            TableSpec("mart", f.relation, f.columns, comment, _descriptions({**f.key, **f.values}), lookups)
        )
    tables = {relation.label: relation for relation in wanted}
    for name, mart in project.marts.items():
        for table in (tables[f"mart.{shown}"] for shown in project.mart_relations(name)):
            comment = " ".join(filter(None, [table.comment, mart.description]))
            wanted.append(
                TableSpec(
                    f"mart_{name}", table.name, table.columns, comment, table.comments, view_of=table.label
                )
            )
    return {relation.label: relation for relation in wanted}


def _descriptions(columns: Mapping[str, ColumnPath]) -> dict[str, str]:
    return {name: path.description for name, path in columns.items() if path.description}
