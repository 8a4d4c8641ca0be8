"""What a document holds, and how it is spelled."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
from documents.document_kit import ORDERS, SOURCES, deliver, faults, in_redis, in_table, opened

import entrepot
from entrepot.errors import ProjectError

RULE = """
[rules.shouted]
from = "order_lines"
description = "Where the line goes."
sql = "upper(order_id.customer_id.city)"
type = "text"
"""


@pytest.mark.slow
def test_an_order_has_its_columns_and_its_lines_in_the_order_of_their_key(site):
    opened(site)
    assert site.cli("document", "orders", "o1").out == (
        '{"order_id":"o1","customer_id":"cust-ann","placed_at":"2026-01-15T10:00:00+01:00",'
        '"note":"for Annabel","lines":[{"order_id":"o1","n":2,"amount":20.00},'
        '{"order_id":"o1","n":10,"amount":0.10}]}\n'
    )
    assert site.warehouse.document("orders", "o1")["lines"][1]["amount"] == Decimal("0.10")
    assert site.warehouse.document("orders", "o2")["lines"] == []
    assert site.warehouse.requests()["action"].to_pylist()[-1] == "document"
    assert site.run().derived == []
    for call, words in [
        (["orders", "o9"], "no document with that key"),
        (["order", "o1"], 'Did you mean "orders"'),
        (["orders", "o1", "o2"], "is order_id. Give one value"),
    ]:
        result = site.cli("document", *call)
        assert (result.code, result.out) == (2, "") and words in result.err


@pytest.mark.slow
def test_labels_and_their_rules_are_read_as_of_the_time_of_the_order_unless_current(site):
    opened(
        site,
        RULE
        + """
        [documents.customers]
        from = "customers"
        columns = ["name"]
        [documents.customers.embed.orders]
        from = "orders"
        columns = []
        at = "placed_at"
        labels = ["customer_id.city"]
        current = [{ now = "customer_id.city" }]
        embed.lines = { from = "order_lines", columns = "n", labels = "shouted", order = "amount desc" }
        """,
    )
    lines = [{"n": 2, "shouted": "METZ"}, {"n": 10, "shouted": "METZ"}]
    assert in_table(site, "customers")["cust-ann"] == {
        "name": "Annabel",
        "orders": [{"city": "Metz", "now": "Nancy", "lines": lines}],
    }
    deliver(site, "customers", "01-10", "cust-ann,Annabel,Toul", "cust-bob,Robert,Lyon")
    site.run()
    [order] = in_table(site, "customers")["cust-ann"]["orders"]
    assert (order["city"], order["now"], order["lines"][0]["shouted"]) == ("Toul", "Nancy", "TOUL")
    traced = {(r["column"], r["source"], r["source_column"]) for r in site.warehouse.lineage().to_pylist()}
    assert ("orders.lines.shouted", "customers", "city") in traced
    assert '"order_lines" }o..o| "document.customers" : "orders.lines"' in site.warehouse.diagram()

    site.edit('at = "placed_at"\n        labels = ["customer_id.city"]', "")
    result = site.cli("run")
    assert result.code == 2 and "list the rule under `current`" in result.err


def test_every_type_is_spelled_exactly_and_alike_in_both_stores(site, redis):
    site.project(f"""
        timezone = "Europe/Paris"
        [sources.things]
        files = "inbox/things.csv"
        delivery = "changes"
        key = ["a", "b"]
        [sources.things.columns]
        a = "text"
        b = "text"
        big = "decimal(38,2)"
        small = "decimal(2,2)"
        whole = "integer"
        ratio = "float"
        flag = "boolean"
        day = "date"
        at = "timestamp"
        more = "json"
        [documents.things]
        from = "things"
        [documents.cached]
        from = "things"
        store = "{redis.url}"
        """)
    site.load(
        "things.csv",
        "a,b,big,small,whole,ratio,flag,day,at,more\n"
        "x:y,z,123456789012345678901234567890.89,-0.5,9007199254740993,0.1,true,2026-02-03,"
        '2026-07-01T10:00:00.25Z,"{""a b"": [0.10, 12345678901234567.89],\n ""c"": ""\\"" ""}"\n'
        "x,y:z,,,,,,,1900-01-01T00:00:00Z,\n"
        '"é""\\\n\',%",k,,0.05,,1e22,,,,\n',
    )
    for name in ("things", "cached"):
        assert site.cli("document", name, "x:y", "z").out == (
            '{"a":"x:y","b":"z","big":123456789012345678901234567890.89,"small":-0.50,'
            '"whole":9007199254740993,"ratio":0.1,"flag":true,"day":"2026-02-03",'
            '"at":"2026-07-01T12:00:00.250000+02:00","more":{"a b":[0.10,12345678901234567.89],"c":"\\" "}}\n'
        )
        old = site.warehouse.document(name, "x,y:z")
        assert (old["at"], old["big"], old["more"]) == ("1900-01-01T00:00:00+00:00", None, None)
        odd = site.warehouse.document(name, ["é\"\\\n',%", "k"])
        assert (odd["a"], odd["small"], odd["ratio"]) == ("é\"\\\n',%", Decimal("0.05"), Decimal("1e22"))
    assert set(in_redis(redis, "cached:")) == {"x%3Ay:z", "x:y%3Az", "é\"\\\n',%25:k"}
    assert faults(site) == {}


def test_a_list_is_tied_by_the_chosen_reference_even_to_its_own_source_and_can_be_filtered(site):
    site.project("""
        [sources.staff]
        files = "inbox/staff.csv"
        delivery = "changes"
        key = "id"
        [sources.staff.columns]
        id = "integer"
        active = "boolean"
        boss = { type = "integer", references = "staff" }
        mentor = { type = "integer", references = "staff" }
        [documents.teams]
        from = "staff"
        columns = "id"
        where = "active"
        embed.team = { from = "staff", by = "boss", columns = "id", where = "active" }
        """)
    site.load("staff.csv", "id,active,boss,mentor\n1,true,,\n2,true,1,\n3,true,2,1\n4,false,1,\n")
    teams = {key: [one["id"] for one in team["team"]] for key, team in in_table(site, "teams").items()}
    assert teams == {"1": [2], "2": [3], "3": []}
    site.edit('by = "boss", ', "")
    assert "refers to staff by boss and by mentor. Choose one" in site.cli("run").err


@pytest.mark.slow
def test_an_entity_embeds_the_rows_that_refer_to_any_of_its_sources(site):
    site.project("""
        [sources.crm]
        files = "inbox/crm.csv"
        delivery = "changes"
        key = "id"
        entity = "firm"
        columns = { id = "integer", name = "text" }
        [sources.billing]
        files = "inbox/billing.csv"
        delivery = "changes"
        key = "account"
        entity = "firm"
        columns = { account = "integer", terms = "text" }
        [sources.bills]
        files = "inbox/bills.csv"
        delivery = "changes"
        key = "bill"
        columns = { bill = "text", account = { type = "integer", references = "billing" } }
        [documents.firms]
        from = "firm"
        embed.bills = { from = "bills", columns = "bill" }
        """)
    site.deliver("crm.csv", "id,name\n1,Acme\n")
    site.load("bills.csv", "bill,account\nb1,1\nb2,2\n")
    assert in_table(site, "firms") == {
        "1": {"id": 1, "name": "Acme", "terms": None, "bills": [{"bill": "b1"}]}
    }
    site.load("billing.csv", "account,terms\n2,net\n")
    assert in_table(site, "firms")["2"] == {"id": 2, "name": None, "terms": "net", "bills": [{"bill": "b2"}]}
    site.load("bills.csv", "bill,account\nb1,2\n")
    assert [len(site.warehouse.document("firms", key)["bills"]) for key in (1, 2)] == [0, 2]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"order_lines"', '"order_line"', 'Did you mean "order_lines"'),
        ('"order_lines"', '"customers"', "customers does not refer to orders"),
        ('"order_lines"', '{ from = "order_lines", by = "n" }', "not a reference from order_lines to orders"),
        ('"order_lines"', '{ from = "order_lines", order = "n down" }', '"down" is not a direction'),
        ('"order_lines"', '{ from = "order_lines", columns = [] }', "Nothing would be shown"),
        ("lines =", "note =", "Two fields would be named note"),
        ("embed", 'labels = "customer_id.name"\nembed', 'with at = "placed_at"'),
        ("embed", 'where = "note"\nembed', "A filter has"),
        ("embed", 'store = "mongodb://127.0.0.1"\nembed', 'Write "warehouse", or a URL'),
        ("embed", 'prefix = "o:"\nembed', "only to a store in Redis"),
        ("embed", '[documents.Orders]\nfrom = "orders"\nembed', "Other documents have this name"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(site, old, new, words):
    site.project(SOURCES + ORDERS.replace(old, new))
    with pytest.raises(ProjectError) as refusal:
        entrepot.open(site.folder)
    assert words in str(refusal.value) and "documents." in str(refusal.value)


def test_chinook_invoices_hold_the_lines_that_make_their_totals(site, shared, redis, monkeypatch):
    monkeypatch.setattr("entrepot.documents.assembly.SLICE_ROWS", 1000)
    tables = {
        "Track": 'name = "text"',
        "Invoice": 'invoice_date = "timestamp", total = "decimal(10,2)"',
        "InvoiceLine": 'invoice_id = { type = "integer", references = "invoice" }, quantity = "integer", '
        'track_id = { type = "integer", references = "track" }, unit_price = "decimal(10,2)"',
    }
    toml = ""
    for table, columns in tables.items():
        site.deliver(f"{table}.csv", (shared / "chinook" / f"{table}.csv").read_bytes())
        toml += f"""
            [sources.{table.lower()}]
            files = "inbox/{table}.csv"
            delivery = "changes"
            key = "id"
            columns = {{ id = {{ type = "integer", header = "{table}Id" }}, {columns} }}"""
    for name, store in (("invoices", "warehouse"), ("cached", redis.url)):
        toml += f"""
            [documents.{name}]
            from = "invoice"
            at = "invoice_date"
            embed.lines = {{ from = "invoiceline", labels = "track_id.name" }}
            store = "{store}" """
    site.project(toml).run()
    invoices = in_table(site, "invoices")
    assert invoices == in_redis(redis, "cached:")
    assert (len(invoices), sum(i["total"] for i in invoices.values())) == (412, Decimal("2328.60"))
    for invoice in invoices.values():
        assert sum(line["unit_price"] * line["quantity"] for line in invoice["lines"]) == invoice["total"]
    file = f"file:{shared / 'chinook' / 'Chinook_Sqlite.sqlite'}?immutable=1"
    with closing(sqlite3.connect(file, uri=True)) as original:
        sold = original.execute(
            "SELECT InvoiceId, InvoiceLineId, Name FROM InvoiceLine JOIN Track USING (TrackId)"
        )
        assert {(i["id"], n["id"], n["name"]) for i in invoices.values() for n in i["lines"]} == set(sold)
    assert faults(site) == {}
