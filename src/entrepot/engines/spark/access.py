"""The two ways to start a Spark session: as the only writer, or as a reader of one consistent commit."""

import hashlib
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from entrepot.engines.engine import Relations
from entrepot.engines.spark.transaction import Publisher
from entrepot.errors import BusyError, WarehouseError
from entrepot.sql import union


@contextmanager
def lock_for_writing(publisher: Publisher, home: Path, patience: float) -> Iterator[bool]:
    """Hold the writers' lock during the block. Yield True if the previous writer died.

    In that case, first publish what it committed and remove what it did not.
    """
    log, clean = publisher.log, False
    home.mkdir(mode=0o700, exist_ok=True)
    lock = FileLock(home / "cluster.lock", mode=0o600, timeout=patience)
    try:
        lock.acquire()
    except Timeout:
        raise BusyError("Another command is changing this warehouse. Try again later.") from None
    try:
        lock_id = hashlib.sha256(f"{socket.gethostname()} {home}".encode()).hexdigest()[:12]
        if previous_died := log.acquire(lock_id, patience):
            publisher.recover()
        yield previous_died
        with suppress(WarehouseError):  # the commits are safe, and the next writer cleans up
            clean = publisher.finish()
    finally:
        with suppress(WarehouseError):
            log.release(clean=clean)
        lock.release()


def pin_snapshot(publisher: Publisher, home: Path, patience: float) -> Relations:
    """Read every table's metadata with no commit in between, and return the project's relations.

    The session caches that metadata, so it goes on seeing every table as of the same commit.
    """
    log, deadline = publisher.log, time.monotonic() + patience
    log.read()
    while True:
        if log.record.get("redo"):
            with suppress(BusyError), lock_for_writing(publisher, home, 0):  # finishes it if its writer died
                continue
            time.sleep(0.5)
            log.read()
        else:
            commit, present, failure = log.record.get("commit"), publisher.find_existing(), None
            tables = [publisher.dialect.table(*key) for key, kind in present.items() if kind == "table"]
            try:
                publisher.run(
                    "DESCRIBE QUERY " + union(["SELECT 1", *(f"SELECT 1 FROM {t}" for t in tables)])
                )
            except WarehouseError as error:  # as when a table is being replaced
                failure = error
            log.read()
            if log.record.get("commit") == commit:
                if failure:
                    raise failure
                return present
            for table in tables:
                with suppress(WarehouseError):
                    publisher.run(f"REFRESH TABLE {table}")
        if time.monotonic() > deadline:
            raise BusyError("Another command is publishing its changes. Try again in a moment.")
