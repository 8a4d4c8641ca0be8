"""The tables and views that the project's star needs."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from entrepot.engines import Dialect, Index
from entrepot.marts import keys
from entrepot.marts.facts import build_unresolved_test
from entrepot.outputs import calendar
from entrepot.outputs.tables import TableSpec
from entrepot.project import Project
from entrepot.project.paths import ColumnPath
from entrepot.project.star import StarTables


def specify_tables(
    dialect: Dialect, project: Project, models: Iterable[TableSpec] = ()
) -> dict[str, TableSpec]:
    """Return the star's tables, `models` and the views by label, with each view after its table."""
    tables = {
        spec.label: spec for star in project.stars.values() for spec in _specify_star(dialect, project, star)
    }
    tables |= {spec.label: spec for spec in models}
    for name, mart in project.marts.items():
        for table in filter(None, [tables.get(f"mart.{shown}") for shown in project.mart_relations(name)]):
            view = TableSpec(
                f"mart_{name}", table.name, table.columns, None, table.comments, view_of=table.label
            )
            if mart.purpose and table.name in project.models:
                view = replace(view, view_of=None)
            comment = " ".join(filter(None, [table.comment, mart.description]))
            tables[view.label] = replace(tables.get(view.label, view), comment=comment)
    return tables


def _specify_star(dialect: Dialect, project: Project, star: StarTables) -> list[TableSpec]:
    wanted = []
    for dimension in star.dimensions.values():
        comment = (
            dimension.description
            or project.origins[dimension.origin].sources[0].description
            or f"Derived from {dimension.origin}."
        )
        comments = _collect_descriptions({**dimension.key, **dimension.attributes})
        indexes = [Index([dimension.sk]), Index(list(dimension.key))]
        wanted.append(
            TableSpec(star.schema, dimension.relation, dimension.columns, comment, comments, indexes)
        )
        natural_key = keys.make_natural_key(dialect, dimension)
        indexes = [Index(keys.index_columns(natural_key)), Index(["_sk"], where="_member = 'inferred'")]
        wanted.append(
            TableSpec(
                "audit", keys.registry_name(dimension), keys.registry_columns(natural_key), indexes=indexes
            )
        )
    if star.facts:
        wanted.append(
            TableSpec(
                star.schema, calendar.RELATION, calendar.COLUMNS, "The calendar.", {}, [Index(["date_sk"])]
            )
        )
    for fact in star.facts.values():
        comment = (
            fact.description
            or project.origins[fact.origin].sources[0].description
            or f"Derived from {fact.origin}."
        )
        # These two indexes cost next to nothing. `StoredFact.ensure_index` adds others when needed.
        indexes = [Index(list(fact.dates), ascending=True)]
        indexes += (
            [Index(list(fact.dimension_keys)[:1], where=build_unresolved_test(fact))]
            if fact.dimension_keys
            else []
        )
        wanted.append(
            TableSpec(
                star.schema,
                fact.relation,
                fact.columns,
                comment,
                _collect_descriptions({**fact.key, **fact.values}),
                indexes,
            )
        )
    return wanted


def _collect_descriptions(columns: Mapping[str, ColumnPath]) -> dict[str, str]:
    return {name: path.description for name, path in columns.items() if path.description}
