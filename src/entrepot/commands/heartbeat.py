"""The progress of the command that is writing, kept in a file so that another process can show it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from entrepot.workspace import Progress, Workspace

_FILE = "progress.json"
_WRITE_INTERVAL = 0.25  # seconds


@dataclass(frozen=True)
class Heartbeat:
    """When the writing command started, and the step that it has reached."""

    since: datetime
    step: str
    done: int
    total: int


class _RecordingProgress(Progress):
    """Remembers the latest step, and passes every report on to `listener`."""

    def __init__(self, listener: Progress) -> None:
        self.listener = listener
        self.latest = ("Starting", 0, 0)

    def step(self, what: str, done: int = 0, total: int = 0) -> None:
        self.latest = (what, done, total)
        self.listener.step(what, done, total)

    def status_changed(self, what: str, status: str, **facts: object) -> None:
        self.listener.status_changed(what, status, **facts)

    def note(self, message: str, **facts: object) -> None:
        self.listener.note(message, **facts)


@contextmanager
def publish_progress(workspace: Workspace) -> Iterator[None]:
    """Write the workspace's progress to the file while the block runs. Hold the project's lock first."""
    recorder, since, finished = (
        _RecordingProgress(workspace.progress),
        workspace.now().isoformat(),
        threading.Event(),
    )
    file, partial = workspace.home(_FILE), workspace.home(_FILE + ".partial")

    def write() -> None:
        with suppress(OSError):  # a failure to show progress must not fail the command
            partial.write_text(json.dumps([since, *recorder.latest]))
            partial.replace(file)

    def write_until_finished() -> None:
        while not finished.wait(_WRITE_INTERVAL):
            write()

    write()
    thread = threading.Thread(target=write_until_finished, daemon=True)
    thread.start()
    workspace.progress = recorder
    try:
        yield
    finally:
        workspace.progress = recorder.listener
        finished.set()
        thread.join()
        with suppress(OSError):
            file.unlink()


def read_progress(workspace: Workspace) -> Heartbeat | None:
    """Return the writing command's progress, or None if no command is writing.

    A crash leaves the file behind but releases the lock, so the lock is checked too.
    """
    from filelock import FileLock, Timeout

    try:
        since, step, done, total = json.loads(workspace.home(_FILE).read_text())
    except (OSError, ValueError):
        return None
    try:
        with FileLock(workspace.home("lock"), timeout=0, mode=0o600):
            return None
    except Timeout:
        return Heartbeat(datetime.fromisoformat(since), step, done, total)
