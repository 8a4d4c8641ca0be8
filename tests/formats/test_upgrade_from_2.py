"""The upgrade from format 2, whose rules of history were others.

`2-history.tar.xz` has one project as that release left it on DuckDB and on PostgreSQL, with a backup and with
its answers as known at each load. It was made by running this file with that release's code.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from kit import Site, utc
from servers import postgres as server

ARCHIVE = Path(__file__).parent / "2-history.tar.xz"
PROJECT = """
    warehouse = "${WAREHOUSE}"

    [sources.balances]
    files = "inbox/balances_{date}.csv"
    delivery = "changes"
    key = "account"
    inscribed_at = "posted_on"
    columns = { account = "text", balance = "integer" }

    [sources.stock]
    files = "inbox/stock_{date}.csv"
    delta_files = "inbox/moves_{date}.csv"
    delivery = "snapshot"
    key = "sku"
    columns = { sku = "text", units = "integer" }

    [sources.invoices]
    files = "inbox/invoices_{date}.csv"
    delivery = "changes"
    key = "id"
    columns = { id = "text", amount = "integer" }

    [sources.cards]
    files = "inbox/cards_{date}.csv"
    delivery = "changes"
    key = "id"
    inscribed_at = "at"
    deleted = { column = "op", values = ["D"] }
    columns = { id = "text", ceiling = "integer" }

    [sources.lines]
    files = "inbox/orders_{date}.json"
    records = "orders.lines"
    delivery = "changes"
    max_change = false
    key = ["order_id", "sku"]
    columns = { order_id = "integer", sku = "text", units = "integer" }

    [sources.rates]
    files = "inbox/rates_{date}.csv"
    delivery = "changes"
    timezone = "UTC"
    key = "id"
    inscribed_at = "at"
    columns = { id = "text", rate = "integer" }

    [sources.crm]
    files = "inbox/crm_{date}.csv"
    entity = "customer"
    delivery = "snapshot"
    key = "id"
    columns = { id = "text", email = "text" }

    [sources.shop]
    files = "inbox/shop_{date}.csv"
    entity = "customer"
    delivery = "snapshot"
    key = "id"
    columns = { id = "text", email = "text" }

    [entities.customer]
    precedence = ["crm", "shop"]

    [dimensions.customer]
    from = "customer"
    track = ["email"]

    [facts.invoices]
    from = "invoices"
    measures = ["amount"]
"""
TODAY = {
    "balances": [("A1", 100)],  # the correction, not the original that came after it
    "stock": [("S1", 7), ("S2", 2)],  # the day's delta, not its snapshot
    # The mistyped I33 is gone. J1's file was overwritten with quite other rows, so it stays.
    "invoices": [("I1", 10), ("I2", 20), ("I3", 30), ("J1", 1), ("J2", 2)],
    "cards": [("K2", 100)],
    "lines": [(7, "B", 5)],  # order 8 came again with no line
    "rates": [("A", 5)],  # corrected after an edit of the time zone
    "customer": [("C1", None), ("C2", "only@shop.example")],
}
KEYS = "SELECT id, customer_sk FROM mart.dim_customer WHERE id = 'C2'"


def answers(site, times):
    def ask(name, at):
        return site.warehouse.history(name, known_at=at).to_pylist()

    return json.loads(
        json.dumps({f"{name} {at}": ask(name, at) for name in TODAY for at in times}, default=str)
    )


def latest(site):
    return {name: sorted(site.rows(f"SELECT * FROM latest.{name}")) for name in TODAY}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["duckdb", "postgres", "backup"])
def test_past_answers_stay_and_new_loads_bring_todays_history(tmp_path, monkeypatch, request, how):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    site = Site(tmp_path / ("postgres" if how == "postgres" else "duckdb"))
    site.now, then = utc("2026-11-01"), json.loads((site.folder / "answers.json").read_text())
    monkeypatch.setenv("WAREHOUSE", "warehouse.duckdb")
    if how == "postgres":
        database = request.getfixturevalue("postgres")
        database.execute((site.folder / "dump.sql").read_text())
        database.execute("CREATE VIEW public.mine AS SELECT * FROM latest.customer")  # a user's own
        monkeypatch.setenv("WAREHOUSE", database.url)
    elif how == "backup":
        (site.folder / "warehouse.duckdb").unlink()
    first = site.cli("restore", site.folder / "old.backup") if how == "backup" else site.cli("batches")

    changes = (
        "balances (1 key), stock (1 key), invoices (1 key), cards (1 key), lines (2 keys), rates (1 key), "
    )
    assert (first.code, changes + "customer (1 key)" in first.err) == (0, True), first.err
    assert "If it corrects that one: `entrepot undo" in first.err
    assert changes in site.warehouse.status().notes[0]
    site.now = datetime.now(UTC) + timedelta(days=31)
    assert not any(changes in note for note in site.warehouse.status().notes)
    site.now = None
    assert latest(site) == TODAY
    assert answers(site, then["times"]) == then["answers"]
    assert site.rows("SELECT sum(amount) FROM mart.fact_invoices") == [(63,)]
    assert [list(row) for row in site.rows(KEYS)] == then["keys"]
    assert site.cli("verify", "--deep").code == 0

    if how == "postgres":
        database.execute("DROP VIEW public.mine")  # it has survived the upgrade
    assert not site.warehouse.rebuild(vault=True).failures
    assert (latest(site), answers(site, then["times"])) == (TODAY, then["answers"])
    site.load("balances_2026-09-30.csv", "account,posted_on,balance\nA1,2026-09-30,1\n")
    site.load("orders_2026-09-30.json", orders({7: "Z"}))
    assert latest(site) == TODAY


def orders(lines):
    listed = [
        {"order_id": n, "lines": [{"sku": sku, "units": 5} for sku in skus]} for n, skus in lines.items()
    ]
    return json.dumps({"orders": listed})


def play(site):
    site.project(PROJECT).now = utc("2026-10-10")
    for name, content in [
        ("balances_2026-10-02.csv", "account,posted_on,balance\nA1,2026-09-30,100\n"),
        ("balances_2026-10-01.csv", "account,posted_on,balance\nA1,2026-09-30,999\n"),
        ("moves_2026-10-01.csv", "sku,units\nS1,7\n"),
        ("stock_2026-10-01.csv", "sku,units\nS1,1\nS2,2\n"),
        ("invoices_2026-10-01.csv", "id,amount\nI1,10\nI2,20\nI33,30\n"),
        ("invoices_2026-10-01.csv", "id,amount\nI1,10\nI2,20\nI3,30\n"),
        ("invoices_2026-10-02.csv", "id,amount\nJ1,1\n"),
        ("invoices_2026-10-02.csv", "id,amount\nJ2,2\n"),
        ("cards_2026-10-01.csv", "op,id,at,ceiling\nI,K1,2026-10-01 08:00,100\nI,K2,2026-10-01 08:00,100\n"),
        ("cards_2026-10-02.csv", "op,id,at,ceiling\nU,K1,2026-10-02 09:00,200\nD,K1,,\n"),
        ("orders_2026-10-01.json", orders({7: "AB", 8: "C"})),
        ("orders_2026-10-02.json", orders({7: "B", 8: ""})),
        ("shop_2020-01-01.csv", "id,email\nC1,old@shop.example\nC2,only@shop.example\n"),
        ("crm_2026-10-01.csv", "id,email\nC1,new@crm.example\nC2,\n"),
        ("crm_2026-10-02.csv", "id,email\nC1,\nC2,\n"),
        ("rates_2026-10-01.csv", "id,at,rate\nA,2026-10-01 10:00,999\n"),
        ("rates_2026-10-02.csv", "id,at,rate\nA,2026-10-01 10:00,5\n"),
    ]:
        if name == "rates_2026-10-02.csv":
            site.edit('timezone = "UTC"', 'timezone = "Europe/Paris"')
        site.now += timedelta(hours=1)
        assert site.load(name, content).status == "loaded"
    assert all(rows != TODAY[name] for name, rows in latest(site).items())
    times = [utc(f"2026-10-10T{hour:02}:30").isoformat() for hour in (1, 3, 5, 9, 11, 14, 16, 17)]
    stored = {"times": times, "answers": answers(site, times), "keys": site.rows(KEYS)}
    (site.folder / "answers.json").write_text(json.dumps(stored))


def store(folder, patch):
    patch.setenv("WAREHOUSE", "warehouse.duckdb")
    play(site := Site(folder / "duckdb"))
    site.warehouse.backup(site.folder / "old.backup")
    with server.started() as database:
        patch.setenv("WAREHOUSE", database.url)
        play(Site(folder / "postgres"))
        dump = subprocess.check_output(["pg_dump", "--no-owner", "--inserts", database.url], text=True)
    statements = [line for line in dump.splitlines() if not line.startswith(("\\", "--"))]
    (folder / "postgres" / "dump.sql").write_text("\n".join(statements))
    with tarfile.open(ARCHIVE, "x:xz") as archive:
        archive.add(
            folder, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        store(Path(scratch), patch)
