"""A copy of the project file that was last applied to the warehouse.

It may contain secrets, so it is kept in `.entrepot/`.
"""

from contextlib import suppress
from copy import copy

from entrepot.errors import ProjectError
from entrepot.project import Project, read_project
from entrepot.project.storage import Storage
from entrepot.workspace import Workspace

_FILE = "applied.toml"


def save_project_file(workspace: Workspace) -> None:
    """Save a copy of the project file. Call it once the vault has been migrated to that file."""
    saved = workspace.home(_FILE)
    with suppress(FileNotFoundError, ProjectError):  # the file may have been edited since it was read
        content = (workspace.folder / workspace.file_name).read_bytes()
        if not saved.exists() or saved.read_bytes() != content:
            new_copy = saved.with_suffix(".new")
            new_copy.write_bytes(content)
            if read_project(new_copy, workspace.folder) == workspace.project:
                new_copy.replace(saved)


def rewind_workspace(workspace: Workspace) -> Workspace:
    """Return a copy of the workspace that uses the last applied project file, if one was saved."""
    rewound, saved = copy(workspace), workspace.home(_FILE)
    if saved.exists():
        rewound.project = adopt_storage(workspace.project, read_project(saved, workspace.folder))
        rewound.file_name = str(saved.relative_to(workspace.folder))
    return rewound


def adopt_storage(current: Project, earlier: Project) -> Project:
    """Return the earlier project with the storage settings of the current one."""
    return earlier.model_copy(update={setting: getattr(current, setting) for setting in Storage.model_fields})
