"""Random deliveries, late, corrected and undone, against a model in plain Python."""

import os
import random
from decimal import Decimal

import pytest
from documents.document_kit import faults, in_redis, in_table

pytestmark = pytest.mark.slow

DAYS = range(1, 7)
SOURCES = {  # columns after `id`: their declaration, and the values that they can take
    "brands": {"name": ('"text"', ["a", "b", "c"])},
    "products": {
        "brand": ('{ type = "integer", references = "brands" }', [1, 2, None]),
        "price": ('"decimal(6,2)"', [Decimal("0.10"), Decimal("2.50"), Decimal("7.00")]),
    },
    "orders": {"day": ('"date"', [f"2026-01-0{day}" for day in DAYS])},
    "lines": {
        "owner": ('{ type = "integer", references = "orders" }', [1, 2, 3, 4, None]),
        "product": ('{ type = "integer", references = "products" }', [1, 2, 3]),
    },
    "parcels": {"line": ('{ type = "integer", references = "lines" }', [1, 2, 3, 4, 5])},
}
KEYS = {"brands": 2, "products": 3, "orders": 4, "lines": 6, "parcels": 4}
DOCUMENTS = """
[documents.{name}]
from = "orders"
at = "day"
store = "{store}"
[documents.{name}.embed.lines]
from = "lines"
columns = ["id"]
labels = ["product.price", "product.brand.name"]
current = [{{ today = "product.price" }}]
order = "product desc"
embed.parcels = "parcels"
"""


class Model:
    def __init__(self):
        self.batches = {}  # by number: the source, the day, and by key its row, or None for a deletion

    def states(self, source, key):
        stated = {day: rows[key] for of, day, rows in self.batches.values() if of == source and key in rows}
        return sorted(stated.items())

    def live(self, source):
        last = (self.states(source, key)[-1:] for key in range(1, KEYS[source] + 1))
        return [states[0][1] for states in last if states and states[0][1]]

    def as_of(self, source, key, time):
        versions = [(day, row) for day, row in self.states(source, key) if row]
        begun = [row for day, row in versions if f"2026-01-0{day}" <= time]
        return begun[-1] if begun else versions[0][1] if versions else {}

    def line(self, line, time):
        product = self.as_of("products", line["product"], time)
        return {
            "id": line["id"],
            "price": product.get("price"),
            "name": self.as_of("brands", product.get("brand"), time).get("name"),
            "today": self.as_of("products", line["product"], "9999").get("price"),
            "parcels": [parcel for parcel in self.live("parcels") if parcel["line"] == line["id"]],
        }

    def documents(self):
        lines = sorted(self.live("lines"), key=lambda line: -line["product"])
        return {
            str(o["id"]): {**o, "lines": [self.line(n, o["day"]) for n in lines if n["owner"] == o["id"]]}
            for o in self.live("orders")
        }


def project(redis):
    toml = DOCUMENTS.format(name="orders", store="warehouse") + DOCUMENTS.format(name="kept", store=redis.url)
    for source, columns in SOURCES.items():
        toml += f"""
[sources.{source}]
files = "inbox/{source}_{{date}}_*.csv"
delivery = "changes"
key = "id"
deleted = {{ column = "op", values = ["D"] }}
max_change = false
columns = {{ id = "integer", {", ".join(f"{name} = {kind}" for name, (kind, _) in columns.items())} }}
"""
    return toml


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 1))))
def test_step_by_step_equals_the_model_and_a_rebuild_in_both_stores(site, redis, seed):
    chance, model = random.Random(seed), Model()
    site.project(project(redis))

    def load(step, sources):
        sent = {}
        for source in sources:
            day, rows, columns = chance.choice(DAYS), {}, SOURCES[source]
            lines = [",".join(["op", "id", *columns])]
            for key in chance.sample(range(1, KEYS[source] + 1), 2 if step else KEYS[source]):
                row = {"id": key, **{name: chance.choice(values) for name, (_, values) in columns.items()}}
                rows[key] = row if chance.random() < 0.8 else None
                lines.append(",".join(["U" if rows[key] else "D", *(str(v or "") for v in row.values())]))
            name = f"{source}_2026-01-0{day}_{step}.csv"
            site.deliver(name, "\n".join(lines) + "\n")
            sent[name] = (source, day, rows)
        for batch in site.run().batches:
            assert batch.status == "loaded"
            model.batches[batch.batch] = sent[batch.delivery]

    load(0, SOURCES)
    for step in range(1, 13):
        if step % 4 == 0:
            number = chance.choice(list(model.batches)[len(SOURCES) :])
            assert not site.warehouse.undo(number).failures
            del model.batches[number]
        else:
            load(step, chance.sample(list(SOURCES), chance.choice([1, 2])))
        assert in_table(site) == in_redis(redis, "kept:") == model.documents(), step
    assert faults(site) == {}
