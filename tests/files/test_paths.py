"""In JSON and XML, a field is known by its path."""

import json
import random
import re
from datetime import date

import pytest
from kit import utc

from entrepot.extract.files.records import Flattener


def declare(site, columns, settings=""):
    return site.project(f"""
        [sources.s]
        files = "inbox/s_{{date}}"
        delivery = "changes"
        key = "id"
        {settings}
        columns = {{ id = "integer", {columns} }}
    """)


def initialise(site, name, content):
    site.deliver(name, content)
    assert (result := site.cli("init", site.folder / "inbox")).code == 0, result.err
    site.run()


ALIKE = {"ship": {"cost": "nested"}, "ship_cost": "flat", "shipCost": "camel", "_id": "other"}
BY_POSITION = (
    'ship_cost = { header = "ship.cost", position = 2, optional = true }, '
    'ship_cost_2 = { header = "ship_cost", position = 3, optional = true }'
)


@pytest.mark.parametrize("seed", range(4))
def test_fields_with_similar_names_keep_their_columns_in_any_order_and_alone(site, seed):
    chance, wanted = random.Random(seed), []
    others = 'shipcost = { header = "shipCost", optional = true }, x = { header = "_id", optional = true }'
    columns = BY_POSITION if seed % 2 else re.sub(r"position = \d, ", "", BY_POSITION)
    declare(site, f"{columns}, {others}")
    for id in range(1, 5):
        fields = [("id", id), *chance.sample(list(ALIKE.items()), chance.randint(1, 4))]
        chance.shuffle(fields)
        site.deliver(f"s_2026-01-0{id}", json.dumps([dict(fields)]))
        values = zip(ALIKE, ["nested", "flat", "camel", "other"], strict=True)
        wanted.append((id, *(value if key in dict(fields) else None for key, value in values)))
    site.run()
    assert site.rows("SELECT * FROM latest.s ORDER BY id") == wanted


def test_the_right_field_is_pseudonymised_in_any_order(site):
    columns = (
        'a = { header = "a.b", position = 2, pseudonymise = true }, b = { header = "a_b", position = 3 }'
    )
    declare(site, columns, "subject = true").load(
        "s_2026-01-01", '[{"id": 1, "a_b": "open", "a": {"b": "secret"}}]'
    )
    assert site.value("SELECT b FROM latest.s") == "open"
    assert "secret" not in str(site.warehouse.raw(1).to_pylist())


def test_a_raw_batch_from_before_paths_replays_by_position(site, monkeypatch):
    declare(site, BY_POSITION)
    with monkeypatch.context() as released:
        released.setattr(Flattener, "_mark_by_path", lambda _, rows: rows)
        site.load("s_2026-01-01", '[{"id": 1, "ship_cost": "flat", "ship": {"cost": "nested"}}]')
    assert site.rows("SELECT * FROM latest.s") == [(1, "flat", "nested")]
    assert site.cli("rebuild", "--vault").code == 0
    assert site.rows("SELECT * FROM latest.s") == [(1, "flat", "nested")]


def test_an_object_that_is_always_null_leaves_a_similar_field_alone(site):
    declare(site, 'ship_cost = { header = "ship.cost" }, flat = { header = "ship_cost" }')
    site.load("s_2026-01-01", '[{"id": 1, "ship": null, "ship_cost": "flat"}]')
    assert site.rows("SELECT * FROM latest.s") == [(1, None, "flat")]


def test_init_tells_similar_fields_apart_by_their_headers(site):
    site.deliver("s_2026-01-01.jsonl", '{"id": 1, "ship_cost": 20, "ship": {"cost": 1}}\n')
    initialise(site, "s_2026-01-02.jsonl", '{"id": 2, "ship": {"cost": 3}, "ship_cost": 40}\n')
    assert "position" not in (site.folder / "entrepot.toml").read_text()
    assert site.rows("SELECT ship_cost, ship_cost_2 FROM latest.s WHERE id = 2") == [(3, 40)]


def test_prefixes_and_attributes_count_where_names_would_clash(read):
    text = """<a xmlns:m="u" xmlns:n="v">
        <t id="1" m:k="x" n:k="y"><m:title>M</m:title><title>T</title><n:by>N</n:by></t>
        <t n:k="y" id="2" m:k="x"><id>9</id><m:title>M</m:title></t>
        <t id="3"><title>T</title></t></a>"""
    columns = {"own": {"header": "@id"}, "title": "text", "media": {"header": "m:title"}, "by": "text"}
    table = read(text, columns, name="a.xml")
    assert (table["@id"], table["id"]) == (["1", "2", "3"], [None, "9", None])
    assert (table["title"], table["m:title"]) == (["T", None, "T"], ["M", "M", None])
    assert (table["m:k"], table["n:k"], table["by"][0]) == (["x", "x", None], ["y", "y", None], "N")


def test_a_declared_list_is_a_list_with_one_member_too(read):
    text = """<a><t id="1"><tag>x</tag><to><tag>z</tag></to></t><t id="2"><tag>x</tag><tag>y</tag></t>
        <t id="3"><tag k="v">x</tag></t><t id="4"><tag/></t></a>"""
    table = read(text, {"id": "text", "tags": {"type": "json", "header": "tag[]"}}, name="a.xml")
    assert table["tag"] == ['["x"]', '["x","y"]', '[{"k":"v","value":"x"}]', None]
    assert table["to.tag"][0] == "z"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.xml", '<a><t id="1"><item sku="A"/></t>\n<t id="2"><item sku="B"/><item sku="C"/></t></a>'),
        ("a.jsonl", '{"id": 1, "item": [{"sku": "A"}]}\n{"id": 2, "item": [{"sku": "B"}, {"sku": "C"}]}'),
    ],
)
def test_a_column_inside_a_list_takes_one_member_and_never_drops_several(read, name, text):
    table = read(text, "id item_sku", name=name)
    assert table["item.sku"][0] == "A" and list(table.problems) == [2]
    assert "several values for item_sku" in table.problems[2]


def test_a_list_beside_a_column_of_a_similar_name_is_left_whole(read):
    table = read('[{"id": 1, "item_id": 5, "item": [{"id": 6}, {"id": 7}]}]', "id item_id", name="a.json")
    assert (table["item_id"], table.problems) == (["5"], {})


TREE = """<tree id="t">
    <category id="1"><v>a</v>
      <category id="2"><v>b</v><children>
        <category id="3"><v>c</v><category>a label</category></category></children></category>
      <category id="4"><v>d</v></category></category>
    <category id="5"><v>e</v></category></tree>"""


def test_records_within_records_of_the_same_name_are_rows(read):
    columns = {"id": "text", "v": "text", "above": {"header": "category.id"}}
    table = read(TREE, columns, name="a.xml", records="category")
    assert (table["id"], table["v"], table.lines) == (list("12345"), list("abcde"), [2, 3, 4, 5, 6])
    assert table["category.id"] == [None, "1", "2", "1", None]
    assert table["category"] == [None, None, "a label", None, None]


def test_inner_records_stay_fields_if_the_source_says_so(read):
    assert read(TREE, name="a.xml", records="category", ignore="category")["id"] == ["1", "5"]
    assert read(TREE, "id category", name="a.xml", records="category")["id"] == ["1", "5"]


@pytest.mark.parametrize("records", [None, "Cube", "Cube.Cube", "Cube.Cube.Cube"])
@pytest.mark.parametrize("days", [1, 2])
def test_wrappers_may_have_the_name_of_the_records(read, records, days):
    rates = '<Cube currency="USD" rate="1.1"/><Cube currency="JPY" rate="170"/>'
    text = "<e><Cube>" + "".join(f'<Cube time="{n}">{rates}</Cube>' for n in range(days)) + "</Cube></e>"
    table = read(text, "time currency rate", name="a.xml", records=records, key=["time", "currency"])
    assert table.rows == [(*rate, str(n)) for n in range(days) for rate in (("USD", "1.1"), ("JPY", "170"))]


@pytest.mark.parametrize(
    "wrap", ["<orders>{}</orders>", "<export><by>till</by><OrderList>{}</OrderList></export>"]
)
def test_init_takes_one_order_for_a_list_of_orders(site, wrap):
    order = "<order><id>{}</id><tag>x</tag>{}<day>2026-04-14+02:00</day></order>"
    initialise(site, "orders_2026-01-01.xml", wrap.format(order.format(1, "<tag>y</tag>")))
    batch = site.load(
        "orders_2026-01-02.xml", wrap.format(order.format(1, "<tag>y</tag>") + order.format(2, ""))
    )
    assert batch.status == "loaded", batch.reason
    assert site.rows("SELECT DISTINCT id, tag, day FROM latest.orders ORDER BY id") == [
        (1, '["x","y"]', date(2026, 4, 14)),
        (2, '["x"]', date(2026, 4, 14)),
    ]


def test_init_takes_a_filled_list_over_an_empty_one(site):
    moves = [{"move_id": "m1", "amount": 1}, {"move_id": "m2", "amount": 2}]
    initialise(site, "a_2026-01-01.json", json.dumps({"moves": {"settled": moves}, "waiting": []}))
    assert site.value("SELECT sum(amount) FROM latest.a") == 3
    waiting = [{"move_id": "m3", "amount": 4}]
    assert (
        site.load("a_2026-01-02.json", json.dumps({"moves": {"settled": []}, "waiting": waiting})).rows == 0
    )


def test_a_date_with_an_offset_is_its_own_day(site):
    days = ["2026-04-14+14:00", "2026-04-14-05:00", "2026-04-14Z", "2026-04-14"]
    rows = [{"id": n, "d": day, "t": day} for n, day in enumerate(days)]
    declare(site, 'd = "date", t = "timestamp"').load("s_2026-01-01", json.dumps(rows))
    starts = ["2026-04-13 10:00", "2026-04-14 05:00", "2026-04-14", "2026-04-14"]
    assert site.rows("SELECT d, t FROM latest.s ORDER BY id") == [(date(2026, 4, 14), utc(t)) for t in starts]
