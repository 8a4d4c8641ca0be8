"""The in-process DuckDB that types and checks every batch, whatever the warehouse."""

import re
from pathlib import Path

import duckdb

from entrepot.project import Project
from entrepot.sql import text


def open_embedded(project: Project, scratch: Path) -> duckdb.DuckDBPyConnection:
    """Open an in-memory DuckDB with the project's time zone and memory limit."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,  # Entrepot makes no network request unasked
            "memory_limit": project.memory,
            "temp_directory": str(scratch / "spill"),
            "preserve_insertion_order": False,
            "enable_external_file_cache": False,  # a raw batch is read once
            "max_vacuum_tasks": 0,  # otherwise changing 5% of a table rewrites it all; see `DuckDB.compact`
            "python_enable_replacements": False,
        }
    )
    connection.execute(f"SET TimeZone = {text(project.zone.key)}; SET enable_progress_bar = false")
    # Dictionary compression doubles the cost of writing text, and FSST alone does nearly as well.
    connection.execute("SET disabled_compression_methods = 'dictionary'")  # `config` would ignore it
    return connection


def describe_error(error: duckdb.Error) -> str:
    """Describe a DuckDB error in one line, without the values that it quotes, which may be personal."""
    line = str(error).splitlines()[0]
    if "No space left" in str(error):
        return "There is no space left on the disk. Free some, and run again: nothing is half loaded."
    if isinstance(error, duckdb.OutOfMemoryException):
        return f"{line} Raise `memory` in the project file, or free some disk space."
    if isinstance(error, duckdb.OutOfRangeException):  # it gives numbers without quotes
        return re.sub(r"""['"].*| \(.*|(?<![\w(])-?\d.*""", "...", line)
    if isinstance(error, duckdb.DataError | duckdb.InvalidInputException | duckdb.IntegrityError):
        return re.sub(r"""['"].*""", "...", line)
    return line
