"""Copies of the marts for other programs. The ledger knows each, so that erasure can reach it."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from entrepot.errors import ProjectError, UsageError
from entrepot.ledger import Ledger
from entrepot.marts.freshness import EDITION, behind
from entrepot.project.settings import nearest
from entrepot.workspace import Workspace

RECORDED = "export"  # the kind of the ledger's notes, by path


def export(
    ledger: Ledger,
    workspace: Workspace,
    path: Path,
    mart: str | None = None,
    known_at: datetime | None = None,
) -> dict[str, int]:
    """Write the marts to a DuckDB file or a folder of Parquet files. Gives the rows of each table.

    Call it outside any transaction: a copy is recorded before it is written.
    """
    from entrepot.marts import copies

    project = workspace.project
    if mart and mart not in project.marts:
        raise UsageError(f'There is no data mart "{mart}". {nearest(mart, project.marts)}')
    if not project.mart_relations(mart):
        raise UsageError("There is nothing to export. Declare a dimension or a fact in the project file.")
    if behind(ledger, project):
        raise UsageError("The marts are not up to date. Run `entrepot run`, then export them.")
    path = path.resolve()
    _insist_on_a_place_apart(workspace, path, copies.files(path, project.mart_relations(mart)))
    return _write(ledger, workspace, path, mart, known_at)


def _write(
    ledger: Ledger, workspace: Workspace, path: Path, mart: str | None, known_at: datetime | None
) -> dict[str, int]:
    from entrepot.marts import copies

    name, files = _name(workspace, path), copies.files(path, workspace.project.mart_relations(mart))
    ours = [path.parent / file for file in (ledger.get(RECORDED, name) or {}).get("files", [])]
    for file in files:
        if file.exists() and file not in ours:
            raise UsageError(
                f"{file} is no export of this warehouse, so it is kept. Remove it, or choose another path."
            )
    record: dict[str, Any] = {"mart": mart, "known_at": known_at and known_at.isoformat()}
    with ledger.engine.transaction():
        ledger.put(RECORDED, name, {**record, "files": _listed(path, [*ours, *files])})
    with ledger.engine.transaction():
        rows = copies.write(ledger, workspace, path, mart, known_at, set(ours) - set(files))
        record |= {"files": _listed(path, files), "edition": ledger.get(*EDITION)}
        ledger.put(RECORDED, name, {**record, "stamps": _stamps(path, record)})
    return rows


def _insist_on_a_place_apart(workspace: Workspace, path: Path, files: list[Path]) -> None:
    from entrepot.extract.files.inbox import DATA_EXTENSIONS
    from entrepot.extract.files.listing import patterns

    if files != [path] and not path.is_dir() and (path.exists() or path.suffix.lower() in DATA_EXTENSIONS):
        raise UsageError(
            f"An export cannot be {path.name}. Name a .duckdb file, or a folder for Parquet files. "
            'For one table as CSV: `entrepot sql "SELECT * FROM mart...." --format csv`.'
        )
    for name, source in workspace.project.sources.items():
        with suppress(ProjectError):  # a variable is not set, which the source says
            inboxes = patterns(workspace, source) if source.files else []
            if any(inbox.covers(None, file.as_posix()) for inbox, _ in inboxes for file in files):
                raise UsageError(f"The source {name} would load an export in {path}. Choose another path.")


def publish(ledger: Ledger, workspace: Workspace) -> list[Path]:
    """Write the exports of the project file that are behind the marts, missing or altered."""
    project, written = workspace.project, []
    for mart, declared in [(None, project.export), *((name, m.export) for name, m in project.marts.items())]:
        for path in ((workspace.folder / Path(text).expanduser()).resolve() for text in declared):
            record = ledger.get(RECORDED, _name(workspace, path)) or {}
            wanted = {
                "mart": mart,
                "known_at": None,
                "edition": ledger.get(*EDITION),
                "stamps": _stamps(path, record),
            }
            if record != record | wanted and not behind(ledger, project):
                export(ledger, workspace, path, mart)
                written.append(path)
    return written


def export_again(ledger: Ledger, workspace: Workspace) -> list[Path]:
    """Write every recorded export that is still there again, after an erasure or a restore.

    One whose marts are no longer declared is deleted. Gives the paths written or deleted.
    """
    from entrepot.marts.copies import clear

    project, done = workspace.project, []
    for name, record in ledger.all(RECORDED).items():
        path, mart = workspace.folder / name, record["mart"]
        files = [path.parent / file for file in record["files"]]
        clear(files)
        there = [file for file in files if file.exists()]
        if there and (mart in project.marts if mart else project.mart_relations()):
            known_at = record["known_at"] and datetime.fromisoformat(record["known_at"])
            _write(ledger, workspace, path.resolve(), mart, known_at)  # wherever it is, erasure reaches it
        else:
            for file in there:
                file.unlink()
            with ledger.engine.transaction():
                ledger.put(RECORDED, name, None)
        done += [path] if there else []
    return done


def _name(workspace: Workspace, path: Path) -> str:
    """Relative inside the project's folder, which can then be moved."""
    folder = workspace.folder.resolve()
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _listed(path: Path, files: list[Path]) -> list[str]:
    return sorted({file.relative_to(path.parent).as_posix() for file in files})


def _stamps(path: Path, record: dict[str, Any]) -> list[int | None]:
    files = (path.parent / file for file in record.get("files", []))
    return [file.stat().st_mtime_ns if file.exists() else None for file in files]
