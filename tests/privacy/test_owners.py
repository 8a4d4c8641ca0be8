"""Whose data is it: several references, hand-overs, link tables, holds and readmission."""

from datetime import timedelta

import pytest
from kit import utc
from traces import traces

from entrepot.errors import ProjectError

pytestmark = pytest.mark.slow


def source(name, columns, more="", delivery="snapshot", key='"id"'):
    return f"""
[sources.{name}]
files = "inbox/{name}_{{date}}.csv"
delivery = "{delivery}"
key = {key}
max_change = false
allow_repeats = true
{more}
columns = {{ {columns} }}
"""


CUSTOMERS = source("customers", 'id = "text", name.personal = true', "subject = true")
STAFF = source("staff", 'id = "text"', "subject = true")
ORDER = 'id = "text", who.references = "customers", clerk.references = "staff", address.personal = true'
ORDERS = source("orders", ORDER, "# owners", "changes")
ACCOUNTS = source("accounts", 'id = "text", holder.references = "customers"', "# accounts")
ENTRY = 'id = "text", account.references = "accounts", label.personal = true'
ENTRIES = source("entries", ENTRY, 'absent = "kept"\n# entries')
ENTRIES += '[facts.entries]\nfrom = "entries"\ndegenerate = ["label"]\n'
HOLD = 'legal_hold = { for = "10 years", reason = "invoices" }'
HEADERS = {"customers": "id,name", "orders": "id,who,clerk,address", "accounts": "id,holder"}
HEADERS |= {"entries": "id,account,label", "holders": "account,who", "staff": "id"}


def deliver(site, day, **rows):
    for name, lines in rows.items():
        lines = lines.replace(" ", "\n")
        header = "" if lines.startswith(("id,", "who,")) else HEADERS[name] + "\n"
        site.deliver(f"{name}_2026-01-{day:02}.csv", f"{header}{lines}\n")


def load(site, day, **rows):
    deliver(site, day, **rows)
    return site.run()


def labels(site, relation="latest.entries"):
    return [label for (label,) in site.rows(f"SELECT label FROM {relation} ORDER BY id")]


def shown(site, kind, key):
    return {value for record in site.warehouse.subject(kind, key).records for value in record.values.values()}


@pytest.fixture
def bank(site):
    """A1 passes from C1 to C2 on the 3rd."""
    site.project(CUSTOMERS + ACCOUNTS + ENTRIES)
    deliver(site, 1, customers="C1,Ulmo C2,Brix", accounts="A1,C1")
    deliver(site, 2, entries="T1,A1,UlmoRent")
    load(site, 3, accounts="A1,C2", entries="T1,A1,UlmoRent T2,A1,BrixRent")
    return site


def test_an_undecided_row_stops_every_request_until_the_project_says_whose_it_is(site):
    site.project(CUSTOMERS + STAFF + ORDERS)
    load(site, 1, orders="id,who,clerk,address,note O1,C1,E1,Ulmostreet,Doorcode")
    for command in (["erase", "--yes"], ["subject"], ["restrict"]):
        result = site.cli(*command, "staff", "E1")
        assert result.code and "orders.address" in result.err and "Ulmostreet" not in result.out
        assert all(line in result.err for line in ['to = "who"', 'to = "clerk"', 'to = ["who", "clerk"]'])
    assert site.warehouse.journal()["erased"] == site.warehouse.journal()["restricted"] == 0
    assert "orders does not say whose" in site.cli("register").out
    site.edit("# owners", 'belongs_to = "who"')
    assert shown(site, "staff", "E1") == {"E1"}
    assert shown(site, "customers", "C1") == {"O1", "C1", "Ulmostreet", "Doorcode"}
    site.warehouse.erase("staff", "E1")
    assert site.warehouse.raw(1).to_pylist()[0]["note"] == "Doorcode"
    assert site.rows("SELECT * FROM latest.orders") == [("O1", "C1", None, "Ulmostreet")]


def test_nothing_is_asked_where_the_references_agree_but_a_later_row_where_they_differ_stays_out(site):
    site.project(CUSTOMERS + ORDERS.replace('"staff"', '"customers"'))
    load(site, 1, orders="O1,C1,C1,Ulmostreet")
    site.warehouse.erase("customers", "C1")
    deliver(site, 2, orders="O2,C1,C2,Ulmolane O3,C2,C1,Brixlane")
    with pytest.raises(ProjectError, match="nothing was loaded"):
        site.run()
    site.edit("# owners", 'belongs_to = "who"')
    site.run()
    assert site.rows("SELECT address FROM latest.orders ORDER BY id") == [(None,), (None,), ("Brixlane",)]
    assert traces(site, ["Ulmo"]) == []


def test_retention_keeps_the_people_of_undecided_rows_and_says_so(site):
    site.project(CUSTOMERS + STAFF.replace("true\ncol", 'true\nretention.inactive = "1 day"\ncol') + ORDERS)
    deliver(site, 1, staff="E1 E2", orders="O1,C1,E1,Ulmostreet")
    site.now = utc("2026-06-01")
    assert "orders.address" in site.cli("run").err
    assert site.rows("SELECT * FROM latest.staff") == [("E1",)]
    assert site.value("SELECT address FROM latest.orders") == "Ulmostreet"


def test_each_holder_has_the_entries_that_began_in_their_time(bank, sound):
    assert {"UlmoRent", "BrixRent"} & shown(bank, "customers", "C2") == {"BrixRent"}
    bank.warehouse.restrict("customers", "C1")
    assert labels(bank, "mart.fact_entries") == [None, "BrixRent"]
    bank.warehouse.erase("customers", "C1")
    load(bank, 4, entries="T1,A1,UlmoRent T2,A1,BrixRent T3,A1,BrixPay")
    assert labels(bank) == [None, "BrixRent", "BrixPay"]
    load(bank, 5, entries="T1,A1,BrixEdit")
    assert labels(bank) == ["BrixEdit", "BrixRent", "BrixPay"]
    assert traces(bank, ["Ulmo"]) == []
    sound(bank)


@pytest.mark.parametrize("command", ["erase", "restrict"])
def test_a_hand_over_that_is_undone_later_takes_the_entries_that_then_are_theirs(bank, command):
    getattr(bank.warehouse, command)("customers", "C1")
    bank.warehouse.undo(bank.value("SELECT max(batch) FROM audit.batches WHERE source = 'accounts'"))
    assert labels(bank, "mart.fact_entries") == [None, None]
    assert bool(traces(bank, ["BrixRent"])) == (command == "restrict")


def test_a_hand_over_in_a_rejected_batch_spares_the_entries_until_it_is_discarded(bank):
    bank.warehouse.erase("customers", "C2")
    load(bank, 4, accounts="A1,C1 ,C1", entries="T3,A1,Disputed")
    assert labels(bank) == ["UlmoRent", None, "Disputed"]
    bank.warehouse.discard(bank.value("SELECT batch FROM audit.batches WHERE status = 'rejected'"))
    assert traces(bank, ["Disputed"]) == []


def test_entries_that_came_before_the_news_of_a_hand_over_return_when_they_are_delivered_again(bank):
    bank.warehouse.erase("customers", "C2")
    load(bank, 5, entries="T3,A1,UlmoPay")
    load(bank, 4, accounts="A1,C1")
    load(bank, 6, entries="T2,A1,BrixRent T3,A1,UlmoPay")
    assert labels(bank) == ["UlmoRent", None, "UlmoPay"]


def test_the_version_of_an_erased_holder_is_not_shown_to_the_next(bank):
    bank.warehouse.erase("customers", "C1")
    records = bank.warehouse.subject("customers", "C2").records
    assert [r.state for r in records if r.source == "accounts"] == ["current", "delivered"]


def test_a_superseded_row_does_not_date_the_value_that_it_lost(bank):
    load(bank, 4, accounts="A1,C2 A2,C3", entries="T1,A2,UlmoRent")
    bank.warehouse.undo(bank.value("SELECT max(batch) FROM audit.batches WHERE source = 'entries'"))
    bank.warehouse.erase("customers", "C1")
    load(bank, 5, accounts="A1,C2 A2,C2", entries="T1,A2,UlmoRent")
    assert "UlmoRent" in shown(bank, "customers", "C2") - shown(bank, "customers", "C3")


def test_expiring_versions_keeps_those_that_say_whose_the_entries_are(bank):
    bank.edit("# accounts", 'retention.versions = "1 day"')
    bank.run()
    bank.warehouse.erase("customers", "C2")
    assert labels(bank) == ["UlmoRent", None]


def test_what_an_older_release_emptied_stays_empty_but_the_new_holder_is_spared(bank):
    bank.warehouse.erase("customers", "C1")
    with bank.warehouse.workspace.connect("write") as engine, engine.transaction():
        engine.drop("audit", "erased_values")  # format 2 had no such table
    load(bank, 4, entries="T1,A1,UlmoRent T3,A1,BrixPay")
    assert labels(bank) == [None, "BrixRent", "BrixPay"]


def test_a_joint_account_is_shown_as_shared_and_goes_with_its_last_holder(site, sound):
    pair = 'account.references = "accounts", who.references = "customers"'
    site.project(
        CUSTOMERS
        + source("accounts", 'id = "text", iban.personal = true')
        + source("holders", pair, key='["account", "who"]')
    )
    load(site, 1, customers="C1,Ulmo C2,Brix", accounts="id,iban A1,XXJOINT", holders="A1,C1 A1,C2")
    assert shown(site, "customers", "C1") == {"C1", "Ulmo", "A1", "XXJOINT"}
    assert "shared: also someone else's, and kept until they are erased too" in (
        site.cli("subject", "customers", "C1").out
    )
    site.warehouse.erase("customers", "C1")
    assert site.value("SELECT iban FROM latest.accounts") == "XXJOINT"
    load(site, 2, holders="A1,C1", accounts="id,iban A1,XXJOINT")  # C2 has left, but it was theirs too
    assert site.value("SELECT iban FROM latest.accounts") == "XXJOINT"
    site.warehouse.erase("customers", "C2")
    assert traces(site, ["XXJOINT"]) == []
    sound(site)


def test_an_address_that_people_refer_to_goes_with_the_last_of_them_and_stays_gone(site, sound):
    site.project(
        CUSTOMERS.replace("name.personal = true", 'home.references = "homes"')
        + source("homes", 'id = "text", street.personal = true', 'belongs_to = "customers"')
    )
    rows = {"customers": "id,home C1,H1 C2,H1 C3,H2", "homes": "id,street H1,Ulmostreet H2,Tavilane"}
    load(site, 1, **rows)
    site.warehouse.erase("customers", "C1")
    load(site, 2, **rows)
    assert traces(site, ["Ulmostreet"])
    site.warehouse.erase("customers", "C2")
    load(site, 3, homes=rows["homes"])
    assert site.rows("SELECT * FROM latest.homes ORDER BY id") == [("H1", None), ("H2", "Tavilane")]
    assert traces(site, ["Ulmostreet"]) == []
    sound(site)


def test_sub_accounts_belong_to_the_holder_of_their_main_account(site):
    columns = (
        'id = "text", holder.references = "customers", main.references = "accounts", label.personal = true'
    )
    site.project(CUSTOMERS + source("accounts", columns, 'belongs_to = ["holder", "main"]'))
    load(site, 1, accounts="id,holder,main,label A1,C1,,x A2,,A1,x A3,,A2,x A4,C2,A3,joint")
    site.warehouse.erase("customers", "C1")
    assert labels(site, "latest.accounts") == [None, None, None, "joint"]


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ("", "T1,A1,UlmoRent ,A2,x"),
        ('on_error = "quarantine"\nmax_errors = 9', "T1,A1,UlmoRent T1,A1,UlmoPay T2,A2,x"),
        ("", "T1,A1,UlmoRent,surplus"),
    ],
    ids=["rejected", "quarantined", "malformed"],
)
def test_a_hold_covers_a_row_that_is_not_loaded_until_that_is_discarded(site, settings, rows):
    site.project(CUSTOMERS + ACCOUNTS + ENTRIES.replace("# entries", f"{HOLD}\n{settings}"))
    batch = load(site, 1, customers="C1,Ulmo C2,Brix", accounts="A1,C1", entries=rows).batches[-1]
    receipt = site.warehouse.erase("customers", "C1", "C2")
    assert (receipt.erased, receipt.restricted) == (1, 1)
    assert traces(site, ["UlmoRent"])
    if not settings:
        site.warehouse.discard(batch.batch)
        assert traces(site, ["Ulmo"]) == []


@pytest.mark.parametrize("absent", ["kept", "deleted"])
def test_after_readmission_no_row_counts_twice(site, sound, absent):
    columns = 'who.references = "customers", month = "text", amount = "integer"'
    site.project(CUSTOMERS + source("fees", columns, f'absent = "{absent}"', key='["who", "month"]'))
    load(site, 1, fees="who,month,amount C1,09,100 C2,09,1")
    site.warehouse.erase("customers", "C1")
    site.warehouse.readmit("customers", "C1")
    load(site, 2, fees="who,month,amount C1,09,100 C1,10,10 C2,09,1")
    theirs = "SELECT sum(amount), sum(CASE WHEN who = 'C1' THEN amount END) FROM latest.fees"
    assert site.rows(theirs) == [(111, 10 if absent == "kept" else 110)]
    site.warehouse.erase("customers", "C1")
    assert site.rows(theirs) == [(111, None)]
    sound(site)


def test_status_does_not_wait_for_the_parent_of_a_stand_in(site):
    site.project("""
        [sources.customers]
        files = "inbox/customers.csv"
        delivery = "snapshot"
        key = "id"
        subject = true
        columns.id = "text"

        [sources.fees]
        files = "inbox/fees.csv"
        delivery = "changes"
        key = ["customer", "month"]
        columns = { customer = { references = "customers" }, month = "text" }
    """)
    site.deliver("customers.csv", "id\nC1\nC2\n")
    site.load("fees.csv", "customer,month\nC1,May\nC9,May\n")
    before = site.cli("status").out
    site.warehouse.erase("customers", "C1")
    assert next(line for line in before.splitlines() if "incomplete" in line) in site.cli("status").out


def test_entries_on_an_account_keep_its_holders_active(site):
    pair = 'account.references = "accounts", who.references = "customers"'
    people = CUSTOMERS.replace('"snapshot"', '"changes"\nretention.inactive = "20 days"')
    accounts = source("accounts", 'id = "text"', delivery="changes")
    site.project(people + accounts + source("holders", pair, "", "changes", '["account", "who"]') + ENTRIES)
    site.now = utc("2026-01-29") + timedelta(hours=1)
    deliver(site, 1, customers="C1,Ulmo C2,Brix", accounts="id,n A1,1 A2,2", holders="A1,C1 A2,C2")
    load(site, 28, entries="T1,A1,UlmoRent")
    assert site.rows("SELECT id FROM latest.customers") == [("C1",)]
