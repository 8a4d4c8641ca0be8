"""Bringing a warehouse of an earlier stored format to today's. The views follow, as after any edit."""

from collections.abc import Callable

from entrepot.ledger import Ledger
from entrepot.ledger.ledger import FORMAT


def upgrade(ledger: Ledger) -> None:
    """In the caller's transaction. A restore puts an old backup's rows in today's tables, so each step
    must allow for a table that has its new shape already."""
    for version in range(ledger.format, FORMAT):
        _STEPS[version](ledger)
        ledger.put("format", "", version + 1)


def _from_1(ledger: Ledger) -> None:
    """Hubs were tables, and satellites had no `_in_order`."""
    engine = ledger.engine
    for label in (ledger.get("views", "") or {}).get("digests", ()):
        if label.startswith("vault.link_"):  # it reads a hub
            engine.drop(*label.split("."))
    for entity in ledger.all("hub"):
        engine.drop("vault", f"hub_{entity}")
        ledger.put("hub", entity, None)
    for name in (name for layout in ledger.all("layout").values() for name in layout["satellites"]):
        table = engine.dialect.table("vault", name)
        if "_in_order" not in engine.arrow(f"SELECT * FROM {table} WHERE FALSE").column_names:
            engine.add_column("vault", name, "_in_order", "boolean")
        engine.execute(f"UPDATE {table} SET _in_order = FALSE WHERE NOT _first")


_STEPS: dict[int, Callable[[Ledger], None]] = {1: _from_1}
