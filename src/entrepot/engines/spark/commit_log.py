"""The commit log, which is also the writers' lock.

It is one empty table, `audit.entrepot_journal`. A suffix on its name says who holds the lock, and its
properties hold the commit record. A catalog renames atomically, so only one writer gets the lock, and a
writer that has lost it has no table left to commit to. The next writer also ends the previous one's Spark
session, so that even a SQL statement which it was about to send can do no harm.
"""

import json
import random
import re
import threading
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from uuid import uuid4

from entrepot.engines.dialect import Dialect
from entrepot.engines.server import foreign_schema_error
from entrepot.engines.spark.cluster import Cluster
from entrepot.errors import BusyError, WarehouseError

LEASE = 45.0  # seconds with no heartbeat after which a writer elsewhere is presumed dead
METADATA_CLEANUP = (
    "'write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.previous-versions-max' = '5'"
)
_UNLOCKED_NAME = "entrepot_journal"
_NAME_PATTERN = re.compile(rf"{_UNLOCKED_NAME}(?:_(?P<place>[0-9a-f]+)_(?P<since>\d+))?")
_SCHEMA_COMMENT = "Made by Entrepot"


class Schemas:
    """Creates and lists the project's schemas, which are recognised by the comment they were made with."""

    def __init__(self, cluster: Cluster, dialect: Dialect) -> None:
        self.cluster, self.dialect = cluster, dialect

    def create(self, schema: str) -> None:
        """Create a schema unless the project already has it. Refuse one that someone else created."""
        name, comment = self.dialect.schema(schema), f"{_SCHEMA_COMMENT}: {schema}"
        self.cluster.run(f"CREATE NAMESPACE IF NOT EXISTS {name} COMMENT {self.dialect.string(comment)}")
        if ("Comment", comment) not in self.cluster.run(f"DESCRIBE NAMESPACE {name}"):
            raise foreign_schema_error(self.dialect.prefix + schema)

    def list_names(self, schema: str, kind: str = "TABLES") -> list[str]:
        """Return the names of a schema's TABLES or VIEWS, or none if the schema does not exist."""
        try:
            found = self.cluster.run(f"SHOW {kind} IN {self.dialect.schema(schema)}")
        except WarehouseError:
            if self.dialect.prefix + schema in [
                name.strip("`") for (name,) in self.cluster.run("SHOW NAMESPACES")
            ]:
                raise
            return []
        return [name for _, name, temporary in found if not temporary]

    def list_tables(self, schemas: Iterable[str]) -> set[tuple[str, str]]:
        """Return the schemas' tables, with names in lower case because some catalogs do not keep case."""
        return {(schema, name.lower()) for schema in set(schemas) for name in self.list_names(schema)}


class CommitLog:
    """The writers' lock, and the commit record as last read or written (`record`)."""

    def __init__(self, schemas: Schemas) -> None:
        self.schemas, self.cluster, self.dialect = schemas, schemas.cluster, schemas.dialect
        self.identity = "entrepot"  # distinguishes warehouses that share an exchange
        self.record: dict[str, Any] = {}
        self._held: str | None = None
        self._write_lock = threading.Lock()
        self._ended = threading.Event()

    def _find_names(self) -> list[str]:
        return sorted(filter(_NAME_PATTERN.fullmatch, self.schemas.list_names("audit")))

    def _table(self, name: str) -> str:
        return self.dialect.table("audit", name)

    def read(self) -> tuple[str | None, float]:
        """Reload `record`. Return the log table's name, if it exists, and its holder's last heartbeat."""
        while names := self._find_names():
            table = self._table(names[0])
            try:
                self.cluster.run(f"REFRESH TABLE {table}")
                found = dict(self.cluster.run(f"SHOW TBLPROPERTIES {table}"))
            except WarehouseError:
                if self._find_names() == names:
                    raise
                continue  # another writer renamed it meanwhile
            self.identity = found["entrepot.identity"]
            packed = found.get("entrepot.record")
            self.record = json.loads(zlib.decompress(bytes.fromhex(packed))) if packed else {}
            since = names[0].rpartition("_")[2] if names[0] != _UNLOCKED_NAME else 0
            return names[0], max(int(since) / 1000, float(found.get("entrepot.heard", 0)))
        self.record = {}
        return None, 0

    def acquire(self, lock_id: str, patience: float) -> bool:
        """Take the lock. Return True if the previous writer stopped without cleaning up.

        `lock_id` identifies a file lock that the caller holds, so an earlier holder with the same id is
        certainly dead.
        """
        deadline = time.monotonic() + patience
        while True:
            name, last_heartbeat = self.read()
            locked_name = f"{_UNLOCKED_NAME}_{lock_id}_{int(time.time() * 1000)}"
            available = (
                name in (None, _UNLOCKED_NAME)
                or f"_{lock_id}_" in str(name)
                or time.time() - last_heartbeat > LEASE
            )
            if available and self._try_lock(name, locked_name):
                break
            if time.monotonic() >= deadline:
                raise BusyError(
                    "Another command is changing this warehouse. Try again later: "
                    f"if it has died, the warehouse is free within {LEASE:.0f} seconds."
                )
            time.sleep(random.uniform(0.2, 1))
        self._held = locked_name
        if self.read()[0] != locked_name:  # the last holder may have committed just before the rename
            self.require_lock()
        previous_died = name not in (None, _UNLOCKED_NAME)
        if previous_died and (session := self.record.get("session")):
            self.cluster.end_session(*session)
        # Record this session only now: had we died sooner, the next writer would still end the old one.
        self.write(session=self.cluster.identity)
        self._ended.clear()
        threading.Thread(target=self._send_heartbeats, daemon=True).start()
        return previous_died

    def _try_lock(self, name: str | None, locked_name: str) -> bool:
        """Rename the log table to `locked_name`, or create it. Return False if another writer was first."""
        if name is None:
            self.schemas.create("audit")
            self._require_view_support(self._table(f"entrepot_{uuid4().hex}"))
            properties = f"{METADATA_CLEANUP}, 'entrepot.identity' = 'entrepot_{uuid4().hex[:12]}'"
            self.cluster.run(
                f"CREATE TABLE {self._table(locked_name)} (n INT) USING iceberg TBLPROPERTIES ({properties})"
            )
            if self._find_names() == [locked_name]:
                return True
            self.cluster.purge(self._table(locked_name))  # two writers created it at once
            return False
        try:
            self.cluster.run(f"ALTER TABLE {self._table(name)} RENAME TO {self._table(locked_name)}")
        except WarehouseError:
            if name in self._find_names():
                raise
            return False
        return True

    def _require_view_support(self, test_view: str) -> None:
        """Fail now if the catalog has no views, rather than in the middle of the first commit."""
        try:
            self.cluster.run(f"CREATE VIEW {test_view} AS SELECT 1 AS n")
        except WarehouseError as error:
            raise WarehouseError(
                f"{error} Entrepot needs an Iceberg catalog that has views, such as REST, Hive or JDBC."
            ) from None
        self.cluster.run(f"DROP VIEW {test_view}")

    def _set_properties(self, properties: str) -> None:
        """Write a heartbeat, with any further `properties`, if this writer holds the lock."""
        with self._write_lock:
            if self._held:
                self.cluster.run(
                    f"ALTER TABLE {self._table(self._held)} "
                    f"SET TBLPROPERTIES ('entrepot.heard' = '{time.time()}'{properties})"
                )

    def _send_heartbeats(self) -> None:
        while not self._ended.wait(LEASE / 4):
            with suppress(WarehouseError):  # the next commit reports a lost lock
                self._set_properties("")

    def write(self, **changes: Any) -> None:
        """Update some keys of the commit record atomically. The keywords are stored as JSON keys."""
        record = self.record | changes
        # Encode it in hex, because Spark redacts a property that contains a word such as "url" or "token".
        packed = zlib.compress(json.dumps(record).encode()).hex()
        try:
            self._set_properties(f", 'entrepot.record' = '{packed}'")
        except WarehouseError:
            self.require_lock()
            raise
        self.record = record

    def require_lock(self) -> None:
        """Raise `BusyError` unless this writer still holds the lock."""
        if self._held not in self._find_names():
            raise BusyError(
                "Another command took this one for dead, and has the warehouse. Run again when it has ended."
            )

    def release(self, *, clean: bool) -> None:
        """Stop the heartbeat, and unlock if `clean`. A log left locked makes the next writer clean up."""
        self._ended.set()
        with self._write_lock:
            held, self._held = self._held, None
        if held and clean:
            self.cluster.run(f"ALTER TABLE {self._table(held)} RENAME TO {self._table(_UNLOCKED_NAME)}")
