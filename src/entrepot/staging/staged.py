"""The input and the result of staging a raw batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from entrepot.ledger.loads import RULES
from entrepot.project import Source
from entrepot.project.sources import DeliveryKind

if TYPE_CHECKING:
    from entrepot.staging.raw import RawFile


@dataclass(frozen=True)
class StagingJob:
    """A raw batch to stage, with its source and the options for its checks."""

    source: Source
    raw: RawFile
    at: datetime  # the delivery time: the default inscription time, and the value of a column `date`
    kind: DeliveryKind  # the control columns apply unless it is a snapshot
    part: str | None = None  # the value of a declared column `part`
    parents: Mapping[str, str] = field(default_factory=dict)
    """For each reference with orphans = "reject", a local table of known parent keys, in key order."""
    lines_to_check: str | None = None
    """A local table of the `line`s to check. If given, other rows are already loaded and not checked."""
    checked: bool = True
    """False in a replay. Those lines are then bad, and other rows only if they cannot be typed."""
    known_errors: str | None = None  # a local table of further row errors, which took the vault to find
    rules: int = RULES  # of history; see `Load.rules`
    is_read_once: bool = False
    """True if the caller expects to scan the good rows only once, so that they need not be stored."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", self.source.in_layout(self.raw.layout))

    @property
    def is_partial(self) -> bool:
        """True if its rows are partial updates."""
        return bool(self.source.partial_updates) and self.kind == "changes"


@dataclass(frozen=True)
class Staged:
    """The result of staging a batch.

    Its tables are temporary tables in the embedded DuckDB. They last until the next batch is staged.
    """

    rows: str = ""
    """The name of the view of good rows, one for each key and inscription time.

    Its columns are `hash_key`, `inscribed_at`, `_sequence` (0 if there is none), `_line`, `_deleted`,
    `_erased`, the stored columns (null in a deletion, except for the key) and any other marks.
    """
    row_errors: str = ""
    """The name of the table of row errors.

    Its columns are `line`, `column`, `value`, `problem` (which never quotes a value), `severity` ("error" or
    "warning") and `hash_key` (null if the key cannot be parsed).
    """
    good: int = 0
    bad: int = 0  # rows with an error
    repeated: int = 0  # duplicates of a good row; good + bad + repeated is the number of rows read
    warned: int = 0  # rows with a warning
    keyless: bool = False  # some bad row has a key that cannot be parsed
    one_per_key: bool = True  # no key has two good rows
    summary: str = ""  # the most common row errors; never quotes a value
    refusal: str | None = None  # why the batch as a whole cannot load; the tables may then be missing
    notes: tuple[str, ...] = ()  # other messages for the user; they never quote a value
    is_stored: bool = True  # false if each scan of `rows` types the raw batch again
    unsent: Mapping[str, str] = field(default_factory=dict)  # by column: its name in the mark `_unsent`
    untimed_deletions: str | None = None  # a SELECT of the `_line` of each deletion with an empty time
    empty_lists: str | None = None  # the parents that came with no member: see `lists.select_empty_lists`
