"""One source with several layouts, and partial updates."""

import json
import os
import random
from datetime import timedelta
from itertools import permutations

import pytest

from tests.kit import utc

ACCOUNTS = """
    [sources.accounts]
    files = "inbox/changes_{date}.txt"
    delivery = "changes"
    key = "id"
    subject = true
    header_rows = 0
    sequence = "seq"
    deleted = { column = "flag", values = ["D"] }
    max_change = false

    [sources.accounts.columns]
    flag = "text"
    seq = "integer"
    id = "text"
    name = { type = "text", personal = true }
    opened = "date"

    [sources.accounts.layouts.dump]
    files = "inbox/old/dump_{date}.dat"
    delivery = "snapshot"
    date_format = "%d%m%Y"
    columns = { opened.width = 8, id.width = 2, name.width = 6 }
"""
FILES = {
    "old/dump_2026-01-01.dat": "02012020a1Ursula\n03012020a2Bob\n04012020a3Cy\n",
    "changes_2026-01-01.txt": "U|1|a1|Ulla|2020-01-02\nD|2|a2||\n",
    "changes_2026-01-03.txt": "I|3|a4|Di|2026-01-03\nD|4|a4||\nD|5|a3||\nI|6|a3|Cyd|2026-01-03\n",
}
HISTORY = """
    SELECT id, name, CAST(opened AS VARCHAR), CAST(extract(day FROM inscribed_from) AS INT)
    FROM history.accounts ORDER BY 1, 4"""
EXPECTED = [("a1", "Ulla", "2020-01-02", 1), ("a3", "Cy", "2020-01-04", 1), ("a3", "Cyd", "2026-01-03", 3)]


def load_all(site, names=FILES):
    for name in names:
        site.deliver(name, FILES[name])
        site.run()
    assert set(site.statuses()) == {"loaded"}


def succeed(site, *command):
    result = site.cli(*command)
    assert result.code == 0, result


@pytest.mark.slow
@pytest.mark.parametrize("order", list(permutations(FILES))[1::2])
def test_a_dump_and_its_changes_give_one_history_in_any_order(site, order):
    load_all(site.project(ACCOUNTS), order)
    assert site.rows(HISTORY) == EXPECTED
    succeed(site, "rebuild", "--vault")
    assert site.rows(HISTORY) == EXPECTED


@pytest.mark.slow
def test_erasure_reaches_every_layout_also_one_that_was_edited_since(site):
    load_all(site.project(ACCOUNTS.replace("dump]", "first]")))
    site.edit("first]", "dump]")
    site.edit(
        'flag = "text"\nseq = "integer"\nid = "text"', 'flag = "text"\nseq = "integer"\nid.position = 9'
    )
    succeed(site, "migrate", "--yes")
    assert site.rows(HISTORY) == EXPECTED
    succeed(site, "erase", "accounts", "a1", "--yes")
    stored = b"".join(file.read_bytes() for file in (site.folder / ".entrepot" / "raw").rglob("*.parquet"))
    assert b"Ursula" not in stored
    assert b"Ulla" not in stored
    assert b"Cyd" in stored
    succeed(site, "rebuild", "--vault")
    assert site.rows(HISTORY) == EXPECTED[1:]


@pytest.mark.slow
def test_a_layout_with_loaded_files_cannot_be_removed(site):
    load_all(site.project(ACCOUNTS))
    site.project(ACCOUNTS.partition("[sources.accounts.layouts")[0])
    assert "Its layout dump is gone" in site.cli("migrate", "--yes").err
    assert site.project(ACCOUNTS).rows(HISTORY) == EXPECTED


@pytest.mark.slow
def test_a_sources_old_files_can_become_a_layout(site):
    head = '[sources.s]\nkey = "id"\ncolumns = { id = "text", v = "text" }\n'
    old = 'files = "inbox/all_{date}.csv"\ndelivery = "snapshot"\n'
    site.project(head + old).load("all_2026-01-01.csv", "id,v\n1,a\n2,b\n3,c")
    new = 'files = "inbox/new_{date}.json"\ndelivery = "changes"\ndeleted.column = "gone"\n'
    site.project(head + new + "[sources.s.layouts.old]\n" + old)
    succeed(site, "migrate", "--yes")
    site.load("new_2026-01-02.json", '[{"id": "1", "gone": true}]')
    assert site.statuses() == ["loaded", "loaded"]
    assert site.rows("SELECT id, v FROM latest.s ORDER BY 1") == [("2", "b"), ("3", "c")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("old/dump_2026-01-01.dat", "02012020a1Ursula\n99012020a2Bob\n"),
        ("changes_2026-01-01.txt", "I|1|a1|Ursula|2020-01-02\nI|2|a2|Bob|soon\n"),
    ],
)
def test_the_marked_workbook_of_any_layout_can_be_corrected_and_delivered(site, name, content):
    import openpyxl

    site.project(ACCOUNTS).deliver(name, content)
    site.run()
    marked = site.folder / "marked.xlsx"
    site.cli("errors", 1, "--output", marked)
    book = openpyxl.load_workbook(marked)
    (cell,) = [
        c
        for c in book["Delivery"][3]
        if c.value in ("99012020", "soon") and c.fill.fgColor.rgb.endswith("FFC7CE")
    ]
    cell.value = "2020-01-03"
    book.save(marked)
    site.deliver(name, marked.read_bytes())
    site.run()
    assert site.rows(HISTORY) == [("a1", "Ursula", "2020-01-02", 1), ("a2", "Bob", "2020-01-03", 1)]


# Partial updates

CUSTOMERS = """
    [sources.c]
    files = "inbox/c_{date}*"
    delivery = "changes"
    key = "id"
    partial_updates = true
    max_change = false
    missing = ["NULL"]
    columns = { id = "text", name = { required = true }, tier = "integer", address_city = "text" }
"""
ROWS = "SELECT id, name, tier, address_city FROM latest.c ORDER BY 1"
FULL = "id,name,tier,address_city\n1,Ann,1,Metz\n2,Bob,2,Toul\n"


@pytest.mark.parametrize(
    ("name", "content", "setting"),
    [
        (".json", '[{"id": 1, "tier": null}, {"id": 2, "address": {"city": null}}]', "true"),
        (".json", '[{"id": 1, "tier": ""}, {"id": 2, "address": null}]', "true"),
        (
            ".xml",
            '<r><c id="1" tier=""><address zip="5"/></c><c id="2"><address><city/></address></c></r>',
            "true",
        ),
        (".csv", "id,tier,address_city\n1,,Metz\n2,2,\n", "true"),
        (".csv", "id,name,tier,address_city\n1,,NULL,\n2, ,,NULL\n", '"empty"'),
    ],
)
def test_a_field_that_is_left_out_keeps_its_value_and_one_that_is_cleared_loses_it(
    site, name, content, setting
):
    site.project(CUSTOMERS.replace("= true\n", f"= {setting}\n", 1))
    site.deliver("c_2026-01-01.csv", FULL)
    assert site.load(f"c_2026-01-02{name}", content).status == "loaded"
    assert site.rows(ROWS) == [("1", "Ann", None, "Metz"), ("2", "Bob", 2, None)]


@pytest.mark.slow
def test_a_pseudonymised_value_is_kept_or_cleared_like_any_other(site):
    site.project(
        CUSTOMERS.replace('address_city = "text"', "address_city.pseudonymise = true") + "subject = true"
    )
    site.load("c_2026-01-01.csv", FULL)
    before = site.rows(ROWS)
    site.load("c_2026-01-02.json", '[{"id": 1, "tier": 1}, {"id": 2, "address_city": ""}]')
    assert site.rows(ROWS) == [before[0], ("2", "Bob", 2, None)]


@pytest.mark.slow
def test_erasure_empties_what_partial_updates_carried_over_and_a_late_file_brings_nothing_back(site):
    site.project("""
        [sources.people]
        files = "inbox/people.csv"
        delivery = "snapshot"
        key = "id"
        subject = true
        columns.id = "text"

        [sources.orders]
        files = "inbox/o_{date}.jsonl"
        delivery = "changes"
        key = "id"
        partial_updates = true
        columns = { id = "text", buyer.references = "people", street.personal = true, n = "integer" }
    """)
    site.deliver("people.csv", "id\np1\np2")
    site.deliver("o_2026-01-01.jsonl", '{"id": "o1", "buyer": "p1", "street": "Elm", "n": 1}')
    site.load("o_2026-01-03.jsonl", '{"id": "o1", "n": 3}')
    succeed(site, "erase", "people", "p1", "--yes")
    site.load("o_2026-01-02.jsonl", '{"id": "o1", "street": "Oak"}')
    query = "SELECT street, n, CASE WHEN buyer = 'p1' THEN 1 END FROM history.orders ORDER BY inscribed_from"
    assert site.rows(query) == [(None, 1, None), (None, 3, None)]
    succeed(site, "rebuild", "--vault")
    assert site.rows(query) == [(None, 1, None), (None, 3, None)]


@pytest.mark.slow
def test_a_file_that_loaded_before_the_setting_must_be_read_again(site):
    site.project(CUSTOMERS.replace("partial_updates = true", "").replace("{ required = true }", '"text"'))
    site.deliver("c_2026-01-01.csv", FULL)
    site.load("c_2026-01-02.json", '[{"id": 1, "name": "Al", "tier": null}, {"id": 2, "address_city": "Ay"}]')
    site.edit("max_change", "partial_updates = true\nmax_change")
    assert "read before partial_updates" in site.cli("rebuild", "--vault", "--reread").err
    succeed(site, "undo", 2)
    succeed(site, "approve", 2)
    assert site.rows(ROWS) == [("1", "Al", None, "Metz"), ("2", "Bob", 2, "Ay")]


@pytest.mark.slow
def test_partial_deltas_build_on_the_snapshot_of_their_own_part(site):
    site.project("""
        [sources.c]
        files = "inbox/{part}/all_{date}.csv"
        delta_files = "inbox/{part}/new_{date}.csv"
        delivery = "snapshot"
        key = ["part", "id"]
        partial_updates = true
        columns = { part = "text", id = "text", a = "text", b = "text" }
    """)
    site.load("x/new_2026-01-01.csv", "id,a\n1,new")
    site.load("y/all_2026-01-01.csv", "id,a,b\n1,ya,yb")
    site.load("x/all_2026-01-01.csv", "id,a,b\n1,xa,xb")
    assert site.rows("SELECT part, a, b FROM history.c ORDER BY 1") == [("x", "new", "xb"), ("y", "ya", "yb")]
    assert site.load("x/all_2026-01-02.csv", "id,a\n1,xa").status == "rejected"


@pytest.mark.slow
def test_a_layout_has_its_own_time_zone_and_follows_an_edit_of_it(site):
    site.project("""
        [sources.c]
        files = "inbox/c_{date}.csv"
        delivery = "changes"
        key = "id"
        inscribed_at = "at"
        partial_updates = true
        columns = { id = "text", a = "text", b = "text" }
        layouts.old = { files = "inbox/old.json", timezone = "Asia/Tokyo" }
    """)
    site.load("c_2026-01-02.csv", "id,at,a\n1,2026-01-01 12:00,new")
    site.load("old.json", '[{"id": 1, "at": "2026-01-01 18:00", "a": "old", "b": "kept"}]')
    query = "SELECT a, b FROM history.c ORDER BY inscribed_from"
    assert site.rows(query) == [("old", "kept"), ("new", "kept")]
    site.edit("Asia/Tokyo", "Europe/Paris")
    site.run()
    assert site.rows(query) == [("new", None), ("old", "kept")]


SHUFFLED = """
    [sources.s]
    files = "inbox/a_{date}.jsonl"
    delivery = "changes"
    key = "id"
    inscribed_at = "at"
    deleted.column = "gone"
    partial_updates = true
    max_change = false
    allow_renamed = true
    satellites.more = ["z"]
    columns = { id = "integer", x = "integer", y = "integer", z = "integer", gone.optional = true }
    layouts.dump = { files = "inbox/dump_{date}.csv", delivery = "snapshot" }
"""
START, FIELDS = utc("2026-01-01"), "xyz"


def draw_file(draw, day):
    """A file's name, its rank among the others, and its rows."""
    date = (START + timedelta(days=day)).date()
    if draw.random() < 0.25:
        rows = [
            {"id": key, **{f: draw.randrange(3) for f in FIELDS}} for key in range(3) if draw.random() < 0.8
        ]
        return f"dump_{date}.csv", (day, 0), rows
    rows = []
    for key, at in draw.sample([(key, at) for key in range(3) for at in range(5)], draw.randint(1, 5)):
        stated = {f: draw.choice([None, 0, 1, 2]) for f in FIELDS if draw.random() < 0.45}
        rows.append({"id": key, "day": at, **({"gone": True} if draw.random() < 0.12 else stated)})
    return f"a_{date}.jsonl", (day, 1), rows


def write_file(name, rows):
    if name.endswith("csv"):
        return "id,x,y,z\n" + "".join(",".join(map(str, row.values())) + "\n" for row in rows)
    timed = ({**row, "at": (START + timedelta(days=row["day"])).isoformat()} for row in rows)
    return "\n".join(map(json.dumps, timed))


def expect_history(files):
    """Apply every statement in the order of its time, then of its file."""
    versions = []
    for key in range(3):
        statements = []
        for rank, rows in files:
            own = [row for row in rows if row["id"] == key]
            own = own if rank[1] else [{**(own[0] if own else {"gone": True}), "day": rank[0]}]
            statements += [(row["day"], rank, row) for row in own]
        state, by_day = None, {}
        for day, _, row in sorted(statements, key=lambda statement: statement[:2]):
            before = dict(zip(FIELDS, state or [None] * 3, strict=True))
            by_day[day] = state = None if row.get("gone") else tuple(row.get(f, before[f]) for f in FIELDS)
        changes = [
            (d, s) for (d, s), was in zip(by_day.items(), [None, *by_day.values()], strict=False) if s != was
        ]
        ends = [START + timedelta(days=day) for day, _ in changes[1:]] + [None]
        versions += [
            (key, *s, START + timedelta(days=d), end) for (d, s), end in zip(changes, ends, strict=False) if s
        ]
    return versions


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", 3))))
def test_partial_updates_give_the_same_history_in_any_order_and_after_undo(site, seed):
    draw, loaded = random.Random(seed), []
    site.project(SHUFFLED)
    query = "SELECT id, x, y, z, inscribed_from, inscribed_to FROM history.s ORDER BY id, inscribed_from"

    def expected():
        return expect_history({name: (rank, rows) for _, name, rank, rows in loaded}.values())

    sent = {}
    for _ in range(9):
        if loaded and draw.random() < 0.2:
            number = draw.choice(list({name: number for number, name, _, _ in loaded}.values()))
            site.warehouse.undo(number)
            loaded = [file for file in loaded if file[0] != number]
        else:
            name, rank, rows = draw_file(draw, draw.randrange(5))
            if sent.get(name) == rows:
                continue
            sent[name] = rows
            batch = site.load(name, write_file(name, rows))
            if batch.status == "held":
                site.warehouse.approve(batch.batch)
            loaded.append((batch.batch, name, rank, rows))
        assert site.rows(query) == expected()
    succeed(site, "rebuild", "--vault")
    assert site.rows(query) == expected()
    succeed(site, "verify")
