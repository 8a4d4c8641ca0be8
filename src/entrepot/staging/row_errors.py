"""The checks that apply to each row on its own, the table of all row errors, and its summary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import ERASED, PROBLEM, TEXT, UNSENT
from entrepot.project.checks import Severity
from entrepot.sql import quote, text
from entrepot.staging.checks import RowCheck, column_checks, custom_checks, year_range_check
from entrepot.staging.fields import NULL_TEXT, Field
from entrepot.staging.parsers import plain_parser, text_of
from entrepot.staging.raw import LINE
from entrepot.staging.rows import IS_LEFT_OUT, TYPED, is_deletion_sql, key_hash
from entrepot.staging.staged import StagingJob
from entrepot.staging.typed import RowTyper, problem_of, raw_of

ROW_ERRORS = "staged_faults"
_MAX_SUMMARY_KINDS = 3


def is_checked_sql(job: StagingJob) -> str:
    """Return SQL that is true in the rows to which checks apply. See `StagingJob.lines_to_check`."""
    return (
        f"{LINE} IN (SELECT line FROM {job.lines_to_check})"
        if job.lines_to_check
        else str(job.checked).lower()
    )


def was_delivered_sql(job: StagingJob, fields: Sequence[Field], columns: Sequence[str]) -> str:
    """Return SQL that is true where none of these columns was erased, or left out of a change."""
    raws = [field.raw for field in fields if field.name in columns]
    headers = [header for name, header in job.raw.header.items() if quote(name) in raws]
    absent = {ERASED: columns, UNSENT: columns if job.is_partial else headers}
    conditions = [
        f"contains({mark}, {text(f',{name},')}) IS NOT TRUE"
        for mark, listed in absent.items()
        for name in listed
        if mark in job.raw.marks
    ]
    return " AND ".join(conditions) or "true"


def row_checks(job: StagingJob, fields: Sequence[Field]) -> Iterator[RowCheck]:
    """Yield every check on a single row: malformed records, parsing, empty keys and declared checks.

    Those that the traits of the batch's columns show no row can fail are left out.
    """
    source, marks = job.source, job.raw.marks
    well_formed = [f"{PROBLEM} IS NULL"] if PROBLEM in marks else []
    not_deleted = [f"NOT {deleted}"] if (deleted := is_deletion_sql(job, fields)) else []

    def limit_to(check: RowCheck, *conditions: str) -> RowCheck:
        return replace(check, fails=" AND ".join([*well_formed, *conditions, f"({check.fails})"]))

    def declared(check: RowCheck, *conditions: str) -> RowCheck:
        return limit_to(
            check, *conditions, was_delivered_sql(job, fields, check.columns), is_checked_sql(job)
        )

    if well_formed:
        yield RowCheck([], f"{PROBLEM} NOT NULL", TEXT if TEXT in marks else NULL_TEXT, PROBLEM)
    for field in fields:
        stored = field.alias == field.name
        when = not_deleted if stored and not field.needed else []
        if not plain_parser(field).never_fails:
            unparsed = f"{text_of(field)} NOT NULL AND {field.value} IS NULL"
            yield limit_to(RowCheck([field.name], unparsed, raw_of(field), problem_of(field)), *when)
        if field.column.kind == "timestamp":
            yield limit_to(year_range_check(field), *when)
        if field.needed and not field.is_filled:
            empty = RowCheck([field.name], f"{text_of(field)} IS NULL", raw_of(field), "'is empty'")
            yield limit_to(empty, *([] if stored else not_deleted))
        if job.checked and (stored or field.name not in source.key_columns):
            yield from (declared(check, *when) for check in column_checks(field))
    if job.checked:
        yield from (declared(check, *not_deleted) for check in custom_checks(source, fields))


def collect_row_errors(job: StagingJob, typing: RowTyper, checks: Sequence[RowCheck]) -> None:
    """Recreate the table of row errors, with the rows left out and the failures of these checks."""
    typing.local.execute(
        f'CREATE OR REPLACE TEMP TABLE {ROW_ERRORS} (line BIGINT, "column" VARCHAR, value VARCHAR, '
        "problem VARCHAR, severity VARCHAR, hash_key UUID)"
    )
    if job.raw.left_out:
        typing.local.execute(f"INSERT INTO {ROW_ERRORS} {select_left_out(job.raw.scan(typing.local))}")
    if not checks:
        return
    found = ",\n".join(
        f"CASE WHEN {check.fails} THEN {{'column': {column_list_sql(check.columns)}, 'value': {check.value}, "
        f"'problem': {check.problem}, 'severity': '{check.severity}'}} END"
        for check in checks
    )
    rows = typing.select(f"{LINE} IN (SELECT {LINE} FROM {TYPED} WHERE _faulty)", problems=True)
    typing.local.execute(f"""
        INSERT INTO {ROW_ERRORS}
        SELECT {LINE}, f.column, replace(f.value, chr(0), '␀'), f.problem, f.severity, hash_key
        FROM (SELECT {LINE}, {key_hash(job)} AS hash_key, unnest([{found}]) AS f FROM ({rows}))
        WHERE f NOT NULL""")


def select_left_out(rows: str, *more: str) -> str:
    """Return a query with a warning for each raw row that is no record, and `more` of its columns."""
    rest = ", ".join(["CAST(NULL AS UUID) AS hash_key", *more])
    return f"""
        SELECT {LINE} AS line, {NULL_TEXT} AS "column", replace({TEXT}, chr(0), '␀') AS value,
            {PROBLEM} AS problem, 'warning' AS severity, {rest}
        FROM {rows} WHERE {IS_LEFT_OUT}"""


def column_list_sql(columns: Sequence[str]) -> str:
    """Return the SQL literal for a row error's `column`: the names joined by commas, or null."""
    return text(", ".join(columns)) if columns else NULL_TEXT


def summarize_errors(local: DuckDBPyConnection, severity: Severity) -> str:
    """Describe the most common kinds of row error, each with its first line and its count."""
    kinds = local.execute(f"""
        SELECT "column", arg_min(problem, line), min(line), count(*)
        FROM {ROW_ERRORS} WHERE severity = '{severity}'
        GROUP BY "column", regexp_replace(problem, '\\d+', '', 'g') ORDER BY 4 DESC, 3, 1, 2""").fetchall()
    sentences = []
    for column, problem, line, count in kinds[:_MAX_SUMMARY_KINDS]:
        more = f" and {count - 1:,} more" if count > 1 else ""
        sentences.append(f"Line {line}{more}: {f'{column} ' if column else ''}{problem.rstrip('.')}.")
    return " ".join([*sentences, *(["There are other faults."] if kinds[_MAX_SUMMARY_KINDS:] else [])])
