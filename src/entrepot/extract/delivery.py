"""What every kind of source hands over: deliveries, as text, with the position reached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from entrepot.project import Source
from entrepot.project.sources import DeliveryKind
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa

Position = dict[str, Any]  # JSON, with no secret in it

# Marks: what a reader knows about a row besides its values. Each is a text column, null where it has no say.
PROBLEM = "_problem"  # why the record is malformed; it quotes no value
TEXT = "_text"  # the malformed record, as it came
AT = "_at"  # from a change log: the inscription time, ISO 8601 with an offset
SEQUENCE = "_sequence"  # from a change log: a whole number that orders changes within one instant
DELETED = "_deleted"  # from a change log: "true" for a deletion
UNSENT = "_unsent"  # from a change log: the headers whose unchanged value was left out, as ",a,b,"
MOVED = "_moved"  # from a change log: "true" if a deletion at the SEQUENCE before is of its former key
ERASED = "_erased"  # set by erasure: the columns that lost their value, as ",a,b,"


@dataclass(frozen=True)
class Rows:
    """A chunk of a delivery. Later chunks may bring further columns and marks."""

    values: pa.RecordBatch  # all text, named as delivered; names may repeat or be empty
    lines: pa.Array  # int64, unique in the delivery: a record's first line, row or ordinal, from 1
    marks: Mapping[str, pa.Array] = field(default_factory=dict)  # names start with "_"


@dataclass(frozen=True)
class Delivery:
    name: str  # a file's name from where its pattern starts to vary, or a description with no secret in it
    at: datetime
    kind: DeliveryKind
    rows: Iterable[Rows]
    """Read once, before the next delivery is asked for. A header with no rows is one empty chunk.

    Raising `UnreadableDelivery` rejects the batch. Raising `SourceError` fails the source and keeps nothing.
    """
    part: str | None = None
    number: int | None = None  # the {seq} of a file's name
    digest: Callable[[], str | None] = lambda: None  # only files have one; it is worked out as they are read
    stamp: str | None = None  # cheap to read, and differs whenever the content may
    live: bool = False  # read from the source itself at `at`, and so newer than all that was read before
    position: Callable[[], Position | None] = lambda: None  # asked once the rows have been read
    columns: Callable[[], Mapping[str, str]] = dict
    """Asked once the rows have been read: headers whose values the reader spelled itself, in ISO form with a
    decimal point, from typed cells. Each maps to "number", "date", "timestamp" or "boolean"."""
    delimiter: Callable[[], str | None] = lambda: None  # of a CSV file; it hints at the decimal mark


class Taken(NamedTuple):
    digest: str
    stamp: str


@dataclass(frozen=True)
class Request:
    """What a source is asked for. Extraction runs with the warehouse closed, beside other sources."""

    workspace: Workspace
    source: Source
    scratch: Path
    taken: Mapping[str, Taken] = field(default_factory=dict)  # the last file taken under each name
    position: Position | None = None
    last_snapshot: datetime | None = None
    full: bool = False
    dry_run: bool = False  # leave the source as it is: make no slot, acknowledge nothing
