"""Finding people in raw batches, and writing the batches again without them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import AT, ERASED, PROBLEM, TEXT, Rows
from entrepot.privacy.mentions import Traces, is_named, is_named_after, lines_naming
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search, substitute
from entrepot.project import Source
from entrepot.sql import quote, text
from entrepot.staging.fields import NULL_TEXT
from entrepot.staging.raw import LINE, RawFile, write_raw
from entrepot.staging.rows import build_typer
from entrepot.staging.stage import typed_rows

_FEW = 100_000  # rows. In a larger batch, no one person is the only clue to its spelling.
_BLANKED = "could not be read, and was emptied because it named an erased person"


@dataclass(frozen=True)
class Edits:
    """What erasure does to one raw file."""

    copy: RawBatchFile
    marks: str | None  # of the rows that could be read: see `Search.marks`
    table: str  # by `_line`: `_gone`, `_blank`, and what `marks` says of the row
    removed: int
    emptied: int
    header: bool  # its first row of values was taken for the header
    name: str | None  # what the delivery is called from now on, if its name named them

    def __bool__(self) -> bool:
        return bool(self.removed or self.emptied or self.header)


def read(search: Search, copy: RawBatchFile) -> str | None:
    """The `Search.marks` of the rows that can be read, if any concerns them."""
    if copy.source is None or not copy.raw.header or not search.probes(copy.source):
        return None
    return search.marks(copy.source, typed(search, copy, copy.source), ERASED in copy.raw.marks)


def find(search: Search, copy: RawBatchFile, marks: str | None, traces: Traces) -> Edits | None:
    """None if nothing in the file concerns them."""
    scan, astray, selects = copy.raw.scan(search.local), _is_astray(search, copy), []
    if marks and copy.source:
        filled = " OR ".join(f"{quote(name)} NOT NULL" for name in copy.undeclared) or "false"
        new = [f", CAST({s} AS VARCHAR) AS {s}" for s in map(substitute, search.substituted(copy.source))]
        selects.append(f"""
            SELECT {LINE}, _gone, _lost, _marked{"".join(new)} FROM {marks}
            WHERE _changed OR (_owned AND {LINE} IN (SELECT {LINE} FROM {scan} WHERE {filled}))""")
    if suspects := "true" if astray else _unreadable(search, copy):
        selects.append(f"SELECT {LINE}, true AS _blank FROM {lines_naming(search, copy, suspects, traces)}")
    if copy.undeclared and not astray and (known := traces()):
        selects.append(f"SELECT {LINE} FROM {scan} WHERE {_has_trace(copy.undeclared, known)}")
    if _may_be_shifted(search, copy) and not astray and (known := traces()):
        stray = _has_trace(list(copy.reading[1].found.values()), known)
        unmarked = f"AND {LINE} NOT IN (SELECT {LINE} FROM {marks})" if marks else ""
        selects.append(f"SELECT {LINE}, true AS _blank FROM {scan} WHERE ({stray}) {unmarked}")
    if not selects:
        return None
    shape = f"SELECT 0 AS {LINE}, false AS _gone, false AS _blank, [''] AS _lost, '' AS _marked WHERE false"
    table = search.table(f"""
        FROM ({" UNION ALL BY NAME ".join(f"({select})" for select in [shape, *selects])})
        QUALIFY row_number() OVER (
            PARTITION BY {LINE} ORDER BY _gone IS TRUE DESC, _blank IS TRUE DESC, _lost IS NULL
        ) = 1""")
    edited, removed, name = search.size(table), search.size(f"{table} WHERE _gone"), None
    if edited == copy.raw.rows > 0 and is_named_after(search, copy):
        hidden = search.local.execute(f"SELECT {search.token(text(copy.name))}").fetchall()[0][0]
        name = f"erased-{hidden[:20]}"
    header = astray and is_named(search, copy, list(copy.raw.header.values()), traces)
    return Edits(copy, marks, table, removed, edited - removed, header, name)


def _has_trace(columns: list[str], traces: str) -> str:
    cells = (f"lower(nfc_normalize(trim({quote(column)}))) IN (FROM {traces})" for column in columns)
    return " OR ".join(cells) or "false"


def _may_be_shifted(search: Search, copy: RawBatchFile) -> bool:
    """A batch that failed its checks may have had their values under the wrong headers."""
    batch = copy.batch
    return bool(
        batch and batch.errors and not batch.loaded_at and batch.source in search.project.erasure_scopes
    )


def _unreadable(search: Search, copy: RawBatchFile) -> str | None:
    """A condition for the malformed lines, and for people with no key; None if there is none."""
    tests = [f"{PROBLEM} NOT NULL"] if PROBLEM in copy.raw.marks else []
    source, batch = copy.source, copy.batch
    sound = batch and batch.loaded_at and not batch.errors
    if source and source.hub in search.project.subject_types and copy.raw.header and not sound:
        keyless = " OR ".join(f"{quote(column)} IS NULL" for column in source.key)
        lines = search.table(f"SELECT {LINE} FROM {typed(search, copy, source)} WHERE {keyless}")
        tests += [f"{LINE} IN (FROM {lines})"] if search.size(lines) else []
    return " OR ".join(tests) or None


def _is_astray(search: Search, copy: RawBatchFile) -> bool:
    """The columns that tell whose each row is cannot be found, so that any value might."""
    if copy.source is None:
        return True
    matching, loaded = copy.reading[1], copy.batch and copy.batch.loaded_at
    needed = search.columns(copy.source) if copy.source.name in search.project.erasure_scopes else []
    return not loaded and bool(needed) and bool(matching.ambiguous or matching.missing.keys() & set(needed))


def typed(search: Search, copy: RawBatchFile, source: Source) -> str:
    """What to select the columns that tell whose each row is from, with its `_time`."""
    held = {*copy.raw.marks, *(field.alias for field in copy.reading[0])}
    columns = [*search.columns(source), *(mark for mark in (AT, ERASED, PROBLEM) if mark in held)]
    at = f"TIMESTAMPTZ {text(copy.at.isoformat())}"
    return f"""(
        SELECT *, {f"coalesce({AT}, {at})" if AT in held else at} AS _time
            {"" if ERASED in held else f", {NULL_TEXT} AS {ERASED}"}
        FROM ({typed_rows(search.local, copy.job, columns)})
        {f"WHERE {PROBLEM} IS NULL" if PROBLEM in held else ""})"""


def rewrite(search: Search, edits: Edits) -> RawFile:
    """The new file takes the old one's place in one step. Its `about` counts the rows that were taken out."""
    raw = edits.copy.raw
    table = search.local.sql(f"FROM {edits.table}").to_arrow_table().combine_chunks()
    about: dict[str, Any] = {**raw.about, "erased": raw.about.get("erased", 0) + edits.removed}
    if edits.copy.source and raw.rows <= _FEW:
        about["spelling"] = _spelling(search, edits.copy) | raw.about.get("spelling", {})
    if edits.name:
        about["delivery"] = edits.name
    if edits.header:
        about["columns"] = {}
    return write_raw(raw.path, _edited(edits, table), lambda: about, raw.key)


def _spelling(search: Search, copy: RawBatchFile) -> dict[str, dict[str, str]]:
    """How each column proves to be spelled: the rows that go may be the only clue to it."""
    fields, matching = copy.reading
    typing = build_typer(search.local, copy.job, fields, matching)
    typing.detect_formats()
    readings = ((field.name, typing.parsers[field.alias]) for field in fields)
    return {name: dict([r.detected]) for name, r in readings if r.detected and not r.refusal}


def _edited(edits: Edits, table: pa.Table) -> Iterator[Rows]:
    copy = edits.copy
    declared = {name: column for column, name in copy.reading[1].found.items()}
    lines = table[LINE].cast(pa.int64()).combine_chunks()
    added = [m for m, c in ((ERASED, "_marked"), (PROBLEM, "_blank")) if table[c].null_count < len(table)]
    table = table.append_column("_listed", _listed(table["_lost"]))
    for chunk in copy.raw.chunks():
        nothing = pa.nulls(len(chunk.lines), pa.string())
        chunk = replace(chunk, marks={**dict.fromkeys(added, nothing), **chunk.marks})
        places = pc.index_in(chunk.lines, lines)
        if places.null_count < len(places):
            aligned = table.take(places)
            own = {name: aligned[name].combine_chunks() for name in table.column_names}
            chunk = _applied(chunk, own, [declared.get(name) for name in copy.raw.header])
        if edits.header:
            chunk = replace(chunk, values=chunk.values.rename_columns([""] * chunk.values.num_columns))
        yield chunk


def _listed(lost: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise("", pc.binary_join(lost, ","), "", ",")


def _applied(chunk: Rows, edits: Mapping[str, pa.Array], columns: list[str | None]) -> Rows:
    """`edits` has a row for each of the chunk's, null where it is left alone."""
    null = pa.scalar(None, pa.string())
    touched, blank = pc.is_valid(edits[LINE]), pc.fill_null(edits["_blank"], False)
    arrays = []
    for column, values in zip(columns, chunk.values.columns, strict=True):
        if column is None:
            arrays.append(pc.if_else(touched, null, values))
            continue
        lost = pc.fill_null(pc.match_substring(edits["_listed"], f",{column},"), False)
        arrays.append(pc.if_else(blank, null, pc.if_else(lost, edits.get(f"_new {column}", null), values)))
    marks = dict(chunk.marks)
    if ERASED in marks:
        marks[ERASED] = pc.coalesce(edits["_marked"], marks[ERASED])
    if PROBLEM in marks:
        marks[PROBLEM] = pc.coalesce(marks[PROBLEM], pc.if_else(blank, _BLANKED, null))
    if TEXT in marks:
        marks[TEXT] = pc.if_else(touched, null, marks[TEXT])
    kept = pc.invert(pc.fill_null(edits["_gone"], False))
    values = (
        pa.RecordBatch.from_arrays(arrays, chunk.values.schema.names).filter(kept) if arrays else chunk.values
    )
    return Rows(values, chunk.lines.filter(kept), {name: mark.filter(kept) for name, mark in marks.items()})
