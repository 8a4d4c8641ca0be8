import sqlite3
from contextlib import closing

from kit import utc

from entrepot.commands.sessions import open_for_write
from entrepot.ledger import state


def test_status_shows_when_the_keys_under_a_cursor_were_last_compared(site):
    with closing(sqlite3.connect(site.folder / "shop.db")) as database:
        database.executescript("CREATE TABLE orders (id INTEGER); INSERT INTO orders VALUES (1)")
    site.project("""
        [sources.orders]
        database = "sqlite:///shop.db"
        table = "orders"
        cursor = { column = "id" }
        delivery = "changes"
        key = "id"
        columns = { id = "integer" }
    """)
    site.now = utc("2026-03-01")
    site.run()
    with open_for_write(site.warehouse.workspace) as session, session.transaction():
        session.ledger.put(state.KEY_CHECK["orders"], {"at": "2026-03-04T05:06:00+00:00"})
    shown = site.cli("status")
    assert "deletions_checked" in shown.out and "2026-03-04 05:06" in shown.out and not shown.err
