"""A project in its folder: its own files, its lock, its clock, and the way to its warehouse."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from entrepot.engines import Engine, Mode, connect
from entrepot.errors import BusyError
from entrepot.project import FILE_NAME, Project

_LOCK_WAIT_FACTOR = 60  # times the patience: a command of our own will end, however large its load


class Progress:
    """Hears what a long operation is doing. This one keeps quiet."""

    def step(self, what: str, done: int = 0, total: int = 0) -> None:
        """Work that begins now."""

    def status_changed(self, what: str, status: str, **facts: object) -> None:
        """A batch has a new status."""

    def note(self, message: str, **facts: object) -> None:
        """Something that the user should know. It never holds a delivered value."""


@dataclass
class Workspace:
    project: Project
    folder: Path
    progress: Progress = field(default_factory=Progress)
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    patience: float = 60.0  # seconds to wait for another process
    file_name: str = FILE_NAME
    _locked: bool = field(default=False, init=False)

    def home(self, *parts: str) -> Path:
        """A path under `.entrepot/`, which only its owner can enter."""
        return self.folder.joinpath(".entrepot", *parts)

    def make_folder(self, *parts: str) -> Path:
        """A folder under `.entrepot/`, made if need be."""
        for depth in range(len(parts) + 1):
            self.home(*parts[:depth]).mkdir(mode=0o700, exist_ok=True)
        return self.home(*parts)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A private folder for passing files. What a crash leaves there goes with the next writer."""
        parent = self.make_folder("scratch") if self._locked else None
        with tempfile.TemporaryDirectory(prefix="entrepot-", dir=parent) as folder:
            yield Path(folder)

    @contextmanager
    def connect(self, mode: Mode = "read") -> Iterator[Engine]:
        """Hold the warehouse only while it is needed: on DuckDB, a writer and readers shut each other out."""
        with self.scratch() as scratch:
            engine = connect(
                self.project, self.folder, scratch, mode=mode, patience=self.patience, note=self.progress.note
            )
            with closing(engine):
                yield engine

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Be the project's only writer. The system frees the lock when a process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.make_folder() / "lock", mode=0o600)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            self.progress.note("Another command is changing this project. Waiting for it to end.")
            try:
                lock.acquire(timeout=self.patience * _LOCK_WAIT_FACTOR)
            except Timeout:
                raise BusyError("Another command is still changing this project. Try again later.") from None
        mask = os.umask(0o077)
        self._locked = True
        try:
            shutil.rmtree(self.home("scratch"), ignore_errors=True)
            yield
        finally:
            self._locked = False
            os.umask(mask)
            lock.release()
