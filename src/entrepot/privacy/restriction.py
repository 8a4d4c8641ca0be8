"""Restriction: keeping people's rows in the vault, but out of every output, or of those of a purpose."""

from datetime import datetime
from functools import partial

from entrepot.privacy import purposes, vault_edits
from entrepot.privacy.journal import Journal
from entrepot.privacy.search import Probe, Search, open_search
from entrepot.session import Session
from entrepot.sql import names, quote, text
from entrepot.vault.layout import hub_name

RESTRICTED = "restricted"  # audit.restricted(source, hash_key): rows that outputs and releases leave out
OBJECTIONS = "objections"  # the same with `purpose`, for only those that serve it


def list_restricted_rows(session: Session, journal: Journal, since: datetime | None) -> None:
    """Fill both lists anew, or add the rows loaded after `since`, in the caller's transaction."""
    engine, project = session.engine, session.project
    for name, more in ((RESTRICTED, {}), (OBJECTIONS, {"purpose": "text"})):
        if ("audit", name) not in engine.relations():
            engine.create_table("audit", name, {"source": "text", "hash_key": "hash", **more})
        elif since is None:
            engine.execute(f"DELETE FROM {engine.dialect.table('audit', name)}")
    with open_search(session, journal, by_token=True) as search:
        search.add_from_journal(lambda status: status.restricted or status.hold)
        _list_rows(search, since, RESTRICTED, {})
    for purpose in purposes.count_objections(project, journal):
        with open_search(session, journal, by_token=True) as search:
            search.add_from_journal(partial(purposes.objects_to, project, purpose))
            _list_rows(search, since, OBJECTIONS, {"purpose": purpose})


def _list_rows(search: Search, since: datetime | None, name: str, labels: dict[str, str]) -> None:
    """Add the sought people's rows to a list. `labels` are the values of its further columns."""
    engine, project = search.engine, search.project
    table, columns = engine.dialect.table("audit", name), ["source", *labels, "hash_key"]
    for source in project.sources.values():
        for probe in search.list_probes(source):
            where = [f"s.loaded_at > {engine.dialect.literal(since)}"] if since else []
            if source.hub in project.subject_types and probe.flag != "_gone":
                continue  # another person, who only refers to them
            if probe.flag != "_gone" and probe.target in project.shapes:
                where.append(_is_inferred_sql(search, probe))  # otherwise, their own row is enough
            if keys := vault_edits.find_hash_keys(search, source, probe, " AND ".join(where) or "TRUE"):
                fixed = (f"{text(value)} AS {c}" for c, value in {"source": source.name, **labels}.items())
                found = engine.upload("listed", f"SELECT {', '.join(fixed)}, hash_key FROM {keys}")
                engine.delete(table, found, columns)
                engine.append(table, columns, f"SELECT {names(columns)} FROM {found}")


def _is_inferred_sql(search: Search, probe: Probe) -> str:
    """Return a SQL condition that is true if row `s` refers to a person who has no row of their own."""
    shape = search.project.shapes[probe.target]
    same_key = " AND ".join(
        f"h.{quote(k)} = s.{quote(c)}" for k, c in zip(shape.key, probe.columns, strict=False)
    )
    hub = search.engine.dialect.table("vault", hub_name(shape.sources[0]))
    return f"NOT EXISTS (SELECT 1 FROM {hub} AS h WHERE {same_key})"
