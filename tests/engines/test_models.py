"""SQL models and tests on every engine: one text, one result."""

from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from entrepot.errors import WarehouseError
from entrepot.ledger import Ledger
from entrepot.models.inputs import Inputs
from entrepot.models.plan import load_plan
from entrepot.outputs.reader import VaultReader

PROJECT = '''
timezone = "Europe/Paris"

[sources.sales]
files = "inbox/sales_{date}.csv"
delivery = "changes"
key = "id"
max_change = false
columns = { id = "integer", Shop = "text", at = "timestamp", amount = "decimal(8,2)" }

[models.s]
sql = 'SELECT id, shop, "at" AS t, "at"::DATE AS day, amount FROM latest.sales'

[models.months]
sql = """
SELECT shop, date_trunc('month', t)::DATE AS month, sum(amount) AS total,
    sum(sum(amount)) OVER (PARTITION BY shop ORDER BY date_trunc('month', t)::DATE) AS running
FROM mart.s GROUP BY 1, 2"""

[tests.positive]
sql = "SELECT id FROM mart.s WHERE amount < 0"
'''
JANUARY, FEBRUARY = date(2026, 1, 1), date(2026, 2, 1)
RESULTS = {  # on the rows that the test below ends with
    "SELECT round(avg(amount), 2) a, sum(id) / 4 b, -sum(id) // 4 c, max(id / 0) d, (sum(amount) / 8)::INT e,"
    " median(id) f, count_if(id > 1) g, max(id > 3) h, sum(id) FILTER (id > 2) i FROM mart.s": [
        (9.0, 2.5, -2, None, 5, 2.5, 3, True, 7)
    ],
    "SELECT min(shop) a, arg_max(id, day) b, arg_min(shop, amount) c, any_value(id) d,"
    " string_agg(id::TEXT, '') e,"
    " string_agg(DISTINCT shop, '') f, string_agg(shop, '' ORDER BY id DESC) g FROM mart.s": [
        ("B", 4, "a", 1, "1234", "Ba", "aBa")
    ],
    "SELECT DISTINCT shop FROM mart.s ORDER BY shop LIMIT 1": [("B",)],
    "SELECT DISTINCT ON (shop) id FROM mart.s ORDER BY day DESC": [(2,), (3,), (4,)],
    "SELECT id, lag(id) OVER (ORDER BY shop) a, max(id) OVER (ORDER BY day"
    " RANGE BETWEEN INTERVAL 30 DAY PRECEDING AND CURRENT ROW) b FROM mart.s QUALIFY a = 2": [(1, 2, 1)],
    "SELECT day - DATE '2026-01-01' a, day + id::INT b, quarter(t) c, strftime(t, '%Y-%m %H') d,"
    " last_day(day) e,"
    " make_date(year(t), id, 1) f, date_diff('month', DATE '2025-12-31', day) g, date_trunc('month', t) h,"
    " t > TIMESTAMP '2026-02-01 00:15:00' i, isodow(day) j FROM mart.s WHERE id = 2": [
        (
            *(31, date(2026, 2, 3), 1, "2026-02 00", date(2026, 2, 28), FEBRUARY, 2),
            *(datetime(2026, 2, 1, tzinfo=ZoneInfo("Europe/Paris")), True, 7),
        )
    ],
    "SELECT shop || ' ${x} \\ ''' a, concat(shop, NULL) b FROM mart.s WHERE id = 2": [("B ${x} \\ '", "B")],
    "WITH RECURSIVE up(n) AS (SELECT max(id) FROM mart.s UNION ALL"
    " SELECT n + 1 FROM up WHERE n < 5) FROM up": [
        (4,),
        (5,),
    ],
    "SELECT n, d::DATE d FROM generate_series(1, 1) a(n), (VALUES (1)) b(m),"
    " generate_series(DATE '2026-01-01', DATE '2026-02-01', INTERVAL 1 MONTH) c(d)": [
        (1, JANUARY),
        (1, FEBRUARY),
    ],
    "SELECT n FROM mart.s, range(id) r(n) WHERE id = 2": [(0,), (1,)],
    "SELECT unnest(generate_series(1, id)) n FROM mart.s WHERE id = 2": [(1,), (2,)],
    "SELECT id FROM mart.s a WHERE id > (SELECT min(id) FROM mart.s b WHERE a.shop = b.shop)": [(4,)],
}


@pytest.mark.slow
def test_a_model_is_updated_tested_and_understood_alike(site):
    header, months = "id,Shop,at,amount\n", "SELECT * FROM mart.months ORDER BY running"
    site.project(PROJECT).load(
        "sales_2026-03-01.csv", header + "1,a,2026-01-05 10:00,10\n2,a,2026-01-06 10:00,5"
    )
    site.deliver("sales_2026-03-02.csv", header + "2,B,2026-02-01 00:30,-20\n3,,2026-02-07 10:00,4.50")
    assert site.run().exit_code == 3
    assert site.rows(months) == [("a", JANUARY, 15, 15)]
    site.load("sales_2026-03-03.csv", header + "2,B,2026-02-01 00:30,20\n4,a,2026-02-07 10:00,1.50")
    assert site.rows(months) == [
        (None, FEBRUARY, Decimal("4.5"), Decimal("4.5")),
        ("a", JANUARY, 10, 10),
        ("a", FEBRUARY, Decimal("1.5"), Decimal("11.5")),
        ("B", FEBRUARY, 20, 20),
    ]

    # These are only run, since making a table takes Spark seconds.
    site.project(
        PROJECT
        + "".join(f'[tests.t{n}]\nsql = """{sql}"""\n'.replace("\\", "\\\\") for n, sql in enumerate(RESULTS))
    )
    workspace, found = site.warehouse.workspace, {}
    with workspace.connect() as engine:
        plan, reader = load_plan(Ledger(engine), workspace.project), VaultReader(engine, workspace.project)
        for sql, query in zip(RESULTS, plan.tests[1:], strict=True):
            try:
                found[sql] = query.error or sorted(engine.rows(Inputs(reader, plan, query).select_all()))
            except WarehouseError as error:
                found[sql] = str(error.__cause__)[:600]
    assert not (wrong := {sql: rows for sql, rows in found.items() if rows != RESULTS[sql]}), str(wrong)
