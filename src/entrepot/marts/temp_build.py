"""Building the marts in temporary tables: to verify the stored ones, or to export them as of a past load."""

from datetime import datetime

from entrepot.ledger import Ledger
from entrepot.marts import calendar, keys
from entrepot.marts.dimensions import DimensionRows
from entrepot.marts.facts import FactRows
from entrepot.marts.refresh import guard_rules
from entrepot.marts.store import StoredDimension
from entrepot.outputs.reader import VaultReader
from entrepot.project import Project
from entrepot.project.star import StarTables
from entrepot.sql import union


def build_in_temp_tables(
    ledger: Ledger, project: Project, star: StarTables, known_at: datetime | None = None
) -> dict[str, str]:
    """Return a select for each table and registry, by label. They are valid until the next call.

    Rows take their surrogate keys from the stored registries, which are not changed.
    """
    engine = ledger.engine
    reader = VaultReader.open(engine, project, engine.relations(), "rebuilt", star.purposes).as_known_at(
        known_at
    )
    facts = []
    for fact in (FactRows(reader, table) for table in star.facts.values()):
        with guard_rules(fact):
            facts.append(
                (fact, reader.temp_table(fact.select()) if fact.plan.rules else f"({fact.select()})")
            )
    selects, registries = {}, {}
    for name, table in star.dimensions.items():
        stored = StoredDimension(ledger, DimensionRows(reader, table))
        with guard_rules(stored.rows):
            natural_key, known = stored.natural_key, reader.temp_table(stored.rows.select())
        members = [f"SELECT * FROM {known} AS k"]
        if referenced := [
            fact.select_referenced_keys(rows, sk)
            for fact, rows in facts
            for sk, dimension_key in fact.table.dimension_keys.items()
            if dimension_key.dimension == name
        ]:
            members.append(keys.select_inferred(natural_key, table, f"({union(referenced)})", known))
        numbered = reader.temp_table(
            keys.assign_durable_keys(natural_key, table, union(members), stored.registry, stored.last_key)
        )
        registries[name] = reader.temp_table(keys.select_entries(natural_key, numbered))
        selects[f"audit.{keys.registry_name(table)}"] = f"SELECT * FROM {registries[name]} AS r"
        special = keys.select_special_members(engine.dialect, table)
        selects[table.label] = union([special, keys.select_dimension_rows(natural_key, table, numbered)])
    date_columns = []
    for fact, rows in facts:
        selects[fact.table.label] = fact.select_resolved(rows, registries, many=True)
        days = reader.temp_table(fact.select_date_keys(rows))
        date_columns += [(days, sk) for sk in fact.table.dates]
    if date_columns:
        extent = calendar.measure_extent(engine, date_columns)
        selects[f"{star.schema}.{calendar.RELATION}"] = (
            f"SELECT * FROM {calendar.upload_days(engine, extent)} AS d"
        )
    return selects
