"""Erases the keys that only a source's tracking table has.

A delivery may delete a key that never had a row. No satellite has such a key, so a search of the vault misses
it, but its hash is in the tracking table. That entry gets the same treatment as its line in the raw batch.
"""

from collections.abc import Sequence

from entrepot.extract.delivery import ERASED
from entrepot.ledger import Ledger
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search, hash_sql
from entrepot.project import Source
from entrepot.sql import anti_join, names, text, union
from entrepot.staging.raw import LINE
from entrepot.staging.stage import typed_rows
from entrepot.vault.layout import TRACKING_COLUMNS, satellites, tracking_table


def sync_with_raw_files(
    search: Search, ledger: Ledger, source: Source, files: Sequence[RawBatchFile]
) -> bool:
    """Remove the entries whose raw line was erased, and rehash those whose key got a stand-in.

    Return True if any changed. Runs in the caller's transaction.
    """
    rewritten = {
        file.batch.batch: file
        for file in files
        if file.batch and file.batch.source == source.name
        if file.raw.about.get("erased") or ERASED in file.raw.marks
    }
    if not rewritten:
        return False
    tracked = search.download(f"""
        SELECT t.*, l.batch AS _batch FROM ({_select_tracked_only(ledger, source)}) AS t
        JOIN {ledger.table("loads")} AS l ON l."load" = t._load""")
    batches = {
        batch for (batch,) in search.local.execute(f"SELECT DISTINCT _batch FROM {tracked}").fetchall()
    }
    changes = [
        search.temp_table(f"""
            SELECT n.hash_key, n._load, n._line, {hash_sql(source, source.key_columns, "r")} AS _now
            FROM {tracked} AS n
            LEFT JOIN ({typed_rows(search.local, rewritten[batch].job, source.key_columns)}) AS r
                ON r.{LINE} = n._line
            WHERE n._batch = {batch} AND n._line NOT NULL AND _now IS DISTINCT FROM n.hash_key""")
        for batch in batches & rewritten.keys()
    ]
    if not any(map(search.count_rows, changes)):
        return False
    changed = search.temp_table(union(f"FROM {table}" for table in changes))
    # An entry with no line was carried over from a replaced delivery. It changes with the same key's
    # entry that has a line.
    kept = search.temp_table(f"""
        SELECT DISTINCT n.* REPLACE (if(m.hash_key IS NULL, n.hash_key, m._now) AS hash_key)
        FROM {tracked} AS n LEFT JOIN {changed} AS m
            ON m.hash_key = n.hash_key AND (n._line IS NULL OR (m._load = n._load AND m._line = n._line))
        WHERE n.hash_key IN (SELECT hash_key FROM {changed})""")
    untrack(ledger, source, changed, stated=True)
    select = f"SELECT {names(TRACKING_COLUMNS)} FROM {kept} WHERE hash_key NOT NULL"
    ledger.engine.upload_into(tracking_table(ledger.engine.dialect, source), list(TRACKING_COLUMNS), select)
    return True


def remove_erased_keys(search: Search, ledger: Ledger, source: Source) -> bool:
    """Remove the entries whose key is an erased person. Return True if there were any.

    This is for a source of people. It needs no raw batch, so it also works once that has expired.
    """
    tracked = search.download(f"SELECT DISTINCT hash_key FROM ({_select_tracked_only(ledger, source)}) AS t")
    sought = f"SELECT id FROM {search.sought} WHERE among = {text(source.hub)} AND isinf(before)"
    erased = search.temp_table(f"FROM {tracked} WHERE {search.id_sql('hash_key')} IN ({sought})")
    if found := search.count_rows(erased) > 0:
        untrack(ledger, source, erased, stated=True)
    return found


def _select_tracked_only(ledger: Ledger, source: Source) -> str:
    """Return a SELECT of the tracked statements whose key has no row in the main satellite."""
    stated = f"(SELECT * FROM {tracking_table(ledger.engine.dialect, source)} WHERE _stated)"
    return anti_join(stated, satellites(source)[0].table(ledger.engine.dialect))


def untrack(ledger: Ledger, source: Source, keys: str, *, stated: bool) -> None:
    """Delete the hash keys in the local table `keys` from the source's tracking table.

    With `stated`, it deletes their statements; without, the entries for their quarantined rows.
    """
    gone = ledger.engine.upload("dead", f"SELECT DISTINCT hash_key, {stated} AS _stated FROM {keys}")
    ledger.engine.delete(tracking_table(ledger.engine.dialect, source), gone, ["hash_key", "_stated"])
