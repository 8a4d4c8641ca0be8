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
    own = [quote(path.name) for path in project.business_key(shape)]
    owned, mended = ledger.all(state.MART_TABLES), []
    for table in project.dimension_tables.values():
        stored, registry = wanted[f"mart.{table.relation}"], wanted[f"audit.{keys.registry_name(table)}"]
        theirs = not table.flat and project.shapes[table.origin].sources[0].hub == hub
        if theirs and stored.fits(owned, present) and registry.fits(owned, present):
            code, noted = keys.code_of(dialect, table), dialect.table("audit", registry.name)
            among = code.among(code.columns, f"(SELECT {code.named(own)} FROM {erased} AS e)")
            entries = engine.temp_table(
                "forgotten", f"SELECT r.*, _sk AS {quote(table.sk)} FROM {noted} AS r WHERE {among}"
            )
            engine.delete(dialect.table("mart", stored.name), entries, [table.sk])
            engine.delete(noted, entries, keys.entry_key(code))
            if not any(path.steps or path.is_rule for path in table.paths):  # no member reads another's row
                mended.append(stored.label)
            for fact in project.fact_tables.values():
                if any(pointer.dimension == table.name for pointer in fact.dimension_keys.values()):
                    ledger.put(state.CHECKPOINT[f"mart.{fact.relation}"], None)  # so that it is pointed anew
    return mended
