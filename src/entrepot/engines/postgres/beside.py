"""Statements on a second connection, while the first does other work."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from threading import Thread

import psycopg

from entrepot.engines.postgres.connection import Connection
from entrepot.errors import WarehouseError


@contextmanager
def beside(reach: Callable[[], Connection], statements: str) -> Iterator[None]:
    """They have committed by the end, or else done nothing: the caller must look, and run them itself."""
    try:
        connection = reach()
    except WarehouseError:  # a role may be allowed only one
        connection = None
    if connection is None:
        yield
        return

    def run() -> None:
        with suppress(psycopg.Error), connection.transaction():  # which a killed run can never commit
            connection.execute("SET max_parallel_maintenance_workers = 0")  # the other's work comes first
            connection.execute(statements.encode())

    thread = Thread(target=run)
    with closing(connection):
        thread.start()
        try:
            yield
            thread.join()
        finally:
            while thread.is_alive():
                with suppress(psycopg.Error):
                    connection.cancel_safe()
                thread.join(1)
