"""What the command line says when the user must act, or has asked amiss."""

import pytest

PROJECT = """
[sources.things]
files = "inbox/things_{date}.csv"
delivery = "snapshot"
key = "id"
columns = { id = "text", colour = "text" }

[dimensions.thing]
from = "things"
"""


@pytest.fixture
def loaded(site):
    site.project(PROJECT).load("things_2026-01-01.csv", "id,colour\n1,red\n")
    return site


def test_status_is_not_content_while_an_edit_stops_every_run(loaded):
    assert loaded.cli("status").out.startswith("Nothing needs you.")
    loaded.edit(', colour = "text"', "")
    for format, stream in (("table", "out"), ("json", "err")):
        result = loaded.cli("status", "--format", format)
        assert result.code == 3
        assert "things.colour is gone" in getattr(result, stream)
    assert loaded.cli("migrate", "--yes").code == loaded.cli("status").code == 0


def test_an_edit_that_the_next_run_applies_is_only_mentioned(loaded):
    loaded.edit('colour = "text"', 'colour = "text", size = { optional = true }')
    result = loaded.cli("status")
    assert result.code == 0
    assert "The next run applies the edit of things" in result.err
    advice = loaded.cli("verify").err
    assert "`entrepot run`" in advice
    assert "rebuild" not in advice


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('key = "id"', 'key = "id"\nfreshness = "1 hour"', "its latest loaded delivery is of 2026-01-01"),
        ("inbox/", "${NO_SUCH_INBOX}/", "things failed in the last run."),
    ],
)
def test_status_says_why_it_exits_with_3(loaded, old, new, said):
    loaded.edit(old, new)
    loaded.warehouse.run()
    result = loaded.cli("status")
    assert result.code == 3
    assert said in result.out.splitlines()[0]
    assert "Nothing needs you" not in result.out


def test_verify_does_not_advise_a_rebuild_for_a_lost_raw_batch(loaded):
    next((loaded.folder / ".entrepot" / "raw" / "things").iterdir()).unlink()
    advice = loaded.cli("verify").err
    assert "`entrepot restore`" in advice
    assert "rebuild" not in advice


def test_approving_a_loaded_batch_does_not_claim_to_load_it(loaded):
    result = loaded.cli("approve", "1")
    assert (result.code, result.out) == (0, "things: batch 1 (things_2026-01-01.csv) is loaded already.\n")


def test_a_delivery_date_given_as_a_load_time_is_pointed_out(loaded):
    assert "use --at" in loaded.cli("history", "things", "--known-at", "2026-01-02").err


def test_sql_lists_what_can_be_queried(loaded):
    relations = loaded.warehouse.relations()["relation"].to_pylist()
    assert {"latest.things", "mart.dim_thing"} < set(relations)
    assert all(loaded.cli("sql", f"SELECT * FROM {name}").code == 0 for name in relations)
    assert "mart.dim_thing" in loaded.cli("sql").out
    assert loaded.cli("sql", "show tables;").out == loaded.cli("sql").out


def test_a_dry_run_logs_no_load(site):
    site.project(PROJECT).deliver("things_2026-01-01.csv", "id,colour\n1,red\n")
    result = site.cli("run", "--dry-run")
    assert ("would load" in result.out, result.err) == (True, "")


@pytest.mark.slow
def test_a_file_that_cannot_be_dated_is_a_failure_until_it_can(loaded):
    loaded.deliver("things_03-01-2026.csv", "id,colour\n1,blue\n")
    loaded.deliver("things_2026-01-02.csv", "id,colour\n1,green\n")
    assert loaded.cli("run").code == 1
    assert loaded.value("SELECT colour FROM latest.things") == "green"
    assert "things_03-01-2026.csv is not taken" in loaded.cli("status").out
    loaded.edit('key = "id"', 'key = "id"\ndate_order = "dmy"')
    assert loaded.cli("run").code == loaded.cli("status").code == 0
    assert loaded.value("SELECT colour FROM latest.things") == "blue"
