"""Finding the files that have the same rows as another, or share a run of rows with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.ledger import Batch
from entrepot.load.file_order import is_undated
from entrepot.project import Source
from entrepot.session import Session
from entrepot.sql import names
from entrepot.staging.fields import Field, resolve_fields
from entrepot.staging.gates import LARGE
from entrepot.staging.raw import LINE
from entrepot.staging.staged import Staged, StagingJob

if TYPE_CHECKING:
    import pyarrow as pa

_NEIGHBOURS = 12  # files, the nearest in time, that are searched for shared rows
_NEIGHBOUR_ROWS = 500_000  # past this, only the file before and the file after are
_HEAD = 100  # rows at the start of a shared run that are compared
_LEAST_SHARED = 3  # fewer rows may be equal by chance, unless they have a date


def digest_rows(session: Session, batch: Batch, staged: Staged) -> str | None:
    """Return a hash of a file's typed rows in any order, without what their line or the file's name gives."""
    source = session.project.sources[batch.source]
    is_needed = batch.kind != "snapshot" or is_undated(source, batch)
    if not (batch.digest and staged.good and is_needed) or source.is_log:
        return None
    delivered = [f.alias for f in _find_delivered_fields(session, batch) if f.alias in source.stored_columns]
    own_time = f"nullif(inscribed_at, {LOCAL.literal(batch.delivered_at)})"
    row = f"hash({own_time}, {names(['_sequence', '_deleted', *delivered])})"
    return f"{session.engine.local.execute(f'SELECT sum({row}) FROM {staged.rows}').fetchall()[0][0]:x}"


def has_same_rows(one: Batch, other: Batch) -> bool:
    return one.digest == other.digest or bool(one.rows_digest and one.rows_digest == other.rows_digest)


def is_repeat(source: Source, batch: Batch, earlier: Batch) -> bool:
    """True if a file has the rows of an earlier one, where that could double rows or undo changes.

    Two shops may well send the same short list. Files whose rows are known by their line are left to
    `find_overlaps`.
    """
    return (
        bool(batch.rows and has_same_rows(batch, earlier))
        and (earlier.delivered_at, earlier.delivery) < (batch.delivered_at, batch.delivery)
        and batch.kind == earlier.kind
        and (batch.part == earlier.part or batch.rows >= LARGE)
        and not _are_keyed_apart(source, batch, earlier)
    )


def find_repeated(session: Session, batch: Batch) -> list[Batch]:
    """Return the loaded files that this one repeats."""
    source, literal = session.project.sources[batch.source], session.ledger.literal
    if not batch.digest or source.allow_repeats or source.is_log:
        return []
    same = f"digest = {literal(batch.digest)}"
    same += f" OR rows_digest = {literal(batch.rows_digest)}" if batch.rows_digest else ""
    loaded = session.ledger.batches(f"({same})", source=batch.source, status="loaded")
    return [other for other in loaded if is_repeat(source, batch, other)]


def find_overlaps(session: Session, batch: Batch) -> Iterator[tuple[Batch, int]]:
    """Yield each loaded file that has this one's rows, or a run of them, and the number of shared rows.

    Only where rows are known by their file and line, so that the shared ones would count twice. Runs are
    looked for in the files that are near in time.
    """
    source = session.project.sources[batch.source]
    if source.allow_repeats or not (batch.digest and batch.rows and _has_line_key(source)):
        return
    loaded = session.ledger.batches('"rows" > 0', source=batch.source, status="loaded")
    loaded = [other for other in loaded if _are_keyed_apart(source, batch, other)]
    yield from ((other, other.rows) for other in loaded if has_same_rows(batch, other))
    if not (others := _pick_neighbours(batch, (b for b in loaded if b.raw and not has_same_rows(batch, b)))):
        return
    own = _find_delivered_fields(session, batch)
    least = 1 if any(field.column.kind in ("date", "timestamp") for field in own) else _LEAST_SHARED
    rows = _hash_rows(session, batch)
    for other in others:
        theirs = _hash_rows(session, other)
        if shared := _measure_run(theirs, rows, least) or _measure_run(rows, theirs, least):
            yield other, shared


def _has_line_key(source: Source) -> bool:
    return any(source.columns[name].line_number for name in source.key_columns)


def _are_keyed_apart(source: Source, one: Batch, other: Batch) -> bool:
    """True if rows are known by their line, and the key tells these two files apart by date or name."""
    if not _has_line_key(source):
        return False
    if not source.is_dated(one.kind, one.delivery):
        return "part" in source.key_columns and one.part != other.part
    is_other_day = "date" in source.key_columns and one.delivered_at != other.delivered_at
    return is_other_day and one.part == other.part and one.kind != "snapshot"


def _pick_neighbours(batch: Batch, others: Iterable[Batch]) -> list[Batch]:
    nearest = sorted(others, key=lambda other: abs(other.delivered_at - batch.delivered_at))
    adjacent = {other.delivered_at < batch.delivered_at: other.batch for other in reversed(nearest)}.values()
    picked: list[Batch] = []
    for other in nearest:
        has_room = len(picked) < _NEIGHBOURS and other.rows + sum(b.rows for b in picked) <= _NEIGHBOUR_ROWS
        if has_room or other.batch in adjacent:
            picked.append(other)
    return picked


def _find_delivered_fields(session: Session, batch: Batch) -> list[Field]:
    """Return the fields whose values are in the file itself."""
    source, raw = session.project.sources[batch.source], session.raw.open(batch)
    fields, matching = resolve_fields(StagingJob(source, raw, batch.delivered_at, batch.kind, batch.part))
    return [field for field in fields if field.name in matching.found and not field.column.line_number]


def _hash_rows(session: Session, batch: Batch) -> pa.ChunkedArray:
    """Return a hash of the text of each row's declared columns, in the file's order."""
    local, fields = session.engine.local, _find_delivered_fields(session, batch)
    row = ", ".join(field.raw for field in fields) or LINE
    select = f"SELECT hash({row}) FROM {session.raw.open(batch).scan(local)} ORDER BY {LINE}"
    return local.sql(select).to_arrow_table().column(0)


def _measure_run(first: pa.ChunkedArray, second: pa.ChunkedArray, least: int) -> int:
    """Return the length of the overlap if `second` starts within `first`, or else 0.

    Laid over each other, most of their rows must be equal. Of those, `least` must occur only once in each
    file, because rows that are common line up by chance.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    head = second[:_HEAD].to_pylist()
    rare = head
    for rows in (first, second):
        counted = pc.value_counts(rows.filter(pc.is_in(rows, pa.array(rare, rows.type)))).to_pylist()
        rare = [found["values"] for found in counted if found["counts"] == 1]
        if not rare:
            return 0
    places = pc.indices_nonzero(pc.is_in(first, pa.array(rare, first.type))).to_pylist()
    for start, found in Counter(place - head.index(first[place].as_py()) for place in places).most_common():
        if start >= 0 and found >= least:
            equal = [a == b for a, b in zip(first[start : start + _HEAD].to_pylist(), head, strict=False)]
            if 2 * sum(equal) > len(equal):
                return min(len(first) - start, len(second))
    return 0
