"""The base class of each group of operations."""

from entrepot.project import Project
from entrepot.workspace import Workspace


class Operations:
    """A group of operations on a workspace. It holds no connection between calls, so it blocks no run."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @property
    def project(self) -> Project:
        return self.workspace.project
