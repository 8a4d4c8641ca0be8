"""Progress and messages on standard error: a progress bar on a terminal, plain or JSON lines in a log."""

import json
import re
import sys
from datetime import UTC, datetime

from entrepot.secrets import redact
from entrepot.workspace import Progress


def escape_controls(text: str) -> str:
    """Escape control characters other than newlines, so that delivered text cannot control the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


class LineProgress(Progress):
    """A progress reporter that writes each message as a line of text or JSON, with secrets redacted."""

    def __init__(self, *, json: bool = False) -> None:
        self.json = json

    def status_changed(self, what: str, status: str, **facts: object) -> None:
        self._write("info", f"{what}: {status}", status=status, **facts)

    def note(self, message: str, **facts: object) -> None:
        self._write("info", message, **facts)

    def error(self, message: str) -> None:
        self.close()
        self._write("error", message)

    def close(self) -> None:
        """Remove the progress bar, if there is one. Call this before printing results."""

    def _write(self, level: str, message: str, **facts: object) -> None:
        message = redact(message)
        if self.json:
            line = json.dumps(
                {"time": datetime.now(UTC).isoformat(), "level": level, "message": message, **facts}
            )
        else:
            line = escape_controls(f"Error: {message}" if level == "error" else message)
        print(line, file=sys.stderr, flush=True)


def create_progress_bar() -> LineProgress:
    """Return a reporter that also draws a progress bar. Its class is local, as `rich` imports slowly."""
    from rich import progress
    from rich.console import Console

    class BarProgress(LineProgress):
        def __init__(self) -> None:
            super().__init__()
            self.bar = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self.task = self.bar.add_task("")

        def step(self, what: str, done: int = 0, total: int = 0) -> None:
            self.bar.update(self.task, description=escape_controls(what), completed=done, total=total or 1)
            self.bar.start()

        def status_changed(self, what: str, status: str, **facts: object) -> None:
            """Print nothing: the summary at the end of the command gives each batch's status."""

        def close(self) -> None:
            if self.bar.live.is_started:
                self.bar.stop()

    return BarProgress()
