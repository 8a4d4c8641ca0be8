"""Upgrading a warehouse from an earlier stored format. The views follow, as they do after any edit."""

from collections.abc import Callable

from entrepot.ledger import Ledger, state
from entrepot.ledger.ledger import FORMAT

_STEPS: dict[int, Callable[[Ledger], None]] = {}
"""By the format that each starts from. A restore puts an old backup's rows into today's tables, so a step
must allow for a table that has its new shape already."""


def upgrade(ledger: Ledger) -> None:
    """Take every step up to today's format, in the caller's transaction."""
    for version in range(ledger.format, FORMAT):
        _STEPS[version](ledger)
        ledger.put(state.FORMAT, version + 1)
