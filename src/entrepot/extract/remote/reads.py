"""What remote sources share: the result of one read, and a temporary copy of it on disk.

The copy (a spool) lets a reader check whether the read brought anything new before it delivers the rows.
"""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from hashlib import sha256
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from entrepot.engines.embedded import open_embedded
from entrepot.extract.delivery import DELETED, TEXT, Request, Rows
from entrepot.extract.remote.cursor_formats import Bound
from entrepot.extract.remote.selection import select_headers
from entrepot.project import Source
from entrepot.sql import text


class RowCount(NamedTuple):
    """A table's rows, and those that a cursor would miss, where the database knows which are new."""

    total: int
    horizon: int | None = None  # every transaction before this one has ended
    missed: int = 0  # the rows before the cursor that were written since an earlier horizon


class ReadResult(NamedTuple):
    """The rows of one read of a source, and what is known about them afterwards."""

    rows: Generator[Rows, None, None]
    """Lazy: the source is not contacted until they are iterated.

    Close them, or else the garbage collector ends the connection, on whichever thread it runs.
    """
    columns: Callable[[], Mapping[str, str]]
    count_rows: Callable[[Bound | None, int | None], RowCount | None] = lambda _bound, _horizon: None
    stamp: Callable[[Bound | None], str | None] = lambda _: None
    """A digest that changes whenever the rows from a bound on do, if the source can give one cheaply."""
    at: Callable[[], datetime | None] = lambda: None  # the moment that the rows show, if it is known


def short_digest(*parts: object) -> str:
    """Return 16 hex digits of the SHA-256 of the parts' `repr`. Positions store these digests."""
    return sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass
class Spool:
    """The chunks of one read in a temporary file, which can be iterated more than once."""

    source: Source
    file: BufferedRandom  # anonymous, so that not even a crash leaves it behind
    open_local: Callable[[], DuckDBPyConnection]
    last_line: int = 0
    _sums: dict[bytes, int] = field(default_factory=dict)  # by a digest of a chunk's line numbers

    @cached_property
    def local(self) -> DuckDBPyConnection:
        """An embedded DuckDB for computing on the chunks. Opening one takes longer than a small read."""
        return self.open_local()

    def extend(self, chunks: Iterable[Rows]) -> None:
        """Add the chunks of one read. Their lines are numbered on from those that are there already."""
        offset = self.last_line
        for chunk in chunks:
            chunk = Rows(chunk.values, pc.add(chunk.lines, offset), chunk.marks) if offset else chunk
            self.last_line = chunk.lines[-1].as_py() if len(chunk.lines) else self.last_line
            pickle.dump(chunk, self.file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Rows]:
        end = self.file.seek(0, 2)
        self.file.seek(0)
        while self.file.tell() < end:
            yield pickle.load(self.file)

    def content_digest(self) -> bytes:
        """Return a digest of everything that was read, in order. This is much faster than `fingerprint`."""
        digest = sha256()
        for chunk in self:
            digest.update(repr([*chunk.values.schema.names, *chunk.marks, len(chunk.lines)]).encode())
            for texts in (*chunk.values.columns, *chunk.marks.values()):
                _hash_texts(digest.update, texts)
        return digest.digest()

    def fingerprint(self, chunks: Iterable[Rows]) -> str:
        """Return a digest of the declared columns' values that ignores the order of rows and fields.

        It reveals none of the values. `chunks` are the spool's own, whole or filtered.
        """
        total = 0
        for chunk in filter(lambda chunk: len(chunk.lines), chunks):
            lines = sha256(chunk.lines.to_numpy().tobytes()).digest()
            if lines not in self._sums:  # a filter often leaves a chunk whole
                self._sums[lines] = self._sum_row_hashes(chunk)
            total += self._sums[lines]
        return short_digest(total)

    def _sum_row_hashes(self, chunk: Rows) -> int:
        headers = chunk.values.schema.names
        declared = sorted(select_headers(self.source, headers))
        fields = {header: chunk.values.column(headers.index(header)) for header in declared}
        for mark in (TEXT, DELETED):
            fields[mark] = chunk.marks.get(mark, pa.nulls(len(chunk.lines), pa.string()))
        rows = self.local.from_arrow(pa.table({f"c{n}": array for n, array in enumerate(fields.values())}))
        row = ", ".join(f"{text(header)} || strlen(c{n}) || ':' || c{n}" for n, header in enumerate(fields))
        return int(rows.aggregate(f"sum(md5_number_lower(concat({row})))").fetchall()[0][0])


def _hash_texts(update: Callable[[memoryview], None], texts: pa.Array) -> None:
    """Hash the length of each text, or -1 for a null, and then their bytes. Arrow's padding is left out."""
    lengths, filled = pc.fill_null(pc.binary_length(texts), -1), pc.fill_null(texts, "")
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(filled)], filled), "")[0].as_buffer()
    update(memoryview(lengths.buffers()[1])[: lengths.type.byte_width * len(lengths)])
    update(memoryview(joined))


@contextmanager
def open_spool(request: Request) -> Iterator[Spool]:
    """Yield an empty spool."""

    def open_local() -> DuckDBPyConnection:
        local = stack.enter_context(open_embedded(request.workspace.project, request.scratch))
        return local.execute("SET preserve_insertion_order = true")

    with TemporaryFile(dir=request.scratch) as file, ExitStack() as stack:
        yield Spool(request.source, file, open_local)


def is_snapshot_due(request: Request) -> bool:
    """True if `--full` was given or `full_every` has passed.

    The period counts from the last read of all rows, as a snapshot or as changes.
    """
    began = (request.position or {}).get("began")
    last = max(filter(None, [request.last_snapshot, began and datetime.fromisoformat(began)]), default=None)
    period = request.source.full_every
    return request.full or bool(period is not None and last and request.workspace.now() - last >= period)
