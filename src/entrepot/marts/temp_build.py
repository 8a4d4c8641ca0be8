"""The marts derived on the side: to compare with the stored ones, or as they stood at an earlier load."""

from datetime import datetime

from entrepot.ledger import Ledger
from entrepot.marts import calendar, keys
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts
from entrepot.marts.refresh import guard_rules
from entrepot.marts.store import StoredDimension
from entrepot.outputs.reader import VaultReader
from entrepot.project import Project
from entrepot.sql import union


def build_in_temp_tables(
    ledger: Ledger, project: Project, known_at: datetime | None = None
) -> dict[str, str]:
    """A select for each table and registry, by label, good until the transaction ends.

    Rows take the surrogate keys that the stored registries give them, which are left as they are.
    """
    engine = ledger.engine
    reader = VaultReader.open(engine, project, engine.relations(), "rebuilt").at(known_at)
    facts = []
    for fact in (Facts(reader, table) for table in project.fact_tables.values()):
        with guard_rules(fact):
            facts.append((fact, reader.temp_table(fact.rows()) if fact.walk.rules else f"({fact.rows()})"))
    selects, registries = {}, {}
    for name, table in project.dimension_tables.items():
        stored = StoredDimension(ledger, Members(reader, table))
        with guard_rules(stored.members):
            code, known = stored.code, reader.temp_table(stored.members.rows())
        members = [f"SELECT * FROM {known} AS k"]
        if cited := [
            fact.cited(rows, sk)
            for fact, rows in facts
            for sk, pointer in fact.table.dimension_keys.items()
            if pointer.dimension == name
        ]:
            members.append(keys.inferred(code, table, f"({union(cited)})", known))
        numbered = reader.temp_table(
            keys.renumbered(code, table, union(members), stored.registry, stored.last_key)
        )
        registries[name] = reader.temp_table(keys.registered(code, numbered))
        selects[f"audit.{keys.registry_name(table)}"] = f"SELECT * FROM {registries[name]} AS r"
        standing = keys.standing_members(engine.dialect, table)
        selects[f"mart.{table.relation}"] = union([standing, keys.shown(code, table, numbered)])
    dated = []
    for fact, rows in facts:
        selects[f"mart.{fact.table.relation}"] = fact.resolved(rows, registries, many=True)
        days = reader.temp_table(fact.dates(rows))
        dated += [(days, sk) for sk in fact.table.dates]
    if dated:
        held = calendar.extent(engine, dated)
        selects[f"mart.{calendar.RELATION}"] = f"SELECT * FROM {calendar.days(engine, held)} AS d"
    return selects
