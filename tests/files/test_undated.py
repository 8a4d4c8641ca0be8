"""Files with no {date} or {seq}: ordered by names and modification times, or held."""

import io
import os
import shutil
from datetime import date, timedelta

import pytest
from kit import Site, utc

from entrepot.commands.uploads import correct
from entrepot.load.order.name_order import rank_name

pytestmark = pytest.mark.slow

START = utc("2026-01-01T08:00:00.25")


def project(delivery="snapshot", *settings, files="*.csv"):
    head = f'[sources.s]\nfiles = "inbox/{files}"\ndelivery = "{delivery}"\nkey = "id"'
    return "\n".join([head, 'columns = { id = "integer", v = "integer" }', *settings, ""])


def day(number):
    return START + timedelta(days=number)


def burst(number):
    return START + timedelta(milliseconds=4 * number)


def values(site):
    return [v for (v,) in site.rows("SELECT v FROM history.s WHERE id = 1 ORDER BY inscribed_from")]


def held(site):
    return sorted(batch.delivery for batch in site.warehouse.status().stopped)


@pytest.mark.sample
@pytest.mark.parametrize(
    ("first", "second", "tells"),
    [
        ("stock_2.csv", "Stock_10.csv", True),
        ("w52_2025.csv", "w01_2026.csv", True),
        ("2025/12/31.csv", "2026/01/01.csv", True),
        ("b_2025-12-31.csv", "a_20260101.csv", True),
        ("31-12-2025.csv", "01-01-2026.csv", True),
        ("a_20260101_0900.csv", "a_20260101_1000.csv", True),
        ("30-09.csv", "01-10.csv", False),
        ("a_1.csv", "b_2.csv", False),
        ("a_20260101.csv", "b_20990101.csv", False),
    ],
)
def test_what_two_names_tell(first, second, tells):
    one, other = (rank_name(name, "dmy", date(2026, 6, 1)) for name in (first, second))
    assert (one.series == other.series) == tells
    assert one.numbers < other.numbers or not tells


@pytest.mark.parametrize("time", [burst, day])
@pytest.mark.parametrize("one_per_run", [False, True])
def test_numbers_in_the_names_win_over_a_copy_and_place_a_late_file(site, time, one_per_run):
    site.project(project())
    for place, number in enumerate((10, 1, 11, 2) if time is burst else (1, 10, 11, 2)):
        site.deliver(f"stock_{number}.csv", f"id,v\n1,{number}\n", time(place))
        if one_per_run:
            site.run()
    assert site.run().exit_code == 0
    assert values(site) == [1, 2, 10, 11]


def test_late_files_push_their_successor_on_when_there_is_no_room(site):
    site.project(project())
    for number in (1, 14, *range(2, 14)):
        site.load(f"stock_{number}.csv", f"id,v\n1,{number}\n", START)
    assert values(site) == list(range(1, 15))
    site.warehouse.rebuild(vault=True)
    assert values(site) == list(range(1, 15))


@pytest.mark.parametrize("last", ["week_1", "week_51"])
@pytest.mark.parametrize("order", ["name", "modified"])
def test_numbers_that_may_have_started_again_are_held_until_order_is_set(site, last, order):
    site.project(project())
    for number, name in enumerate(["week_51", "week_52", last]):
        batch = site.load(f"{name}.csv", f"id,v\n1,{number}\n", day(7 * number))
    assert batch.status == "held"
    assert 'order = "name"' in batch.reason
    assert 'order = "modified"' in batch.reason
    assert site.project(project("snapshot", f'order = "{order}"')).run().exit_code == 0
    by_name = [2, 0, 1] if last == "week_1" else [0, 2, 1]
    assert values(site) == (by_name if order == "name" else [0, 1, 2])


@pytest.mark.parametrize("time", [burst, day])
@pytest.mark.parametrize(
    ("names", "wraps"),
    [
        ("Q3 Q4 Q1", True),
        ("290926 300926 011026", True),
        ("0109 0209 0110", True),
        ("w51 w52 w1", True),
        ("202511 202512 202601", False),
    ],
)
def test_names_that_wrap_around_give_no_stale_state_in_silence(site, time, names, wraps):
    site.project(project())
    for place, name in enumerate(names.split()):
        site.deliver(f"stock_{name}.csv", f"id,v\n1,{place}\n", time(place))
    assert site.run().exit_code == (3 if wraps else 0)
    if wraps:
        assert site.project(project("snapshot", 'order = "modified"')).run().exit_code == 0
    assert values(site) == [0, 1, 2]


def test_an_edit_of_order_moves_the_files_that_are_loaded(site):
    site.project(project())
    for place, number in enumerate((1, 3, 2)):
        last = site.load(f"{number}.csv", f"id,v\n1,{number}\n", day(place))
    known = site.warehouse.history("s", known_at=last.loaded_at)
    site.project(project("snapshot", 'order = "modified"')).run()
    assert values(site) == [1, 3, 2]
    site.project(project()).run()
    assert values(site) == [1, 2, 3]
    site.warehouse.rebuild(vault=True)
    assert site.warehouse.history("s", known_at=last.loaded_at) == known
    assert site.cli("verify", "--deep").code == 0


TIMED, LISTS = 'inscribed_at = "at"', 'list_per = "v"'


@pytest.mark.parametrize(
    ("delivery", "setting", "first", "second", "matters"),
    [
        ("snapshot", "", "1,1", "1,2", True),
        ("snapshot", "", "1,1\n2,1", "2,1\n1,1", False),
        ("changes", "", "1,1", "1,2", True),
        ("changes", "", "1,1\n2,2", "1,1\n3,3", False),
        ("changes", TIMED, "1,1,2025-01-01", "1,2,2025-01-02", False),
        ("changes", TIMED, "1,1,2025-01-01", "1,2,2025-01-01", True),
        ("changes", LISTS, "1,1\n2,1", "1,1", True),
        ("changes", LISTS, "1,1\n2,2", "1,1\n3,3", False),
    ],
)
def test_a_copied_file_is_held_only_if_its_order_matters(site, delivery, setting, first, second, matters):
    site.project(project(delivery, setting))
    header = "id,v,at" if setting == TIMED else "id,v"
    site.deliver("final.csv", f"{header}\n{second}\n", burst(0))
    site.deliver("draft.csv", f"{header}\n{first}\n", burst(1))
    site.run()
    assert held(site) == (["final.csv"] if matters else [])


def test_the_snapshots_of_several_parts_may_be_written_together(site):
    site.project(project(files="{part}.csv"))
    for number in (0, 1):
        site.deliver("north.csv", f"id,v\n1,{number}\n", day(number))
        site.deliver("south.csv", f"id,v\n2,{number}\n", day(number))
        assert site.run().exit_code == 0


@pytest.mark.parametrize("later", [0, -5])
def test_new_content_follows_the_old_whatever_its_time(site, later):
    site.project(project("changes"))
    site.load("s.csv", "id,v\n1,1\n2,1\n", START)
    assert site.load("s.csv", "id,v\n1,2\n", day(later)).delivered_at == START + timedelta(milliseconds=1)
    assert site.rows("SELECT * FROM latest.s ORDER BY id") == [(1, 2), (2, 1)]


def test_a_correction_from_the_console_still_takes_the_place_of_its_batch(site):
    site.project(project("changes", 'on_error = "quarantine"', "max_errors = 1"))
    site.load("s.csv", "id,v\n1,1\n2,x\n", START)
    correct(site.warehouse.workspace, 1, io.BytesIO(b"id,v\n1,2\n2,2\n"))
    site.run()
    assert (site.statuses(), values(site)) == (["replaced", "loaded"], [2])


def test_a_file_from_the_future_is_held_alone(site):
    site.project(project())
    site.load("1.csv", "id,v\n1,1\n", utc("2099-01-01"))
    site.load("2.csv", "id,v\n1,2\n", START)
    assert site.statuses() == ["held", "loaded"]


def test_a_copy_of_the_whole_project_changes_nothing(site, tmp_path):
    site.project(project())
    for number, name in enumerate("cab"):
        site.load(f"{name}.csv", f"id,v\n1,{number}\n", day(number))
    copy = Site(shutil.copytree(site.folder, tmp_path / "copy"))
    for path in (copy.folder / "inbox").iterdir():
        os.utime(path, (day(9).timestamp(),) * 2)
    assert not copy.run().batches
    assert copy.load("d.csv", "id,v\n1,3\n", day(9)).status == "loaded"
    assert values(copy) == [0, 1, 2, 3]
