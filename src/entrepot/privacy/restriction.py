"""Restriction: keeping people's rows in the vault, but out of every output."""

from datetime import datetime

from entrepot.privacy import vault_edits
from entrepot.privacy.journal import Journal
from entrepot.privacy.search import Probe, Search, open_search
from entrepot.session import Session
from entrepot.sql import quote, text
from entrepot.vault.layout import hub_name

RESTRICTED = "restricted"  # audit.restricted(source, hash_key): rows that outputs and releases leave out


def list_restricted_rows(session: Session, journal: Journal, since: datetime | None) -> None:
    """Fill `audit.restricted` anew, or add the rows loaded after `since`, in the caller's transaction."""
    with open_search(session, journal, by_token=True) as search:
        search.add_from_journal(lambda status: status.restricted or status.hold)
        _list_rows(search, since)


def _list_rows(search: Search, since: datetime | None) -> None:
    engine, project = search.engine, search.project
    table = engine.dialect.table("audit", RESTRICTED)
    if ("audit", RESTRICTED) not in engine.relations():
        engine.create_table("audit", RESTRICTED, {"source": "text", "hash_key": "hash"})
    elif since is None:
        engine.execute(f"DELETE FROM {table}")
    for source in project.sources.values():
        for probe in search.list_probes(source):
            where = [f"s.loaded_at > {engine.dialect.literal(since)}"] if since else []
            if source.hub in project.subject_types and probe.flag != "_gone":
                continue  # another person, who only refers to them
            if probe.flag != "_gone" and probe.target in project.shapes:
                where.append(_is_inferred_sql(search, probe))  # otherwise, their own row is enough
            if keys := vault_edits.find_hash_keys(search, source, probe, " AND ".join(where) or "TRUE"):
                found = engine.upload("listed", f"SELECT {text(source.name)} AS source, hash_key FROM {keys}")
                engine.delete(table, found, ["source", "hash_key"])
                engine.append(table, ["source", "hash_key"], f"SELECT source, hash_key FROM {found}")


def _is_inferred_sql(search: Search, probe: Probe) -> str:
    """Return a SQL condition that is true if row `s` refers to a person who has no row of their own."""
    shape = search.project.shapes[probe.target]
    same_key = " AND ".join(
        f"h.{quote(k)} = s.{quote(c)}" for k, c in zip(shape.key, probe.columns, strict=False)
    )
    hub = search.engine.dialect.table("vault", hub_name(shape.sources[0]))
    return f"NOT EXISTS (SELECT 1 FROM {hub} AS h WHERE {same_key})"
