"""Seeded random deliveries, late, corrected and undone. After each, the star must equal the model's."""

import os
import random
from collections import Counter
from zoneinfo import ZoneInfo

import pytest
from marts import star_model as model
from marts.star_kit import faults

ZONE = ZoneInfo("Europe/Paris")
SEEDS = range(int(os.environ.get("ENTREPOT_SEEDS", "2")))
LAX = "max_change = false\nallow_renamed = true\nallow_repeats = true"
CHANGES = 'delivery = "changes"\nmax_change = false\ndeleted = { column = "op", values = ["D"] }'


def source(name, key, kind, columns):
    return f"""
[sources.{name}]
files = "inbox/{name}_{{date}}_*.csv"
key = "{key}"
{kind}
columns = {{ {columns} }}
"""


SNAPSHOT = f'delivery = "snapshot"\nabsent = "deleted"\n{LAX}'
SPLIT = SNAPSHOT + '\nsatellites = { names = ["name"] }'
LINKED = (
    source("cities", "city", SNAPSHOT, 'city = "text", region = "text"')
    + source("customers", "id", SPLIT, 'id = "text", name = "text", city = { references = "cities" }')
    + source(
        "orders",
        "id",
        CHANGES,
        'id = "text", buyer = { references = "customers" }, payer = "text", sold = "timestamp"',
    )
    + source(
        "lines",
        "id",
        CHANGES,
        'id = "text", ticket = { references = "orders", orphans = "WAIT" }, n = "integer"',
    )
    + """
[rules.is_named]
from = "customers"
description = "Has a real name."
sql = "coalesce(name, '') <> 'z'"
type = "boolean"

[dimensions.customer]
from = "customers"
track = ["city.region"]
overwrite = ["name"]

[dimensions.person]
from = "customers"
overwrite = ["city"]
where = "is_named"

[facts.lines]
from = "lines"
at = "ticket.sold"
dimensions.customer = "ticket.buyer"
dimensions.payer = { dimension = "customer", key = "ticket.payer" }
dimensions.person = "ticket.buyer"
degenerate = ["ticket.buyer.city.region"]
measures = ["n"]
"""
)
FLAT = (
    source(
        "sales", "id", CHANGES, 'id = "text", code = "text", shop = "text", town = "text", sold = "timestamp"'
    )
    + source(
        "prices",
        "code",
        CHANGES + '\nvalid = { from = "starts", to = "ends" }',
        'code = "text", starts = "date", ends = "date", price = "integer"',
    )
    + """
[lookups.tariff]
from = "sales"
to = "prices"
key = "code"
at = "sold"

[dimensions.product]
from = "sales"
key = "code"
track = ["town"]
overwrite = ["shop"]

[dimensions.outlet]
from = "sales"
key = ["shop", "town"]

[dimensions.tariff]
from = "prices"
track = ["price"]

[facts.sales]
from = "sales"
at = "sold"
dimensions = { product = "code", outlet = ["shop", "town"], tariff = "code" }
measures = ["tariff.price"]
"""
)
TIMES = [
    "",
    "2025-12-31T23:30:00Z",
    *(f"2026-03-0{day}T{hour}:00:00" for day in (1, 2, 3, 4, 5) for hour in ("00", "12")),
]
CODES = ["a", "b", "c", ""]
DAYS = ["2026-03-01", "2026-03-02", "2026-03-04"]
# For each source: its keys, and the values that each column may have.
DOMAINS = {
    "cities": ("city", ["x", "y"], {"region": ["north", "south", ""]}),
    "customers": ("id", ["a", "b", "c"], {"name": ["m", "n", "z"], "city": ["x", "x", "y", ""]}),
    "orders": (
        "id",
        ["o1", "o2", "o3"],
        {"buyer": CODES, "payer": [*CODES, "d"], "sold": TIMES, "op": "UUUUD"},
    ),
    "lines": (
        "id",
        ["l1", "l2", "l3", "l4"],
        {"ticket": ["o1", "o2", "o3", "o4", ""], "n": "123", "op": "UUUUD"},
    ),
    "sales": (
        "id",
        [f"s{number}" for number in range(6)],
        {
            "code": ["a", "a", "b", ""],
            "shop": ["p", "q", ""],
            "town": ["u", "v", ""],
            "sold": TIMES,
            "op": "UUUUD",
        },
    ),
    "prices": (
        "code,starts",
        [f"{code},{day}" for code in "ab" for day in DAYS],
        {"ends": ["", "", "2026-03-05", "2026-03-04"], "price": "12", "op": "UUUUD"},
    ),
}


def play(site, seed, sources, steps):
    """Yields the open warehouse after each step: one or two deliveries, or an undo."""
    chance, loaded = random.Random(seed), []
    for step in range(steps):
        if loaded and chance.random() < 0.25:
            assert not site.warehouse.undo(loaded.pop(chance.randrange(len(loaded)))).failures
        else:
            for name in chance.sample(sources, chance.choice([1, 2])):
                header, keys, values = DOMAINS[name]
                chosen = [key for key in keys if chance.random() < 0.7] or keys[:1]
                rows = [",".join([key, *map(chance.choice, values.values())]) for key in chosen]
                text = "\n".join([",".join([header, *values]), *rows]) + "\n"
                site.deliver(f"{name}_2026-03-0{chance.randint(1, 5)}_{step}.csv", text)
            loaded += [batch.batch for batch in site.run().batches if batch.status == "loaded"]
        with site.warehouse.workspace.connect() as engine:
            yield engine


class Dimensions:
    """Reads stored dimensions, and holds them to what is promised of surrogate keys."""

    def __init__(self):
        self.owners, self.before = {}, {}

    def read(self, engine, name, width=1):
        rows, by_key = [], {}
        for sk, *rest in engine.rows(f"SELECT * FROM mart.dim_{name}"):
            code = None if sk < 0 else rest[0] if width == 1 else tuple(rest[:width])
            assert self.owners.setdefault((name, sk), code) == code, "a key went to another member"
            assert sk not in by_key
            by_key[sk] = (code, rest[-4])
            rows.append((code, *rest[width:]))
        now = {row: sk for sk, row in by_key.items() if sk > 0}
        for (code, start), sk in self.before.get(name, {}).items():
            assert now.get((code, start), sk) == sk, "a row lost its key"
            if start is None and any(code == other for other, _ in now):
                assert sk in by_key, "an inferred member lost its key"
        self.before[name] = now
        return Counter(rows), by_key


def assert_calendar(engine, date_keys):
    years = sorted({key // 10000 for key in date_keys if key > 0})
    held = engine.rows(
        "SELECT year, count(*) FROM mart.dim_date WHERE date_sk > 0 GROUP BY year ORDER BY year"
    )
    assert held == [(year, 365) for year in years]


def assert_rebuild_changes_nothing(site):
    tables = [f"SELECT * FROM mart.{name}" for name in site.warehouse.project.mart_relations()]
    before = [Counter(site.rows(table)) for table in tables]
    assert faults(site) == set()
    assert not site.warehouse.rebuild().failures
    assert [Counter(site.rows(table)) for table in tables] == before


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_star_with_paths_equals_the_model_after_every_step(site, seed):
    waits = seed % 2 == 1
    site.project('timezone = "Europe/Paris"\n' + LINKED.replace("WAIT", "wait" if waits else "infer"))
    stored = Dimensions()
    for engine in play(site, seed, ["cities", "customers", "orders", "lines"], steps=8):
        cities = model.histories(engine, "cities", "city")
        customers, orders, lines = (
            model.histories(engine, name, "id") for name in ("customers", "orders", "lines")
        )
        customer = model.dimension(
            model.flattened(customers, "city", cities, ["region"]), ["region"], ["name"]
        )
        person = model.dimension(customers, overwrite=["city"], where=lambda version: version["name"] != "z")
        facts = set()
        for key, line in model.live(lines).items():
            order = model.last(orders, line["ticket"])
            if order or not (waits and line["ticket"]):
                at, buyer = order.get("sold"), order.get("buyer")
                roles = [(customer, buyer), (customer, order.get("payer")), (person, buyer)]
                region = model.last(cities, model.last(customers, buyer).get("city")).get("region")
                pointed = [model.point(members, code, at) for members, code in roles]
                facts.add((key, *pointed, model.date_key(at, ZONE), at, region, line["n"]))

        (customer_rows, by_customer), (person_rows, by_person) = (
            stored.read(engine, "customer"),
            stored.read(engine, "person"),
        )
        assert customer_rows == Counter(model.table(customer, ["region", "name"]))
        assert person_rows == Counter(model.table(person, ["city"]))
        assert Counter(facts) == Counter(
            (key, by_customer[buyer], by_customer[payer], by_person[who], *rest)
            for key, buyer, payer, who, *rest in engine.rows("SELECT * FROM mart.fact_lines")
        )
        assert_calendar(engine, [fact[4] for fact in facts])
    assert_rebuild_changes_nothing(site)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_star_from_a_flat_export_and_a_price_list_equals_the_model_after_every_step(site, seed):
    site.project('timezone = "Europe/Paris"\n' + FLAT)
    stored = Dimensions()
    for engine in play(site, seed, ["sales", "prices"], steps=5):
        sales, prices = (
            model.histories(engine, "sales", "id"),
            model.histories(engine, "prices", "code", "starts"),
        )
        product = model.dimension(model.sightings(sales, ["code"], "sold"), ["town"], ["shop"])
        outlet = model.dimension(model.sightings(sales, ["shop", "town"], "sold"))
        tariff = model.dimension(model.price_periods(prices, ZONE), ["price"])
        facts = {
            (
                key,
                model.point(product, sale["code"], sale["sold"]),
                model.point(outlet, (sale["shop"], sale["town"]), sale["sold"]),
                model.point(tariff, sale["code"], sale["sold"]),
                model.date_key(sale["sold"], ZONE),
                sale["sold"],
                model.price_on(prices, sale["code"], sale["sold"], ZONE),
            )
            for key, sale in model.live(sales).items()
        }

        found = [
            stored.read(engine, "product"),
            stored.read(engine, "outlet", width=2),
            stored.read(engine, "tariff"),
        ]
        expected = [
            model.table(product, ["town", "shop"]),
            model.table(outlet, []),
            model.table(tariff, ["price"]),
        ]
        assert [rows for rows, _ in found] == [Counter(rows) for rows in expected]
        assert Counter(facts) == Counter(
            (row[0], *(by_key[sk] for (_, by_key), sk in zip(found, row[1:4], strict=True)), *row[4:])
            for row in engine.rows("SELECT * FROM mart.fact_sales")
        )
    assert_rebuild_changes_nothing(site)
