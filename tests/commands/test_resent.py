"""Files that come again under their name and date, while an earlier one is stopped or has freed a value."""

import io

import pytest

from entrepot.commands.uploads import correct

pytestmark = pytest.mark.slow

PROJECT = """
[sources.s]
files = "inbox/s_{date}.csv"
delivery = "changes"
key = "id"
columns = { id = "text", v = "integer" }
"""
ADDS = 'resent = "adds"'


def send(site, *files, day=1):
    for rows in files:
        batch = site.load(f"s_2026-01-0{day}.csv", "\n".join(["id,v", *rows.split(), ""]))
    return batch


def test_no_held_part_is_lost_before_the_advice_is_followed(site):
    send(site.project(PROJECT), "a,1 b,1", "c,1 d,1", "e,1 f,1")
    assert site.statuses() == ["loaded", "held", "held"]
    assert site.project(PROJECT + ADDS).run().exit_code == 0
    assert site.value("SELECT count(*) FROM latest.s") == 6


@pytest.mark.parametrize(
    ("setting", "second", "first_is"),
    [
        (ADDS, "c,1", "rejected"),
        (ADDS, "a,2 c,1", "rejected"),
        (ADDS, "a,1 b,2", "replaced"),
        ("", "c,1", "rejected"),
        ("", "a,1", "replaced"),
        ("max_change = false", "c,1", "replaced"),
    ],
)
def test_a_rejected_file_is_replaced_only_by_its_own_correction(site, setting, second, first_is):
    send(site.project(PROJECT + setting), "a,1 b,x", second)
    assert site.statuses() == [first_is, "loaded"]


def test_a_correction_from_the_console_replaces_it_whatever_its_keys(site):
    send(site.project(PROJECT + ADDS), "a,1 b,x")
    correct(site.warehouse.workspace, 1, io.BytesIO(b"id,v\nc,1\n"))
    site.run()
    assert site.statuses() == ["replaced", "loaded"]


def test_a_file_that_passes_at_last_does_not_give_way_to_one_with_other_keys(site):
    send(site.project(PROJECT), "a,1 b,x", "c,1")
    site.edit('key = "id"', 'key = "id"\nmissing = ["x"]')
    site.run()
    assert site.statuses() == ["held", "loaded"]
    assert ADDS in site.warehouse.status().stopped[0].reason
    site.edit('key = "id"', f'key = "id"\n{ADDS}')
    assert (site.run().exit_code, site.value("SELECT count(*) FROM latest.s")) == (0, 3)


def test_a_correction_does_not_give_a_key_back_a_value_that_is_taken(site):
    site.project(PROJECT.replace('v = "integer"', 'v = { type = "integer", unique = true }'))
    for day, rows in enumerate(["a,1", "a,2 d,4 e,5", "b,1"], start=1):
        send(site, rows, day=day)
    correction = send(site, "d,4 e,5", day=2)
    assert (correction.status, "is not unique" in correction.reason) == ("rejected", True)
    assert site.rows("SELECT id FROM latest.s WHERE v = 1") == [("b",)]
    send(site, "b,3", day=4)
    assert site.rows("SELECT id FROM latest.s WHERE v = 1") == [("a",)]
