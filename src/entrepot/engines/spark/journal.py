"""The writers' lock, and the record that makes a transaction count.

Both are one empty table, whose name says who holds it and whose properties are the record. A catalog renames
atomically, so only one writer gets it; and one that has lost it has no table left to commit to. Its
successor also ends its Spark session, so not even the statement that it was about to send can do harm.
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
from entrepot.engines.server import foreign_schema
from entrepot.engines.spark.cluster import Cluster
from entrepot.errors import BusyError, WarehouseError

LEASE = 45.0  # seconds of silence after which a writer elsewhere is taken for dead
LEAN = "'write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.previous-versions-max' = '5'"
_FREE = "entrepot_journal"
_NAME = re.compile(rf"{_FREE}(?:_(?P<place>[0-9a-f]+)_(?P<since>\d+))?")
_MARK = "Made by Entrepot"


class Schemas:
    """A schema is the project's if it bears the mark that it was made with."""

    def __init__(self, cluster: Cluster, dialect: Dialect) -> None:
        self.cluster, self.dialect = cluster, dialect

    def make(self, schema: str) -> None:
        name, mark = self.dialect.schema(schema), f"{_MARK}: {schema}"
        self.cluster.run(f"CREATE NAMESPACE IF NOT EXISTS {name} COMMENT {self.dialect.string(mark)}")
        if ("Comment", mark) not in self.cluster.run(f"DESCRIBE NAMESPACE {name}"):
            raise foreign_schema(self.dialect.prefix + schema)

    def listed(self, schema: str, kind: str = "TABLES") -> list[str]:
        try:
            found = self.cluster.run(f"SHOW {kind} IN {self.dialect.schema(schema)}")
        except WarehouseError:
            if self.dialect.prefix + schema in [
                name.strip("`") for (name,) in self.cluster.run("SHOW NAMESPACES")
            ]:
                raise
            return []
        return [name for _, name, temporary in found if not temporary]

    def places(self, schemas: Iterable[str]) -> set[tuple[str, str]]:
        """Their tables, in small letters, which is all that some catalogs keep."""
        return {(schema, name.lower()) for schema in set(schemas) for name in self.listed(schema)}


class Journal:
    def __init__(self, schemas: Schemas) -> None:
        self.schemas, self.cluster, self.dialect = schemas, schemas.cluster, schemas.dialect
        self.identity = "entrepot"  # of this warehouse, among others that share an exchange
        self.record: dict[str, Any] = {}
        self._held: str | None = None
        self._turn = threading.Lock()
        self._ended = threading.Event()

    def _names(self) -> list[str]:
        return sorted(filter(_NAME.fullmatch, self.schemas.listed("audit")))

    def _table(self, name: str) -> str:
        return self.dialect.table("audit", name)

    def look(self) -> tuple[str | None, float]:
        """Read the record. Gives the journal's name, and when its holder was last heard of."""
        while names := self._names():
            table = self._table(names[0])
            try:
                self.cluster.run(f"REFRESH TABLE {table}")
                found = dict(self.cluster.run(f"SHOW TBLPROPERTIES {table}"))
            except WarehouseError:
                if self._names() == names:
                    raise
                continue  # it changed hands meanwhile
            self.identity = found["entrepot.identity"]
            packed = found.get("entrepot.record")
            self.record = json.loads(zlib.decompress(bytes.fromhex(packed))) if packed else {}
            since = names[0].rpartition("_")[2] if names[0] != _FREE else 0
            return names[0], max(int(since) / 1000, float(found.get("entrepot.heard", 0)))
        self.record = {}
        return None, 0

    def take(self, place: str, patience: float) -> bool:
        """`place` stands for a file lock that the caller holds, so an earlier holder from there is dead.
        Gives whether the last writer left without tidying up."""
        deadline = time.monotonic() + patience
        while True:
            name, heard = self.look()
            mine = f"{_FREE}_{place}_{int(time.time() * 1000)}"
            open_to_me = name in (None, _FREE) or f"_{place}_" in str(name) or time.time() - heard > LEASE
            if open_to_me and self._seize(name, mine):
                break
            if time.monotonic() >= deadline:
                raise BusyError(
                    "Another command is changing this warehouse. Try again later: "
                    f"if it has died, the warehouse is free within {LEASE:.0f} seconds."
                )
            time.sleep(random.uniform(0.2, 1))
        self._held = mine
        if self.look()[0] != mine:  # the last holder may have committed until the very rename
            self.confirm()
        died = name not in (None, _FREE)
        if died and (session := self.record.get("session")):
            self.cluster.end_session(*session)
        self.write(session=self.cluster.identity)  # only now, so that a successor would end that one in turn
        self._ended.clear()
        threading.Thread(target=self._beat, daemon=True).start()
        return died

    def _seize(self, name: str | None, mine: str) -> bool:
        if name is None:
            self.schemas.make("audit")
            self._insist_on_views(self._table(f"entrepot_{uuid4().hex}"))
            properties = f"{LEAN}, 'entrepot.identity' = 'entrepot_{uuid4().hex[:12]}'"
            self.cluster.run(
                f"CREATE TABLE {self._table(mine)} (n INT) USING iceberg TBLPROPERTIES ({properties})"
            )
            if self._names() == [mine]:
                return True
            self.cluster.purge(self._table(mine))  # two began at once
            return False
        try:
            self.cluster.run(f"ALTER TABLE {self._table(name)} RENAME TO {self._table(mine)}")
        except WarehouseError:
            if name in self._names():
                raise
            return False
        return True

    def _insist_on_views(self, trial: str) -> None:
        """Now, and not in the middle of the first commit."""
        try:
            self.cluster.run(f"CREATE VIEW {trial} AS SELECT 1 AS n")
        except WarehouseError as error:
            raise WarehouseError(
                f"{error} Entrepot needs an Iceberg catalog that has views, such as REST, Hive or JDBC."
            ) from None
        self.cluster.run(f"DROP VIEW {trial}")

    def _set(self, properties: str) -> None:
        with self._turn:
            if self._held:
                self.cluster.run(
                    f"ALTER TABLE {self._table(self._held)} "
                    f"SET TBLPROPERTIES ('entrepot.heard' = '{time.time()}'{properties})"
                )

    def _beat(self) -> None:
        while not self._ended.wait(LEASE / 4):
            with suppress(WarehouseError):  # the next commit will tell
                self._set("")

    def write(self, **changes: Any) -> None:
        record = self.record | changes
        # In hex, since Spark shows no property in which it finds "url", "token" or the like.
        packed = zlib.compress(json.dumps(record).encode()).hex()
        try:
            self._set(f", 'entrepot.record' = '{packed}'")
        except WarehouseError:
            self.confirm()
            raise
        self.record = record

    def confirm(self) -> None:
        """That the lock is still this writer's."""
        if self._held not in self._names():
            raise BusyError(
                "Another command took this one for dead, and has the warehouse. Run again when it has ended."
            )

    def leave(self, *, tidy: bool) -> None:
        """A journal that is not freed makes the next writer tidy up."""
        self._ended.set()
        with self._turn:
            held, self._held = self._held, None
        if held and tidy:
            self.cluster.run(f"ALTER TABLE {self._table(held)} RENAME TO {self._table(_FREE)}")
