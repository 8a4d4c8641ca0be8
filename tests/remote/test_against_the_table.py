"""Whatever happens to the runs, `latest.*` ends up equal to the source table."""

import random
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
from kit import utc

pytestmark = pytest.mark.slow

PROJECT = """
    [sources.customers]
    database = "${SHOP_DB}"
    table = "customers"
    cursor = { column = "updated_at" }
    delivery = "changes"
    inscribed_at = "updated_at"
    max_change = false
    key = "id"
    columns = { id = "integer", name = "text" }"""
ROWS = "SELECT id, name FROM {} ORDER BY id"


def test_runs_are_killed_at_random_while_a_writer_goes_on(site, postgres, monkeypatch):
    monkeypatch.setenv("SHOP_DB", postgres.url)
    site.project(PROJECT).edit('key = "id"', 'key = "id"\nabsent = "deleted"')
    postgres.execute("CREATE TABLE customers (id int PRIMARY KEY, name text, updated_at timestamptz)")
    dice, done = random.Random(5), threading.Event()

    def write(dice):
        with postgres.connect(autocommit=False) as connection:
            while not done.is_set():
                id, name, late = dice.randrange(300), f"n{dice.randrange(3)}", dice.choice([0, 0, 30])
                statement = dice.choice([
                    f"""INSERT INTO customers VALUES ({id}, '{name}', now() - interval '{late} s')
                    ON CONFLICT (id) DO UPDATE SET name = excluded.name, updated_at = excluded.updated_at""",
                    f"UPDATE customers SET name = '{name}' WHERE id = {id}",
                    f"DELETE FROM customers WHERE id = {id} AND id % 2 = 0",
                ])  # fmt: skip
                connection.execute(statement)
                time.sleep(0.01)
                if dice.random() < 0.3:
                    connection.commit()

    def start(*options):
        command = [sys.executable, "-m", "entrepot", "run", *options]
        return subprocess.Popen(command, cwd=site.folder, stdout=subprocess.DEVNULL)

    writer = threading.Thread(target=write, args=[random.Random(6)])
    writer.start()
    try:
        began = time.monotonic()
        assert start().wait() == 0
        whole, endings = time.monotonic() - began, []
        for _ in range(6):
            run = start(*dice.choice([[], ["--full"]]))
            time.sleep(whole * dice.uniform(0.5, 1.1))
            run.kill()
            endings.append(run.wait())
    finally:
        done.set()
        writer.join()
    assert -9 in endings and set(endings) <= {0, -9}

    table = postgres.execute(ROWS.format("customers"))
    site.run()
    assert table and site.rows(ROWS.format("latest.customers")) == table
    site.run(full=True)
    assert site.rows(ROWS.format("latest.customers")) == table
    assert set(site.statuses()) == {"loaded"}


@pytest.mark.parametrize("seed", range(2))
def test_batches_are_held_and_approved_in_any_order_while_times_mislead(site, sqlite, monkeypatch, seed):
    dice = random.Random(seed)
    site.project(PROJECT).edit('"updated_at" }', '"updated_at", overlap = "1 year" }')
    sqlite.execute("CREATE TABLE customers (id int PRIMARY KEY, name text, updated_at text)")
    site.now = utc("2026-03-01T12:00")

    for _ in range(8):
        site.now += timedelta(hours=1)
        for id in dice.sample(range(12), 6):
            at = site.now + timedelta(minutes=dice.choice([-200, -90, -60, -30, -30, 0, 45]))
            put = f"REPLACE INTO customers VALUES ({id}, '{dice.choice('ab')}', '{at}')"
            sqlite.execute(dice.choice([put, put, f"DELETE FROM customers WHERE id = {id}"]))
        table, full, hold = sqlite.execute(ROWS.format("customers")), dice.random() < 0.4, dice.random() < 0.4
        with monkeypatch.context() as patch:
            patch.setattr(
                "entrepot.load.pending.PendingLoad.find_hold_reason",
                lambda t, h=hold: "?" if h or t.batch.status == "held" else None,
            )
            held = [batch.batch for batch in site.run(full=full).stopped]
            if held and not hold and dice.random() < 0.7:
                site.warehouse.approve(dice.choice(held))
        if not hold:
            latest = site.rows(ROWS.format("latest.customers"))
            assert latest == table if full else set(table) <= set(latest)

    history = "SELECT * FROM history.customers ORDER BY id, inscribed_from"
    before = site.rows(history)
    site.warehouse.rebuild(vault=True)
    assert site.rows(history) == before
