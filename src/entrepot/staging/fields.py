"""The columns to read from a raw batch: the declared columns and the control columns.

Control columns give a row's inscription time, its sequence number and whether it is a deletion.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from entrepot.extract.delivery import AT, DELETED, ROW_ID, SEQUENCE
from entrepot.ledger.loads import RULES
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.sql import quote, text
from entrepot.staging.headers import Matching, match_headers
from entrepot.staging.raw import LINE, PLACE
from entrepot.staging.staged import StagingJob
from entrepot.staging.traits import FILLED, TIDY

NULL_TEXT = "CAST(NULL AS VARCHAR)"
BIRTH_WORDS = (
    "birth birthday birthdate dateofbirth dob born naissance geburtsdatum geburtstag nacimiento nascita "
    "nascimento geboortedatum"
)
_BIRTH = re.compile(f"(?i)(?:^|_)(?:{BIRTH_WORDS.replace(' ', '|')})(?:_|$)")


@dataclass(frozen=True, eq=False)
class Field:
    """One column to type: its settings, and where its text comes from."""

    name: str  # as shown in row errors
    alias: str  # the typed column's name: `name`, or for a control column the mark that it supplies
    column: Column  # with the format settings that it inherits from the source
    raw: str  # SQL for its text as delivered
    cells: str | None = None  # the kind of typed cell that the reader found; see `Delivery.columns`
    needed: bool = False  # a row cannot load without it, as with a key column
    traits: Collection[str] = ()  # of its text: see traits.py
    is_exact: bool = False  # from a database, where even an empty text can be a key

    @property
    def value(self) -> str:
        return quote(self.alias)

    @property
    def is_filled(self) -> bool:
        """True if its traits show that every row has a value."""
        return FILLED in self.traits and TIDY in self.traits and not self.column.missing

    @property
    def zone(self) -> str:
        return self.column.timezone or "UTC"


def is_birth_date(name: str) -> bool:
    """True if a column's name says so. A year of two digits is then in the century before the delivery."""
    return bool(_BIRTH.search(name))


def file_name_mark(name: str) -> str:
    """Return the column in which a group of batches has the `part` or the `date` of each row's file."""
    return f"_{name}_in_name"


def with_source_formats(source: Source, column: Column) -> Column:
    """Return the column with the source's format settings applied where it has none of its own."""
    return column.model_copy(update=source.effective_formats() | column.effective_formats())


def resolve_fields(job: StagingJob) -> tuple[list[Field], Matching]:
    """Return the fields to type, and the result of matching the batch's headers to them."""
    source, raw = job.source, job.raw
    control = {mark: name for mark, name in _control_columns(job).items() if mark not in raw.marks}
    from_name = find_file_name_values(job)
    declared = {name: source.columns.get(name, Column()) for name in control.values()}
    matching = match_headers(source, raw, declared | source.stored_columns, spare=from_name)

    def field(name: str, alias: str, column: Column, needed: bool) -> Field:
        if column.line_number:
            return Field(
                name, alias, with_source_formats(source, column), f"CAST({LINE} AS VARCHAR)", "number", needed
            )
        if column.row_id:  # `RowIdTyper` fills it
            return Field(name, alias, column, ROW_ID if ROW_ID in raw.marks else NULL_TEXT, traits=[TIDY])
        if found := matching.found.get(name):
            cells = (raw.about.get("columns") or {}).get(raw.header[found])
            resolved = with_source_formats(source, column)
            if resolved.century_from is None and job.rules >= RULES and is_birth_date(name):
                resolved = resolved.model_copy(update={"century_from": job.at.year - 99})
            # Erasure may remove the only value that showed a format, so it stores the detected settings.
            learned = (raw.about.get("spelling") or {}).get(name, {})
            resolved = resolved.model_copy(
                update={k: v for k, v in learned.items() if getattr(resolved, k) is None}
            )
            traits = raw.traits.get(found, ())
            return Field(name, alias, resolved, quote(found), cells, needed, traits, bool(source.database))
        given = NULL_TEXT
        if name in from_name:
            given = file_name_mark(name) if PLACE in raw.marks else text(from_name[name])
        return Field(name, alias, with_source_formats(source, column), given, None, needed)

    fields = [field(n, n, c, n in source.key_columns) for n, c in source.stored_columns.items()]
    for mark, kind in ((AT, "timestamp"), (SEQUENCE, "integer"), (DELETED, "text")):
        if name := control.get(mark, ""):
            column = declared[name]
            if column.kind != kind and (column.kind, kind) != ("date", "timestamp"):
                column = Column(optional=column.optional).model_copy(update=column.effective_formats())
            needed = mark != DELETED and not column.optional
            fields.append(field(name, mark, column.model_copy(update={"type": kind}), needed))
        elif mark in raw.marks:
            fields.append(Field(mark, mark, Column(type=kind), quote(mark), kind))
    return fields, matching


def _control_columns(job: StagingJob) -> dict[str, str]:
    """Return the name of the control column that supplies each mark in this batch."""
    source = job.source
    named = {
        AT: source.inscribed_at,
        SEQUENCE: source.sequence,
        DELETED: source.deleted and source.deleted.column,
    }
    if job.kind == "snapshot":  # a full read of a database or an API still includes soft-deleted rows
        named = {} if source.files else {DELETED: named[DELETED]}
    return {mark: name for mark, name in named.items() if name}


def find_file_name_values(job: StagingJob) -> dict[str, str]:
    """Return the values of the columns `part` and `date` that come from the file's name."""
    source = job.source
    values = {} if job.part is None else {"part": job.part}
    if "{date}" in (source.files or ""):
        at = job.at.astimezone(ZoneInfo(source.timezone or "UTC"))
        with_time = "date" not in source.columns or source.columns["date"].kind == "timestamp"
        values["date"] = at.isoformat() if with_time else at.date().isoformat()
    return values
