"""Seeded random queries. Each part has the columns `id`, `who`, `tag`, `day` and `n`, so any can read any."""

PROJECT = """
[sources.customers]
files = "inbox/customers_{date}.csv"
delivery = "snapshot"
key = "customer_id"
subject = true
max_change = false
allow_repeats = true
columns = { customer_id = "text", name = { type = "text", personal = true }, city = "text" }

[sources.sales]
files = "inbox/sales_{date}.csv"
delivery = "changes"
key = "sale_id"
max_change = false
max_new = false
allow_repeats = true
deleted = { column = "gone" }

[sources.sales.columns]
sale_id = "integer"
customer_id = { type = "text", references = "customers" }
shop = "text"
sold_on = "date"
amount = "integer"
gone = "text"

[dimensions.customer]
from = "customers"
track = ["city"]
overwrite = ["name"]

[facts.sales]
from = "sales"
at = "sold_on"
dimensions = { customer = "customer_id" }
degenerate = ["shop"]
measures = ["amount"]
"""
COLUMNS = "id, who, tag, day, n"
LEAVES = [
    "SELECT sale_id AS id, customer_id AS who, shop AS tag, sold_on AS day, amount AS n FROM latest.sales",
    "SELECT sale_id AS id, customer_id AS who, shop AS tag, inscribed_from::DATE AS day, amount AS n"
    " FROM history.sales WHERE inscribed_to IS NOT NULL OR amount > 3",
    "SELECT sale_id AS id, customer_id AS who, city AS tag, sold_on AS day, amount AS n"
    " FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk)",
    "SELECT f.sale_id AS id, c.customer_id AS who, c.name AS tag, d.date AS day, f.amount AS n"
    " FROM mart.dim_customer c LEFT JOIN mart.fact_sales f ON f.customer_sk = c.customer_sk"
    " LEFT JOIN mart.dim_date d ON d.date_sk = f.date_sk",
    "SELECT s.sale_id AS id, c.customer_id AS who, c.city AS tag, s.sold_on AS day, s.amount AS n"
    " FROM latest.sales s, latest.customers c WHERE s.customer_id = c.customer_id",
    "SELECT length(name) AS id, customer_id AS who, city AS tag, inscribed_from::DATE AS day, 1 AS n"
    " FROM history.customers",
    "SELECT sale_id AS id, shop AS who, year_month AS tag, date AS day, amount AS n"
    " FROM mart.fact_sales JOIN mart.dim_date USING (date_sk)",
]
KEYS = {
    "id": ["id", "id % 3"],
    "who": ["who", "who", "coalesce(who, 'nobody')"],
    "tag": ["tag", "tag", "left(tag, 1)", "strftime(day, '%Y-%m')"],
    "day": ["day", "date_trunc('month', day)::DATE", "date_trunc('week', day)::DATE"],
}
WINDOWS = [
    "sum(n) OVER ({by} ORDER BY day, id)",
    "sum(n) OVER ({by} ORDER BY day, id, who, tag, n ROWS BETWEEN 1 PRECEDING AND CURRENT ROW)",
    "rank() OVER ({by} ORDER BY n)",
    "n - max(n) OVER ({by}) + count(*) OVER (PARTITION BY who)",
    "lag(n) OVER ({by} ORDER BY day, id, who, tag, n)",
]


def make_query(dice, others, depth=2):
    """A query that may read the models named in `others`. No tie decides its result."""
    ctes = []

    def part(depth):
        if depth == 0 or dice.random() < 0.15:
            sql = dice.choice(LEAVES + [f"SELECT {COLUMNS} FROM mart.{name}" for name in others[-2:]] * 2)
        else:
            sql = dice.choice(shapes)(lambda: part(depth - 1))
        if dice.random() < 0.5:
            return f"({sql})"
        ctes.append(f"c{len(ctes)} AS ({sql})")
        return f"c{len(ctes) - 1}"

    def column():
        return dice.choice(["who", "who", "who", "id", "tag", "day"])

    def filtered(inner):
        condition = dice.choice(["n > 2", "who IS NOT NULL", "tag <> 'Metz' OR n < 5", "id % 2 = 0"])
        distinct = dice.choice(["", "DISTINCT"])
        return f"SELECT {distinct} id % 7 AS id, who, tag, day, n + 1 AS n FROM {inner()} a WHERE {condition}"

    def grouped(inner):
        keys = {
            name: dice.choice(KEYS[name]) for name in dice.sample(list(KEYS), dice.choice([0, *[1, 2] * 6]))
        }
        shown = ", ".join(f"{keys.get(name, f'max({name})')} AS {name}" for name in KEYS)
        by = dice.choice(["ALL", ", ".join(str(list(KEYS).index(name) + 1) for name in keys) or "ALL"])
        having = dice.choice(["", "", "HAVING count(*) > 1"])
        total = dice.choice(["sum(n)", "count(*)"])
        return f"SELECT {shown}, {total} AS n FROM {inner()} a GROUP BY {by} {having}"

    def windowed(inner):
        by = dice.choice(["", *[f"PARTITION BY {column()}"] * 12, "PARTITION BY who, tag"])
        value = dice.choice(WINDOWS).format(by=by)
        keep = dice.choice(["", "", f"QUALIFY rank() OVER ({by} ORDER BY day DESC) <= 2"])
        return f"SELECT id, who, tag, day, {value} AS n FROM {inner()} a {keep}"

    def joined(inner):
        items, aliases = f"{inner()} a", ["a"]
        for alias in "bc"[: dice.choice([1, 1, 2])]:
            kind = dice.choice(["", "", *["", "LEFT", "LEFT"] * 4, "FULL", "RIGHT"])
            other, on = dice.choice(aliases), dice.choice(["who", "id"])
            more = [f"{alias}.day <= a.day", f"{alias}.n > 2", f"{other}.tag = {alias}.tag", *["TRUE"] * 3]
            items += f" {kind} JOIN {inner()} {alias} ON {other}.{on} = {alias}.{on} AND {dice.choice(more)}"
            aliases.append(alias)
        shown = ", ".join(f"{dice.choice(['a', *aliases])}.{name}" for name in KEYS)
        where = dice.choice(["", "", "", "WHERE b.n IS NULL", "WHERE a.n <> b.n"])
        return f"SELECT {shown}, a.n + coalesce({aliases[-1]}.n, 0) AS n FROM {items} {where}"

    def combined(inner):
        operator = dice.choice(["UNION ALL", "UNION ALL", "UNION", "EXCEPT", "INTERSECT"])
        tag = dice.choice(["tag", "'other' AS tag"])
        return f"SELECT {COLUMNS} FROM {inner()} a {operator} SELECT id, who, {tag}, day, n FROM {inner()} b"

    def looked_up(inner):
        on, outer, other = column(), inner(), inner()
        if dice.random() < 0.3:
            value = f"(SELECT max(b.n) FROM {other} b WHERE b.{on} = a.{on} AND b.day <= a.day)"
            return f"SELECT id, who, tag, day, {value} AS n FROM {outer} a"
        condition = dice.choice(
            [
                f"EXISTS (SELECT 1 FROM {other} b WHERE a.{on} = b.{on} AND b.n > 3)",
                f"NOT EXISTS (SELECT 1 FROM {other} b WHERE b.{on} = a.{on} AND b.n > a.n)",
                f"{on} IN (SELECT {on} FROM {other} b WHERE n > 3)",
                f"{on} NOT IN (SELECT {on} FROM {other} b WHERE n > 7)",
                f"n >= (SELECT min(n) + 1 FROM {other} b)",
            ]
        )
        return f"SELECT {COLUMNS} FROM {outer} a WHERE {condition}"

    def limited(inner):
        return f"SELECT {COLUMNS} FROM {inner()} a ORDER BY n DESC, id, who, tag, day LIMIT 4"

    shapes = [*[filtered, grouped, grouped, windowed, joined, joined, combined, looked_up] * 4, limited]
    last = dice.choice(shapes)(lambda: part(depth - 1))
    return f"WITH {', '.join(ctes)} {last}" if ctes else last
