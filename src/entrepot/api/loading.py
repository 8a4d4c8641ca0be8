"""Operations that change the warehouse. Each is safe to repeat."""

from collections.abc import Callable
from datetime import timedelta
from os import PathLike, fspath, sep
from pathlib import Path
from threading import Event

from entrepot.api.operations import Operations
from entrepot.report import Report


class Loading(Operations):
    def run(self, *sources: str, dry_run: bool = False, full: bool = False) -> Report:
        """Extract, check and load what is new, then update the marts. By default, from every source."""
        from entrepot.commands.run import run

        return run(self.workspace, sources, dry_run=dry_run, full=full)

    def watch(
        self,
        *sources: str,
        on_report: Callable[[Report], None],
        every: timedelta = timedelta(seconds=5),
        full: bool = False,
        stop: Event | None = None,
    ) -> None:
        """Run again and again, until SIGINT, SIGTERM or `stop`. `full` applies to the first run."""
        from entrepot.commands.watch import watch

        watch(self.workspace, sources, every, on_report, full=full, stop=stop)

    def approve(self, batch: int) -> Report:
        """Load a held batch, or let a waiting one pass the gap before it."""
        from entrepot.commands.review import approve

        return approve(self.workspace, batch)

    def discard(self, batch: int) -> Report:
        """Set aside a stopped batch, or the bad rows of a loaded one that wait for a person."""
        from entrepot.commands.review import discard

        return discard(self.workspace, batch)

    def undo(self, batch: int) -> Report:
        """Withdraw a loaded batch. Load times before now still show it."""
        from entrepot.commands.review import undo

        return undo(self.workspace, batch)

    def migrate(self, *, confirmed: bool = False) -> Report:
        """Apply an edit of the project file. One that drops history or changes a key must be confirmed."""
        from entrepot.commands.rebuild import migrate

        return migrate(self.workspace, confirmed=confirmed)

    def backup(self, path: str | PathLike[str]) -> Path:
        """Write the warehouse and the raw batches to one new file, or to a dated one in a folder."""
        from entrepot.commands.backup import backup

        if fspath(path).endswith(("/", sep)):
            Path(path).mkdir(parents=True, exist_ok=True)
        return backup(self.workspace, Path(path))

    def restore(
        self, path: str | PathLike[str], *, overwrite: bool = False, without_journal: bool = False
    ) -> Report:
        """Go back to a backup, and apply again the erasures made since."""
        from entrepot.commands.restore import restore

        return restore(self.workspace, Path(path), overwrite=overwrite, without_journal=without_journal)

    def rebuild(self, *, vault: bool = False, reread: bool = False) -> Report:
        """Derive the marts and documents again, with the same surrogate keys.

        With `vault`, the vault is first replayed from the raw batches, each read as it was when it loaded;
        with `reread`, as the project file says today.
        """
        from entrepot.commands.rebuild import rebuild

        return rebuild(self.workspace, vault=vault or reread, reread=reread)
