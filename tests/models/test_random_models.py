"""Random queries through random deliveries. Each model must always hold what its SQL gives, run afresh.

The reference is a DuckDB of the test's own, which runs the SQL as it was written on copies of the inputs.
"""

import os
import random
import runpy
from collections import Counter
from pathlib import Path

import duckdb
import pytest

from entrepot.models.store import StoredModel

RANDOM = runpy.run_path(str(Path(__file__).with_name("random_queries.py")))

PROJECT = (
    RANDOM["PROJECT"]
    + """
# The star again, from a model of the star. `verify` checks these two.
[models.by_month]
sql = '''
SELECT who, date_trunc('month', day)::DATE AS month, min(tag) AS tag, sum(n) AS n FROM mart.m0 GROUP BY ALL'''
key = ["who", "month"]
valid = { from = "month" }
columns = { who = "text", month = "date", tag = "text", n = "integer" }

[dimensions.tagged]
from = "by_month"
track = ["tag"]

[facts.months]
from = "by_month"
at = "month"
dimensions = { customer = "who", tagged = "who" }
measures = ["n"]
"""
)
PEOPLE, MODELS, STEPS = ["C1", "C2", "C3", "C4", "C5", "C6"], 10, 10
FIRST = "SELECT sale_id AS id, customer_id AS who, city AS tag, sold_on AS day, amount AS n"
FIRST += " FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)"


class World:
    """Delivers files on random days, so that some are late and some correct an earlier one."""

    def __init__(self, site, dice):
        self.site, self.dice, self.backup = site, dice, None
        self.cities, self.restricted = dict.fromkeys(PEOPLE[:4], "Metz"), set()

    def pick_day(self):
        return f"2026-0{self.dice.randint(1, 3)}-{self.dice.choice(['01', '10', '28'])}"

    def deliver_customers(self):
        pick = self.dice.choice
        self.cities[pick(PEOPLE)] = pick(["Metz", "Nancy", "Toul", "", None])
        rows = [
            f"{who},{pick(['Ada'] * 9 + ['Bo'])},{city}"
            for who, city in self.cities.items()
            if city is not None
        ]
        self.site.deliver(
            f"customers_{self.pick_day()}.csv", "\n".join(["customer_id,name,city", "C0,Cy,Toul", *rows])
        )

    def deliver_sales(self, size=2):
        pick = self.dice.choice
        rows = [
            f"{sale},{pick([*PEOPLE, ''])},{pick(['north', 'south', ''])},"
            f"{pick([self.pick_day()] * 9 + ['', '2025-12-31'])},{pick(range(10))},{pick([''] * 5 + ['1'])}"
            for sale in self.dice.sample(range(24), size)
        ]
        header = "sale_id,customer_id,shop,sold_on,amount,gone"
        self.site.deliver(f"sales_{self.pick_day()}.csv", "\n".join([header, *rows]))

    def deliver_both(self):
        self.deliver_customers()
        self.deliver_sales()

    def undo(self):
        loaded = [b["batch"] for b in self.site.warehouse.batches().to_pylist() if b["status"] == "loaded"]
        self.site.warehouse.undo(self.dice.choice(loaded))

    def erase(self):
        self.site.cli("erase", "customers", self.dice.choice(PEOPLE[:4]), "--yes")

    def restrict(self):
        who = self.dice.choice(PEOPLE[:2])
        if self.site.cli("restrict", "customers", who, *["--lift"] * (who in self.restricted)).code == 0:
            self.restricted ^= {who}

    def restore(self):
        if self.backup:
            self.site.warehouse.restore(self.backup, overwrite=True)
        self.backup = self.backup or self.site.warehouse.backup(self.site.folder.parent / "backup")

    def step(self):
        loads = [self.deliver_customers, self.deliver_sales, self.deliver_both]
        self.dice.choice(
            [*loads * 4, self.undo, self.undo, self.erase, self.restrict, self.restore, self.restore]
        )()
        for batch in self.site.run().stopped:
            (self.site.warehouse.approve if batch.status == "held" else self.site.warehouse.discard)(
                batch.batch
            )


def compare_with_reference(site, queries):
    """The `copy_` models show `latest` and `history` without restricted people; `verify` checks them."""
    inputs = {f"{v}.{s}": f"copy_{v}_{s}" for v in ("latest", "history") for s in ("sales", "customers")}
    inputs |= {f"mart.{name}": name for name in ["fact_sales", "dim_customer", "dim_date", *queries]}
    with duckdb.connect(config={"threads": 1}) as reference, site.warehouse.workspace.connect() as engine:
        reference.execute(
            "SET TimeZone = 'UTC'; CREATE SCHEMA latest; CREATE SCHEMA history; CREATE SCHEMA mart"
        )
        for label, table in inputs.items():
            reference.register("copied", engine.arrow(f"SELECT * FROM {engine.dialect.table('mart', table)}"))
            reference.execute(f"CREATE TABLE {label} AS FROM copied")
        for name, sql in queries.items():
            stored, afresh = (Counter(reference.sql(q).fetchall()) for q in (f"FROM mart.{name}", sql))
            assert stored == afresh, sql


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", 3))))
def test_a_model_always_equals_its_query(site, seed, monkeypatch):
    ways, update, refresh = Counter(), StoredModel._update, StoredModel.refresh

    def count_update(self, groups):
        ways["updated"] += self.model.name in queries
        update(self, groups)

    def count_refresh(self, wanted):
        assert not wanted.whole  # an update has failed, and a rebuild would hide that
        ways["written"] += (written := refresh(self, wanted)) and self.model.name in queries
        return written

    monkeypatch.setattr(StoredModel, "_update", count_update)
    monkeypatch.setattr(StoredModel, "refresh", count_refresh)
    dice, queries = random.Random(seed), {}
    for number in range(1, MODELS + 1):
        queries[f"m{number}"] = RANDOM["make_query"](dice, list(queries))
    copies = {f"copy_{v}_{s}": f"FROM {v}.{s}" for v in ("latest", "history") for s in ("sales", "customers")}
    declared = {"m0": FIRST, **queries, **copies}
    site.project(PROJECT + "".join(f'[models.{name}]\nsql = "{sql}"\n' for name, sql in declared.items()))
    world = World(site, dice)
    world.deliver_customers()
    world.deliver_sales(16)
    site.run()
    for _ in range(STEPS):
        world.step()
        compare_with_reference(site, queries)
    assert [found for found in site.warehouse.verify().to_pylist() if found["offending"]] == []
    if seed < 3:  # a longer search also draws seeds with few loads, or with queries that are mostly rebuilt
        assert ways["updated"] >= ways["written"] / 4 > 0
