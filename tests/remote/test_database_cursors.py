from datetime import timedelta

import pytest
from kit import utc
from traces import traces

pytestmark = pytest.mark.slow

PROJECT = """
    [sources.customers]
    database = "${SHOP_DB}"
    table = "customers"
    cursor = { column = "updated_at" }
    delivery = "changes"
    inscribed_at = "updated_at"
    key = "id"
    columns = { id = "integer", name = "text" }"""
NOON = utc("2026-03-01T12:00")


class Shop:
    def __init__(self, site, database, time="timestamp"):
        self.site, self.execute = site.project(PROJECT), database.execute
        self.execute(f"CREATE TABLE customers (id int PRIMARY KEY, name text, updated_at {time} NULL)")
        site.now = NOON

    def put(self, id, name, at):
        at = "NULL" if at is None else f"'{at}'" if "-" in at else f"'2026-03-01 {at}'"
        self.execute(f"DELETE FROM customers WHERE id = {id}")
        self.execute(f"INSERT INTO customers (id, name, updated_at) VALUES ({id}, '{name}', {at})")

    def run(self, **options):
        """An hour after the last."""
        self.site.now += timedelta(hours=1)
        return self.site.run(**options)

    def latest(self):
        return dict(self.site.rows("SELECT id, name FROM latest.customers"))

    def history(self, id):
        rows = self.site.rows(
            f"SELECT name, inscribed_from FROM history.customers WHERE id = {id} ORDER BY 2"
        )
        return [f"{name} {at:%H:%M}" for name, at in rows]


@pytest.fixture
def customers(site, sqlite):
    return Shop(site, sqlite)


def test_ties_and_late_commits_are_loaded_once_and_old_rows_are_not_read_again(site, shop):
    customers = Shop(site, shop)
    customers.put(1, "old", "09:00:00")
    customers.put(2, "read", "10:00:05")
    assert [len(customers.run().batches) for _ in range(2)] == [1, 0]
    customers.put(3, "tie", "10:00:05")
    customers.put(4, "late", "10:00:00")
    (batch,) = customers.run().batches
    assert (batch.rows, batch.new, batch.changed) == (3, 2, 0)
    assert customers.run().batches == []
    assert site.value("SELECT count(*) FROM history.customers") == 4


def test_an_id_is_a_cursor_too_with_an_overlap_of_its_own(site, shop):
    customers = Shop(site, shop)
    site.edit('column = "updated_at"', 'column = "id"')
    for id in (999, *range(9_991, 10_001)):
        customers.put(id, "first", "10:00:00")
    customers.run()
    for id in (9_500, 100_000):
        customers.put(id, "second", "08:00:00")
    assert customers.run().batches[0].rows == 12
    assert sorted(customers.latest()) == [999, 9_500, *range(9_991, 10_001), 100_000]


@pytest.mark.parametrize(
    ("server", "time"),
    [("postgres", "timestamptz"), ("postgres", "date"), ("postgres", "text"), ("mariadb", "datetime(6)")],
)
def test_any_type_that_holds_a_time_can_be_followed(site, request, monkeypatch, server, time):
    database = request.getfixturevalue(server)
    monkeypatch.setenv("SHOP_DB", database.url)
    customers = Shop(site, database, time)
    customers.put(1, "old", "2026-01-01")
    customers.put(2, "read", "2026-02-02")
    customers.run()
    customers.put(3, "tie", "2026-02-02")
    assert customers.run().batches[0].rows == 2


@pytest.mark.sample
def test_times_kept_as_text_are_followed_as_instants(customers):
    customers.put(1, "a", "2026-03-01T10:00:00Z")
    customers.run()
    customers.put(2, "b", "2026-02-28 23:30:00-11:00")
    customers.run()
    assert customers.latest() == {1: "a", 2: "b"}


def test_a_row_whose_cursor_is_null_is_listed_once_and_waits_for_its_correction(site, shop):
    customers = Shop(site, shop)
    customers.put(1, "a", "10:00:00")
    customers.run()
    customers.put(2, "b", None)
    assert [customers.run().exit_code for _ in range(2)] == [3, 3]
    assert (len(site.statuses()), site.warehouse.errors(2)["column"].to_pylist()) == (2, ["updated_at"])
    customers.put(2, "b", "11:00:00")
    assert (customers.run().exit_code, customers.latest()) == (0, {1: "a", 2: "b"})


def test_a_row_whose_cursor_is_null_loads_where_that_is_not_its_time(site, customers):
    site.edit('inscribed_at = "updated_at"', "")
    customers.put(1, "a", "10:00:00")
    customers.run()
    customers.put(2, "b", None)
    assert (customers.run().exit_code, customers.latest()) == (0, {1: "a", 2: "b"})


def test_one_row_from_the_future_hides_neither_other_rows_nor_its_own_changes(site, customers):
    customers.put(1, "a", "10:00:00")
    customers.put(2, "absurd", "9999-12-31 00:00:00")
    assert "updated_at lies in the future in 1 row" in site.cli("run").err
    customers.put(3, "c", "10:30:00")
    customers.put(2, "mended", "10:40:00")
    assert site.cli("run").code == 0
    assert customers.latest() == {1: "a", 2: "mended", 3: "c"}


def test_a_change_that_left_its_time_alone_is_stated_when_it_was_read(customers):
    customers.put(1, "a", "10:00:00")
    customers.run()
    customers.put(1, "b", "10:00:00")
    customers.run()
    assert customers.history(1) == ["a 10:00", "b 14:00"]
    customers.put(2, "other", "10:01:00")
    assert customers.run().batches[0].changed == 0
    assert customers.history(1) == ["a 10:00", "b 14:00"]


def test_reading_a_row_again_does_not_cost_its_next_change_its_own_time(customers):
    for id, name, at in [(1, "a", "10:00:00"), (2, "other", "10:01:00"), (1, "b", "10:02:00")]:
        customers.put(id, name, at)
        customers.run()
    assert customers.history(1) == ["a 10:00", "b 10:02"]


def test_a_full_read_finds_deletions_and_a_late_commit_still_wins_over_it(site, customers):
    for id in (1, 2, 3):
        customers.put(id, "a", "10:00:00")
    customers.run()
    assert site.warehouse.status().sources[0].deletions_checked == site.now  # by the first read
    customers.execute("DELETE FROM customers WHERE id = 3")
    customers.put(2, "b", "10:01:00")
    assert [batch.kind for batch in customers.run(full=True).batches] == ["changes", "snapshot"]
    assert site.warehouse.status().sources[0].deletions_checked == site.now
    assert (customers.latest(), customers.history(2)) == ({1: "a", 2: "b"}, ["a 10:00", "b 10:01"])
    assert customers.run().batches == []

    customers.put(1, "late", "10:02:00")
    customers.put(4, "late", "10:02:00")
    customers.run()
    assert customers.latest() == {1: "late", 2: "b", 4: "late"}
    before = [customers.history(id) for id in (1, 2, 4)]
    assert before == [["a 10:00", "late 16:00"], ["a 10:00", "b 10:01"], ["late 16:00"]]
    site.warehouse.rebuild(vault=True)
    assert [customers.history(id) for id in (1, 2, 4)] == before


def test_a_declared_period_takes_a_snapshot_when_it_is_due(site, customers):
    site.edit('key = "id"', 'key = "id"\nfull_every = "2 hours"')
    customers.put(1, "a", "10:00:00")
    kinds = [[batch.kind for batch in customers.run().batches] for _ in range(5)]
    assert kinds == [["changes"], [], ["snapshot"], [], ["snapshot"]]


def test_a_full_read_does_not_revive_rows_that_are_marked_as_deleted(site, customers):
    site.edit('key = "id"', 'key = "id"\ndeleted = { column = "gone" }')
    customers.execute("ALTER TABLE customers ADD gone text")
    for id in (1, 2, 3):
        customers.put(id, "a", "10:00:00")
    customers.run()
    customers.execute("UPDATE customers SET gone = 'yes' WHERE id = 2")
    customers.run()
    assert sorted(customers.latest()) == [1, 3]
    customers.run(full=True)
    assert sorted(customers.latest()) == [1, 3]


@pytest.mark.parametrize("full", [False, True])
def test_a_batch_approved_late_does_not_override_what_was_read_since(site, customers, full):
    site.edit('key = "id"', 'key = "id"\ndeleted = { column = "gone" }')
    customers.execute("ALTER TABLE customers ADD gone text")
    for id in range(1, 11):
        customers.put(id, "a", "10:00:00" if id < 4 else "08:00:00")
    customers.run()
    if full:
        customers.execute("DELETE FROM customers WHERE id > 3")
    else:
        customers.execute("UPDATE customers SET name = 'held' WHERE id < 4")
        customers.execute(
            "UPDATE customers SET gone = 'yes', updated_at = '2026-03-01 10:00:00' WHERE id > 3"
        )
    held = customers.run(full=full).batches[-1]
    assert held.status == "held"
    customers.execute("DELETE FROM customers WHERE id > 3")
    customers.put(1, "newer", "10:01:00")
    customers.put(2, "a", "10:00:00")
    customers.put(11, "late", "10:01:00")
    assert customers.run().batches[-1].status == "loaded"
    site.warehouse.approve(held.batch)
    table = dict(customers.execute("SELECT id, name FROM customers"))
    assert customers.latest() == table
    site.warehouse.rebuild(vault=True)
    assert customers.latest() == table


def test_a_newly_declared_column_is_read_for_the_old_rows_too(site, customers):
    customers.execute("ALTER TABLE customers ADD city text DEFAULT 'Pau'")
    customers.put(1, "a", "08:00:00")
    customers.put(2, "b", "10:00:00")
    customers.run()
    site.edit('name = "text"', 'name = "text", city = "text"')
    customers.run()
    assert site.rows("SELECT city FROM latest.customers") == [("Pau",), ("Pau",)]


def test_a_dry_run_does_not_move_the_cursor(customers):
    customers.put(1, "a", "08:00:00")
    customers.run()
    customers.put(2, "b", "09:00:00")
    customers.put(3, "c", "10:00:00")
    assert customers.run(dry_run=True).batches[0].new == 2
    assert customers.run().batches[0].new == 2


def test_quarantined_rows_that_pass_a_new_definition_do_not_override_newer_reads(site, customers):
    site.edit('name = "text"', 'name = { type = "text", max_length = 3 }')
    for id, name in [(1, "a"), (2, "too long"), (3, "too long")]:
        customers.put(id, name, "10:00:00" if id < 3 else "08:00:00")
    customers.run()
    for id in (1, 2):
        customers.put(id, "new", "09:59:00")
    customers.run()
    site.edit("max_length = 3", "max_length = 30")
    assert customers.run().exit_code == 0
    assert customers.latest() == {1: "new", 2: "new", 3: "too long"}
    assert customers.history(1) == ["a 10:00", "new 14:00"]


def test_a_table_of_versions_gives_each_its_own_time(site, sqlite):
    site.project(PROJECT)
    sqlite.execute("CREATE TABLE customers (id int, name text, updated_at text)")
    for name, minute in [("a", 0), ("c", 2), ("b", 1)]:
        sqlite.execute(f"INSERT INTO customers VALUES (1, '{name}', '2026-03-01 10:0{minute}:00')")
        site.run()
    history = site.rows("SELECT name, inscribed_from FROM history.customers ORDER BY 2")
    assert [(name, at.minute) for name, at in history] == [("a", 0), ("b", 1), ("c", 2)]


def test_a_variable_that_names_another_database_starts_the_cursor_over(customers, sqlite, monkeypatch):
    customers.put(1, "trial", "10:00:00")
    customers.run()
    customers.put(2, "real", "08:00:00")
    monkeypatch.setenv("SHOP_DB", f"sqlite:///{sqlite.path.rename(sqlite.path.with_name('real.db'))}")
    customers.run()
    assert customers.latest() == {1: "trial", 2: "real"}


def test_a_full_read_brings_back_a_cursor_that_is_past_every_row(site, customers):
    site.edit('column = "updated_at"', 'column = "id"')
    for id in (1, 999_999):
        customers.put(id, "first", "10:00:00")
    customers.run()
    customers.execute("DELETE FROM customers WHERE id > 1")
    customers.run(full=True)
    customers.put(2, "second", "11:00:00")
    customers.run()
    assert customers.latest() == {1: "first", 2: "second"}


def test_a_cursor_on_peoples_keys_keeps_none_of_them(site, customers):
    site.edit('{ column = "updated_at" }', '{ column = "id", overlap = 0 }\nsubject = true')
    customers.put(74_918_263, "Zelda", "09:00:00")
    customers.run()
    site.warehouse.erase("customers", 74_918_263)
    assert traces(site, ["74918263", "Zelda"]) == []
    assert customers.run().batches == []
    customers.put(74_918_264, "Ann", "10:00:00")
    customers.put(74_918_377, "Bob", "10:00:00")
    customers.run()
    assert customers.latest() == {74_918_264: "Ann", 74_918_377: "Bob"}
    assert traces(site, ["74918263", "Zelda"]) == []
