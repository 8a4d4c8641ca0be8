"""The project file that the warehouse last followed. It may hold secrets, so it stays in `.entrepot/`."""

from contextlib import suppress
from copy import copy

from entrepot.errors import ProjectError
from entrepot.project import Project, read_project
from entrepot.project.storage import Storage
from entrepot.workspace import Workspace

_KEPT = "applied.toml"


def save_project_file(workspace: Workspace) -> None:
    """Call it once the vault fits the project."""
    kept = workspace.home(_KEPT)
    with suppress(FileNotFoundError, ProjectError):  # the file may have been edited since it was read
        content = (workspace.folder / workspace.file_name).read_bytes()
        if not kept.exists() or kept.read_bytes() != content:
            fresh = kept.with_suffix(".new")
            fresh.write_bytes(content)
            if read_project(fresh) == workspace.project:
                fresh.replace(kept)


def rewind_workspace(workspace: Workspace) -> Workspace:
    """As it is, if no earlier project file was kept."""
    then, kept = copy(workspace), workspace.home(_KEPT)
    if kept.exists():
        then.project = adopt_storage(workspace.project, read_project(kept))
        then.file_name = str(kept.relative_to(workspace.folder))
    return then


def adopt_storage(today: Project, then: Project) -> Project:
    """An earlier project, in today's warehouse."""
    return then.model_copy(update={setting: getattr(today, setting) for setting in Storage.model_fields})
