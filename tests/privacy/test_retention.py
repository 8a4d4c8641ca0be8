import pytest
from kit import utc
from traces import places, traces

from entrepot.errors import UsageError, WarehouseError

pytestmark = pytest.mark.slow


def test_undeclared_columns_expire_by_default_and_status_says_when(shop, sound):
    site = shop.site
    site.now = utc("2026-01-10")
    site.deliver("customers_2026-01-03.csv", "customer_id,nom,city,credit\nA1,Ann Renamed,Lyon,5\n")
    shop.stock()
    assert "undeclared columns of customers expire from 2026-02-09" in " ".join(site.warehouse.status().notes)
    site.now = utc("2026-02-10")
    assert "would remove the undeclared columns of 2 batches of customers" in str(
        site.run(dry_run=True).alterations
    )
    assert traces(site, ["@example.org"])
    site.run()
    assert traces(site, ["@example.org", "Xavier"]) == []
    assert traces(site, ["Ann Renamed"])  # its batch still waits for a person
    assert site.warehouse.status().notes == []
    site.warehouse.discard(4)
    assert traces(site, ["Ann Renamed"]) == []
    sound(site)


@pytest.mark.sample
def test_undeclared_columns_can_be_kept(shop):
    site = shop.site
    site.edit("subject = true", "subject = true\nretention.undeclared = false")
    site.now = utc("2026-01-10")
    shop.stock().site.now = utc("2027-01-10")
    site.run()
    assert traces(site, ["@example.org"]) and not traces(site, ["Xavier"])


def test_expired_raw_batches_take_their_bad_values_along_and_replay_says_so(shop, sound):
    site = shop.site
    site.edit(
        "subject = true", 'subject = true\nretention.raw = "7 days"\non_error = "quarantine"\nmax_errors = 1'
    )
    site.now = utc("2026-01-10")
    shop.customers("2026-01-03", more="QX-9001,Quentin,Pau,Xanadu,\n")
    shop.stock().site.now = utc("2026-01-18")
    assert site.run().alterations == ["Retention removed the raw copy of 3 batches of customers."]
    assert traces(site, ["@example.org", "Xanadu"]) == []
    assert site.run().batches == []
    with pytest.raises(WarehouseError, match="has expired"):
        site.warehouse.rebuild(vault=True)
    receipt = site.warehouse.erase("customers", shop.key, "QX-9001")
    assert "customers_2026-01-01.csv" in " ".join(receipt.beyond)
    assert traces(site, shop.planted, [shop.key, "QX-9001"]) == []
    sound(site, replay=False)


@pytest.mark.parametrize("split", ["", 'satellites = { place = "city" }'])
def test_closed_versions_expire_and_the_version_that_held_then_stays_whole(shop, sound, split):
    site = shop.site
    site.edit("subject = true", f'subject = true\nretention.versions = "1 year"\n{split}')
    site.now = utc("2026-07-01")
    for day, city, credit in [
        ("01-01", "Oldtown", 1),
        ("02-01", "Toul", 1),
        ("03-01", "Toul", 2),
        ("06-01", "Pau", 2),
    ]:
        shop.customers(f"2026-{day}", city, credit)
    site.run()
    assert any(place.startswith("vault.") for place in places(traces(site, ["Oldtown"])))
    site.now = utc("2027-04-01")
    assert "would remove 2 rows of versions of customers" in str(site.run(dry_run=True).alterations)
    site.run()
    versions = """SELECT city, credit, extract(month FROM inscribed_from)
        FROM history.customers WHERE name LIKE 'Z%' ORDER BY 3"""
    assert site.rows(versions) == [("Toul", 2, 3), ("Pau", 2, 6)]
    assert all(".entrepot/raw" in place for place, _ in traces(site, ["Oldtown"]))
    assert "complete from 2026-03-31" in " ".join(site.warehouse.status().notes)
    with pytest.raises(UsageError, match="have expired"):
        site.warehouse.undo(3)
    site.warehouse.undo(4)
    assert site.rows(versions) == [("Toul", 2, 3)]
    sound(site)


def test_inactive_people_expire_unless_a_row_refers_to_them_and_may_return(shop, sound):
    site = shop.site
    site.edit('delivery = "snapshot"', 'delivery = "changes"\nretention.inactive = "3 years"')
    site.now = utc("2028-01-10")
    shop.stock()
    site.load("sales_2028-01-01.csv", "sale_id,customer_id,address,sold_at,amount\nS7,A1,1 High St,,1\n")
    site.warehouse.restrict("customers", "B2")
    site.now = utc("2029-06-01")
    assert "would remove 1 person of customers" in str(site.run(dry_run=True).alterations)
    assert shop.traces()
    site.run()
    assert shop.traces() == []
    assert site.rows("SELECT customer_id FROM latest.customers ORDER BY 1") == [("A1",), ("B2",)]
    assert site.value("SELECT sum(amount) FROM mart.fact_sales") == 43.5
    shop.customers("2026-01-01", more="\n")
    assert site.run().batches[0].erased == 1
    shop.customers("2029-05-01", city="Toul")
    site.run()
    assert site.rows("SELECT city FROM history.customers WHERE name = 'Zelda Quorn'") == [("Toul",)]
    sound(site)


def test_someone_whom_the_snapshots_still_list_is_not_inactive(shop):
    site = shop.site
    site.edit("subject = true", 'subject = true\nretention.inactive = "1 year"')
    site.now = utc("2028-01-10")
    without = "customer_id,name,city,credit\nA1,Ann Able,Lyon,5\nB2,Bob Baker,Nice,7\n"
    site.deliver("customers_2026-02-01.csv", without)
    site.deliver("customers_2028-01-01.csv", without)
    assert shop.stock().traces() == []
    assert site.value("SELECT count(*) FROM latest.customers") == 2
