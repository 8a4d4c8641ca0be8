"""How much change log a server holds for a captured source, as `entrepot status` shows it."""

from typing import NamedTuple


class Retention(NamedTuple):
    size: int | None = None  # bytes of log that are unread, or that the server keeps for this source
    note: str | None = None
