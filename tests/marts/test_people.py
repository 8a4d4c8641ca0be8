"""What erasure and restriction ask of the marts."""

from contextlib import contextmanager

import pytest
from marts.star_kit import SHOP, customers, faults, keys, opened, pointed, sales

from entrepot.commands.sessions import open_for_write
from entrepot.marts.star import Star
from entrepot.outputs import runner

pytestmark = pytest.mark.slow

SHOWN = 'degenerate = ["customer_id", "note", "customer_id.name"]\n'
FLAT = '[dimensions.buyer]\nfrom = "sales"\nkey = "customer_id"\n'
ANN = "SELECT hash_key, customer_id FROM vault.hub_customers WHERE customer_id = 'ann'"


def start(site):
    opened(
        site,
        SHOP.replace('{ customer = "customer_id" }', '{ customer = "customer_id", buyer = "customer_id" }')
        + SHOWN
        + FLAT,
    )
    site.load(
        "sales_2026-02-11.csv",
        "sale_id,customer_id,sold_at,amount,note\ns5,ann,2026-02-11,2,for Ann\ns6,bob,2026-02-11,2,for Bob\n",
    )


@contextmanager
def rewriting(site, *sources):
    with open_for_write(site.warehouse.workspace) as session, session.transaction():
        yield session
        for source in sources:
            session.ledger.invalidate(source)
        runner.refresh(session, Star(session.project))


def restrict(site):
    site.warehouse.restrict("customers", "ann")


def everything(site, *more):
    tables = ["mart.dim_customer", "mart.dim_buyer", "mart.fact_sales", *more]
    return [sorted(map(repr, site.rows(f"SELECT * FROM {table}"))) for table in tables]


def assert_ann_is_out(site, *more):
    text = repr(everything(site, *more))
    assert "ann" not in text.lower()
    assert "for Bob" in text
    erased = site.rows(
        "SELECT sale_id FROM mart.fact_sales WHERE customer_sk = -2 AND buyer_sk = -2 ORDER BY 1"
    )
    assert erased == [("s1",), ("s2",), ("s5",)]
    assert pointed(site, "member")["s4"] == "none"
    assert site.value("SELECT sum(amount) FROM mart.fact_sales") == 40
    assert faults(site) == set()


def test_an_erased_person_leaves_dimensions_and_registries_and_their_facts_point_at_erased(site):
    start(site)
    with rewriting(site, "customers", "sales") as session:
        engine = session.engine
        erased = engine.temp_table("erased", ANN)
        engine.execute("DELETE FROM vault.sat_customers WHERE customer_id = 'ann'")
        engine.execute(
            "UPDATE vault.sat_sales SET customer_id = NULL, note = NULL, _erased = ',customer_id,note,' "
            "WHERE customer_id = 'ann'"
        )
        Star(session.project).forget(session, "customers", erased)
        assert engine.value("SELECT count(*) FROM audit.keys_customer WHERE _k1 = 'ann'") == 0
    assert_ann_is_out(site, "audit.keys_customer", "audit.keys_buyer")


def test_a_restricted_person_is_out_of_the_marts_and_comes_back_with_the_same_keys(site):
    start(site)
    before = everything(site)
    restrict(site)
    assert_ann_is_out(site)
    site.warehouse.rebuild()
    site.warehouse.restrict("customers", "ann", lift=True)
    assert everything(site) == before


def test_later_loads_do_not_bring_a_restricted_person_back(site):
    start(site)
    restrict(site)
    customers(site, "03-01", "ann,Ann,Toul", "bob,Bob,Pau")
    assert_ann_is_out(site)
    assert ("bob", "Pau") in keys(site)
    sales(site, "03-02", "s7,ann,2026-03-02 10:00,1")
    assert pointed(site, "member")["s7"] == "erased"
    assert "ann" not in repr(everything(site)).lower()


def test_a_fact_that_holds_the_code_without_declaring_a_reference_points_at_erased_too(site):
    opened(
        site,
        SHOP.replace(', references = "customers"', "").replace(
            "optional = true, personal = true", "optional = true"
        ),
    )
    restrict(site)
    sales(site, "03-02", "s7,ann,2026-03-02 10:00,1")
    assert pointed(site, "member") == {
        "s1": "erased",
        "s2": "erased",
        "s3": "inferred",
        "s4": "none",
        "s7": "erased",
    }


@pytest.mark.sample
def test_a_restricted_person_of_a_flat_export_leaves_its_dimension_even_as_part_of_the_key(site):
    site.project("""
        [sources.visits]
        files = "inbox/visits.csv"
        delivery = "changes"
        key = ["card", "day"]
        columns = { card = { subject = true }, day = "date", name = { personal = true } }

        [dimensions.visitor]
        from = "visits"
        key = "card"
        overwrite = ["name"]

        [facts.visits]
        from = "visits"
        at = "day"
        dimensions = { visitor = "card" }
    """)
    site.load("visits.csv", "card,day,name\n1,2026-01-01,Ann\n2,2026-01-02,Bob\n")
    members = "SELECT visitor_sk, card, name FROM mart.dim_visitor WHERE visitor_sk > 0 ORDER BY card"
    before = site.rows(members)
    site.warehouse.restrict("visits", "1")
    assert site.rows(members) == before[1:]
    assert site.rows("SELECT visitor_sk FROM mart.fact_visits ORDER BY day") == [(-2,), (before[1][0],)]


def test_a_restricted_person_who_is_only_an_inferred_member_leaves_too(site):
    opened(site).warehouse.restrict("customers", "cy")
    assert ("cy", None) not in keys(site)
    assert pointed(site, "member") == {"s1": "known", "s2": "known", "s3": "erased", "s4": "none"}
