"""Facts of new keys are added by shorter ways. `verify` derives them by the long one, and must agree."""

import os
import random

import pytest
from kit import utc
from marts.star_kit import SHOP, SOURCES, customers, faults, opened, pointed, sales

from entrepot.engines.postgres.connection import open_connection
from entrepot.marts import local_build
from entrepot.marts.store import StoredFact

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("ENTREPOT_SEEDS", "1")))
WITH_NOTES = SOURCES + '[facts.notes]\nfrom = "sales"\ndegenerate = ["note"]\n'
PROJECT = """
timezone = "America/Sao_Paulo"

[sources.shops]
files = "inbox/shops_{date}.csv"
delivery = "snapshot"
key = "shop"
max_change = false
columns = { shop = "integer", town = "text" }

[sources.sales]
files = "inbox/sales_{date}.csv"
delivery = "changes"
key = ["day", "n"]
max_change = false
satellites = { money = ["amount"] }

[sources.sales.columns]
day = "date"
n = "integer"
shop = { type = "integer", references = "shops" }
till = "text"
lane = "decimal(4,1)"
sold = "timestamp"
amount = "decimal(12,2)"

[dimensions.shop]
from = "shops"
track = ["town"]

[dimensions.till]
from = "sales"
key = ["till", "lane"]

[facts.sales]
from = "sales"
at = "sold"
dimensions = { shop = "shop", till = ["till", "lane"] }
measures = ["amount"]

[facts.current]
from = "sales"
dimensions = { shop = "shop" }
measures = ["amount"]

[facts.by_town]
from = "sales"
degenerate = ["shop.town"]
measures = ["amount"]
"""
VALUES = [
    ["1", "2", "3", ""],
    ["é", "", "x"],
    ["-1.5", ""],
    ["", "1899-12-31 23:59", "2026-01-04 23:30", "2026-01-05 00:00", "2026-01-09T01:00Z", "9999-12-31 12:00"],
    ["-0.01", "1234567890.12", ""],
]


@pytest.fixture(params=["duckdb", "postgres"])
def engine(request):
    return request.param


@pytest.fixture
def ways(monkeypatch):
    """Gains a word for each time that facts are updated, or that the client derives rows."""
    monkeypatch.setattr("entrepot.vault.incoming.LARGE", 2)
    taken = []

    def noting(real):
        return lambda *arguments: taken.append(real.__name__) or real(*arguments)

    monkeypatch.setattr(local_build, "select_resolved", noting(local_build.select_resolved))
    monkeypatch.setattr(local_build, "number_members", noting(local_build.number_members))
    monkeypatch.setattr(StoredFact, "update", noting(StoredFact.update))
    return taken


@pytest.mark.parametrize("seed", SEEDS)
def test_facts_equal_a_rebuild_whichever_way_they_came(site, engine, ways, seed):
    chance, known = random.Random(seed), 0
    site.project(PROJECT)
    steps = ["new", "shops", "new", "corrected", "new shops", "new new", "corrected new", "new corrected"]
    steps[1:] = chance.sample(steps[1:], len(steps) - 1)
    days = iter(range(1, 29))
    for step in steps:
        for kind in step.split():
            if kind == "shops":
                towns = (f"{shop},{chance.choice(['Lima', 'Cali'])}" for shop in (1, 2))
                site.deliver(f"shops_2026-01-0{chance.randint(1, 9)}.csv", "\n".join(["shop,town", *towns]))
                continue
            numbers = range(known, known := known + 20) if kind == "new" else range(known - 2, known)
            rows = (",".join(["2026-01-01", str(n), *map(chance.choice, VALUES)]) for n in numbers)
            site.deliver(
                f"sales_2026-02-{next(days):02}.csv", "\n".join(["day,n,shop,till,lane,sold,amount", *rows])
            )
        ways.clear()
        site.run()
        if step == "new":
            assert ways == ["select_resolved"] * 2 * (engine == "postgres")
        assert site.value("SELECT count(*) FROM mart.fact_sales") == known
        assert faults(site) == set()


def test_first_members_that_the_client_numbers_keep_their_keys(site, ways):
    site.project("""
        [sources.shops]
        files = "inbox/shops_{date}.csv"
        delivery = "changes"
        key = ["land", "n"]
        inscribed_at = "changed"
        columns = { land = "text", n = "integer", town = "text", open = "boolean", changed = "timestamp" }

        [dimensions.shop]
        from = "shops"
        track = ["town"]
        where = "open"
    """)
    header, members = (
        "land,n,town,open,changed\n",
        "FROM mart.dim_shop WHERE shop_sk > 0 ORDER BY n, valid_from",
    )
    site.load(
        "shops_2026-02-01.csv", header + "fr,1,Pau,1,2026-01-05\nfr,2,Dax,0,2026-01-06\nfr,3,,1,2026-01-07"
    )
    before = site.rows(f"SELECT shop_sk, n, valid_from {members}")
    assert (ways, faults(site)) == (["number_members"], set())
    assert [row[1:] for row in before] == [(1, utc("2026-01-05")), (3, utc("2026-01-07"))]
    site.load("shops_2026-02-02.csv", header + "fr,3,Gap,1,2026-01-08")
    added = (max(row[0] for row in before) + 1, 3, utc("2026-01-08"))
    assert site.rows(f"SELECT shop_sk, n, valid_from {members}") == [*before, added]


def test_a_fact_in_utc_has_the_day_that_the_calendar_gives_its_time(site):
    site.project("""
        [sources.calls]
        files = "inbox/calls_{date}.csv"
        delivery = "changes"
        key = "id"
        columns = { id = "integer", made = "timestamp" }

        [facts.calls]
        from = "calls"
        at = "made"
    """)
    days = {
        "0001-01-01 00:00:00": 10101,
        "1969-12-31 23:59:59.999999": 19691231,
        "1970-01-01 00:00:00": 19700101,
        "2024-02-29 23:30:00-01:00": 20240301,
        "9999-12-31 23:59:59": 99991231,
        "": -1,
    }
    site.load("calls_2026-02-01.csv", "\n".join(["id,made", *(f"{n},{t}" for n, t in enumerate(days))]))
    assert site.rows("SELECT date_sk FROM mart.fact_calls ORDER BY id") == [(day,) for day in days.values()]


def test_a_column_named_rowid_does_not_number_the_members(site, ways):
    site.project("""
        [sources.shops]
        files = "inbox/shops_{date}.csv"
        delivery = "snapshot"
        key = "shop"
        columns = { shop = "text", rowid = "integer" }

        [dimensions.shop]
        from = "shops"
    """)
    site.load("shops_2026-02-01.csv", "shop,rowid\na,1\nb,1\nc,1\n")
    assert site.rows("SELECT shop_sk FROM mart.dim_shop WHERE shop_sk > 0 ORDER BY 1") == [(1,), (2,), (3,)]


def test_a_new_row_that_older_facts_step_to_changes_them_too(site, ways):
    site.project("""
        [sources.staff]
        files = "inbox/staff_{date}.csv"
        delivery = "changes"
        key = "id"
        columns = { id = "text", boss = { references = "staff" }, desk = "text" }

        [facts.staff]
        from = "staff"
        degenerate = { boss_desk = "boss.desk" }
    """)
    site.load("staff_2026-01-01.csv", "id,boss,desk\nann,cy,1\nbob,ann,2\n")
    site.load("staff_2026-01-02.csv", "id,boss,desk\ncy,,3\ndi,cy,4\n")
    found = dict(site.rows("SELECT id, boss_desk FROM mart.fact_staff"))
    assert found == {"ann": "3", "bob": "1", "cy": None, "di": "3"}


def notes_on_ann(site):
    rows = (f"t{n},ann,2026-01-15 10:00,1,call Ann" for n in range(9))
    site.load("sales_2026-02-15.csv", "\n".join(["sale_id,customer_id,sold_at,amount,note", *rows]))
    return site.rows("SELECT note, count(*) FROM mart.fact_notes GROUP BY note")


def test_new_facts_show_nothing_of_a_restricted_person(site, ways):
    customers(site.project(WITH_NOTES), "01-01", "ann,Ann,Metz")
    site.warehouse.restrict("customers", "ann")
    assert notes_on_ann(site) == [(None, 9)]


def test_what_retention_clears_in_the_run_that_loads_it_stays_out_of_the_facts(site, ways):
    site.project(WITH_NOTES)
    site.edit("subject = true", 'subject = true\nretention.inactive = "1 year"')
    site.now = utc("2030-01-01")
    site.deliver("customers_2026-01-01.csv", "customer_id,name,city\nann,Ann,Metz\n")
    site.deliver("customers_2026-02-01.csv", "customer_id,name,city\nbob,Bob,Lyon\n")
    assert notes_on_ann(site) == [(None, 9)]


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("at", ["day", "sold"])
def test_days_are_the_servers_where_its_time_zone_rules_are_not_the_clients(site, ways, monkeypatch, at):
    def reach_further_west(address, zone, patience):
        return open_connection(address, "America/Anchorage", patience)

    monkeypatch.setattr("entrepot.engines.postgres.engine.open_connection", reach_further_west)
    site.project(f"""
        timezone = "America/Vancouver"
        [sources.prices]
        files = "inbox/prices_{{date}}.csv"
        delivery = "snapshot"
        key = "code"
        valid = {{ from = "starts" }}
        columns = {{ code = "text", starts = "date", price = "integer" }}
        [sources.sales]
        files = "inbox/sales_{{date}}.csv"
        delivery = "partition"
        key = "id"
        columns = {{ id = "text", code = "text", day = "date", sold = "timestamp" }}
        [dimensions.tariff]
        from = "prices"
        track = ["price"]
        [facts.sales]
        from = "sales"
        at = "{at}"
        dimensions = {{ tariff = "code" }}
    """)
    site.deliver("prices_2026-01-01.csv", "code,starts,price\np,2026-01-01,1\np,2026-01-15,2\n")
    rows = (f"s{n},p,2026-01-15,2026-01-15T08:30Z" for n in range(5))
    site.load("sales_2026-01-16.csv", "\n".join(["id,code,day,sold", *rows]))
    found = "SELECT DISTINCT price, date_sk FROM mart.fact_sales JOIN mart.dim_tariff USING (tariff_sk)"
    assert site.rows(found) == [(2, 20260115) if at == "day" else (1, 20260114)]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_a_late_change_moves_a_fact_of_its_very_instant_in_any_time_zone(site, zone):
    site.project(SHOP.replace("Europe/Paris", zone).replace("customers_{date}", "customers_*"))
    site.load("customers_a.csv", "customer_id,name,city\nann,Ann,Metz\n", utc("2026-01-01"))
    sales(site, "02-02", "s1,ann,2026-02-01T04:59Z,1", "s2,ann,2026-02-01T05:00Z,1")
    site.load("customers_b.csv", "customer_id,name,city\nann,Ann,Pau\n", utc("2026-02-01T05:00"))
    assert pointed(site) == {"s1": "Metz", "s2": "Pau"}


def test_new_facts_widen_the_calendar_and_their_withdrawal_narrows_it(site, ways):
    days = "SELECT min(date_sk), max(date_sk), count(*) FROM mart.dim_date WHERE date_sk > 0"
    opened(site)
    far = sales(site, "02-11", "s5,ann,2027-03-01 10:00,1", "s6,ann,1850-03-01 10:00,1")
    sales(site, "02-12", "s7,ann,2025-03-01 10:00,1")
    assert site.rows(days) == [(18500301, 20271231, 3 * 365 + 1)]
    site.warehouse.undo(far.batch)
    assert site.rows(days) == [(20250101, 20261231, 2 * 365)]
