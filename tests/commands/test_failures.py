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
