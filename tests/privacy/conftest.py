import pytest

SHOP = """
    [sources.customers]
    files = "inbox/customers_{date}.csv"
    delivery = "snapshot"
    key = "customer_id"
    subject = true

    [sources.customers.columns]
    customer_id = "text"
    name = { type = "text", required = true, personal = true }
    city = "text"
    credit = { type = "decimal(12,2)", min = 0 }

    [sources.sales]
    files = "inbox/sales_{date}.csv"
    delivery = "partition"
    key = "sale_id"

    [sources.sales.columns]
    sale_id = "text"
    customer_id = { type = "text", references = "customers", required = true }
    address = { type = "text", personal = true, required = true }
    sold_at = "timestamp"
    amount = "decimal(12,2)"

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


class Shop:
    """Zelda (ZK-4471) is the one to be erased. Everything of hers is in `planted`."""

    key = "ZK-4471"
    planted = ("Zelda Quorn", "zq@example.org", "9 Yewtree Close", "leave with Xavier")

    def __init__(self, site):
        self.site = site.project(SHOP)

    def customers(self, day, city="Metz", credit="10", more=""):
        return self.site.deliver(
            f"customers_{day}.csv",
            "customer_id,name,city,credit,email\nA1,Ann Able,Lyon,5,ann@example.org\n"
            f"ZK-4471,Zelda Quorn,{city},{credit},zq@example.org\n"
            f"B2,Bob Baker,Nice,7,bob@example.org\n{more}",
        )

    def sales(self, day, first=1):
        return self.site.deliver(
            f"sales_{day}.csv",
            f"sale_id,customer_id,address,sold_at,amount,note\n"
            f"S{first},A1,1 High St,{day} 10:00:00,10.00,ring\n"
            f"S{first + 1},ZK-4471,9 Yewtree Close,{day} 11:00:00,32.50,leave with Xavier\n",
        )

    def stock(self):
        self.customers("2026-01-01")
        self.customers("2026-01-02", city="Nancy")
        self.sales("2026-01-02")
        self.site.run()
        return self

    def traces(self):
        from traces import traces

        return traces(self.site, self.planted, [self.key])

    def erase(self, **options):
        return self.site.warehouse.erase("customers", self.key, **options)


@pytest.fixture
def shop(site):
    return Shop(site)


@pytest.fixture
def sound():
    """Insists that `verify` is satisfied, and that a replay of the raw batches gives the same history."""

    def check(site, replay=True):
        def history():
            return {
                n: sorted(site.rows(f"SELECT * FROM history.{n}"), key=repr)
                for n in site.warehouse.project.shapes
            }

        def offences():
            return [row for row in site.warehouse.verify().to_pylist() if row["offending"]]

        assert offences() == []
        if replay:
            before = history()
            assert not site.warehouse.rebuild(vault=True).failures
            assert history() == before
            assert offences() == []

    return check
