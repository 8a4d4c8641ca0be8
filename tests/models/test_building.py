"""Models as tables: their order, their columns, and their mistakes."""

from collections import Counter

import pytest

BY_CITY = '''
[models.best]
sql = "SELECT city FROM mart.by_city ORDER BY total DESC LIMIT 1"

[models.by_city]
sql = """
SELECT city, sum(amount) AS total, count(*) AS Sales
FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)
GROUP BY ALL"""
'''


def test_models_are_built_in_order_and_follow_each_load(shop):
    shop.declare(BY_CITY).run()
    assert shop.rows("SELECT * FROM mart.by_city ORDER BY 1") == [("Metz", 15, 2), ("Nancy", 20, 1)]
    assert shop.warehouse.sql("SELECT * FROM mart.by_city").column_names == ["city", "total", "Sales"]
    assert shop.value("SELECT * FROM mart.best") == "Nancy"
    shop.sell("02-11", "4,C1,2026-02-08,6")
    assert "mart.best" in shop.run().derived
    assert shop.value("SELECT * FROM mart.best") == "Metz"
    assert shop.is_sound()
    assert shop.run().derived == []


@pytest.mark.slow
def test_a_model_follows_its_file_and_goes_with_its_declaration(shop):
    shop.declare('[models.people]\nfile = "people.sql"')
    assert "people.sql: models.people: The file cannot be read" in shop.cli("run").err
    (shop.folder / "people.sql").write_text("SELECT name FROM latest.customers; -- all of them")
    shop.run()
    (shop.folder / "people.sql").write_text("SELECT city FROM history.customers WHERE inscribed_to IS NULL")
    assert "mart.people will gain city and lose name" in shop.cli("run", "--dry-run").out
    shop.run()
    assert shop.rows("SELECT * FROM mart.people ORDER BY 1") == [("Metz",), ("Nancy",)]
    shop.declare("").run()
    assert "failed" in shop.cli("sql", "SELECT * FROM mart.people").err


TIES = {  # on the sales 1 and 3 of C1, and 2 of C2
    "SELECT sale_id FROM latest.sales QUALIFY row_number() OVER (ORDER BY customer_id) = 2": [(3,)],
    "SELECT sale_id FROM latest.sales ORDER BY customer_id LIMIT 1": [(1,)],
    "(SELECT amount FROM latest.sales) LIMIT 1": [(5,)],
    "SELECT string_agg(amount::TEXT, ' ') AS a, arg_max(amount, 1) AS b FROM latest.sales": [
        ("10.00 20.00 5.00", 20)
    ],
    "SELECT string_agg(sale_id::TEXT, '') OVER (ORDER BY amount ROWS 2 PRECEDING) AS a FROM latest.sales "
    "QUALIFY length(a) = 3": [("312",)],
    "SELECT name FROM latest.customers c WHERE EXISTS "
    "(SELECT 1 FROM latest.sales s WHERE s.customer_id = c.customer_id AND amount > 10 LIMIT 1)": [
        ("Bertrand",)
    ],
}


def test_ties_are_settled_by_the_other_columns(shop):
    shop.declare("".join(f'[models.m{n}]\nsql = "{sql}"\n' for n, sql in enumerate(TIES))).run()
    assert [shop.rows(f"SELECT * FROM mart.m{n}") for n in range(len(TIES))] == list(TIES.values())


MISTAKES = {
    "SELECT 1 AS a\\nFROM latest.sales WHERE (": "line 2 of its sql: This is not valid SQL",
    "SELECT sale_id,\\n\\n amout FROM latest.sales": 'line 3 of its sql: Referenced column "amout" not found',
    "SELECT *\\nFROM sales": "line 2 of its sql: There is no sales to read. A query reads latest.*, history",
    "SELECT * FROM vault.sat_sales": "There is no vault.sat_sales",
    "SELECT * FROM 'inbox/sales.csv'": "There is no inbox/sales.csv",
    "SELECT * FROM read_csv('inbox/sales.csv')": "reads only the warehouse",
    "SELECT * FROM (WITH pg_class AS (SELECT 1 AS a) SELECT * FROM pg_class), pg_class": "no pg_class",
    "DELETE FROM mart.fact_sales": "it may only read",
    "SELECT 1 AS a; DROP TABLE mart.fact_sales": "Write one SELECT",
    "WITH d AS (DELETE FROM mart.fact_sales RETURNING *) SELECT * FROM d": "it may only read",
    "SELECT sum(amount) FROM latest.sales": "Give the column sum(amount) a plain name",
    "SELECT * FROM latest.sales, latest.customers": "Two columns are named customer_id",
    "SELECT [1] AS a": "A table cannot hold a",
    "SELECT * FROM mart.wrong": "mart.wrong reads mart.wrong",
    "SELECT * FROM latest.sales WHERE sold_on < current_date": "current_date cannot be used",
    "SELECT now() AS a": "cannot be used",
    "SELECT ago(INTERVAL 1 DAY) AS a": "ago cannot be used: a query must give the same result",
    "SELECT age(sold_on)::TEXT AS a FROM latest.sales": "age cannot be used",
    "SELECT wavg(amount, 2) AS a FROM latest.sales": "The aggregate wavg cannot be used",
    "SELECT name.upper() AS a FROM latest.customers": "Write f(x) in place of x.f()",
    "SELECT date_trunc(d, sold_on) AS a FROM (SELECT *, 'year' AS d FROM latest.sales)": "the unit of",
    "SELECT random() AS a": "random cannot be used",
    "SELECT current_setting('threads') AS a": "current_setting cannot be used",
    "SELECT * FROM latest.sales USING SAMPLE 1": "cannot be used",
    "SELECT last_value(amount) OVER (ORDER BY sold_on) AS a FROM latest.sales": "a frame of ROWS",
    "SELECT first(amount) AS a FROM latest.sales": "may depend on the order of the rows",
}


@pytest.mark.parametrize("sql", MISTAKES)
def test_a_mistake_is_named_with_its_model_and_line(shop, sql):
    result = shop.declare(f'[models.wrong]\nsql = "{sql}"').cli("dbt-sources")
    assert result.code == 2
    assert "entrepot.toml: models.wrong" in result.err
    assert MISTAKES[sql] in result.err


@pytest.mark.slow
def test_a_model_that_fails_leaves_the_marts_as_they_were_and_quotes_no_value(shop):
    shop.declare(BY_CITY).run()
    shop.declare(BY_CITY + '[models.wrong]\nsql = "SELECT name::INT AS n FROM latest.customers"')
    shop.sell("02-11", "4,C1,2026-02-08,6")
    result = shop.cli("run")
    assert result.code == 1
    assert "models.wrong" in result.err
    assert "Adalind" not in result.err and "Bertrand" not in result.err
    assert shop.value("SELECT count(*) FROM latest.sales") == 4
    assert shop.value("SELECT count(*) FROM mart.fact_sales") == 3
    shop.declare(BY_CITY).run()
    assert shop.value("SELECT * FROM mart.best") == "Metz"
    assert shop.is_sound()


AS_IN_DUCKDB = [
    "SELECT date_part('quarter', sold_on) AS q, mean(amount) AS a FROM latest.sales GROUP BY ALL",
    "SELECT extract(year FROM inscribed_from) AS y, date_part('dow', inscribed_from) AS d, count(*) AS n "
    "FROM history.sales GROUP BY ALL",
    "SELECT jaro_winkler_similarity(name, upper(name), 0.1) AS a FROM latest.customers",
    "SELECT yearweek(sold_on) AS w, list_sum([sale_id, 1])::INT AS a FROM latest.sales",
    "SELECT sale_id, age(sold_on, DATE '2020-01-01')::TEXT AS a, hash(sale_id) AS h FROM latest.sales",
    "SELECT customer_id, last(amount ORDER BY sold_on) AS a FROM latest.sales GROUP BY ALL",
    "SELECT to_json(s) AS j FROM latest.sales AS s",
    "SELECT sale_id, to_json(s) AS j FROM (SELECT sale_id, amount FROM latest.sales) AS s",
    "SELECT (SELECT to_json(s)) AS j FROM latest.sales AS s",
    "SELECT a, amount FROM latest.sales AS s(a, b)",
    "SELECT c.city, sum(s.amount) AS a FROM mart.dim_customer AS d LEFT JOIN "
    "(latest.customers AS c JOIN latest.sales AS s ON s.customer_id = c.customer_id) "
    "ON d.customer_id = c.customer_id GROUP BY ALL",
]


@pytest.mark.slow
def test_a_model_gives_what_duckdb_gives_for_its_sql_after_a_correction(shop):
    shop.declare("".join(f'[models.m{n}]\nsql = "{sql}"\n' for n, sql in enumerate(AS_IN_DUCKDB))).run()
    shop.sell("02-11", "3,C2,2026-04-08,6")
    shop.run()
    for n, sql in enumerate(AS_IN_DUCKDB):
        assert Counter(shop.rows(f"SELECT * FROM mart.m{n}")) == Counter(shop.rows(sql)), sql
