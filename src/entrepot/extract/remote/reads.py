"""What remote sources share: the result of one read, and a temporary copy of it on disk.

The copy (a spool) lets a reader check whether the read brought anything new before it delivers the rows.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from hashlib import file_digest, sha256
from io import BufferedRandom
from tempfile import TemporaryFile
from typing import NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from entrepot.engines.embedded import open_embedded
from entrepot.extract.delivery import TEXT, Request, Rows
from entrepot.extract.remote.selection import select_headers
from entrepot.project import Source
from entrepot.sql import text


class ReadResult(NamedTuple):
    """The rows of one read of a source, and a function for `Delivery.columns`."""

    rows: Iterable[Rows]  # lazy: the source is not contacted until they are iterated
    columns: Callable[[], Mapping[str, str]]


def short_digest(*parts: object) -> str:
    """Return 16 hex digits of the SHA-256 of the parts' `repr`. Positions store these digests."""
    return sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Spool:
    """The chunks of one read in a temporary file, which can be iterated more than once."""

    source: Source
    file: BufferedRandom  # anonymous, so that not even a crash leaves it behind
    local: DuckDBPyConnection

    def add(self, chunk: Rows) -> None:
        pickle.dump(chunk, self.file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Rows]:
        end = self.file.seek(0, 2)
        self.file.seek(0)
        while self.file.tell() < end:
            yield pickle.load(self.file)

    def content_digest(self) -> bytes:
        """Return a digest of everything that was read, in order. This is much faster than `fingerprint`."""
        self.file.seek(0)
        return file_digest(self.file, "sha256").digest()

    def fingerprint(self, chunks: Iterable[Rows]) -> str:
        """Return a digest of the declared columns' values that ignores the order of rows and fields.

        It reveals none of the values.
        """
        total = 0
        for chunk in filter(lambda chunk: len(chunk.lines), chunks):
            headers = chunk.values.schema.names
            fields = {
                h: chunk.values.column(headers.index(h)) for h in sorted(select_headers(self.source, headers))
            }
            fields[TEXT] = chunk.marks.get(TEXT, pa.nulls(len(chunk.lines), pa.string()))
            rows = self.local.from_arrow(
                pa.table({f"c{n}": array for n, array in enumerate(fields.values())})
            )
            row = ", ".join(
                f"{text(header)} || strlen(c{n}) || ':' || c{n}" for n, header in enumerate(fields)
            )
            total += rows.aggregate(f"sum(md5_number_lower(concat({row})))").fetchall()[0][0]
        return short_digest(total)


@contextmanager
def open_spool(request: Request) -> Iterator[Spool]:
    """Yield an empty spool, with an embedded DuckDB for computing on its chunks."""
    with (
        TemporaryFile(dir=request.scratch) as file,
        open_embedded(request.workspace.project, request.scratch) as local,
    ):
        local.execute("SET preserve_insertion_order = true")
        yield Spool(request.source, file, local)


def is_snapshot_due(request: Request) -> bool:
    """True if `--full` was given or `full_every` has passed.

    The period counts from the last snapshot or, if there is none yet, from the source's first read.
    """
    began = (request.position or {}).get("began")
    last = request.last_snapshot or (began and datetime.fromisoformat(began))
    period = request.source.full_every
    return request.full or bool(period is not None and last and request.workspace.now() - last >= period)
