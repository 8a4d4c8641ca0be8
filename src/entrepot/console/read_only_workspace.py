"""The workspace through which pages read the warehouse: never writing, and letting any run go first."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from entrepot.commands import heartbeat
from entrepot.engines import Engine, Mode
from entrepot.errors import BusyError, UsageError
from entrepot.ledger import Ledger, state
from entrepot.ledger.ledger import FORMAT
from entrepot.secrets import expand_variables
from entrepot.workspace import Workspace

GRACE_SECONDS = 10.0  # how long a page may keep a run waiting; the run gives up after a minute
_LOCK_TIMEOUT_SECONDS = 0.3  # how long to wait for another page's query
_PAUSE_SECONDS = 0.12  # longer than a waiting run's retry interval, so the run connects first


@dataclass
class ReadOnlyWorkspace(Workspace):
    """A workspace that cannot take the write lock. On a DuckDB file, it serves one page at a time."""

    # Shared by all pages and jobs, because a process can attach a DuckDB file only once.
    warehouse_lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def needs_exclusive_access(self) -> bool:
        """True if the warehouse is a DuckDB file rather than a server."""
        return "://" not in expand_variables(self.project.warehouse, secret=False)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Always raise. A page asks for the write lock only for an upgrade or an erasure, left to a run."""
        with self.connect() as engine:
            ledger = Ledger(engine)
            is_upgrade_due = ledger.exists() and (
                ledger.format < FORMAT or ledger.get(state.UPGRADED_FROM) is not None
            )
        if heartbeat.read_progress(self):
            raise BusyError(f"{'An upgrade' if is_upgrade_due else 'An erasure'} is under way.")
        if is_upgrade_due:
            raise UsageError(
                "The warehouse is from an earlier release, so no data is shown. Run now to upgrade it."
            )
        raise UsageError("An erasure is unfinished, so no data is shown. Run now to finish it.")
        yield

    @contextmanager
    def connect(self, mode: Mode = "read") -> Iterator[Engine]:
        """Connect to the warehouse. On a DuckDB file, raise BusyError if another page keeps it in use."""
        with ExitStack() as held_lock:
            if self.needs_exclusive_access:
                if not self.warehouse_lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
                    raise BusyError("The console is working on another page.")
                held_lock.callback(self.warehouse_lock.release)
                if heartbeat.read_progress(self):
                    time.sleep(_PAUSE_SECONDS)
            with super().connect(mode) as engine:
                if mode == "dry_run":  # a dry run works on a copy, so other pages need not wait
                    held_lock.close()
                with (
                    self._interrupt_for_run(engine)
                    if self.needs_exclusive_access and mode == "read"
                    else ExitStack()
                ):
                    yield engine

    @contextmanager
    def _interrupt_for_run(self, engine: Engine) -> Iterator[None]:
        """Interrupt a long query, such as a profile's, before a waiting run times out."""
        finished, interrupted = threading.Event(), threading.Event()

        def watch() -> None:
            last_without_run = time.monotonic()
            while not finished.wait(0.01 if interrupted.is_set() else 0.25):
                if not heartbeat.read_progress(self):
                    last_without_run = time.monotonic()
                elif time.monotonic() - last_without_run > GRACE_SECONDS:
                    interrupted.set()
                    engine.local.interrupt()

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        except Exception:
            if interrupted.is_set():
                raise BusyError("The page has given way to a run.") from None
            raise
        finally:
            finished.set()
            watcher.join()
