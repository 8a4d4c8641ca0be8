"""Replacing all the files of a folder atomically."""

import ctypes
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextmanager
def swap_out(folder: Path, files: Mapping[str, Path], own_names: Collection[str]) -> Iterator[Path]:
    """Put a substitute with `files` in the folder's place, and yield the path that the folder has moved to.

    The caller can then change the folder while readers see the substitute. The folder is swapped back
    afterwards, because mounts and permissions are tied to it. If the system cannot exchange two folders, the
    folder stays where it is, and its own path is yielded.
    """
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
    except OSError:  # a mount point, a read-only parent, or a file system without hard links
        exchanged = False
    try:
        yield substitute if exchanged else folder
    finally:
        if exchanged:
            _exchange(folder, substitute)
        remove_substitute(folder, own_names)


def remove_substitute(folder: Path, own_names: Collection[str]) -> None:
    """Delete the substitute folder. Files that another program put there move to the real folder."""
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
    """Swap two paths atomically, with Linux's renameat2. Return False if that is not possible."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None)
    return bool(rename and rename(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE) == 0)
