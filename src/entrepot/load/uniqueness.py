"""`unique` among all live rows: finding a batch's rows whose value another key has in the vault."""

from dataclasses import replace

from entrepot.ledger import Batch, Load
from entrepot.load.lists import get_list_parent
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import anti_join, equal, names, quote, text, union
from entrepot.staging.checks import display_value_sql
from entrepot.staging.row_errors import column_list_sql
from entrepot.staging.stage import stage
from entrepot.staging.staged import Staged, StagingJob
from entrepot.vault.layout import satellites
from entrepot.vault.statements import Statements
from entrepot.vault.timeline import Timeline

_ERRORS = "taken_values"


def stage_and_check(session: Session, batch: Batch, job: StagingJob, replaced: Load | None) -> Staged:
    """Stage a batch. A row whose unique value would be live under another key too gets a row error."""
    local, source = session.engine.local, job.source
    staged = stage(local, job)
    states_every_key = batch.kind == "snapshot" and not (source.keeps_absent_keys or source.has_parts)
    if (
        staged.refusal
        or not source.unique_sets
        or states_every_key
        or not session.ledger.last_load([source.name])
    ):
        return staged
    local.execute(f"CREATE OR REPLACE TEMP TABLE {_ERRORS} AS FROM {staged.row_errors} LIMIT 0")
    # A key whose row is bad keeps its old value, which another row of the batch may have counted on getting.
    while not staged.refusal and staged.good:
        errors = union(_select_errors(session, batch, source, staged, replaced))
        found = f"FROM ({errors}) EXCEPT FROM {_ERRORS}"
        checked = f"WHERE line IN (FROM {job.lines_to_check})" if job.lines_to_check else ""
        if not local.execute(f"INSERT INTO {_ERRORS} FROM ({found}) {checked}").fetchall()[0][0]:
            break
        staged = stage(local, replace(job, known_errors=_ERRORS))
    return staged


def _select_errors(
    session: Session, batch: Batch, source: Source, staged: Staged, replaced: Load | None
) -> list[str]:
    """Return a local SELECT of row errors for each set of unique columns."""
    engine, parent = session.engine, get_list_parent(session, source.name)
    columns = list(dict.fromkeys([*(c for unique, _ in source.unique_sets for c in unique), *parent]))
    last_rows = engine.upload(
        "last_rows",
        f"""SELECT hash_key, inscribed_at, _line, _deleted, {names(columns)} FROM {staged.rows}
        QUALIFY row_number() OVER (PARTITION BY hash_key ORDER BY inscribed_at DESC, _sequence DESC) = 1""",
    )
    statements = Statements(engine.dialect, source, batch.part or "")
    newest = engine.temp_table("newest_rows", _select_newest(session, batch, statements, last_rows, replaced))
    selects = []
    for number, (unique, severity) in enumerate(source.unique_sets):
        # Narrow the search to the keys that ever had one of the values in the first column.
        satellite = next(s for s in satellites(source) if unique[0] in s.columns)
        table, first = satellite.table(engine.dialect), quote(unique[0])
        engine.ensure_index(table, {unique[0]: satellite.columns[unique[0]]})
        keys = engine.temp_table(
            "holders", f"SELECT hash_key FROM {table} WHERE {first} IN (SELECT {first} FROM {newest})"
        )
        going = [f"SELECT hash_key FROM {newest}"]  # the keys that this batch changes or removes
        if replaced:
            going.append(
                f"SELECT hash_key FROM ({statements.select_recorded(f'_load = {replaced.load}')}) AS r"
            )
        if batch.kind == "snapshot" and satellite.by_part:
            going.append(f"SELECT hash_key FROM {statements.rows(satellite, keys)} AS s")
        live = Timeline(engine.dialect, session.project, keys).latest(source.name, columns)
        holders = anti_join(f"({live})", f"({union(going)})")
        if parent:  # the members of a list that comes again are either in it, or deleted
            holders = anti_join(f"({holders})", f"(SELECT {names(parent)} FROM {newest})", parent)
        lines = engine.download(
            f"taken_lines_{number}",
            f"SELECT n._line FROM {newest} AS n JOIN ({holders}) AS h ON {equal(unique, 'h', 'n')} "
            "WHERE NOT n._deleted",
        )
        problem = text("is not unique: another live row has it")
        value = display_value_sql(list(map(quote, unique)))
        selects.append(f"""
            SELECT _line AS line, {column_list_sql(unique)}, {value}, {problem}, '{severity}', hash_key
            FROM {staged.rows} WHERE _line IN (FROM {lines})""")
    return selects


def _select_newest(
    session: Session, batch: Batch, statements: Statements, rows: str, replaced: Load | None
) -> str:
    """Return a SELECT of those `rows` that will be their key's last statement. A late row may not be."""
    active = (
        f'SELECT * FROM {statements.loads} AS l WHERE stands AND "load" <> {replaced.load if replaced else 0}'
    )
    if batch.live:  # a read shows the source as it is now
        return f"SELECT * FROM {rows}"
    recorded = statements.select_recorded(f"hash_key IN (SELECT hash_key FROM {rows})", implied=True)
    overtaken = f"""
        SELECT r.hash_key FROM {rows} AS r JOIN ({recorded}) AS s ON s.hash_key = r.hash_key
        JOIN ({active}) AS l ON l."load" = s._load
        WHERE s.inscribed_at > r.inscribed_at
            OR (s.inscribed_at = r.inscribed_at
                AND l.precedence > {session.ledger.literal(batch.delivered_at)})"""
    select = anti_join(rows, f"({overtaken})")
    if last_snapshot := session.engine.value(f"SELECT max(covers) FROM ({active}) AS l"):
        select += f" AND kept.inscribed_at >= {session.ledger.literal(last_snapshot)}"
    return select
