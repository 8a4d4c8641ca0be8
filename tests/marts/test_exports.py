"""Copies of the marts, now and as they stood."""

import shutil
import sys
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from kit import Site
from marts.star_kit import SHOP, SOURCES, customers, keys, opened, sales, tamper

from entrepot.commands.sessions import open_for_write
from entrepot.exports.files import Exports
from entrepot.ledger import state

pytestmark = pytest.mark.slow

TABLES = ["dim_customer", "dim_date", "fact_sales"]


def stored(site):
    return {
        table: sorted(site.warehouse.sql(f"SELECT * FROM mart.{table}").to_pylist(), key=first)
        for table in TABLES
    }


def first(row):
    return next(iter(row.values()))


def parquet(folder):
    return {file.stem: sorted(pq.read_table(file).to_pylist(), key=first) for file in folder.iterdir()}


def ask(file, query):
    with duckdb.connect(file, read_only=True) as connection:
        return connection.execute(query).fetchall()


def again(site):
    """Rewrites the exports as an erasure does, and gives the paths that are still recorded."""
    with open_for_write(site.warehouse.workspace) as session:
        Exports(session.project).purge(session, stale=False)
        return {site.folder / name for name in session.ledger.all(state.EXPORTS)}


@pytest.mark.sample
def test_parquet_files_hold_the_marts_and_those_of_dropped_tables_go(site, tmp_path):
    result = opened(site).cli("export", tmp_path / "out", "--format", "csv")
    assert result.out == "table,rows\ndim_customer,6\ndim_date,366\nfact_sales,4\n"
    assert parquet(tmp_path / "out") == stored(site)
    site.project(SHOP.partition("[facts")[0]).run()
    site.warehouse.export(tmp_path / "out")
    assert list(parquet(tmp_path / "out")) == ["dim_customer"]


def test_a_run_keeps_an_export_current_while_a_reader_has_it_open(site):
    opened(
        site, 'export = "bi/shop.duckdb"\n' + SHOP + '[marts.crm]\ndimensions = "customer"\nexport = "crm"'
    )
    file, total = site.folder / "bi" / "shop.duckdb", "SELECT sum(amount) FROM mart.fact_sales"
    assert list(parquet(site.folder / "crm")) == ["dim_customer"]
    file.chmod(0o640)
    with duckdb.connect(file, read_only=True) as reader:
        sales(site, "02-11", "s5,bob,2026-02-11 10:00,4")
        assert reader.execute(total).fetchall() == [(36,)]
    assert ask(file, total) == [(40,)]
    assert ask(file, "SELECT comment FROM duckdb_columns() WHERE comment IS NOT NULL") == [
        ("As on the customer's card.",)
    ]
    written = file.stat()
    assert written.st_mode & 0o777 == 0o640
    site.run()
    assert file.stat().st_mtime_ns == written.st_mtime_ns
    file.unlink()
    site.run()
    assert [found.name for found in file.parent.iterdir()] == ["shop.duckdb"]


def test_an_earlier_report_is_given_again_after_corrections_and_the_live_marts_stay(site, tmp_path):
    then, known_at = stored(opened(site)), site.value("SELECT max(loaded_at) FROM audit.batches")
    customers(site, "01-10", "ann,Anne,Toul", "bob,Bob,Lyon", "cy,Cy,Pau")
    sales(site, "02-10", "s1,ann,2025-01-15 10:00,11", "s3,cy,2026-02-10 11:00,5", "s9,di,2026-02-10 11:00,5")
    now = stored(site)
    assert site.cli("export", tmp_path / "then", "--known-at", known_at.isoformat()).code == 0
    assert parquet(tmp_path / "then") == then != now
    assert stored(site) == now


def test_an_export_never_replaces_a_file_that_is_not_its_own(site, tmp_path):
    before = keys(opened(site))
    (tmp_path / "mine.duckdb").write_text("mine")
    for path in (tmp_path / "mine.duckdb", site.folder / "warehouse.duckdb"):
        result = site.cli("export", path)
        assert (result.code, "is no export of this warehouse" in result.err) == (2, True)
    blocked = site.cli("export", tmp_path / "mine.duckdb" / "folder")
    assert (blocked.code, "cannot be written" in blocked.err) == (1, True)
    assert (tmp_path / "mine.duckdb").read_text() == "mine"
    assert keys(site) == before
    assert again(site) == set()


def test_an_export_of_marts_that_are_behind_or_unknown_is_refused(site, tmp_path):
    assert "Nothing has been loaded" in site.project(SHOP).cli("export", tmp_path / "out").err
    assert 'no data mart "crm"' in opened(site).cli("export", tmp_path / "out", "--mart", "crm").err
    assert "is not a time" in site.cli("export", tmp_path / "out", "--known-at", "").err
    site.edit('["amount"]', "[]")
    assert "Run `entrepot run`" in site.cli("export", tmp_path / "out").err
    assert not (tmp_path / "out").exists()


def test_recorded_exports_are_written_again_even_after_the_project_has_moved(site, tmp_path):
    opened(site).warehouse.export(site.folder / "now.duckdb")
    site.warehouse.export(tmp_path / "then", known_at="2999-01-01")
    site.warehouse.export(tmp_path / "gone.duckdb")
    (tmp_path / "gone.duckdb").unlink()
    moved = Site(shutil.move(site.folder, tmp_path / "moved"), site.preamble)
    tamper(moved, "UPDATE vault.sat_customers SET name = NULL")
    moved.warehouse.rebuild()
    assert again(moved) == {moved.folder / "now.duckdb", tmp_path / "then"}
    assert ask(moved.folder / "now.duckdb", "SELECT count(name) FROM mart.dim_customer") == [(0,)]
    assert parquet(tmp_path / "then") == stored(moved)
    moved.project(SOURCES).run()
    again(moved)
    assert (parquet(tmp_path / "then"), (moved.folder / "now.duckdb").exists()) == ({}, False)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges two folders")
@pytest.mark.parametrize("crowded", [False, True])
def test_the_files_of_a_folder_of_its_own_change_together(site, tmp_path, monkeypatch, crowded):
    folder, seen, rename = tmp_path / "bi" / "out", [], Path.replace

    def editions():
        return {pq.read_metadata(file).metadata[b"export"] for file in folder.glob("*.parquet")}

    def watched(file, target):
        rename(file, target)
        seen.append(len(editions()))

    opened(site).warehouse.export(folder)
    if crowded:
        (folder / "notes.txt").write_text("mine")
    before, inode, names = editions(), folder.stat().st_ino, sorted(folder.parent.rglob("*"))
    monkeypatch.setattr(Path, "replace", watched)
    site.warehouse.export(folder)
    assert max(seen) == (2 if crowded else 1)
    assert editions().isdisjoint(before)
    assert (folder.stat().st_ino, sorted(folder.parent.rglob("*"))) == (inode, names)


def test_an_export_that_would_be_misnamed_or_loaded_again_is_refused(site):
    more = '[sources.more]\nfiles = "drop/*.parquet"\ndelivery = "changes"\nkey = "id"\ncolumns.id = "text"'
    opened(site, SHOP + more)
    for name, said in (
        ("x.csv", "a .duckdb file"),
        ("entrepot.toml", "a .duckdb file"),
        ("drop", "would load"),
    ):
        result = site.cli("export", site.folder / name)
        assert (result.code, said in result.err, (site.folder / name).is_dir()) == (2, True, False)


def test_erasure_reaches_an_export_that_a_new_source_would_load(site):
    opened(site).warehouse.export(site.folder / "out")
    more = '[sources.more]\nfiles = "out/dim_d*"\ndelivery = "changes"\nkey = "id"\ncolumns.id = "text"'
    site.project(SHOP + more)
    before = pq.read_metadata(site.folder / "out" / "dim_customer.parquet").metadata[b"export"]
    assert again(site)
    assert pq.read_metadata(site.folder / "out" / "dim_customer.parquet").metadata[b"export"] != before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges two folders")
def test_an_interrupted_export_keeps_its_folder_and_what_others_put_there(site, tmp_path, monkeypatch):
    folder, rename = tmp_path / "out", Path.replace

    def interrupted(file, target):
        if target.suffix != ".parquet":
            return rename(file, target)
        (folder / "notes.txt").write_text("mine")
        raise KeyboardInterrupt

    opened(site).warehouse.export(folder)
    inode, names = folder.stat().st_ino, {file.name for file in folder.iterdir()}
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        site.warehouse.export(folder)
    assert (folder.stat().st_ino, {file.name for file in folder.iterdir()}) == (inode, {*names, "notes.txt"})
