import gc

import duckdb
import pytest

from entrepot.engines import embedded
from entrepot.project import Project

SOURCE = {"files": "s_{date}.csv", "delivery": "changes", "key": "id", "columns": {"id": "text"}}


def measure_limit_for_join(tmp_path, rows, **settings):
    project = Project.model_validate({"sources": {"s": SOURCE}, **settings})
    with embedded.open_embedded(project, tmp_path) as local:
        embedded.fit_large_join(local, project, rows)
        return read_limit(local)


def read_limit(connection):
    return connection.sql("SELECT parse_formatted_bytes(current_setting('memory_limit'))").fetchall()[0][0]


def test_only_the_default_memory_grows_for_a_large_join_and_to_a_fifth_of_the_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(embedded, "_LARGE_JOIN_MEMORY", 10**15)
    with duckdb.connect() as plain:
        most = max(640e6, read_limit(plain) / 4)
    assert measure_limit_for_join(tmp_path, 1_000_000) == pytest.approx(640e6, rel=0.01)
    assert measure_limit_for_join(tmp_path, 10_000_000) == pytest.approx(most, rel=0.1)
    assert measure_limit_for_join(tmp_path, 10_000_000, memory="640MB") == pytest.approx(640e6, rel=0.01)


def test_a_run_leaves_the_garbage_collector_as_it_found_it(site):
    site.project("""
        [sources.s]
        files = "inbox/s_{date}.csv"
        delivery = "changes"
        key = "id"
        columns = { id = "text" }
    """)
    before = gc.get_threshold()
    site.load("s_2026-01-01.csv", "id\na\n")
    assert gc.get_threshold() == before
