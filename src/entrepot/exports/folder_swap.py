"""Changing all the files of a folder at one instant."""

import ctypes
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def swap_out(folder: Path, files: Mapping[str, Path], own_names: Collection[str]) -> Iterator[Path]:
    """Put a folder with these files in its place, and give where it has gone, so that it can be changed
    unseen. It then comes back, since mounts and permissions cling to it. Where the system cannot exchange
    two folders, it stays where it is."""
    if sys.platform != "linux":
        yield folder
        return
    substitute = _get_substitute_path(folder)
    try:
        substitute.mkdir()
        for name, file in files.items():
            (substitute / name).hardlink_to(file)
        shutil.copystat(folder, substitute)
        shutil.chown(substitute, folder.stat().st_uid, folder.stat().st_gid)
        exchanged = _exchange(folder, substitute)
    except OSError:  # it is a mount point, its parent is not ours to write, or its disk has no links
        exchanged = False
    try:
        yield substitute if exchanged else folder
    finally:
        if exchanged:
            _exchange(folder, substitute)
        remove_substitute(folder, own_names)


def remove_substitute(folder: Path, own_names: Collection[str]) -> None:
    """What another program put there meanwhile goes to the folder that it was meant for."""
    if (substitute := _get_substitute_path(folder)).is_dir():
        for entry in substitute.iterdir():
            if entry.name in own_names:
                entry.unlink()
            else:
                entry.replace(folder / entry.name)
        substitute.rmdir()


def _get_substitute_path(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.entrepot-aside"


def _exchange(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
