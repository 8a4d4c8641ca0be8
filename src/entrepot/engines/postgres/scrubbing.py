"""Removal of deleted values from PostgreSQL's table files and planner statistics."""

import time
from collections.abc import Sequence

from entrepot.engines.engine import Engine
from entrepot.errors import BusyError

_WAL_NOTICE = (
    "PostgreSQL's write-ahead log (WAL) holds the values until it is recycled; so do WAL archives, base "
    "backups and any server log that records statements."
)
_STATISTICS_NOTICE = (
    "Old rows of pg_statistic may hold sampled values, and this role may not rewrite it: "
    "have the database's owner run VACUUM FULL pg_statistic."
)


def scrub(engine: Engine, tables: Sequence[str], patience: float) -> list[str]:
    """Rewrite the tables and their statistics. Return sentences on where deleted values may remain."""
    _wait_for_older_transactions(engine, patience)
    for table in tables:
        with engine.transaction():
            # ANALYZE keeps the old statistics of an empty table, so give it a blank row to sample.
            empty = not engine.rows(f"SELECT 1 FROM {table} LIMIT 1")
            blank = f"INSERT INTO {table} DEFAULT VALUES; ANALYZE {table}; DELETE FROM {table}"
            engine.execute(blank if empty else f"ANALYZE {table}")
        engine.execute(f"VACUUM FULL {table}")
    if not engine.value(
        "SELECT pg_has_role(datdba, 'USAGE') FROM pg_database WHERE datname = current_database()"
    ):
        return [_WAL_NOTICE, _STATISTICS_NOTICE]
    _wait_for_older_transactions(engine, patience)
    engine.execute("VACUUM FULL pg_catalog.pg_statistic")
    return [_WAL_NOTICE]


def _wait_for_older_transactions(engine: Engine, patience: float) -> None:
    """Wait until no older transaction can see the deleted rows, which VACUUM FULL would silently keep."""
    now = engine.value("SELECT pg_current_xact_id()::xid::text")
    older = f"> age('{now}'::xid)"
    holders = f"""
        SELECT 'the open transaction of process ' || pid FROM pg_stat_activity
        WHERE pid <> pg_backend_pid() AND (
            age(backend_xid) {older}
            OR age(backend_xmin) {older} AND (datname = current_database() OR datname IS NULL)
        )
        UNION ALL
        SELECT 'the replication slot ' || slot_name FROM pg_replication_slots WHERE age(xmin) {older}
        UNION ALL
        SELECT 'the prepared transaction ' || gid FROM pg_prepared_xacts WHERE age(transaction) {older}"""
    deadline = time.monotonic() + patience
    while holder := engine.value(holders):
        if time.monotonic() > deadline:
            raise BusyError(
                f"The rows are deleted, but PostgreSQL keeps them in its files for {holder}. "
                "Run again when that has ended."
            )
        time.sleep(0.1)
