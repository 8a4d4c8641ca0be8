"""The lists that a batch states: for each parent, the time at which its rows are all of its members."""

import json
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import AT, EMPTY_LIST, LEFT_OUT, LIST, SEQUENCE
from entrepot.ledger.state import ListDefinition
from entrepot.project import Source
from entrepot.sql import names, text
from entrepot.staging.fields import Field
from entrepot.staging.raw import LINE, RawFile
from entrepot.staging.staged import Staged, StagingJob

EMPTY_LISTS = "staged_empty_lists"


class StatedLists(NamedTuple):
    select: str  # the parent's columns, `inscribed_at`, `_sequence`, `_first_sequence` and `_only`
    has_unclear_times: bool  # one list's rows differ in time, and nothing shows that they are its versions


def define_lists(local: DuckDBPyConnection, source: Source, raw: RawFile) -> ListDefinition | None:
    """Return the lists that the source declares, or else those in which the reader found its records."""
    found: ListDefinition | None = None
    if LIST in raw.marks and source.list_per is not False:
        marks = local.execute(
            f"SELECT {LIST} FROM {raw.scan(local)} WHERE {LIST} NOT NULL LIMIT 1"
        ).fetchall()
        found = json.loads(marks[0][0]) if marks else None
    if source.list_per:
        return ListDefinition(
            parent=list(source.list_per),
            has_parent_id=True,
            has_parent_time=found["has_parent_time"] if found else None,
        )
    return found if found and set(found["parent"]) <= source.stored_columns.keys() else None


def select_empty_list_lines(local: DuckDBPyConnection, job: StagingJob, fields: list[Field]) -> str | None:
    """Return a SELECT of the lines that name a parent and no member, or None if no line can.

    A reader of nested records marks them, and so does erasure. In a flat file, such a row has no value but
    for its parent's columns.
    """
    conditions = [f"{EMPTY_LIST} NOT NULL"] if EMPTY_LIST in job.raw.marks else []
    if job.source.list_per and LIST not in job.raw.marks:
        own = [
            f
            for f in fields
            if f.alias == f.name and f.name not in job.source.list_per and f.raw.startswith('"')
        ]
        if any(field.needed for field in own):
            conditions.append(" AND ".join(f"coalesce(trim({field.raw}), '') = ''" for field in own))
    if not conditions:
        return None
    return f"SELECT {LINE} FROM {job.raw.scan(local)} WHERE ({' OR '.join(conditions)})"


def select_empty_lists(job: StagingJob, fields: list[Field], typed: str, lines: str) -> str:
    """Return a SELECT of the empty lists among `lines` whose time can be read. `typed` has the typed rows."""
    present = {field.alias: field for field in fields}
    at = f"TIMESTAMPTZ {text(job.at.isoformat())}"
    if AT in present:
        at = AT if present[AT].needed else f"coalesce({AT}, {at})"
    sequence = f"coalesce({SEQUENCE}, 0)" if SEQUENCE in present else "0"
    left_out = (
        f"{LINE} IN ({lines} AND {EMPTY_LIST} = {text(LEFT_OUT)})" if EMPTY_LIST in job.raw.marks else "false"
    )
    return f"""
        SELECT {names([LINE, *job.source.link_columns])}, {at} AS inscribed_at,
            CAST({sequence} AS BIGINT) AS _sequence, {left_out} AS _left_out,
            {left_out if job.is_partial else "false"} AS _unchanged
        FROM ({typed}) WHERE {LINE} IN ({lines}) AND inscribed_at NOT NULL"""


def find_stated_lists(
    local: DuckDBPyConnection, job_time: str, source: Source, staged: Staged, definition: ListDefinition
) -> StatedLists:
    """Group the staged rows into lists. `job_time` is the delivery's time, as SQL."""
    parent, has_parent_time = names(definition["parent"]), definition["has_parent_time"]
    if source.list_time:
        has_parent_time = source.list_time == "inscribed_at"
    rows = f"SELECT {parent}, inscribed_at, _sequence, hash_key FROM {staged.rows} WHERE NOT _deleted"
    if staged.empty_lists:
        rows += f" UNION ALL SELECT {parent}, inscribed_at, _sequence, NULL FROM {staged.empty_lists}"
        rows += " WHERE NOT _unchanged"  # a partial update says nothing of a list that it leaves out
    rows = f"(FROM ({rows}) WHERE {' AND '.join(f'{names([c])} NOT NULL' for c in definition['parent'])})"
    if has_parent_time is False and source.inscribed_at:  # a row's own time says nothing of its list
        at = f"greatest(max(inscribed_at), {job_time})"
        return StatedLists(
            f"""SELECT {parent}, {at} AS inscribed_at, max(_sequence) AS _sequence,
                min(_sequence) AS _first_sequence, true AS _only
            FROM {rows} GROUP BY {parent}""",
            has_unclear_times=False,
        )
    # A sequence may number the rows, or the versions of a list. If a key comes twice, it numbers versions.
    repeats = "count(hash_key) > count(DISTINCT hash_key)"
    select = f"""
        WITH times AS (
            SELECT {parent}, inscribed_at, {repeats} OR count(hash_key) < count(*) AS _versions FROM {rows}
                GROUP BY ALL
        ),
        lists AS (
            SELECT {parent}, inscribed_at, max(_sequence) AS _sequence, min(_sequence) AS _first_sequence
            FROM {rows} JOIN times USING ({parent}, inscribed_at)
            GROUP BY {parent}, inscribed_at, CASE WHEN _versions THEN _sequence END
        )
        SELECT *, count(*) OVER (PARTITION BY {parent}) = 1 AS _only FROM lists"""
    unclear = f"""
        SELECT 1 FROM {rows} GROUP BY {parent}
        HAVING count(DISTINCT inscribed_at) > 1 AND NOT {repeats} AND count(hash_key) = count(*) LIMIT 1"""
    return StatedLists(
        select,
        has_parent_time is None and bool(source.inscribed_at) and bool(local.execute(unclear).fetchall()),
    )
