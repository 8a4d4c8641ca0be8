"""The project file that the warehouse last followed. It may hold secrets, so it stays in `.entrepot/`."""

from contextlib import suppress
from copy import copy

from entrepot.errors import ProjectError
from entrepot.project import Project, read_project
from entrepot.project.storage import Storage
from entrepot.workspace import Workspace

_FILE = "applied.toml"


def save_project_file(workspace: Workspace) -> None:
    """Call it once the vault fits the project."""
    saved = workspace.home(_FILE)
    with suppress(FileNotFoundError, ProjectError):  # the file may have been edited since it was read
        content = (workspace.folder / workspace.file_name).read_bytes()
        if not saved.exists() or saved.read_bytes() != content:
            new_copy = saved.with_suffix(".new")
            new_copy.write_bytes(content)
            if read_project(new_copy) == workspace.project:
                new_copy.replace(saved)


def rewind_workspace(workspace: Workspace) -> Workspace:
    """As it is, if no earlier project file was kept."""
    rewound, saved = copy(workspace), workspace.home(_FILE)
    if saved.exists():
        rewound.project = adopt_storage(workspace.project, read_project(saved))
        rewound.file_name = str(saved.relative_to(workspace.folder))
    return rewound


def adopt_storage(current: Project, earlier: Project) -> Project:
    """An earlier project, in today's warehouse."""
    return earlier.model_copy(update={setting: getattr(current, setting) for setting in Storage.model_fields})
