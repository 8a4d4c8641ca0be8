"""The project file changes, and the warehouse follows with no new extraction."""

import shutil
from datetime import date

import duckdb
import pytest
from kit import utc

import entrepot
from entrepot.errors import ProjectError

pytestmark = pytest.mark.slow

PROJECT = """
[sources.people]
files = "inbox/people_{date}.csv"
delivery = "snapshot"
key = "id"

[sources.people.columns]
id = "text"
city = "text"
"""
HISTORY = "SELECT * FROM history.people ORDER BY id, inscribed_from"


@pytest.fixture
def loaded(site):
    site.project(PROJECT)
    site.load("people_2026-01-01.csv", "id,city\n1,Metz\n2,Caen\n")
    site.load("people_2026-01-02.csv", "id,city,Points\n1,Metz,5\n2,Lyon,6\n")
    site.load("people_2026-01-03.csv", "id,city,Points\n1,Metz,7\n2,Lyon,6\n")
    shutil.rmtree(site.folder / "inbox")
    return site


def test_a_column_declared_later_is_filled_from_the_raw_batches_with_their_load_times(loaded):
    second = loaded.warehouse.batches()["loaded_at"][1].as_py()
    loaded.project(PROJECT + 'points = "integer"')
    assert "people.points is new, and is filled" in loaded.cli("run", "--dry-run").out
    assert loaded.warehouse.sql("SELECT * FROM latest.people").column_names == ["id", "city"]
    loaded.run()
    assert loaded.warehouse.history("people", key="1")["points"].to_pylist() == [None, 5, 7]
    assert loaded.warehouse.history("people", key="1", known_at=second)["points"].to_pylist() == [None, 5]
    assert loaded.cli("verify").code == 0


def test_a_column_that_no_batch_had_is_added_empty(loaded):
    loaded.project(PROJECT + 'phone = "text"')
    loaded.load("people_2026-01-04.csv", "id,city,phone\n1,Metz,03\n2,Lyon,\n")
    assert loaded.warehouse.history("people", key="1")["phone"].to_pylist() == [None, "03"]
    assert loaded.warehouse.history("people", key="2").num_rows == 2


def test_splitting_a_satellite_keeps_the_history(loaded):
    before = loaded.rows(HISTORY)
    loaded.edit('key = "id"', 'key = "id"\nsatellites = { place = ["city"] }')
    loaded.run()
    assert loaded.rows(HISTORY) == before
    assert loaded.rows(
        "SELECT (SELECT count(*) FROM vault.sat_people), count(*) FROM vault.sat_people_place"
    ) == [(2, 3)]


@pytest.mark.parametrize(
    ("old", "new", "columns", "versions"),
    [
        ('city = "text"', "", ["id"], 2),
        ('key = "id"', 'key = ["id", "city"]', ["id", "city"], 3),
        ('id = "text"', 'id = "integer"', ["id", "city"], 3),
    ],
)
def test_an_edit_that_loses_history_or_changes_a_key_waits_for_confirmation(
    loaded, old, new, columns, versions
):
    before = loaded.rows(HISTORY)
    loaded.edit(old, new)
    refused = loaded.cli("run")
    assert (refused.code, "entrepot migrate --yes" in refused.err) == (2, True)
    assert loaded.cli("migrate").code == 2
    assert loaded.rows(HISTORY) == before
    assert loaded.cli("migrate", "--yes").code == 0
    assert loaded.warehouse.sql("SELECT * FROM latest.people").column_names == columns
    assert len(loaded.rows(HISTORY)) == versions
    assert loaded.cli("verify").code == 0


@pytest.mark.sample
def test_an_edit_under_which_a_loaded_row_would_be_lost_changes_nothing(loaded):
    before = loaded.rows(HISTORY)
    loaded.edit('city = "text"', 'city = "integer"')
    with pytest.raises(ProjectError, match=r"batch 1 .* no longer loads"):
        loaded.warehouse.migrate(confirmed=True)
    assert loaded.rows(HISTORY) == before


def test_a_removed_source_goes_whole_once_confirmed(loaded):
    loaded.project(PROJECT.replace("people", "others"))
    assert loaded.cli("run").code == 2
    loaded.warehouse.migrate(confirmed=True)
    assert loaded.cli("sql", "SELECT * FROM vault.sat_people").code == 2
    assert not list((loaded.folder / ".entrepot").rglob("*.parquet"))
    assert loaded.load("others_2026-01-01.csv", "id,city\n1,Metz\n").batch == 4
    assert loaded.cli("verify").code == 0


def test_a_replay_reads_each_batch_as_it_was_read_unless_told_otherwise(site):
    site.project(PROJECT.replace('city = "text"', 'born = { type = "date", locale = "en_US" }'))
    site.load("people_2026-01-01.csv", "id,born\n1,01/02/2000\n")
    site.edit("en_US", "fr")
    site.warehouse.rebuild(vault=True)
    assert site.value("SELECT born FROM latest.people") == date(2000, 1, 2)
    for options in ({"reread": True}, {"vault": True}):
        site.warehouse.rebuild(**options)
        assert site.value("SELECT born FROM latest.people") == date(2000, 2, 1)


def test_a_project_folder_can_be_moved(loaded, tmp_path):
    before = loaded.rows(HISTORY)
    loaded.folder = loaded.folder.rename(tmp_path / "it's [moved] *")
    loaded.warehouse.rebuild(vault=True)
    assert loaded.rows(HISTORY) == before


def damage(site, statement):
    with duckdb.connect(str(site.folder / "warehouse.duckdb")) as connection:
        connection.execute(statement)


def test_a_warehouse_from_a_newer_release_is_refused_untouched(loaded):
    damage(loaded, "UPDATE audit.state SET value = '99' WHERE kind = 'format'")
    for command in ("run", "batches"):
        refused = loaded.cli(command)
        assert refused.code == 1
        assert "format 99, from a newer Entrepot" in refused.err


@pytest.mark.parametrize(
    ("statement", "check"),
    [
        ('UPDATE audit.batches SET "rows" = 3 WHERE batch = 1', "rows read"),
        ("UPDATE audit.batches SET status = 'undone' WHERE batch = 1", "stand exactly"),
        ("INSERT INTO vault.sat_people FROM vault.sat_people WHERE id = '1'", "overlaps"),
        ("INSERT INTO vault.sat_people FROM vault.sat_people WHERE city = 'Lyon'", "no row is there twice"),
        ("DELETE FROM vault.sat_people WHERE id = '1'", "every good row"),
        ("DELETE FROM vault.sat_people WHERE city = 'Lyon'", "equals a replay"),
        ("UPDATE vault.sat_people SET city = 'Nice' WHERE city = 'Caen'", "equals a replay"),
        ("DELETE FROM audit.loads WHERE batch = 1", "has its load"),
        ("UPDATE vault.sat_people SET _first = true", "no key is there twice"),
        ("CREATE OR REPLACE VIEW latest.people AS SELECT id, city FROM history.people", "one open version"),
    ],
)
def test_verify_catches_damage(loaded, statement, check):
    damage(loaded, statement)
    result = loaded.cli("verify", *["--deep"] * ("replay" in check))
    assert result.code == 1
    assert check in result.out


def test_verify_misses_a_raw_batch(loaded):
    next((loaded.folder / ".entrepot" / "raw").rglob("*.parquet")).unlink()
    findings = entrepot.open(loaded.folder).verify().to_pylist()
    assert [finding["relation"] for finding in findings if finding["offending"]] == [".entrepot/raw"]


def source(delivery, pattern, *settings):
    head = f'[sources.s]\nfiles = "inbox/{pattern}.csv"\ndelivery = "{delivery}"\nkey = "id"'
    return "\n".join([head, 'columns = { id = "integer", v = "text" }', *settings, ""])


def live(site):
    return site.rows("SELECT * FROM latest.s ORDER BY id")


@pytest.mark.parametrize("delivery", ["snapshot", "changes", "partition"])
def test_a_correction_still_wins_after_the_time_zone_has_changed(site, delivery):
    site.project(source(delivery, "{date}")).load("2026-10-01.csv", "id,v\n1,wrong\n")
    site.project('timezone = "Europe/Paris"\n' + source(delivery, "{date}")).load(
        "2026-10-01.csv", "id,v\n1,right\n"
    )
    assert site.rows("SELECT v FROM history.s") == [("right",)]
    site.warehouse.rebuild(reread=True)
    assert site.rows("SELECT v, inscribed_from FROM history.s") == [("right", utc("2026-09-30T22:00"))]


@pytest.mark.parametrize("delivery", ["snapshot", "partition"])
def test_a_part_that_is_added_to_the_pattern_applies_to_the_files_so_far(site, delivery):
    site.project(source(delivery, "*_{date}")).load("lyon_2026-10-01.csv", "id,v\n1,a\n2,b\n")
    assert site.load("nice_2026-10-01.csv", "id,v\n3,c\n").status == "held"
    site.edit("*_", "{part}_")
    site.warehouse.migrate(confirmed=True)
    site.load("lyon_2026-10-01.csv", "id,v\n1,a\n")
    assert live(site) == [(1, "a"), (3, "c")]


def test_files_from_before_there_were_parts_must_be_given_one(site):
    site.project(source("snapshot", "{date}")).load("2026-10-01.csv", "id,v\n1,a\n2,b\n")
    site.edit("{date}", "{part}_{date}")
    assert "first_part" in site.cli("migrate", "--yes").err
    site.project(source("snapshot", "{part}_{date}", 'first_part = "lyon"')).warehouse.migrate(confirmed=True)
    site.load("lyon_2026-10-02.csv", "id,v\n1,a\n")
    assert live(site) == [(1, "a")]


def test_a_corrected_kind_of_delivery_applies_to_loaded_and_held_batches(site):
    site.project(source("snapshot", "{date}"))
    for day, rows in enumerate(["1,a\n2,b", "2,B", "3,c"], 1):
        site.load(f"2026-10-0{day}.csv", f"id,v\n{rows}\n")
    assert site.statuses() == ["loaded", "loaded", "held"]
    site.edit("snapshot", "changes")
    assert site.cli("run").code == 2
    site.warehouse.migrate(confirmed=True)
    site.run()
    assert live(site) == [(1, "a"), (2, "B"), (3, "c")]


def test_quarantined_rows_stay_out_if_the_edit_would_change_the_loaded_ones(site):
    dated = source("changes", "{date}", 'on_error = "quarantine"', "max_errors = 5")
    site.project(dated.replace('"text"', '{ type = "date", date_format = "%d/%m/%Y" }'))
    site.load("2026-10-01.csv", "id,v\n1,01/02/2026\n2,25/02/2026\n3,02/26/2026\n4,02/27/2026\n")
    site.edit("%d/%m", "%m/%d")
    assert "stay out" in site.cli("run").err
    assert live(site) == [(1, date(2026, 2, 1)), (2, date(2026, 2, 25))]
    assert site.cli("verify").code == 0


def test_a_source_with_nothing_but_a_rejected_batch_does_not_go_unasked(site):
    site.project(source("changes", "{date}")).load("2026-10-01.csv", "id,v\nx,a\n")
    site.edit("sources.s", "sources.t")
    assert site.cli("run").code == 2


def test_a_bad_old_value_of_a_new_column_is_empty_and_listed(site):
    site.project(source("changes", "{date}")).load("2026-10-01.csv", "id,v,w\n1,a,junk\n2,b,5\n")
    site.edit('v = "text"', 'v = "text", w = "integer"')
    site.run()
    assert site.cli("verify", "--deep").code == 0
    assert live(site) == [(1, "a", None), (2, "b", 5)]
    assert [(e["line"], e["value"], e["severity"]) for e in site.warehouse.errors(1).to_pylist()] == [
        (2, "junk", "warning")
    ]


def test_an_undone_file_can_be_read_again_under_a_better_setting(site):
    site.project(source("partition", "{date}", 'encoding = "cp850"')).load(
        "2026-10-01.csv", b"id,v\n1,\xe9\n"
    )
    site.warehouse.undo(1)
    site.edit("cp850", "latin-1")
    site.warehouse.approve(1)
    assert live(site) == [(1, "é")]
    site.warehouse.undo(1)
    assert (live(site), site.cli("verify", "--deep").code) == ([], 0)


def test_files_of_one_date_do_not_become_two_standing_partitions(site):
    site.project(source("changes", "{date}", 'resent = "adds"'))
    for rows in ("1,a", "2,b"):
        site.load("2026-10-01.csv", f"id,v\n{rows}\n")
    site.edit("changes", "partition")
    assert "undo one of them" in site.cli("migrate", "--yes").err
