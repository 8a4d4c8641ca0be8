"""Named business rules."""

import json
from decimal import ROUND_HALF_UP, Decimal

import pytest
import sqlglot
from marts.star_kit import SHOP, SOURCES, customers, opened, sales

from entrepot.engines import Dialect
from entrepot.engines.duckdb import DIALECT
from entrepot.errors import ProjectError
from entrepot.outputs.joins import JoinPlan

RULES = """
[rules.is_local]
from = "customers"
description = "Lives in the shop's town."
sql = "city = 'Nancy'"
type = "boolean"

[rules.net]
from = "sales"
description = "Before tax, less a tenth for locals."
sql = "amount / 1.2 * CASE WHEN customer_id.is_local THEN 0.9 ELSE 1 END"
type = "decimal(12,2)"
examples = [
    { given = { amount = 12 }, gives = 10 },
    { given = { amount = 12.00, customer_id.is_local = true }, gives = 9 },
    { given = { amount = "0.10", customer_id.city = "Nancy" }, gives = 0.08 },
    { given = {} },
]

[rules.counts]
from = "sales"
description = "Tokens are no sales."
sql = "amount > 1"
type = "boolean"
"""
RULED = SHOP.replace('measures = ["amount"]', 'measures = ["net"]\nwhere = "counts"') + RULES
NET = "SELECT sale_id, net FROM mart.fact_sales ORDER BY 1"


def rule(sql, kind="text", examples="[]"):
    return f"""
[rules.tried]
from = "sales"
description = "A trial."
sql = {json.dumps(sql)}
type = "{kind}"
examples = {examples}
"""


@pytest.mark.slow
def test_rules_compute_and_filter_and_follow_a_change_of_their_inputs_or_their_text(site):
    opened(site, RULED)
    assert site.rows(NET) == [("s1", Decimal("7.50")), ("s2", Decimal("15.00")), ("s3", Decimal("4.17"))]
    customers(site, "03-01", "ann,Ann,Pau", "cy,Cy,Nancy")
    assert site.rows(NET) == [("s1", Decimal("8.33")), ("s2", Decimal("16.67")), ("s3", Decimal("3.75"))]
    site.edit("amount > 1", "amount > 10")
    plan = site.run(dry_run=True).alterations
    assert plan == ["mart.fact_sales will be derived again from the vault, as its definition changed."]
    site.run()
    assert site.rows(NET) == [("s2", Decimal("16.67"))]


def test_one_command_runs_the_examples_with_nothing_loaded(site):
    result = site.project(RULED).cli("rules", "--format", "json")
    assert result.code == 0
    assert [(t["rule"], t["case"]) for t in json.loads(result.out) if t["passed"]] == [
        *(("is_local", "types"), ("net", "types")),
        *(("net", f"example {number}") for number in (1, 2, 3, 4)),
        ("counts", "types"),
    ]
    site.edit("gives = 9", "gives = 9.5")
    result = site.cli("rules", "net")
    assert result.code == 1
    assert "It gives 9.00, not 9.5." in result.out
    assert 'Did you mean "net"?' in site.cli("rules", "nett").err


@pytest.mark.slow
def test_no_mart_is_derived_through_a_rule_that_fails_its_examples(site):
    before = opened(site, RULED).rows(NET)
    site.edit("/ 1.2", "/ 12")
    assert "rules.net.examples: example 1: It gives 1.00, not 10." in site.warehouse.run().failures["marts"]
    assert site.rows(NET) == before


@pytest.mark.slow
def test_a_rule_that_fails_on_a_row_leaves_the_vault_loaded_and_the_value_unsaid(site):
    site.project(SHOP + 'degenerate = ["tried"]' + rule("CAST(customer_id AS INTEGER)", "integer"))
    sales(site, "01-01", "s1,12,,1")
    site.deliver(
        "sales_2026-01-02.csv", "sale_id,customer_id,sold_at,amount\ns2,7,,1\ns3,Dupont,,1\ns4,8,,1\n"
    )
    result = site.cli("run")
    assert result.code == 1
    assert "mart.fact_sales cannot be derived" in result.out + result.err
    assert "Dupont" not in result.out + result.err
    assert site.value("SELECT count(*) FROM latest.sales") == 4
    assert site.rows("SELECT tried FROM mart.fact_sales") == [(12,)]
    assert "It fails on the row of sales with sale_id = s3." in site.cli("rules").out
    sales(site, "01-02", "s2,7,,1", "s3,9,,1", "s4,8,,1")
    assert site.value("SELECT sum(tried) FROM mart.fact_sales") == 36


@pytest.mark.parametrize(
    ("sql", "examples", "message"),
    [
        ("(SELECT max(amount) FROM latest.sales)", "[]", "holds no query"),
        ("sale_id IN (FROM read_csv('other.csv'))", "[]", "holds no query"),
        ("sum(amount)", "[]", "one row at a time"),
        ("lag(amount) OVER ()", "[]", "one row at a time"),
        *((sql, "[]", "same result in every run") for sql in ("random()", "now()", "current_date", "uuid()")),
        *(
            (sql, "[]", "same result in every run")
            for sql in ("getenv('HOME')", "DATE 'today'", "*", "$1", "sale_id.f()")
        ),
        ("amount; DROP TABLE mart.fact_sales", "[]", "Write one expression"),
        ("regexp_replace(note, 'a', 'b')", "[]", "a last argument 'g'"),
        ("sold_at < 'now'", "[]", "'now' cannot be used"),
        ("coalesce(sold_at, 'Today')", "[]", "'Today' cannot be used"),
        ("amount +", "[]", "not valid SQL"),
        ("'open", "[]", "not valid SQL"),
        ("amont * 2", "[]", 'Did you mean "amount"?'),
        ("tried || 'x'", "[]", "needs its own result"),
        ("amount", "[{ given = { amont = 1 } }]", 'does not read "amont". Did you mean "amount"?'),
        ("amount", "[{ given = { amount = 'x' } }]", "is not of type decimal(12,2)"),
    ],
)
def test_a_wrong_rule_is_refused_by_name(site, sql, examples, message):
    with pytest.raises(ProjectError, match=r"rules\.tried\.") as refusal:
        site.project(SOURCES + rule(sql, examples=examples)).warehouse.rules()
    assert message in str(refusal.value)


def test_a_rule_that_mixes_types_fails_its_first_trial(site):
    trials = site.project(SOURCES + rule("sold_at * sale_id")).warehouse.rules().to_pylist()
    assert [(trial["case"], trial["passed"]) for trial in trials] == [("types", False)]


GIVEN = {"amount": "7.5", "note": '"Rue d\'Or"', "sold_at": "2026-03-31T23:30:00Z"}
PORTABLE = [
    ("amount / 0", "float", None),
    ("amount % 0", "float", None),
    ("7 / 2 + amount * 0", "float", 3.5),
    ("amount", "integer", 8),
    ("extract(hour FROM sold_at) / 2", "integer", 1),
    ("coalesce(date_diff('day', DATE '2026-03-01', sold_at::DATE) / 2 - 1, 0)", "integer", 15),
    ("length(note) / 16 + if(sold_at > '2026-04-01', 2, 3)", "integer", 3),
    ("-amount / 3", "integer", -3),
    ("amount::INTEGER + (amount + 0.1)::DOUBLE::INTEGER + (length(note) * 0.0625)::INTEGER", "integer", 17),
    ("round(amount - 5, 1)", "integer", 3),
    ("(sold_at::DATE - DATE '2026-03-27') / 2", "integer", 3),
    ("ceil(amount / 1073741824) + floor((9999991 + length(note)) / 10000000)", "integer", 1),
    ("(1700000000123455992 + length(note)) / 1000", "integer", 1700000000123456),
    ("floor((1700000000000992 + length(note)) / 1000)", "integer", 1700000000001),
    ("(amount - 7.4) / 1.2 * 0.9", "decimal(12,2)", 0.08),
    ("CASE WHEN amount > 0 THEN (amount - 7.21) / 2 END", "decimal(12,2)", 0.15),
    ("round((amount - 7.21) / 2, 2) * 3", "decimal(12,2)", 0.45),
    ("amount / 7", "decimal(18,10)", 1.0714285714),
    ("round(amount / 4, 1)", "decimal(4,1)", 1.9),
    ("abs(-amount) + floor(amount) + ceil(amount) + sign(amount) + power(2, 2) + sqrt(4)", "float", 29.5),
    ("greatest(amount, NULL, 2) + least(amount, 2) + coalesce(nullif(amount, 7.5), 1)", "float", 10.5),
    ("upper(left(note, 3)) || lower(right(note, 2)) || substring(note, 5, 2) || '\\'", "text", "RUEord'\\"),
    ("concat(trim(' a '), NULL, replace(note, ' ', '_'), lpad('7', 3, '0'))", "text", "aRue_d'Or007"),
    ("split_part(note, ' ', 2) || regexp_replace(note, '[a-z]', '', 'g')", "text", "d'OrR 'O"),
    ("note < 'a' AND note BETWEEN 'B' AND 'b' AND greatest(note, 'a') = 'a'", "boolean", True),
    ("sold_at > '2026-04-01' AND CAST(sold_at AS DATE) <= '2026-04-01'", "boolean", True),
    ("ln(exp(1)) + 7 // 2 + 7 % 4", "float", 7),
    ("reverse(rpad('a', 2, 'b')) || concat_ws('-', 'c', NULL, left(md5('d'), 2))", "text", "bac-82"),
    ("last_day(make_date(2024, 2, 1))", "date", "2024-02-29"),
    ("json_extract_string('{\"a\": [\"b\"]}', '$.a[0]')", "text", "b"),
    ("extract(isodow FROM sold_at)", "integer", 3),
    ("length(note) + position('d' IN note)", "integer", 13),
    (
        "note LIKE 'R%' AND note ILIKE 'r%' AND starts_with(note, 'Rue') AND regexp_matches(note, 'Or$')",
        "boolean",
        True,
    ),
    ("amount BETWEEN 1 AND 9 AND amount NOT IN (1, 2) AND amount IS DISTINCT FROM NULL", "boolean", True),
    (
        "year(sold_at) * 10000 + month(sold_at) * 100 + day(sold_at) + extract(quarter FROM sold_at)",
        "integer",
        20260403,
    ),
    ("extract(hour FROM sold_at)", "integer", 1),
    ("CAST(date_trunc('month', sold_at + INTERVAL 1 MONTH) AS DATE)", "date", "2026-05-01"),
    ("date_diff('day', DATE '2026-03-01', CAST(sold_at AS DATE))", "integer", 31),
    ("strftime(sold_at, '%Y-%m')", "text", "2026-04"),
]


def test_the_documented_functions_give_the_same_results_on_any_engine(site):
    declared = []
    for number, (sql, kind, gives) in enumerate(PORTABLE):
        given = ", ".join(f"{name} = {value}" for name, value in GIVEN.items() if name in sql)
        example = f"[{{ given = {{ {given} }}{'' if gives is None else f', gives = {json.dumps(gives)}'} }}]"
        declared.append(rule(sql, kind, example).replace("tried", f"r{number}"))
    trials = site.project(SOURCES + "".join(declared)).warehouse.rules().to_pylist()
    assert [trial for trial in trials if not trial["passed"]] == []
    assert len(trials) == 2 * len(PORTABLE)


def test_what_sqlglot_would_mistranslate_for_postgresql_is_refused(site):
    project = site.project(SOURCES + rule("TRY_CAST(note AS INTEGER)", "integer")).warehouse.project
    path = project.resolve_path("sales", "tried")
    assert sqlglot.parse_one(JoinPlan(DIALECT, project, "sales").build_value(path), "duckdb").find(
        sqlglot.exp.TryCast
    )
    with pytest.raises(ProjectError, match="PostgreSQL has no TRY_CAST"):
        JoinPlan(Dialect("postgres", DIALECT.types), project, "sales").build_value(path)


def test_every_half_cent_of_a_quotient_is_rounded_up(site):
    site.project(RULED.replace('where = "counts"', ""))
    customers(site, "01-01", "ann,Ann,Nancy")
    amounts = [Decimal(base + cents) / 100 for base in (0, 10**8) for cents in range(300)]
    sales(site, "01-02", *(f"s{n:03},ann,2026-01-02 10:00,{amount}" for n, amount in enumerate(amounts)))
    exact = [(amount * Decimal("0.75")).quantize(Decimal("0.01"), ROUND_HALF_UP) for amount in amounts]
    assert [net for _, net in site.rows(NET)] == exact
