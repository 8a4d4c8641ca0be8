"""Each archive is the example shop as a release left it: late files, an undo, an erasure and a held batch.

When a format is released, add its archive with `python tests/formats/test_stored_projects.py`, and its number
to RELEASED.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from kit import Site, utc

from entrepot.ledger.ledger import FORMAT

HERE = Path(__file__).parent
RELEASED = [2]
SHOP = HERE.parents[1] / "examples" / "shop"
RELATIONS = ["history.customers", "history.products", "history.sales", "mart.dim_customer", "mart.fact_sales"]


def answers(site):
    queries = [["sql", f"SELECT * FROM {relation} ORDER BY ALL"] for relation in RELATIONS]
    queries.append(["history", "sales", "--known-at", "2026-10-05T12:00"])
    return {" ".join(query): json.loads(site.cli(*query, "--format", "json").out) for query in queries}


@pytest.mark.parametrize("version", RELEASED)
@pytest.mark.parametrize(
    "first", ["query", *(pytest.param(first, marks=pytest.mark.slow) for first in ("rebuild", "restore"))]
)
def test_a_stored_project_opens_whole_and_goes_on_loading(tmp_path, version, first):
    with tarfile.open(HERE / f"{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    site = Site(tmp_path)
    site.now = utc("2026-10-20")
    if first == "rebuild":
        site.warehouse.rebuild()
    elif first == "restore":
        site.warehouse.restore(tmp_path / "shop.backup", overwrite=True)
    assert answers(site) == json.loads((tmp_path / "answers.json").read_text())
    assert site.cli("verify", "--deep").code == 0
    assert site.value("SELECT count(*) FROM vault.link_sales_customer_id WHERE parent_hash_key IS NOT NULL")

    site.warehouse.discard(11)
    site.load("customers_2026-10-07.csv", (SHOP / "later" / "customers_2026-10-02.csv").read_bytes())
    assert site.rows("SELECT customer_id FROM latest.customers ORDER BY 1") == [
        (f"C0{n}",) for n in (1, 2, 4, 5, 6)
    ]


def store(folder):
    site = Site(shutil.copytree(SHOP, folder, ignore=shutil.ignore_patterns("later", "*.py", "__pycache__")))
    site.now = utc("2026-10-05")
    site.run()
    site.now = utc("2026-10-06")
    shutil.copytree(SHOP / "later", folder / "inbox", dirs_exist_ok=True)
    site.run()
    site.warehouse.undo(8)
    site.warehouse.erase("customers", "C03")
    site.load("customers_2026-10-06.csv", "customer_id,name,city,segment\n")
    (folder / "answers.json").write_text(json.dumps(answers(site)))
    site.warehouse.backup(folder / "shop.backup")
    shutil.rmtree(folder / "inbox")
    (folder / ".entrepot-journal" / "log.jsonl").unlink()  # it names the account that ran this
    with tarfile.open(HERE / f"{FORMAT}.tar.xz", "x:xz") as archive:
        archive.add(
            folder, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Path(scratch) / "shop")
