"""Several sources of one entity, normalised keys, composite references and business validity."""

from decimal import Decimal

import pytest
from kit import utc

from entrepot.errors import ProjectError

TWO_SOURCES = """
[entities.customer]
precedence = ["crm", "shop"]
columns = { email = ["shop"] }

[sources.crm]
files = "inbox/crm_{date}.csv"
delivery = "snapshot"
entity = "customer"
key = "code"
columns = { code = { type = "text", case = "upper", pad = 4 }, name = "text", email = "text" }

[sources.shop]
files = "inbox/shop_{date}.csv"
delivery = "changes"
entity = "customer"
key = "client"
columns = { client = "text", name = "text", email = "text", points = "integer" }
"""


@pytest.mark.slow
def test_two_sources_share_a_hub_and_each_attribute_follows_its_precedence(site):
    site.project(TWO_SOURCES)
    site.load("shop_2026-01-01.csv", "client,name,email,points\n7,ann,ann@shop,1\n8,bob,,2\n")
    site.load("crm_2026-01-02.csv", "code,name,email\n0007,Ann,ann@crm\n08,,bob@crm\n")
    site.load("crm_2026-01-03.csv", "code,name,email\n08,,bob@crm\n")
    assert site.rows("SELECT code, record_source FROM vault.hub_customer ORDER BY 1") == [
        ("0007", "shop"),
        ("0008", "shop"),
    ]
    assert site.rows(
        "SELECT name, email, inscribed_from FROM history.customer WHERE code = '0007' ORDER BY 3"
    ) == [
        ("ann", "ann@shop", utc("2026-01-01")),
        ("Ann", "ann@shop", utc("2026-01-02")),
        ("ann", "ann@shop", utc("2026-01-03")),
    ]
    assert site.rows("SELECT * FROM latest.customer WHERE code = '0008'") == [("0008", "bob", "bob@crm", 2)]
    assert site.value("SELECT count(*) FROM vault.pit_customer") == 5
    assert site.cli("verify").code == 0


def test_rival_sources_need_a_precedence(site):
    site.project(TWO_SOURCES.replace('precedence = ["crm", "shop"]', ""))
    with pytest.raises(ProjectError, match=r'Several sources describe name.*precedence = \["crm", "shop"\]'):
        site.run()


ORDERS = """
[sources.orders]
files = "inbox/orders_{date}.csv"
delivery = "changes"
key = ["shop", "number"]
columns = { shop = "text", number = "integer" }

[sources.lines]
files = "inbox/lines_{date}.csv"
delivery = "changes"
key = "id"
columns = { id = "text", shop = "text", number = "integer" }
references = { order = { to = "orders", columns = ["shop", "number"], orphans = "reject" } }
"""


def test_a_strict_child_loads_after_its_parent_in_one_run_or_a_later_one(site):
    site.project(ORDERS)
    site.deliver("lines_2026-01-01.csv", "id,shop,number\na,north,1\n")
    site.deliver("orders_2026-01-01.csv", "shop,number\nnorth,1\n")
    site.run()
    assert site.load("lines_2026-01-02.csv", "id,shop,number\nb,south,1\n").status == "rejected"
    site.load("orders_2026-01-02.csv", "shop,number\nsouth,1\n")
    assert site.statuses() == ["loaded"] * 4
    assert site.rows("SELECT id, complete FROM vault.effect_lines_order ORDER BY id") == [
        ("a", True),
        ("b", True),
    ]


@pytest.mark.slow
def test_a_price_can_be_asked_for_on_all_three_timelines(site):
    site.project("""
        [sources.prices]
        files = "inbox/prices_{date}.csv"
        delivery = "snapshot"
        key = "sku"
        valid = { from = "starts", to = "ends" }
        columns = { sku = "text", starts = "date", ends = "date", price = "decimal(6,2)" }
    """)
    header = "sku,starts,ends,price\n"
    first = site.load("prices_2026-01-01.csv", header + "a,2026-01-01,,10\n")
    site.load("prices_2026-02-01.csv", header + "a,2026-01-01,,10\na,2026-03-01,2026-04-01,8\n")
    site.load("prices_2026-01-01.csv", header + "a,2026-01-01,,11\n")

    def price(on, **options):
        return site.warehouse.history("prices", valid_on=on, key="a", **options)["price"].to_pylist()

    assert price("2026-03-15") == [Decimal(8)]
    assert price("2026-04-01") == [Decimal(10)]
    assert price("2025-12-31") == []
    assert price("2026-03-15", at="2026-01-20") == [Decimal(11)]
    assert price("2026-03-15", at="2026-01-20", known_at=first.loaded_at) == [Decimal(10)]
