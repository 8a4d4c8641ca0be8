"""Erasure through the ways in which rows can lead to a person."""

import hmac
import json
import random
from datetime import timedelta

import duckdb
import pytest
from kit import utc
from traces import traces

from entrepot.privacy.hashing import hmac_sql

pytestmark = pytest.mark.slow

PEOPLE = """
    [sources.people]
    files = "inbox/people_{date}.csv"
    delivery = "changes"
    key = "id"
    subject = true
    columns = { id = "text", name.personal = true, sponsor = { references = "people", optional = true } }
"""
ORDERS = """
    [sources.orders]
    files = "inbox/orders_{date}.csv"
    delivery = "changes"
    key = "no"
    columns = { no = "text", who = { references = "people" }, phone = { personal = true }, total = "integer" }

    [sources.lines]
    files = "inbox/lines_{date}.csv"
    delivery = "changes"
    key = ["no", "n"]
    columns = { no = { references = "orders" }, n = "integer", wish = { personal = true }, qty = "integer" }
"""
Z = "ZK-4471"


def test_the_keyed_hash_is_hmac_sha256():
    key = bytes(range(32))
    assert duckdb.sql(
        f"SELECT {hmac_sql(key, repr('Zoë'))}, {hmac_sql(key, 'CAST(NULL AS TEXT)')}"
    ).fetchall() == [(hmac.digest(key, "Zoë".encode(), "sha256").hex(), None)]


def test_one_who_refers_to_them_loses_only_the_reference(site, sound):
    site.project(PEOPLE).load("people_2026-01-01.csv", f"id,name,sponsor\n{Z},Zelda Quorn,A1\nA1,Ann,{Z}\n")
    site.warehouse.erase("people", Z)
    assert site.rows("SELECT * FROM latest.people") == [("A1", "Ann", None)]
    assert traces(site, ["Zelda"], [Z]) == []
    sound(site)


def test_grandchildren_lose_their_personal_columns_in_whatever_order_they_come(site, sound):
    site.project(PEOPLE + ORDERS)
    site.deliver("orders_2026-01-01.csv", f"no,who,phone,total\nO1,{Z},555-0101,5\nO2,A1,555-0202,7\n")
    site.deliver(
        "lines_2026-01-01.csv",
        "no,n,wish,qty,memo\nO1,1,wish one,2,memo one\nO2,1,theirs,3,\nO3,1,wish early,1,\n",
    )
    site.run()
    site.warehouse.erase("people", Z)
    site.load("lines_2026-01-02.csv", "no,n,wish,qty\nO1,2,wish late,4\n")
    site.load("orders_2026-01-03.csv", f"no,who,phone,total\nO3,{Z},555-0101,9\n")
    assert traces(site, ["555-0101", "wish one", "memo one", "wish late", "wish early"], [Z]) == []
    assert site.rows("SELECT no, wish, qty FROM latest.lines ORDER BY no, n") == [
        ("O1", None, 2),
        ("O1", None, 4),
        ("O2", "theirs", 3),
        ("O3", None, 1),
    ]
    sound(site)


def test_a_row_that_passed_to_someone_else_keeps_what_is_theirs(site, sound):
    site.project(PEOPLE + ORDERS.replace('key = "no"', 'key = "no"\n    satellites = { contact = "phone" }'))
    for day, row in enumerate(
        [",555-0000", f"{Z},555-0101", f"{Z},shared", "A1,shared", "A1,555-0202"], start=1
    ):
        site.deliver(f"orders_2026-01-0{day}.csv", f"no,who,phone,total\nO1,{row},5\n")
    site.run()
    site.warehouse.erase("people", Z)
    assert site.rows(
        "SELECT who, phone, extract(day FROM inscribed_from) FROM history.orders ORDER BY 3"
    ) == [
        (None, None, 1),
        ("A1", "shared", 4),
        ("A1", "555-0202", 5),
    ]
    assert traces(site, ["555-0101", "555-0000"], [Z]) == []
    sound(site)


def test_a_row_that_is_not_about_them_keeps_its_personal_columns(site):
    site.project(
        PEOPLE + ORDERS.replace("phone =", 'clerk = { references = "people", owner = false }, phone =')
    )
    site.load("orders_2026-01-01.csv", f"no,who,clerk,phone,total\nO1,A1,{Z},555-0202,5\n")
    site.warehouse.erase("people", Z)
    assert site.rows("SELECT * FROM latest.orders") == [("O1", "A1", None, "555-0202", 5)]


@pytest.mark.parametrize(("kind", "key"), [("text", Z), ("integer", "447100447")])
def test_a_key_that_holds_theirs_gets_a_stand_in_that_its_own_children_share(site, sound, kind, key):
    site.project(f"""
        [sources.people]
        files = "inbox/people_{{date}}.csv"
        delivery = "changes"
        key = "id"
        subject = true
        columns = {{ id = "{kind}" }}
        [sources.cards]
        files = "inbox/cards_{{date}}.csv"
        delivery = "snapshot"
        absent = "deleted"
        key = ["who", "pan"]
        columns = {{ who={{ type = "{kind}", references = "people" }}, pan.personal = true, cap="integer" }}
        [sources.charges]
        files = "inbox/charges_{{date}}.csv"
        delivery = "changes"
        key = "no"
        references = {{ card = {{ to = "cards", columns = ["who", "pan"], orphans = "reject" }} }}
        columns = {{ no = "text", who = "{kind}", pan = "text", sum = "integer" }}
        [dimensions.person]
        from = "people"
        [facts.cards]
        from = "cards"
        dimensions = {{ person = "who" }}
        measures = ["cap"]
    """)
    cards = f"who,pan,cap\n{key},4111-0001,10\n{key},4111-0002,20\n1,5500-0001,30\n"
    site.deliver("cards_2026-01-01.csv", cards)
    site.load("charges_2026-01-01.csv", f"no,who,pan,sum\nC1,{key},4111-0002,5\nC2,1,5500-0001,6\n")
    site.warehouse.erase("people", key)
    again = site.load("cards_2026-01-02.csv", cards)
    assert (again.status, again.new, again.changed, again.deleted) == ("loaded", 0, 0, 0)
    assert site.load("charges_2026-01-02.csv", f"no,who,pan,sum\nC3,{key},4111-0001,7\n").status == "loaded"
    assert traces(site, ["4111-000"], [key]) == []
    assert site.rows("SELECT no, cap FROM latest.charges JOIN latest.cards USING (who, pan) ORDER BY 1") == [
        ("C1", 20),
        ("C2", 30),
        ("C3", 10),
    ]
    assert site.value("SELECT sum(cap) FROM mart.fact_cards WHERE person_sk = -2") == 30
    assert site.value("SELECT count(*) FROM vault.hub_cards") == 3
    sound(site)


def test_every_source_of_an_entity_forgets_them(site, sound):
    site.project("""
        [sources.crm]
        files = "inbox/crm_{date}.csv"
        delivery = "snapshot"
        key = "id"
        entity = "client"
        subject = true
        columns = { id = { case = "upper" }, name = { personal = true } }
        [sources.web]
        files = "inbox/web_{part}_{date}.csv"
        delivery = "snapshot"
        key = "login"
        entity = "client"
        columns = { login = "text", mail = { personal = true } }
    """)
    site.deliver("crm_2026-01-01.csv", f"id,name\n{Z},Zelda Quorn\nA1,Ann\n")
    site.deliver("web_fr_2026-01-01.csv", "login,mail\nzk-4471,zq@example.org\n")
    site.load("web_de_2026-01-02.csv", "login,mail\n Zk-4471 ,zq@example.net\na1,ann@example.org\n")
    site.warehouse.erase("crm", "zk-4471")
    assert traces(site, ["Zelda", "zq@"], [Z]) == []
    assert site.rows("SELECT * FROM latest.client") == [("A1", "Ann", "ann@example.org")]
    sound(site)


def test_a_person_column_of_a_flat_export_can_be_erased_and_restricted(site, sound):
    site.project("""
        [sources.till]
        files = "inbox/till_{date}.csv"
        delivery = "partition"
        key = "ticket"
        columns = { ticket = "text", card = { subject = true }, name = { personal = true }, sum = "integer" }
        [dimensions.holder]
        from = "till"
        key = "card"
        overwrite = ["name"]
        [facts.till]
        from = "till"
        dimensions = { holder = "card" }
        measures = ["sum"]
    """)
    site.load(
        "till_2026-01-01.csv", f"ticket,card,name,sum\nT1,{Z},Zelda Quorn,5\nT2,A1,Ann,6\nT3,B2,Bob,7\n"
    )
    site.warehouse.erase("till", Z)
    site.warehouse.restrict("till.card", "B2")
    site.load("till_2026-01-02.csv", f"ticket,card,name,sum\nT4,{Z},Zelda Quorn,1\nT5,B2,Bob,2\n")
    assert traces(site, ["Zelda"], [Z]) == []
    assert site.rows(
        "SELECT member, name, sum(sum) FROM mart.fact_till "
        "JOIN mart.dim_holder USING (holder_sk) GROUP BY 1, 2 ORDER BY 1"
    ) == [("erased", None, 15), ("known", "Ann", 6)]
    sound(site)


def test_a_composite_key_with_validity_is_erased_in_all_its_periods_and_spares_the_shop(site, sound):
    site.project("""
        [sources.staff]
        files = "inbox/staff_{date}.csv"
        delivery = "changes"
        key = ["shop", "no"]
        valid = { from = "since" }
        subject = true
        on_error = "quarantine"
        max_errors = 9
        columns = { shop = "text", no = "integer", since = "date", name = { personal = true } }
    """)
    rows = "N,7,2020-01-01,Zelda Quorn\nN,07,2021-01-01,Zelda Yew\nS,7,2020-01-01,Ann\nN,7,Zelda\nS,7,Anna\n"
    site.load("staff_2026-01-01.csv", "shop,no,since,name\n" + rows)
    assert site.cli("erase", "staff", "N,7", "--yes").code == 0
    assert traces(site, ["Zelda"]) == []
    assert site.rows("SELECT name FROM latest.staff") == [("Ann",)]
    assert site.warehouse.errors(1)["value"].to_pylist() == [None, "S,7,Anna"]
    sound(site)


def test_a_reference_that_is_declared_after_the_erasure_is_followed(site):
    site.project(
        PEOPLE
        + ORDERS.replace('{ references = "people" }', '"text"').replace("{ personal = true }", '"text"')
    )
    site.deliver("lines_2026-01-01.csv", "no,n,wish,qty\nO1,1,wish one,2\n")
    site.load("orders_2026-01-01.csv", f"no,who,phone,total\nO1,{Z},555-0101,5\n")
    site.warehouse.erase("people", Z, allow_unknown=True)
    site.project(PEOPLE + ORDERS).run()
    assert traces(site, ["555-0101", "wish one"], [Z]) == []


@pytest.mark.parametrize("seed", [0, 2])
def test_the_vault_after_an_erasure_answers_as_a_replay_does_at_every_load(site, sound, seed):
    """Late, corrected and undone deliveries, into split satellites."""
    pick = random.Random(seed)
    delivery = ["snapshot", "changes", "partition"][seed % 3]
    settings = (
        f'delivery = "{delivery}"\nkey = "no"\nsatellites = {{ a = "phone", b = "who" }}\nmax_change = false'
    )
    settings += "\nrows_move = true" * (delivery == "partition")
    site.project(PEOPLE + ORDERS.replace('delivery = "changes"\n    key = "no"', settings))

    def deliver():
        rows = [
            f"O{n},{pick.choice([Z, Z, 'A1', ''])},p{pick.randrange(2)},{pick.randrange(2)}\n"
            for n in range(12)
            if pick.random() < 0.8
        ]
        return site.load(f"orders_2026-01-0{pick.randint(1, 4)}.csv", "no,who,phone,total\n" + "".join(rows))

    def answers():
        times = [at for (at,) in site.rows("SELECT loaded_at FROM audit.loads ORDER BY 1")]
        return [site.warehouse.history("orders", known_at=at).to_pylist() for at in times]

    loaded = [deliver() for _ in range(6)]
    site.warehouse.undo(loaded[-1].batch)
    site.warehouse.erase("people", Z)
    site.warehouse.undo(pick.choice(site.rows("SELECT batch FROM audit.batches WHERE status = 'loaded'"))[0])
    before = answers()
    assert traces(site, [], [Z]) == []
    assert any(row["who"] == "A1" and row["phone"] for row in before[-1])
    sound(site)
    assert answers() == before


def test_documents_lose_them(shop):
    site = shop.site
    sets = '[documents.people]\nfrom = "customers"\nembed = { sales = "sales" }\n'
    sets += '[documents.sales]\nfrom = "sales"\ncurrent = ["customer_id.name"]\n'
    site.edit("[dimensions.customer]", sets + "[dimensions.customer]")
    shop.stock()
    assert site.warehouse.document("sales", "S2")["name"] == "Zelda Quorn"
    assert "document.people" in shop.erase().derived
    assert site.warehouse.document("sales", "S2")["amount"] == 32.5
    assert shop.traces() == []


def test_a_change_log_loses_them_and_goes_on(site, sound):
    site.project("""
        [sources.people]
        files = "inbox/people_*.jsonl"
        format = "debezium"
        delivery = "changes"
        key = "id"
        subject = true
        columns = { id = "text", name = { personal = true } }
    """)

    def event(number, op, key, name):
        row = {"before" if op == "d" else "after": {"id": key, "name": name}}
        return (
            json.dumps({"op": op, **row, "source": {"ts_ms": 1767225600000 + number, "lsn": number}}) + "\n"
        )

    cut = event(4, "u", Z, "Zelda Cut")[:60] + "\n"
    changes = [event(1, "c", Z, "Zelda Quorn"), event(2, "c", "A1", "Ann"), event(3, "u", Z, "Zelda Yew")]
    site.load("people_1.jsonl", "".join(changes) + cut)
    site.warehouse.erase("people", Z)
    later = site.load("people_2.jsonl", event(5, "d", Z, "Zelda Yew") + event(6, "u", "A1", "Anna"))
    assert (later.status, later.erased, later.changed) == ("loaded", 1, 1)
    assert traces(site, ["Zelda"], [Z]) == []
    sound(site)


@pytest.mark.parametrize("expired", [False, True])
def test_a_person_who_was_only_ever_deleted_leaves_no_hash(site, sound, expired):
    steering = 'deleted = { column = "op", values = ["D"] }\n'
    site.project(f"""{PEOPLE}{steering}
        [sources.cards]
        files = "inbox/cards_{{date}}.csv"
        delivery = "changes"
        key = ["who", "n"]
        columns = {{ who.references = "people", n = "text" }}
        {steering}""")
    site.now = utc("2026-01-02")
    site.deliver("cards_2026-01-01.csv", f"who,n,op\n{Z},1,D\nB2,1,D\nA1,1,I\n")
    site.load("people_2026-01-01.csv", f"id,name,op\n{Z},,D\nB2,,D\nA1,Ann,I\n")
    if expired:
        site.edit("subject = true", 'subject = true\nretention = { raw = "1 day" }')
        site.now += timedelta(days=9)
        site.run()
        assert site.value("SELECT raw FROM audit.batches WHERE source = 'people'") is None
    assert traces(site, [], [f"{len(Z)}:{Z}1"])
    site.warehouse.erase("people", Z)
    assert traces(site, [], [Z, f"{len(Z)}:{Z}1"]) == []
    assert site.value("SELECT count(*) FROM vault.track_people") == 1
    sound(site, replay=not expired)
