"""The types that all extractors share: the request, and the deliveries of text rows that answer it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from entrepot.project import Source
from entrepot.project.sources import DeliveryKind
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa

Position = dict[str, Any]  # how far a source has been read; stored as JSON, so it must hold no secret

# Marks are metadata that a reader adds to a row. Each is a text column, null where it does not apply.
PROBLEM = "_problem"  # why the record is malformed; never quotes a value
NO_RECORD = "the row is left out, as"  # how PROBLEM starts for a total or a note, which is no bad row
TEXT = "_text"  # the original text of a malformed record
AT = "_at"  # from a change log: the inscription time, ISO 8601 with an offset
SEQUENCE = "_sequence"  # from a change log: a whole number that orders changes within one instant
DELETED = "_deleted"  # from a change log: "true" for a deletion
UNSENT = "_unsent"  # from a change log: the headers whose unchanged value was omitted, as ",a,b,"
NULLS = "_nulls"  # from nested partial updates: the normalised paths that are null, not absent, as ",a,b,"
MOVED = "_moved"  # from a change log: "true" if the key changed; the previous SEQUENCE deletes the old key
LIST = "_list"  # from nested records: how they make up their parent's list, as a JSON `ListDefinition`
EMPTY_LIST = "_empty_list"  # from nested records or erasure: the row only stands for a parent with no member
LEFT_OUT = "left out"  # that mark's value, rather than "true", if the parent lacks the field of its list
LAST_MEMBER_ERASED = "erased"  # its value if the row was a person's, and was the last of its list
BY_PATH = "_by_path"  # from nested records, always null: its presence says to match fields by path alone
ERASED = "_erased"  # set by erasure: the columns whose value was erased, as ",a,b,"
ROW_ID = "_row_id"  # set by erasure: the stand-in for a `row_id` that was made from an erased value


@dataclass(frozen=True)
class Rows:
    """One chunk of a delivery's rows. Later chunks may have more columns and marks."""

    values: pa.RecordBatch  # all text, named as delivered; names may repeat or be empty
    lines: pa.Array  # int64, unique in the delivery: a record's first line, row or ordinal, from 1
    marks: Mapping[str, pa.Array] = field(default_factory=dict)  # names start with "_"

    def filter(self, mask: pa.Array) -> Rows:
        """Return the rows where the mask is true."""
        marks = {name: mark.filter(mask) for name, mark in self.marks.items()}
        return Rows(self.values.filter(mask), self.lines.filter(mask), marks)


@dataclass(frozen=True)
class Delivery:
    """What a source hands over at one time, such as a file or the result of a query."""

    name: str  # a file's path below its pattern's base folder, or a description that holds no secret
    at: datetime
    kind: DeliveryKind
    rows: Iterable[Rows]
    """The chunks. Iterate over them once, before asking for the next delivery.

    A header with no rows gives one empty chunk. If the iteration raises `UnreadableDelivery`, the batch is
    rejected. If it raises `SourceError`, the source fails and nothing is stored.
    """
    part: str | None = None
    layout: str | None = None  # the name of the source's layout, unless it is a file of the source's own
    number: int | None = None  # the {seq} of a file's name
    digest: Callable[[], str | None] = lambda: None  # files only; computed while the file is read
    stamp: str | None = None  # a cheap fingerprint, which changes whenever the content may have changed
    live: bool = False  # read directly from the source at `at`, so newer than every earlier delivery
    position: Callable[[], Position | None] = lambda: None  # call it after the rows have been read
    columns: Callable[[], Mapping[str, str]] = dict
    """The headers whose values were typed in the source. Call it after the rows have been read.

    The reader formatted these values itself, in ISO form and with a decimal point. Each header maps to
    "number", "date", "timestamp" or "boolean", or to "mixed" if it had several kinds of value.
    """
    delimiter: Callable[[], str | None] = lambda: None  # of a CSV file; it hints at the decimal mark
    total: int | None = None  # the rows that the whole table had during this read; see `Request.count_rows`


class ExtractedFile(NamedTuple):
    """The digest and stamp of a file that has already been extracted."""

    digest: str
    stamp: str


class KeyRequest(NamedTuple):
    """Asks a source that reads only changes for all its keys. The delivery is for comparing, not loading."""

    columns: Collection[str]  # the declared columns to read; the others come empty
    after: Position  # empty for the start; else the position of the last such delivery, to read on from


class Connection(Protocol):
    """A connection to a source database that several requests share. See `remote/connections.py`."""

    at: datetime | None
    columns: dict[str, list[str]]

    def use(self) -> AbstractContextManager[Any]: ...


@dataclass(frozen=True)
class Request:
    """What to extract from a source.

    Extraction runs with the warehouse closed, in parallel with other sources.
    """

    workspace: Workspace
    source: Source
    scratch: Path
    extracted: Mapping[str, ExtractedFile] = field(
        default_factory=dict
    )  # the last file extracted under each name
    position: Position | None = None
    last_snapshot: datetime | None = None
    full: bool = False
    dry_run: bool = False  # leave the source unchanged: create no slot, acknowledge nothing
    count_rows: bool = False  # of a table that is read by cursor
    written_since: int | None = None  # a `RowCount.horizon`: also read the rows written from there on
    keys: KeyRequest | None = None
    reread: Position | None = None  # read the changes from this earlier position; empty for the start
    connection: Connection | None = None  # to its database; by default it gets one of its own
