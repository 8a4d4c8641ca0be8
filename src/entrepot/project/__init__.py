"""The project file as a validated, immutable model. This package reads no data."""

from entrepot.project.columns import Column
from entrepot.project.file import FILE_NAME, find_project, read_project
from entrepot.project.model import Project
from entrepot.project.shapes import Reference, Shape
from entrepot.project.sources import Source

__all__ = ["FILE_NAME", "Column", "Project", "Reference", "Shape", "Source", "find_project", "read_project"]
