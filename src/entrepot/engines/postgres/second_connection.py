"""Statements on a second connection, while the first does other work."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Event, RLock, Thread

import psycopg

from entrepot.engines.postgres.connection import Connection
from entrepot.errors import EntrepotError


@contextmanager
def run_on_second_connection(connect: Callable[[], Connection], statements: str) -> Iterator[None]:
    """They have committed by the end, or else never will: the caller must look, and run them itself.

    A role may be refused a second connection, and a pooler may keep it waiting for the first to close.
    """
    opened: list[Connection] = []
    right_to_start, ended = RLock(), Event()  # the turn is the caller's if its work ends before they begin

    def run() -> None:
        try:
            with suppress(EntrepotError, psycopg.Error), closing(connect()) as connection:
                opened.append(connection)
                if right_to_start.acquire(blocking=False):
                    with connection.transaction():  # which a killed run can never commit
                        connection.execute("SET max_parallel_maintenance_workers = 0")  # the work comes first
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
