"""Exports that overlap, and whose rows have no key."""

from decimal import Decimal
from itertools import permutations

import pytest
from traces import traces

from entrepot.errors import ProjectError

BANK = """
    [sources.bank]
    files = "inbox/bank_{date}.csv"
    delivery = "changes"
    key = "row_id"
    [sources.bank.columns]
    row_id = { type = "text", row_id = true }
    date = "date"
    text = "text"
    amount = "decimal(12,2)"
"""
HEAD = "date,text,amount\n"
RENT, TRAM, WAGE = "2026-03-02,rent,-500\n", "2026-03-09,tram,-2\n", "2026-03-28,wage,900\n"
DOWNLOADS = {
    "bank_2026-03-09.csv": HEAD + RENT + TRAM,  # made between the two rides
    "bank_2026-03-15.csv": HEAD + TRAM + RENT + TRAM,
    "bank_2026-03-31.csv": HEAD + WAGE + "09.03.2026, tram ,-2.00\n",  # starts between them
}


def total(site, source="bank"):
    return site.rows(f"SELECT count(*), sum(amount) FROM latest.{source}")[0]


def ids(site, source="bank"):
    return site.rows(f"SELECT row_id, amount FROM latest.{source} ORDER BY 1")


@pytest.mark.slow
@pytest.mark.parametrize("order", list(permutations(DOWNLOADS))[::2])
def test_shared_rows_count_once_and_equal_rows_each(site, order):
    site.project(BANK)
    assert [site.load(name, DOWNLOADS[name]).status for name in order] == ["loaded"] * 3
    assert total(site) == (4, 396)


def test_values_do_not_run_into_each_other(site):
    site.project(BANK + 'more = "text"')
    for day, texts in enumerate(["ab,c", "a,bc", "abc,", ",abc"], start=1):
        site.deliver(f"bank_2026-03-0{day}.csv", f"date,amount,text,more\n2026-03-01,1,{texts}\n")
    site.run()
    assert total(site) == (4, 4)


def test_a_list_leaves_out_what_differs_and_parts_stay_apart(site):
    site.project(BANK + 'no = "integer"\npart = "text"')
    site.edit("row_id = true", 'row_id = ["date", "text", "amount"]')
    site.edit("bank_{date}", "{part}_{date}")
    with pytest.raises(ProjectError, match="Equal rows of two parts"):
        site.run()
    site.edit('key = "row_id"', 'key = ["part", "row_id"]')
    site.deliver("giro_2026-03-15.csv", f"no,{HEAD}1,{RENT}2,{TRAM}")
    site.deliver("giro_2026-03-31.csv", f"no,{HEAD}1,{TRAM}2,{WAGE}")
    site.deliver("card_2026-03-31.csv", f"no,{HEAD}1,{TRAM}")
    site.run()
    assert total(site) == (4, 396)


def test_a_bad_row_takes_no_number_from_a_good_one(site):
    site.project(BANK.replace("key =", 'on_error = "quarantine"\nmax_errors = 5\nkey ='))
    empty = "2026-03-09,fee,\n"
    batch = site.load("bank_2026-03-15.csv", HEAD + "2026-03-09,fee,lots\n2026-03-09,fee,,,x\n" + empty)
    assert (batch.good, batch.errors, site.warehouse.errors(batch.batch).num_rows) == (1, 2, 2)
    site.load("bank_2026-03-31.csv", HEAD + empty)
    assert total(site) == (1, None)


def test_with_whole_days_a_changed_row_replaces_the_old_one(site):
    site.project(BANK.replace("key =", 'list_per = "date"\nkey ='))
    site.load("bank_2026-03-15.csv", HEAD + RENT + "2026-03-09,pending,-2\n")
    site.load("bank_2026-03-31.csv", HEAD + TRAM + WAGE)
    assert total(site) == (3, 398)


@pytest.mark.slow
def test_edits_of_the_columns_keep_the_count(site):
    site.project(BANK).load("bank_2026-03-15.csv", HEAD + RENT + TRAM)
    before = ids(site)
    site.edit('"decimal(12,2)"', '"decimal(14,3)"\nkind = "text"')
    with pytest.raises(ProjectError, match="row_id of bank changes"):
        site.run()
    with pytest.raises(ProjectError, match=r"kind is missing.*optional = true"):
        site.warehouse.migrate(confirmed=True)
    site.edit('kind = "text"', 'kind = { type = "text", optional = true }')
    site.load("bank_2026-03-31.csv", f"kind,{HEAD}travel,{TRAM}pay,{WAGE}")
    assert total(site) == (3, 398) and set(before) < set(ids(site))
    site.edit('date = "date"', 'date = "timestamp"')
    site.warehouse.migrate(confirmed=True)
    site.load("bank_2026-04-01.csv", HEAD + TRAM + WAGE)
    assert total(site) == (3, 398) and not set(before) & set(ids(site))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('key = "row_id"', 'key = "text"', "Name it in the key"),
        ("row_id = true", 'row_id = ["txt"]', 'Did you mean "text"'),
        ("row_id = true", "row_id = true, pad = 3", "not delivered"),
        ("key =", 'inscribed_at = "date"\nkey =', "Use a delivered key"),
        (
            'text = "text"',
            "text = {personal = true}\nwho = {subject = true, optional = true}",
            "whose they are",
        ),
    ],
)
def test_settings_that_would_miscount_are_refused(site, old, new, message):
    with pytest.raises(ProjectError, match=message):
        site.project(BANK.replace(old, new)).run()


PEOPLE = """
    [sources.members]
    files = "inbox/members.csv"
    delivery = "snapshot"
    key = "id"
    subject = true
    columns = { id = "text" }
    [facts.dues]
    from = "bank"
    at = "date"
    measures = ["amount"]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "columns",
    [
        'text = { personal = true }\nwho = { references = "members" }',
        "text = { personal = true }\nwho = { subject = true }",
        'who = { references = "members", owner = false }',
    ],
)
def test_erasing_one_payer_changes_no_other_row_and_no_total(site, columns):
    site.project(BANK.replace('text = "text"', columns) + PEOPLE)
    site.deliver("members.csv", "id\nbob-88\n" + "ann-77\n" * ("members" in columns))
    head = "date,amount,who,text\n"
    ann, bob, guest = (f"2026-03-09,20,{who}\n" for who in ("ann-77,from Annabel", "bob-88,from Bob", ","))
    site.load("bank_2026-03-09.csv", head + ann + ann + guest)
    site.load("bank_2026-03-10.csv", head + bob)  # equal but for the person
    assert total(site) == (4, 80)
    hers = [row_id for (row_id,) in site.rows("SELECT row_id FROM latest.bank WHERE who = 'ann-77'")]
    others = {row for row in ids(site) if row[0] not in hers}

    site.warehouse.erase("bank" if "subject" in columns else "members", "ann-77")
    erased = ids(site)
    assert len(erased) == 4 and others < set(erased)
    assert site.load("bank_2026-03-11.csv", head + guest + bob + ann + ann).new == 0
    site.warehouse.rebuild(vault=True)
    assert ids(site) == erased
    assert site.value("SELECT sum(amount) FROM mart.fact_dues") == Decimal(80)
    assert not traces(site, ["Annabel", hers[0][:20]], ["ann-77", *hers])
    assert site.cli("verify", "--deep").code == 0
