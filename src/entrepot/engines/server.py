"""The base class and the errors of the engines that run on a server: PostgreSQL and Spark."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

from entrepot.engines.embedded import open_embedded
from entrepot.engines.engine import Engine
from entrepot.errors import WarehouseError
from entrepot.project import Project
from entrepot.sql import quote

if TYPE_CHECKING:
    import pyarrow as pa

READ_ONLY_ADVICE = "Give one query that only reads, such as SELECT or EXPLAIN."


class Server(Engine):
    """An engine on a server, which may hold other people's tables too. `local` opens on first use."""

    def __init__(self, project: Project, scratch: Path) -> None:
        self.project, self.scratch = project, scratch

    @cached_property
    def local(self) -> DuckDBPyConnection:  # type: ignore[override]
        return open_embedded(self.project, self.scratch)

    def download(self, name: str, select: str) -> str:
        return self._store_locally(name, self.stream(select))

    def _store_locally(self, name: str, rows: pa.RecordBatchReader) -> str:
        """Copy Arrow rows into a temporary table of `local`, and return its name."""
        table = quote("work_" + name)
        hashes = " REPLACE (hash_key::UUID AS hash_key)" if "hash_key" in rows.schema.names else ""
        self.local.register("fetched", rows.__arrow_c_stream__())  # with the reader, Arrow would read ahead
        try:
            self.local.execute(f"CREATE OR REPLACE TEMP TABLE {table} AS SELECT *{hashes} FROM fetched")
        finally:
            self.local.unregister("fetched")
        return table

    def close(self) -> None:
        if "local" in vars(self):
            self.local.close()


def foreign_schema_error(name: str) -> WarehouseError:
    """Return the error for a schema that exists, but that this project did not create."""
    return WarehouseError(
        f"The warehouse has a schema {name} that this project did not make, and so leaves alone. "
        'Rename it, or set a prefix in the project file, such as prefix = "dw_".'
    )


def foreign_relation_error(name: str) -> WarehouseError:
    """Return the error for a table or a view that exists, but that Entrepot did not create."""
    return WarehouseError(
        f"The warehouse has a {name} that Entrepot did not make, and so leaves alone. "
        "Rename or drop it, or choose another name in the project file."
    )
