"""The in-process DuckDB that types and checks every batch, whatever the warehouse."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from entrepot.project import Project
from entrepot.sql import text

VECTOR_ROWS = 2048  # DuckDB holds this many rows at once in each step of a query, and cannot spill them
_VECTORS_PER_THREAD = 4.5  # measured on the joins of a load, and on the checks of `verify`
_MOST_DEFAULT_MEMORY = 850_000_000  # with this, the whole process stays at about 1 GiB
_LARGE_JOIN_ROWS, _LARGE_JOIN_MEMORY = 3_000_000, 1_400_000_000  # with this, it stays under 2 GiB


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
            "write_buffer_row_group_count": 1,  # more would only take memory
            "python_enable_replacements": False,
        }
    )
    connection.execute(f"SET TimeZone = {text(project.zone.key)}; SET enable_progress_bar = false")
    # Dictionary compression doubles the cost of writing text, and FSST alone does nearly as well.
    connection.execute("SET disabled_compression_methods = 'dictionary'")  # `config` would ignore it
    return connection


def fit_long_rows(connection: duckdb.DuckDBPyConnection, project: Project, vector_bytes: int) -> None:
    """Leave room for vectors of this size: use fewer threads, and a little more than the default `memory`."""
    memory = _choose_memory(project, vector_bytes)
    (threads,) = connection.execute("SELECT current_setting('threads')").fetchall()[0]
    threads = max(1, min(threads, int(memory / (2 * _VECTORS_PER_THREAD * vector_bytes))))
    connection.execute(f"SET memory_limit = '{memory}B'; SET threads = {threads}")


def fit_large_join(connection: duckdb.DuckDBPyConnection, project: Project, rows: int) -> None:
    """Raise the default `memory` for a join to so many rows, which is twice as slow if it spills.

    It takes at most a quarter of DuckDB's own default, which is 80% of the machine's or container's memory.
    """
    if rows < _LARGE_JOIN_ROWS or "memory" in project.model_fields_set:
        return
    setting = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
    ((now,),), ((available,),) = (
        connection.execute(query).fetchall() for query in (setting, f"RESET memory_limit; {setting}")
    )
    connection.execute(f"SET memory_limit = '{max(now, min(_LARGE_JOIN_MEMORY, available // 4))}B'")


@contextmanager
def share_memory(
    project: Project, vector_bytes: int, *connections: duckdb.DuckDBPyConnection, copies: int = 1
) -> Iterator[None]:
    """Divide the memory among connections that only pass long rows on, for the length of the block.

    Each holds so many `copies` of the rows: two if it both reads a database and writes one.
    """
    memory = _choose_memory(project, vector_bytes)
    try:
        for connection in connections:
            share = min(
                memory, max(memory // (copies * len(connections)), int((copies + 0.5) * vector_bytes))
            )
            connection.execute(f"SET memory_limit = '{share}B'")
        yield
    finally:
        for connection in connections:
            connection.execute(f"SET memory_limit = '{memory}B'")


def _choose_memory(project: Project, vector_bytes: int) -> int:
    if "memory" in project.model_fields_set:
        return project.memory_bytes
    return max(project.memory_bytes, min(int(_VECTORS_PER_THREAD * vector_bytes), _MOST_DEFAULT_MEMORY))


def describe_error(error: duckdb.Error) -> str:
    """Describe a DuckDB error in one line, without the values that it quotes, which may be personal."""
    line = str(error).splitlines()[0]
    if "No space left" in str(error):
        return "There is no space left on the disk. Free some, and run again: nothing is half loaded."
    if isinstance(error, duckdb.OutOfMemoryException):
        return (
            f"{line} Raise `memory` in the project file, or free some disk space. "
            "Long rows need 10 MB of it for each KB of a row."
        )
    if isinstance(error, duckdb.OutOfRangeException):  # it gives numbers without quotes
        return re.sub(r"""['"].*| \(.*|(?<![\w(])-?\d.*""", "...", line)
    if isinstance(error, duckdb.DataError | duckdb.InvalidInputException | duckdb.IntegrityError):
        return re.sub(r"""['"].*""", "...", line)
    return line
