"""Files that share a date, and are told apart by their {seq}."""

import pytest
from kit import Site

pytestmark = pytest.mark.slow

PROJECT = """
    [sources.things]
    files = "inbox/{{date}}_{{seq}}.csv"
    delivery = "{}"
    key = "id"
    on_error = "quarantine"
    max_errors = "100%"
    max_change = false
    columns = {{ id = "integer", v = "integer" }}
"""
FILES = {1: "1,1\n2,1\n", 2: "1,2\n3,2\n2,bad\n", 3: "1,1\n2,3\n", 4: "1,4\n3,2\n"}


def arrive(site, numbers):
    """Each gap is waived. Gives the history that was known after each file, by load time."""
    known = {}
    for number in numbers:
        batch = site.load(f"2026-01-02_{number}.csv", "id,v\n" + FILES[number])
        if batch.status == "waiting":
            site.warehouse.approve(batch.batch)
        known[site.value("SELECT max(loaded_at) FROM audit.loads")] = history(site)
    return known


def history(site, **options):
    return sorted(site.warehouse.history("things", **options).to_pylist(), key=repr)


@pytest.mark.parametrize("delivery", ["changes", "snapshot"])
@pytest.mark.parametrize("order", [(4, 3, 2, 1), (2, 4, 1, 3)])
def test_their_times_do_not_depend_on_the_order_in_which_they_come(site, tmp_path, delivery, order):
    orderly = Site(tmp_path / "orderly").project(PROJECT.format(delivery))
    arrive(orderly, sorted(order))
    known = arrive(site.project(PROJECT.format(delivery)), order)
    assert history(site) == history(orderly)

    site.warehouse.rebuild(vault=True)
    assert {at: history(site, known_at=at) for at in known} == known
    site.warehouse.undo(order.index(2) + 1)
    orderly.warehouse.undo(2)
    assert history(site) == history(orderly)
    assert site.cli("verify", "--deep").code == 0
