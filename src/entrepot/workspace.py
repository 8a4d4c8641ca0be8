"""The workspace: a project with its folder, lock, clock and connection to the warehouse."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from entrepot.engines import Engine, Mode, connect
from entrepot.errors import BusyError, ProjectError
from entrepot.garbage import collect_seldom
from entrepot.project import FILE_NAME, Project, find_project, read_project
from entrepot.secrets import expand_variables, redact
from entrepot.state_files import StateFiles

_LOCK_WAIT_FACTOR = 60  # multiplies `patience`: another Entrepot command will end, but may load for long


class Progress:
    """Receives the progress of a long operation. This base class ignores it."""

    def step(self, what: str, done: int = 0, total: int = 0) -> None:
        """Report that a step is starting, with `done` of `total` already finished."""

    def status_changed(self, what: str, status: str, **facts: object) -> None:
        """Report that the batch labelled `what` has a new status."""

    def note(self, message: str, **facts: object) -> None:
        """Report something that the user should know. The message must not contain a delivered value."""


@dataclass
class Workspace:
    """A project in its folder. Entrepot keeps its own files there, under `.entrepot/`."""

    project: Project
    folder: Path
    progress: Progress = field(default_factory=Progress)
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    patience: float = 60.0  # seconds to wait for another process
    file_name: str = FILE_NAME
    own_file_name: str = field(init=False)  # `file_name`, even while an earlier version stands in for it
    _locked: bool = field(default=False, init=False)
    _journals: dict[str, StateFiles] = field(
        default_factory=dict, init=False
    )  # on shared storage, by address

    def __post_init__(self) -> None:
        self.own_file_name = self.file_name

    @classmethod
    def at(cls, path: Path) -> Self:
        """Return the workspace of the project whose file is at `path`, in that folder, or above it."""
        file = find_project(path)
        return cls(read_project(file), file.parent, file_name=file.name)

    def home(self, *parts: str) -> Path:
        """Return a path under `.entrepot/`, a folder that only its owner can read."""
        return self.folder.joinpath(".entrepot", *parts)

    def make_folder(self, *parts: str) -> Path:
        """Return a folder under `.entrepot/`, creating it if needed."""
        for depth in range(len(parts) + 1):
            self.home(*parts[:depth]).mkdir(mode=0o700, exist_ok=True)
        return self.home(*parts)

    @property
    def shared_storage(self) -> str | None:
        """The address under which the project's files are kept, unless that is `.entrepot/`."""
        if not (address := expand_variables(self.project.shared_storage, secret=False)):
            return None
        if "://" not in expand_variables(self.project.warehouse, secret=False):
            raise ProjectError(
                "`shared_storage` needs a warehouse on a server, whose lock keeps two machines from writing "
                "at once. Set `warehouse` to a postgresql:// address, or remove `shared_storage`."
            )
        return _check_address(address)

    @property
    def journal_address(self) -> str | None:
        """The address of the journal of erasures, unless it is in a folder."""
        privacy = self.project.privacy
        if "://" in (given := expand_variables(privacy.journal, secret=False)):
            return _check_address(given)
        is_default = "journal" not in privacy.model_fields_set
        return f"{shared}/journal" if is_default and (shared := self.shared_storage) else None

    def open_files(self, scratch: Path | None = None) -> StateFiles:
        """Return the files that the project keeps. Those on shared storage are copied under `scratch`."""
        if not (address := self.shared_storage):
            return StateFiles(self.home())
        from entrepot.shared_files import SharedFiles

        return SharedFiles(address, scratch)

    def open_shared_journal(self, address: str) -> StateFiles:
        """Return the files of a journal on shared storage, as they were at the last `refresh_journal`."""
        from entrepot.shared_files import SharedFiles

        if address not in self._journals:
            self._journals[address] = SharedFiles(address)
        return self._journals[address]

    def refresh_journal(self) -> None:
        for files in list(self._journals.values()):
            files.refresh()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a private temporary folder. If a writer crashes, the next writer removes its leftovers."""
        parent = self.make_folder("scratch") if self._locked else None
        with tempfile.TemporaryDirectory(prefix="entrepot-", dir=parent) as folder:
            yield Path(folder)

    @contextmanager
    def connect(self, mode: Mode = "read") -> Iterator[Engine]:
        """Connect to the warehouse. Keep it short: on DuckDB, a writer and readers block each other."""
        with collect_seldom(), self.scratch() as scratch:
            engine = connect(
                self.project, self.folder, scratch, mode=mode, patience=self.patience, note=self.progress.note
            )
            with closing(engine):
                self.refresh_journal()  # only now, as the engine may have waited for another writer
                yield engine

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the project's write lock. The operating system releases it if the process dies."""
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


def _check_address(address: str) -> str:
    """Return an address of shared storage without a slash at its end."""
    if not re.fullmatch(r"s3://[\w.-]+(/[^/?*#]+)*/?", address):
        raise ProjectError(
            f'{redact(address)} is no address of shared storage. Write one such as "s3://bucket/shop", and '
            "give its login in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    return address.rstrip("/")
