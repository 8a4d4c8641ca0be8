"""The small shop that the marts' tests start from."""

import shutil

from entrepot.commands.sessions import open_for_read, open_for_write
from entrepot.marts.star import Star

SOURCES = """
timezone = "Europe/Paris"

[sources.customers]
files = "inbox/customers_{date}.csv"
delivery = "snapshot"
key = "customer_id"
subject = true
max_change = false

[sources.customers.columns]
customer_id = "text"
name = { type = "text", personal = true, description = "As on the customer's card." }
city = "text"

[sources.sales]
files = "inbox/sales_{date}.csv"
delivery = "partition"
key = "sale_id"
max_change = false

[sources.sales.columns]
sale_id = "text"
customer_id = { type = "text", references = "customers" }
sold_at = "timestamp"
amount = "decimal(12,2)"
note = { type = "text", optional = true, personal = true }
"""
STAR = """
[dimensions.customer]
from = "customers"
track = ["city"]
overwrite = ["name"]

[facts.sales]
from = "sales"
at = "sold_at"
dimensions = { customer = "customer_id" }
measures = ["amount"]
"""
SHOP = SOURCES + STAR


def customers(site, day, *rows):
    return site.load(f"customers_2026-{day}.csv", "\n".join(["customer_id,name,city", *rows]) + "\n")


def sales(site, day, *rows):
    return site.load(f"sales_2026-{day}.csv", "\n".join(["sale_id,customer_id,sold_at,amount", *rows]) + "\n")


def opened(site, toml=SHOP):
    """Ann moves in February. One sale is to a customer who is not known, and one to none."""
    built = site.folder.parent.with_name("opened-shop") if toml == SHOP and not site.preamble else None
    if built and built.exists():  # a project in one folder can be copied, which is quicker than loading it
        shutil.copytree(built, site.folder, dirs_exist_ok=True)
        return site
    site.project(toml)
    site.deliver("customers_2026-01-01.csv", "customer_id,name,city\nann,Ann,Metz\nbob,Bob,Lyon\n")
    site.deliver("customers_2026-02-01.csv", "customer_id,name,city\nann,Ann,Nancy\nbob,Bob,Lyon\n")
    sales(
        site,
        "02-10",
        "s1,ann,2026-01-15 10:00,10",
        "s2,ann,2026-02-10 10:00,20",
        "s3,cy,2026-02-10 11:00,5",
        "s4,,2026-02-10 12:00,1",
    )
    if built:
        shutil.copytree(site.folder, built)
    return site


def pointed(site, column="city"):
    """What each sale's customer row shows."""
    join = "mart.fact_sales AS f JOIN mart.dim_customer AS d ON d.customer_sk = f.customer_sk"
    return dict(site.rows(f"SELECT f.sale_id, d.{column} FROM {join}"))


def keys(site):
    found = site.rows(
        "SELECT customer_id, city, customer_sk FROM mart.dim_customer WHERE customer_sk > 0 ORDER BY 3"
    )
    return {(code, city): sk for code, city, sk in found}


def tamper(site, *statements):
    with open_for_write(site.warehouse.workspace) as session, session.transaction():
        for statement in statements:
            session.engine.execute(statement)


def faults(site):
    with open_for_read(site.warehouse.workspace) as session:
        return {
            (check, relation) for check, relation, count in Star(session.project).verify(session) if count
        }
