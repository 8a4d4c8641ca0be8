"""The local folders that files are delivered to."""

import os
from pathlib import Path

from entrepot.errors import ProjectError
from entrepot.extract.files.folders import Disk
from entrepot.extract.files.listing import is_temporary, parse_patterns, walk
from entrepot.extract.files.patterns import Pattern, normalise_file_name
from entrepot.project import Source
from entrepot.workspace import Workspace

_TABLE_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet")
DATA_EXTENSIONS = (*_TABLE_EXTENSIONS, ".json", ".jsonl", ".ndjson", ".xml", ".gz", ".zip")


def list_unmatched_files(workspace: Workspace) -> list[str]:
    """List the files in the sources' local folders that no source matches, relative to the project."""
    local = [
        pattern
        for source in workspace.project.sources.values()
        for pattern in _local_patterns(workspace, source)
    ]
    project_folder = Path(os.path.normpath(workspace.folder)).as_posix().rstrip("/") + "/"
    settings = workspace.project.model_dump_json(exclude_defaults=True) if local else ""
    strays: set[str] = set()
    for pattern in {(p.base, p.steps[:-1]): p for p in local}.values():
        try:
            files = list(walk(Disk(), pattern))
        except OSError:  # reported when the source is extracted
            continue
        for relative_path, entry in files:
            path = pattern.base + normalise_file_name(relative_path)
            if is_temporary(pattern, entry.name) or entry.name in ("Thumbs.db", "desktop.ini"):
                continue
            if any(other.covers(None, path) for other in local):
                continue
            # The project's folder also holds the warehouse, scripts, notes and files named in settings.
            not_data = not entry.name.lower().endswith(DATA_EXTENSIONS) or entry.name.endswith(".schema.json")
            project_path = path.removeprefix(project_folder)
            if (
                not (project_folder.startswith(pattern.base) and not_data)
                and f'"{project_path}"' not in settings
            ):
                strays.add(project_path)
    return sorted(strays)


def inbox_path(workspace: Workspace, source: Source, name: str) -> Path | None:
    """Return the local path for a delivery of this name, or None if the source would not read it.

    The file need not exist.
    """
    if not source.files or "\\" in name or "\0" in name:
        return None
    patterns = parse_patterns(workspace, source)
    for pattern, prefix in patterns:
        relative_path = name.removeprefix(prefix)
        steps = relative_path.split("/")
        if (
            pattern.server
            or relative_path.startswith(("delta:", *(other for _, other in patterns if other)))
            or pattern.match(normalise_file_name(relative_path)) is None
        ):
            continue
        is_safe = all(0 < len(step.encode(errors="replace")) < 256 and step[0] != "." for step in steps)
        if is_safe and not Path(relative_path).drive and not is_temporary(pattern, steps[-1]):
            return Path(pattern.base, relative_path)
    return None


def _local_patterns(workspace: Workspace, source: Source) -> list[Pattern]:
    try:
        return [p for p, _ in parse_patterns(workspace, source) if not p.server] if source.files else []
    except ProjectError:  # an environment variable is not set; reported when the source is extracted
        return []
