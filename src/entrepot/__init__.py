"""Entrepot loads a data warehouse whose history is right in any order of arrival."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from entrepot.errors import EntrepotError
from entrepot.garbage import collect_seldom

if TYPE_CHECKING:
    from entrepot.api import Warehouse
    from entrepot.discover.proposal import Proposal

__all__ = ["EntrepotError", "init", "open"]


@collect_seldom()
def open(path: str | PathLike[str] = ".") -> Warehouse:
    """Open the project whose `entrepot.toml` is at `path`, in that folder, or above it."""
    from entrepot.api import Warehouse

    return Warehouse.at(path)


@collect_seldom()
def init(
    *samples: str | PathLike[str],
    project: str | PathLike[str] = ".",
    dry_run: bool = False,
    add: bool = False,
    tables: str | list[str] | tuple[str, ...] = (),
    capture: bool = False,
) -> Proposal:
    """Write a project file in the folder `project`, proposed from sample files or an address.

    The options are those of `entrepot init`.
    """
    from entrepot.api.discovery import init

    return init(*samples, project=project, dry_run=dry_run, add=add, tables=tables, capture=capture)
