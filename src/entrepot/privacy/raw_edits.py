"""Finds people in raw batches, and rewrites the batches without them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import AT, EMPTY_LIST, ERASED, PROBLEM, ROW_ID, TEXT, Rows
from entrepot.privacy.mentions import GetTraces, find_mentioning_lines, is_mentioned, is_named_after_person
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search, stand_in_name
from entrepot.project import Source
from entrepot.sql import quote, text
from entrepot.staging.fields import NULL_TEXT
from entrepot.staging.groups import typed_rows_together
from entrepot.staging.lists import define_lists, select_empty_list_lines
from entrepot.staging.raw import DELIVERED_AT, LINE, RawFile, write_raw
from entrepot.staging.rows import build_typer
from entrepot.staging.stage import typed_rows
from entrepot.staging.staged import StagingJob

_SMALL_BATCH = 100_000  # rows; in a larger batch, no one person is the only evidence of a column's format
_BLANKED_MESSAGE = "could not be read, and was emptied because it named an erased person"


@dataclass(frozen=True)
class RawEdits:
    """What an erasure changes in one raw file. It is false if nothing changes."""

    file: RawBatchFile
    matches: str | None  # its rows among `Losses.matches`, each with its `_line`
    # A local table with a row for each `_line` to edit: `_gone` (remove it), `_blank` (empty all its values),
    # `_stripped` (empty its undeclared columns), `_empty_list` (its new mark), and what `matches` has for it.
    table: str
    removed: int
    emptied: int
    erase_header: bool  # a row of values was taken for the header, and mentions a sought person
    new_name: str | None  # the delivery's new name, if the old one has a sought key in it

    def __bool__(self) -> bool:
        return bool(self.removed or self.emptied or self.erase_header)


def plan_edits(
    search: Search, file: RawBatchFile, matches: str | None, get_traces: GetTraces, own_lists: str | None
) -> RawEdits | None:
    """Return the edits that remove the sought people from a raw file, or None if there is nothing to check.

    Rows that cannot be matched by key are searched as text. `own_lists` selects further lines to remove.
    """
    scan, unknown_columns, selects = file.raw.scan(search.local), _has_unknown_columns(search, file), []
    # Rows that were matched by key.
    if matches and file.source:
        stand_ins = [
            f", CAST({s} AS VARCHAR) AS {s}"
            for s in map(stand_in_name, search.list_stand_in_columns(file.source))
        ]
        selects.append(f"""
            SELECT {LINE}, _gone, _stripped, _lost, _marked{"".join(stand_ins)} FROM {matches}
            WHERE _changed OR (_stripped AND {LINE} IN ({select_lines_with_undeclared(search, file)}))""")
    # Unreadable rows that mention the people.
    if suspects := unreadable_rows_sql(search, file):
        selects.append(
            f"SELECT {LINE}, true AS _blank FROM {find_mentioning_lines(search, file, suspects, get_traces)}"
        )
    # Rows that have one of their traces in an undeclared column.
    if file.undeclared and not unknown_columns and (traces := get_traces()):
        selects.append(f"SELECT {LINE} FROM {scan} WHERE {_has_trace_sql(file.undeclared, traces)}")
    # Rows that have one of their traces under the wrong header.
    if _may_be_shifted(search, file) and not unknown_columns and (traces := get_traces()):
        misplaced = _has_trace_sql(list(file.matching.found.values()), traces)
        unmatched = f"AND {LINE} NOT IN (SELECT {LINE} FROM {matches})" if matches else ""
        selects.append(f"SELECT {LINE}, true AS _blank FROM {scan} WHERE ({misplaced}) {unmatched}")
    if own_lists:
        selects.append(f"SELECT {LINE}, true AS _gone FROM ({own_lists})")
    if not selects:
        return None
    empty = f"""
        SELECT 0 AS {LINE}, false AS _gone, false AS _blank, false AS _stripped, [''] AS _lost, '' AS _marked,
            '' AS _empty_list
        WHERE false"""
    # A line that was found in several ways gets the strongest edit.
    table = search.temp_table(f"""
        SELECT * REPLACE (bool_or(_stripped IS NOT FALSE) OVER (PARTITION BY {LINE}) AS _stripped)
        FROM ({" UNION ALL BY NAME ".join(f"({select})" for select in [empty, *selects])})
        QUALIFY row_number() OVER (
            PARTITION BY {LINE} ORDER BY _gone IS TRUE DESC, _blank IS TRUE DESC, _lost IS NULL
        ) = 1""")
    edited, removed, new_name = search.count_rows(table), search.count_rows(f"{table} WHERE _gone"), None
    if edited >= file.raw.records > 0 and is_named_after_person(search, file):
        token = search.local.execute(f"SELECT {search.token_sql(text(file.delivery))}").fetchall()[0][0]
        new_name = f"erased-{token[:20]}"
    erase_header = unknown_columns and is_mentioned(search, file, list(file.raw.header.values()), get_traces)
    return RawEdits(file, matches, table, removed, edited - removed, erase_header, new_name)


def select_lines_with_undeclared(search: Search, file: RawBatchFile) -> str:
    """Return a SELECT of each `_line` that has a value in an undeclared column."""
    has_value = " OR ".join(f"{quote(name)} NOT NULL" for name in file.undeclared) or "false"
    return f"SELECT {LINE} FROM {file.raw.scan(search.local)} WHERE {has_value}"


def _has_trace_sql(columns: list[str], traces: str) -> str:
    """Return a SQL condition that is true if one of the columns holds a value of the table `traces`."""
    cells = (f"lower(nfc_normalize(trim({quote(column)}))) IN (FROM {traces})" for column in columns)
    return " OR ".join(cells) or "false"


def _may_be_shifted(search: Search, file: RawBatchFile) -> bool:
    """True for a batch that failed its checks, as people's values may then be under the wrong headers."""
    batch = file.batch
    return bool(
        batch and batch.errors and not batch.loaded_at and batch.source in search.project.erasure_scopes
    )


def unreadable_rows_sql(search: Search, file: RawBatchFile) -> str | None:
    """Return a SQL condition for the rows that cannot be matched by key, or None if there are none."""
    if _has_unknown_columns(search, file):
        return "true"
    conditions = [f"{PROBLEM} NOT NULL"] if PROBLEM in file.raw.marks else []
    source, batch = file.source, file.batch
    is_clean = batch and batch.loaded_at and not batch.errors
    if source and source.hub in search.project.subject_types and file.raw.header and not is_clean:
        keyless = " OR ".join(f"{quote(column)} IS NULL" for column in source.key)
        columns = search.list_columns(source)
        lists = define_lists(search.local, source, file.raw)
        if lists and (empty := select_empty_list_lines(search.local, file.job, file.fields)):
            # An empty list needs no key, only a parent.
            columns = list(dict.fromkeys([*columns, *lists["parent"]]))
            has_parent = " AND ".join(f"{quote(column)} NOT NULL" for column in lists["parent"])
            keyless = f"({keyless}) AND NOT ({has_parent} AND {LINE} IN ({empty}))"
        lines = search.temp_table(
            f"SELECT {LINE} FROM {select_typed_rows(search, file, source, columns)} WHERE {keyless}"
        )
        conditions += [f"{LINE} IN (FROM {lines})"] if search.count_rows(lines) else []
    return " OR ".join(conditions) or None


def _has_unknown_columns(search: Search, file: RawBatchFile) -> bool:
    """True if the columns that link rows to people cannot be found, so that any value might be a key."""
    if file.source is None:
        return True
    matching, loaded = file.matching, file.batch and file.batch.loaded_at
    needed = search.list_columns(file.source) if file.source.name in search.project.erasure_scopes else []
    return not loaded and bool(needed) and bool(matching.ambiguous or matching.missing.keys() & set(needed))


def select_typed_rows(
    search: Search, file: RawBatchFile, source: Source, columns: Sequence[str] | None = None
) -> str:
    """Return a subquery of the well-formed rows, with `_time`, `_erased` and some typed columns.

    By default, these are the columns that lead to people.
    """
    present = {*file.raw.marks, *(field.alias for field in file.fields)}
    columns = [*(columns or search.list_columns(source)), *(m for m in (AT, ERASED, PROBLEM) if m in present)]
    at = f"TIMESTAMPTZ {text(file.delivered_at.isoformat())}"
    return f"""(
        SELECT *, {f"coalesce({AT}, {at})" if AT in present else at} AS _time
            {"" if ERASED in present else f", {NULL_TEXT} AS {ERASED}"}
        FROM ({typed_rows(search.local, file.job, columns)})
        {f"WHERE {PROBLEM} IS NULL" if PROBLEM in present else ""})"""


def select_typed_rows_together(
    search: Search, first: RawBatchFile, jobs: Sequence[StagingJob], columns: Sequence[str]
) -> str | None:
    """Return `select_typed_rows` of several files, with `_place`, or None if each must be typed alone."""
    times = [AT] if any(field.alias == AT for field in first.fields) else []
    typed = typed_rows_together(search.local, jobs, [*columns, *times])
    return typed and f"(SELECT *, coalesce({', '.join([*times, DELIVERED_AT])}) AS _time FROM ({typed}))"


def rewrite(search: Search, edits: RawEdits) -> RawFile:
    """Replace a raw file atomically with its edited form. Its metadata counts the rows that were removed."""
    raw = edits.file.raw
    table = search.local.sql(f"FROM {edits.table}").to_arrow_table().combine_chunks()
    about: dict[str, Any] = {**raw.about, "erased": raw.about.get("erased", 0) + edits.removed}
    if edits.file.source and raw.rows <= _SMALL_BATCH:
        about["spelling"] = _detect_formats(search, edits.file) | raw.about.get("spelling", {})
    if table[EMPTY_LIST].null_count < len(table):
        about["has_emptied_lists"] = True
    if edits.new_name:
        about["delivery"] = edits.new_name
    if edits.erase_header:
        about["columns"] = {}
    return write_raw(raw.path, _edit_chunks(edits, table), lambda: about, raw.key)


def _detect_formats(search: Search, file: RawBatchFile) -> dict[str, dict[str, str]]:
    """Return the format that is detected for each column, such as the order of day and month.

    It is saved with the file, because the rows that are removed may be the only evidence for it.
    """
    fields, matching = file.fields, file.matching
    typer = build_typer(search.local, file.job, fields, matching)
    typer.detect_formats()
    parsers = ((field.name, typer.parsers[field.alias]) for field in fields)
    return {
        name: dict([parser.detected]) for name, parser in parsers if parser.detected and not parser.refusal
    }


def _edit_chunks(edits: RawEdits, table: pa.Table) -> Iterator[Rows]:
    """Yield the raw file's chunks with the edits applied. `table` holds the rows of `edits.table`."""
    file = edits.file
    declared = {name: column for column, name in file.matching.found.items()}
    lines = table[LINE].cast(pa.int64()).combine_chunks()
    table = table.append_column("_listed", _join_names(table["_lost"]))
    table = table.append_column(ROW_ID, _pick_row_id_stand_ins(table, file.source))
    edited_by = {ERASED: "_marked", PROBLEM: "_blank", ROW_ID: ROW_ID, EMPTY_LIST: EMPTY_LIST}
    added = [mark for mark, column in edited_by.items() if table[column].null_count < len(table)]
    for chunk in file.raw.chunks():
        nulls = pa.nulls(len(chunk.lines), pa.string())
        chunk = replace(chunk, marks={**dict.fromkeys(added, nulls), **chunk.marks})
        positions = pc.index_in(chunk.lines, lines)
        if positions.null_count < len(positions):
            aligned = table.take(positions)
            chunk_edits = {name: aligned[name].combine_chunks() for name in table.column_names}
            chunk = _edit_chunk(chunk, chunk_edits, [declared.get(name) for name in file.raw.header])
        if edits.erase_header:
            chunk = replace(chunk, values=chunk.values.rename_columns([""] * chunk.values.num_columns))
        yield chunk


def _pick_row_id_stand_ins(edits: pa.Table, source: Source | None) -> pa.Array | pa.ChunkedArray:
    """Return the stand-in of each row that loses its `row_id`. The emptied row could not give it again."""
    name, nulls = source and source.row_id_column, pa.nulls(len(edits), pa.string())
    if not name or f"_new {name}" not in edits.column_names:
        return nulls
    return pc.if_else(pc.match_substring(edits["_listed"], f",{name},"), edits[f"_new {name}"], nulls)


def _join_names(lost: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn each list of column names into a text such as ",a,b,"."""
    return pc.binary_join_element_wise("", pc.binary_join(lost, ","), "", ",")


def _edit_chunk(chunk: Rows, edits: Mapping[str, pa.Array], columns: list[str | None]) -> Rows:
    """Return a chunk with the edits applied.

    `edits` has a row for each of the chunk's rows, which is null where nothing changes. `columns` has the
    declared name of each raw column, or None if it is undeclared.
    """
    null = pa.scalar(None, pa.string())
    touched, blank = pc.is_valid(edits[LINE]), pc.fill_null(edits["_blank"], False)
    arrays = []
    for column, values in zip(columns, chunk.values.columns, strict=True):
        if column is None:
            arrays.append(pc.if_else(pc.fill_null(edits["_stripped"], False), null, values))
            continue
        lost = pc.fill_null(pc.match_substring(edits["_listed"], f",{column},"), False)
        arrays.append(pc.if_else(blank, null, pc.if_else(lost, edits.get(f"_new {column}", null), values)))
    marks = dict(chunk.marks)
    if ERASED in marks:
        marks[ERASED] = pc.coalesce(edits["_marked"], marks[ERASED])
    for mark in marks.keys() & {ROW_ID, EMPTY_LIST}:
        marks[mark] = pc.coalesce(edits[mark], marks[mark])
    if PROBLEM in marks:
        marks[PROBLEM] = pc.coalesce(marks[PROBLEM], pc.if_else(blank, _BLANKED_MESSAGE, null))
    if TEXT in marks:
        marks[TEXT] = pc.if_else(touched, null, marks[TEXT])
    kept = pc.invert(pc.fill_null(edits["_gone"], False))
    values = (
        pa.RecordBatch.from_arrays(arrays, chunk.values.schema.names).filter(kept) if arrays else chunk.values
    )
    return Rows(values, chunk.lines.filter(kept), {name: mark.filter(kept) for name, mark in marks.items()})
