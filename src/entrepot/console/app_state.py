"""The state that the console keeps between requests: the project, looked-up keys and background jobs."""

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
from entrepot.privacy.keys import ByValue, Key
from entrepot.project import read_project
from entrepot.secrets import redact
from entrepot.workspace import Progress, Workspace

T = TypeVar("T")
_MAX_CACHE_ENTRIES = 200


class Api(Warehouse, Overview):
    """The public Python API, plus the methods that only the console uses."""


class TokenCache(Generic[T]):
    """A cache of the most recent values, each stored under a random token.

    URLs hold the token, so that no person's key appears in a URL or in a browser's history.
    """

    def __init__(self) -> None:
        self.entries: OrderedDict[str, T] = OrderedDict()

    def put(self, value: T) -> str:
        """Store a value and return its token. If the cache is full, drop the oldest entry."""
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
    """A key that the user searched for, and its source."""

    source: str
    key: tuple[str, ...]
    by: str | None = None  # set if `key` is a person's value in this column

    @property
    def person(self) -> Key:
        return ByValue(self.by, self.key[0]) if self.by else self.key


@dataclass(frozen=True)
class Job:
    """An action, such as a run or an erasure, that was handed to the background thread."""

    title: str
    outcome: Future[object]
    notes: list[str]
    lookup_token: str | None  # identifies the person that the job is about, if any


class _NoteCollector(Progress):
    """A progress reporter that keeps a job's notes, for its page to show."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def note(self, message: str, **facts: object) -> None:
        self.messages.append(redact(message))


class AppState:
    """The state shared by all requests, including the one thread that runs jobs."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.lookups, self.jobs = TokenCache[Lookup](), TokenCache[Job]()
        self._project_bytes = b""
        self._warehouse_lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1)

    def make_read_only_workspace(self) -> ReadOnlyWorkspace:
        """Return a workspace for a page to read from. Parse the project file again if it has changed."""
        workspace = self.workspace
        file = workspace.folder / workspace.file_name
        has_sql_files = any(query.file for query in workspace.project.queries)  # they may have changed too
        if (content := file.read_bytes()) != self._project_bytes or has_sql_files:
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
        """Log an action and queue it behind earlier ones. Return the token of its job."""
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
        """True if a job is running or queued."""
        return not all(job.outcome.done() for job in list(self.jobs.entries.values()))

    def close(self) -> None:
        """Wait for the running job to finish, and cancel the queued ones."""
        if self.is_working:
            self.workspace.progress.note("Finishing the action that is under way.")
        self._worker.shutdown(cancel_futures=True)


def describe_error(error: BaseException) -> str:
    """Return a message for an exception that is safe to show on a page."""
    if isinstance(error, EntrepotError):
        return redact(str(error))
    if isinstance(error, OSError):
        return f"{error.filename or 'The system says'}: {error.strerror}. Mend that, and try again."
    if os.environ.get("ENTREPOT_DEBUG"):
        traceback.print_exception(error)
    # The exception's text may quote a delivered value, so show only its type.
    return (
        f"Entrepot met a fault of its own ({type(error).__name__}). Nothing is half loaded. "
        "Start the console with ENTREPOT_DEBUG=1 to see the details in its terminal, and report it."
    )
