"""What a command did."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from entrepot.ledger import Batch

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class Report:
    dry_run: bool = False
    started: datetime | None = None
    handled: dict[int, Batch] = field(default_factory=dict)  # the batches whose status is new
    samples: dict[int, pa.Table] = field(default_factory=dict)  # by batch: some of the rows it would change
    stopped: list[Batch] = field(default_factory=list)  # all batches that need a person, from any run
    failures: dict[str, str] = field(default_factory=dict)  # by the source or output that failed
    project_at_fault: bool = False  # one of the failures is a mistake in the project file
    alterations: list[str] = field(default_factory=list)  # what migrations and retention did, in sentences
    derived: list[str] = field(default_factory=list)  # the tables, documents and exports that were refreshed

    @property
    def batches(self) -> list[Batch]:
        return [self.handled[number] for number in sorted(self.handled)]

    @property
    def exit_code(self) -> int:
        return 2 if self.project_at_fault else 1 if self.failures else 3 if self.stopped else 0
