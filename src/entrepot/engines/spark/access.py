"""How a session begins: as the only writer, or as a reader of what one commit left."""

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
    """Gives whether the last writer had died. What it left is finished or swept away first."""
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
        with suppress(WarehouseError):  # what was committed stands, and the next writer tidies up
            clean = publisher.finish()
    finally:
        with suppress(WarehouseError):
            log.release(clean=clean)
        lock.release()


def pin_snapshot(publisher: Publisher, home: Path, patience: float) -> Relations:
    """Look at every table between two commits. The session then keeps them as it saw them."""
    log, deadline = publisher.log, time.monotonic() + patience
    log.read()
    while True:
        if log.record.get("redo"):
            with suppress(BusyError), lock_for_writing(publisher, home, 0):  # if its writer is dead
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
