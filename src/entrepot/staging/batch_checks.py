"""Checks that need all of a batch's rows: duplicates, conflicts, uniqueness, references and counts."""

from collections.abc import Iterator, Sequence

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import DELETED, PROBLEM, UNSENT
from entrepot.project.checks import Severity
from entrepot.sql import equal, names, quote, text
from entrepot.staging.checks import display_value_sql
from entrepot.staging.fields import Field
from entrepot.staging.row_errors import (
    ROW_ERRORS,
    column_list_sql,
    is_checked_sql,
    summarize_errors,
    was_delivered_sql,
)
from entrepot.staging.rows import ROWS, TYPED, Counts
from entrepot.staging.staged import Staged, StagingJob

_DUPLICATES = "staged_twins"
_KEY_AND_TIME = "hash_key, inscribed_at, _sequence"
_BAD_LINES = f"(SELECT line FROM {ROW_ERRORS} WHERE severity = 'error')"


def run_batch_checks(
    local: DuckDBPyConnection, job: StagingJob, fields: Sequence[Field], rows: int
) -> tuple[list[str], list[str]]:
    """Check `min_rows`, `max_rows` and `completeness`. Return the errors and the warnings."""
    if job.lines_to_check or not job.checked:
        return [], []
    counts = ", ".join(list_filled_counts(job, fields))
    filled = local.execute(f"SELECT {counts} FROM {ROWS}").fetchall()[0] if counts else []
    only_deletes = bool(DELETED in job.raw.marks and not job.source.is_log and rows)
    only_deletes = only_deletes and not local.execute(f"FROM {ROWS} WHERE NOT _deleted LIMIT 1").fetchall()
    return check_counts(job, rows, filled, only_deletes=only_deletes)


def list_filled_counts(job: StagingJob, fields: Sequence[Field]) -> list[str]:
    """Return an aggregate for each `completeness` setting: the rows with a value, and all that count."""
    checkable = {
        name: f"FILTER (NOT _deleted AND {was_delivered_sql(job, fields, [name])})"
        for name, column in job.source.stored_columns.items()
        if column.completeness
    }
    return [f"[count({quote(name)}) {rows}, count(*) {rows}]" for name, rows in checkable.items()]


def check_counts(
    job: StagingJob, rows: int, filled_counts: Sequence[Sequence[int]], *, only_deletes: bool = False
) -> tuple[list[str], list[str]]:
    """Return the errors and the warnings of `run_batch_checks`, given the result of `list_filled_counts`."""
    source, size = job.source, f"It has {rows:,} {'row' if rows == 1 else 'rows'}"
    messages: dict[Severity, list[str]] = {"error": [], "warning": []}
    # The row limits apply neither to a delta file between snapshots, nor to the keys that have vanished.
    if job.kind == source.delivery and not only_deletes:
        if source.min_rows is not None and rows + job.raw.about.get("erased", 0) < source.min_rows:
            messages[source.severity("min_rows")].append(f"{size}; min_rows asks for {source.min_rows:,}.")
        if source.max_rows is not None and rows > source.max_rows:
            messages[source.severity("max_rows")].append(f"{size}; max_rows allows {source.max_rows:,}.")
    wanted = [(name, column) for name, column in source.stored_columns.items() if column.completeness]
    for (name, column), (filled, total) in zip(wanted, filled_counts, strict=True):
        if filled < round((minimum := column.completeness or 0) * total, 6):
            messages[column.severity("completeness")].append(
                f"{name} has a value in {filled:,} of {total:,} rows; "
                f"its completeness must be {minimum * 100:g}%."
            )
    return messages["error"], messages["warning"]


def finalize_rows(
    local: DuckDBPyConnection, job: StagingJob, fields: Sequence[Field], counts: Counts
) -> Staged:
    """Add the row errors that involve other rows, delete bad and duplicate rows, and return the counts."""

    def scalar(query: str) -> int:
        return int(local.execute(query).fetchall()[0][0])

    selects = select_errors_across_rows(job, fields) if job.checked else _replay_errors(job)
    selects += [f"FROM {job.known_errors}"] if job.known_errors else []
    error_count = (
        counts.flagged
        + job.raw.left_out
        + sum(scalar(f"INSERT INTO {ROW_ERRORS} {select}") for select in selects)
    )
    unwanted = f"_line IN {_BAD_LINES}"
    if has_duplicate_keys := counts.keys < counts.rows:
        local.execute(f"CREATE OR REPLACE TEMP TABLE {_DUPLICATES} AS {_duplicates_query(job)}")
        error_count += scalar(f"INSERT INTO {ROW_ERRORS} {_conflict_errors(job)}")
        unwanted += f" OR _line IN (SELECT _line FROM {_DUPLICATES} WHERE NOT kept)"
    elif not error_count:
        return Staged(
            ROWS,
            ROW_ERRORS,
            good=counts.rows,
            repeated=job.raw.records - counts.rows,
            is_stored=counts.is_stored,
        )

    malformed = f"{PROBLEM} NOT NULL" if PROBLEM in job.raw.marks else "false"
    keyless, bad, warned = local.execute(f"""
        SELECT EXISTS (FROM {TYPED} WHERE hash_key IS NULL OR {malformed}),
            count(DISTINCT line) FILTER (severity = 'error'),
            count(DISTINCT line) FILTER (severity = 'warning')
        FROM {ROW_ERRORS}""").fetchall()[0]
    good = counts.rows - scalar(f"DELETE FROM {TYPED} WHERE {unwanted}")
    one_per_key = not has_duplicate_keys or scalar(f"SELECT count(DISTINCT hash_key) FROM {TYPED}") == good
    error_summary = summarize_errors(local, "error" if bad else "warning") if error_count else ""
    return Staged(
        ROWS, ROW_ERRORS, good, bad, job.raw.records - good - bad, warned, keyless, one_per_key, error_summary
    )


def select_errors_across_rows(job: StagingJob, fields: Sequence[Field]) -> list[str]:
    """Return the queries for the row errors of `unique` settings and of references."""
    return [*_uniqueness_errors(job, fields), *_orphan_errors(job, fields)]


def _select_errors(columns: Sequence[str], problem: str, rows: str, severity: Severity = "error") -> str:
    """Return a query that gives one row error for each of `rows`. `problem` is SQL."""
    value = display_value_sql([quote(name) for name in columns])
    return f"SELECT _line, {column_list_sql(columns)}, {value}, {problem}, '{severity}', hash_key FROM {rows}"


def _replay_errors(job: StagingJob) -> list[str]:
    """Return the query, if one is needed, that makes quarantined rows bad again in a replay."""
    rows = f"{ROWS} WHERE {is_checked_sql(job)} AND _line NOT IN {_BAD_LINES}"
    return (
        [_select_errors([], "'the row was set aside when its batch was loaded'", rows)]
        if job.lines_to_check
        else []
    )


def _checkable_sql(job: StagingJob, fields: Sequence[Field], columns: Sequence[str]) -> str:
    """Return SQL that is true in a row that is not a deletion and has a value in all these columns."""
    filled = " AND ".join(f"{quote(name)} NOT NULL" for name in columns)
    return f"NOT _deleted AND {filled} AND {was_delivered_sql(job, fields, columns)}"


def _uniqueness_errors(job: StagingJob, fields: Sequence[Field]) -> Iterator[str]:
    """Yield, for each `unique` setting, a query for the rows that share their value with another key."""
    for columns, severity in job.source.unique_sets:
        checkable = _checkable_sql(job, fields, columns)
        rows = f"""{ROWS} JOIN (
            SELECT {names(columns)}, min(_line) AS _first, max(_line) AS _last FROM {ROWS} WHERE {checkable}
            GROUP BY ALL HAVING min(hash_key) < max(hash_key)
        ) USING ({names(columns)}) WHERE {checkable} AND {is_checked_sql(job)}"""
        yield _select_errors(
            columns, "'is not unique: see line ' || if(_line = _first, _last, _first)", rows, severity
        )


def _orphan_errors(job: StagingJob, fields: Sequence[Field]) -> Iterator[str]:
    """Yield, for each checked reference, a query for the rows whose parent key is unknown."""
    source = job.source
    for name, table in job.parents.items():
        link = source.references.get(name)
        columns, target = (link.columns, link.to) if link else ((name,), source.columns[name].references)
        known = f"SELECT * FROM {table}"
        if target in (source.name, source.entity):  # a parent may come in the same delivery
            own = names(source.key_columns[: len(columns)])
            known += f" UNION ALL SELECT {own} FROM {ROWS} WHERE NOT _deleted AND _line NOT IN {_BAD_LINES}"
        rows = (
            f"{ROWS} ANTI JOIN ({known}) AS parent({names(columns)}) ON {equal(columns, ROWS, 'parent')} "
            f"WHERE {_checkable_sql(job, fields, columns)} AND {is_checked_sql(job)}"
        )
        yield _select_errors(columns, text(f"is not a key of {target}"), rows)


def _duplicates_query(job: StagingJob) -> str:
    """Return a query for the rows that share their key and inscription time with another row.

    `kept` is true for the one row to keep. `rival` is the line of a row with different values, if there is
    one. A row with an error never counts as equal to a good row.

    A row that is already loaded is kept and has no rival, except in a replay, where a changed key or a new
    column can make loaded rows conflict.
    """
    values = names([*job.source.stored_columns, *([UNSENT] if job.is_partial else [])], ROWS)
    return f"""
        WITH crowded AS (SELECT hash(hash_key) AS _short FROM {ROWS} GROUP BY 1 HAVING count(*) > 1),
        twins AS (
            SELECT {_KEY_AND_TIME}, _line, _line IN {_BAD_LINES} AS bad, {is_checked_sql(job)} AS suspect,
                md5_number(to_json(row(_line IN {_BAD_LINES}, _deleted, {values}))) AS version
            FROM {ROWS} SEMI JOIN crowded ON hash(hash_key) = _short
        ),
        sides AS (
            SELECT {_KEY_AND_TIME}, min((version, _line)) AS lowest, max((version, -_line)) AS highest,
                min((suspect, _line)) FILTER (NOT bad) AS first
            FROM twins GROUP BY ALL HAVING count(*) > 1
        )
        SELECT _line, _line = first[2] AS kept,
            CASE WHEN bad OR (NOT suspect AND {job.checked}) THEN NULL
                WHEN version <> lowest[1] THEN lowest[2]
                WHEN version <> highest[1] THEN -highest[2] END AS rival
        FROM twins JOIN sides USING ({_KEY_AND_TIME})"""


def _conflict_errors(job: StagingJob) -> str:
    """Return a query for the rows that have the same key and time as another row, but other values."""
    timed = " and time" if job.kind != "snapshot" and (job.source.inscribed_at or job.source.is_log) else ""
    rows = (
        f"{ROWS} JOIN (SELECT _line, rival AS _rival FROM {_DUPLICATES} WHERE rival NOT NULL) USING (_line)"
    )
    problem = f"'has the same key{timed} as line ' || _rival || ', but other values'"
    return _select_errors(job.source.key_columns, problem, rows)
