"""Updates the audit tables to match the raw batches that an erasure has rewritten.

Everything is worked out from the files as they now are, and not from what the erasure changed. So this also
cleans an older copy of the warehouse that was put back beside them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from entrepot.extract.delivery import EMPTY_LIST, ERASED, LAST_MEMBER_ERASED, PROBLEM, TEXT
from entrepot.ledger import Batch, Ledger
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search
from entrepot.privacy.tracking_cleanup import remove_erased_keys, sync_with_raw_files, untrack
from entrepot.project import Source
from entrepot.sql import text, union
from entrepot.staging.raw import LINE
from entrepot.staging.stage import stage
from entrepot.vault.layout import tracking_table


def clean_audit_tables(search: Search, ledger: Ledger, files: Sequence[RawBatchFile]) -> bool:
    """Remove erased people from the row errors and the tracking tables, and correct the batches' counts.

    Return True if the warehouse held any of their data. Runs in the caller's transaction.
    """
    engine, errors = ledger.engine, ledger.table("errors")
    value_counts = dict(engine.rows(f"SELECT batch, count(value) FROM {errors} GROUP BY batch"))
    changed = False
    for file in files:
        if file.batch and file.source:
            has_errors = value_counts.pop(file.batch.batch, None) is not None
            cleared = has_errors and _clean_row_errors(search, ledger, file, file.batch, file.source)
            _update_batch(search, ledger, file, file.batch, cleared)
            changed |= cleared
    # Without a raw file there is no way to know whose values these are, so all are cleared.
    if without_file := [batch for batch, values in value_counts.items() if values]:
        clear_error_values(ledger, without_file)
    for name, scope in search.project.erasure_scopes.items():
        source = search.project.sources[name]
        changed |= sync_with_raw_files(search, ledger, source, files)
        if scope.person:
            changed |= _remove_quarantined_keys(search, ledger, source) | remove_erased_keys(
                search, ledger, source
            )
    return changed or bool(without_file)


def clear_error_values(ledger: Ledger, batches: Sequence[int], condition: str = "TRUE") -> bool:
    """Set the values in these batches' row errors to null. Return True if there were any."""
    errors, numbers = ledger.table("errors"), ", ".join(map(str, batches))
    where = f"batch IN ({numbers}) AND value IS NOT NULL AND {condition}"
    if found := bool(ledger.engine.rows(f"SELECT 1 FROM {errors} WHERE {where} LIMIT 1")):
        ledger.engine.execute(f"UPDATE {errors} SET value = NULL WHERE {where}")
    return found


def clear_error_keys(search: Search, ledger: Ledger, source: Source, keys: str) -> None:
    """Set the hash key to null in the source's row errors, for the keys in the local table `keys`."""
    engine, errors = ledger.engine, ledger.table("errors")
    erased = engine.upload("dead", f"SELECT hash_key FROM {keys}")
    lines = engine.temp_table(
        "nameless",
        f"""SELECT DISTINCT batch, line, {engine.dialect.null("hash")} AS hash_key FROM {errors}
        WHERE hash_key IN (SELECT hash_key FROM {erased}) AND batch IN ({_select_batches(ledger, source)})""",
    )
    engine.update(errors, lines, ["batch", "line"], ["hash_key"])


def _remove_quarantined_keys(search: Search, ledger: Ledger, source: Source) -> bool:
    """Remove the hash keys of erased people's quarantined rows. Return True if there were any.

    Once the raw batch has expired, no search finds such a row, and the tracking table may be the only place
    that still has its key.
    """
    keys = [
        f"SELECT hash_key FROM {tracking_table(ledger.engine.dialect, source)} WHERE NOT _stated",
        f"SELECT hash_key FROM {ledger.table('errors')} WHERE batch IN ({_select_batches(ledger, source)})",
    ]
    quarantined = search.download(f"SELECT DISTINCT hash_key FROM ({union(keys)}) AS noted")
    sought = (
        f"SELECT id FROM {search.sought} WHERE among = {text(source.hub)} AND (isinf(before) OR NOT known)"
    )
    erased = search.temp_table(f"FROM {quarantined} WHERE {search.id_sql('hash_key')} IN ({sought})")
    if found := search.count_rows(erased) > 0:
        clear_error_keys(search, ledger, source, erased)
        untrack(ledger, source, erased, stated=False)
    return found


def _clean_row_errors(
    search: Search, ledger: Ledger, file: RawBatchFile, batch: Batch, source: Source
) -> bool:
    """Make a batch's row errors match its raw file. Return True if any changed.

    An error is deleted if its line is gone. It loses its value if the line was emptied, and its hash key if a
    part of the line's key was erased.
    """
    engine, errors, marks = ledger.engine, ledger.table("errors"), file.raw.marks
    row_errors = search.download(
        f"SELECT batch, line, value, hash_key FROM {errors} WHERE batch = {batch.batch}"
    )
    emptied = [f"{ERASED} NOT NULL"] if ERASED in marks else []
    if PROBLEM in marks:
        emptied.append(f"({PROBLEM} NOT NULL{f' AND {TEXT} IS NULL' if TEXT in marks else ''})")
    rekeyed = [f"contains({ERASED}, {text(f',{c},')})" for c in source.key_columns if ERASED in marks]
    stays = f"{EMPTY_LIST} IS DISTINCT FROM {text(LAST_MEMBER_ERASED)}" if EMPTY_LIST in marks else "true"
    outcomes = search.temp_table(f"""
        SELECT batch, line, hash_key, {LINE} IS NULL AS gone, rekeyed AND hash_key NOT NULL AS rekeyed,
            emptied AND value NOT NULL AS emptied
        FROM {row_errors} LEFT JOIN (
            SELECT {LINE}, {" OR ".join(emptied) or "false"} AS emptied,
                {" OR ".join(rekeyed) or "false"} AS rekeyed
            FROM {file.raw.scan(search.local)} WHERE {stays}
        ) ON {LINE} = line""")
    if not search.count_rows(f"{outcomes} WHERE gone OR emptied OR rekeyed"):
        return False
    untrack(ledger, source, f"{outcomes} WHERE gone OR rekeyed", stated=False)
    nulls = "CAST(NULL AS VARCHAR) AS value, CAST(NULL AS UUID) AS hash_key"
    for outcome, column in (("emptied", "value"), ("rekeyed", "hash_key")):
        lines = engine.upload(
            "lines", f"SELECT DISTINCT batch, line, {nulls} FROM {outcomes} WHERE {outcome}"
        )
        engine.update(errors, lines, ["batch", "line"], [column])
    gone = engine.upload("lines", f"SELECT DISTINCT batch, line FROM {outcomes} WHERE gone")
    engine.delete(errors, gone, ["batch", "line"])
    return True


def _update_batch(search: Search, ledger: Ledger, file: RawBatchFile, batch: Batch, cleared: bool) -> None:
    """Copy a raw file's count of erased rows to its batch.

    The other counts are corrected, so that rows read = good + bad + repeated + erased. `cleared` says that
    some of the batch's row errors have just changed.
    """
    changes: dict[str, Any] = {"erased": file.raw.about.get("erased", 0)}
    has_emptied_lists = file.raw.about.get("has_emptied_lists")  # like any empty list, they count as repeated
    was_counted = batch.good + batch.errors + batch.repeated > 0
    if was_counted and (changes["erased"] != batch.erased or has_emptied_lists):
        own_errors = f"FROM {ledger.table('errors')} WHERE batch = {batch.batch} AND released_by IS NULL"
        bad, warned, unresolved = ledger.engine.rows(f"""
            SELECT count(DISTINCT CASE WHEN severity = 'error' THEN line END),
                count(DISTINCT CASE WHEN severity = 'warning' THEN line END),
                count(DISTINCT CASE WHEN severity = 'error' AND NOT settled THEN line END) {own_errors}""")[0]
        repeated = 0
        if batch.repeated or has_emptied_lists:
            bad_lines = search.download(f"SELECT DISTINCT line {own_errors} AND severity = 'error'")
            repeated = stage(
                search.local, replace(file.job, lines_to_check=bad_lines, checked=False)
            ).repeated
        changes |= {"errors": bad, "warnings": warned, "pending": min(batch.pending, unresolved)}
        changes |= {"repeated": repeated, "good": file.raw.records - bad - repeated}
    if batch.status in ("rejected", "held") and (cleared or changes["erased"] != batch.erased):
        changes["judged_after"] = -1  # what stopped it may have gone, so the next run retries
    ledger.update_batch(batch, **changes)


def _select_batches(ledger: Ledger, source: Source) -> str:
    return f"SELECT batch FROM {ledger.table('batches')} WHERE source = {ledger.literal(source.name)}"
