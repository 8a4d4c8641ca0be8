"""Reading and writing the audit tables."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any
from uuid import uuid4

from entrepot.engines import Engine, Lookup
from entrepot.errors import UsageError, WarehouseError
from entrepot.ledger import batches, loads
from entrepot.ledger.batches import Batch
from entrepot.ledger.loads import Load
from entrepot.sql import names, quote

FORMAT = 2
"""Of all that is stored. Raise it with any change that older releases could not read, and add its step to
flow/upkeep/upgrading.py."""


@dataclass(frozen=True)
class Lag:
    """How far something that is derived from the vault is behind it."""

    follower: str
    since: datetime | None  # the last load that it has seen; None when it must be derived whole
    head: dict[str, Any]


@dataclass(frozen=True)
class KeptRows:
    """The rows of a load, each the first of its key, while the embedded DuckDB still has them."""

    select: str  # the stored columns, `inscribed_at` and `_erased`
    size: int
    since: datetime | None  # the source's load before it


class Ledger:
    """Lives no longer than its engine's connection. After a rollback, make a new one."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.literal = engine.dialect.literal
        self.kept: dict[str, KeptRows] = {}  # by source, until anything else changes its vault

    def table(self, name: str) -> str:
        return self.engine.dialect.table("audit", name)

    # The format

    def exists(self) -> bool:
        """Also refuses a warehouse that this release cannot read."""
        if ("audit", "state") not in self.engine.relations():
            return False
        if (found := self.format) > FORMAT:
            raise WarehouseError(
                f"This warehouse has format {found}, from a newer Entrepot; this one reads format {FORMAT}. "
                "Upgrade Entrepot. Nothing was changed."
            )
        return True

    @property
    def format(self) -> int:
        return int(self.get("format", ""))

    def create(self) -> None:
        create = self.engine.create_table
        create("audit", "state", {"kind": "text", "name": "text", "value": "text"})
        create("audit", "batches", batches.COLUMNS, [Lookup(["batch"]), Lookup(["source", "status"])])
        create("audit", "loads", loads.COLUMNS, [Lookup(["load"])])
        create("audit", "errors", batches.ERROR_COLUMNS, [Lookup(["batch"], rising=True)])
        self.put("format", "", FORMAT)
        self.put("warehouse", "id", uuid4().hex)

    # Small facts, as JSON under a kind and a name

    @cached_property
    def _state(self) -> dict[tuple[str, str], str]:
        found = self.engine.rows(f"SELECT kind, name, value FROM {self.table('state')}")
        return {(kind, name): value for kind, name, value in found}

    def get(self, kind: str, name: str) -> Any:
        return json.loads(self._state.get((kind, name), "null"))

    def all(self, kind: str) -> dict[str, Any]:
        return {name: json.loads(value) for (of, name), value in self._state.items() if of == kind}

    def put(self, kind: str, name: str, value: Any) -> None:
        """None removes the fact."""
        table, encoded = self.table("state"), json.dumps(value, sort_keys=True)
        where = f"WHERE kind = {self.literal(kind)} AND name = {self.literal(name)}"
        if encoded == self._state.get((kind, name), "null"):
            return
        if value is None:
            self.engine.execute(f"DELETE FROM {table} {where}")
        elif self.get(kind, name) is None:
            self.engine.insert(table, [{"kind": kind, "name": name, "value": encoded}])
        else:
            self.engine.execute(f"UPDATE {table} SET value = {self.literal(encoded)} {where}")
        self._state[kind, name] = encoded
        if value is None:
            del self._state[kind, name]

    # Batches

    def _select(
        self, table: str, columns: Iterable[str], where: str, equal: dict[str, object]
    ) -> Iterator[Any]:
        for column, wanted in equal.items():
            choices = ", ".join(map(self.literal, wanted if isinstance(wanted, tuple) else (wanted,)))
            where += f" AND {quote(column)} " + ("IS NULL" if wanted is None else f"IN ({choices})")
        for row in self.engine.rows(
            f"SELECT {names(columns)} FROM {self.table(table)} WHERE {where} ORDER BY 1"
        ):
            yield dict(zip(columns, row, strict=True))

    def batches(self, where: str = "TRUE", **equal: object) -> list[Batch]:
        """In the order received. A keyword gives a column's value, or a tuple of values."""
        return [Batch(**row) for row in self._select("batches", batches.COLUMNS, where, equal)]

    def batch(self, number: int) -> Batch:
        if found := self.batches(batch=number):
            return found[0]
        raise UsageError(f"There is no batch {number}. `entrepot batches` lists them.")

    def last_batch(self) -> int:
        return int(self.engine.value(f"SELECT max(batch) FROM {self.table('batches')}") or 0)

    def receive(self, received: Sequence[Batch]) -> None:
        self.engine.insert(self.table("batches"), [vars(batch) for batch in received])

    def change(self, batch: Batch, **changes: Any) -> Batch:
        changes = {column: value for column, value in changes.items() if getattr(batch, column) != value}
        if changes:
            settings = ", ".join(
                f"{quote(column)} = {self.literal(value)}" for column, value in changes.items()
            )
            self.engine.execute(f"UPDATE {self.table('batches')} SET {settings} WHERE batch = {batch.batch}")
        return replace(batch, **changes)

    # Loads

    def loads(self, where: str = "TRUE", **equal: object) -> list[Load]:
        return [Load(**row) for row in self._select("loads", loads.COLUMNS, where, equal)]

    @cached_property
    def _heads(self) -> dict[str, tuple[int, datetime]]:
        select = f'SELECT source, max("load"), max(loaded_at) FROM {self.table("loads")} GROUP BY source'
        return {source: (load, loaded_at) for source, load, loaded_at in self.engine.rows(select)}

    def last_load(self, sources: Iterable[str] | None = None) -> datetime | None:
        among = self._heads if sources is None else sources
        return max((self._heads[source][1] for source in among if source in self._heads), default=None)

    def last_load_number(self, sources: Iterable[str]) -> int:
        return max((self._heads[source][0] for source in sources if source in self._heads), default=0)

    def next_load(self, now: datetime, source: str, **facts: Any) -> Load:
        """A load that comes after all others, even if the clock has gone back. `record` makes it count."""
        number, latest = max(self._heads.values(), default=(0, None))
        loaded_at = now if latest is None else max(now, latest + timedelta(microseconds=1))
        return Load(load=number + 1, loaded_at=loaded_at, source=source, **facts)

    def record(self, load: Load) -> None:
        self.engine.insert(self.table("loads"), [vars(load)])
        for other, stands in ((load.withdraws, "FALSE"), (load.restores, "TRUE")):
            if other:
                self.engine.execute(
                    f'UPDATE {self.table("loads")} SET stands = {stands} WHERE "load" = {other}'
                )
        self._heads[load.source] = (load.load, load.loaded_at)
        self.kept.pop(load.source, None)

    def kept_rows(self, source: str, since: datetime | None) -> KeptRows | None:
        """If they are all that the source has gained after `since`."""
        found = self.kept.get(source)
        return found if found and found.since == since else None

    def forget(self, source: str) -> None:
        """A source has left the project. Its batches stay, so that their numbers are never given again."""
        own = f"source = {self.literal(source)}"
        batches = self.table("batches")
        self.engine.execute(
            f"DELETE FROM {self.table('errors')} WHERE batch IN (SELECT batch FROM {batches} WHERE {own})"
        )
        self.engine.execute(f"DELETE FROM {self.table('loads')} WHERE {own}")
        self.engine.execute(
            f"UPDATE {batches} SET status = 'discarded', reason = 'Its source was removed.', raw = NULL, "
            f"digest = NULL, number = NULL, loaded_at = NULL, position = NULL WHERE {own}"
        )
        self._heads.pop(source, None)
        self.put("position", source, None)
        self.put("contact", source, None)
        self.rewritten(source)

    # Followers: marts, documents, exports and all else that is derived from the vault

    def rewritten(self, source: str, mended: Iterable[str] = ()) -> None:
        """The source's vault changed other than by a load, so its followers must be derived whole, but for
        those that were `mended` along with it."""
        old, new = self.get("generation", source), uuid4().hex
        self.put("generation", source, new)
        self.kept.pop(source, None)
        for follower in mended:
            seen = self.get("follower", follower)
            if seen and seen["generations"].get(source, "") == old:
                self.put("follower", follower, {**seen, "generations": {**seen["generations"], source: new}})

    def lag(self, follower: str, definition: str, sources: Iterable[str]) -> Lag | None:
        """None when the follower has seen every load of its sources, under this definition."""
        generations = {source: self.get("generation", source) for source in sources}
        latest = self.last_load(generations)
        head = {"definition": definition, "generations": generations, "seen": latest and latest.isoformat()}
        seen = self.get("follower", follower) or {}
        if seen == head:
            return None
        same = seen.get("seen") and {**seen, "seen": head["seen"]} == head
        return Lag(follower, datetime.fromisoformat(seen["seen"]) if same else None, head)

    def caught_up(self, lag: Lag) -> None:
        """Call it in the transaction that brought the follower up to date."""
        self.put("follower", lag.follower, lag.head)
