"""Small stories that other loaders get wrong."""

import subprocess
import sys

import pytest
from kit import utc

SNAPSHOTS = """
[sources.people]
files = "inbox/people_{date}.csv"
delivery = "snapshot"
key = "id"
columns = { id = "text", v = "text" }
"""
CHANGES = """
[sources.people]
files = "inbox/people_*.csv"
delivery = "changes"
key = "id"
inscribed_at = "at"
deleted = { column = "op", values = ["D"] }
max_change = false
columns = { id = "text", v = "text" }
"""
PARTITIONS = SNAPSHOTS.replace('"snapshot"', '"partition"')


def day(number):
    return utc(f"2026-01-{number:02}")


def snapshot(site, number, *rows):
    return site.load(f"people_2026-01-{number:02}.csv", "\n".join(["id,v", *rows, ""]))


def changes(site, name, *rows):
    return site.load(f"people_{name}.csv", "\n".join(["id,v,at,op", *rows, ""]))


def versions(site, key="1", **options):
    table = site.warehouse.history("people", key=key, **options)
    return [(row["v"], row["inscribed_from"], row["inscribed_to"]) for row in table.to_pylist()]


def test_equal_rows_count_once_and_rivals_are_both_bad_without_deleting_their_key(site):
    site.project(SNAPSHOTS + 'on_error = "quarantine"\nmax_errors = 2')
    snapshot(site, 1, "2,old")
    batch = snapshot(site, 2, "1,a", "1,a", "2,b", "2,c")
    assert (batch.status, batch.rows, batch.new, batch.errors, batch.deleted) == ("loaded", 4, 1, 2, 0)
    assert site.warehouse.errors(batch.batch)["line"].to_pylist() == [4, 5]
    assert site.rows("SELECT * FROM latest.people ORDER BY id") == [("1", "a"), ("2", "old")]


@pytest.mark.slow
def test_a_key_that_leaves_and_returns_has_a_gap_and_one_hub_row(site):
    site.project(SNAPSHOTS)
    batches = [
        snapshot(site, n, *rows)
        for n, rows in enumerate([["1,a", "2,b"], ["2,b"], ["2,b"], ["1,a", "2,b"]], 1)
    ]
    assert versions(site) == [("a", day(1), day(2)), ("a", day(4), None)]
    assert [(b.new, b.changed, b.deleted) for b in batches] == [(2, 0, 0), (0, 0, 1), (0, 0, 0), (1, 0, 0)]
    assert site.value("SELECT count(*) FROM vault.hub_people WHERE id = '1'") == 1
    assert site.value("SELECT count(*) FROM vault.sat_people") == 4  # key 2 cost one row in four snapshots
    assert site.value("SELECT count(*) FROM vault.track_people") == 0


def test_a_key_first_heard_of_late_is_gone_at_the_next_snapshot(site):
    site.project(SNAPSHOTS)
    snapshot(site, 2, "2,b")
    snapshot(site, 1, "1,x", "2,b")
    assert versions(site) == [("x", day(1), day(2))]


@pytest.mark.parametrize("values", [["Metz", "Nancy", "Metz"], ["", "x", ""], ["dupont", "Dupont"]])
@pytest.mark.parametrize("together", [True, False])
def test_every_change_is_a_version_in_one_batch_or_in_several(site, values, together):
    site.project(CHANGES)
    rows = [f"1,{value},2026-01-0{number},U" for number, value in enumerate(values, 1)]
    for number, batch in enumerate([rows] if together else [[row] for row in rows]):
        changes(site, number, *batch)
    assert [v for v, _, _ in versions(site)] == [value or None for value in values]


def test_a_late_value_splits_a_compressed_run_and_the_past_answer_stays(site):
    site.project(CHANGES)
    changes(site, 1, "1,a,2026-01-01,U")
    second = changes(site, 2, "1,a,2026-01-03,U")
    assert site.value("SELECT count(*) FROM vault.sat_people") == 1
    before = set(site.rows("SELECT * FROM vault.sat_people"))
    changes(site, 3, "1,b,2026-01-02,U")
    assert versions(site) == [("a", day(1), day(2)), ("b", day(2), day(3)), ("a", day(3), None)]
    assert versions(site, known_at=second.loaded_at) == [("a", day(1), None)]
    assert before < set(site.rows("SELECT * FROM vault.sat_people"))


@pytest.mark.slow
def test_an_order_that_changes_hands_has_two_links_and_three_periods(site):
    site.project(
        CHANGES.replace('v = "text"', 'v = { type = "text", references = "owners" }')
        + (
            '[sources.owners]\nfiles = "inbox/owners.csv"\ndelivery = "snapshot"\nkey = "o"\ncolumns = { o '
            '= "text" }'
        )
    )
    site.deliver("owners.csv", "o\nX\n")
    changes(site, 1, "7,X,2026-01-01,U", "7,Y,2026-01-02,U", "7,X,2026-01-03,U")
    assert site.rows("SELECT id, v FROM vault.link_people_v ORDER BY v") == [("7", "X"), ("7", "Y")]
    periods = "SELECT v, inscribed_from, inscribed_to, complete FROM vault.effect_people_v ORDER BY 2"
    assert site.rows(periods) == [
        ("X", day(1), day(2), True),
        ("Y", day(2), day(3), False),
        ("X", day(3), None, True),
    ]

    changes(site, 2, "8,Y,2026-01-04,U")
    assert site.warehouse.status().sources[0].incomplete == 1
    site.load("owners.csv", "o\nX\nY\n")
    assert site.warehouse.status().sources[0].incomplete == 0
    assert {complete for *_, complete in site.rows(periods)} == {True}


def test_the_parts_of_a_key_cannot_run_together(site):
    site.project(SNAPSHOTS.replace('key = "id"', 'key = ["id", "v"]'))
    assert snapshot(site, 1, "a|,b", "a,|b").new == 2
    assert site.value("SELECT count(DISTINCT hash_key) FROM vault.hub_people") == 2


def test_times_are_ordered_as_instants_whatever_their_offset(site):
    site.project(CHANGES)
    changes(site, 1, "1,a,2026-01-01T10:30+02:00,U", "1,,2026-01-01T09:00Z,D")
    assert versions(site) == [("a", utc("2026-01-01T08:30"), utc("2026-01-01T09:00"))]


def test_a_header_alone_is_held_and_deletes_nothing(site):
    site.project(SNAPSHOTS)
    hundred = [f"{n},a" for n in range(100)]
    for number, rows in enumerate([hundred, [], hundred], 1):
        snapshot(site, number, *rows)
    assert site.statuses() == ["loaded", "held", "loaded"]
    assert site.rows("SELECT count(*), count(inscribed_to) FROM history.people") == [(100, 0)]


@pytest.mark.parametrize("second_name", ["people_2026-01-01.csv", "people_20260101.csv"])
def test_a_correction_still_wins_once_the_rejected_file_would_pass(site, second_name):
    site.project(
        SNAPSHOTS.replace('v = "text"', 'v = { type = "text", allowed = ["right"] }') + "allow_renamed = true"
    )
    assert snapshot(site, 1, "1,wrong").status == "rejected"
    site.load(second_name, "id,v\n1,right\n")
    site.edit('["right"]', '["right", "wrong"]')
    site.run()
    assert site.statuses()[0] == ("replaced" if "-" in second_name else "loaded")
    assert versions(site) == [("right", day(1), None)]


def test_tuesdays_file_never_hides_mondays_rejection(site):
    site.project(CHANGES)
    site.load("people_all.csv", "id,v,at,op\n1,a,yesterday,U\n", at=day(5))
    site.load("people_all.csv", "id,v,at,op\n2,a,2026-01-06,U\n", at=day(6))
    assert site.statuses() == ["rejected", "loaded"]
    assert site.cli("status").code == 3


def test_two_runs_started_together_load_each_file_once(site):
    site.project(SNAPSHOTS)
    for number in (1, 2, 3):
        site.deliver(f"people_2026-01-0{number}.csv", f"id,v\n1,v{number}\n")
    command = [sys.executable, "-m", "entrepot", "run"]
    runs = [subprocess.Popen(command, cwd=site.folder, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    said = sorted(run.communicate()[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert said[0] == "Nothing new.\n"
    assert [v for v, _, _ in versions(site)] == ["v1", "v2", "v3"]


@pytest.mark.slow
def test_undoing_a_corrected_snapshot_restores_the_first(site):
    site.project(SNAPSHOTS)
    snapshot(site, 1, "1,a", "2,b")
    correction = snapshot(site, 1, "1,c", "3,d")
    assert site.statuses() == ["loaded", "loaded"]
    site.warehouse.undo(correction.batch)
    assert site.rows("SELECT * FROM latest.people ORDER BY id") == [("1", "a"), ("2", "b")]
    assert versions(site, known_at=correction.loaded_at) == [("c", day(1), None)]
    assert site.run().batches == []  # the undone file is not taken again


@pytest.mark.slow
def test_a_redelivered_partition_withdraws_the_first_and_leaves_other_days(site):
    site.project(PARTITIONS)
    snapshot(site, 1, "1,a", "2,b", "3,c")
    snapshot(site, 2, "4,d")
    again = snapshot(site, 1, "1,a", "2,B", "5,e")
    assert (again.new, again.changed, again.deleted) == (1, 1, 1)
    assert site.statuses() == ["replaced", "loaded", "loaded"]
    assert site.rows("SELECT id, v FROM history.people ORDER BY id") == [
        ("1", "a"),
        ("2", "B"),
        ("4", "d"),
        ("5", "e"),
    ]
    site.warehouse.undo(again.batch)
    assert site.statuses() == ["loaded", "loaded", "undone"]
    assert site.rows("SELECT id, v FROM history.people ORDER BY id") == [
        ("1", "a"),
        ("2", "b"),
        ("3", "c"),
        ("4", "d"),
    ]


def test_load_times_increase_though_the_clock_goes_back(site):
    site.project(SNAPSHOTS)
    site.now = day(20)
    first = snapshot(site, 1, "1,a")
    site.now = day(10)
    assert snapshot(site, 2, "1,b").loaded_at > first.loaded_at


@pytest.mark.slow
def test_history_tells_what_changed_and_where_each_version_came_from(site):
    site.project(SNAPSHOTS.replace('v = "text"', 'v = "text", w = "text"') + 'satellites = { more = ["w"] }')
    for number, rows in enumerate(["1,a,x", "2,z,z\n1,a,y", "1,b,z\n2,z,z"], 1):
        site.load(f"people_2026-01-0{number}.csv", f"id,v,w\n{rows}\n")
    found = site.warehouse.history("people", key="1", changes=True).select(
        ["changed_columns", "from_batch", "from_line"]
    )
    assert [tuple(row.values()) for row in found.to_pylist()] == [(None, 1, 2), ("w", 2, 3), ("v, w", 3, 2)]
