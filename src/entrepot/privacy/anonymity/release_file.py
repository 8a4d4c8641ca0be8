"""Writes a release to a CSV or Parquet file."""

import tempfile
from pathlib import Path

import duckdb

from entrepot.errors import EntrepotError, UsageError
from entrepot.sql import quote, text
from entrepot.workspace import Workspace

_FORMATS = {".csv": "FORMAT csv, HEADER", ".parquet": "FORMAT parquet"}


def require_release_path(workspace: Workspace, path: Path) -> None:
    """Raise if a release cannot be written to `path`. Called before the search, which may take a while."""
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise UsageError(f"A release cannot be written as {path.name}. Name a .csv or a .parquet file.")
    if not path.parent.is_dir():
        raise UsageError(f"There is no folder {path.parent}. Make it, or choose another.")
    for release in workspace.project.releases.values():
        for setting in release.quasi_identifiers.values():
            if isinstance(setting, str) and (workspace.folder / setting).resolve() == path:
                raise UsageError(
                    f"{path.name} is a hierarchy, and would be overwritten. Choose another name."
                )


def write_release(local: duckdb.DuckDBPyConnection, table: str, path: Path) -> None:
    """Write a local table to `path` atomically, readable only by its owner.

    The rows are sorted by the released values, so that their order reveals nothing more.
    """
    rows, suffix = local.table(table), path.suffix.lower()
    columns = ", ".join(
        f"{_escape_formulas(column)} AS {column}" if suffix == ".csv" and kind == "VARCHAR" else column
        for column, kind in zip(map(quote, rows.columns), map(str, rows.types), strict=True)
    )
    try:
        with tempfile.TemporaryDirectory(prefix=".release-", dir=path.parent) as folder:
            partial = Path(folder, "partial")
            local.execute(
                f"COPY (SELECT {columns} FROM {table} ORDER BY ALL) TO {text(str(partial))} "
                f"({_FORMATS[suffix]}, PRESERVE_ORDER true)"
            )
            partial.chmod(0o600)
            partial.replace(path)
    except (OSError, duckdb.IOException) as error:
        raise EntrepotError(f"{path} cannot be written: {error}. Choose another place.") from None


def _escape_formulas(value: str) -> str:
    """Return SQL that puts an apostrophe before text that a spreadsheet would run as a formula.

    A spreadsheet that splits cells at semicolons ignores the quotes, so a cell can also start in the middle
    of a text. Those places are escaped too.
    """
    escaped = f"regexp_replace({value}, '([;\\t\\r\\n][ \"]*)([=+@-])', '\\1''\\2', 'g')"
    formula = f"regexp_matches({value}, '^(\\s*[=+@-]|[\\t\\r])')"
    number = f"regexp_full_match({value}, '[+-]?\\d+(\\.\\d+)?')"
    return f"CASE WHEN {formula} AND NOT {number} THEN '''' ELSE '' END || {escaped}"
