"""Changing all the files of a folder at one instant."""

import ctypes
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def stood_in_for(folder: Path, files: Mapping[str, Path], ours: Collection[str]) -> Iterator[Path]:
    """Put a folder with these files in its place, and give where it has gone, so that it can be changed
    unseen. It then comes back, since mounts and permissions cling to it. Where the system cannot exchange
    two folders, it stays where it is."""
    if sys.platform != "linux":
        yield folder
        return
    aside = _aside(folder)
    try:
        aside.mkdir()
        for name, file in files.items():
            (aside / name).hardlink_to(file)
        shutil.copystat(folder, aside)
        shutil.chown(aside, folder.stat().st_uid, folder.stat().st_gid)
        exchanged = _exchange(folder, aside)
    except OSError:  # it is a mount point, its parent is not ours to write, or its disk has no links
        exchanged = False
    try:
        yield aside if exchanged else folder
    finally:
        if exchanged:
            _exchange(folder, aside)
        clear_stand_in(folder, ours)


def clear_stand_in(folder: Path, ours: Collection[str]) -> None:
    """What another program put there meanwhile goes to the folder that it was meant for."""
    if (aside := _aside(folder)).is_dir():
        for entry in aside.iterdir():
            if entry.name in ours:
                entry.unlink()
            else:
                entry.replace(folder / entry.name)
        aside.rmdir()


def _aside(folder: Path) -> Path:
    return folder.parent / f".{folder.name}.entrepot-aside"


def _exchange(one: Path, other: Path) -> bool:
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
