"""The typed rows of a load that brought only new keys, kept as a shortcut for the outputs."""

from dataclasses import dataclass
from datetime import datetime

from entrepot.ledger import Ledger, state


@dataclass(frozen=True)
class NewRows:
    select: str  # in the embedded DuckDB: the stored columns, `rowid`, `inscribed_at` and `_erased`
    size: int
    since: datetime | None  # the time of the source's previous load
    loaded_at: datetime
    generation: str | None  # of the source's vault

    def is_current(self, ledger: Ledger, source: str) -> bool:
        """True if nothing has changed the source's vault since these rows were loaded."""
        now = ledger.last_load([source]), ledger.get(state.GENERATION[source])
        return now == (self.loaded_at, self.generation)
