"""The gates for lists that can be read in two ways. They apply only where a list lacks a known member."""

from entrepot.ledger import state
from entrepot.session import Session
from entrepot.sql import names, quote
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
    replaced: int = diff.engine.value(f"""
        SELECT count(DISTINCT hash_key) FROM {missing}
        WHERE _load = {diff.load.load} AND ({names(parent)}) IN (SELECT {names(parent)} FROM {diff.incoming.rows})""")
    return replaced >= FEW


def _may_be_cut_within_a_day(diff: Diff, missing: str, parent: list[str]) -> bool:
    """True if an export with no key, whose lists are its days, deletes rows of its first or last day."""
    source = diff.source
    if not (source.row_id_column and diff.counts.deleted):
        return False
    days = [quote(column) for column in parent if source.columns[column].kind in ("date", "timestamp")]
    if not days:
        return False
    edges = " UNION ".join(f"SELECT {end}({days[0]}) FROM {diff.incoming.lists}" for end in ("min", "max"))
    keys = diff.engine.temp_table(
        "edge_keys",
        f"SELECT hash_key FROM {missing} WHERE _load = {diff.load.load} AND {days[0]} IN ({edges})",
    )
    return bool(
        diff.engine.rows(f"SELECT 1 FROM ({diff.timeline(keys).latest(source.name, parent)}) AS l LIMIT 1")
    )
