"""The table of a batch's typed rows, each with its hash key, inscription time and deletion flag."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import (
    AT,
    BY_PATH,
    DELETED,
    EMPTY_LIST,
    ERASED,
    LIST,
    NO_RECORD,
    PROBLEM,
    ROW_ID,
    SEQUENCE,
    TEXT,
)
from entrepot.project import Source
from entrepot.sql import names, quote, text
from entrepot.staging.checks import RowCheck
from entrepot.staging.fields import NULL_TEXT, Field
from entrepot.staging.headers import Matching
from entrepot.staging.keys import hash_key
from entrepot.staging.numbers import Origin
from entrepot.staging.parsers import NO, YES, is_one_of, text_of
from entrepot.staging.raw import DELIVERED_AT, LINE
from entrepot.staging.row_ids import RowIdTyper
from entrepot.staging.staged import StagingJob
from entrepot.staging.traits import rules_out
from entrepot.staging.typed import RowTyper

TYPED = "staged_typed"
ROWS = "staged_rows"  # a view of the typed rows, with the columns that are the same in every row
UNTIMED = "_untimed"  # in a batch that can have deletions: the row has no inscription time of its own
IS_LEFT_OUT = f"starts_with({PROBLEM}, {text(NO_RECORD)})"
_READ_ELSEWHERE = (BY_PATH, LIST, EMPTY_LIST, ROW_ID)  # the marks that typed rows do not carry
HEADER_CELLS = 8  # a row repeats the header if this many of its first cells match it
HEADER_PADDING = '\ufeff "'
_FIRST_ROWS = 10_000
_KEYS_AT_ONCE = 8_000_000  # so that memory does not grow with a batch


class Counts(NamedTuple):
    """The numbers of typed rows, of their keys, and of the rows that fail some check."""

    rows: int
    keys: int  # a lower bound on the number of distinct keys
    flagged: int
    is_stored: bool = True  # false if there is no `TYPED`


def build_typer(
    local: DuckDBPyConnection,
    job: StagingJob,
    fields: Sequence[Field],
    matching: Matching,
    skipped: str | None = None,
) -> RowTyper:
    """Return the `RowTyper` for these fields of a batch. `skipped` is a table of `_line`s to leave out."""
    raw = job.raw
    rows = f"(FROM {raw.scan(local)} ANTI JOIN {skipped} USING ({LINE}))" if skipped else raw.scan(local)
    if raw.left_out:
        rows = f"(SELECT * FROM {rows} WHERE {IS_LEFT_OUT} IS NOT TRUE)"
    if job.source.files and (is_header := _build_header_test(job, matching)):
        rows = f"(SELECT * FROM {rows} WHERE NOT {is_header})"  # concatenated files repeat their header
    kept = [LINE, *(mark for mark in raw.marks if mark not in (AT, SEQUENCE, DELETED, *_READ_ELSEWHERE))]
    well_formed = f"{PROBLEM} IS NULL" if PROBLEM in raw.marks else "true"
    origin: Origin = "continental" if raw.about.get("delimiter") == ";" else "unknown"
    origin = origin if job.source.files else "program"
    if not any(field.column.row_id for field in fields):
        return RowTyper(local, rows, fields, kept, well_formed, origin)
    inputs = [  # a date in the file's name differs between downloads, and {part} is in the key
        field
        for field in fields
        if field.name in job.source.row_id_inputs and (field.name in matching.found or field.raw == NULL_TEXT)
    ]
    return RowIdTyper(local, rows, fields, kept, well_formed, origin, inputs)


def _build_header_test(job: StagingJob, matching: Matching) -> str | None:
    """Return SQL that is true in a row that repeats the header, or None if no row can."""
    raw = job.raw
    headers = [(name, raw.header[name].strip()) for name in matching.found.values()]
    headers = [(name, header) for name, header in headers if header][:HEADER_CELLS]
    if not headers or any(rules_out(raw.traits.get(name, ()), header) for name, header in headers):
        return None
    same = " AND ".join(f"trim({quote(n)}, {text(HEADER_PADDING)}) = {text(header)}" for n, header in headers)
    prefilter = f"contains({quote(headers[0][0])}, {text(headers[0][1])})"
    return f"CASE WHEN {prefilter} THEN ({same}) IS TRUE ELSE false END"


def preserve_staged_rows(local: DuckDBPyConnection, source: Source, at: datetime) -> str:
    """Rename the table of the last staged rows, so that staging the next batch does not replace it.

    Return a query for those rows. `at` is their delivery time.
    """
    table = quote(f"aside_{source.name}")
    local.execute(f"DROP TABLE IF EXISTS temp.{table}; ALTER TABLE {TYPED} RENAME TO {table}")
    present, defaults = local.sql(f"FROM {table}").columns, _defaults(at)
    time, erased = (mark if mark in present else defaults[mark] for mark in (AT, ERASED))
    shown = names(dict.fromkeys([*source.stored_columns, "rowid"]))
    return f"SELECT {shown}, {time} AS inscribed_at, {erased} AS {ERASED} FROM {table}"


def release_staged_rows(local: DuckDBPyConnection) -> None:
    """Drop the last staged rows. The outputs need the memory, and would otherwise make DuckDB spill them."""
    local.execute(f"DROP TABLE IF EXISTS temp.{TYPED}")


def _defaults(at: datetime) -> dict[str, str]:
    """Return SQL for the value of each mark in a batch that does not have it."""
    return {
        AT: f"TIMESTAMPTZ {text(at.isoformat())}",
        SEQUENCE: "CAST(0 AS BIGINT)",
        DELETED: "false",
        ERASED: NULL_TEXT,
    }


def is_deletion_sql(job: StagingJob, fields: Sequence[Field]) -> str | None:
    """Return SQL that is true if a row of `RowTyper.select` is a deletion, or None if no row can be one."""
    if all(field.alias != DELETED for field in fields):
        return None
    declared = job.source.deleted.values if job.source.deleted and DELETED not in job.raw.marks else ()
    if not (marks := [mark.lower() for mark in declared]):
        return f"coalesce({DELETED} <> '' AND NOT {is_one_of(DELETED, NO)}, false)"
    marks += [*(YES.split() if "true" in marks else ()), *(NO.split() if "false" in marks else ())]
    return f"coalesce(list_contains([{', '.join(map(text, marks))}], lower({DELETED})), false)"


def key_hash(job: StagingJob) -> str:
    """Return SQL for a typed row's hash key."""
    key = job.source.key_columns
    return hash_key([quote(name) for name in key], [job.source.columns[name].type for name in key])


def row_hash_sql(columns: Sequence[str], delivered_at: str) -> str:
    """Return SQL for a hash of a staged row's time, control values and `columns`. `delivered_at` is SQL."""
    return f"hash(nullif(inscribed_at, {delivered_at}), {names(['_sequence', '_deleted', *columns])})"


def type_rows(job: StagingJob, typing: RowTyper, checks: Sequence[RowCheck]) -> Counts:
    """Create the table and the view of typed rows, flag the rows that fail a check, and return the counts.

    A batch that is read only once is first checked in its raw file. If no row fails, it gets only the view.
    """
    deleted, defaults = is_deletion_sql(job, typing.fields), _defaults(job.at)
    if DELIVERED_AT in job.raw.marks:
        defaults[AT] = DELIVERED_AT

    def value(field: Field) -> str:
        if deleted and field.alias == DELETED:
            return deleted
        if field.alias in defaults:  # an invalid value stays null and gets no default
            use_default = f"{text_of(field)} IS NULL AND {(deleted or 'false') if field.needed else 'true'}"
            return f"CASE WHEN {use_default} THEN {defaults[field.alias]} ELSE {field.value} END"
        return (
            f"CASE WHEN NOT {deleted} THEN {field.value} END" if deleted and not field.needed else field.value
        )

    values = ", ".join(f"{value(field)} AS {field.value}" for field in typing.fields)
    present = {*(field.alias for field in typing.fields), *job.raw.marks}
    if deleted:  # `deletions.place_untimed_deletions` may move them
        time = next((field for field in typing.fields if field.alias == AT), None)
        values += (
            f", {text_of(time)} IS NULL AS {UNTIMED}"
            if time
            else f", {defaults[AT]} AS {AT}, true AS {UNTIMED}"
        )
        present.add(AT)
    at, sequence, is_deleted, erased = (mark if mark in present else sql for mark, sql in defaults.items())
    other_marks = [mark for mark in job.raw.marks if mark not in (*defaults, PROBLEM, TEXT, *_READ_ELSEWHERE)]
    typed = f"""
        SELECT {key_hash(job)} AS hash_key, {names(name for name in typing.kept if name != TEXT)}, {values},
            ({" OR ".join(f"({check.fails})" for check in checks) or "false"}) IS TRUE AS _faulty
        FROM ({typing.select()})"""
    local, counts = typing.local, None
    if job.is_read_once and typing.is_quick and _may_stay_unstored(job, typing.fields):
        release_staged_rows(local)
        counts = _count_if_valid(local, f"({typed})", job)
    if not counts:
        local.execute(f"CREATE OR REPLACE TEMP TABLE {TYPED} AS {typed}")
        counts = _count(local, TYPED, "hash(hash_key)")
    local.execute(f"""
        CREATE OR REPLACE TEMP VIEW {ROWS} AS
        SELECT hash_key, {at} AS inscribed_at, {sequence} AS _sequence, {LINE}, {is_deleted} AS _deleted,
            {erased} AS _erased, {names([*job.source.stored_columns, *other_marks])}
        FROM {TYPED if counts.is_stored else f"({typed})"}""")
    return counts


def _may_stay_unstored(job: StagingJob, fields: Sequence[Field]) -> bool:
    """True for a batch of plain rows, of which no later check can remove or alter one."""
    compares_rows = job.source.unique_sets or job.parents or job.known_errors or job.lines_to_check
    is_plain = {*job.raw.marks} <= {ERASED} and all(field.alias != DELETED for field in fields)
    return is_plain and not (compares_rows or job.is_partial)


def _count_if_valid(local: DuckDBPyConnection, typed: str, job: StagingJob) -> Counts | None:
    """Return the counts of a batch with no faulty row and no key twice, reading only what checks need."""
    first_rows = f"SELECT _faulty FROM {typed} LIMIT {_FIRST_ROWS}"
    if local.execute(f"FROM ({first_rows}) WHERE _faulty LIMIT 1").fetchall():  # most faults show early
        return None
    hashed = f"SELECT hash({names(job.source.key_columns)}) AS _key, _faulty FROM {typed}"
    local.execute(f"CREATE OR REPLACE TEMP TABLE staged_keys AS {hashed}")
    counts = _count(local, "staged_keys", "_key")
    local.execute("DROP TABLE staged_keys")
    return None if counts.flagged or counts.keys < counts.rows else counts._replace(is_stored=False)


def _count(local: DuckDBPyConnection, table: str, short_hash: str) -> Counts:
    """Count a table's rows, and its keys by their 64-bit hashes. NumPy sorts faster than DuckDB groups."""
    rows, flagged = local.execute(f"SELECT count(*), count(*) FILTER (_faulty) FROM {table}").fetchall()[0]
    keys, shares = 0, -(-rows // _KEYS_AT_ONCE)
    for share in range(shares):
        where = f"WHERE _short % {shares} = {share}" if shares > 1 else ""
        hashes = local.sql(f"SELECT {short_hash} AS _short FROM {table} {where}").fetchnumpy()["_short"]
        hashes.sort()
        keys += len(hashes) - int(np.count_nonzero(hashes[1:] == hashes[:-1]))
    return Counts(rows, keys, flagged)
