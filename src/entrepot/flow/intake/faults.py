"""`audit.errors`: each bad value of a batch, until its row is loaded after all."""

from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.ledger.batches import ERROR_COLUMNS
from entrepot.sql import lacking, names, union
from entrepot.staging.staged import Staged

SHOWN = ("line", "column", "value", "problem", "severity")
_WAITING = "severity = 'error' AND released_by IS NULL AND NOT settled"


def record(session: Session, batch: Batch, staged: Staged) -> None:
    engine, table = session.engine, session.ledger.table("errors")
    if batch.status != "staged":
        engine.execute(f"DELETE FROM {table} WHERE batch = {batch.batch}")
    if staged.faults and (staged.bad or staged.warned or staged.refusal):
        found = engine.receive("faults", f"SELECT {names(SHOWN)}, hash_key FROM {staged.faults}")
        select = (
            f"SELECT {batch.batch}, {names(SHOWN)}, hash_key, {engine.dialect.null('int32')}, FALSE "
            f"FROM {found}"
        )
        engine.append(table, list(ERROR_COLUMNS), select)


def warn(session: Session, batch: Batch, select: str) -> None:
    """List further warnings, once, from a local select of line, column, value, problem and hash_key."""
    engine, table = session.engine, session.ledger.table("errors")
    new = lacking(
        engine.receive("warned", select),
        f"(SELECT * FROM {table} WHERE batch = {batch.batch})",
        ["line", "column"],
    )
    rest = f"'warning', hash_key, {engine.dialect.null('int32')}, FALSE"
    engine.append(
        table, list(ERROR_COLUMNS), f"SELECT {batch.batch}, {names(SHOWN[:-1])}, {rest} FROM ({new}) AS n"
    )
    lines = f"SELECT count(DISTINCT line) FROM {table} WHERE batch = {batch.batch} AND severity = 'warning'"
    session.ledger.change(batch, warnings=engine.value(lines))


def listed(session: Session, batch: Batch, as_of: int | None = None) -> str:
    """A local table of the batch's bad lines: now, or just after the given load."""
    still = "released_by IS NULL" + (f" OR released_by > {as_of}" if as_of else "")
    return session.engine.fetch(
        "listed",
        f"""SELECT DISTINCT line FROM {session.ledger.table("errors")}
        WHERE batch = {batch.batch} AND severity = 'error' AND ({still})""",
    )


def release(session: Session, batch: Batch, staged: Staged, load: Load) -> None:
    engine, table = session.engine, session.ledger.table("errors")
    bad = engine.receive("faults", f"SELECT line FROM {staged.faults} WHERE severity = 'error'")
    freed = engine.work(
        "freed",
        f"""SELECT DISTINCT batch, line, severity, {load.load} AS released_by FROM {table} AS e
        WHERE batch = {batch.batch} AND severity = 'error' AND released_by IS NULL
        AND NOT EXISTS (SELECT 1 FROM {bad} AS b WHERE b.line = e.line)""",
    )
    engine.update(table, freed, ["batch", "line", "severity"], ["released_by"])


def settle(session: Session, batch: Batch, staged: Staged) -> int:
    """Where a source cannot resend, bad rows wait until their key comes again. Counts this batch's."""
    engine, ledger, table = session.engine, session.ledger, session.ledger.table("errors")
    waiting = ledger.batches(f"pending > 0 AND batch < {batch.batch}", source=batch.source, status="loaded")
    if not waiting and not staged.bad:
        return 0
    again = engine.receive(
        "again",
        f"""SELECT hash_key, max(line) AS line FROM (
            SELECT hash_key, _line AS line FROM {staged.rows}
            UNION ALL SELECT hash_key, 0 FROM {staged.faults} WHERE severity = 'error'
        ) GROUP BY hash_key""",
    )
    among = f"batch IN ({', '.join(str(b.batch) for b in [*waiting, batch])})"
    superseded = engine.work(
        "superseded",
        f"""SELECT DISTINCT e.batch, e.line, e.hash_key, TRUE AS settled
        FROM (SELECT * FROM {table} WHERE {among} AND {_WAITING}) AS e JOIN {again} AS a
            ON a.hash_key = e.hash_key
        WHERE e.batch < {batch.batch} OR e.line < a.line""",
    )
    if session.project.sources[batch.source].is_debezium:
        superseded = _earlier_in_log(session, superseded, [*waiting, batch], staged)
    engine.update(table, superseded, ["batch", "line"], ["settled"])
    left = dict(
        engine.rows(
            f"SELECT batch, count(DISTINCT line) FROM {table} WHERE {among} AND {_WAITING} GROUP BY batch"
        )
    )
    for earlier in waiting:
        ledger.change(earlier, pending=left.get(earlier.batch, 0))
    return int(left.get(batch.batch, 0))


def _earlier_in_log(session: Session, superseded: str, batches: list[Batch], staged: Staged) -> str:
    """Events come in any order, so the one that came later may be the older."""
    engine = session.engine
    places = [
        f"SELECT {b.batch} AS batch, _line AS line, _sequence FROM {session.raw(b).scan(engine.local)}"
        for b in batches
        if b.raw and b.rows
    ]
    if not places:
        return superseded
    return engine.receive(
        "earlier_in_log",
        f"""SELECT DISTINCT s.batch, s.line, s.settled
        FROM {engine.fetch("maybe_settled", f"SELECT * FROM {superseded}")} AS s
        LEFT JOIN ({union(places)}) AS p USING (batch, line)
        JOIN {staged.rows} AS r ON r.hash_key = s.hash_key
        WHERE r._sequence >= coalesce(CAST(p._sequence AS BIGINT), 0)""",
    )


def set_aside(session: Session, batch: Batch) -> Batch:
    session.engine.execute(
        f"UPDATE {session.ledger.table('errors')} SET settled = TRUE WHERE batch = {batch.batch}"
    )
    return session.ledger.change(batch, pending=0)
