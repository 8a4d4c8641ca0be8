import subprocess
import sys

import pytest
from engines.test_adapters import add, numbers
from kit import Site

from entrepot.engines import Lookup
from entrepot.errors import BusyError, ProjectError, WarehouseError

pytestmark = pytest.mark.spark
KILLED_WHILE_PUBLISHING = """
import os, sys, entrepot
from entrepot.engines.spark.cluster import Cluster

run = Cluster.run

def until_a_is_published(cluster, statement):
    found = run(cluster, statement)
    return os._exit(9) if "set_current_snapshot(table => '`vault`.`a`'" in statement else found

Cluster.run = until_a_is_published
with entrepot.open(sys.argv[1]).workspace.connect("write") as engine, engine.transaction():
    engine.drop("vault", "c")
    engine.create_table("vault", "c", {"n": "integer"})
    for name in "abc":
        engine.insert(engine.dialect.table("vault", name), [{"n": 2}])
"""


@pytest.fixture
def engine():
    return "spark"


def test_a_commit_that_was_half_published_is_finished_before_anyone_reads(site, connect, spark):
    with connect() as engine, engine.transaction():
        for name in "abc":
            engine.create_table("vault", name, {"n": "integer"})
        add(engine, "c", 1)
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_PUBLISHING, site.folder]).returncode == 9
    assert spark.execute("SELECT * FROM vault.a UNION ALL SELECT * FROM vault.b") == [(2,)]
    with connect("read") as engine:
        assert [numbers(engine, name) for name in "abc"] == [[2], [2], [2]]
    assert sorted(name for _, name, _ in spark.execute("SHOW TABLES IN vault")) == ["a", "b", "c"]


def test_a_writer_that_was_taken_for_dead_cannot_commit(site, connect, tmp_path, monkeypatch):
    elsewhere = Site(tmp_path / "elsewhere", site.preamble).project("")
    with connect() as slow:
        with slow.transaction():
            slow.create_table("vault", "a", {"n": "integer"})
        with pytest.raises(BusyError, match="for dead"), slow.transaction():
            add(slow, "a", 1)
            monkeypatch.setattr("entrepot.engines.spark.journal.LEASE", 0.0)
            monkeypatch.setattr("entrepot.engines.spark.journal.Journal._beat", lambda journal: None)
            with connect(at=elsewhere) as other:
                add(other, "a", 2)
    with connect("read") as engine:
        assert numbers(engine, "a") == [2]


def test_a_scrub_takes_stray_files_keeps_no_bounds_and_stops_at_a_tag(connect, spark):
    table = '"vault"."a"'
    with connect() as engine, engine.transaction():
        engine.create_table("vault", "a", {"n": "integer", "name": "text"}, [Lookup(["n"]), Lookup(["name"])])
        engine.insert(table, [{"n": 1, "name": "Ann"}, {"n": 2, "name": "Zelda"}])
    bounds = "SELECT DISTINCT coalesce(size(lower_bounds) + size(upper_bounds), 0) FROM vault.a.all_files"
    assert spark.execute(bounds) == [(0,)]
    written = next(spark.files.glob("vault/*/data/*.parquet"))
    written.with_name("left-by-a-failed-task.parquet").write_bytes(written.read_bytes())
    spark.execute("ALTER TABLE vault.a CREATE TAG audited")
    with connect() as engine:
        engine.execute(f"DELETE FROM {table} WHERE n = 2")
        with pytest.raises(WarehouseError, match="a tag"):
            engine.scrub()
    spark.execute("ALTER TABLE vault.a DROP TAG audited")
    with connect() as engine:
        engine.scrub()
        assert numbers(engine, "a") == [1]
    [kept] = spark.files.glob("vault/*/data/*.parquet")
    assert kept.name != "left-by-a-failed-task.parquet"
    assert spark.execute("SELECT summary['total-records'] FROM vault.a.snapshots") == [("1",)]


def test_a_catalog_that_is_not_icebergs_is_refused(site, spark):
    site.preamble = f'warehouse = "{spark.url}"\n'
    with pytest.raises(ProjectError, match="no Iceberg catalog"):
        site.project("").run()
