"""What `init` proposes from the first files stays right when the next one comes."""

import json
import random
import tomllib

import pytest

from entrepot.api.discovery import init

pytestmark = pytest.mark.slow


def propose(site, files):
    for name, content in files.items():
        site.deliver(name, content)
    project = tomllib.loads(init(site.folder / "inbox", project=site.folder).text)
    site.run()
    return next(iter(project["sources"].values()))


def total(site, fact):
    assert set(site.statuses()) == {"loaded"}
    return site.rows(f"SELECT count(*), sum(amount) FROM mart.fact_{fact}")[0]


HEAD = "Text,Booked,Amount\n"  # the texts of the first file are unique by chance
EARLY = HEAD + "rent,2026-03-02,-500.00\ntram,2026-03-09,-2.00\n"
LATE = HEAD + "tram,2026-03-09,-2.00\ntram,2026-03-09,-2.00\nrent,2026-03-28,-500.00\n"


@pytest.mark.parametrize(
    ("samples", "name"),
    [
        ({"giro_2026-03-09.csv": EARLY}, "giro_2026-03-31.csv"),
        ({"giro.csv": EARLY}, "giro.csv"),
        ({"giro_1.csv": EARLY, "giro_2.csv": LATE}, "giro_3.csv"),
    ],
)
def test_the_rows_that_downloads_share_count_once(site, samples, name):
    assert propose(site, samples)["columns"]["row_id"] == {"type": "text", "row_id": True}
    site.load(name, LATE + "wage,2026-03-30,900.00\n")
    assert total(site, "giro") == (5, -104)


@pytest.mark.parametrize("samples", [1, 3])
def test_equal_sales_of_different_days_are_not_taken_for_shared_rows(site, samples):
    draw, products = random.Random(1), ["milk,2026-10-20,1.00", "eggs,2026-10-28,1.00", "ham,2026-10-24,1.00"]
    files = [
        (
            f"sales_2026-10-0{day}.csv",
            "\n".join(["product,best_before,amount", *draw.choices(products, k=12), ""]),
        )
        for day in (1, 2, 3, 4)
    ]
    propose(site, dict(files[:samples]))
    for file in files[samples:]:
        site.load(*file)
    assert site.value("SELECT count(*) FROM latest.sales") == 48


def test_an_edit_of_a_file_that_keeps_its_name_counts_once(site):
    propose(site, {"giro.csv": LATE})
    site.load("giro.csv", LATE.replace("-500", "-50"))
    assert total(site, "giro") == (3, -54)


def test_what_differs_between_downloads_is_no_part_of_the_id(site):
    def download(first, last):
        rows = [
            f"{n - first + 1},2026-06-{last // 10},2026-05-{n // 10 + 1:02},item {n},-1.00,{n + last}.00"
            for n in range(first, last)
        ]
        return "\n".join(["No,Exported,Booked,Text,Amount,Total Balance", *rows])

    source = propose(site, {"giro_2026-06-15.csv": download(0, 150)})
    assert source["ignore"] == ["Exported", "No"]
    assert source["columns"]["row_id"]["row_id"] == ["booked", "text", "amount"]
    site.load("giro_2026-06-25.csv", download(110, 250))
    assert total(site, "giro") == (250, -250)


def test_equal_rows_of_two_accounts_both_count(site):
    files = {"giro_ann_2026-03-31.csv": LATE, "giro_bob_2026-03-31.csv": LATE}
    assert propose(site, files)["key"] == ["part", "row_id"]
    assert total(site, "giro") == (6, -1008)


def test_numbered_shops_are_not_taken_for_downloads(site):
    rows = "day,item,amount\n2026-10-01,tea,2\n2026-10-01,{0},3\n2026-10-02,{0},3\n"
    propose(site, {"sales_1.csv": rows.format("bun"), "sales_2.csv": rows.format("pie")})
    assert total(site, "sales") == (6, 16)


def test_a_payer_can_be_erased_from_what_is_proposed(site):
    rows = "day,email,amount\n2026-10-01,a@example.org,2\n2026-10-02,b@example.org,2\n"
    propose(site, {"payments_2026-10-20.csv": rows})
    site.warehouse.erase("payments", "a@example.org")
    site.load("payments_2026-10-21.csv", rows + "2026-10-02,c@example.org,2\n")
    assert total(site, "payments") == (3, 6)


def as_json(day, orders):
    records = [
        {"id": id, "day": day, "total": 1.5, "lines": [{"sku": s} for s in skus]} for id, skus in orders
    ]
    return json.dumps({"orders": records})


def as_xml(day, orders):
    lines = {id: "".join(f"<line><sku>{sku}</sku></line>" for sku in skus) for id, skus in orders}
    order = '<order id="{}"><day>{}</day><total>1.5</total><lines>{}</lines></order>'
    return f"<orders>{''.join(order.format(id, day, own) for id, own in lines.items())}</orders>"


@pytest.mark.parametrize(
    ("name", "write", "sampled"),
    [
        ("orders_{}.json", as_json, "AB"),
        ("orders.json", as_json, "AB"),
        ("orders_{}.xml", as_xml, "AB"),
        ("orders_{}.xml", as_xml, "A"),
    ],
)
def test_an_order_that_comes_again_has_only_its_new_lines(site, name, write, sampled):
    def skus():
        lines = "SELECT string_agg(sku, '' ORDER BY place) FROM latest.order_lines WHERE order_id = o.id"
        return [found or "" for (found,) in site.rows(f"SELECT ({lines}) FROM latest.orders o ORDER BY id")]

    propose(site, {name.format("2026-10-01"): write("2026-10-01", [(7, sampled), (8, "C")])})
    site.load(name.format("2026-10-02"), write("2026-10-02", [(7, "B"), (9, "DE")]))
    assert skus() == ["B", "C", "DE"]
    site.load(name.format("2026-10-03"), write("2026-10-03", [(8, ""), (10, "")]))
    assert skus() == ["B", "", "DE", ""]
    assert site.value("SELECT count(*) FROM mart.fact_order_lines") == 3
    assert site.rows("SELECT notes FROM audit.batches WHERE notes IS NOT NULL") == []


@pytest.mark.sample
@pytest.mark.parametrize(
    ("given", "proposed"),
    [("Asia/Tokyo", "Asia/Tokyo"), (":Europe/Paris", "Europe/Paris"), ("CET-1CEST", "UTC")],
)
def test_the_machines_zone_is_proposed(site, monkeypatch, given, proposed):
    monkeypatch.setenv("TZ", given)
    for samples in ([], [site.deliver("shops.csv", "id,name\n1,a")]):
        assert tomllib.loads(init(*samples, project=site.folder, dry_run=True).text)["timezone"] == proposed
