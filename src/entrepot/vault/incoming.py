"""The good rows of a batch that is about to be written to the vault."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from entrepot.engines import Engine
from entrepot.engines.engine import convert_to_utc

LARGE = 10_000  # rows


@dataclass
class IncomingRows:
    """A batch's typed rows in the embedded DuckDB. They are uploaded only when needed."""

    engine: Engine
    typed: str  # a SELECT in the embedded DuckDB, with the columns of `Staged.rows`
    size: int
    one_per_key: bool
    earliest: datetime  # the first inscription time
    quarantined_keys: str | None = None  # a warehouse relation with the `hash_key` of the batch's bad rows
    keyless: bool = False  # true if the key of some bad row cannot be read
    lists: str | None = None  # a warehouse relation with the lists that it states, as rows of the list table
    has_unclear_list_times: bool = False
    as_typed: bool = True  # false after `replace_rows`, when `rows` may differ from `typed`

    @property
    def is_large(self) -> bool:
        """True if it is worth an extra round trip to the server to upload less data."""
        return self.size >= LARGE

    @cached_property
    def rows(self) -> str:
        """The rows as a warehouse relation, uploaded on first use."""
        return self.engine.upload("claims", self.typed)

    @cached_property
    def keys(self) -> str:
        """A warehouse relation with the rows' `hash_key`. For a large batch, only that is uploaded."""
        if not self.is_large or "rows" in vars(self):
            return self.rows
        return self.engine.upload("claimed", f"SELECT hash_key FROM ({self.typed})")

    def replace_rows(self, select: str) -> None:
        """Replace `rows` with the result of a SELECT in the warehouse."""
        self.rows, self.as_typed = self.engine.temp_table("as_read", select), False

    def find_time_range(self) -> tuple[datetime | None, datetime | None]:
        """Return the first and the last inscription time."""
        select = "SELECT min(inscribed_at), max(inscribed_at) FROM "
        if self.as_typed:
            return convert_to_utc(self.engine.local.execute(f"{select} ({self.typed})").fetchall())[0]
        return self.engine.rows(select + self.rows)[0]

    @cached_property
    def has_deletions(self) -> bool:
        """True if any typed row is a deletion."""
        return bool(self.engine.local.execute(f"FROM ({self.typed}) WHERE _deleted LIMIT 1").fetchall())
