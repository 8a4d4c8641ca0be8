"""Keeping a deletion with no time of its own after what earlier files say about its key.

The second file of 1 October has the delivery time 00:00, but may delete what the first wrote at 09:00.
"""

from dataclasses import replace

from entrepot.ledger import Load
from entrepot.session import Session
from entrepot.staging.staged import Staged
from entrepot.vault.statements import Statements


def follow_earlier_files(session: Session, staged: Staged, load: Load) -> Staged:
    """Return the staged rows, with each such deletion just after the last statement of its key."""
    engine, literal = session.engine, session.ledger.literal
    last_rows = f"""
        SELECT hash_key, inscribed_at, _sequence, _line FROM {staged.rows}
        QUALIFY row_number() OVER (PARTITION BY hash_key ORDER BY inscribed_at DESC, _sequence DESC) = 1"""
    if not engine.local.execute(f"{staged.untimed_deletions} LIMIT 1").fetchall():
        return staged
    statements = Statements(engine.dialect, session.project.sources[load.source], load.part)
    at = literal(load.precedence)
    earlier = f"""
        SELECT "load" FROM {statements.loads} AS l WHERE stands AND "load" <> {load.withdraws or 0}
        AND "until" >= {literal(session.ledger.batch(load.batch or 0).delivered_at)}
        AND (precedence < {at} OR (precedence = {at} AND batch < {load.batch}))"""
    if not engine.rows(f"{earlier} LIMIT 1"):
        return staged
    deletions = engine.upload("deletions", f"FROM ({last_rows}) WHERE _line IN ({staged.untimed_deletions})")
    stated = statements.select_recorded(
        f"_load IN ({earlier}) AND hash_key IN (SELECT hash_key FROM {deletions})"
    )
    overtaken = engine.download(
        "overtaken",
        f"""SELECT d._line, max(s.inscribed_at) AS _last FROM {deletions} AS d
        JOIN ({stated}) AS s ON s.hash_key = d.hash_key
        WHERE s.inscribed_at > d.inscribed_at
            OR (s.inscribed_at = d.inscribed_at AND s._sequence > d._sequence)
        GROUP BY d._line""",
    )
    engine.local.execute(f"""
        CREATE OR REPLACE TEMP VIEW placed_rows AS
        SELECT r.* REPLACE (coalesce(o._last + INTERVAL 1 MICROSECOND, r.inscribed_at) AS inscribed_at)
        FROM {staged.rows} AS r LEFT JOIN {overtaken} AS o ON o._line = r._line""")
    return replace(staged, rows="placed_rows")


def find_following_batches(session: Session, cause: Load) -> set[int]:
    """Return the later files that may delete one of a load's keys before its last inscription time."""
    engine, literal = session.engine, session.ledger.literal
    statements = Statements(engine.dialect, session.project.sources[cause.source], cause.part)
    later = f"""
        SELECT "load", batch FROM {statements.loads} AS l WHERE stands AND covers IS NULL
        AND batch <> {cause.batch}
        AND precedence BETWEEN {literal(cause.precedence)} AND {literal(cause.until)}"""
    if not (batches := dict(engine.rows(later))):
        return set()
    own = statements.select_recorded(f"_load = {cause.load}")
    sharing = statements.select_recorded(
        f"_load IN ({', '.join(map(str, batches))}) AND hash_key IN (SELECT hash_key FROM ({own}) AS o)"
    )
    return {batches[load] for (load,) in engine.rows(f"SELECT DISTINCT _load FROM ({sharing}) AS s")}
