"""The `run --watch` command: repeated runs, until it is stopped."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

from entrepot.commands.run import run
from entrepot.errors import EntrepotError, ProjectError, UsageError
from entrepot.project import read_project
from entrepot.report import Report
from entrepot.secrets import redact
from entrepot.workspace import Workspace

_SIGNAL_POLL_INTERVAL = 0.1  # seconds


def watch(
    workspace: Workspace,
    names: Sequence[str],
    every: timedelta,
    on_report: Callable[[Report], None],
    *,
    full: bool = False,
    stop: threading.Event | None = None,
) -> None:
    """Run repeatedly, pausing for `every` between runs without holding the lock or the warehouse.

    SIGINT, SIGTERM or `stop` ends it after the current run. `full` applies only to the first run.
    """
    stop = stop or threading.Event()
    with _catch_signals() as received:
        while not (received or stop.is_set()):
            try:
                report = run(_reread_project(workspace), names, full=full)
                full = False
            except UsageError:
                raise  # every later run would fail in the same way
            except EntrepotError as error:
                report = Report(failures={"run": redact(str(error))})
            on_report(report)
            left = every.total_seconds()
            while left > 0 and not received and not stop.wait(min(left, _SIGNAL_POLL_INTERVAL)):
                left -= _SIGNAL_POLL_INTERVAL


def _reread_project(workspace: Workspace) -> Workspace:
    """Return the workspace with the project file read again.

    A run with an outdated project would revert a migration that another command has made since.
    """
    try:
        return replace(workspace, project=read_project(workspace.folder / workspace.file_name))
    except (ProjectError, OSError) as error:  # it may be half written
        raise EntrepotError(str(error)) from None


@contextmanager
def _catch_signals() -> Iterator[list[int]]:
    """Yield a list to which the first SIGINT or SIGTERM is appended. The handler takes no lock.

    A second signal ends the process at once, which is as safe as any other crash.
    """
    received: list[int] = []
    caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def handle(number: int, _: object) -> None:
        received.append(number)
        for other in caught:
            signal.signal(other, signal.SIG_DFL)

    before = {number: signal.signal(number, handle) for number in caught}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
