"""A restore gives the warehouse that was lost, from a backup and what survived outside it."""

import shutil
import subprocess
import tarfile
from itertools import count
from pathlib import Path

import pytest
from kit import Site, is_sound, utc
from traces import places, traces

from entrepot.privacy.written_files import WrittenFiles
from entrepot.recovery.log import RecoveryLog

pytestmark = pytest.mark.slow

PROJECT = """
[sources.customers]
files = "inbox/customers_{date}.csv"
delivery = "changes"
key = "id"
subject = true
on_error = "quarantine"
max_errors = "100%"
columns = { id = "text", city = { type = "text", personal = true }, visits = "integer" }
[dimensions.customer]
from = "customers"
track = ["city"]
"""
FEED = """
def rows(state):
    state["last"] = state.get("last", 0) + 1
    yield {"id": state["last"]}
"""
MEMBERS = "SELECT customer_sk, id, city, valid_from FROM mart.dim_customer WHERE member = 'known'"
TABLES = ["audit.batches", "audit.loads", "audit.errors", "vault.sat_customers", "mart.dim_customer"]


def load(site, day, *rows):
    return site.load(f"customers_{day}.csv", "\n".join(["id,city,visits", *rows]))


def contents(site):
    return {table: sorted(site.rows(f"SELECT * FROM {table}"), key=repr) for table in TABLES}


def go_on(site):
    """Batches 2 to 6: new members out of key order, a bad row, a late file, and each kind of decision."""
    load(site, "2026-10-05", "customer-nine,Toul,1", "customer-one,Nancy,2")
    load(site, "2026-10-06", "customer-two,Thann,1", "customer-bad,Vittel,many")
    site.warehouse.undo(load(site, "2026-10-03", "customer-six,Dole,1").batch)
    site.warehouse.discard(load(site, "2099-01-01", "customer-seven,Pau,1").batch)
    site.warehouse.approve(load(site, "2099-01-02", "customer-eight,Sens,1").batch)
    assert site.statuses() == ["loaded", "loaded", "loaded", "undone", "discarded", "loaded"]


@pytest.fixture
def shop(site, tmp_path):
    load(site.project(PROJECT), "2026-10-01", "customer-one,Metz,1")
    site.backup = site.warehouse.backup(tmp_path / "monday.backup")
    return site


def restores(site):
    columns = "restore, backup_made_at IS NULL, went_back, last_load, batches_recovered, is_exact"
    return site.rows(f"SELECT {columns} FROM audit.restores ORDER BY 1")


@pytest.mark.parametrize("how", ["backup", "by hand", "encrypted"])
def test_all_that_came_after_the_backup_is_back_as_it_was(shop, how, monkeypatch):
    file = shop.folder / "warehouse.duckdb"
    if how == "encrypted":
        monkeypatch.setenv("KEY", "0123456789abcdef" * 2)
        shop.edit("[sources.customers]", '[privacy]\nencryption_key = "${KEY}"\n[sources.customers]')
    older = file.read_bytes()
    go_on(shop)
    lost = contents(shop)
    is_readable = ".entrepot/recovery" in {place[:18] for place in places(traces(shop, ["customer-nine"]))}
    assert is_readable and any(b"customers_" in f.read_bytes() for f in shop.folder.rglob("*.log")) != (
        how == "encrypted"
    )
    file.unlink()
    if how == "by hand":
        file.write_bytes(older)
        assert "older copy" in shop.warehouse.status().problems[0]
        assert "Recovered 5 later batches." in shop.run(dry_run=True).alterations
    else:
        assert "Recovered 5 later batches." in shop.warehouse.restore(shop.backup).alterations
    assert shop.run().batches == []
    assert contents(shop) == lost and is_sound(shop)
    assert restores(shop) == [(1, how == "by hand", False, 1, 5, True)]
    assert load(shop, "2026-10-07", "customer-ten,Gap,1").batch == 7
    assert shop.value("SELECT customer_sk FROM mart.dim_customer WHERE id = 'customer-ten'") == 7


def test_a_dump_of_postgresql_that_is_put_back_is_brought_forward(tmp_path, postgres):
    site = Site(tmp_path, f'warehouse = "{postgres.url}"\n').project(PROJECT)
    load(site, "2026-10-01", "customer-one,Metz,1")
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    dump = subprocess.run([tools / "pg_dump", postgres.url], check=True, capture_output=True).stdout
    go_on(site)
    lost = contents(site)
    postgres.execute("DROP SCHEMA audit, vault, latest, history, mart CASCADE")
    subprocess.run([tools / "psql", "-Xq", postgres.url], input=dump, check=True, capture_output=True)
    site.run()
    assert contents(site) == lost and restores(site) == [(1, True, False, 1, 5, True)]


def test_going_back_gives_no_number_twice_and_takes_no_withdrawn_file_again(shop):
    before = shop.rows(MEMBERS)
    go_on(shop)
    seen = {key: member for key, member, *_ in shop.rows(MEMBERS)}
    assert shop.cli("restore", shop.backup, "--yes", "--go-back").code == 0
    assert (shop.rows(MEMBERS), shop.statuses()) == (before, ["loaded", "undone", "discarded"])
    shop.run()
    assert shop.rows("SELECT batch, status FROM audit.batches WHERE batch > 5 ORDER BY 1") == [
        *((7, "loaded"), (8, "loaded"), (9, "held"))
    ]
    assert shop.rows('SELECT "load" FROM audit.loads ORDER BY 1') == [(1,), (7,), (8,)]
    assert all(seen.get(key, member) == member for key, member, *_ in shop.rows(MEMBERS))

    after = contents(shop)
    shop.warehouse.restore(shop.backup, overwrite=True)
    assert contents(shop) == after
    assert restores(shop) == [(1, False, True, 1, 0, False), (2, False, False, 1, 5, True)]


def test_an_erasure_reaches_the_log_and_leaves_the_others_their_keys(shop):
    go_on(shop)
    gone = ["customer-nine", "customer-bad", "customer-one"]
    shop.warehouse.erase("customers", *gone)
    assert traces(shop, ["Toul", "Nancy"], gone) == []
    members = sorted(shop.rows(MEMBERS))
    (shop.folder / "warehouse.duckdb").unlink(missing_ok=True)
    assert "has a backup of one" in shop.cli("run").err or shop.preamble
    shop.warehouse.restore(shop.backup, overwrite=True)
    assert sorted(shop.rows(MEMBERS)) == members and is_sound(shop)
    assert traces(shop, ["Toul", "Nancy"], gone) == []


def test_an_erasure_reaches_the_log_of_a_warehouse_that_the_project_had_before(shop):
    go_on(shop)
    (shop.folder / "warehouse.duckdb").unlink()
    files = WrittenFiles(shop.warehouse.workspace)
    for record in files.read():  # as if it had never taken a backup
        files.remove(record)
    assert "project has had another" in shop.cli("run").err
    shop.warehouse.erase("customers", "customer-nine")
    assert traces(shop, ["Toul"], ["customer-nine"]) == []


def test_without_a_raw_copy_the_rest_is_loaded_again_and_decisions_hold(shop):
    go_on(shop)
    shop.warehouse.undo(1)
    history, members = sorted(shop.rows("SELECT * FROM history.customers")), shop.rows(MEMBERS)
    next((shop.folder / ".entrepot/raw/customers").glob("000003-*")).unlink()
    said = " ".join(shop.warehouse.restore(shop.backup, overwrite=True).alterations)
    assert "no raw copy of batch 3" in said and "batch 2, batch 6 went through the gates" in said
    assert [batch.batch for batch in shop.run().batches] == [7]
    assert sorted(shop.rows("SELECT * FROM history.customers")) == history
    assert {row[1] for row in set(members) - set(shop.rows(MEMBERS))} == {"customer-two"}
    assert restores(shop) == [(1, False, False, 1, 4, False)] and is_sound(shop)


@pytest.mark.parametrize("commits", [1, 2, 3])
def test_no_number_is_given_twice_though_the_last_commit_never_reached_the_log(shop, monkeypatch, commits):
    def append(log, *record, plain=RecoveryLog.append, turns=count(1)):  # noqa: B008
        if next(turns) == commits:
            raise KeyboardInterrupt
        plain(log, *record)

    def read_numbers():
        queries = ["batch, delivery FROM audit.batches", '"load", loaded_at FROM audit.loads']
        return [dict(shop.rows(f"SELECT {q}")) for q in [*queries, "customer_sk, id FROM mart.dim_customer"]]

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RecoveryLog, "append", append)
        load(shop, "2026-10-05", "customer-two,Toul,1")
    seen = read_numbers()
    (shop.folder / "warehouse.duckdb").unlink()
    shop.warehouse.restore(shop.backup, go_back=True)
    load(shop, "2026-10-02", "customer-six,Dole,1")
    for before, after in zip(seen, read_numbers(), strict=True):
        assert all(before.get(number, meaning) == meaning for number, meaning in after.items())


def test_a_cursor_goes_on_from_where_the_lost_warehouse_was(site, tmp_path):
    (site.folder / "feed.py").write_text(FEED)
    site.project(
        '[sources.n]\npython = "feed.py:rows"\ndelivery = "changes"\nabsent = "kept"\n'
        'key = "id"\ncolumns.id = "integer"'
    ).run()
    backup = site.warehouse.backup(tmp_path)
    site.run()
    site.warehouse.restore(backup, overwrite=True)
    assert [(batch.batch, batch.new) for batch in site.run().batches] == [(3, 1)]
    assert site.rows("SELECT id FROM latest.n ORDER BY 1") == [(1,), (2,), (3,)]


def test_a_dimension_and_a_source_that_are_newer_than_the_backup_come_back(shop):
    shop.edit("[dimensions.customer]", PROJECT.replace("customer", "guest") + "[dimensions.customer]")
    for day, guest in ((1, "Z"), (2, "A")):
        shop.load(f"guests_2026-10-0{day}.csv", f"id,city,visits\n{guest},Metz,1\n")
    shop.warehouse.restore(shop.backup, overwrite=True)
    guests = shop.rows("SELECT guest_sk, id FROM mart.dim_guest WHERE guest_sk > 0 ORDER BY 1")
    assert guests == [(1, "Z"), (2, "A")] and is_sound(shop)


def test_a_damaged_log_stops_the_restore_until_it_is_moved_away_and_the_raw_batches_then_suffice(shop):
    load(shop, "2026-10-05", "customer-nine,Toul,1")
    history = sorted(shop.rows("SELECT * FROM history.customers"))
    (log,) = shop.folder.glob(".entrepot/recovery/*/latest.log")
    log.write_bytes(log.read_bytes().replace(b'"loads"', b"loads"))
    (shop.folder / "warehouse.duckdb").unlink()
    shutil.rmtree(shop.folder / "inbox")
    refused = shop.cli("restore", shop.backup)
    assert (refused.code, "recovery log" in refused.err) == (1, True)
    log.unlink()
    shop.run()
    assert sorted(shop.rows("SELECT * FROM history.customers")) == history
    assert shop.value("SELECT customer_sk FROM mart.dim_customer WHERE id = 'customer-nine'") > 1000


def test_with_nothing_but_the_backup_the_numbers_that_may_have_been_given_are_skipped(shop):
    load(shop, "2026-10-05", "customer-two,Toul,1")
    shutil.rmtree(shop.folder / ".entrepot")
    (shop.folder / "warehouse.duckdb").unlink()
    assert "no recovery log" in " ".join(shop.warehouse.restore(shop.backup).alterations)
    assert [batch.batch for batch in shop.run().batches] == [2001]
    assert sorted(row[:2] for row in shop.rows(MEMBERS)) == [(1, "customer-one"), (2001, "customer-two")]


def test_a_backup_of_format_2_is_brought_forward(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site = Site(tmp_path)
    site.now = utc("2026-10-20")
    site.warehouse.discard(11)
    site.load(
        "sales_2026-10-07.csv", "sale_id,sold_at,customer_id,sku,quantity,amount\n99,2026-10-07,C9,0010,1,5"
    )
    tables = ["audit.batches", "audit.loads", "history.sales", "mart.dim_customer", "mart.fact_sales"]
    lost = [sorted(site.rows(f"SELECT * FROM {table}"), key=repr) for table in tables]
    (tmp_path / "warehouse.duckdb").unlink()
    site.warehouse.restore(tmp_path / "shop.backup")
    assert [sorted(site.rows(f"SELECT * FROM {table}"), key=repr) for table in tables] == lost


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("personal = true", "pseudonymise = true"),
        (', visits = "integer"', ""),
        ('"integer"', '"float"'),
    ],
)
def test_an_edit_that_was_confirmed_since_the_backup_is_made_again(shop, old, new):
    load(shop, "2026-10-02", "customer-two,Thann,1")
    shop.edit(old, new)
    assert "edited since the backup" in shop.cli("restore", shop.backup, "--yes").err
    assert shop.cli("migrate", "--yes").code == 0
    load(shop, "2026-10-03", "customer-one,Nancy,2", "customer-six,Dole,1")
    before = contents(shop)
    assert "edited since the backup" in shop.cli("restore", shop.backup, "--yes", "--go-back").err
    (shop.folder / "warehouse.duckdb").unlink()
    restored = shop.cli("restore", shop.backup)
    assert restored.code == 0, restored.err
    assert contents(shop) == before and is_sound(shop) and restores(shop)[-1][-1]
    assert bool(traces(shop, ["Metz"])) == ("pseudonymise" not in new)


def test_a_version_that_came_during_a_restriction_keeps_its_surrogate_key(site, tmp_path):
    site.project("""
        [sources.people]
        files = "inbox/people_{date}.csv"
        delivery = "snapshot"
        key = "id"
        subject = true
        columns = { id = "integer", city = "text" }

        [dimensions.person]
        from = "people"
        track = ["city"]
    """)
    site.load("people_2026-01-01.csv", "id,city\n1,Pau\n2,Pau\n3,Pau\n")
    backup = site.warehouse.backup(tmp_path / "kept.backup")
    site.warehouse.restrict("people", "2")
    site.load("people_2026-01-02.csv", "id,city\n1,Pau\n2,Dax\n3,Pau\n")
    site.warehouse.restrict("people", "2", lift=True)
    versions = "SELECT city, person_sk FROM mart.dim_person WHERE id = 2 ORDER BY valid_from"
    before = site.rows(versions)
    site.warehouse.restore(backup, overwrite=True)
    assert (len(before), site.rows(versions)) == (2, before)
