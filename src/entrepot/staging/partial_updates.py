"""Marking the values that a partial update leaves out, as a change log marks those that it does not send.

`load/cdc/unsent.py` then fills them in.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import EMPTY_LIST, NULLS, UNSENT
from entrepot.extract.files.headers import normalise_header
from entrepot.sql import quote, text
from entrepot.staging.fields import NULL_TEXT, Field
from entrepot.staging.headers import Matching
from entrepot.staging.raw import RawFile
from entrepot.staging.staged import StagingJob


@dataclass(frozen=True)
class _MarkedRawFile(RawFile):
    unsent: str = ""  # SQL for the mark

    def scan(self, local: DuckDBPyConnection) -> str:
        return f"(SELECT *, {self.unsent} AS {UNSENT} FROM {super().scan(local)})"


def check_partial_updates(local: DuckDBPyConnection, job: StagingJob, matching: Matching) -> str | None:
    """Return why the raw batch cannot be read as partial updates, or None if it can."""
    about = job.raw.about
    if job.source.partial_updates == "empty" or about.get("partial_updates") or about.get("delimiter"):
        return None
    values = [found for name, found in matching.found.items() if name in job.source.value_columns]
    has_null = " OR ".join(f"{quote(found)} IS NULL" for found in values) or "false"
    is_row = f"{EMPTY_LIST} IS NULL" if EMPTY_LIST in job.raw.marks else "true"
    if not local.execute(f"FROM {job.raw.scan(local)} WHERE ({has_null}) AND {is_row} LIMIT 1").fetchall():
        return None
    return (
        "It was read before partial_updates was set, so its raw copy does not say which fields were left "
        "out. With its file in place, undo it and approve it, which reads the file again."
    )


def mark_left_out(job: StagingJob, fields: Sequence[Field], matching: Matching) -> StagingJob:
    """Return the job with an `UNSENT` mark on its rows, which lists declared columns and not headers."""
    listed = [
        f"CASE WHEN {_left_out_sql(job, field, matching)} THEN {text(field.name + ',')} END"
        for field in fields
        if field.alias in job.source.value_columns
        and (field.name in matching.found or field.raw == NULL_TEXT)
    ]
    unsent = f"nullif(concat(',', {', '.join(listed)}), ',')" if listed else NULL_TEXT
    marks = (*(mark for mark in job.raw.marks if mark != NULLS), UNSENT)
    return replace(job, raw=_MarkedRawFile(**{**vars(job.raw), "marks": marks}, unsent=unsent))


def _left_out_sql(job: StagingJob, field: Field, matching: Matching) -> str:
    if job.source.partial_updates == "empty":
        return f"coalesce(trim({field.raw}), '') = ''"
    if NULLS in job.raw.marks:
        nulls = (f"contains({NULLS}, {text(f',{path},')})" for path in _list_paths(job, field, matching))
        return f"{field.raw} IS NULL AND ({' OR '.join(nulls)}) IS NOT TRUE"
    if job.raw.about.get("delimiter"):  # a short row lacks its last fields; an empty field is ""
        return f"{field.raw} IS NULL"
    return str(field.raw == NULL_TEXT)


def _list_paths(job: StagingJob, field: Field, matching: Matching) -> list[str]:
    """Return the normalised paths at which a null clears the column: its own, and its enclosing objects'."""
    if found := matching.found.get(field.name):
        headers, separator, others = [job.raw.header[found]], r"\.", set()
    else:  # `address_city` may be in a null `address`, but `name_suffix` is not in the column `name`
        headers, separator = [field.name, *field.column.header], r"[\W_]+"
        flat = [
            (name, c) for name, c in job.source.columns.items() if c.kind != "json" and name != field.name
        ]
        others = {normalise_header(header) for name, c in flat for header in (name, *c.header)}
    paths = []
    for header in headers:
        paths.append(normalise_header(header))
        for step in re.finditer(separator, header):
            if (outer := normalise_header(header[: step.start()])) not in others or step[0] == ".":
                paths.append(outer)
    return list(dict.fromkeys(paths))
