"""Rows so long that a few thousand of them fill the embedded DuckDB's memory."""

import random

import pyarrow as pa
import pytest

from entrepot.commands.sessions import open_for_read
from entrepot.extract.files import limits
from entrepot.extract.files.chunks import rows_from_columns
from entrepot.staging.raw import write_raw

PROJECT = """
    [sources.c]
    files = "inbox/c_{date}.csv"
    delivery = "snapshot"
    key = "id"
    subject = true
    columns = { id = "integer", v = "text" }
    [dimensions.c]
    from = "c"
    track = ["v"]
"""


def snapshot(day, rows, length):
    chance = random.Random(1)
    lines = (f"{n},{chance.randbytes(length // 2).hex()}{day if n % 20 == 0 else 0}\n" for n in range(rows))
    return f"c_2026-01-0{day}.csv", "".join(["id,v\n", *lines]).encode()


@pytest.mark.slow
def test_long_rows_are_loaded_again_checked_exported_and_erased_in_little_memory(site):
    site.project('memory = "128MB"\n' + PROJECT).load(*snapshot(1, 2100, 12_000))
    assert site.load(*snapshot(2, 2100, 12_000)).changed == 105
    for command in (["verify"], ["export", site.folder / "bi"], ["erase", "c", "7", "--yes"]):
        assert (result := site.cli(*command)).code == 0, result.err
    assert site.value("SELECT count(*) FROM latest.c") == 2099


@pytest.mark.parametrize(("length", "is_noted"), [(20_000, True), (2000, False)])
def test_only_long_rows_change_the_engines_settings(site, length, is_noted):
    site.project(PROJECT).load(*snapshot(1, 5, length))
    with open_for_read(site.warehouse.workspace) as session:
        assert bool(session.engine.vector_bytes) == is_noted


@pytest.mark.parametrize("key", [None, b"k" * 32])
def test_a_raw_file_is_measured_and_read_by_bytes(tmp_path, monkeypatch, key):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 50_000)
    chunks = [
        rows_from_columns(["v"], [pa.repeat("x" * length, 100)], range(start, start + 100))
        for start, length in ((1, 10), (101, 5000), (201, 10))
    ]
    raw = write_raw(tmp_path / "raw", chunks, key=key)
    assert raw.measure_longest_rows(50, ["v"]) == pytest.approx(250_000, rel=0.05)
    assert max(chunk.values.nbytes for chunk in raw.chunks()) < 100_000
    assert [line for chunk in raw.chunks() for line in chunk.lines.to_pylist()] == list(range(1, 301))
