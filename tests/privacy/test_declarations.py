import io
import json

import pytest
from traces import traces

from entrepot.errors import ProjectError, UsageError, WarehouseError
from entrepot.privacy.encryption import decrypt, encrypt

KEY = '[privacy]\nencryption_key = "${SHOP_KEY}"\n[sources.customers]'


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('references = "customers", ', "", "sources.sales.columns.address: It is personal, but no reference"),
        ("subject = true", "", "sources.customers.columns.name: It is personal, but no reference"),
        ('city = "text"', 'city = { special = "health" }', "exception of Article 9"),
        ('customer_id = "text"', "customer_id = { pseudonymise = true }", "on both, or on neither"),
        ("min = 0", "pseudonymise = true", "must be text"),
        ("subject = true", 'subject = true\nbasis = "contrct"', 'Did you mean "contract"'),
        ("subject = true", 'subject = true\ndrop = "city"', "city is declared"),
        ('key = "sale_id"', 'key = "sale_id"\nretention.inactive = "1 year"', "It applies to people"),
        (
            'key = "sale_id"',
            'key = "sale_id"\nlegal_hold = { for = "1 y", from = "amount", reason = "" }',
            "sold_at",
        ),
        (
            "[sources.customers]",
            '[privacy]\nencryption_key = "hunter2"\n[sources.customers]',
            "Name a variable",
        ),
    ],
)
def test_a_declaration_that_cannot_be_honoured_is_a_project_error(shop, old, new, said):
    shop.site.edit(old, new)
    with pytest.raises(ProjectError, match=said):
        shop.site.run()


def test_a_dropped_column_is_never_stored_whatever_the_state_of_the_delivery(shop):
    site = shop.site
    site.edit("subject = true", 'subject = true\ndrop = "E-Mai*"')
    shop.customers("2026-01-01")
    shop.customers("2026-01-02", more="C3,Cy,Pau,1,cy@example.org,surplus\n")
    site.deliver("customers_2026-01-03.csv", "D4,Di,Pau,1,di@example.org\nE5,Ed,Pau,1,ed@example.org\n")
    site.run()
    assert site.statuses() == ["loaded", "rejected", "rejected"]
    assert traces(site, ["@example.org"]) == []


def _pseudonymise(site):
    site.edit('customer_id = "text"', 'customer_id = { pseudonymise = true, case = "upper" }')
    site.edit('references = "customers"', 'references = "customers", pseudonymise = true')


@pytest.mark.slow
def test_pseudonymised_keys_still_meet_and_are_erased_by_their_real_value(shop, sound):
    site = shop.site
    _pseudonymise(site)
    assert site.run(dry_run=True).exit_code == 0
    site.deliver("sales_2026-01-03.csv", "sale_id,customer_id,address,sold_at,amount\nS8, zk-4471 ,x,,1\n")
    site.deliver("sales_2026-01-04.csv", "sale_id,client,address,sold_at,amount\nS9,ZK-4471,x,,1\n")
    shop.stock()
    assert traces(site, [], [shop.key]) == []
    assert site.value("SELECT count(*) FROM latest.sales JOIN latest.customers USING (customer_id)") == 3
    pseudonym = site.value("SELECT customer_id FROM latest.customers WHERE name = 'Zelda Quorn'")
    shop.erase()
    assert traces(site, shop.planted, [pseudonym]) == []
    sound(site)


@pytest.mark.slow
def test_minimising_later_reaches_what_is_stored_and_cannot_be_taken_back(shop, sound):
    site = shop.stock().site
    site.edit("subject = true", 'subject = true\ndrop = "email"')
    site.edit("required = true, personal = true", "pseudonymise = true")
    with pytest.raises(ProjectError, match="migrate --yes"):
        site.run()
    assert site.cli("migrate", "--yes").code == 0
    assert traces(site, ["Zelda", "@example.org"]) == []
    shop.customers("2026-01-03", city="Nancy")
    assert site.run().batches[0].changed == 0
    site.edit('drop = "email"', 'drop = ["email", "fax"]')  # hashes nothing twice
    site.run()
    sound(site)
    site.edit("pseudonymise = true", "personal = true")
    assert "cannot be turned back" in site.cli("migrate", "--yes").err


@pytest.mark.slow
def test_encrypted_raw_batches_are_loaded_erased_and_replayed_with_the_key_only(shop, sound, monkeypatch):
    site = shop.site
    shop.customers("2025-12-31")
    site.run()
    site.edit("[sources.customers]", KEY)
    monkeypatch.setenv("SHOP_KEY", "short")
    with pytest.raises(ProjectError, match="too short"):
        site.run()
    monkeypatch.setenv("SHOP_KEY", "k" * 32)
    many = "".join(f"N{n},A1,{n:060},,1\n" for n in range(25_000))  # more than a page of Parquet
    site.deliver("sales_2026-01-01.csv", f"sale_id,customer_id,address,sold_at,amount\n{many}")
    assert shop.stock().site.value("SELECT count(*) FROM mart.fact_sales") == 25_002
    assert [place for place, _ in shop.traces() if place.startswith("the bytes of .entrepot")] == []
    shop.erase()
    assert shop.traces() == []
    assert {path.read_bytes()[:4] for path in site.folder.glob(".entrepot/raw/*/*")} == {b"PARE"}
    sound(site)
    monkeypatch.setenv("SHOP_KEY", "x" * 32)
    with pytest.raises(WarehouseError, match="encrypted"):
        site.warehouse.raw(1)


def test_an_encrypted_backup_opens_only_whole_and_with_its_key(shop, monkeypatch):
    shop.site.edit("[sources.customers]", KEY)
    monkeypatch.setenv("SHOP_KEY", "k" * 32)
    project, content, sealed, opened = (
        shop.site.warehouse.project,
        b"Zelda" * 500_000,
        io.BytesIO(),
        io.BytesIO(),
    )
    encrypt(project, io.BytesIO(content), sealed)
    decrypt(project, io.BytesIO(sealed.getvalue()), opened)
    assert opened.getvalue() == content and b"Zelda" not in sealed.getvalue()
    for key, given in (("k", sealed.getvalue()[:-20_000]), ("x", sealed.getvalue())):
        monkeypatch.setenv("SHOP_KEY", key * 32)
        with pytest.raises(UsageError, match="damaged"):
            decrypt(project, io.BytesIO(given), io.BytesIO())


@pytest.mark.slow
def test_subject_gives_all_that_is_held_on_them_with_its_origin_and_nothing_on_others(shop):
    site = shop.stock().site
    site.edit('key = "sale_id"', 'key = "sale_id"\npurpose = "Billing"')
    shop.customers("2026-01-02", city="Toul")
    shop.customers("2026-01-03", credit="-4")
    site.run()
    answer = site.cli("subject", "customers", shop.key, "--format", "json").out
    records = json.loads(answer)["records"]
    assert sorted((r["state"], r["values"]["city"]) for r in records if r["source"] == "customers") == [
        ("corrected", "Nancy"),
        ("current", "Toul"),
        *(("delivered", city) for city in ("Metz", "Metz", "Nancy", "Toul")),
        ("past", "Metz"),
    ]
    sale = next(record for record in records if record["source"] == "sales")
    assert (sale["values"]["amount"], sale["origins"][0]["delivery"], sale["origins"][0]["line"]) == (
        32.5,
        "sales_2026-01-02.csv",
        3,
    )
    readable = site.cli("subject", "customers", shop.key).out
    for told in (answer, readable):
        assert all(value in told for value in [*shop.planted, "Billing"])
        assert "Ann" not in told and "High St" not in told
    shop.erase()
    assert site.cli("subject", "customers", shop.key).out.splitlines()[1] == "Nothing is held on this person."


@pytest.mark.slow
def test_requests_and_looks_at_personal_values_are_logged_without_their_arguments(shop, monkeypatch):
    site = shop.stock().site
    site.cli("history", "customers", "--key", shop.key)
    site.cli("sql", "SELECT * FROM latest.customers WHERE name = 'Zelda Quorn'")
    site.cli("subject", "customers", shop.key)
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{shop.key}\nB2\n"))
    site.cli("erase", "customers", "-", "--yes")
    log = json.loads(site.cli("requests", "--format", "json").out)
    assert [(entry["action"], entry["about"]) for entry in log] == [
        ("history", "customers"),
        ("sql", ""),
        ("subject", "customers"),
        ("erase", "customers"),
    ]
    assert log[-1]["outcome"] == "2 people erased"
    assert shop.traces() == []


def test_the_register_says_where_each_personal_column_goes_and_what_is_not_declared(shop):
    site = shop.site
    declared = (
        'purpose = "Care | <b>all</b>"\nbasis = "contract"\nexception = "health care"\nrecipients = "Staff"'
    )
    site.edit(
        "subject = true",
        f'subject = true\n{declared}\nretention = {{ raw = "90 days", inactive = "3 years" }}',
    )
    site.edit('city = "text"', 'city = { special = "health" }')
    register = json.loads(site.cli("register", "--format", "json").out)
    customers = register["activities"][0]
    assert (customers["basis"], customers["exception"]) == (
        "contract (Article 6(1)(b))",
        "health care (Article 9(2)(h))",
    )
    assert "raw batches: 90 days" in customers["retention"]
    data = {datum["column"]: datum for datum in customers["data"]}
    assert [datum["nature"] for datum in data.values()] == ["identifier", "personal", "health"]
    assert {"vault.sat_customers", "mart.dim_customer.name"} <= set(data["name"]["copies"])
    assert "sales declares no purpose, no basis, no recipients." in register["gaps"]
    assert not [gap for gap in register["gaps"] if gap.startswith("customers")]
    assert "special categories (health)" in register["assessment"][0]
    assert r"Care \| \<b\>all\</b\>" in site.cli("register").out
    site.cli("register", "--output", site.folder / "register.html")
    page = (site.folder / "register.html").read_text()
    assert "Care | &lt;b&gt;all" in page and "no statement that the processing complies" in page


def test_the_register_overwrites_only_a_register(shop):
    project, page = shop.site.folder / "entrepot.toml", shop.site.folder / "register.html"
    written = project.read_text()
    assert [shop.site.cli("register", "-o", file).code for file in (project, page, page)] == [2, 0, 0]
    assert project.read_text() == written


def test_a_repeated_header_is_skipped_where_a_column_is_pseudonymised(site):
    site.project("""
        [sources.people]
        files = "inbox/people_{date}.csv"
        delivery = "snapshot"
        key = "id"
        subject = true
        columns = { id = "text", email = { type = "text", personal = true, pseudonymise = true } }
    """)
    site.load("people_2026-01-01.csv", "id,email\na,ann@example.org\nid,email\nb,email\n")
    assert site.rows("SELECT id, length(email) FROM latest.people ORDER BY id") == [("a", 32), ("b", 32)]
