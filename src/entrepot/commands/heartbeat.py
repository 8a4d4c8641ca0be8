"""What the project's writer is doing, kept in a file so that another process can show it."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from entrepot.workspace import Progress, Workspace

_FILE = "progress.json"
_WRITE_INTERVAL = 0.25  # seconds between two writes


@dataclass(frozen=True)
class Heartbeat:
    since: datetime
    step: str
    done: int
    total: int


class _RecordingProgress(Progress):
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
    """Enter it with the project's lock held."""
    recorder, since, finished = (
        _RecordingProgress(workspace.progress),
        workspace.now().isoformat(),
        threading.Event(),
    )
    file, partial = workspace.home(_FILE), workspace.home(_FILE + ".partial")

    def write() -> None:
        with suppress(OSError):  # showing progress is no reason to fail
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
    """None if nothing is writing. A crash leaves the file behind, but not the lock."""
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
