"""The ledger's small tables, kept in the embedded DuckDB while a session lasts.

A run asks and changes them dozens of times, and on the cluster each time would be a job. They go back whole,
before the cluster reads them and at each commit.
"""

from collections.abc import Callable
from typing import Any

from entrepot.engines.engine import in_utc
from entrepot.engines.server import Server
from entrepot.engines.spark.dialect import find_quoted_names, to_duckdb

_MIRRORED = ("state", "batches", "loads")


class Mirror:
    def __init__(self, engine: Server, overwrite: Callable[[str, str], None]) -> None:
        self.engine, self.overwrite = engine, overwrite
        self.mirrored = {engine.dialect.table("audit", name): name for name in _MIRRORED}
        self.copies: dict[str, str] = {}
        self.changed: set[str] = set()

    def covers(self, statement: str) -> bool:
        relations = {
            name for name in find_quoted_names(statement) if '"."' in name or name.startswith('"_work_')
        }
        return bool(relations) and relations <= self.mirrored.keys()

    def run(self, statement: str, changes: str | None = None) -> list[tuple[Any, ...]]:
        for table in (self.mirrored.keys() - self.copies.keys()) & set(find_quoted_names(statement)):
            self.copies[table] = self.engine.fetch(f"mirror_{self.mirrored[table]}", f"SELECT * FROM {table}")
        if changes:
            self.changed.add(changes)
        return in_utc(self.engine.local.execute(to_duckdb(statement, self.copies)).fetchall())

    def flush(self, statement: str | None = None) -> None:
        """Those that a statement will read, or else all."""
        for table in sorted(
            self.changed if statement is None else self.changed & set(find_quoted_names(statement))
        ):
            self.changed.remove(table)
            self.overwrite(table, self.engine.receive("mirror", f"SELECT * FROM {self.copies[table]}"))

    def invalidate(self, table: str | None = None) -> None:
        for name in [table] if table else list(self.copies):
            self.copies.pop(name, None)
            self.changed.discard(name)
