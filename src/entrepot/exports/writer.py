"""Writing the files of an export. A reader sees the old files or the new ones, never a partial file."""

import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, nullcontext
from datetime import datetime
from pathlib import Path
from uuid import uuid4

import duckdb

from entrepot.engines.duckdb import check_database_path
from entrepot.engines.embedded import describe_error, fit_long_rows, open_embedded, share_memory
from entrepot.errors import WarehouseError
from entrepot.exports.folder_swap import remove_substitute, swap_out
from entrepot.ledger import Ledger
from entrepot.marts import layout
from entrepot.marts.temp_build import build_in_temp_tables
from entrepot.models.plan import load_plan
from entrepot.models.store import specify_models
from entrepot.outputs.tables import TableSpec
from entrepot.sql import names, quote, text
from entrepot.workspace import Workspace

_DATABASE_SUFFIXES = (".duckdb", ".ddb", ".db")
_STORAGE_VERSION = "STORAGE_VERSION 'v1.0.0'"  # so that any DuckDB 1.x inside a BI tool can open it


def list_files(path: Path, tables: Iterable[str]) -> list[Path]:
    """Return the files of an export: `path` itself for DuckDB, or else a Parquet file for each table."""
    return (
        [path]
        if path.suffix.lower() in _DATABASE_SUFFIXES
        else [path / f"{table}.parquet" for table in tables]
    )


def _get_temp_paths(file: Path) -> tuple[Path, Path]:
    """Return the path where a file is written before it is renamed, and that of DuckDB's log for it."""
    return file.with_name(f".{file.name}.new"), file.with_name(f".{file.name}.new.wal")


def write(
    ledger: Ledger,
    workspace: Workspace,
    path: Path,
    mart: str | None,
    known_at: datetime | None,
    stale: Collection[Path],
) -> dict[str, int]:
    """Write an export, and return the number of rows of each table.

    `stale` are files of the previous export whose tables no longer exist. They are deleted.
    """
    engine, project = ledger.engine, workspace.project
    plan = load_plan(ledger, project)
    declared = layout.specify_tables(engine.dialect, project, specify_models(ledger, plan))
    tables = [declared[f"mart.{name}"] for name in project.mart_relations(mart) if f"mart.{name}" in declared]
    star = project.stars.get(mart, project.stars[None])
    past_selects = build_in_temp_tables(ledger, plan, star, known_at) if known_at else {}
    targets, rows = list_files(path, (table.name for table in tables)), {}
    is_database = targets == [path]
    options = f"FORMAT parquet, USE_TMP_FILE false, KV_METADATA {{export: '{uuid4().hex}'}}"
    try:
        targets[0].parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers([*targets, *stale])
        with (
            workspace.scratch() as scratch,
            closing(open_embedded(project, scratch)) as copier,
            ExitStack() as stack,
        ):
            if engine.vector_bytes:
                fit_long_rows(copier, project, engine.vector_bytes)
                sharing = [copier] if past_selects else [copier, engine.local]
                stack.enter_context(share_memory(project, engine.vector_bytes, *sharing))
                options += ", ROW_GROUP_SIZE_BYTES '16MB'"
            if is_database:
                check_database_path(path)
                copier.execute(f"ATTACH {text(str(_get_temp_paths(path)[0]))} AS copied ({_STORAGE_VERSION})")
                copier.execute("CREATE SCHEMA copied.mart")
            for number, table in enumerate(tables):
                stored = (
                    f"({past_selects[f'{star.schema}.{table.name}']})"
                    if past_selects
                    else engine.dialect.table(star.schema, table.name)
                )
                copier.register(
                    "incoming", engine.stream(f"SELECT {names(table.columns)} FROM {stored} AS t")
                )
                if is_database:
                    rows[table.name] = _copy_table(copier, table)
                else:
                    file = text(str(_get_temp_paths(targets[number])[0]))
                    rows[table.name] = copier.execute(f"COPY incoming TO {file} ({options})").fetchall()[0][0]
        _put_in_place(targets, stale, atomic=not is_database)
    except duckdb.OutOfMemoryException as error:
        raise WarehouseError(f"The export {path} cannot be written: {describe_error(error)}") from None
    except (OSError, duckdb.Error) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).splitlines()[0]
        raise WarehouseError(
            f"The export {path} cannot be written: {reason}. Check the path and its disk."
        ) from None
    finally:
        remove_leftovers(targets)
    return rows


def _copy_table(copier: duckdb.DuckDBPyConnection, table: TableSpec) -> int:
    name = f"copied.mart.{quote(table.name)}"
    count: int = copier.execute(f"CREATE TABLE {name} AS FROM incoming").fetchall()[0][0]
    copier.execute(f"COMMENT ON TABLE {name} IS {text(table.comment or '')}")
    for column, comment in table.comments.items():
        copier.execute(f"COMMENT ON COLUMN {name}.{quote(column)} IS {text(comment)}")
    return count


def _put_in_place(targets: list[Path], stale: Collection[Path], atomic: bool) -> None:
    """Rename the temporary files to their targets, and delete the stale ones.

    With `atomic`, all change at one instant, provided that the folder holds no other files.
    """
    folder, temp_files = targets[0].parent, {target.name: _get_temp_paths(target)[0] for target in targets}
    for name, file in temp_files.items():
        with file.open("rb+") as written:
            os.fsync(written.fileno())
        if (folder / name).exists():
            shutil.copymode(folder / name, file)  # keep the old file's permissions
    own_names = _list_own_names([*targets, *stale])
    atomic = atomic and {file.name for file in folder.iterdir()} <= own_names
    with swap_out(folder, temp_files, own_names) if atomic else nullcontext(folder) as place:
        for name, file in temp_files.items():
            (place / f"{name}.wal").unlink(missing_ok=True)  # DuckDB would replay it on the new file
            (place / file.name).replace(place / name)
        for file in stale:
            (place / file.name).unlink(missing_ok=True)


def _list_own_names(files: Iterable[Path]) -> set[str]:
    return {own.name for file in files for own in (file, *_get_temp_paths(file))}


def remove_leftovers(targets: Collection[Path]) -> None:
    """Remove the temporary files and folders that an interrupted export left."""
    for folder in {target.parent for target in targets}:
        remove_substitute(folder, _list_own_names(targets))
    for leftover in (leftover for target in targets for leftover in _get_temp_paths(target)):
        if os.path.lexists(leftover):
            leftover.unlink()
