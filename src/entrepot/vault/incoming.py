"""A batch's good rows on their way into the vault."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from entrepot.engines import Engine
from entrepot.engines.engine import convert_to_utc

LARGE = 10_000  # rows


@dataclass
class IncomingRows:
    engine: Engine
    typed: str  # a select of the embedded DuckDB, shaped like `Staged.rows`
    size: int
    one_per_key: bool
    earliest: datetime
    quarantined_keys: str | None = None  # a relation with the `hash_key` of its bad rows
    keyless: bool = False  # a bad row's key cannot be read
    as_typed: bool = True  # `rows` has not been altered in the warehouse

    @property
    def is_large(self) -> bool:
        """Worth a further round trip to a server, to send it less."""
        return self.size >= LARGE

    @cached_property
    def rows(self) -> str:
        """A relation of the warehouse."""
        return self.engine.upload("claims", self.typed)

    @cached_property
    def keys(self) -> str:
        """A relation of the warehouse with at least their `hash_key`."""
        if not self.is_large or "rows" in vars(self):
            return self.rows
        return self.engine.upload("claimed", f"SELECT hash_key FROM ({self.typed})")

    def replace_rows(self, select: str) -> None:
        """Let a select of the warehouse stand for the rows."""
        self.rows, self.as_typed = self.engine.temp_table("as_read", select), False

    def find_time_range(self) -> tuple[datetime | None, datetime | None]:
        """The first and the last inscription time."""
        select = "SELECT min(inscribed_at), max(inscribed_at) FROM "
        if self.as_typed:
            return convert_to_utc(self.engine.local.execute(f"{select} ({self.typed})").fetchall())[0]
        return self.engine.rows(select + self.rows)[0]

    @cached_property
    def has_deletions(self) -> bool:
        """Whether a typed row is a deletion."""
        return bool(self.engine.local.execute(f"FROM ({self.typed}) WHERE _deleted LIMIT 1").fetchall())
