"""Dimensions, facts and the calendar, case by case."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

import pytest
from marts.star_kit import SHOP, SOURCES, customers, faults, keys, opened, pointed, sales


def paris(month, day):
    return datetime(2026, month, day, tzinfo=ZoneInfo("Europe/Paris"))


def test_the_star_has_the_documented_columns_and_members(site):
    opened(site)
    assert site.warehouse.sql("SELECT * FROM mart.fact_sales").column_names == [
        *("sale_id", "customer_sk", "date_sk", "sold_at", "amount")
    ]
    dimension = site.warehouse.sql("SELECT * FROM mart.dim_customer ORDER BY member, customer_id, valid_from")
    assert dimension.column_names == [
        *("customer_sk", "customer_id", "city", "name", "valid_from", "valid_to", "is_current", "member")
    ]
    assert [tuple(row.values())[1:] for row in dimension.to_pylist()] == [
        (None, None, None, None, None, True, "erased"),
        ("cy", None, None, None, None, True, "inferred"),
        ("ann", "Metz", "Ann", paris(1, 1), paris(2, 1), False, "known"),
        ("ann", "Nancy", "Ann", paris(2, 1), None, True, "known"),
        ("bob", "Lyon", "Bob", paris(1, 1), None, True, "known"),
        (None, None, None, None, None, True, "none"),
    ]
    assert pointed(site) == {"s1": "Metz", "s2": "Nancy", "s3": None, "s4": None}
    assert pointed(site, "customer_sk")["s4"] == -1


def test_a_late_version_points_old_facts_anew_and_keeps_the_other_keys(site):
    before = keys(opened(site))
    customers(site, "01-10", "ann,Ann,Toul", "bob,Bob,Lyon")
    assert pointed(site) == {"s1": "Toul", "s2": "Nancy", "s3": None, "s4": None}
    assert keys(site) == {**before, ("ann", "Toul"): max(before.values()) + 1}


def test_a_row_that_starts_earlier_than_was_known_inherits_the_key_of_the_row_it_overlaps(site):
    before = keys(opened(site))
    customers(site, "01-10", "ann,Ann,Nancy", "bob,Bob,Lyon")
    assert keys(site) == before
    assert pointed(site)["s1"] == "Nancy"


def test_an_inferred_member_keeps_its_key_when_the_real_one_comes_and_when_that_is_undone(site):
    inferred = keys(opened(site))["cy", None]
    batch = customers(site, "03-01", "ann,Ann,Nancy", "bob,Bob,Lyon", "cy,Cy,Pau")
    assert keys(site)["cy", "Pau"] == inferred
    assert pointed(site)["s3"] == "Pau"
    site.warehouse.undo(batch.batch)
    assert (pointed(site, "member")["s3"], pointed(site, "customer_sk")["s3"]) == ("inferred", inferred)


@pytest.mark.slow
def test_an_inferred_member_goes_with_its_last_fact_and_its_key_is_never_used_again(site):
    before = keys(opened(site))
    sales(site, "02-10", "s1,ann,2026-01-15 10:00,10")
    assert ("cy", None) not in keys(site)
    sales(site, "02-11", "s5,di,2026-02-11 10:00,10")
    assert keys(site)["di", None] not in before.values()


@pytest.mark.slow
def test_a_deletion_closes_a_row_that_keeps_its_last_name_and_a_return_opens_another(site):
    opened(site, SHOP + '[dimensions.card]\nfrom = "customers"\noverwrite = ["name"]')
    rows = (
        "SELECT name, valid_from, valid_to, is_current FROM mart.dim_{} WHERE customer_id = 'ann' ORDER BY 2"
    )
    customers(site, "02-03", "ann,Anne,Nancy", "bob,Bob,Lyon")
    customers(site, "02-05", "bob,Bob,Lyon")
    assert site.rows(rows.format("customer"))[1:] == [("Anne", paris(2, 1), paris(2, 5), False)]
    assert site.rows(rows.format("card")) == [("Anne", paris(1, 1), paris(2, 5), False)]
    customers(site, "03-01", "ann,Annie,Nancy", "bob,Bob,Lyon")
    assert site.rows(rows.format("customer")) == [
        ("Annie", paris(1, 1), paris(2, 1), False),
        ("Annie", paris(2, 1), paris(2, 5), False),
        ("Annie", paris(3, 1), None, True),
    ]
    assert site.rows(rows.format("card")) == [("Annie", paris(1, 1), None, True)]
    assert pointed(site, "valid_from")["s2"] == paris(2, 1)  # sold while she was gone


def test_days_are_those_of_the_project_and_absurd_ones_do_not_stretch_the_calendar(site):
    opened(site)
    sales(
        site,
        "02-11",
        "late,ann,2026-12-31T23:30:00Z,1",
        "never,ann,9999-12-31 12:00,1",
        "old,ann,1850-06-01 12:00,1",
        "undated,ann,,1",
    )
    dated = """
        SELECT sale_id, f.date_sk, d.date
        FROM mart.fact_sales AS f JOIN mart.dim_date AS d ON d.date_sk = f.date_sk"""
    assert site.rows(f"{dated} WHERE sale_id NOT LIKE 's%' ORDER BY 2") == [
        ("undated", -1, None),
        ("old", 18500601, date(1850, 6, 1)),
        ("late", 20270101, date(2027, 1, 1)),
        ("never", 99991231, date(9999, 12, 31)),
    ]
    assert site.value("SELECT count(*) FROM mart.dim_date") == 2 * 365 + 3
    assert [pointed(site)[sale] for sale in ("undated", "old", "never")] == ["Metz", "Metz", "Nancy"]
    assert site.rows("SELECT * FROM mart.dim_date WHERE date_sk = 20270101") == [
        (20270101, date(2027, 1, 1), 2027, 1, 1, "January", "2027-01", 1, 1, 5, "Friday", False, 2026, 53)
    ]


def test_a_fact_with_no_time_points_at_the_latest_row(site):
    opened(site, SHOP.replace('at = "sold_at"', 'dates = { sale_date = "sold_at" }'))
    assert pointed(site)["s1"] == "Nancy"
    assert site.rows("SELECT date_sk, sale_date_sk FROM mart.fact_sales WHERE sale_id = 's1'") == [
        (-1, 20260115)
    ]


def test_a_load_rewrites_only_the_marts_that_it_affects(site):
    opened(site)
    assert site.run().derived == []
    site.deliver("sales_2026-02-11.csv", "sale_id,customer_id,sold_at,amount\ns5,bob,2026-02-11 10:00,1\n")
    assert site.run().derived == ["mart.fact_sales"]
    site.deliver("customers_2026-03-01.csv", "customer_id,name,city\nann,Ann,Nancy\nbob,Bob,Pau\n")
    assert site.run().derived == ["mart.dim_customer"]


@pytest.mark.slow
def test_a_fact_that_waits_for_its_parent_appears_when_the_parent_does(site):
    opened(site, SHOP.replace('references = "customers"', 'references = "customers", orphans = "wait"'))
    assert set(pointed(site)) == {"s1", "s2", "s4"}
    batch = customers(site, "03-01", "ann,Ann,Nancy", "cy,Cy,Pau")
    assert pointed(site)["s3"] == "Pau"
    site.warehouse.undo(batch.batch)
    assert set(pointed(site)) == {"s1", "s2", "s4"}
    assert ("cy", None) not in keys(site)


@pytest.mark.slow
def test_a_lookup_reads_the_version_of_the_time_and_a_reference_the_latest(site):
    opened(
        site,
        SHOP
        + """degenerate = { now = "customer_id.city", then = "buyer.city" }
[lookups.buyer]
from = "sales"
to = "customers"
key = "customer_id"
at = "sold_at"
""",
    )
    cities = 'SELECT "now", "then" FROM mart.fact_sales WHERE sale_id = \'s1\''
    assert site.rows(cities) == [("Nancy", "Metz")]
    customers(site, "01-10", "ann,Ann,Toul")
    assert site.rows(cities) == [("Nancy", "Toul")]


@pytest.mark.slow
def test_composite_keys_and_an_entity_of_two_sources_make_a_star(site):
    site.project("""
        [sources.till]
        files = "inbox/till_{date}.csv"
        delivery = "snapshot"
        key = ["shop", "number"]
        entity = "client"
        columns = { shop = "text", number = "integer", city = "text" }

        [sources.web]
        files = "inbox/web_{date}.csv"
        delivery = "snapshot"
        key = ["site", "account"]
        entity = "client"
        columns = { site = "text", account = "integer", city = "text" }

        [entities.client]
        precedence = ["web", "till"]

        [sources.visits]
        files = "inbox/visits.csv"
        delivery = "changes"
        key = ["day", "turn"]
        columns = { day = "date", turn = "integer", shop = "text", card = "integer" }
        references.visitor = { to = "client", columns = ["shop", "card"] }

        [dimensions.client]
        from = "client"
        track = ["city"]

        [facts.visits]
        from = "visits"
        at = "day"
        dimensions = { client = "visitor" }
    """)
    site.deliver("till_2026-01-01.csv", "shop,number,city\na,1,Metz\nb,1,Lyon\n")
    site.deliver("web_2026-02-01.csv", "site,account,city\na,1,Nancy\n")
    site.load(
        "visits.csv",
        "day,turn,shop,card\n2026-01-31,1,a,1\n2026-02-01,1,a,1\n2026-02-01,2,b,1\n2026-02-01,3,b,\n",
    )
    seen = """
        SELECT coalesce(city, member)
        FROM mart.fact_visits AS f JOIN mart.dim_client AS d ON d.client_sk = f.client_sk
        ORDER BY day, turn"""
    assert site.rows(seen) == [("Metz",), ("Nancy",), ("Lyon",), ("none",)]
    site.edit('["web", "till"]', '["till", "web"]')
    site.run()
    assert site.rows(seen) == [("Metz",), ("Metz",), ("Lyon",), ("none",)]
    assert faults(site) == set()


def test_the_last_day_of_an_inclusive_period_has_its_price_and_the_next_has_none(site):
    site.project(
        SOURCES
        + """
[sources.fees]
files = "inbox/fees.csv"
delivery = "snapshot"
key = "customer_id"
valid = { from = "valid_from", to = "valid_to", inclusive = true }
columns = { customer_id = "text", valid_from = "date", valid_to = "date", fee = "integer" }

[lookups.contract]
from = "sales"
to = "fees"
key = "customer_id"
at = "sold_at"

[dimensions.contract]
from = "fees"
track = ["fee"]

[facts.sales]
from = "sales"
measures = ["contract.fee"]
"""
    )
    site.deliver(
        "fees.csv",
        "customer_id,valid_from,valid_to,fee\nann,2026-01-01,2026-01-31,3\nann,2026-03-01,9999-12-31,4\n",
    )
    sales(
        site, "03-01", "s1,ann,2026-01-31 23:59,1", "s2,ann,2026-02-01 00:00,1", "s3,ann,2026-03-01 00:00,1"
    )
    assert site.rows("SELECT fee FROM mart.fact_sales ORDER BY sale_id") == [(3,), (None,), (4,)]
    assert site.rows(
        "SELECT valid_from, valid_to FROM mart.dim_contract WHERE contract_sk > 0 ORDER BY 1"
    ) == [
        (paris(1, 1), paris(2, 1)),
        (paris(3, 1), None),
    ]
