"""The interface to a place that stores files, and its implementation for the local disk."""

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
"""Seconds for which a file must stay unchanged to count as complete. Time spent reading it counts."""
_TICK = 0.011  # two writes within one tick of the kernel's clock get the same timestamp


class StillGrowing(SourceError):
    """A file is still being written. It is left for the next run, and does not block other files."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is still being written. It is left for the next run.")


class Entry(NamedTuple):
    """A file or a subfolder in a folder's listing."""

    name: str
    stamp: str | None = None  # None for a folder
    modified: float = 0.0


class FileStore(Protocol):
    """A place that stores files: the local disk, S3 or SFTP. Each method raises OSError when it fails."""

    def entries(self, folder: str) -> Iterator[Entry]:
        """List a folder. A folder that does not exist has no entries."""

    def fetch(self, path: str) -> AbstractContextManager[Path]:
        """Provide a local path to the file, or to a temporary copy of it."""

    def is_unchanged(self, path: str, entry: Entry) -> bool:
        """True if the file still matches its listing, after waiting long enough for a write to show."""

    def close(self) -> None: ...


class Disk:
    """The `FileStore` for local folders."""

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
            except OSError:  # a broken link, or deleted since the listing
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
    """True if some process is known to have the file open for writing.

    The test is to ask for a read lease, which Linux grants only on a file that has no writer.
    """
    if sys.platform != "linux":
        return False
    import fcntl

    with Path(path).open("rb", buffering=0) as file:
        try:
            # By default, a writer that opens the file during the lease would kill this process with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except BlockingIOError:
            return _has_reliable_leases(path)
        except OSError:  # another user's file, or a file system with no leases
            return False
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _has_reliable_leases(path: str) -> bool:
    """False on NFS and SMB, which may refuse a lease even though the file has no writer."""
    device = Path(path).stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    mounts = (line.split() for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    kinds = [fields[fields.index(b"-") + 1] for fields in mounts if fields[2] == number.encode()]
    return not any(kind.startswith((b"nfs", b"cifs", b"smb")) for kind in kinds)
