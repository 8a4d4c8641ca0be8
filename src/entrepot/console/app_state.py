"""What the console keeps between requests: the project, the keys that were typed, and its own actions."""

import os
import secrets
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from entrepot.api import Warehouse
from entrepot.api.overview import Overview
from entrepot.console.read_only_workspace import ReadOnlyWorkspace
from entrepot.errors import EntrepotError, UsageError
from entrepot.project import read_project
from entrepot.secrets import redact
from entrepot.workspace import Progress, Workspace

T = TypeVar("T")
_MAX_CACHE_ENTRIES = 200


class Api(Warehouse, Overview):
    pass


class TokenCache(Generic[T]):
    """Keeps things under random names, so that no person's key enters an address or a browser's history."""

    def __init__(self) -> None:
        self.entries: OrderedDict[str, T] = OrderedDict()

    def put(self, value: T) -> str:
        token = secrets.token_urlsafe(9)
        self.entries[token] = value
        if len(self.entries) > _MAX_CACHE_ENTRIES:
            self.entries.popitem(last=False)
        return token

    def get(self, token: str) -> T:
        if (value := self.entries.get(token)) is None:
            raise UsageError("The console no longer has this page. Start again from the menu.")
        return value


@dataclass(frozen=True)
class Lookup:
    source: str
    key: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    title: str
    outcome: Future[object]
    notes: list[str]
    lookup_token: str | None  # the name of the lookup that it is about


class _NoteCollector(Progress):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def note(self, message: str, **facts: object) -> None:
        self.messages.append(redact(message))


class AppState:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.lookups, self.jobs = TokenCache[Lookup](), TokenCache[Job]()
        self._project_bytes = b""
        self._warehouse_lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1)

    def make_read_only_workspace(self) -> ReadOnlyWorkspace:
        """On the project file as it is now."""
        workspace = self.workspace
        file = workspace.folder / workspace.file_name
        if (content := file.read_bytes()) != self._project_bytes:
            workspace.project, self._project_bytes = read_project(file), content
        return ReadOnlyWorkspace(
            workspace.project,
            workspace.folder,
            workspace.progress,
            workspace.now,
            0.1,
            workspace.file_name,
            self._warehouse_lock,
        )

    def start_job(
        self, action: str, about: str, work: Callable[[Api], object], lookup_token: str | None = None
    ) -> str:
        """Log an action, and do it after those that were asked for before. Gives the name of its job."""
        read_only, notes = self.make_read_only_workspace(), _NoteCollector()
        Api(read_only).log(action, about)

        def run_job() -> object:
            try:
                with self._warehouse_lock if read_only.needs_exclusive_access else nullcontext():
                    return work(Api(replace(self.workspace, progress=notes)))
            except Exception:
                Api(read_only).log(action, about, "failed")
                raise

        title = f"{action.capitalize()} {about}".strip()
        return self.jobs.put(Job(title, self._worker.submit(run_job), notes.messages, lookup_token))

    @property
    def is_working(self) -> bool:
        return not all(job.outcome.done() for job in list(self.jobs.entries.values()))

    def close(self) -> None:
        if self.is_working:
            self.workspace.progress.note("Finishing the action that is under way.")
        self._worker.shutdown(cancel_futures=True)


def describe_error(error: BaseException) -> str:
    if isinstance(error, EntrepotError):
        return redact(str(error))
    if isinstance(error, OSError):
        return f"{error.filename or 'The system says'}: {error.strerror}. Mend that, and try again."
    if os.environ.get("ENTREPOT_DEBUG"):
        traceback.print_exception(error)
    # Its text may quote a delivered value, so only its kind is shown.
    return (
        f"Entrepot met a fault of its own ({type(error).__name__}). Nothing is half loaded. "
        "Start the console with ENTREPOT_DEBUG=1 to see the details in its terminal, and report it."
    )
