"""The gates for lists that can be read in two ways. They apply only where a list lacks a known member."""

from entrepot.ledger import state
from entrepot.session import Session
from entrepot.sql import names, quote, union
from entrepot.staging.gates import FEW
from entrepot.vault.diff import Diff


def check_lists(session: Session, diff: Diff) -> str | None:
    """Hold a batch whose lists would delete members, if the project has to say what its lists mean."""
    source, definition = diff.source, session.ledger.get(state.LISTS[diff.source.name])
    if not (definition and diff.lists and diff.incoming.lists and (missing := diff.lists.missing_members)):
        return None
    columns = definition["parent"]
    parent, setting = ", ".join(columns), ", ".join(f'"{column}"' for column in columns)
    if not source.list_per and (
        not definition["has_parent_id"] or _has_only_new_records(diff, missing, columns)
    ):
        return (
            f"Other deliveries have other records under the same {parent}. If each {parent} comes with its "
            f"whole list, so that missing records are deleted, set list_per = [{setting}]; if it comes with "
            "new records only, set list_per = false."
        )
    if not source.list_per and _has_left_out_list(diff, missing):
        keeps = "set partial_updates = true" if source.files else "set list_per = false"
        if source.has_partial_updates:  # it does not apply to the files that were loaded before it was set
            keeps = "run `entrepot rebuild --reread`, and approve this batch"
        return (
            f"For some {parent}, the field with the nested list is missing, though that list had records "
            f"before. If that means an empty list, set list_per = [{setting}]; if it means that the list is "
            f"unchanged, {keeps}."
        )
    if diff.incoming.has_unclear_list_times:
        return (
            f"The rows of one {parent} differ in {source.inscribed_at}. If that is each row's own time, set "
            'list_time = "delivery"; if they are versions of the whole list, set list_time = "inscribed_at".'
        )
    if _may_be_cut_within_a_day(diff, missing, columns):
        return (
            f"It lacks rows of its first or last {parent} that were loaded before. If they were corrected or "
            "removed, approve it; if a download may start or end within a day, set list_per = false."
        )
    return None


def _has_only_new_records(diff: Diff, missing: str, parent: list[str]) -> bool:
    """True if parents come again with none of their several members, as shops do with the day's sales."""
    if diff.known_keys:
        return False
    parents = f"SELECT {names(parent)} FROM {diff.incoming.rows}"
    replaced: int = diff.engine.value(f"""
        SELECT count(DISTINCT hash_key) FROM {missing}
        WHERE _load = {diff.load.load} AND ({names(parent)}) IN ({parents})""")
    return replaced >= FEW


def _has_left_out_list(diff: Diff, missing: str) -> bool:
    """True if a parent came without the field of its list, after it had members."""
    left_out = diff.engine.temp_table_or_none("left_out", f"SELECT * FROM {missing} WHERE _left_out")
    if not left_out:
        return False
    recorded = diff.statements.select_recorded(f"hash_key IN (SELECT hash_key FROM {left_out})")
    stated = union(
        f"SELECT hash_key, inscribed_at FROM {rows}" for rows in (f"({recorded}) AS r", diff.incoming.rows)
    )
    return bool(
        diff.engine.rows(f"""
            SELECT 1 FROM {left_out} AS m
            JOIN ({stated}) AS s ON s.hash_key = m.hash_key AND s.inscribed_at <= m.inscribed_at LIMIT 1""")
    )


def _may_be_cut_within_a_day(diff: Diff, missing: str, parent: list[str]) -> bool:
    """True if an export with no key, whose lists are its days, has fewer rows on its first or last day."""
    source, engine, rows = diff.source, diff.engine, diff.incoming.rows
    days = [column for column in parent if source.columns[column].kind in ("date", "timestamp")]
    if not (source.row_id_column and days and diff.counts.deleted):
        return False
    day = quote(days[0])
    keys = engine.temp_table(
        "listed_keys",
        f"SELECT hash_key FROM {missing} WHERE _load = {diff.load.load} UNION SELECT hash_key FROM {rows}",
    )
    live = diff.timeline(keys).latest(source.name, parent)
    return bool(
        engine.rows(f"""
            SELECT 1 FROM (
                SELECT {day}, 1 AS _rows FROM {rows} UNION ALL SELECT {day}, -1 FROM ({live}) AS l
            ) AS both_sides
            WHERE {day} IN (SELECT min({day}) FROM {rows} UNION SELECT max({day}) FROM {rows})
            GROUP BY {day} HAVING sum(_rows) < 0""")
    )
