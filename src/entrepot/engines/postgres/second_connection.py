"""Background execution of SQL on a second connection, while the first does other work."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, RLock, Thread

import psycopg

from entrepot.engines.postgres.connection import Connection
from entrepot.errors import EntrepotError


@contextmanager
def run_on_second_connection(connect: Callable[[], Connection], statements: str) -> Iterator[None]:
    """Try to run SQL statements on a second connection while the block runs.

    When the block ends, they have either committed or never will. The caller must check which, and run them
    itself if need be: a role may be refused a second connection, and a pooler may keep it waiting until the
    first one closes.
    """
    opened: list[Connection] = []
    # If the block ends before the thread has connected, the caller takes this lock and the SQL never runs.
    right_to_start, ended = RLock(), Event()

    def run() -> None:
        try:
            with suppress(EntrepotError, psycopg.Error), closing(connect()) as connection:
                opened.append(connection)
                if right_to_start.acquire(blocking=False):
                    with connection.transaction():  # so that nothing commits if the run is killed
                        # Leave the cores to the first connection.
                        connection.execute("SET max_parallel_maintenance_workers = 0")
                        connection.execute(statements.encode())
        finally:
            ended.set()

    Thread(target=run, daemon=True).start()
    try:
        yield
        if not right_to_start.acquire(blocking=False):
            ended.wait()
    finally:
        while not right_to_start.acquire(blocking=False) and not ended.is_set():
            with suppress(psycopg.Error):
                opened[0].cancel_safe()
            ended.wait(1)
