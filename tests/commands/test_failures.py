from kit import Site

from entrepot.errors import WarehouseError
from entrepot.load import pipeline

PROJECT = """
    [sources.towns]
    files = "inbox/towns_{date}.csv"
    delivery = "changes"
    key = "name"
    columns = { name = "text" }
"""


def test_a_batch_said_to_be_kept_is_kept_and_later_files_load(site, monkeypatch):
    load, troubles = pipeline.load, [WarehouseError("Cancelled.")] * 2

    def troubled(*given, **options):
        if troubles:
            raise troubles.pop()
        return load(*given, **options)

    monkeypatch.setattr(pipeline, "load", troubled)
    site.project(PROJECT).deliver("towns_2026-01-01.csv", "name\nMetz\n")
    assert "kept for the next run" in site.warehouse.run().failures["towns"]
    site.deliver("towns_2026-01-02.csv", "name\nLyon\n")
    assert "kept for the next run" in site.warehouse.run().failures["towns"]
    assert site.statuses() == ["staged", "loaded"]
    site.run()
    assert site.statuses() == ["loaded", "loaded"]


def test_a_path_that_duckdb_cannot_write_to_is_refused_before_anything_is_stored(tmp_path):
    site = Site(tmp_path / "what?").project(
        '[sources.c]\nfiles = "inbox/c.csv"\ndelivery = "snapshot"\nkey = "id"\ncolumns = { id = "text" }'
    )
    site.deliver("c.csv", "id\n1\n")
    result = site.cli("run")
    assert result.code == 2 and "Rename the folder" in result.err
    assert not [*site.folder.glob("*.duckdb*"), *site.folder.rglob("*.parquet")]
    assert Site(site.folder.rename(tmp_path / "what")).cli("run").code == 0
