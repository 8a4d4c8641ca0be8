"""The building of `Rows` from the changes in a log, and the size limits of chunks and batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from entrepot.extract.delivery import AT, DELETED, MOVED, SEQUENCE, UNSENT, Rows

Cells = list[Any]  # each is a str, UTF-8 bytes, None, or `...` for a value that the log left out
CHUNK_CELLS = 100_000  # small, because Python's garbage collector scans every cell that is held
# Once past either limit, a batch ends at the end of the current transaction.
BATCH_ROWS, BATCH_BYTES = 500_000, 256 * 2**20


@dataclass
class Marks:
    """What the log says about each row of a chunk besides its values: time, sequence, deletion and so on."""

    times: list[int | None] = field(default_factory=list)  # microseconds since 1970
    sequences: list[int | None] = field(default_factory=list)
    sparse: dict[str, dict[int, str]] = field(default_factory=dict)  # by mark, then by row

    def add(self, time: int | None, sequence: int | None) -> None:
        """Start the marks of the next row."""
        self.times.append(time)
        self.sequences.append(sequence)

    def set(self, mark: str, value: str) -> None:
        """Set a mark on the row that was added last."""
        self.sparse.setdefault(mark, {})[len(self.times) - 1] = value

    def mark_deleted(self) -> None:
        self.set(DELETED, "true")

    def mark_moved(self) -> None:
        self.set(MOVED, "true")

    def mark_unsent(self, headers: Sequence[str]) -> None:
        self.set(UNSENT, f",{','.join(headers)},")

    def build_rows(
        self, headers: Sequence[str], columns: Sequence[Sequence[Any]], lines: Sequence[int]
    ) -> Rows:
        """Return the given columns and these marks as one chunk."""
        timestamps = pa.array(self.times, pa.timestamp("us")).cast(pa.string())
        marks = {
            AT: pc.binary_join_element_wise(timestamps, "Z", ""),
            SEQUENCE: pa.array(self.sequences, pa.int64()).cast(pa.string()),
        }
        for mark, by_row in self.sparse.items():
            marks[mark] = pa.array(list(map(by_row.get, range(len(lines)))), pa.string())
        values = pa.record_batch([pa.array(column, pa.string()) for column in columns], list(headers))
        return Rows(values, pa.array(lines, pa.int64()), marks)
