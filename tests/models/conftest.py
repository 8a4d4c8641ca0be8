import pytest

SHOP = """
[sources.customers]
files = "inbox/customers_{date}.csv"
delivery = "snapshot"
key = "customer_id"
subject = true
max_change = false
columns = { customer_id = "text", name = { type = "text", personal = true }, city = "text" }

[sources.sales]
files = "inbox/sales_{date}.csv"
delivery = "changes"
key = "sale_id"
max_change = false

[sources.sales.columns]
sale_id = "integer"
customer_id = { type = "text", references = "customers" }
sold_on = "date"
amount = "decimal(10,2)"

[dimensions.customer]
from = "customers"
track = ["city"]
overwrite = ["name"]

[facts.sales]
from = "sales"
at = "sold_on"
dimensions = { customer = "customer_id" }
measures = ["amount"]
"""


@pytest.fixture
def shop(site):
    """Two customers and three sales, delivered and not yet loaded. `declare` adds to the project file."""
    site.declare = lambda toml: site.project(SHOP + toml.replace("\n        ", "\n"))
    site.sell = lambda day, *rows: site.deliver(
        f"sales_2026-{day}.csv", "\n".join(["sale_id,customer_id,sold_on,amount", *rows])
    )
    site.deliver("customers_2026-01-01.csv", "customer_id,name,city\nC1,Adalind,Metz\nC2,Bertrand,Nancy")
    site.sell("02-10", "1,C1,2026-01-05,10", "2,C2,2026-01-06,20", "3,C1,2026-02-07,5")
    site.is_sound = lambda: not [found for found in site.warehouse.verify().to_pylist() if found["offending"]]
    return site
