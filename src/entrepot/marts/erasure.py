"""Erasure's share of the marts. It reads no rule, so that a wrong one cannot stand in its way."""

from entrepot.ledger import Ledger, state
from entrepot.marts import keys, layout
from entrepot.project import Project
from entrepot.sql import quote


def forget_members(ledger: Ledger, project: Project, shape: str, erased: str) -> list[str]:
    """Members that only facts name, inferred or from a flat export, go with the update that follows."""
    engine, dialect = ledger.engine, ledger.engine.dialect
    present, wanted = engine.relations(), layout.specify_tables(dialect, project)
    hub = project.shapes[shape].sources[0].hub
    key_columns = [quote(path.name) for path in project.business_key(shape)]
    owned, complete = ledger.all(state.MART_TABLES), []
    for table in project.dimension_tables.values():
        stored, registry = wanted[f"mart.{table.relation}"], wanted[f"audit.{keys.registry_name(table)}"]
        is_affected = not table.flat and project.shapes[table.origin].sources[0].hub == hub
        if is_affected and stored.fits(owned, present) and registry.fits(owned, present):
            natural_key, registry_table = (
                keys.make_natural_key(dialect, table),
                dialect.table("audit", registry.name),
            )
            is_erased = natural_key.is_in(
                natural_key.columns, f"(SELECT {natural_key.alias_parts(key_columns)} FROM {erased} AS e)"
            )
            entries = engine.temp_table(
                "forgotten",
                f"SELECT r.*, _sk AS {quote(table.sk)} FROM {registry_table} AS r WHERE {is_erased}",
            )
            engine.delete(dialect.table("mart", stored.name), entries, [table.sk])
            engine.delete(registry_table, entries, keys.entry_key(natural_key))
            if not any(path.steps or path.is_rule for path in table.paths):  # no member reads another's row
                complete.append(stored.label)
            for fact in project.fact_tables.values():
                if any(
                    dimension_key.dimension == table.name for dimension_key in fact.dimension_keys.values()
                ):
                    ledger.put(state.CHECKPOINT[f"mart.{fact.relation}"], None)  # so that it is pointed anew
    return complete
