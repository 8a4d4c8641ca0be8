"""The checks that `verify` runs on the stored marts. Each counts the offending rows."""

from collections.abc import Iterator

from entrepot.engines import Dialect
from entrepot.ledger import Ledger
from entrepot.marts import layout
from entrepot.marts.temp_build import build_in_temp_tables
from entrepot.models.plan import load_plan
from entrepot.models.store import specify_models
from entrepot.models.verification import check_models, select_differences
from entrepot.outputs import calendar
from entrepot.outputs.output import UP_TO_DATE, Finding, Output
from entrepot.project.star import DimensionTable, FactTable, StarTables
from entrepot.sql import names, quote


def run_checks(ledger: Ledger, star: Output) -> Iterator[Finding]:
    project, owned = star.project, ledger.all(star.table_notes)
    engine, dialect = ledger.engine, ledger.engine.dialect
    plan, present = load_plan(ledger, project), engine.relations()
    wanted = layout.specify_tables(dialect, project, specify_models(ledger, plan))
    if mistaken := plan.list_mistaken():
        yield from (Finding("has valid SQL", query.label, 1) for query in mistaken)
    if mistaken or not wanted:
        return
    fitting = {label: relation.fits(owned, present) for label, relation in wanted.items()}
    for label, fits in fitting.items():
        yield Finding("is as the project file declares", label, int(not fits))
    if not all(fitting.values()):
        return

    def count(select: str) -> int:
        return int(engine.value(f"SELECT count(*) FROM ({select}) AS offending"))

    for tables in project.stars.values():
        for dimension in tables.dimensions.values():
            for check, select in _build_dimension_checks(dialect, dimension).items():
                yield Finding(check, dimension.label, count(select))
        for fact in tables.facts.values():
            for check, select in _build_fact_checks(dialect, tables, fact).items():
                yield Finding(check, fact.label, count(select))
    is_behind = star.lag(ledger) is not None
    yield Finding(UP_TO_DATE, "mart", int(is_behind))
    if is_behind:
        return
    # Each table is compared with what the stored models give, so that one wrong table is one finding.
    yield from check_models(ledger, plan)
    rebuilt = (
        built
        for tables in project.stars.values()
        for built in build_in_temp_tables(ledger, plan, tables, stored_models=True).items()
    )
    for label, select in rebuilt:
        relation = wanted[label]
        stored = dialect.table(relation.schema, relation.name)
        differences = select_differences(
            relation.columns, stored, select, is_exact=relation.name not in project.models
        )
        yield Finding("equals a rebuild", label, count(differences))


def _build_dimension_checks(dialect: Dialect, dimension: DimensionTable) -> dict[str, str]:
    """Return a select of the offending rows for each check, by its name."""
    table, key, sk = (
        dialect.table(dimension.schema, dimension.relation),
        names(dimension.key),
        quote(dimension.sk),
    )
    window = f"OVER (PARTITION BY {key} ORDER BY valid_from)"
    return {
        "no overlaps": f"""
            SELECT 1 AS one FROM (
                SELECT valid_from, valid_to,
                    lead({sk}) {window} AS _next, lead(valid_from) {window} AS _starts
                FROM {table} WHERE {sk} > 0
            ) AS periods
            WHERE valid_to <= valid_from
            OR (_next IS NOT NULL AND NOT coalesce(valid_to <= _starts, FALSE))""",
        "one current row": f"""
            SELECT 1 AS one FROM {table} WHERE {sk} > 0 AND is_current GROUP BY {key} HAVING count(*) > 1
            UNION ALL
            SELECT 1 FROM {table} WHERE is_current IS DISTINCT FROM (valid_to IS NULL)""",
        "surrogate keys are unique": f"SELECT {sk} FROM {table} GROUP BY {sk} HAVING count(*) > 1",
        "no null surrogate key": f"SELECT {sk} FROM {table} WHERE {sk} IS NULL",
    }


def _build_fact_checks(dialect: Dialect, star: StarTables, fact: FactTable) -> dict[str, str]:
    """Return a select of the offending rows for each check, by its name."""
    table = dialect.table(fact.schema, fact.relation)
    dimensions = {
        sk: star.dimensions[dimension_key.dimension] for sk, dimension_key in fact.dimension_keys.items()
    }
    targets = {sk: (dimension.relation, dimension.sk) for sk, dimension in dimensions.items()}
    targets |= dict.fromkeys(fact.dates, (calendar.RELATION, "date_sk"))
    dangling = [
        f"SELECT 1 AS one FROM {table} AS f WHERE NOT EXISTS "
        f"(SELECT 1 FROM {dialect.table(fact.schema, relation)} AS d "
        f"WHERE d.{quote(target_sk)} = f.{quote(sk)})"
        for sk, (relation, target_sk) in targets.items()
    ]
    nulls = " OR ".join(f"{quote(sk)} IS NULL" for sk in targets)
    return {
        "one row per key": f"""
            SELECT 1 AS one FROM {table} WHERE {" AND ".join(f"{quote(c)} IS NOT NULL" for c in fact.key)}
            GROUP BY {names(fact.key)} HAVING count(*) > 1""",
        "no null surrogate key": f"SELECT 1 AS one FROM {table} WHERE {nulls}",
        "every fact resolves": " UNION ALL ".join(dangling),
    }
