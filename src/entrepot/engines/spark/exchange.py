"""Rows in transit, and work tables: Parquet files in storage that the client and the cluster share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.engines.spark.cluster import Cluster, explained
from entrepot.engines.spark.dialect import backticked
from entrepot.engines.spark.draft import token
from entrepot.errors import WarehouseError
from entrepot.sql import quote, text

_LOCAL_TYPES = {"VARCHAR": "STRING", "UUID": "STRING", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP"}


class Exchange:
    """A cached result would not do for a work table: Spark works it out again when its sources change."""

    def __init__(self, cluster: Cluster, root: str, scratch: Path) -> None:
        self.cluster, self.root, self.scratch = cluster, root, scratch
        self.folder = f"{root}/{token()}"
        self._numbers = count()
        self._used = False

    @cached_property
    def _files(self) -> Any:
        import fsspec

        try:
            return fsspec.core.url_to_fs(self.root)[0]
        except (ImportError, ValueError) as error:
            raise WarehouseError(f"exchange: {self.root} cannot be opened. {error}") from None

    def _next(self) -> tuple[str, str]:
        self._used = True
        number = next(self._numbers)
        return f"_work_{number}", f"{self.folder}/{number}"

    def _unshared(self) -> WarehouseError:
        return WarehouseError(
            f"This machine and the cluster cannot both read and write {self.root}. "
            "Set `exchange` in the project file to a folder or a URL that they share."
        )

    def keep(self, select: str) -> str:
        (name, folder), frame = self._next(), self.cluster.frame(select)
        with explained():
            schema = frame.schema
            frame.write.parquet(folder)
        try:  # files that went to a worker's own disk would be read back as no rows
            found = self._files.ls(folder, detail=False, refresh=True)
        except OSError:
            found = []
        if not any(file.endswith(".parquet") for file in found):
            raise self._unshared()
        return self._view(name, folder, schema)

    def send(self, local: DuckDBPyConnection, select: str) -> str:
        (name, folder), rows = self._next(), local.sql(select)
        types = {quote(column): str(kind) for column, kind in zip(rows.columns, rows.types, strict=True)}
        shown = ", ".join(f"{c}::VARCHAR AS {c}" if kind == "UUID" else c for c, kind in types.items())
        file = self.scratch / "sent.parquet"
        local.execute(f"COPY (SELECT {shown} FROM ({select})) TO {text(str(file))} (FORMAT parquet)")
        try:
            self._files.makedirs(folder, exist_ok=True)
            self._files.put_file(str(file), f"{folder}/rows.parquet")
        except OSError as error:
            raise self._unshared() from error
        finally:
            file.unlink()
        schema = ", ".join(f"{column} {_LOCAL_TYPES.get(kind, kind)}" for column, kind in types.items())
        try:
            return self._view(name, folder, backticked(schema))
        except WarehouseError as error:
            raise self._unshared() if "PATH_NOT_FOUND" in str(error) else error from None

    def _view(self, name: str, folder: str, schema: object) -> str:
        with explained():
            self.cluster.session.read.schema(schema).parquet(folder).createTempView(name)
        return quote(name)

    def clear(self) -> None:
        if self._used:
            with suppress(FileNotFoundError):
                self._files.rm(self.folder, recursive=True)
        self._used = False

    def sweep(self, confirm: Callable[[], None]) -> None:
        """Delete what any writer left. What was there while this one had the lock is not a successor's."""
        with suppress(FileNotFoundError):
            folders = self._files.ls(self.root, detail=False, refresh=True)
            confirm()
            for folder in folders:
                with suppress(FileNotFoundError):
                    self._files.rm(folder, recursive=True)
