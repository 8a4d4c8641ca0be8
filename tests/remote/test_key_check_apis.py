"""The daily check of keys on APIs and programs, and nested lists that are read by cursor."""

import json
from datetime import timedelta

import pytest
from kit import utc

pytestmark = pytest.mark.slow


class Orders:
    """An API that filters by `since`, and pages by offset."""

    def __init__(self, site, api):
        self.site, self.hidden = site, []
        self.rows = {id: id for id in range(1, 7)}  # each order's day in March
        site.now, api.answer = utc("2026-03-20T12:00"), self.answer
        site.project(f"""
            [sources.orders]
            url = "{api.url}/orders"
            paging = {{ offset = "skip" }}
            cursor = {{ column = "at", parameter = "since" }}
            delivery = "changes"
            absent = "deleted"
            key = "id"
            columns.id = "integer" """)

    def answer(self, request):
        skip, since = int(request.query.get("skip", 0)), request.query.get("since", "")
        rows = [{"id": id, "at": f"2026-03-{day:02}T10:00:00Z"} for id, day in self.rows.items()]
        page = [row for row in rows if row["at"] >= since][skip : skip + 4]
        if self.hidden and not since and not skip:  # as if it had moved to another page
            page = [{**row, "id": None} if row["id"] == self.hidden[0] else row for row in page]
            self.hidden.pop(0)
        return page

    def run(self, hours=24):
        self.site.now += timedelta(hours=hours)
        return self.site.run()

    @property
    def ids(self):
        return [id for (id,) in self.site.rows("SELECT id FROM latest.orders ORDER BY id")]


@pytest.fixture
def orders(site, api):
    return Orders(site, api)


def test_an_api_is_checked_daily_for_vanished_and_skipped_keys(api, orders):
    orders.run()
    del orders.rows[2]
    orders.rows[7] = 4
    api.requests.clear()
    assert orders.run(hours=1).batches == []
    assert all("since" in request.query for request in api.requests)
    assert (orders.run().exit_code, orders.ids) == (0, [1, 3, 4, 5, 6, 7])


def test_a_key_that_paging_skips_is_not_deleted_and_if_skipped_twice_not_for_good(orders):
    orders.run()
    orders.hidden = [2]
    assert orders.run().batches == []
    orders.hidden = [2, 2]
    orders.run()
    assert 2 not in orders.ids
    orders.run()
    assert 2 in orders.ids


def test_an_empty_answer_deletes_nothing_and_is_forgotten_when_the_api_recovers(orders):
    orders.run()
    rows, orders.rows = orders.rows, {}
    assert "would remove 6 of 6" in orders.run().stopped[0].reason
    orders.rows = rows
    assert (orders.run().exit_code, len(orders.ids)) == (0, 6)


def test_a_held_finding_goes_away_as_soon_as_its_key_is_read_again(site, orders):
    site.edit('absent = "deleted"', "")
    orders.run()
    del orders.rows[2]
    assert orders.run().exit_code == 3
    orders.rows[2] = 9
    assert orders.run(hours=1).exit_code == 0


def test_rows_before_a_start_that_has_moved_are_judged_too(site, orders, monkeypatch):
    site.edit('"since" }', '"since", start = "${START}" }')
    monkeypatch.setenv("START", "2026-03-02")
    orders.run()
    monkeypatch.setenv("START", "2026-03-05")
    del orders.rows[3]
    orders.run()
    assert orders.ids == [2, 4, 5, 6]


def test_a_check_that_fails_says_so_and_the_new_rows_load(site, api, orders):
    orders.run()
    orders.rows[7] = 7
    api.answer = lambda request: orders.answer(request) if "since" in request.query else (400, {}, {})
    site.now += timedelta(days=1)
    assert "Its keys could not be checked" in site.warehouse.run().failures["orders"]
    assert 7 in orders.ids and not list((site.folder / ".entrepot/incoming").iterdir())


def test_an_api_that_gives_a_few_rows_at_a_time_is_read_to_its_end_and_across_a_gap(site, api, orders):
    site.edit('paging = { offset = "skip" }', "")
    site.edit('"at", parameter = "since"', '"id", parameter = "since", overlap = 0')
    ids = [1, 2, 3, 4, *range(900_000, 900_012)]
    api.answer = lambda request: [{"id": id} for id in ids if id > int(request.query.get("since", 0))][:4]
    for _ in range(2):
        orders.run(hours=1)
    assert orders.ids == ids
    ids[2:3], ids[8:9] = [3, 5], []
    ids.sort()
    assert (orders.run().exit_code, orders.ids) == (0, ids)


def test_a_function_is_checked_without_its_state_which_stays_as_it_was(site):
    (site.folder / "source.py").write_text(
        "import json, pathlib\n"
        "def rows(state):\n"
        "    ids = json.loads(pathlib.Path(__file__).with_name('ids.json').read_text())\n"
        "    for id in [id for id in ids if id > state.get('last', 0)][:3]:\n"
        "        yield {'id': id}\n"
        "        state['last'] = id\n"
    )
    site.project("""
        [sources.orders]
        python = "source.py:rows"
        delivery = "changes"
        absent = "deleted"
        key = "id"
        columns.id = "integer" """)
    site.now = utc("2026-03-20T12:00")

    def run(ids, hours):
        (site.folder / "ids.json").write_text(json.dumps(ids))
        site.now += timedelta(hours=hours)
        batches = site.run().batches
        return len(batches), [id for (id,) in site.rows("SELECT id FROM latest.orders ORDER BY id")]

    for _ in range(2):
        run([1, 2, 3, 4, 6, 7], hours=1)
    assert run([1, 3, 4, 5, 6, 7], hours=24) == (2, [1, 3, 4, 5, 6, 7])
    assert run([1, 3, 4, 5, 6, 7, 8], hours=1) == (1, [1, 3, 4, 5, 6, 7, 8])


@pytest.mark.parametrize("origin", ["api", "python"])
def test_lines_go_with_their_orders_list_and_with_their_order(site, api, origin):
    file = site.folder / "orders.json"
    (site.folder / "source.py").write_text(
        "import json, pathlib\n"
        "def orders(state):\n"
        "    found = json.loads(pathlib.Path(__file__).with_name('orders.json').read_text())\n"
        "    yield {'orders': [order for order in found if order['at'] > state.get('at', '')]}\n"
        "    state['at'] = max([state.get('at', ''), *(order['at'] for order in found)])\n"
    )
    api.answer = lambda request: {
        "orders": [o for o in json.loads(file.read_text()) if o["at"] >= request.query.get("since", "")]
    }
    origins = {
        "api": f'url = "{api.url}"\ncursor = {{ column = "orders_at", parameter = "since" }}',
        "python": 'python = "source.py:orders"',
    }
    site.project(f"""
        [sources.lines]
        {origins[origin]}
        records = "orders.lines"
        delivery = "changes"
        inscribed_at = "orders_at"
        absent = "deleted"
        key = ["order_id", "line"]
        columns = {{ order_id = "integer", line = "integer" }}""")
    site.now, orders = utc("2026-03-20T12:00"), {}

    def run(day, changes, hours=1):
        for id, lines in changes.items():
            orders[id] = {"order_id": id, "at": f"2026-03-{day}Z", "lines": [{"line": n} for n in lines]}
        file.write_text(json.dumps(list(orders.values())))
        site.now += timedelta(hours=hours)
        assert site.run().exit_code == 0
        return [
            10 * id + line for id, line in site.rows("SELECT order_id, line FROM latest.lines ORDER BY 1, 2")
        ]

    run("01T10:00", {1: [1, 2], 2: [1, 2], 3: [1, 2], 4: [1, 2, 3, 4]})
    assert run("02T10:00", {1: [2]}) == [12, 21, 22, 31, 32, 41, 42, 43, 44]
    assert run("03T10:00", {2: []}) == [12, 31, 32, 41, 42, 43, 44]
    assert run("04T10:00", {1: []}) == [31, 32, 41, 42, 43, 44]
    assert run("05T10:00", {2: [3]}) == [23, 31, 32, 41, 42, 43, 44]
    del orders[3]
    assert run("", {}, hours=24) == [23, 41, 42, 43, 44]
    assert site.cli("verify", "--deep").code == 0
