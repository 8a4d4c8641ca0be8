"""Restriction: keeping people's rows in the vault, but out of every output, or of those of a purpose.

Outputs show what erasing those people would leave. Three audit tables tell `outputs.reader` how:

- `restricted(source, hash_key)`: the people, and the rows with data of theirs. Releases leave them out.
- `objections`: the same with `purpose`, for only the outputs that serve it.
- `withheld(source, hash_key, purpose, name, kept_at)`: the columns to empty in a key's rows. The value that
  the column had at a `kept_at` is someone else's, and is shown. `purpose` is empty for all outputs.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from entrepot.privacy import purposes
from entrepot.privacy.hand_overs import has_changed_hands
from entrepot.privacy.holders import Holders
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.privacy.losses import Losses
from entrepot.privacy.ownership import ROW, Ownership
from entrepot.privacy.related_rows import VERSION, Reach, RelatedRows
from entrepot.privacy.search import Search, hash_sql, open_search
from entrepot.project import Project
from entrepot.session import Session
from entrepot.sql import names, text, union

RESTRICTED, OBJECTIONS, WITHHELD = "restricted", "objections", "withheld"
_COLUMNS = {
    RESTRICTED: {"source": "text", "hash_key": "hash"},
    OBJECTIONS: {"source": "text", "hash_key": "hash", "purpose": "text"},
    WITHHELD: {
        "source": "text",
        "hash_key": "hash",
        "purpose": "text",
        "name": "text",
        "kept_at": "timestamp",
    },
}


def list_restricted_rows(session: Session, journal: Journal, since: datetime | None) -> None:
    """Fill the tables anew, or update them for the loads after `since`, in the caller's transaction."""
    engine = session.engine
    for name, columns in _COLUMNS.items():
        if ("audit", name) not in engine.relations():
            engine.create_table("audit", name, columns)
        elif since is None:
            engine.execute(f"DELETE FROM {engine.dialect.table('audit', name)}")
    for purpose in ["", *purposes.count_objections(session.project, journal)]:
        with open_search(session, journal, by_token=True) as search:
            search.add_from_journal(partial(_is_hidden, session.project, purpose))
            if search.count_rows(search.sought) and not _list_rows(search, purpose, since):
                list_restricted_rows(session, journal, None)
                return


def _is_hidden(project: Project, purpose: str, status: SubjectStatus) -> bool:
    return bool(
        status.restricted or status.hold or (purpose and purposes.objects_to(project, purpose, status))
    )


def _list_rows(search: Search, purpose: str, since: datetime | None) -> bool:
    """List the sought people's rows. Return False if the loads after `since` affect older rows too."""
    engine, project, listing = search.engine, search.project, OBJECTIONS if purpose else RESTRICTED
    if since:
        where = f"purpose = {engine.dialect.literal(purpose)}" if purpose else "TRUE"
        listed = search.download(
            f"SELECT source, hash_key FROM {engine.dialect.table('audit', listing)} WHERE {where}"
        )
        for source in project.owners_first:
            if project.erasure_scopes[source.name].tracks_erased_keys:
                search.add_hash_keys(
                    source.hub, f"SELECT hash_key FROM {listed} WHERE source = {text(source.name)}"
                )
    holders = Holders(RelatedRows(search, Reach([], since=since), {}))

    def select_sought_keys(hub: str) -> str:
        sought = f"SELECT id FROM {search.sought} WHERE among = {text(hub)}"
        return f"SELECT _key FROM ({holders.select_keys(hub)}) WHERE id IN ({sought})"

    if since and has_changed_hands(holders, since, select_sought_keys):
        return False
    losses = Losses(Ownership(holders))
    gathered = [
        f"SELECT {text(name)} AS source, hash_key FROM {keys}"
        for name, keys in holders.related.hash_keys.items()
    ]
    for name, selects in (
        (listing, list(_select_their_keys(losses))),
        (WITHHELD, list(_select_withheld(losses))),
    ):
        table, columns = engine.dialect.table("audit", name), list(_COLUMNS[name])
        if since and gathered:
            stale = engine.upload("listed", f"SELECT *, {text(purpose)} AS purpose FROM ({union(gathered)})")
            engine.delete(table, stale, columns[:3])
        if selects:
            rows = search.temp_table(f"SELECT DISTINCT *, {text(purpose)} AS purpose FROM ({union(selects)})")
            engine.upload_into(table, columns, f"SELECT {names(columns)} FROM {rows}")
    return True


def _select_their_keys(losses: Losses) -> Iterator[str]:
    """Yield SELECTs of `(source, hash_key)`: the people, rows with data of theirs, and what they held."""
    project, holders = losses.project, losses.holders
    for name, matches in losses.matches.items():
        source = project.sources[name]
        keys = project.erasure_scopes[name].person_keys
        in_column = [f"_tie{n}" for n, key in enumerate(keys) if key.subject_type not in project.shapes]
        theirs = ["_gone"] if source.hub in project.subject_types else ["_theirs", "_shown <> []", *in_column]
        yield f"""
            SELECT {text(name)} AS source, {hash_sql(source, source.key_columns)} AS hash_key FROM {matches}
            WHERE {" OR ".join(theirs)}"""
    for hub, periods in holders.periods.items():
        if project.has_dependents(hub):
            yield f"""
                SELECT {text(project.shapes[hub].sources[0].name)} AS source, hash_key
                FROM ({holders.select_keys(hub)})
                WHERE _key IN (SELECT _key FROM {periods} WHERE _owner LIKE '=%' AND NOT _weak)"""


def _select_withheld(losses: Losses) -> Iterator[str]:
    """Yield SELECTs of `(source, hash_key, name, kept_at)`. A value whose owner is undecided is withheld."""
    for name, matches in losses.matches.items():
        source = losses.project.sources[name]
        hashed = hash_sql(source, source.key_columns)
        yield f"""(
            WITH hidden AS (
                SELECT _id, {hashed} AS hash_key,
                    unnest(_lost || list_transform(_open, lambda cell: cell.column)) AS name
                FROM {matches} WHERE NOT _gone
            ),
            columns AS (SELECT DISTINCT hash_key, name FROM hidden WHERE name <> {text(ROW)})
            SELECT {text(name)} AS source, hash_key, name, NULL::TIMESTAMPTZ AS kept_at FROM columns
            UNION ALL
            SELECT {text(name)}, c.hash_key, c.name, v._time FROM columns AS c
            JOIN (SELECT _id, _file, _time, {hashed} AS hash_key FROM {losses.holders.rows[name]}) AS v
                ON v.hash_key = c.hash_key AND v._file = {VERSION}
            ANTI JOIN hidden AS h ON h._id = v._id AND h.name = c.name)"""
