"""Deletions of keys that never had a row. No satellite has such a key, so no search finds it, but its hash
is in their tracking. It follows its line of the raw batch."""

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
    """In the caller's transaction. True if any went, or took a stand-in's hash."""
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
    # A row with no line was carried over from the delivery that its own replaced, and follows that one's.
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
    """For a source of people, whose raw batch may have expired. True if any went."""
    tracked = search.download(f"SELECT DISTINCT hash_key FROM ({_select_tracked_only(ledger, source)}) AS t")
    sought = f"SELECT id FROM {search.sought} WHERE among = {text(source.hub)} AND isinf(before)"
    erased = search.temp_table(f"FROM {tracked} WHERE {search.id_sql('hash_key')} IN ({sought})")
    if found := search.count_rows(erased) > 0:
        untrack(ledger, source, erased, stated=True)
    return found


def _select_tracked_only(ledger: Ledger, source: Source) -> str:
    stated = f"(SELECT * FROM {tracking_table(ledger.engine.dialect, source)} WHERE _stated)"
    return anti_join(stated, satellites(source)[0].table(ledger.engine.dialect))


def untrack(ledger: Ledger, source: Source, keys: str, *, stated: bool) -> None:
    """Take the hash keys of a local table off the tracking: their statements, or else their quarantines."""
    gone = ledger.engine.upload("dead", f"SELECT DISTINCT hash_key, {stated} AS _stated FROM {keys}")
    ledger.engine.delete(tracking_table(ledger.engine.dialect, source), gone, ["hash_key", "_stated"])
