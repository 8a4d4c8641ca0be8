"""Loading batches of a change log again, when what came before them has changed.

A late or released event, or an undo, can alter the values that later events carry over, and the times at
which they are inscribed. Each batch that it alters is loaded anew, by a load that withdraws its earlier one.
"""

from entrepot.extract.delivery import UNSENT
from entrepot.flow.intake import faults
from entrepot.flow.intake.judging import compare
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Load
from entrepot.sql import differ, equal, names, union
from entrepot.staging.stage import stage
from entrepot.staging.staged import Staging
from entrepot.vault.comparison import Comparison
from entrepot.vault.layout import satellites
from entrepot.vault.loading import Loader
from entrepot.vault.statements import INSTANT, Statements
from entrepot.vault.timeline import standing_rows


def rework(session: Session, number: int) -> None:
    """Call it in the transaction that has loaded or undone a batch. It stages other batches."""
    ledger = session.ledger
    cause = ledger.loads(batch=number)[-1]
    source = session.project.sources[cause.source]
    if not source.is_debezium and not ledger.loads(f"batch > {number}", source=source.name, stands=True):
        return  # a database's own log is received in order
    statements = Statements(session.engine.dialect, source, "")
    due = _followers(session, statements, cause)
    while due:
        due.remove(number := min(due))
        if load := _reload(session, statements, ledger.batch(number)):
            due |= _followers(session, statements, load)


def _followers(session: Session, statements: Statements, cause: Load) -> set[int]:
    """The batches with statements that may depend on those of a load."""
    engine, literal = session.engine, session.ledger.literal
    if cause.covers:
        at, place = literal(cause.covers), session.ledger.batch(cause.batch or 0).stamp
        after = f"_sequence > {int(place)}" if place else f"inscribed_at > {at}"
        select = f"""
            SELECT _load, CASE WHEN {after} AND inscribed_at > {at} THEN 0 ELSE 1 END AS _misplaced
            FROM ({statements.noted(f"({after} OR inscribed_at >= {at})")}) AS n"""
    else:
        own = engine.work("cause", statements.noted(f"_load = {cause.load}"))
        others = statements.noted(f"_load <> {cause.load} AND hash_key IN (SELECT hash_key FROM {own})")
        later = engine.work(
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
            select += f" UNION ALL SELECT _load, 0 FROM ({statements.noted(f'_sequence IN ({places})')}) AS n"
    found = engine.rows(f"""
        SELECT l.batch, max(f._misplaced) FROM ({select}) AS f
        JOIN {statements.loads} AS l ON l."load" = f._load
        WHERE l.stands AND l.covers IS NULL AND l."load" <> {cause.load} GROUP BY l.batch""")
    batches = ((session.ledger.batch(number), misplaced) for number, misplaced in found)
    return {b.batch for b, misplaced in batches if b.raw and (misplaced or UNSENT in session.raw(b).marks)}


def _reload(session: Session, statements: Statements, batch: Batch) -> Load | None:
    """The same rows as stand, with the same ones quarantined. None if they come out as they are."""
    ledger, source = session.ledger, statements.source
    listed = faults.listed(session, batch)
    job = Staging(
        source, session.raw(batch), batch.delivered_at, batch.kind, batch.part, suspects=listed, checked=False
    )
    staged = stage(session.engine.local, job)
    if (
        staged.refusal
        or staged.bad > session.engine.local.sql(f"SELECT count(*) FROM {listed}").fetchall()[0][0]
    ):
        return None  # today's definition would lose rows that are loaded
    standing = ledger.loads(batch=batch.batch, stands=True)[0]
    load = ledger.next_load(
        session.workspace.now(),
        source.name,
        batch=batch.batch,
        withdraws=standing.load,
        definition=source.fingerprint,
    )
    comparison = compare(session, batch, staged, load)
    if not session.engine.rows(f"{_differences(statements, comparison, batch)} LIMIT 1"):
        return None
    Loader(ledger, session.project, comparison.load).write(comparison)
    return comparison.load


def _differences(statements: Statements, comparison: Comparison, batch: Batch) -> str:
    """The rows that have moved in time, or that differ from what the satellites say at their instants."""
    rows, withdrawn = comparison.claims.rows, comparison.load.withdraws
    in_time = "PARTITION BY hash_key ORDER BY inscribed_at, _sequence"
    selects = [
        f"""SELECT 1 AS _found FROM {rows} AS c WHERE NOT EXISTS (
            SELECT 1 FROM ({statements.noted(f"_load = {withdrawn}")}) AS n WHERE {equal(INSTANT, "n", "c")}
        )"""
    ]
    later = f'SELECT "load" FROM {statements.loads} AS l WHERE stands AND batch > {batch.batch}'
    overruling = statements.noted(f"hash_key IN (SELECT hash_key FROM {rows}) AND _load IN ({later})")
    for satellite in satellites(statements.source):
        values = list(satellite.values)
        standing = standing_rows(f"{statements.rows(satellite, rows)} AS s", ["hash_key"], values)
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
            AND NOT EXISTS (SELECT 1 FROM ({overruling}) AS o WHERE {equal(INSTANT, "o", "c")})""")
    return f"SELECT * FROM ({union(selects)}) AS differences"
