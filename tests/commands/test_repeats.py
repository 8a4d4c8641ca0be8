"""The gates that compare a file with the others of its source, and must not depend on when each came."""

import os
import random
from datetime import timedelta

import pytest
from kit import Site, utc

pytestmark = pytest.mark.slow

KEYED = """
[sources.s]
files = "inbox/s_{date}.csv"
delivery = "changes"
key = "id"
max_change = false
columns = { id = "integer", v = "integer" }
"""
BY_LINE = """
[sources.s]
files = "inbox/s_{date}.csv"
delivery = "partition"
key = ["date", "line"]
columns = { date = "date", line = { type = "integer", line_number = true }, id = "integer", v = "integer" }
"""


def name(day):
    return f"s_{utc('2026-01-01') + timedelta(days=day - 1):%Y-%m-%d}.csv"


def table(keys, v=1):
    return "id,v\n" + "".join(f"{key},{v}\n" for key in keys)


def arrive(site, files, days=None):
    for day in days or files:
        site.load(name(day), files[day])
    return held(site)


def held(site):
    return sorted(batch.delivery for batch in site.warehouse.status().stopped)


@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_the_same_rows_in_another_order_are_not_counted_twice(site, days):
    assert arrive(site.project(BY_LINE), {1: table([1, 2]), 2: table([2, 1])}, days) == [name(2)]
    assert site.value("SELECT count(*) FROM latest.s") == 2
    assert "allow_repeats = true" in site.warehouse.status().stopped[0].reason
    assert site.project(BY_LINE + "allow_repeats = true").run().exit_code == 0
    assert site.value("SELECT count(*) FROM latest.s") == 4


@pytest.mark.parametrize("days", [(1, 2, 3, 4), (1, 3, 4, 2), (4, 3, 2, 1)])
def test_a_repeat_does_not_bring_old_values_back(site, days):
    files = {1: table([1]), 2: table([1], 2), 3: table([1]), 4: table([1])}
    assert arrive(site.project(KEYED), files, days) == [name(3), name(4)]
    assert site.rows("SELECT v FROM history.s ORDER BY inscribed_from") == [(1,), (2,)]
    assert site.cli("verify", "--deep").code == 0


@pytest.mark.parametrize(
    ("project", "files"),
    [
        (BY_LINE, [table([])] * 2),
        (KEYED, [table(range(150)), table([200]), table(range(150))]),
        (KEYED.replace("changes", "snapshot"), [table([1]), table([1], 2), table([1])]),
    ],
    ids=["empty", "no change", "snapshots"],
)
def test_a_true_repeat_needs_nobody(site, project, files):
    assert arrive(site.project(project), dict(enumerate(files, start=1))) == []


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 1, 2), (2, 3, 1)])
def test_an_old_snapshot_under_a_new_date_is_held_if_it_takes_several_keys_back(site, order):
    files = {1: table(range(5)), 2: table(range(5), 2), 3: table(range(5))}
    assert arrive(site.project(KEYED.replace("changes", "snapshot")), files, order) == [name(3)]
    assert site.rows("SELECT DISTINCT v FROM latest.s") == [(2,)]


@pytest.mark.parametrize("project", [KEYED, BY_LINE], ids=["keyed", "by line"])
@pytest.mark.parametrize("fate", ["corrected", "undone", "corrected afterwards"])
def test_a_faulty_file_is_no_better_under_another_date(site, project, fate):
    site.project(project).load(name(1), table([1, 2], 999))
    if fate == "corrected afterwards":
        site.load(name(2), table([2, 1], 999))
    if fate == "undone":
        site.warehouse.undo(1)
    else:
        site.load(name(1), table([1, 2]))
    site.deliver(name(2), table([2, 1], 999))
    site.run()
    assert held(site) == [name(2)]
    assert site.value("SELECT count(*) FROM history.s WHERE v = 999") == 0


def test_a_reordered_repeat_is_known_after_an_edit_of_the_time_zone(site):
    site.project(KEYED.replace('v = "integer"', 'v = "timestamp"') + 'timezone = "UTC"')
    arrive(site, {1: table([1, 2], "2025-01-01 09:00"), 2: table([1], "2025-05-05 09:00")})
    site.edit('"UTC"', '"Europe/Paris"')
    assert arrive(site, {3: table([2, 1], "2025-01-01 09:00")}) == [name(3)]


BY_DATE = BY_LINE.replace('["date", "line"]', '["date", "id"]')
WITH_OWN_DATE = ('v = "integer"', 'v = "date"')


@pytest.mark.parametrize("days", [(1, 2, 3), (2, 3, 1)])
@pytest.mark.parametrize(
    ("project", "files", "stopped"),
    [
        (BY_DATE, [table([1, 2])] * 3, []),
        (BY_DATE, [table([3]), table([1, 2]), table([1, 2])], [3]),
        (BY_DATE.replace(*WITH_OWN_DATE), [table([1, 2], "2026-01-01")] * 3, [2, 3]),
    ],
    ids=["standing list", "files that used to differ", "events"],
)
def test_the_same_list_day_after_day_loads_but_a_copy_of_sales_does_not(site, project, files, stopped, days):
    assert arrive(site.project(project), dict(enumerate(files, start=1)), days) == list(map(name, stopped))


def test_two_approved_repeats_make_a_habit(site):
    arrive(site.project(BY_LINE), dict.fromkeys((1, 2, 3, 4), table([1, 2])))
    site.warehouse.approve(2)
    assert held(site) == [name(3), name(4)]
    site.warehouse.approve(3)
    assert (held(site), site.value("SELECT count(*) FROM latest.s")) == ([], 8)


@pytest.mark.parametrize(("last_day", "stopped"), [(4, [name(2)]), (1, [])], ids=["events", "tariffs"])
def test_one_shared_row_is_an_overlap_only_if_the_dates_move_on(site, last_day, stopped):
    files = {
        1: "id,v\n1,2025-01-01\n2,2025-01-02\n3,2025-01-03\n",
        2: f"id,v\n3,2025-01-03\n4,2025-01-0{last_day}\n",
    }
    assert arrive(site.project(BY_LINE.replace(*WITH_OWN_DATE)), files) == stopped


@pytest.mark.parametrize(
    ("days", "sizes", "stopped"),
    [((2, 3, 1), (1, 1, 10), [2, 3]), ((2, 1), (120, 200), [2]), ((300, 1), (120, 200), [])],
    ids=["most", "over max_change", "drift"],
)
def test_a_truncated_snapshot_is_held_when_the_one_before_it_comes_late(site, days, sizes, stopped):
    site.project(KEYED.replace("changes", "snapshot").replace("max_change = false", ""))
    files = {day: table(range(size)) for day, size in zip(days, sizes, strict=True)}
    assert arrive(site, files) == list(map(name, stopped))
    assert site.value("SELECT count(*) FROM latest.s") == sizes[-1 if stopped else 0]


@pytest.mark.parametrize("days", [(1, 2, 3), (3, 2, 1)])
def test_large_files_are_compared_once_another_has_as_many_rows(site, monkeypatch, days):
    monkeypatch.setattr("entrepot.load.repeats._COSTLY_ROWS", 1)
    files = {1: table([1, 2]), 2: table([1], 2), 3: table([2, 1])}
    assert arrive(site.project(KEYED), files, days) == [name(3)]


def test_an_approved_repeat_is_not_held_again(site):
    files = {1: table([1]), 2: table([1], 2), 3: table([1], 3), 4: table([1])}
    arrive(site.project(KEYED), files, (1, 2, 4))
    site.warehouse.approve(3)
    assert arrive(site, files, [3]) == []
    assert site.value("SELECT v FROM latest.s") == 1


def test_an_undo_holds_the_repeat_that_it_makes_harmful(site):
    files = {1: table([1]), 2: table([1], 2), 3: table([1, 5]), 4: table([1])}
    assert arrive(site.project(KEYED), files) == []
    site.warehouse.undo(3)
    assert held(site) == [name(4)]
    assert site.rows("SELECT * FROM latest.s") == [(1, 2)]


def test_a_recalled_correction_gives_way_to_the_file_that_it_replaced(site):
    site.project(BY_LINE).load(name(2), table([3, 4]))
    assert arrive(site, {2: table([1, 2]), 1: table([1, 2])}) == [name(2)]
    assert site.rows("SELECT id FROM latest.s ORDER BY id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize(
    ("second", "overlaps"),
    [
        (range(6, 15), True),
        (range(-5, 4), True),
        (range(2, 6), True),
        (range(9, 15), False),
        ([20, 21, 22, 23, 4, 5, 6, 24, 25, 26], False),
    ],
    ids=["after", "before", "within", "one row", "a few in the middle"],
)
@pytest.mark.parametrize("days", [(1, 2), (2, 1)])
def test_exports_that_overlap_are_held_if_rows_are_known_by_their_line(site, second, overlaps, days):
    found = arrive(site.project(BY_LINE), {1: table(range(10)), 2: table(second)}, days)
    assert found == ([name(2)] if overlaps else [])


def test_the_key_that_the_hold_names_counts_shared_rows_once(site):
    arrive(site.project(BY_LINE), {1: table(range(10)), 2: table(range(6, 15))})
    column = 'row_id = { type = "text", row_id = true }'
    assert "migrate --yes" in site.warehouse.status().stopped[0].reason
    assert column in site.warehouse.status().stopped[0].reason
    site.edit('line = { type = "integer", line_number = true }', column)
    site.edit('["date", "line"]', '"row_id"')
    site.edit('"partition"', '"changes"\nmax_change = false')
    assert site.cli("migrate", "--yes").code in (0, 3)
    assert site.run().exit_code == 0
    assert site.value("SELECT count(*) FROM latest.s") == 15


def test_common_rows_that_line_up_are_no_overlap(site):
    assert arrive(site.project(BY_LINE), {1: table([1, 2, 3] * 4), 2: table([1, 2, 3] * 5)}) == []


def grow(sizes):
    """Gives files that bring these numbers of new keys, by day."""
    return {day: table(range(day * 10_000, day * 10_000 + size)) for day, size in sizes.items()}


@pytest.mark.parametrize(
    ("sizes", "stopped"),
    [
        ({1: 5000, 2: 20, 3: 5, 4: 0, 5: 201}, [5]),
        ({5: 201, 4: 0, 3: 5, 2: 20, 1: 5000}, [5]),
        ({1: 5000, 2: 20, 3: 5, 4: 0, 5: 200}, []),
        ({1: 1, 2: 5, 3: 150, 4: 900, 5: 4000}, []),
        ({2: 5, 3: 5, 4: 5, 5: 5, 1: 5000}, []),
        ({1: 5000, 2: 20, 3: 20, 4: 20, 30: 520}, []),
    ],
    ids=["flood", "flood first", "ten times", "young", "late initial load", "catch-up"],
)
def test_far_more_new_keys_than_ever_are_held(site, sizes, stopped):
    assert arrive(site.project(KEYED), grow(sizes)) == [name(day) for day in stopped]


def test_max_new_sets_the_limit_after_the_initial_load(site):
    assert arrive(site.project(KEYED + "max_new = 3"), grow({1: 9, 2: 3, 3: 4})) == [name(3)]
    assert "max_new" in site.warehouse.status().stopped[0].reason
    assert site.project(KEYED + "max_new = false").run().exit_code == 0


BY_NAME_AND_LINE = BY_LINE.replace("s_{date}", "{part}").replace('date = "date"', 'part = "text"')
FLAVOURS = {
    "dated changes": (KEYED, name),
    "dated lines": (BY_LINE, name),
    "numbered changes": (KEYED.replace("{date}", "*"), lambda n: f"s_{n + 96}.csv"),
    "numbered snapshots": (
        KEYED.replace("{date}", "*").replace("changes", "snapshot"),
        lambda n: f"s_{n + 96}.csv",
    ),
    "copied changes": (KEYED.replace("{date}", "*"), lambda n: f"s_{'fbdaec'[n - 1]}.csv"),
    "copied lines": (
        BY_NAME_AND_LINE.replace('"date"', '"part"').replace('"partition"', '"changes"'),
        lambda n: f"{'fbdaec'[n - 1]}.csv",
    ),
}


def draw_files(flavour, draw):
    """Gives six files, among which are repeats, overlaps and contradictions."""

    def draw_table():
        if "lines" in flavour:
            first = draw.randrange(15)
            return table(range(first, first + draw.randint(2, 6)))
        return table(draw.sample(range(4), draw.randint(1, 2)), draw.randint(1, 2))

    pool = [draw_table() for _ in range(4)]
    return [(FLAVOURS[flavour][1](number), draw.choice(pool)) for number in range(1, 7)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", "1"))))
@pytest.mark.parametrize("flavour", FLAVOURS)
def test_arrival_runs_and_modification_times_change_neither_result_nor_holds(site, tmp_path, flavour, seed):
    draw = random.Random(f"{flavour} {seed}")
    files, orderly = draw_files(flavour, draw), Site(tmp_path / "orderly")
    start, step = utc("2026-02-01T00:00:00.1"), timedelta(milliseconds=5 if "copied" in flavour else 10**8)
    for place, (file, text) in enumerate(files):
        orderly.deliver(file, text, start + place * step)
    orderly.project(FLAVOURS[flavour][0]).run()

    site.project(FLAVOURS[flavour][0])
    step = draw.choice([step, timedelta(milliseconds=5)])
    for (file, text), place in zip(draw.sample(files, 6), draw.sample(range(6), 6), strict=True):
        site.deliver(file, text, start + place * step)
        if draw.random() < 0.7:
            site.run()
    site.run()

    versions = "SELECT id, v, inscribed_to IS NULL FROM history.s ORDER BY id, inscribed_from, v"
    assert held(site) == held(orderly)
    assert site.rows(versions) == orderly.rows(versions)
