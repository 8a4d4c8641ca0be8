import re
import subprocess
import sys

import pytest
from engines.test_adapters import add, numbers
from engines.test_contract import contents
from kit import Site
from marts.star_kit import SOURCES, STAR

from entrepot.engines import Index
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


@pytest.fixture
def successor(site, connect, tmp_path, monkeypatch):
    """Opens the warehouse from another folder, once its holder's lease has run out."""
    elsewhere = Site(tmp_path / "elsewhere", site.preamble).project("")
    monkeypatch.setattr("entrepot.engines.spark.commit_log.LEASE", 0.0)
    monkeypatch.setattr("entrepot.engines.spark.commit_log.CommitLog._send_heartbeats", lambda log: None)
    return lambda: connect(at=elsewhere)


@pytest.fixture
def before(monkeypatch):
    """Has something happen once, at the last moment before a statement is sent."""
    from entrepot.engines.spark.cluster import Cluster

    run, waiting = Cluster.run, {}

    def interrupted(cluster, statement):
        for start in [start for start in waiting if statement.startswith(start)]:
            waiting.pop(start)()
        return run(cluster, statement)

    monkeypatch.setattr(Cluster, "run", interrupted)
    return waiting.__setitem__


def remake(engine, n):
    with engine.transaction():
        engine.drop("vault", "a")
        engine.create_table("vault", "a", {"n": "integer"})
        add(engine, "a", n)
        engine.create_view("vault", "v", f"SELECT {n} AS n")


def test_a_writer_that_was_taken_for_dead_cannot_commit_or_publish_even_if_its_session_lives(
    connect, successor, before, monkeypatch
):
    def take_over():
        with successor() as other:
            add(other, "a", 2)

    monkeypatch.setattr("entrepot.engines.spark.cluster.Cluster.end_session", lambda *_: None)
    with connect() as slow:
        with slow.transaction():
            slow.create_table("vault", "a", {"n": "integer"})
        with pytest.raises(BusyError, match="for dead"), slow.transaction():
            add(slow, "a", 1)
            take_over()
    before("CALL system.set_current_snapshot", take_over)
    with connect() as slow, pytest.raises(BusyError, match="for dead"):
        add(slow, "a", 3)
    with connect("read") as engine:
        assert numbers(engine, "a") == [2, 2, 3]


def test_a_writer_that_stalls_as_it_replaces_a_table_or_a_view_cannot_harm_its_successor(
    connect, successor, before, spark
):
    def take_over():
        with successor() as other:
            assert (numbers(other, "a"), numbers(other, "v")) == ([1], [1])
            remake(other, 2)

    with connect() as engine:
        remake(engine, 0)
    for statement in ('ALTER TABLE "vault"."a" RENAME', "CREATE OR REPLACE VIEW"):
        before(statement, take_over)
        with connect() as slow, pytest.raises(BusyError, match="for dead"):
            remake(slow, 1)
        assert spark.execute("SELECT a.n AS a, v.n AS v FROM vault.a, vault.v") == [(2, 2)]


def test_a_view_or_a_purge_that_spark_refuses_holds_nobody_up_and_is_tried_again(connect, spark, monkeypatch):
    notes = []
    monkeypatch.setattr("entrepot.workspace.Progress.note", lambda _, message: notes.append(message))
    with connect() as engine:
        remake(engine, 1)
    spark.execute("ALTER TABLE vault.a SET TBLPROPERTIES ('gc.enabled' = 'false')")
    refused = pytest.raises(WarehouseError, match=r"are committed, but `vault`\.`v` is missing")
    with connect() as engine, refused, engine.transaction():
        remake(engine, 2)
        engine.create_view("vault", "v", f"SELECT n FROM {engine.temp_table('passing', 'SELECT 2 AS n')}")
    with connect("read") as engine:
        assert numbers(engine, "a") == [2]
    assert spark.execute("SHOW VIEWS IN vault") == []

    with connect() as engine:
        [retired] = re.findall(r"(\S+) is no longer used", notes[1])
        assert "`vault`.`v` is missing" in notes[0]
        engine.create_view("vault", "v", "SELECT 3 AS n")
        with pytest.raises(WarehouseError, match="cannot be purged"):
            engine.scrub()
    spark.execute(f"ALTER TABLE {retired} UNSET TBLPROPERTIES ('gc.enabled')")
    notes.clear()
    with connect() as engine:
        assert (numbers(engine, "v"), notes) == ([3], [])
    assert len(list(spark.files.glob("vault/*/data/*.parquet"))) == 1


def test_a_table_that_cannot_be_published_stops_all_until_that_is_given_up(connect, spark, monkeypatch):
    with connect() as engine, pytest.raises(WarehouseError, match="its name"), engine.transaction():
        for name in "ab":
            engine.create_table("vault", name, {"n": "integer"})
            add(engine, name, 1)
        spark.execute("CREATE TABLE vault.a AS SELECT 7 AS n")
    monkeypatch.setenv("ENTREPOT_GIVE_UP", "entrepot_0123abcd")  # of some earlier commit
    with pytest.raises(WarehouseError, match=r"`vault`\.`a` its name") as stopped, connect("read"):
        pass
    monkeypatch.setenv(*re.findall(r"(ENTREPOT_GIVE_UP)=(\w+)", str(stopped.value))[0])
    with connect() as engine:
        assert (engine.relations(), numbers(engine, "b")) == ({("vault", "b"): "table"}, [1])
    assert sorted(name for _, name, _ in spark.execute("SHOW TABLES IN vault")) == ["a", "b"]
    assert spark.execute("SELECT n FROM vault.a") == [(7,)]


def test_a_table_becomes_a_view_and_a_view_a_table(connect, spark):
    with connect() as engine:
        remake(engine, 1)
        with engine.transaction():
            for name in "av":
                engine.drop("vault", name)
            engine.create_table("vault", "v", {"n": "integer"})
            add(engine, "v", 2)
            engine.create_view("vault", "a", f"SELECT n + 1 AS n FROM {engine.dialect.table('vault', 'v')}")
    assert spark.execute("SELECT a.n AS a, v.n AS v FROM vault.a, vault.v") == [(3, 2)]


def test_a_project_moves_from_duckdb_to_spark_and_back_by_backup_and_restore(site, tmp_path):
    on_spark, site.preamble = site.preamble, ""
    project = SOURCES.partition("[sources.sales]")[0] + STAR.partition("[facts.sales]")[0]
    site.project(project).load("customers_2026-01-01.csv", "customer_id,name,city\nann,Ann,Metz\nbob,Bob,\n")
    expected = contents(site)
    for number, site.preamble in enumerate([on_spark, 'warehouse = "back.duckdb"\n']):
        archive = site.warehouse.backup(tmp_path / f"{number}.backup")
        assert not site.project(project).warehouse.restore(archive).failures
    assert contents(site) == expected


def test_a_scrub_takes_stray_files_keeps_no_bounds_and_stops_at_a_tag(connect, spark):
    table = '"vault"."a"'
    with connect() as engine, engine.transaction():
        engine.create_table("vault", "a", {"n": "integer", "name": "text"}, [Index(["n"]), Index(["name"])])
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
