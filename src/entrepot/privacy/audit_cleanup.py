"""Bringing the audit tables in line with raw batches that erasure has rewritten.

All is read from the files as they now are, so it also mends an older warehouse that was put back beside them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from entrepot.extract.delivery import ERASED, PROBLEM, TEXT
from entrepot.ledger import Batch, Ledger
from entrepot.privacy.deletions import follow_lines, forget_keys, untrack
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search
from entrepot.project import Source
from entrepot.sql import text, union
from entrepot.staging.raw import LINE
from entrepot.staging.stage import stage
from entrepot.vault.layout import tracking_table


def reconcile(search: Search, ledger: Ledger, files: Sequence[RawBatchFile]) -> bool:
    """In the caller's transaction. True if the warehouse held anything of theirs."""
    engine, errors = ledger.engine, ledger.table("errors")
    faulty = dict(engine.rows(f"SELECT batch, count(value) FROM {errors} GROUP BY batch"))
    changed = False
    for copy in files:
        if copy.batch and copy.source:
            listed = faulty.pop(copy.batch.batch, None) is not None
            cleared = listed and _clear_faults(search, ledger, copy, copy.batch, copy.source)
            changed |= _recount(search, ledger, copy, copy.batch, cleared) or cleared
    # No file is left to say whose these are.
    if blind := [batch for batch, values in faulty.items() if values]:
        drop_values(ledger, blind)
    for name, reach in search.project.erasure_scopes.items():
        source = search.project.sources[name]
        changed |= follow_lines(search, ledger, source, files)
        if reach.person:
            changed |= _forget_quarantined(search, ledger, source) | forget_keys(search, ledger, source)
    return changed or bool(blind)


def drop_values(ledger: Ledger, batches: Sequence[int], only: str = "TRUE") -> bool:
    """Empty the values in their error lists. True if there were any."""
    errors, among = ledger.table("errors"), ", ".join(map(str, batches))
    where = f"batch IN ({among}) AND value IS NOT NULL AND {only}"
    if found := bool(ledger.engine.rows(f"SELECT 1 FROM {errors} WHERE {where} LIMIT 1")):
        ledger.engine.execute(f"UPDATE {errors} SET value = NULL WHERE {where}")
    return found


def forget_faults(search: Search, ledger: Ledger, source: Source, keys: str) -> None:
    """Take the hash keys of a local table off the source's error lists."""
    engine, errors = ledger.engine, ledger.table("errors")
    dead = engine.upload("dead", f"SELECT hash_key FROM {keys}")
    lines = engine.temp_table(
        "nameless",
        f"""SELECT DISTINCT batch, line, {engine.dialect.null("hash")} AS hash_key FROM {errors}
        WHERE hash_key IN (SELECT hash_key FROM {dead}) AND batch IN ({_batches(ledger, source)})""",
    )
    engine.update(errors, lines, ["batch", "line"], ["hash_key"])


def _forget_quarantined(search: Search, ledger: Ledger, source: Source) -> bool:
    """For those whose bad rows have expired with their raw batch. The tracking may be all that has them."""
    keys = [
        f"SELECT hash_key FROM {tracking_table(ledger.engine.dialect, source)} WHERE NOT _stated",
        f"SELECT hash_key FROM {ledger.table('errors')} WHERE batch IN ({_batches(ledger, source)})",
    ]
    noted = search.fetch(f"SELECT DISTINCT hash_key FROM ({union(keys)}) AS noted")
    sought = (
        f"SELECT id FROM {search.sought} WHERE among = {text(source.hub)} AND (isinf(before) OR NOT known)"
    )
    dead = search.table(f"FROM {noted} WHERE {search.ident('hash_key')} IN ({sought})")
    if found := search.size(dead) > 0:
        forget_faults(search, ledger, source, dead)
        untrack(ledger, source, dead, stated=False)
    return found


def _clear_faults(search: Search, ledger: Ledger, copy: RawBatchFile, batch: Batch, source: Source) -> bool:
    engine, errors, marks = ledger.engine, ledger.table("errors"), copy.raw.marks
    listed = search.fetch(f"SELECT batch, line, value, hash_key FROM {errors} WHERE batch = {batch.batch}")
    emptied = [f"{ERASED} NOT NULL"] if ERASED in marks else []
    if PROBLEM in marks:
        emptied.append(f"({PROBLEM} NOT NULL{f' AND {TEXT} IS NULL' if TEXT in marks else ''})")
    rekeyed = [f"contains({ERASED}, {text(f',{c},')})" for c in source.key_columns if ERASED in marks]
    fates = search.table(f"""
        SELECT batch, line, hash_key, {LINE} IS NULL AS gone, rekeyed AND hash_key NOT NULL AS rekeyed,
            emptied AND value NOT NULL AS emptied
        FROM {listed} LEFT JOIN (
            SELECT {LINE}, {" OR ".join(emptied) or "false"} AS emptied,
                {" OR ".join(rekeyed) or "false"} AS rekeyed
            FROM {copy.raw.scan(search.local)}
        ) ON {LINE} = line""")
    if not search.size(f"{fates} WHERE gone OR emptied OR rekeyed"):
        return False
    untrack(ledger, source, f"{fates} WHERE gone OR rekeyed", stated=False)
    nulls = "CAST(NULL AS VARCHAR) AS value, CAST(NULL AS UUID) AS hash_key"
    for fate, column in (("emptied", "value"), ("rekeyed", "hash_key")):
        lines = engine.upload("lines", f"SELECT DISTINCT batch, line, {nulls} FROM {fates} WHERE {fate}")
        engine.update(errors, lines, ["batch", "line"], [column])
    gone = engine.upload("lines", f"SELECT DISTINCT batch, line FROM {fates} WHERE gone")
    engine.delete(errors, gone, ["batch", "line"])
    return True


def _recount(search: Search, ledger: Ledger, copy: RawBatchFile, batch: Batch, cleared: bool) -> bool:
    """Rows read = good + bad + repeated + erased. True if the delivery's name had to go."""
    about = copy.raw.about
    changes: dict[str, Any] = {"delivery": about["delivery"], "erased": about.get("erased", 0)}
    if changes["erased"] != batch.erased and batch.good + batch.errors + batch.repeated:
        own = f"FROM {ledger.table('errors')} WHERE batch = {batch.batch} AND released_by IS NULL"
        bad, warned, waiting = ledger.engine.rows(f"""
            SELECT count(DISTINCT CASE WHEN severity = 'error' THEN line END),
                count(DISTINCT CASE WHEN severity = 'warning' THEN line END),
                count(DISTINCT CASE WHEN severity = 'error' AND NOT settled THEN line END) {own}""")[0]
        repeated = 0
        if batch.repeated:
            suspects = search.fetch(f"SELECT DISTINCT line {own} AND severity = 'error'")
            repeated = stage(search.local, replace(copy.job, lines_to_check=suspects, checked=False)).repeated
        changes |= {"errors": bad, "warnings": warned, "pending": min(batch.pending, waiting)}
        changes |= {"repeated": repeated, "good": copy.raw.rows - bad - repeated}
    if batch.status in ("rejected", "held") and (cleared or changes["erased"] != batch.erased):
        changes["judged_after"] = -1  # what stopped it may have gone, so the next run looks again
    ledger.update_batch(batch, **changes)
    if renamed := changes["delivery"] != batch.delivery:
        for other in ledger.batches("reason IS NOT NULL", source=batch.source):
            ledger.update_batch(
                other, reason=(other.reason or "").replace(batch.delivery, changes["delivery"])
            )
    return bool(renamed)


def _batches(ledger: Ledger, source: Source) -> str:
    return f"SELECT batch FROM {ledger.table('batches')} WHERE source = {ledger.literal(source.name)}"
