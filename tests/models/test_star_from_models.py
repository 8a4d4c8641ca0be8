"""Dimensions, facts and documents that are made from models."""

import json

import pytest

from entrepot.errors import ProjectError

PERIODS = '''
[models.stays]
sql = """
SELECT customer_id, upper(city) AS town, inscribed_from AS since, inscribed_to AS until
FROM history.customers"""
key = "customer_id"
valid = { from = "since", to = "until" }
columns = { customer_id = "text", town = "text", since = "timestamp", until = "timestamp" }

[dimensions.resident]
from = "stays"
track = ["town"]

[facts.purchases]
from = "sales"
at = "sold_on"
dimensions = { resident = "customer_id" }
measures = ["amount"]
'''
MONTHLY = '''
[models.months]
sql = """
SELECT customer_id, date_trunc('month', d.date)::DATE AS month, sum(amount) AS total
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk) JOIN mart.dim_date AS d USING (date_sk)
GROUP BY ALL"""
key = ["customer_id", "month"]

[models.months.columns]
customer_id = { type = "text", references = "customers" }
month = "date"
total = "decimal(12,2)"

[facts.monthly]
from = "months"
at = "month"
dimensions = { customer = "customer_id" }
measures = ["total"]
'''
TOWNS = "SELECT sale_id, town FROM mart.fact_purchases JOIN mart.dim_resident USING (resident_sk) ORDER BY 1"
TOTALS = """
    SELECT member, f.customer_id, total
    FROM mart.fact_monthly AS f JOIN mart.dim_customer USING (customer_sk) ORDER BY total"""


@pytest.mark.slow
def test_a_model_with_periods_gives_a_type_2_dimension_whose_keys_last(shop):
    shop.declare(PERIODS).run()
    before = shop.rows("SELECT resident_sk, town FROM mart.dim_resident ORDER BY 1")
    shop.load("customers_2026-02-01.csv", "customer_id,name,city\nC1,Adalind,Toul\nC2,Bertrand,Nancy")
    assert shop.rows(TOWNS) == [(1, "METZ"), (2, "NANCY"), (3, "TOUL")]
    assert shop.is_sound()
    shop.warehouse.rebuild()
    assert shop.rows("SELECT resident_sk, town FROM mart.dim_resident ORDER BY 1")[:-1] == before


@pytest.mark.slow
def test_a_fact_can_be_made_from_a_model_of_the_star_and_keeps_its_totals_through_an_erasure(shop):
    shop.declare(MONTHLY).run()
    shop.sell("02-11", "4,C9,2026-02-08,7", "3,C1,2026-01-07,5")
    shop.run()
    assert shop.rows(TOTALS) == [("inferred", "C9", 7), ("known", "C1", 15), ("known", "C2", 20)]
    assert shop.is_sound()
    assert shop.cli("erase", "customers", "C1", "--yes").code == 0
    shop.sell("02-12", "4,C2,2026-01-08,7", "5,,2026-01-09,1")
    shop.run()
    assert shop.rows(TOTALS) == [("none", None, 16), ("known", "C2", 27)]
    assert shop.value("SELECT count(*) FROM mart.dim_customer WHERE member = 'inferred'") == 0
    assert shop.is_sound()


@pytest.mark.slow
def test_a_document_can_embed_a_model(shop):
    shop.declare(MONTHLY + '[documents.buyer]\nfrom = "customers"\nembed = { months = "months" }').run()
    shop.sell("02-11", "4,C2,2026-01-08,7")
    shop.run()
    document = json.loads(shop.value("SELECT document FROM document.buyer WHERE customer_id = 'C2'"))
    assert [month["total"] for month in document["months"]] in (["27.00"], [27])
    assert shop.is_sound()


def test_a_key_that_is_not_unique_is_refused(shop):
    shop.declare(MONTHLY.replace('key = ["customer_id", "month"]', 'key = "customer_id"'))
    assert "models.months: Its key, customer_id, is not unique: 1 of its values" in shop.cli("run").err


def test_a_cycle_through_the_star_is_refused(shop):
    shop.declare(MONTHLY.replace("sum(amount)", "sum(total)").replace("fact_sales", "fact_monthly"))
    shop.edit("SELECT customer_id,", "SELECT dim_customer.customer_id,")
    assert "mart.fact_monthly reads mart.months reads mart.fact_monthly" in shop.cli("run").err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('key = "customer_id"\nvalid = { from = "since", to = "until" }', "", "The model stays has no key"),
        ('valid = { from = "since", to = "until" }', "", "A model has no past versions"),
        ('town = "text", ', "", r"Declare the type of town under \[models.stays.columns\]"),
    ],
)
def test_what_a_dimension_needs_of_its_model_is_said(shop, old, new, message):
    with pytest.raises(ProjectError, match=message):
        shop.declare(PERIODS.replace(old, new)).run()
