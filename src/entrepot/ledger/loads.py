"""A load: one change to the vault. It writes a batch's statements, withdraws an earlier load's, or both."""

from dataclasses import dataclass
from datetime import datetime

RULES = 3
"""The stored format that brought today's rules of history. A load of format 2 is replayed under its own."""


@dataclass(frozen=True, kw_only=True)
class Load:
    load: int
    loaded_at: datetime  # strictly increasing
    source: str
    batch: int | None = None  # whose statements it writes
    withdraws: int | None = None  # the load whose statements it takes back
    restores: int | None = None  # a withdrawn load whose statements count again
    stands: bool = False  # its statements count now
    part: str = ""
    covers: datetime | None = None  # for a snapshot: its time, at which every missing key was absent
    until: datetime | None = None  # its latest inscription time
    definition: str | None = None  # the fingerprint of the source that read the batch
    precedence: datetime | None = None  # where files state the same key and instant, the later one wins
    rules: int = RULES


COLUMNS = {
    **{"load": "int32", "loaded_at": "timestamp", "source": "text"},
    **{"batch": "int32", "withdraws": "int32", "restores": "int32", "stands": "boolean", "part": "text"},
    **{"covers": "timestamp", "until": "timestamp", "definition": "text"},
    **{"precedence": "timestamp", "rules": "int32"},
}
