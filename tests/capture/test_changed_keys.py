"""People's rights follow them from key to key."""

import pytest
from capture.logs import captured, event, from_files, latest, lines
from traces import traces

pytestmark = pytest.mark.slow

COLUMNS = 'id = "text"\nname = { personal = true }'
STAR = '[dimensions.item]\nfrom = "items"\noverwrite = ["name"]\n[sources.items]'


@pytest.fixture
def log(site):
    from_files(site, COLUMNS, "subject = true").edit("[sources.items]", STAR)
    site.load(
        "1.jsonl", lines(event("c", 1, id="key-old", name="Zelda"), event("c", 2, id="ann", name="Ann"))
    )
    return site


def renamed(lsn, old, new, name="Zelda", time=None):
    """As a connector sends it."""
    return [event("d", lsn, time, before={"id": old}), event("c", lsn, time, id=new, name=name)]


def gone(site, *keys):
    assert site.cli("verify", "--deep").code == 0
    return traces(site, ["Zelda"], keys) == []


@pytest.mark.parametrize("given", ["key-old", "key-mid", "key-new"])
def test_any_of_a_persons_keys_leads_to_the_others(log, given):
    log.load("2.jsonl", lines(*renamed(3, "key-old", "key-mid")))
    log.load("3.jsonl", lines(event("u", 4, before={"id": "key-mid"}, id="key-new", name="Zelda")))
    shown = log.warehouse.subject("items", given).records
    assert {record.values["id"] for record in shown} == {"key-old", "key-mid", "key-new"}
    assert "they have had 2 other keys" in log.cli("erase", "items", given, "--yes").err
    assert gone(log, "key-old", "key-mid", "key-new")
    assert latest(log) == [("ann", "Ann")]


@pytest.mark.parametrize("given", ["key-old", "key-new"])
def test_a_change_of_key_that_comes_after_the_erasure_brings_nobody_back(log, given):
    log.warehouse.erase("items", given, allow_unknown=True)
    log.deliver("2.jsonl", lines(*renamed(3, "key-old", "key-new")))
    assert log.run(dry_run=True).batches[0].erased == 2
    assert log.warehouse.journal()["erased"] == 1
    log.run()
    assert gone(log, "key-old", "key-new")
    assert latest(log) == [("ann", "Ann")]


def test_a_restriction_goes_along_to_a_new_key(log):
    log.warehouse.restrict("items", "key-old")
    log.load("2.jsonl", lines(*renamed(3, "key-old", "key-new")))
    assert log.rows("SELECT name FROM mart.dim_item WHERE member = 'known'") == [("Ann",)]
    assert log.warehouse.restrict("items", "key-new", lift=True) == 2


def test_an_objection_goes_along_to_a_new_key(log):
    log.edit("subject = true", 'subject = true\npurpose = "ads"')
    log.edit("[sources.items]", '[marts.ads]\npurpose = "ads"\ndimensions = ["item"]\n[sources.items]')
    log.warehouse.object("items", "key-old", purpose="ads")
    log.load("2.jsonl", lines(*renamed(3, "key-old", "key-new")))
    assert log.rows("SELECT name FROM mart_ads.dim_item WHERE member = 'known'") == [("Ann",)]
    assert log.warehouse.object("items", "key-new", purpose="ads", lift=True).changed == 2


def test_nobody_else_is_erased_for_having_had_the_same_key(log):
    log.load("2.jsonl", lines(*renamed(3, "key-old", "key-new"), *renamed(4, "ann", "key-old", "Ann")))
    assert "is not followed" in log.cli("erase", "items", "key-new", "--yes").err
    assert latest(log) == [("key-old", "Ann")]

    later = int(log.warehouse.workspace.now().timestamp() * 1000) + 60_000
    log.load("3.jsonl", lines(*renamed(5, "key-old", "key-new", "Ann", later)))
    assert log.value("SELECT count(*) FROM history.items WHERE name = 'Ann'") == 2


@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_a_databases_own_log_tells_a_change_of_key_from_a_deletion_and_an_insert(site, request, server):
    database = request.getfixturevalue(server)
    database.execute("CREATE TABLE items (id varchar(20) PRIMARY KEY, name text)")
    database.execute("INSERT INTO items VALUES ('key-old', 'Zelda')")
    captured(site, database, COLUMNS, extra="subject = true").run()
    with database.connect(autocommit=False) as connection, connection.cursor() as cursor:
        cursor.execute("UPDATE items SET id = 'key-new'")
        cursor.execute("DELETE FROM items")
        cursor.execute("INSERT INTO items VALUES ('ann', 'Ann')")
        connection.commit()
    site.run()
    assert site.warehouse.erase("items", "key-new").erased == 2
    assert gone(site, "key-old", "key-new")
    assert latest(site) == [("ann", "Ann")]
