"""The `connect` function, which chooses an engine from the project's `warehouse` setting."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from entrepot.engines.engine import Engine, Mode
from entrepot.errors import ProjectError
from entrepot.project import Project
from entrepot.secrets import expand_variables


def connect(
    project: Project, folder: Path, scratch: Path, *, mode: Mode, patience: float, note: Callable[[str], None]
) -> Engine:
    """Open the warehouse, waiting up to `patience` seconds for another process to unlock it."""
    address = expand_variables(project.warehouse, secret=False)
    scheme, is_url, _ = address.partition("://")
    if not is_url:
        from entrepot.engines.duckdb import DuckDB

        return DuckDB(project, folder / address, scratch, mode=mode, patience=patience)
    if scheme in ("postgresql", "postgres"):
        _require_module("psycopg", "postgres")
        from entrepot.engines.postgres.engine import Postgres

        return Postgres(project, address, scratch, mode=mode, patience=patience)
    if scheme == "sc":
        _require_module("pyspark", "spark")
        from entrepot.engines.spark.engine import Spark

        return Spark(project, address, folder, scratch, mode=mode, patience=patience, note=note)
    raise ProjectError(
        f"warehouse: {scheme}:// is not an engine. Give a DuckDB file, postgresql://... or sc://... (Spark)."
    )


def _require_module(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise ProjectError(f'This warehouse needs {module}. Install Entrepot with its extra "{extra}".')
