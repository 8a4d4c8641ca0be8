"""A write-back cache of the ledger's small tables, kept in the embedded DuckDB during a session.

A run reads and changes them dozens of times, and on the cluster each time would be a job. A changed table is
uploaded whole, before the cluster reads it and at each commit.
"""

from collections.abc import Callable
from typing import Any

from entrepot.engines.engine import convert_to_utc
from entrepot.engines.server import Server
from entrepot.engines.spark.dialect import find_quoted_names, to_duckdb

_MIRRORED = ("state", "batches", "loads")


class Mirror:
    """The local copies of the ledger's small tables, and which of them have changed."""

    def __init__(self, engine: Server, overwrite: Callable[[str, str], None]) -> None:
        self.engine, self.overwrite = engine, overwrite
        self.mirrored = {engine.dialect.table("audit", name): name for name in _MIRRORED}
        self.copies: dict[str, str] = {}
        self.changed: set[str] = set()

    def covers(self, statement: str) -> bool:
        """True if the SQL statement uses only mirrored tables."""
        relations = {
            name for name in find_quoted_names(statement) if '"."' in name or name.startswith('"_work_')
        }
        return bool(relations) and relations <= self.mirrored.keys()

    def run(self, statement: str, changes: str | None = None) -> list[tuple[Any, ...]]:
        """Run a SQL statement on the local copies. `changes` names the table that it writes to, if any."""
        for table in (self.mirrored.keys() - self.copies.keys()) & set(find_quoted_names(statement)):
            self.copies[table] = self.engine.download(
                f"mirror_{self.mirrored[table]}", f"SELECT * FROM {table}"
            )
        if changes:
            self.changed.add(changes)
        return convert_to_utc(self.engine.local.execute(to_duckdb(statement, self.copies)).fetchall())

    def flush(self, statement: str | None = None) -> None:
        """Upload the changed tables that `statement` reads, or by default all changed tables."""
        for table in sorted(
            self.changed if statement is None else self.changed & set(find_quoted_names(statement))
        ):
            self.changed.remove(table)
            self.overwrite(table, self.engine.upload("mirror", f"SELECT * FROM {self.copies[table]}"))

    def invalidate(self, table: str | None = None) -> None:
        """Discard the copy of one table, or by default all copies."""
        for name in [table] if table else list(self.copies):
            self.copies.pop(name, None)
            self.changed.discard(name)
