"""A delivery that states a parent states its whole list."""

import json

import pytest
from kit import is_sound, utc
from traces import traces

LINES = """
    [sources.order_lines]
    files = "inbox/orders_{date}.*"
    records = "orders.lines"
    delivery = "changes"
    max_change = false
    key = ["order_id", "sku"]
    columns = { order_id = "integer", sku = "text", units = "integer" }
"""
LATEST = "SELECT order_id, sku FROM latest.order_lines ORDER BY 1, 2"


def as_json(lines, **parent):
    orders = [
        {"order_id": n, **parent, "lines": [{"sku": s, "units": 1} for s in skus]}
        for n, skus in lines.items()
    ]
    return json.dumps({"orders": orders})


def as_xml(lines):
    def order(n, skus):
        listed = "".join(f'<line sku="{sku}" units="1"/>' for sku in skus)
        return f'<order order_id="{n}"><lines>{listed}</lines></order>'

    return f"<orders>{''.join(order(*pair) for pair in lines.items())}</orders>"


def as_csv(lines):
    rows = [f"{n},{sku},{'1' * len(sku)}" for n, skus in lines.items() for sku in skus or [""]]
    return "\n".join(["order_id,sku,units", *rows, ""])


def as_json_lines(lines):
    """Children repeat their parent's id, and an empty list is left out."""
    return "".join(
        json.dumps(
            {"order_id": n}
            | ({"lines": [{"order_id": n, "sku": s, "units": 1} for s in skus]} if skus else {})
        )
        + "\n"
        for n, skus in {**lines, 99: "X"}.items()
    )


FORMS = {
    "json": ('records = "orders.lines"', as_json),
    "xml": ('records = "line"', as_xml),
    "jsonl": ('records = "lines"\nlist_per = "order_id"', as_json_lines),
    "csv": ('list_per = "order_id"', as_csv),
}


@pytest.mark.parametrize("days", [(1, 2, 3), (3, 2, 1)])
@pytest.mark.parametrize("form", FORMS)
def test_a_member_that_a_later_list_lacks_is_deleted_at_its_time_in_any_order(site, form, days):
    setting, write = FORMS[form]
    site.project(LINES.replace('records = "orders.lines"', setting))
    deliveries = {1: {7: "AB", 8: "C", 9: "D"}, 2: {8: "", 7: "B"}, 3: {7: "AB"}}
    for day in days:
        assert site.load(f"orders_2026-10-0{day}.{form}", write(deliveries[day])).status == "loaded"
    periods = """SELECT order_id, sku, extract(day FROM inscribed_from), extract(day FROM inscribed_to)
        FROM history.order_lines WHERE order_id < 99 ORDER BY 1, 2, 3"""
    assert site.rows(periods) == [
        (7, "A", 1, 2),
        (7, "A", 3, None),
        (7, "B", 1, None),
        (8, "C", 1, 2),
        (9, "D", 1, None),
    ]
    assert is_sound(site)


def test_a_file_of_empty_lists_alone_empties_them_and_can_be_undone(site):
    site.project(LINES).load("orders_2026-10-01.json", as_json({7: "AB", 8: "C"}))
    emptied = site.load("orders_2026-10-02.json", as_json({7: ""}))
    assert (emptied.deleted, site.rows(LATEST)) == (2, [(8, "C")])
    site.warehouse.undo(emptied.batch)
    assert site.rows(LATEST) == [(7, "A"), (7, "B"), (8, "C")]


@pytest.mark.parametrize(
    ("days", "setting", "left"),
    [
        ((1, 2), 'list_per = "order_id"', []),
        ((1, 2), "partial_updates = true", [(7, "A")]),
        ((2, 1), "partial_updates = true", [(7, "A")]),
    ],
)
def test_a_parent_that_lacks_the_field_of_its_list_is_held_until_the_project_says(site, days, setting, left):
    files = {1: as_json({7: "A"}), 2: json.dumps({"orders": [{"order_id": 7}, {"order_id": 8, "lines": []}]})}
    site.project(LINES)
    for day in days:
        batch = site.load(f"orders_2026-10-0{day}.json", files[day])
    assert (batch.status, "partial_updates = true" in batch.reason) == ("held", True)
    site.edit("max_change", f"{setting}\nmax_change")
    if site.run().exit_code:  # the list that was left out is loaded already
        assert "rebuild --reread" in site.warehouse.status().stopped[0].reason
        site.warehouse.rebuild(reread=True)
        site.warehouse.approve(batch.batch)
    assert (site.run().exit_code, site.rows(LATEST), is_sound(site)) == (0, left, True)


def test_a_late_snapshot_that_lacks_a_member_ends_what_a_later_list_implied(site):
    site.project("""
        [sources.s]
        files = "inbox/all_{date}.csv"
        delta_files = "inbox/some_{date}.csv"
        delivery = "snapshot"
        key = "id"
        list_per = "team"
        max_change = false
        columns = { id = "text", team = "integer" }
    """)
    for name, row in [("some_1", "A,1"), ("some_4", "B,1"), ("all_2", "C,3"), ("some_3", "A,2")]:
        site.load(name.replace("_", "_2026-10-0") + ".csv", f"id,team\n{row}\n")
    assert site.rows("SELECT id, team FROM latest.s ORDER BY 1") == [("A", 2), ("B", 1), ("C", 3)]


def test_what_lists_delete_passes_the_gates(site):
    site.project(LINES.replace("max_change = false", "")).load(
        "orders_2026-10-01.json", as_json({7: "ABCDEFG"})
    )
    held = site.load("orders_2026-10-02.json", as_json({7: "A"}))
    assert (held.status, site.warehouse.preview(held.batch)["change"].to_pylist()) == (
        "held",
        ["deleted"] * 5,
    )


def test_members_with_ids_of_their_own_may_move_to_another_parent(site):
    site.project("""
        [sources.order_lines]
        files = "inbox/orders_{date}.json"
        records = "data.lines"
        delivery = "changes"
        max_change = false
        key = "id"
        columns.id = "text"
        columns.order_id = { type = "integer", header = "parent.id", references = "orders" }

        [sources.orders]
        files = "inbox/orders_{date}.json"
        records = "data"
        delivery = "changes"
        key = "id"
        columns = { id = "integer" }
    """)
    for day, lists in enumerate([{7: "AB"}, {8: "B"}, {7: ""}], start=1):
        data = [{"id": n, "lines": [{"id": line} for line in lines]} for n, lines in lists.items()]
        site.deliver(f"orders_2026-10-0{day}.json", json.dumps({"data": data}))
        assert site.run().exit_code == 0
    assert site.rows("SELECT id, order_id FROM latest.order_lines") == [("B", 8)]


@pytest.mark.parametrize(("setting", "left"), [("false", ["A", "B"]), ('["shop"]', ["B"])])
def test_a_parent_that_may_only_be_an_envelope_is_held_until_the_project_says(site, setting, left):
    site.project(LINES.replace("orders.lines", "sales").replace("order_id", "shop"))
    for day, sku in ((1, "A"), (2, "B")):
        batch = site.load(
            f"orders_2026-10-0{day}.json", json.dumps({"shop": 1, "sales": [{"sku": sku, "units": 1}]})
        )
    assert (batch.status, 'list_per = ["shop"]' in batch.reason, "list_per = false" in batch.reason) == (
        "held",
        True,
        True,
    )
    site.edit("max_change", f"list_per = {setting}\nmax_change")
    assert site.run().exit_code == 0
    assert (site.rows("SELECT sku FROM latest.order_lines ORDER BY 1"), is_sound(site)) == (
        [(sku,) for sku in left],
        True,
    )


def test_a_list_holds_at_its_parents_time_so_a_stale_one_deletes_nothing_newer(site):
    site.project(
        LINES.replace("units =", 'at = { type = "timestamp", header = "parent.at" }, units =')
        + 'inscribed_at = "at"'
    )
    site.load("orders_2026-10-03.json", as_json({7: "AC"}, at="2026-10-02T15:00"))
    site.load("orders_2026-10-05.json", as_json({7: "AB"}, at="2026-10-01T09:00"))
    assert site.rows(LATEST) == [(7, "A"), (7, "C")]
    assert site.value("SELECT inscribed_to FROM history.order_lines WHERE sku = 'B'") == utc(
        "2026-10-02T15:00"
    )


def test_rows_with_times_of_their_own_are_held_until_the_project_says_when_their_list_holds(site):
    site.project(LINES.replace('records = "orders.lines"', 'list_per = "order_id"\ninscribed_at = "at"'))
    held = site.load(
        "orders_2026-10-02.csv", "order_id,sku,units,at\n7,A,1,2026-10-01 10:00\n7,B,1,2026-10-01 11:00\n"
    )
    assert (held.status, 'list_time = "delivery"' in held.reason) == ("held", True)
    site.edit("list_per", 'list_time = "delivery"\nlist_per')
    site.run()
    assert site.rows(LATEST) == [(7, "A"), (7, "B")]
    site.load("orders_2026-10-03.csv", "order_id,sku,units,at\n7,A,1,2026-10-01 10:00\n")
    assert site.rows(LATEST) == [(7, "A")]
    back = site.load("orders_2026-10-04.csv", "order_id,sku,units,at\n7,B,1,2026-10-01 11:00\n")
    assert (site.rows(LATEST), is_sound(site)) == ([(7, "B")], True)
    site.warehouse.undo(back.batch)
    assert site.rows(LATEST) == [(7, "A")]


def test_declaring_lists_later_applies_them_to_past_files(site):
    site.project(LINES.replace('records = "orders.lines"', ""))
    for day, skus in ((1, "AB"), (2, "B")):
        site.load(f"orders_2026-10-0{day}.csv", as_csv({7: skus}))
    site.edit("max_change", 'list_per = "order_id"\nmax_change')
    assert site.cli("run").code == 2  # it changes past answers
    site.cli("migrate", "--yes")
    assert (site.rows(LATEST), is_sound(site)) == ([(7, "B")], True)


@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_parents_that_come_again_with_none_of_their_members_are_held(site, days):
    site.project(LINES)
    for day in days:
        batch = site.load(
            f"orders_2026-10-0{day}.json", as_json({7: "ABC", 8: "DE"} if day == 1 else {7: "FGH", 8: "IJ"})
        )
    assert (batch.status, "list_per = false" in batch.reason) == ("held", True)
    site.edit("max_change", "list_per = false\nmax_change")
    assert (site.run().exit_code, len(site.rows(LATEST))) == (0, 10)


@pytest.mark.parametrize(("second", "status"), [("1,a 1,b 2,x 3,d", "loaded"), ("1,b 2,c 3,d", "held")])
def test_a_download_that_may_start_within_a_day_is_held(site, second, status):
    site.project("""
        [sources.bank]
        files = "inbox/bank.csv"
        delivery = "changes"
        key = "row_id"
        list_per = "day"
        columns = { row_id = { type = "text", row_id = true }, day = "date", label = "text" }
    """)
    for rows in ("1,a 1,b 2,c", second):
        batch = site.load("bank.csv", "day,label\n" + "".join(f"2026-10-0{row}\n" for row in rows.split()))
    assert batch.status == status


@pytest.mark.parametrize("key", ['"number"', '["customer_id", "number"]'])
def test_an_erased_parent_leaves_no_trace_in_the_lists_and_no_member_comes_back(site, tmp_path, key):
    site.project(f"""
        [sources.customers]
        files = "inbox/customers_{{date}}.json"
        delivery = "changes"
        key = "customer_id"
        subject = true
        columns = {{ customer_id = "text" }}

        [sources.plans]
        files = "inbox/customers_{{date}}.json"
        records = "plans"
        delivery = "changes"
        max_change = false
        key = {key}
        columns = {{ customer_id = {{ type = "text", references = "customers" }}, number = "integer" }}
        list_per = "customer_id"
    """)
    for day, lists in enumerate([{"ZK-4471": [1, 2], "A1": [3]}, {"ZK-4471": [2], "NB-9902": []}], start=1):
        customers = [
            {"customer_id": c, "plans": [{"number": n} for n in plans]} for c, plans in lists.items()
        ]
        site.deliver(f"customers_2026-10-0{day}.json", json.dumps(customers))
    site.run()
    site.warehouse.erase("customers", "ZK-4471", "NB-9902")
    assert traces(site, [], ["ZK-4471", "NB-9902"]) == []
    assert (site.rows("SELECT number FROM latest.plans ORDER BY 1"), is_sound(site)) == ([(2,), (3,)], True)
    site.warehouse.restore(site.warehouse.backup(tmp_path), overwrite=True)
    site.load("customers_2026-10-03.json", '[{"customer_id": "A1", "plans": []}]')
    assert site.rows("SELECT number FROM latest.plans") == [(2,)]


TEAMS = """
    [sources.people]
    files = "inbox/teams_{date}.*"
    delivery = "changes"
    key = "id"
    subject = true
    max_change = false
    list_per = "team"
    columns.id = "text"
    columns.name = "text"
"""
ROSTERS = {
    "flat": (
        'columns.team = "integer"',
        "csv",
        "id,team,name\nA,1,a\nB,1,b\n",
        "id,team,name,x\nZK-4471,1,Zed,Zed\n",
    ),
    "nested": (
        'records = "members"\ncolumns.team = { type = "integer", header = "parent.team" }',
        "json",
        '[{"team": 1, "members": [{"id": "A", "name": "a"}, {"id": "B", "name": "b"}]}]',
        '[{"team": 1, "members": [{"id": "ZK-4471", "name": "Zed"}]}]',
    ),
    "versions": (
        'columns.team = "integer"\ninscribed_at = "at"\nsequence = "n"',
        "csv",
        "id,team,name,at,n\nA,1,a,2026-10-01,1\nB,1,b,2026-10-01,1\n",
        "id,team,name,at,n\nA,1,a,2026-10-02,1\nZK-4471,1,Zed,2026-10-02,1\nZK-4471,1,Zed,2026-10-02,2\n",
    ),
}


@pytest.mark.parametrize("is_erased_first", [False, True])
@pytest.mark.parametrize("form", ROSTERS)
def test_a_list_still_ends_its_old_members_when_its_last_member_is_erased(site, form, is_erased_first):
    setting, suffix, first, second = ROSTERS[form]
    site.project(TEAMS + setting).load(f"teams_2026-10-01.{suffix}", first)
    if is_erased_first:
        site.warehouse.erase("people", "ZK-4471", allow_unknown=True)
    assert site.load(f"teams_2026-10-02.{suffix}", second).status == "loaded"
    if not is_erased_first:
        site.warehouse.erase("people", "ZK-4471")
    assert (site.rows("SELECT id FROM latest.people"), is_sound(site)) == ([], True)
    assert traces(site, [], ["ZK-4471", "Zed"]) == []


def test_the_lists_of_a_personal_parent_go_with_the_last_person_who_had_it(site):
    site.project(TEAMS + 'columns.team = { type = "text", personal = true }')
    days = ["A-1001,Elm Row,a\nZK-4471,Oak Lane,z", "ZK-4471,Elm Row,z\n,Oak Lane,"]
    for day, rows in enumerate(days, start=1):
        site.load(f"teams_2026-10-0{day}.csv", f"id,team,name\n{rows}\n")
    site.warehouse.erase("people", "ZK-4471")
    assert (site.rows("SELECT id FROM latest.people"), is_sound(site)) == ([], True)
    assert traces(site, [], ["ZK-4471", "Oak Lane"]) == []
    site.load("teams_2026-10-03.csv", "id,team,name\nZK-4471,Ash Court,z\n")
    site.warehouse.erase("people", "A-1001")
    assert (traces(site, [], ["Elm Row", "Ash Court"]), is_sound(site)) == ([], True)


def load_days(site, header, *days):
    for day, rows in enumerate(days, start=1):
        assert (
            site.load(f"teams_2026-10-0{day}.csv", "\n".join([header, *rows.split(), ""])).status == "loaded"
        )


def test_the_last_member_of_a_list_leaves_no_warning_and_does_not_stop_other_lists_later(site):
    warned = 'columns.city = { type = "text", max_length = 3, warn = ["max_length"] }'
    site.project(f'{TEAMS}columns.team = "text"\n{warned}')
    load_days(site, "id,team,name,city", "A,E,a,Ely", "ZK-4471,E,z,Zwolle")
    site.warehouse.erase("people", "ZK-4471")
    assert (traces(site, [], ["Zwolle"]), is_sound(site)) == ([], True)
    site.edit('list_per = "team"', 'list_per = "city"')
    assert site.cli("migrate", "--yes").code == 0


def test_an_empty_list_is_no_unreadable_row_of_someone_whose_key_equals_its_parent(site):
    settings = 'columns.team = "integer"\ncolumns.n = "integer"\non_error = "quarantine"\nmax_errors = 10'
    site.project(TEAMS + settings)
    load_days(site, "id,team,name,n", "10,7,a,1 7,3,s,1", "20,7,z,1 30,5,b,x")
    for key in ("20", "7"):
        site.warehouse.erase("people", key)
    assert (site.rows("SELECT id FROM latest.people"), is_sound(site)) == ([], True)


def test_a_list_whose_parent_and_last_member_are_erased_together_stays_under_the_stand_in(site):
    site.project(TEAMS + 'columns.team = { references = "people" }')
    load_days(site, "id,team,name", "M-1000,,m A-1001,M-1000,a", "ZK-4471,M-1000,z")
    site.warehouse.erase("people", "ZK-4471", "M-1000")
    assert (site.rows("SELECT id FROM latest.people"), is_sound(site)) == ([], True)
    assert traces(site, [], ["ZK-4471", "M-1000"]) == []


def test_a_parent_of_several_personal_columns_is_shared_only_as_a_whole(site):
    site.project(TEAMS + "columns.team = { personal = true }\ncolumns.city = { personal = true }")
    site.edit('list_per = "team"', 'list_per = ["team", "city"]')
    load_days(site, "id,team,city,name", "A,Elm,Ely,a B,Oak,Rye,b ZK-4471,Elm,Rye,z")
    site.warehouse.erase("people", "ZK-4471")
    lists = site.rows("SELECT team, city FROM vault.list_people ORDER BY 1")
    assert (lists, site.value("SELECT erased FROM audit.batches")) == ([("Elm", "Ely"), ("Oak", "Rye")], 1)


def test_a_personal_parent_that_someone_else_has_in_the_same_file_keeps_its_list(site):
    site.project(
        TEAMS + 'columns.team = { personal = true }\ninscribed_at = "at"\nlist_time = "inscribed_at"'
    )
    site.warehouse.erase("people", "ZK-4471", allow_unknown=True)
    load_days(site, "id,team,name,at", "A,Elm,a,2026-09-01 ZK-4471,Elm,z,2026-09-02")
    assert (site.rows("SELECT id FROM latest.people"), is_sound(site)) == ([], True)


@pytest.mark.parametrize(
    ("is_erased_first", "days"),
    [
        (False, ["A,Elm,a,1 ZK-4471,Oakley,z,x", ",Oakley,,"]),
        (True, ["A,Elm,a,1 ZK-4471,Oakley,z,1 ,Oakley,,"]),
    ],
)
def test_a_personal_parent_goes_with_a_person_whose_row_never_loaded(site, is_erased_first, days):
    settings = 'columns.n = "integer"\non_error = "quarantine"\nmax_errors = 10'
    site.project(f"{TEAMS}columns.team = {{ personal = true }}\n{settings}")
    if is_erased_first:
        site.warehouse.erase("people", "ZK-4471", allow_unknown=True)
    load_days(site, "id,team,name,n", *days)
    if not is_erased_first:
        site.warehouse.erase("people", "ZK-4471")
    assert (traces(site, [], ["Oakley"]), is_sound(site)) == ([], True)
