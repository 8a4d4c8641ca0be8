import json
import sys
from decimal import Decimal

import pytest
from kit import utc

THINGS = """
    [sources.things]
    files = "inbox/things*"
    delivery = "changes"
    key = "id"
    columns = { id = "text", v = "text" }
"""


def test_a_ragged_line_is_listed_with_its_text_and_the_rows_add_up(site):
    site.project(THINGS + 'on_error = "quarantine"\nmax_errors = 1')
    batch = site.load("things.csv", "id,v\n1,a\n2,b,extra\n3,c\n")
    assert (batch.rows, batch.new, batch.errors) == (3, 2, 1)
    assert site.warehouse.errors(1).select(["line", "value"]).to_pylist() == [
        {"line": 3, "value": "2,b,extra"}
    ]


def test_a_header_that_comes_again_is_no_row(site):
    site.project(THINGS).load("things.csv", "\ufeffid,v\n01400,a\n\ufeffid,v\n1400,b\n2A004,c\n")
    assert site.rows("SELECT id FROM latest.things ORDER BY v") == [("01400",), ("1400",), ("2A004",)]


def test_json_orders_and_their_lines_load_from_one_file_whatever_the_locale(site):
    site.project("""
        locale = "de"

        [sources.orders]
        files = "inbox/orders.json"
        delivery = "changes"
        key = "order_id"
        columns = { order_id = "integer", to_city = "text", total = "decimal(19,2)", lines = "json" }

        [sources.lines]
        files = "inbox/orders.json"
        records = "orders.lines"
        delivery = "changes"
        key = ["order_id", "sku"]
        columns = { order_id = "integer", sku = "text", kg = "decimal(8,3)" }
    """)
    order = """"lines": [{"sku": "A", "kg": 1.234}], "order_id": 7,
        "to": {"city": "Metz"}, "total": 12345678901234567.89"""
    site.deliver("orders.json", '{"orders": [{' + order + "}]}")
    site.run()
    ((*values, lines),) = site.rows("SELECT * FROM latest.orders")
    assert values == [7, "Metz", Decimal("12345678901234567.89")]
    assert json.loads(lines) == [{"sku": "A", "kg": 1.234}]
    assert site.rows("SELECT * FROM latest.lines") == [(7, "A", Decimal("1.234"))]


def test_an_unreadable_file_is_rejected_and_loads_once_its_setting_is_given(site):
    batch = site.project(THINGS).load("things.csv", "id,v\n1,Москва\n".encode("cp1251"))
    assert batch.status == "rejected" and "encoding = " in batch.reason
    site.edit('key = "id"', 'key = "id"\nencoding = "cp1251"')
    site.run()
    assert site.rows("SELECT * FROM latest.things") == [("1", "Москва")]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_file_being_written_stops_no_other_and_loads_whole_later(site):
    site.project(THINGS)
    with site.deliver("things_1.csv", "id,v\n1,a\n2,").open("a") as file:
        site.deliver("things_2.csv", "id,v\n3,c\n")
        result = site.cli("run")
        file.write("b\n")
    assert result.code == 0 and "things_1.csv is still being written" in result.err
    assert site.rows("SELECT id FROM latest.things") == [("3",)]
    site.run()
    assert site.rows("SELECT v FROM latest.things ORDER BY id") == [("a",), ("b",), ("c",)]


@pytest.mark.parametrize("date", ["2026_10_01", "01-10-2026"])
def test_any_date_that_a_name_may_have_can_be_read_again(site, date):
    site.project("""
        [sources.things]
        files = "inbox/{date}.csv"
        delivery = "changes"
        date_order = "dmy"
        key = "id"
        columns = { id = "text" }""")
    site.load(f"{date}.csv", "id\n1\n")
    site.warehouse.rebuild(reread=True)
    assert site.value("SELECT inscribed_from FROM history.things") == utc("2026-10-01")
