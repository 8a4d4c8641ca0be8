"""Removing erased people from `vault.list_<source>`, whose rows hold the key of each list's parent."""

from collections.abc import Sequence

from entrepot.privacy.losses import Losses
from entrepot.privacy.search import Search, stand_in_name
from entrepot.privacy.vault_edits import VaultMatches
from entrepot.project import Source
from entrepot.sql import equal, names, quote, text
from entrepot.vault.layout import ERASED, LIST_COLUMNS, list_name


def clean_lists(losses: Losses, source: Source, parent: Sequence[str], members: VaultMatches | None) -> bool:
    """Give a parent the stand-in that its members get, or delete its lists if it gets none.

    Return True if any list changed. Runs in the caller's transaction.
    """
    search = losses.search
    engine, columns = search.engine, [*parent, *LIST_COLUMNS]
    table = engine.dialect.table("vault", list_name(source))
    if any(set(probe.columns) <= set(parent) for probe in search.list_probes(source)):
        # The parent itself leads to a person. Match each list as a row that has no other value.
        others = [c for c in search.list_columns(source) if c not in parent]
        nulls = [f"{engine.dialect.null(source.columns[c].type)} AS {quote(c)}" for c in others]
        nulls.append(f"{engine.dialect.null('text')} AS {ERASED}")
        lists = search.download(f"SELECT {names(columns)}, {', '.join(nulls)} FROM {table}")
        matches, on, is_gone = search.find_hits(source, lists, False), [*parent, "inscribed_at"], "_gone"
        as_statements = (
            "0 AS _file, 0 AS _n, 'copy' AS _role, inscribed_at AS _time, NULL::TIMESTAMPTZ AS _end"
        )
        matches = matches and losses.match_keys(source, f"(SELECT *, {as_statements} FROM {matches})")
    else:  # the parent's columns may be personal values of its members
        matches, on, is_gone = members.matches if members else None, list(parent), "false"
    if not matches:
        return False
    stand_ins = search.list_stand_in_columns(source)
    lost = {column: f"list_contains(_lost, {text(column)})" for column in parent}
    emptied = " OR ".join([is_gone, *(lost[c] for c in parent if c not in stand_ins)])
    new = [f"{stand_in_name(c) if c in stand_ins else quote(c)} AS _new{n}" for n, c in enumerate(parent)]
    changed = search.temp_table(f"""
        SELECT DISTINCT {names(on)}, {", ".join(new)}, {emptied} AS _emptied FROM {matches}
        WHERE {" OR ".join([is_gone, *lost.values()])}""")
    if not search.count_rows(changed):
        return False
    uploaded = engine.upload("erased_lists", f"FROM {changed}")
    kept = engine.temp_table(
        "kept_lists",
        f"""SELECT {", ".join(f"e._new{n} AS {quote(c)}" for n, c in enumerate(parent))},
            {names(LIST_COLUMNS, "l")}
        FROM {table} AS l JOIN {uploaded} AS e ON {equal(on, "e", "l")} WHERE NOT e._emptied""",
    )
    engine.delete(table, uploaded, on)
    engine.append(table, columns, f"SELECT {names(columns)} FROM {kept}")
    return True


def delete_lists(search: Search, source: Source, parents: str) -> None:
    """Delete the lists of the parents in a local table. Runs in the caller's transaction."""
    engine, columns = search.engine, search.local.table(parents).columns
    table = engine.dialect.table("vault", list_name(source))
    engine.delete(table, engine.upload("own_lists", f"FROM {parents}"), columns)
