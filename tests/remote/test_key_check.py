"""Rows that a cursor cannot see in a table: those that are gone, and those that it skipped."""

import sqlite3
from datetime import timedelta

import pytest
from kit import utc
from traces import traces

from entrepot.commands import key_check
from entrepot.extract.remote import cursor_tracker
from entrepot.extract.remote.tables import Table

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


class Shop:
    """Four customers, of whom only the last is within the cursor's overlap."""

    def __init__(self, site, database, settings=""):
        self.site, self.execute = site.project(f"{PROJECT}\n{settings}"), database.execute
        self.execute("CREATE TABLE customers (id int PRIMARY KEY, name text, updated_at timestamp NULL)")
        site.now = utc("2026-03-01T12:00")
        for id in (1, 2, 3, 4):
            self.put(id, hour=id)

    def put(self, id, hour, name="a"):
        self.delete(id)
        at = f"2026-03-01 {hour:02}:00:00"
        self.execute(f"INSERT INTO customers (id, name, updated_at) VALUES ({id}, '{name}', '{at}')")

    def delete(self, id):
        self.execute(f"DELETE FROM customers WHERE id = {id}")

    def run(self, hours=1, **options):
        self.site.now += timedelta(hours=hours)
        return self.site.run(**options)

    @property
    def ids(self):
        return [id for (id,) in self.site.rows("SELECT id FROM latest.customers ORDER BY id")]


@pytest.fixture
def selects(monkeypatch):
    """The columns of each read of a table that has no filter."""
    found, read_rows = [], Table.read_rows

    def spy(table, since=None):
        found.extend([] if since else [table.selected])
        return read_rows(table, since)

    monkeypatch.setattr(Table, "read_rows", spy)
    return found


@pytest.fixture
def held(site, sqlite):
    """A shop whose batch 2 is the held finding that customer 2 is gone."""
    shop = Shop(site, sqlite)
    shop.run()
    shop.delete(2)
    (finding,) = shop.run().stopped
    assert (finding.batch, finding.deleted, shop.ids) == (2, 1, [1, 2, 3, 4])
    assert 'absent = "deleted"' in finding.reason and 'absent = "kept"' in finding.reason
    return shop


def test_a_deletion_is_found_in_the_next_run_though_an_insertion_makes_up_the_count(site, shop, selects):
    shop = Shop(site, shop, 'absent = "deleted"')
    shop.run()
    shop.delete(2)
    shop.put(5, hour=5)
    assert (shop.run().exit_code, shop.ids) == (0, [1, 3, 4, 5])
    assert site.value("SELECT inscribed_to FROM history.customers WHERE id = 2") == site.now
    assert shop.run().batches == []
    assert selects == [["id", "name", "updated_at"], ["id", "updated_at"]]


def test_a_key_that_comes_back_with_its_old_time_is_live_again_also_after_a_rebuild(site, sqlite):
    shop = Shop(site, sqlite, 'absent = "deleted"')
    shop.run()
    shop.delete(2)
    assert (shop.run(dry_run=True).batches[0].deleted, shop.ids) == (1, [1, 2, 3, 4])
    shop.run()
    shop.put(2, hour=2)
    shop.run()
    history = """SELECT extract(hour FROM inscribed_from), extract(hour FROM inscribed_to)
        FROM history.customers WHERE id = 2 ORDER BY 1"""
    assert site.rows(history) == [(2, 15), (16, None)]
    site.warehouse.rebuild(vault=True)
    assert site.rows(history) == [(2, 15), (16, None)]
    assert site.cli("verify", "--deep").code == 0


def test_a_held_finding_is_made_once_and_grows_with_the_next_deletion(site, held):
    assert (held.run(hours=24).exit_code, site.statuses()) == (3, ["loaded", "held"])
    held.delete(3)
    held.run()
    assert site.statuses() == ["loaded", "replaced", "held"]
    site.warehouse.approve(3)
    assert (held.run().exit_code, held.ids) == (0, [1, 4])


@pytest.mark.parametrize(("absent", "ids"), [("deleted", [1, 3, 4]), ("kept", [1, 2, 3, 4])])
def test_the_setting_settles_a_held_finding(site, held, absent, ids):
    site.edit('key = "id"', f'key = "id"\nabsent = "{absent}"')
    assert (held.run().exit_code, held.ids) == (0, ids)
    site.edit(absent, "deleted")
    assert (held.run().exit_code, held.ids) == (0, [1, 3, 4])


def test_a_held_finding_goes_away_when_its_key_comes_back(site, held):
    held.put(2, hour=2)
    assert (held.run().exit_code, site.statuses()) == (0, ["loaded", "replaced"])


def test_a_full_read_takes_the_place_of_a_held_finding(held):
    assert (held.run(full=True).exit_code, held.ids) == (0, [1, 3, 4])


@pytest.mark.parametrize("undo", [False, True])
def test_keys_that_a_person_has_spared_are_not_found_again_until_they_have_been_back(site, held, undo):
    site.warehouse.undo(site.warehouse.approve(2).batches[0].batch) if undo else site.warehouse.discard(2)
    assert held.run(hours=24).batches == []
    held.delete(1)
    assert [batch.deleted for batch in held.run().stopped] == [1]
    held.put(2, hour=6)
    held.run()
    held.delete(2)
    assert [batch.deleted for batch in held.run().stopped] == [2]


def test_rows_that_were_undone_or_quarantined_are_not_read_again(site, sqlite):
    shop = Shop(site, sqlite)
    site.edit('name = "text"', 'name = { type = "text", max_length = 3 }')
    shop.put(1, hour=1, name="too long")
    shop.run()
    shop.put(5, hour=5)
    shop.put(6, hour=6)
    site.warehouse.undo(shop.run().batches[0].batch)
    assert (shop.run(hours=24).batches, shop.ids) == ([], [2, 3, 4])


def test_kept_keys_are_never_looked_for_and_outlast_full_reads(site, sqlite, selects):
    shop = Shop(site, sqlite, 'absent = "kept"\nfull_every = "2 days"')
    shop.run()
    shop.delete(2)
    shop.put(1, hour=1, name="b")
    assert (shop.run(hours=24).batches, len(selects)) == ([], 1)
    assert [batch.changed for batch in shop.run(hours=24).batches] == [1]
    assert (shop.run().batches, len(selects)) == ([], 2)
    shop.run(full=True)
    assert (shop.ids, len(selects)) == ([1, 2, 3, 4], 3)


def test_an_emptied_table_is_held_even_where_absent_keys_are_deleted(site, sqlite):
    shop = Shop(site, sqlite, 'absent = "deleted"')
    shop.run()
    shop.execute("DELETE FROM customers")
    assert "would remove 4 of 4 keys" in shop.run().stopped[0].reason


def test_a_query_is_checked_daily_within_its_own_filter(site, sqlite):
    shop = Shop(site, sqlite, 'absent = "deleted"')
    site.edit('table = "customers"', 'query = "SELECT * FROM customers WHERE id > 1"')
    shop.run()
    shop.delete(2)
    assert shop.run(hours=22).batches == []
    shop.run()
    assert shop.ids == [3, 4]


def test_rows_that_change_during_the_check_are_neither_vanished_nor_skipped(site, sqlite, monkeypatch):
    shop = Shop(site, sqlite, 'deleted = { column = "gone" }')
    shop.execute("ALTER TABLE customers ADD gone text")
    shop.run()
    read_keys = key_check._KeyCheck._read_keys

    def amid_writes(*arguments, **options):
        shop.put(5, hour=5)
        shop.execute("UPDATE customers SET gone = 'yes', updated_at = '2026-03-01 05:00:00' WHERE id = 1")
        shop.delete(2)
        read_keys(*arguments, **options)
        shop.put(2, hour=5)

    monkeypatch.setattr(key_check._KeyCheck, "_read_keys", amid_writes)
    report = shop.run(hours=24)
    assert (report.exit_code, [batch.rows for batch in report.batches], shop.ids) == (0, [4], [2, 3, 4, 5])


@pytest.mark.parametrize(
    ("column", "values"),
    [
        (
            '{ type = "text", subject = true, pseudonymise = true, case = "upper" }',
            ["ann@x.example", "bob@x.example"],
        ),
        ('{ type = "text", header = "k", pad = 5 }', ["7", "8"]),
        ('{ type = "decimal(9,3)", decimal_mark = "," }', ["1,500", "2,250"]),
        ('{ type = "date", date_format = "%d/%m/%Y" }', ["01/02/2026", "02/01/2026"]),
        ('{ type = "timestamp", timezone = "Asia/Tokyo" }', ["2026-01-01 10:00:00.5", "2026-01-02 10:00"]),
    ],
)
def test_a_key_of_any_type_is_deleted(site, sqlite, column, values):
    name = "code" if "header" in column else "k"
    site.project(PROJECT).edit('key = "id"', f'key = ["id", "{name}"]\nabsent = "deleted"')
    site.edit('name = "text"', f"{name} = {column}")
    sqlite.execute("CREATE TABLE customers (id int, k text, updated_at text)")
    for id, value in enumerate(values):
        sqlite.execute(f"INSERT INTO customers VALUES ({id}, '{value}', '2026-03-01 0{id}:00:00')")
    site.run()
    sqlite.execute("DELETE FROM customers WHERE id = 0")
    assert [(batch.deleted, batch.errors) for batch in site.run().batches] == [(1, 0)]
    site.warehouse.rebuild(vault=True)
    assert site.rows("SELECT id FROM latest.customers") == [(1,)]
    assert traces(site, ["ann@x", "bob@x"]) == []


def test_an_erased_person_is_not_read_again_and_leaves_a_held_finding(site, sqlite):
    shop = Shop(site, sqlite, "subject = true")
    shop.put(74_918_263, hour=1, name="Zelda")
    shop.put(85_029_374, hour=1, name="Yusuf")
    shop.run()
    shop.delete(74_918_263)
    assert shop.run().exit_code == 3
    for id in (74_918_263, 85_029_374):
        site.warehouse.erase("customers", id)
    assert [shop.run(hours=hours).exit_code for hours in (1, 24)] == [0, 0]
    assert len(site.statuses()) == 2
    assert traces(site, ["Zelda", "Yusuf"], keys=["74918263", "85029374"]) == []


def test_a_key_with_an_erased_persons_stand_in_vanishes_only_with_its_row(site, sqlite):
    shop = Shop(site, sqlite, 'absent = "deleted"')
    site.edit('key = "id"', 'key = ["id", "name"]')
    site.edit('name = "text"', 'name = { type = "text", subject = true, max_length = 5 }')
    for id in (1, 2):
        shop.put(id, hour=id, name="Zelda")
    shop.run()
    site.warehouse.erase("customers", "Zelda")
    assert shop.run(hours=24).batches == []
    shop.delete(1)
    assert (shop.run().exit_code, shop.ids, traces(site, ["Zelda"])) == (0, [2, 3, 4], [])


@pytest.mark.parametrize("timed", [True, False])
def test_people_who_have_expired_are_not_brought_back(site, sqlite, timed):
    shop = Shop(site, sqlite, 'subject = true\nretention = { inactive = "10 days" }')
    site.edit("inscribed_at", "inscribed_at" if timed else "# ")
    shop.run()
    shop.execute("INSERT INTO customers VALUES (5, 'a', '2026-03-09 12:00:00')")
    shop.execute("DELETE FROM customers WHERE id = 4")
    site.edit('key = "id"', 'key = "id"\nabsent = "deleted"')
    shop.run(hours=9 * 24)
    shop.run(hours=3 * 24)
    assert shop.ids == [5]
    assert (shop.run(hours=24).batches, shop.ids) == ([], [5])


@pytest.fixture
def numbered(site, sqlite):
    """A table whose cursor is a number. Gives a function that stores rows as (id, version), and runs."""
    site.project(PROJECT).edit('inscribed_at = "updated_at"', "")
    site.edit('"updated_at"', '"version"')
    sqlite.execute("CREATE TABLE customers (id int PRIMARY KEY, name text, version int)")

    def store(*rows):
        for id, version in rows:
            sqlite.execute(f"REPLACE INTO customers VALUES ({id}, 'v{version}', {version})")
        report = site.run()
        query = "SELECT id, name FROM {}customers ORDER BY id"
        assert (report.exit_code, site.rows(query.format("latest."))) == (0, sqlite.execute(query.format("")))
        return report

    return store


def test_an_absurd_number_hides_no_change(numbered, selects):
    numbered((1, 5001), (2, 5002))
    numbered((9, 99_999_999))
    numbered((1, 5003))
    assert (numbered().batches, len(selects)) == ([], 1)


def test_a_cursor_that_many_absurd_numbers_carried_away_is_made_up_for(numbered):
    numbered((1, 1), (2, 5000), *((100 + n, 99_999_000 + n) for n in range(10)))
    assert [batch.rows for batch in numbered((3, 9000)).batches] == [11]


def test_a_cursor_that_an_earlier_release_let_jump_is_brought_back(site, numbered, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(cursor_tracker, "find_last_sound", lambda numbers, _: len(numbers) - 1)
        earlier.setattr(key_check, "check_keys", lambda *_: None)
        numbered((1, 1), (2, 2), (9, 99_999_999))
    numbered((1, 3))
    numbered((2, 4))


@pytest.mark.sample
@pytest.mark.parametrize(
    ("numbers", "sound"),
    [
        ([1, 99_999_999], 1),
        ([1, 2, 3, 88_888_888, 99_999_999], 3),
        ([8_000_000, 8_000_001, 8_050_000], 8_000_001),
        ([1, 2, 900], 900),
        ([1, 2, *range(500_000, 500_009)], 2),
        ([1, 2, *range(500_000, 500_010)], 500_009),
        ([10**18, 10**18 + 4 * 10**12, 10**18 + 9 * 10**13], 10**18 + 9 * 10**13),
        ([1_700_000_000, 1_700_086_400, 1_700_090_000_000], 1_700_086_400),
    ],
)
def test_a_gap_is_absurd_if_it_dwarfs_those_before_it_and_few_numbers_follow(numbers, sound):
    assert numbers[cursor_tracker.find_last_sound(numbers, 0)] == sound


def test_a_read_that_fails_closes_its_connection_on_its_own_thread(site, sqlite, monkeypatch):
    Shop(site, sqlite)
    closed, connect = [], sqlite3.connect

    class Watched(sqlite3.Connection):
        def close(self):
            super().close()  # refused on another thread
            closed.append(True)

    monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k, factory=Watched))
    monkeypatch.setattr("entrepot.extract.remote.reads.pickle.dump", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        site.run()
    assert closed
