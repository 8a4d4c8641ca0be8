"""One read of a source, and its copy on disk while it is judged whether it brings anything new."""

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

from entrepot.engines.embedded import embedded
from entrepot.extract.delivery import TEXT, Request, Rows
from entrepot.extract.remote.selection import select_headers
from entrepot.project import Source
from entrepot.sql import text


class ReadResult(NamedTuple):
    rows: Iterable[Rows]  # nothing is asked of the source until they are iterated
    columns: Callable[[], Mapping[str, str]]


def short_digest(*parts: object) -> str:
    return sha256(repr(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Spool:
    source: Source
    file: BufferedRandom  # it has no name, so not even a crash leaves it behind
    local: DuckDBPyConnection

    def add(self, chunk: Rows) -> None:
        pickle.dump(chunk, self.file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Rows]:
        end = self.file.seek(0, 2)
        self.file.seek(0)
        while self.file.tell() < end:
            yield pickle.load(self.file)

    def content_digest(self) -> bytes:
        """A digest of all that was read, in its order: far quicker than a fingerprint."""
        self.file.seek(0)
        return file_digest(self.file, "sha256").digest()

    def fingerprint(self, chunks: Iterable[Rows]) -> str:
        """Of the declared values, whatever the order of rows and fields. It gives none of them away."""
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
    with (
        TemporaryFile(dir=request.scratch) as file,
        embedded(request.workspace.project, request.scratch) as local,
    ):
        local.execute("SET preserve_insertion_order = true")
        yield Spool(request.source, file, local)


def is_snapshot_due(request: Request) -> bool:
    """Whether to take a snapshot. Until there is one, the period counts from the first read."""
    began = (request.position or {}).get("began")
    last = request.last_snapshot or (began and datetime.fromisoformat(began))
    period = request.source.full_every
    return request.full or bool(period is not None and last and request.workspace.now() - last >= period)
