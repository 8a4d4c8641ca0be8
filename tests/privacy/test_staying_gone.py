import shutil
import stat

import pytest
from kit import utc
from traces import places, traces

from entrepot.commands import steps
from entrepot.engines.duckdb import DuckDB
from entrepot.errors import ProjectError, UsageError, WarehouseError
from entrepot.exports.files import Exports
from entrepot.marts.refresh import Refresh
from entrepot.privacy import erasure, raw_edits
from entrepot.privacy.erasure_plan import ErasurePlan

pytestmark = pytest.mark.slow


class Crash(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "step", "survived", "command"),
    [
        (erasure, "apply_plan", 0, ["status"]),
        (raw_edits, "rewrite", 1, ["run"]),
        (ErasurePlan, "rewrite_warehouse", 0, ["sql", "SELECT 1"]),
        (steps, "refresh_outputs", 0, ["batches"]),
        (Exports, "purge", 0, ["rebuild"]),
        (DuckDB, "scrub", 0, ["history", "customers"]),
    ],
)
def test_the_next_command_completes_an_erasure_that_crashed(
    shop, sound, monkeypatch, owner, step, survived, command
):
    site = shop.stock().site
    site.warehouse.export(site.folder / "copy.duckdb")
    real, calls = getattr(owner, step), iter(range(survived))

    def crashing(*arguments, **options):
        if next(calls, None) is None:
            raise Crash
        return real(*arguments, **options)

    with monkeypatch.context() as patched, pytest.raises(Crash):
        patched.setattr(owner, step, crashing)
        shop.erase()
    if step == "rewrite":  # a killed process leaves its half-written file
        shutil.copy(
            site.folder / "inbox/sales_2026-01-02.csv", site.folder / ".entrepot/raw/sales/x.0.partial"
        )
    assert shop.traces()
    assert site.cli(*command).code == 0
    assert shop.traces() == []
    sound(site, replay=False)


@pytest.mark.parametrize("restored", [["warehouse.duckdb"], ["warehouse.duckdb", ".entrepot"]])
def test_an_older_copy_that_is_put_back_is_cleaned_before_it_is_read(shop, sound, tmp_path, restored):
    site = shop.stock().site
    shop.customers("2026-01-03", credit="Zelda Quorn")
    site.run()
    shutil.copytree(site.folder, tmp_path / "old")
    shop.sales("2026-01-04", first=7)
    site.run()
    shop.erase()
    for name in restored:
        old = tmp_path / "old" / name
        shutil.copytree(old, site.folder / name, dirs_exist_ok=True) if old.is_dir() else shutil.copy(
            old, site.folder
        )
    assert site.value("SELECT count(*) FROM mart.dim_customer WHERE member = 'known'") == 2
    assert shop.traces() == []
    site.run()
    assert shop.traces() == []
    sound(site)


def test_a_raw_file_that_the_ledger_does_not_know_is_a_copy_too(shop):
    site = shop.stock().site
    raw = site.folder / ".entrepot" / "raw"
    known = next((raw / "customers").iterdir())
    shutil.copy(known, known.with_name("000099-stray.parquet"))
    shutil.copytree(raw / "sales", raw / "forgotten")
    shop.erase()
    assert shop.traces() == []


def test_starting_over_from_the_inbox_does_not_bring_them_back(shop):
    site = shop.stock().site
    shop.erase()
    shutil.rmtree(site.folder / ".entrepot")
    (site.folder / "warehouse.duckdb").unlink()
    assert site.run().exit_code == 0
    assert shop.traces() == []


@pytest.mark.parametrize("lost", ["secret", "journal.jsonl", ""])
def test_a_lost_secret_or_journal_stops_every_command_until_it_is_given_up(shop, tmp_path, lost):
    site, vault = shop.site, tmp_path / "other disk"
    site.edit("[sources.customers]", f'[privacy]\njournal = "{vault}"\n[sources.customers]')
    shop.stock().erase()
    assert site.cli("journal", "--lost").code == 2
    (vault / lost).unlink() if lost else shutil.rmtree(vault)
    shop.customers("2026-01-05")
    for command in (["run"], ["run", "--dry-run"], ["sql", "SELECT 1"], ["journal"]):
        result = site.cli(*command)
        assert (result.code, "missing" in result.err) == (1, True)
    assert shop.traces() == []
    assert site.cli("journal", "--lost").code == 0
    assert site.run().exit_code == 0


def test_an_older_journal_is_refused(shop):
    site = shop.stock().site
    journal = site.folder / ".entrepot-journal" / "journal.jsonl"
    older = journal.read_bytes()
    shop.erase()
    journal.write_bytes(older)
    with pytest.raises(WarehouseError, match="older than this warehouse"):
        site.run()


def test_renaming_their_source_or_reading_its_key_anew_is_no_way_back(shop):
    site = shop.site
    shop.erase(allow_unknown=True)
    site.edit('customer_id = "text"', 'customer_id = { case = "lower" }')
    with pytest.raises(ProjectError, match="no longer read as it was"):
        site.run()
    site.edit('{ case = "lower" }', '"text"')
    site.edit("sources.customers", "sources.clients")
    site.edit('"customers"', '"clients"')
    with pytest.raises(ProjectError, match="renamed = "):
        site.run()
    site.edit("[sources.clients]", '[privacy]\nrenamed = { customers = "clients" }\n[sources.clients]')
    assert shop.stock().traces() == []


def test_a_readmitted_person_comes_back_with_new_statements_only(shop, sound):
    site = shop.stock().site
    shop.erase()
    assert site.cli("readmit", "customers", shop.key).out == "Readmitted 1 person.\n"
    shop.customers("2026-01-01", more="\n")
    shop.customers("2026-02-01", city="Toul")
    shop.sales("2026-02-01", first=5)
    site.run()
    assert site.rows("SELECT city FROM history.customers WHERE name = 'Zelda Quorn'") == [("Toul",)]
    assert site.rows("SELECT sale_id FROM mart.fact_sales WHERE customer_sk = -2") == [("S2",)]
    sound(site)
    shop.erase()
    assert shop.traces() == []


def test_a_restricted_person_is_kept_but_left_out_of_marts_and_exports_until_lifted(shop, sound):
    site = shop.stock().site
    site.warehouse.export(site.folder / "copy.duckdb")
    members = site.rows("SELECT * FROM mart.dim_customer ORDER BY 1")
    assert site.warehouse.restrict("customers", shop.key, "C3", allow_unknown=True) == 2
    shop.customers("2026-01-03", city="Nancy", more="C3,Cy Late,Pau,1,\n")
    site.run()
    assert site.rows("SELECT name FROM mart.dim_customer WHERE member = 'known' ORDER BY 1") == [
        ("Ann Able",),
        ("Bob Baker",),
    ]
    assert not [place for place, _ in shop.traces() if "copy" in place or place.startswith("mart.")]
    assert site.value("SELECT count(*) FROM latest.customers") == 4
    sound(site, replay=False)
    assert site.cli("restrict", "--lift", "customers", shop.key).code == 0
    assert site.rows("SELECT * FROM mart.dim_customer ORDER BY 1") == members


def test_a_legal_hold_restricts_them_until_it_ends_and_then_erases_them(shop):
    site = shop.site
    hold = 'legal_hold = { for = "10 years", from = "sold_at", reason = "invoices" }'
    site.edit('key = "sale_id"', f'key = "sale_id"\n{hold}')
    site.now = utc("2026-06-01")
    receipt = shop.stock().site.warehouse.erase("customers", shop.key, "B2")
    assert (receipt.erased, receipt.restricted) == (1, 1)
    assert [(hold.reason, hold.until) for hold in receipt.holds] == [("invoices", utc("2036-01-02 11:00"))]
    assert site.rows("SELECT name FROM mart.dim_customer WHERE member = 'known'") == [("Ann Able",)]
    assert site.value("SELECT address FROM latest.sales WHERE sale_id = 'S2'") == "9 Yewtree Close"
    with pytest.raises(UsageError, match="legal hold"):
        site.warehouse.restrict("customers", shop.key, lift=True)
    shop.sales("2026-05-01", first=5)
    site.run()
    site.now = utc("2036-02-01")  # the later invoice still counts
    site.run()
    assert site.warehouse.journal()["under_legal_hold"] == 1
    site.now = utc("2036-06-01")
    site.run()
    assert shop.traces() == []
    assert site.warehouse.requests()["outcome"].to_pylist()[-1] == "the legal hold has ended: 1 person erased"


def test_what_is_stored_can_be_read_by_its_owner_only(shop):
    site = shop.stock().site
    site.warehouse.subject("customers", shop.key)
    shop.erase()
    own = [path for path in site.folder.rglob("*") if "inbox" not in path.parts and path.suffix != ".toml"]
    assert len(own) > 10
    assert [path.name for path in own if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("lost", ["secret", "journal.jsonl", ""])
def test_a_lost_journal_that_listed_nobody_is_made_again_with_the_same_pseudonyms(shop, lost):
    site, folder = shop.site, shop.site.folder / ".entrepot-journal"
    site.edit('city = "text"', "city = { pseudonymise = true }")
    shop.stock()
    (folder / lost).unlink() if lost else shutil.rmtree(folder)
    shop.customers("2026-01-03", city="Nancy")
    assert site.cli("run", "--dry-run").code == 0
    assert "It listed nobody, and is made again" in site.cli("run").err
    assert site.value("SELECT changed FROM audit.batches WHERE batch = 4") == 0
    shop.erase()
    secret = (folder / "secret").read_text().strip()
    assert places(traces(site, [secret])) == {"the bytes of .entrepot-journal/secret"}


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_warehouse_from_before_any_erasure_takes_no_delivery_if_its_journal_may_list_someone(
    shop, tmp_path, elsewhere
):
    site, folder = shop.site, tmp_path / "other disk" if elsewhere else shop.site.folder / ".entrepot-journal"
    site.edit("[sources.customers]", f'[privacy]\njournal = "{folder}"\n[sources.customers]')
    file = shop.stock().site.folder / "warehouse.duckdb"
    if not elsewhere:
        older = file.read_bytes()
        shop.erase()
        file.write_bytes(older)
    shutil.rmtree(folder)
    assert site.value("SELECT count(*) FROM latest.customers") == 3
    with pytest.raises(WarehouseError, match=r"is missing.*has seen no erasure"):
        site.run()
    assert site.cli("journal", "--lost").code == 0
    assert site.run().exit_code == 0


def test_someone_known_only_as_a_reference_can_be_restricted(shop):
    shop.sales("2026-01-02")
    shop.site.run()
    shop.site.warehouse.restrict("customers", shop.key)
    assert [place for place, _ in shop.traces() if place.startswith("mart.")] == []
    assert shop.site.value("SELECT customer_sk FROM mart.fact_sales WHERE sale_id = 'S2'") == -2


def test_an_erasure_whose_marts_cannot_follow_is_not_called_done(shop, monkeypatch):
    site = shop.stock().site

    def failing(*arguments, **options):
        raise WarehouseError("The disk is full.")

    with monkeypatch.context() as patched:
        patched.setattr(Refresh, "run", failing)
        erased, read = site.cli("erase", "customers", shop.key, "--yes"), site.cli("batches")
    assert (erased.code, erased.out) == (1, "")
    assert "The marts may still show" in erased.err and "The marts may still show" in read.err
    site.run()
    assert shop.traces() == []


RELEASE = '[releases.all]\nfrom = "latest.customers"\nk = 2\nquasi_identifiers = { city = {} }\n[facts.sales]'


def test_a_release_from_an_older_warehouse_leaves_out_those_erased_since(shop):
    site = shop.site
    site.edit("[facts.sales]", RELEASE)
    file = shop.stock().site.folder / "warehouse.duckdb"
    older = file.read_bytes()
    shop.erase()
    file.write_bytes(older)
    assert site.warehouse.anonymize("all", site.folder / "out.csv").after.rows == 2


def test_no_release_is_written_while_the_marts_may_still_show_them(shop, monkeypatch):
    def failing(*arguments, **options):
        raise WarehouseError("The disk is full.")

    site = shop.site
    site.edit("[facts.sales]", RELEASE.replace("latest.customers", "mart.dim_customer"))
    shop.stock()
    monkeypatch.setattr(Refresh, "run", failing)
    site.cli("erase", "customers", shop.key, "--yes")
    with pytest.raises(WarehouseError, match="not finished"):
        site.warehouse.anonymize("all", site.folder / "out.csv")
    assert not (site.folder / "out.csv").exists()


def test_a_cut_line_of_the_log_loses_no_other_and_a_damaged_journal_is_named(shop):
    site, folder = shop.site, shop.site.folder / ".entrepot-journal"
    shop.erase(allow_unknown=True)
    for name, line in (("log.jsonl", '{"at": "20'), ("journal.jsonl", "{}\n")):
        site.warehouse.sql("SELECT 1")
        with (folder / name).open("a") as file:
            file.write(line)
    assert site.warehouse.requests()["action"].to_pylist() == ["erase", "sql", "unreadable line", "sql"]
    with pytest.raises(WarehouseError, match="is damaged"):
        site.run()


def test_an_export_made_since_a_backup_is_still_reached_after_its_restore(shop, tmp_path):
    site = shop.stock().site
    archive = site.warehouse.backup(tmp_path)
    site.warehouse.export(site.folder / "copy.duckdb")
    site.warehouse.restore(archive, overwrite=True)
    shop.erase()
    assert shop.traces() == []
