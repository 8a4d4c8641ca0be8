"""Precedence, corrections, deletions with no time, unique values, cleared values and time zones."""

import pytest
from kit import is_sound, utc

from entrepot.errors import ProjectError

RATES = """
    [sources.rates]
    files = "inbox/rates_{date}.csv"
    delivery = "changes"
    key = "id"
    inscribed_at = "at"
    deleted = { column = "op", values = ["D"] }
    columns = { id = "text", rate = "integer" }
"""
LATEST = "SELECT id, rate FROM latest.rates ORDER BY 1"


def rates(site, day, *rows, header="op,id,at,rate"):
    return site.load(f"rates_2026-10-{day:02}.csv", "\n".join([header, *rows, ""]))


def test_a_late_original_loses_to_its_correction_and_counts_again_when_that_is_undone(site):
    correction = rates(site.project(RATES), 2, "U,A,2026-09-30,100")
    rates(site, 1, "U,A,2026-09-30,999")
    assert site.rows(LATEST) == [("A", 100)]
    site.warehouse.undo(correction.batch)
    assert site.rows(LATEST) == [("A", 999)]


def test_a_file_that_comes_again_withdraws_its_earlier_version_until_it_is_undone(site):
    rates(site.project(RATES), 1, "U,A,2026-10-01,1", "U,B,2026-10-01,2", "U,C33,2026-10-01,3")
    again = rates(site, 1, "U,A,2026-09-30,1", "U,B,2026-10-01,2", "U,C3,2026-10-01,3")
    assert (site.rows(LATEST), site.statuses()) == ([("A", 1), ("B", 2), ("C3", 3)], ["replaced", "loaded"])
    site.warehouse.undo(again.batch)
    assert (site.rows(LATEST), is_sound(site)) == ([("A", 1), ("B", 2), ("C33", 3)], True)


def test_one_that_comes_again_with_quite_other_rows_is_held_until_the_project_says_that_it_adds(site):
    rates(site.project(RATES), 1, "U,A,2026-10-01 08:00,1", "U,B,2026-10-01 08:00,2")
    held = rates(site, 1, "U,C,2026-10-01 12:00,3")
    assert (held.status, 'resent = "adds"' in held.reason, "max_change" in held.reason) == (
        "held",
        True,
        True,
    )
    site.edit('key = "id"', 'key = "id"\nresent = "adds"')
    site.run()
    assert site.rows(LATEST) == [("A", 1), ("B", 2), ("C", 3)]


@pytest.mark.parametrize(
    ("edit", "rows", "left"),
    [
        ("", ["D,A,,,", "U,A,2026-10-02 09:00,2,"], []),
        ("untimed", ["U,A,,2,", "D,A,,,"], []),
        ("sequence", ["U,A,2026-10-02 09:00,2,1", "D,A,,,2"], []),
        ("sequence", ["U,A,2026-10-01 20:00,2,1", "D,A,,,2", "I,A,2026-10-01 21:00,3,3"], [("A", 3)]),
    ],
)
def test_a_deletion_with_no_time_follows_the_other_rows_of_its_delivery(site, edit, rows, left):
    settings = {"": 'inscribed_at = "at"', "untimed": "", "sequence": 'inscribed_at = "at"\nsequence = "n"'}
    site.project(RATES.replace('inscribed_at = "at"', settings[edit] + "\nmax_change = false"))
    rates(site, 1, "I,A,2026-10-01 08:00,1,0", header="op,id,at,rate,n")
    assert rates(site, 2, *rows, header="op,id,at,rate,n").status == "loaded"
    assert (site.rows(LATEST), is_sound(site)) == (left, True)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_it_also_follows_the_earlier_files_of_its_day_until_they_are_undone(site, order):
    site.project(RATES.replace("{date}", "{date}_{seq}") + "max_change = false")
    site.load("rates_2026-09-30_0.csv", "op,id,at,rate\nI,A,2026-09-30,1\n")
    files = {1: "U,A,2026-10-01 09:00,2", 2: "D,A,,"}
    batches = {}
    for number in order:
        batches[number] = site.load(
            f"rates_2026-10-01_{number}.csv", f"op,id,at,rate\n{files[number]}\n"
        ).batch
        if site.statuses()[-1] == "waiting":
            site.warehouse.approve(batches[2])
    assert (site.rows(LATEST), site.value("SELECT count(*) FROM history.rates"), is_sound(site)) == (
        [],
        2,
        True,
    )
    site.warehouse.undo(batches[1])
    assert site.value("SELECT inscribed_to FROM history.rates") < utc("2026-10-01T00:01")


def test_a_deletion_above_an_insertion_with_no_times_is_not_taken_to_delete(site):
    site.project(RATES.replace('inscribed_at = "at"', ""))
    assert rates(site, 1, "D,A,,", "I,A,,2").status == "rejected"


@pytest.mark.parametrize("delivery", ['"changes"', '"snapshot"\nabsent = "kept"'])
def test_a_young_source_that_changes_yesterdays_rows_needs_nobody(site, delivery):
    site.project(
        RATES.partition("inscribed_at")[0].replace('"changes"', delivery)
        + 'columns = { id = "integer", v = "text" }'
    )
    for day in (1, 2, 3):
        rows = [f"{n},{'open' if n >= 110 * day else 'shipped'}" for n in range(110 * day + 110)]
        assert rates(site, day, *rows[max(110, 110 * day - 110) :], header="id,v").status == "loaded"
    assert rates(site, 4, *(f"{n},lost" for n in range(110, 450)), header="id,v").status == "held"


UNIQUE = RATES.replace('rate = "integer"', 'rate = { type = "integer", unique = true }')


def test_a_value_that_another_live_row_has_is_rejected_until_that_row_lets_it_go(site):
    rates(site.project(UNIQUE), 1, "U,A,2026-10-01,1", "U,B,2026-10-01,2")
    taken = rates(site, 3, "U,C,2026-10-03,1")
    assert (taken.status, "rate is not unique" in taken.reason) == ("rejected", True)
    rates(site, 2, "U,A,2026-10-02,5")
    assert (site.rows(LATEST), is_sound(site)) == ([("A", 5), ("B", 2), ("C", 1)], True)


def test_swaps_late_rows_and_corrections_break_no_uniqueness(site):
    rates(site.project(UNIQUE), 2, "U,A,2026-10-02,1", "U,B,2026-10-02,2")
    rates(site, 3, "U,A,2026-10-03,2", "U,B,2026-10-03,1", "U,C33,2026-10-03,3")
    rates(site, 1, "U,A,2026-10-01,3")
    rates(site, 3, "U,A,2026-10-03,2", "U,B,2026-10-03,1", "U,C3,2026-10-03,3")
    assert (site.rows(LATEST), site.run().exit_code) == ([("A", 2), ("B", 1), ("C3", 3)], 0)


def test_a_quarantined_row_keeps_its_old_value_taken(site):
    site.project(UNIQUE + '    on_error = "quarantine"\n    max_errors = "100%"\n')
    rates(site, 1, "U,A,2026-10-01,1", "U,B,2026-10-01,2")
    batch = rates(site, 2, "U,B,2026-10-02,1", "U,C,2026-10-02,2", "U,D,2026-10-02,4")
    assert (batch.errors, site.rows(LATEST), is_sound(site)) == (2, [("A", 1), ("B", 2), ("D", 4)], True)


def test_a_value_that_the_trusted_source_clears_stays_cleared_in_any_order(site):
    source = (
        'entity = "customer"\ndelivery = "snapshot"\nkey = "id"\ncolumns = { id = "text", email = "text" }'
    )
    site.project(
        'entities.customer.precedence = ["crm", "shop"]\n[sources.crm]\nfiles = '
        f'"inbox/crm_{{date}}.csv"\n{source}\n'
        f'[sources.shop]\nfiles = "inbox/shop_{{date}}.csv"\n{source}\n'
        '[dimensions.customer]\nfrom = "customer"\noverwrite = ["email"]\n'
    )
    site.load("shop_2020-01-01.csv", "id,email\nC1,old@shop\nC2,only@shop\n")
    site.load("crm_2026-10-02.csv", "id,email\nC1,\nC2,\n")
    site.load("crm_2026-10-01.csv", "id,email\nC1,new@crm\nC2,\n")
    for relation in ("latest.customer", "mart.dim_customer WHERE customer_sk > 0"):
        assert site.rows(f"SELECT id, email FROM {relation} ORDER BY 1") == [
            ("C1", None),
            ("C2", "only@shop"),
        ]


ZONED = (
    'timezone = "UTC"\n'
    + RATES
    + """
    [sources.towns]
    files = "inbox/towns_{date}_{seq}.csv"
    delivery = "snapshot"
    key = "id"
    allow_renamed = true
    columns = { id = "text", name = "text" }

    [sources.sales]
    files = "inbox/sales_{date}.csv"
    delivery = "partition"
    key = "id"
    columns = { id = "text", sold_at = "timestamp" }

    [facts.sales]
    from = "sales"
    at = "sold_at"
"""
)
FILES = {
    "rates_2026-10-01.csv": "op,id,at,rate\nU,A,2026-10-01 10:00,999\nU,B,2026-10-01T10:00+00:00,1\n",
    "towns_2026-10-01_1.csv": "id,name\nT1,Metz\nT2,Toul\n",
    "towns_2026-10-01_2.csv": "id,name\nT1,Nancy\nT2,Toul\n",
    "towns_2026-10-02_3.csv": "id,name\nT1,Nancy\nT3,Lyon\n",
    "sales_2026-10-01.csv": "id,sold_at\nS1,2026-10-01 23:30\n",
}


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Los_Angeles"])
def test_an_edit_of_the_time_zone_gives_the_history_of_a_fresh_load_and_keeps_past_answers(
    site, tmp_path, zone
):
    def histories(project, **options):
        return [
            project.warehouse.history(name, **options).to_pylist() for name in ("rates", "towns", "sales")
        ]

    fresh = type(site)(tmp_path / "fresh").project(ZONED.replace("UTC", zone))
    site.project(ZONED).now = utc("2026-10-05")
    for project in (site, fresh):
        for name, content in FILES.items():
            project.deliver(name, content)
        project.run()
    before, site.now = histories(site), utc("2026-10-06")
    site.edit("UTC", zone)
    assert f"rates: 1 batch is loaded again, in the time zone {zone}." in site.run(dry_run=True).alterations
    site.run()
    assert (histories(site), histories(site, known_at=utc("2026-10-05T12:00"))) == (histories(fresh), before)
    assert site.rows("SELECT date_sk FROM mart.fact_sales") == [(20261001,)]
    rates(site, 2, "U,A,2026-10-01 10:00,5")
    assert (site.rows(LATEST), site.run().alterations, is_sound(site)) == ([("A", 5), ("B", 1)], [], True)


def test_an_undo_after_it_restores_the_replaced_file_in_the_new_zone(site):
    site.project(ZONED).load("sales_2026-10-01.csv", "id,sold_at\nS1,2026-10-01 10:00\n")
    again = site.load("sales_2026-10-01.csv", "id,sold_at\nS1,2026-10-01 11:00\n")
    site.edit("UTC", "Europe/Paris")
    site.warehouse.undo(again.batch)
    assert site.rows("SELECT sold_at, inscribed_from FROM history.sales") == [
        (utc("2026-10-01T08:00"), utc("2026-09-30T22:00"))
    ]
    assert is_sound(site)


def test_it_is_refused_once_a_raw_batch_has_expired(site):
    site.project(
        ZONED.replace('inscribed_at = "at"', 'inscribed_at = "at"\nretention.raw = "1 day"')
    ).now = utc("2026-10-05")
    rates(site, 1, "U,A,2026-10-01 10:00,1")
    site.now = utc("2026-10-09")
    site.run()
    site.edit("UTC", "Europe/Paris")
    with pytest.raises(ProjectError, match="keep the former timezone on this source"):
        site.run()
