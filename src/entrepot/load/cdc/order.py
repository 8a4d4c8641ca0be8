"""Inscription times for change events that arrive in any order, and whose own times may tie or go back.

An event's `_sequence` is its position in the log. It is inscribed at its own time, or a microsecond after the
key's previous event if that is later, and never across a TRUNCATE. The result depends only on the set of
events, because the batches that a late event moves are reloaded (see `dependents`).
"""

from entrepot.session import Session
from entrepot.sql import names
from entrepot.staging.staged import Staged
from entrepot.vault.statements import INSTANT, Statements

_IN_LOG_ORDER = "PARTITION BY hash_key, since ORDER BY _sequence"


def fetch_stated_instants(session: Session, statements: Statements, loads: str, name: str, where: str) -> str:
    """Return a local table of the instants that these loads stated."""
    noted = statements.select_recorded(f'{where} AND _load IN (SELECT "load" FROM {loads} AS l)')
    return session.engine.download(name, f"SELECT {names(INSTANT)} FROM ({noted}) AS noted")


def assign_log_times(session: Session, statements: Statements, loads: str, staged: Staged) -> str:
    """Return a local table of the staged rows with their inscription times. A repeated event counts once."""
    engine = session.engine
    keys = engine.upload("ordered_keys", f"SELECT hash_key FROM {staged.rows}")
    others = fetch_stated_instants(
        session, statements, loads, "neighbours", f"hash_key IN (SELECT hash_key FROM {keys})"
    )
    truncations = engine.download(
        "truncations",
        f"""SELECT b.stamp, l.covers FROM {loads} AS l JOIN {session.ledger.table("batches")} AS b
        ON b.batch = l.batch WHERE l.covers IS NOT NULL AND b.stamp IS NOT NULL""",
    )
    engine.local.execute(f"""
        CREATE OR REPLACE TEMP TABLE ordered_rows AS
        WITH cuts AS (SELECT CAST(stamp AS BIGINT) AS place, epoch_us(covers) AS time FROM {truncations}),
        events AS (
            SELECT hash_key, _sequence, max(epoch_us(inscribed_at)) AS time, max(_line) AS _line
            FROM (SELECT {names(INSTANT)}, _line FROM {staged.rows} UNION ALL SELECT *, NULL FROM {others})
            GROUP BY ALL
        ),
        bounded AS (
            SELECT *,
                (SELECT max(time) FROM cuts WHERE place < _sequence) AS since,
                (SELECT min(time) FROM cuts WHERE place > _sequence) AS until
            FROM events
        ),
        numbered AS (SELECT *, row_number() OVER ({_IN_LOG_ORDER}) AS number FROM bounded),
        timed AS (
            SELECT _line,
                least(until - 1, number + greatest(since, max(time - number) OVER ({_IN_LOG_ORDER}))) AS time
            FROM numbered
        )
        SELECT r.* REPLACE (make_timestamptz(t.time) AS inscribed_at)
        FROM {staged.rows} AS r JOIN timed AS t USING (_line)""")
    return "ordered_rows"
