"""Uploads and temporary tables, as Parquet files in storage that the client and the cluster share."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from entrepot.engines.spark.cluster import Cluster, translate_errors
from entrepot.engines.spark.dialect import to_backticks
from entrepot.engines.spark.transaction import make_unique_name
from entrepot.errors import WarehouseError
from entrepot.sql import quote, text

_LOCAL_TYPES = {"VARCHAR": "STRING", "UUID": "STRING", "TIMESTAMP WITH TIME ZONE": "TIMESTAMP"}


class Exchange:
    """One session's folder in the shared storage.

    Temporary tables are files because Spark recomputes a cached result when its sources change.
    """

    def __init__(self, cluster: Cluster, root: str, scratch: Path) -> None:
        self.cluster, self.root, self.scratch = cluster, root, scratch
        self.folder = f"{root}/{make_unique_name()}"
        self._numbers = count()
        self._used = False

    @cached_property
    def _files(self) -> Any:
        import fsspec

        try:
            return fsspec.core.url_to_fs(self.root)[0]
        except (ImportError, ValueError) as error:
            raise WarehouseError(f"exchange: {self.root} cannot be opened. {error}") from None

    def _allocate(self) -> tuple[str, str]:
        """Return an unused view name and folder."""
        self._used = True
        number = next(self._numbers)
        return f"_work_{number}", f"{self.folder}/{number}"

    def _not_shared_error(self) -> WarehouseError:
        return WarehouseError(
            f"This machine and the cluster cannot both read and write {self.root}. "
            "Set `exchange` in the project file to a folder or a URL that they share."
        )

    def materialise(self, select: str) -> str:
        """Write the result of a SELECT on the cluster to files, and return a temporary view of them."""
        (name, folder), frame = self._allocate(), self.cluster.make_frame(select)
        with translate_errors():
            schema = frame.schema
            frame.write.parquet(folder)
        try:  # files that went to a worker's own disk would be read back as no rows
            found = self._files.ls(folder, detail=False, refresh=True)
        except OSError:
            found = []
        if not any(file.endswith(".parquet") for file in found):
            raise self._not_shared_error()
        return self._create_view(name, folder, schema)

    def upload(self, local: DuckDBPyConnection, select: str) -> str:
        """Upload the result of a SELECT on `local`, and return a temporary view of it."""
        (name, folder), rows = self._allocate(), local.sql(select)
        types = {quote(column): str(kind) for column, kind in zip(rows.columns, rows.types, strict=True)}
        shown = ", ".join(f"{c}::VARCHAR AS {c}" if kind == "UUID" else c for c, kind in types.items())
        file = self.scratch / "sent.parquet"
        local.execute(f"COPY (SELECT {shown} FROM ({select})) TO {text(str(file))} (FORMAT parquet)")
        try:
            self._files.makedirs(folder, exist_ok=True)
            self._files.put_file(str(file), f"{folder}/rows.parquet")
        except OSError as error:
            raise self._not_shared_error() from error
        finally:
            file.unlink()
        schema = ", ".join(f"{column} {_LOCAL_TYPES.get(kind, kind)}" for column, kind in types.items())
        try:
            return self._create_view(name, folder, to_backticks(schema))
        except WarehouseError as error:
            raise self._not_shared_error() if "PATH_NOT_FOUND" in str(error) else error from None

    def _create_view(self, name: str, folder: str, schema: object) -> str:
        with translate_errors():
            self.cluster.session.read.schema(schema).parquet(folder).createTempView(name)
        return quote(name)

    def clear(self) -> None:
        """Delete this session's files."""
        if self._used:
            with suppress(FileNotFoundError):
                self._files.rm(self.folder, recursive=True)
        self._used = False

    def delete_leftovers(self, require_lock: Callable[[], None]) -> None:
        """Delete the files that any writer left.

        The lock is checked after listing them, so none of them can belong to a later writer.
        """
        with suppress(FileNotFoundError):
            folders = self._files.ls(self.root, detail=False, refresh=True)
            require_lock()
            for folder in folders:
                with suppress(FileNotFoundError):
                    self._files.rm(folder, recursive=True)
