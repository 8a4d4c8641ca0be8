"""The entry point for typing and checking a raw batch.

A valid batch in plain formats takes one scan. A batch is read again only if some rows fail.
"""

from collections.abc import Sequence
from dataclasses import replace

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import AT, DELETED, EMPTY_LIST, ERASED, LAST_MEMBER_ERASED, SEQUENCE, UNSENT
from entrepot.ledger.loads import RULES
from entrepot.sql import names, quote, text
from entrepot.staging.batch_checks import finalize_rows, run_batch_checks
from entrepot.staging.deletions import UNTIMED_DELETIONS, place_untimed_deletions
from entrepot.staging.fields import NULL_TEXT, Field, resolve_fields
from entrepot.staging.headers import Matching
from entrepot.staging.lists import EMPTY_LISTS, define_lists, select_empty_list_lines, select_empty_lists
from entrepot.staging.partial_updates import check_partial_updates, mark_left_out
from entrepot.staging.raw import LINE
from entrepot.staging.row_errors import collect_row_errors, row_checks
from entrepot.staging.rows import ROWS, build_typer, type_rows
from entrepot.staging.staged import Staged, StagingJob
from entrepot.staging.typed import RowTyper
from entrepot.words import count

_SAMPLE = 4096  # rows sampled from a large batch, to avoid typing all of it with the wrong parser
_MAX_MESSAGES = 5


def stage(local: DuckDBPyConnection, job: StagingJob) -> Staged:
    """Type and check a raw batch in the embedded DuckDB. Return its good rows, row errors and counts."""
    fields, matching = resolve_fields(job)
    missing = find_missing_columns(job, matching)
    may_all_be_deletions = (
        job.raw.rows > 0
        and any(field.alias == DELETED and field.raw != NULL_TEXT for field in fields)
        and missing.keys().isdisjoint(job.source.key_columns)
    )
    if matching.ambiguous or (missing and not may_all_be_deletions):
        return Staged(refusal=_join_messages([*matching.ambiguous, *missing.values()]), notes=matching.notes)

    unsent = {}
    if job.is_partial:
        if refusal := check_partial_updates(local, job, matching):
            return Staged(refusal=refusal)
        job, unsent = mark_left_out(job, fields, matching), {name: name for name in job.source.value_columns}
    elif UNSENT in job.raw.marks:
        unsent = {c: job.raw.header[n] for c, n in matching.found.items() if c in job.source.value_columns}
    empty_lists = _find_empty_lists(local, job, fields)
    typing = build_typer(local, job, fields, matching, skipped=empty_lists)
    if job.raw.rows > 4 * _SAMPLE or job.source.effective_formats().keys() & {"decimal_mark", "date_order"}:
        typing.detect_formats(_SAMPLE)
    checks = list(row_checks(job, fields))
    counts = type_rows(job, typing, checks)
    if counts.flagged and typing.detect_formats():
        counts = type_rows(job, typing, checks)
    if missing and local.execute(f"SELECT 1 FROM {ROWS} WHERE NOT _deleted LIMIT 1").fetchall():
        return Staged(refusal=_join_messages(list(missing.values())), notes=matching.notes)

    aliases = {field.alias for field in fields}
    has_deletions = DELETED in aliases and job.rules >= RULES and job.source.files and not job.source.is_log
    if has_deletions and counts.keys < counts.rows:
        place_untimed_deletions(local, has_sequence=SEQUENCE in aliases)
    collect_row_errors(job, typing, checks if counts.flagged else [])
    errors, warnings = run_batch_checks(local, job, fields, counts.rows)
    untimed = UNTIMED_DELETIONS if has_deletions and AT in aliases else None
    staged = replace(finalize_rows(local, job, fields, counts), unsent=unsent, untimed_deletions=untimed)
    refusal = _join_messages([*typing.refusals, *errors]) or None
    return replace(
        staged, refusal=refusal, notes=list_notes(job, matching, warnings), empty_lists=empty_lists
    )


def list_notes(job: StagingJob, matching: Matching, warnings: Sequence[str]) -> tuple[str, ...]:
    """Return `Staged.notes` of a batch whose rows were typed."""
    notes = (*matching.notes, *warnings)
    if job.raw.left_out:
        notes += (f"Left out as no record, such as a total or a note: {count(job.raw.left_out, 'row')}.",)
    return notes


def typed_rows(local: DuckDBPyConnection, job: StagingJob, columns: Sequence[str]) -> str:
    """Return a query for `_line` and some stored columns of every row, including the bad rows.

    A value that cannot be parsed is null.
    """
    typing = build_column_typer(local, job, columns)
    typing.detect_formats()
    return f"SELECT {names([LINE, *columns])} FROM ({typing.select()})"


def build_column_typer(local: DuckDBPyConnection, job: StagingJob, columns: Sequence[str]) -> RowTyper:
    """Return a `RowTyper` with only the fields that these columns need."""
    fields, matching = resolve_fields(job)
    if job.source.row_id_column not in columns:
        fields = [field for field in fields if field.alias in columns]
    return build_typer(local, job, fields, matching)


def _find_empty_lists(local: DuckDBPyConnection, job: StagingJob, fields: list[Field]) -> str | None:
    """Return a table of the rows that only say that a parent has no member, if there are any.

    They are not typed or checked as rows. One whose parent cannot be read is left among the rows, and is bad.
    """
    lines = select_empty_list_lines(local, job, fields)
    if not lines or not local.execute(f"{lines} LIMIT 1").fetchall():
        return None
    controls = [field.alias for field in fields if field.alias in (AT, SEQUENCE)]
    typed = typed_rows(local, job, [*job.source.link_columns, *controls])
    select = select_empty_lists(job, fields, typed, lines)
    definition = define_lists(local, job.source, job.raw)
    readable = "".join(
        f" AND {quote(column)} NOT NULL" for column in (definition["parent"] if definition else ())
    )
    by_erasure = {ERASED: "NOT NULL", EMPTY_LIST: f"= {text(LAST_MEMBER_ERASED)}"}
    erased = "".join(
        f" OR {LINE} IN (SELECT {LINE} FROM {job.raw.scan(local)} WHERE {mark} {test})"
        for mark, test in by_erasure.items()
        if mark in job.raw.marks
    )
    local.execute(
        f"CREATE OR REPLACE TEMP TABLE {EMPTY_LISTS} AS FROM ({select}) WHERE (true{readable}){erased}"
    )
    return EMPTY_LISTS


def find_missing_columns(job: StagingJob, matching: Matching) -> dict[str, str]:
    """Return a message for each missing column that stops the batch from loading."""
    if not job.raw.header and not job.raw.rows:  # an empty list of records has no header
        return {}
    loaded = job.lines_to_check is not None or not job.checked  # it may predate newer columns
    return {
        name: message
        for name, message in matching.missing.items()
        if not loaded or name in (*job.source.key_columns, *job.source.row_id_inputs)
    }


def _join_messages(sentences: list[str]) -> str:
    distinct = list(dict.fromkeys(sentences))
    more = [f"And {len(distinct) - _MAX_MESSAGES} more of the kind."] if distinct[_MAX_MESSAGES:] else []
    return "\n".join(distinct[:_MAX_MESSAGES] + more)
