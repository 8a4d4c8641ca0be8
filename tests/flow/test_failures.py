from entrepot.errors import WarehouseError
from entrepot.flow.intake import judging

PROJECT = """
    [sources.towns]
    files = "inbox/towns_{date}.csv"
    delivery = "changes"
    key = "name"
    columns = { name = "text" }
"""


def test_a_batch_said_to_be_kept_is_kept_and_later_files_load(site, monkeypatch):
    judge, troubles = judging.judge, [WarehouseError("Cancelled.")] * 2

    def troubled(*given, **options):
        if troubles:
            raise troubles.pop()
        return judge(*given, **options)

    monkeypatch.setattr(judging, "judge", troubled)
    site.project(PROJECT).deliver("towns_2026-01-01.csv", "name\nMetz\n")
    assert "kept for the next run" in site.warehouse.run().failures["towns"]
    site.deliver("towns_2026-01-02.csv", "name\nLyon\n")
    assert "kept for the next run" in site.warehouse.run().failures["towns"]
    assert site.statuses() == ["staged", "loaded"]
    site.run()
    assert site.statuses() == ["loaded", "loaded"]
