"""Applying today's rules of history to the loads that were made under those of format 2."""

from dataclasses import replace
from datetime import datetime

from entrepot.ledger import Batch, Load, state
from entrepot.ledger.loads import RULES
from entrepot.load import time_zones, writer
from entrepot.load.order import file_times
from entrepot.load.order.file_order import ACTIVE, is_undated
from entrepot.load.restaging import NoLongerLoads, stage_as_loaded
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import union
from entrepot.staging import gates
from entrepot.staging.lists import define_lists
from entrepot.vault.layout import satellites
from entrepot.vault.statements import Statements
from entrepot.vault.timeline import Timeline
from entrepot.words import count


def apply_todays_rules(session: Session) -> dict[str, int]:
    """Make the loads that today's rules ask for. Return how many keys changed, by source or entity."""
    ledger, before = session.ledger, session.ledger.last_load()
    if before is None:
        return {}
    touched = {}
    for source in session.project.sources.values():
        if source.files and not source.is_log:
            parts = {load.part for load in ledger.loads(source=source.name)}
            for part in sorted(parts) if satellites(source)[0].by_part else [""]:
                writer.reorder(session, ledger.next_load(session.workspace.now(), source.name, part=part))
            _withdraw_corrected_files(session, source)
    for name, loads in time_zones.find_outdated_loads(session).items():
        if expired := time_zones.find_expired_batch(session, loads):
            _report_expired(session, expired, "was parsed in a former time zone")
            for load in loads:
                ledger.put(state.FIXED_ZONES[load.definition or ""], True)
        else:
            time_zones.reload_in_todays_zone(session, name, loads)
    for source in session.project.sources.values():
        reload_old_loads(session, source)
        _sort_undated_files(session, source)
        touched[source.name] = _count_changed_keys(session, source.name, before)
    for name in session.project.shapes.keys() - session.project.sources.keys():
        # Its cleared values stay cleared from the first load under today's rules on, so make sure of one.
        first = session.project.shapes[name].sources[0].name
        if not ledger.loads(rules=RULES):
            ledger.add_load(ledger.next_load(session.workspace.now(), first))
        touched[name] = _count_changed_keys(session, name, before)
    return {name: keys for name, keys in touched.items() if keys}


def reload_old_loads(session: Session, source: Source) -> None:
    """Reload the active loads of format 2 that have lists, or may have a deletion with no time."""
    ledger, now = session.ledger, session.workspace.now()
    of_format_2 = f"rules < {RULES} AND covers IS NULL"
    loads = [] if source.is_log else ledger.loads(of_format_2, source=source.name, stands=True)
    if loads and not _has_lists(session, source, loads):
        loads = [load for load in loads if _has_untimed_deletion(session, source, load)]
    if expired := time_zones.find_expired_batch(session, loads):
        _report_expired(session, expired, "may lack deletions that today's rules would make")
    # The latest first, as its raw file is the most likely to show which columns identify a list's parent.
    for done, old in enumerate(sorted(loads, key=lambda load: -(load.batch or 0))):
        session.workspace.progress.step(f"Upgrading {source.name}", done, len(loads))
        if (batch := ledger.batch(old.batch or 0)).raw:
            try:
                staged = writer.reload(session, batch, ledger.next_reload(now, old))
            except NoLongerLoads as error:
                session.workspace.progress.note(f"{error} It keeps the history that it had.")
                continue
            # Its empty lists may have been extracted since.
            rows = session.raw.open(batch).rows + batch.erased
            ledger.update_batch(batch, rows=rows, good=staged.good, repeated=staged.repeated)
    ledger.put(state.LISTS_TO_BACKFILL[source.name], None)


def _has_lists(session: Session, source: Source, loads: list[Load]) -> bool:
    if source.list_per is False:
        return False
    latest = session.ledger.batches("raw IS NOT NULL", batch=tuple(load.batch for load in loads))[-1:]
    found = any(define_lists(session.engine.local, source, session.raw.open(batch)) for batch in latest)
    return not source.list_per and (found or bool(session.ledger.get(state.LISTS[source.name])))


def _has_untimed_deletion(session: Session, source: Source, load: Load) -> bool:
    """True if the load states a key twice, once at the delivery's time, where such a deletion went."""
    if not (source.files and source.deleted and source.inscribed_at):
        return False
    at = session.ledger.literal(session.ledger.batch(load.batch or 0).delivered_at)
    recorded = Statements(session.engine.dialect, source, load.part).select_recorded(f"_load = {load.load}")
    return bool(
        session.engine.rows(f"""
            SELECT 1 FROM ({recorded}) AS s GROUP BY hash_key
            HAVING count(*) > 1 AND max(CASE WHEN inscribed_at = {at} THEN 1 END) = 1 LIMIT 1""")
    )


def _withdraw_corrected_files(session: Session, source: Source) -> None:
    """Withdraw each file that came again under its name and time, unless a gate would hold the new one."""
    ledger, latest = session.ledger, dict[tuple[str, datetime], Batch]()
    for batch in reversed(ledger.batches("digest IS NOT NULL", source=source.name, status="loaded")):
        successor = latest.setdefault((batch.delivery, batch.delivered_at), batch)
        if successor is batch or not source.is_replaced_when_resent(batch.kind):
            continue
        old, new = (ledger.loads(batch=b.batch, stands=True)[0] for b in (batch, successor))
        statements = Statements(session.engine.dialect, source, old.part)
        gone = statements.select_dropped_keys(old.load, f"({statements.select_keys(new.load)})")
        keys, dropped = (
            session.engine.value(f"SELECT count(*) FROM ({select}) AS k")
            for select in (statements.select_keys(old.load), gone)
        )
        if dropped and (successor.errors or gates.check_resent(source, batch, dropped, keys)):
            session.workspace.progress.note(
                f"{source.name}: {successor.label} came again without {dropped:,} of the {keys:,} keys of "
                f"batch {batch.batch}, so both stay loaded. "
                f"If it corrects that one: `entrepot undo {batch.batch}`."
            )
            continue
        writer.withdraw(session, ledger.next_withdrawal(session.workspace.now(), old))
        ledger.update_batch(batch, status="replaced", reason=f"Replaced by batch {successor.batch}.")


def _sort_undated_files(session: Session, source: Source) -> None:
    """Put the files with no date in today's order. Format 2 went by their modification times alone."""
    ledger, note = session.ledger, session.workspace.progress.note
    known = [b for b in ledger.batches(source=source.name, status=ACTIVE) if is_undated(source, b)]
    times, doubtful = file_times.plan_old_files(source, known)
    if doubtful:
        note(
            f"{source.name}: the order of {count(len(doubtful), 'file')}, such as {doubtful[-1].label}, is "
            'in doubt, so they stay in that of their modification times. To go by names, set order = "name".'
        )
    try:
        for old in ledger.loads(batch=tuple(times), stands=True) if times else []:
            stage_as_loaded(session, ledger.batch(old.batch or 0), replace(old, rules=RULES))
    except NoLongerLoads as error:
        note(f"{error} The files keep the order that they had.")
    else:
        file_times.move_files(session, known, times)


def _report_expired(session: Session, batch: Batch, problem: str) -> None:
    session.workspace.progress.note(
        f"{batch.source}: {batch.label} {problem}. Its raw copy has expired, so its history stays as it is."
    )


def _count_changed_keys(session: Session, name: str, before: datetime) -> int:
    """Count the keys whose history differs from what was known at `before`."""
    engine, project = session.engine, session.project
    timeline, keys = Timeline(engine.dialect, project), None
    if name in project.sources:
        keys = engine.temp_table_or_none(
            "upgraded_keys", f"SELECT hash_key FROM ({timeline.touched(name, before)}) AS t"
        )
        if not keys:
            return 0
    then, now = (Timeline(engine.dialect, project, keys, at).versions(name) for at in (before, None))
    differing = union(
        f"SELECT hash_key FROM (SELECT * FROM ({a}) AS a EXCEPT SELECT * FROM ({b}) AS b) AS d"
        for a, b in ((then, now), (now, then))
    )
    return int(engine.value(f"SELECT count(DISTINCT hash_key) FROM ({differing}) AS d"))
