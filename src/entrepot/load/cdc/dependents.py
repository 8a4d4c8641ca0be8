"""Finding the batches that must be reloaded because an earlier statement has changed.

A late change, a released quarantined row or an undo can change the values that later changes carry over, and
the inscription times of a log's events. `writer.reload_dependents` loads each such batch again.
"""

from entrepot.extract.delivery import UNSENT
from entrepot.ledger import Batch, Load, state
from entrepot.load.untimed_deletions import find_following_batches
from entrepot.session import Session
from entrepot.sql import differ, equal, names, union
from entrepot.vault.diff import Diff
from entrepot.vault.layout import satellites
from entrepot.vault.statements import INSTANT, Statements
from entrepot.vault.timeline import select_effective_rows


def find_dependent_batches(session: Session, cause: Load) -> set[int]:
    """Return the numbers of the batches whose statements may depend on those of a load."""
    statements = Statements(session.engine.dialect, session.project.sources[cause.source], cause.part)
    engine, literal, is_log = session.engine, session.ledger.literal, statements.source.is_log
    deleting = find_following_batches(session, cause) if statements.source.has_timed_deletions else set()
    if not (is_log or statements.source.has_partial_updates):
        return deleting
    if not is_log:
        select = _select_later_loads(session, statements, cause)
    elif cause.covers:
        at, place = literal(cause.covers), session.ledger.batch(cause.batch or 0).stamp
        after = f"_sequence > {int(place)}" if place else f"inscribed_at > {at}"
        select = f"""
            SELECT _load, CASE WHEN {after} AND inscribed_at > {at} THEN 0 ELSE 1 END AS _misplaced
            FROM ({statements.select_recorded(f"({after} OR inscribed_at >= {at})")}) AS n"""
    else:
        own = engine.temp_table("cause", statements.select_recorded(f"_load = {cause.load}"))
        others = statements.select_recorded(
            f"_load <> {cause.load} AND hash_key IN (SELECT hash_key FROM {own})"
        )
        later = engine.temp_table(
            "later",
            f"""SELECT n._load, n._sequence,
                CASE WHEN n.inscribed_at <= c._last THEN 1 ELSE 0 END AS _misplaced
            FROM ({others}) AS n
            JOIN (
                SELECT hash_key, min(_sequence) AS _first, max(inscribed_at) AS _last
                FROM {own} GROUP BY hash_key
            ) AS c ON c.hash_key = n.hash_key AND n._sequence > c._first""",
        )
        select = f"SELECT _load, _misplaced FROM {later}"
        if statements.source.is_debezium:  # a row that had another key follows that key's deletion
            places = union(f"SELECT _sequence + 1 FROM {t} WHERE _sequence % 4 = 1" for t in (own, later))
            at_places = statements.select_recorded(f"_sequence IN ({places})")
            select += f" UNION ALL SELECT _load, 0 FROM ({at_places}) AS n"
    found = engine.rows(f"""
        SELECT l.batch, max(f._misplaced) FROM ({select}) AS f
        JOIN {statements.loads} AS l ON l."load" = f._load
        WHERE l.stands AND l.covers IS NULL AND l."load" <> {cause.load} GROUP BY l.batch""")
    batches = ((session.ledger.batch(number), misplaced) for number, misplaced in found)
    if not is_log:
        return deleting | {b.batch for b, _ in batches if is_partial(session, b)}
    return {
        b.batch for b, misplaced in batches if b.raw and (misplaced or UNSENT in session.raw.open(b).marks)
    }


def _select_later_loads(session: Session, statements: Statements, cause: Load) -> str:
    """Return a SELECT of the loads of files that state one of the cause's keys, no earlier than it does."""
    if cause.covers:
        later = statements.select_recorded(f"inscribed_at >= {session.ledger.literal(cause.covers)}")
        return f"SELECT _load, 0 AS _misplaced FROM ({later}) AS n"
    own = session.engine.temp_table(
        "cause",
        f"""SELECT hash_key, min(inscribed_at) AS _first
        FROM ({statements.select_recorded(f"_load = {cause.load}")}) AS s GROUP BY hash_key""",
    )
    others = statements.select_recorded(f"_load <> {cause.load} AND hash_key IN (SELECT hash_key FROM {own})")
    return f"""
        SELECT n._load, 0 AS _misplaced FROM ({others}) AS n
        JOIN {own} AS c ON c.hash_key = n.hash_key AND n.inscribed_at >= c._first"""


def is_partial(session: Session, batch: Batch) -> bool:
    """True if the batch was loaded as partial updates, or may have been."""
    if batch.kind != "changes" or not batch.raw:
        return batch.kind == "changes"
    definition = session.ledger.loads(batch=batch.batch, stands=True)[0].definition
    then, layout = session.ledger.get(state.PARSE_SETTINGS[definition or ""]), session.raw.open(batch).layout
    return bool(then and (then["layouts"][layout] if layout else then).get("partial_updates"))


def would_change_history(diff: Diff) -> bool:
    """True if a reloaded row has moved in time, or differs from what its batch stated before."""
    statements, rows, withdrawn = diff.statements, diff.incoming.rows, diff.load.withdraws
    previous = statements.select_recorded(f"_load = {withdrawn}")
    in_time = "PARTITION BY hash_key ORDER BY inscribed_at, _sequence"
    selects = [
        f"""SELECT 1 AS _found FROM {rows} AS c WHERE NOT EXISTS (
            SELECT 1 FROM ({previous}) AS n WHERE {equal(INSTANT, "n", "c")}
        )"""
    ]
    overruled = _find_overruled(diff)
    for satellite in satellites(statements.source):
        values = list(satellite.values)
        standing = select_effective_rows(f"{statements.rows(satellite, rows)} AS s", ["hash_key"], values)
        believed = f"SELECT *, row_number() OVER ({in_time}) AS _number FROM ({standing}) AS standing"
        selects.append(f"""
            SELECT 1 FROM (
                SELECT {names(INSTANT)}, max(_number) OVER ({in_time}) AS _held, _own FROM (
                    SELECT {names(INSTANT)}, _number, FALSE AS _own FROM ({believed}) AS b
                    UNION ALL SELECT {names(INSTANT)}, NULL, TRUE FROM {rows}
                ) AS instants
            ) AS t
            JOIN {rows} AS c ON {equal(INSTANT, "c", "t")}
            JOIN ({believed}) AS b ON b.hash_key = t.hash_key AND b._number = t._held
            WHERE t._own AND {differ(values, "c", "b")}
            AND NOT EXISTS (SELECT 1 FROM {overruled} AS o WHERE {equal(INSTANT, "o", "c")})""")
        selects.append(f"""
            SELECT 1 FROM ({statements.select_original_values(satellite, overruled)}) AS o
            JOIN {rows} AS c ON {equal(INSTANT, "c", "o")} WHERE {differ(values, "c", "o")}""")
    return bool(diff.engine.rows(f"SELECT * FROM ({union(selects)}) AS differences LIMIT 1"))


def _find_overruled(diff: Diff) -> str:
    """Return a table of the batch's instants at which another batch wins, for `select_original_values`."""
    engine, statements, rows, withdrawn = (
        diff.engine,
        diff.statements,
        diff.incoming.rows,
        diff.load.withdraws,
    )
    tied = engine.rows(statements.select_snapshots(f"l.covers IN (SELECT inscribed_at FROM {rows})"))
    winners = statements.select_winners(rows, [load for load, _, _ in tied], diff.load)
    return engine.temp_table(
        "overruled",
        f"""SELECT {names(INSTANT, "w")}, l."load" AS _load, l.loaded_at AS _known_at
        FROM ({winners}) AS w JOIN {rows} AS c ON {equal(INSTANT, "c", "w")}
        JOIN {statements.loads} AS l ON l."load" = {withdrawn} WHERE w._outranks""",
    )
