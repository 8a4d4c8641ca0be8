"""Tells whether recent loads have changed who held a row, at any time in its history."""

from collections.abc import Callable, Iterator
from datetime import datetime

from entrepot.privacy import vault_edits
from entrepot.privacy.holders import Holders
from entrepot.sql import names, union
from entrepot.vault.layout import ERASED


def has_changed_hands(holders: Holders, since: datetime, select_keys: Callable[[str], str]) -> bool:
    """True if the loads after `since` have changed who held certain keys, and other rows depend on that.

    `select_keys` returns a SELECT of the `_key` of those that matter in a hub.
    """
    search = holders.search
    for hub in filter(holders.project.has_dependents, holders.periods):
        keys = search.temp_table(select_keys(hub))
        changed = union(_select_changed_keys(holders, hub, since)) if search.count_rows(keys) else ""
        if changed and search.count_rows(f"{keys} SEMI JOIN ({changed}) USING (_key)"):
            return True
    return False


def _select_changed_keys(holders: Holders, hub: str, since: datetime) -> Iterator[str]:
    """Yield SELECTs of the `_key` of a hub's rows whose references to owners, or links, have changed."""
    search, project = holders.search, holders.project
    members = project.shapes[hub].sources
    # Each is a source, its columns that hold the hub's key, and the times that matter. A link's end does.
    statements = [(source, source.key_columns, ["inscribed_from"]) for source in members]
    statements += [
        (project.sources[link.target], link.columns, ["inscribed_from", "inscribed_to"])
        for source in members
        for link in project.owner_model.links[source.name]
    ]
    for source, key, times in statements:
        if hash_keys := holders.related.hash_keys.get(source.name):
            paths = project.erasure_scopes[source.name].owners.paths
            columns = list(dict.fromkeys([*key, *(c for p in paths if p.kind != "link" for c in p.columns)]))
            now, then = (
                f"SELECT {names([*columns, ERASED, *times])} "
                f"FROM {vault_edits.download_versions(search, source, hash_keys, columns, known_at)}"
                for known_at in (None, since)
            )
            changed = f"({now} EXCEPT {then}) UNION ALL ({then} EXCEPT {now})"
            yield f"SELECT {holders.key_sql(hub, key)} AS _key FROM ({changed})"
