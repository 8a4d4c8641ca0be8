"""How much change log a server holds for a captured source, as `entrepot status` shows it."""

from typing import NamedTuple


class Retention(NamedTuple):
    size: int | None = None  # bytes of log that have yet to be read, or that the source keeps for us
    note: str | None = None
