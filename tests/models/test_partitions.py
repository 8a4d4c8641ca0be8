"""The analysis by itself: which way a query goes, and that its groups give what a rebuild gives."""

import os
import random
import runpy
import tomllib
from collections import Counter
from datetime import date
from pathlib import Path

import duckdb
import pytest

from entrepot.engines.duckdb import DIALECT
from entrepot.models.catalog import list_relations
from entrepot.models.plan import make_plan
from entrepot.project import Project

RANDOM = runpy.run_path(str(Path(__file__).with_name("random_queries.py")))
STAR = "mart.fact_sales f JOIN mart.dim_customer c USING (customer_sk)"


def compile_model(sql):
    project = Project.model_validate(tomllib.loads(RANDOM["PROJECT"]) | {"models": {"m": {"sql": sql}}})
    return make_plan(project).require_valid().models["mart.m"]


@pytest.mark.parametrize(
    ("sql", "groups"),
    [
        (
            f"SELECT strftime(sold_on, '%Y-%m') AS m, city, sum(amount) AS n FROM {STAR} GROUP BY 1, 2",
            "m, city",
        ),
        (f"SELECT sale_id, city, amount * 2 AS n FROM {STAR}", "sale_id"),
        (
            f"SELECT sale_id, customer_id, sum(amount) OVER w AS n FROM {STAR} "
            "WINDOW w AS (PARTITION BY customer_id ORDER BY sold_on)",
            "customer_id",
        ),
        (
            "WITH s AS (SELECT customer_id, sum(amount) AS n FROM latest.sales GROUP BY 1) "
            "SELECT customer_id, name, n FROM latest.customers LEFT JOIN s USING (customer_id)",
            "customer_id",
        ),
        ("SELECT DISTINCT ON (shop) shop, amount FROM latest.sales ORDER BY sold_on DESC", "shop"),
        (
            "SELECT * FROM latest.customers c "
            "WHERE NOT EXISTS (SELECT 1 FROM latest.sales s WHERE s.customer_id = c.customer_id)",
            "customer_id",
        ),
        (
            "SELECT shop, count(*) AS n "
            "FROM (SELECT shop FROM latest.sales UNION ALL SELECT city FROM latest.customers) GROUP BY shop",
            "shop",
        ),
    ],
)
def test_the_usual_queries_are_incremental(sql, groups):
    assert compile_model(sql).describe_way() == f"mart.m is incremental, in groups by {groups}."


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT sum(amount) AS n FROM latest.sales", "it aggregates with no GROUP BY"),
        ("SELECT shop FROM latest.sales ORDER BY amount LIMIT 3", "it has a LIMIT"),
        ("SELECT shop, count(*) AS n FROM latest.sales GROUP BY ROLLUP (shop)", "it has ROLLUP"),
        (
            "SELECT shop, rank() OVER (ORDER BY amount) AS n FROM latest.sales",
            "its windows have no PARTITION BY",
        ),
        ("SELECT sum(amount) AS n FROM latest.sales GROUP BY shop", "it does not show the columns that"),
        ("SELECT shop FROM latest.sales WHERE shop NOT IN (SELECT shop FROM latest.sales)", "a subquery"),
        ("SELECT shop FROM latest.sales WHERE amount > (SELECT avg(amount) FROM latest.sales)", "a subquery"),
    ],
)
def test_any_other_is_rebuilt_and_says_why(sql, reason):
    assert (
        compile_model(sql)
        .describe_way()
        .startswith(f"mart.m is rebuilt when latest.sales changes, as {reason}")
    )


TRICKY = [  # what chance rarely finds
    """SELECT customer_id, shop, sum(amount) OVER (PARTITION BY customer_id, shop) AS a,
        count(*) OVER (PARTITION BY shop) AS b FROM latest.sales""",
    """SELECT a.shop, count(c.name) AS n FROM latest.sales a
        LEFT JOIN mart.fact_sales b ON b.sale_id = a.sale_id AND b.amount = 8
        LEFT JOIN latest.customers c ON c.customer_id = a.customer_id AND b.shop IS DISTINCT FROM c.city
            AND (b.sale_id IS NULL OR b.amount < a.amount)
        GROUP BY ALL""",
    """SELECT a.shop, count(*) AS n FROM latest.sales a LEFT JOIN latest.customers c USING (customer_id)
        WHERE c.customer_id IS NULL GROUP BY ALL""",
    """SELECT c.city, sum(s.n) AS n FROM latest.customers c
        JOIN (SELECT customer_id, count(*) AS n FROM latest.sales GROUP BY ALL) s USING (customer_id)
        WHERE s.n > 1 GROUP BY ALL""",
    """SELECT a.sale_id, b.n FROM latest.sales a
        ASOF JOIN (SELECT shop, sold_on, max(amount) AS n FROM mart.fact_sales GROUP BY ALL) b
        ON a.shop = b.shop AND a.sold_on >= b.sold_on""",
    "SELECT city FROM latest.customers ANTI JOIN latest.sales USING (customer_id)",
]
VALUES = {
    "text": ["C1", "C2", "C3", "Metz", None],
    "date": [date(2026, 1, 1), date(2026, 1, 31), date(2026, 2, 1), None],
    "boolean": [True, False],
    **dict.fromkeys(["integer", "int32"], (1, 2, 3, 4, 8, None)),
    "timestamp": [date(2026, 1, 1), date(2026, 2, 1), None],
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", 2))))
def test_the_touched_groups_are_all_that_differs_on_any_rows(seed):
    """The tables keep no keys and no references here, since the analysis may rely on none."""
    dice, updates = random.Random(seed), 0
    tables = list_relations(Project.model_validate(tomllib.loads(RANDOM["PROJECT"])))
    database = duckdb.connect(config={"threads": 1})

    def fill(table, label, size):
        rows = [
            [DIALECT.literal(dice.choice(VALUES[k])) for k in tables[label].values()] for _ in range(size)
        ]
        database.execute(
            f"INSERT INTO {table} VALUES {', '.join('(' + ', '.join(row) + ')' for row in rows)}"
        )

    for label, columns in tables.items():
        database.execute(f"CREATE SCHEMA IF NOT EXISTS {label.split('.')[0]}")
        for table in (label, f"{label}_changes"):
            database.execute(f"CREATE TABLE {table} AS {DIALECT.empty_select(columns)}")
        fill(label, label, 8)

    def fill_slot(slot):
        if "in_groups" in slot:
            same = (f"t.{term['column']} IS NOT DISTINCT FROM ({term['sql']})" for term in slot["in_groups"])
            return f"EXISTS (FROM touched t WHERE {' AND '.join(same)})"
        needs = (
            f"list_position((SELECT list({g}) FROM touched), {c}) > 0"
            for c, g in slot.get("needs", {}).items()
        )
        table = slot.get("rows") or f"{slot['changes']}_changes"
        return f"SELECT * FROM {table} WHERE {' AND '.join(['TRUE', *needs])}"

    for sql in [*TRICKY, *(RANDOM["make_query"](dice, [], depth=dice.choice([1, 2, 2])) for _ in range(20))]:
        model = compile_model(sql)
        for _ in range((12 if sql in TRICKY else 4) if model.groups else 0):
            database.execute(f"CREATE OR REPLACE TABLE stored AS {sql}")
            changed = dice.sample(list(model.select_touched), dice.randint(1, len(model.select_touched)))
            for label in changed:
                row = f"rowid = (SELECT list(rowid ORDER BY rowid)[{dice.randint(1, 8)}] FROM {label})"
                fill(f"{label}_changes", label, 1)
                database.execute(f"""
                    INSERT INTO {label} FROM {label}_changes;
                    INSERT INTO {label}_changes FROM {label} WHERE {row}; DELETE FROM {label} WHERE {row}""")
            touched = " UNION ".join(f"({model.render(model.select_touched[c], fill_slot)})" for c in changed)
            same = " AND ".join(f"t.{column} IS NOT DISTINCT FROM s.{column}" for column in model.groups)
            database.execute(f"""
                CREATE OR REPLACE TABLE touched AS {touched};
                DELETE FROM stored s USING touched t WHERE {same};
                INSERT INTO stored {model.render(model.select_groups, fill_slot)}""")
            stored, afresh = (Counter(database.sql(query).fetchall()) for query in ("FROM stored", sql))
            assert stored == afresh, sql
            database.execute(";".join(f"DELETE FROM {label}_changes" for label in changed))
            updates += 1
    assert updates >= 40
