"""The upgrade from format 2 of files with no date, and of what the repeat gate knows about old batches.

`2-undated.tar.xz` was made by running this file with that release's code.
"""

import json
import sys
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from kit import Site, utc

ARCHIVE = Path(__file__).parent / "2-undated.tar.xz"
SOURCES = {"stock": "stock_*", "one": "one", "weeks": "week_*", "moves": "moves_{date}"}
TIMES = [utc(f"2026-10-10T0{hour}:30") for hour in range(1, 9)]


def answers(site):
    found = [site.warehouse.history(name, known_at=at).to_pylist() for name in SOURCES for at in TIMES]
    return json.dumps(found, default=str)


def latest(site):
    return [site.value(f"SELECT v FROM latest.{name} WHERE id = 'a'") for name in SOURCES]


@pytest.mark.slow
def test_the_upgrade_sorts_files_with_no_date_unless_their_order_is_in_doubt(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    site, then = Site(tmp_path), (tmp_path / "answers.json").read_text()
    said = site.cli("batches").err
    assert "change stock (1 key), one (1 key)." in said
    assert "weeks: the order of 2 files" in said
    assert (latest(site), answers(site)) == (["ten", "new", "first", "2"], then)
    assert site.value("SELECT count(*) FROM audit.batches WHERE waived") == 0

    assert site.load("moves_2026-10-03.csv", "id,v\nb,1\na,1\n").status == "held"
    site.load("moves_2026-09-30.csv", "id,v\na,2\n")  # format 2 may have had its repeat approved
    assert site.statuses()[7] == "loaded"
    assert not site.warehouse.rebuild(vault=True).failures
    assert (latest(site), answers(site)) == (["ten", "new", "first", "2"], then)
    assert site.cli("verify", "--deep").code == 0


def store(site):
    site.project(
        "".join(
            f'[sources.{name}]\nfiles = "inbox/{files}.csv"\nkey = "id"\n'
            f'delivery = "{"changes" if name == "moves" else "snapshot"}"\n'
            'columns = { id = "text", v = "text" }\n'
            for name, files in SOURCES.items()
        )
    )
    site.now = utc("2026-10-10")
    for name, rows, written in [
        ("stock_10", "a,ten", "05T00:00:00.100"),
        ("stock_2", "a,two", "05T00:00:00.105"),
        ("one", "a,old", "05"),
        ("one", "a,new", "01"),
        ("week_52", "a,last", "05T00:00:00.100"),
        ("week_1", "a,first", "05T00:00:00.105"),
        ("moves_2026-10-01", "a,1\nb,1", "05"),
        ("moves_2026-10-02", "a,2", "05"),
    ]:
        site.now += timedelta(hours=1)
        assert site.load(f"{name}.csv", f"id,v\n{rows}\n", utc(f"2026-10-{written}")).status == "loaded"
    assert latest(site) == ["two", "old", "first", "2"]
    (site.folder / "answers.json").write_text(answers(site))
    with tarfile.open(ARCHIVE, "x:xz") as archive:
        archive.add(
            site.folder, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False)
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        store(Site(Path(scratch)))
