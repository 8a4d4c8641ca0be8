"""What a place that holds files can do, and the one on this machine's disk."""

import os
import signal
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

from entrepot.errors import SourceError

QUIET = 0.5
"""Seconds for which a file must have stood still. They pass while it is read."""
_TICK = 0.011  # within one tick of the kernel's clock, a second write leaves the same stamp


class StillGrowing(SourceError):
    """A file is not complete yet. It is left for the next run, and stops no other."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is still being written. It is left for the next run.")


class Entry(NamedTuple):
    name: str
    stamp: str | None = None  # None for a folder
    modified: float = 0.0


class FileStore(Protocol):
    """Each method raises OSError when it fails."""

    def entries(self, folder: str) -> Iterator[Entry]:
        """Nothing, if there is no such folder."""

    def fetch(self, path: str) -> AbstractContextManager[Path]:
        """The file, or a passing copy of it, on this machine."""

    def is_unchanged(self, path: str, entry: Entry) -> bool:
        """Whether the file is as it was listed, once it has had time to show otherwise."""

    def close(self) -> None: ...


class Disk:
    def __init__(self) -> None:
        self._started_at = time.time()

    def entries(self, folder: str) -> Iterator[Entry]:
        try:
            with os.scandir(folder) as listing:
                found = list(listing)
        except (FileNotFoundError, NotADirectoryError):
            return
        for item in found:
            try:
                status = item.stat()
            except OSError:  # a broken link, or gone since
                continue
            if stat.S_ISREG(status.st_mode):
                yield Entry(item.name, _stamp(status), status.st_mtime)
            elif stat.S_ISDIR(status.st_mode) and not (item.is_symlink() and _links_to_ancestor(Path(item))):
                yield Entry(item.name)

    @contextmanager
    def fetch(self, path: str) -> Iterator[Path]:
        _wait_until(min(Path(path).stat().st_ctime, self._started_at) + _TICK)
        yield Path(path)

    def is_unchanged(self, path: str, entry: Entry) -> bool:
        _wait_until(min(entry.modified, self._started_at) + QUIET)
        try:
            return _stamp(Path(path).stat()) == entry.stamp and not _has_writer(path)
        except FileNotFoundError:
            return False

    def close(self) -> None:
        pass


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _links_to_ancestor(link: Path) -> bool:
    target = link.resolve()
    return any(folder.resolve().is_relative_to(target) for folder in link.parents)


def _wait_until(moment: float) -> None:
    if (remaining := moment - time.time()) > 0:
        time.sleep(remaining)


def _has_writer(path: str) -> bool:
    """Linux grants a read lease only on a file that nobody has open for writing."""
    if sys.platform != "linux":
        return False
    import fcntl

    with Path(path).open("rb", buffering=0) as file:
        try:
            # A writer that comes during the lease would otherwise end this process with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return _has_reliable_leases(path)
        except OSError:  # another user's file, or a file system with no leases
            return False
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _has_reliable_leases(path: str) -> bool:
    """NFS and SMB refuse leases for reasons of their own, so there a refusal says nothing."""
    device = Path(path).stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    kinds = [fields[fields.index(b"-") + 1] for fields in mounts if fields[2] == number.encode()]
    return not any(kind.startswith((b"nfs", b"cifs", b"smb")) for kind in kinds)
