"""Indexes are built when that costs least, and always before a load needs them."""

import random
import subprocess
import sys
import time
from threading import Event

import pytest
from marts.star_kit import SHOP, customers, faults, opened, pointed, sales

from entrepot.engines import Index

pytestmark = pytest.mark.server
TABLE = '"vault"."a"'
KILLED = """
import os, sys, entrepot
from entrepot.marts.star import Star
from entrepot.vault import incoming

Star.refresh = lambda *arguments, **options: os._exit(9)
incoming.LARGE = 2
entrepot.open(sys.argv[1]).run()
"""


@pytest.fixture
def engine():
    return "postgres"


def indexed(postgres, table):
    found = postgres.execute("SELECT indexdef FROM pg_indexes WHERE tablename = %s", [table])
    return sorted(words.partition("(")[2].split()[0].strip("),") for (words,) in found)


def until(found):
    deadline = time.monotonic() + 60
    while not found():
        assert time.monotonic() < deadline


def fill(engine):
    with engine.transaction():
        engine.create_table("vault", "a", {"n": "integer"}, [Index(["n"])])
        engine.upload_into(TABLE, ["n"], "FROM range(5)", index_later=True)


def test_tables_get_their_indexes_with_their_first_rows(connect, postgres):
    by_code = Index(["code", "n"], where="n > 7")
    with connect() as engine, engine.transaction():
        engine.create_table(
            "vault", "a", {"n": "integer", "code": "text"}, [Index(["n"], ascending=True), by_code]
        )
    for _ in range(2):
        with connect() as engine, engine.transaction():
            engine.append(TABLE, ["n", "code"], "SELECT n, 'x' FROM generate_series(1, 5000) AS n")
        assert indexed(postgres, "a") == ["code", "n"]
    assert postgres.execute("SELECT reltuples FROM pg_class WHERE oid = 'vault.a'::regclass") == [(10000,)]


def test_an_index_that_was_left_for_later_is_built_beside_other_work(connect, postgres):
    with connect() as engine:
        fill(engine)
        assert indexed(postgres, "a") == []
        with engine.build_deferred_indexes():
            until(lambda: indexed(postgres, "a"))
        with engine.build_deferred_indexes():
            pass
    assert indexed(postgres, "a") == ["n"]


def test_it_is_built_before_the_next_batch_is_compared(connect, postgres):
    with connect() as engine:
        fill(engine)
        with engine.transaction():
            engine.upload("claims", "SELECT 1 AS n")
    assert indexed(postgres, "a") == ["n"]


def test_it_is_built_for_a_role_that_may_have_only_one_connection(connect, postgres):
    with connect() as engine:
        postgres.execute(f"ALTER ROLE {engine.value('SELECT current_user')} CONNECTION LIMIT 1")
        fill(engine)
        with engine.build_deferred_indexes():
            assert indexed(postgres, "a") == []
    assert indexed(postgres, "a") == ["n"]


def test_a_second_connection_that_is_kept_waiting_holds_nothing_up(connect, postgres, monkeypatch):
    with connect() as engine:
        fill(engine)
        free, connect_again = Event(), engine._connect
        monkeypatch.setattr(engine, "_connect", lambda: free.wait() and connect_again())
        with engine.build_deferred_indexes():
            pass
        free.set()
    assert indexed(postgres, "a") == ["n"]


def test_an_interrupted_run_does_not_wait_for_it(connect, postgres, ctrl_c):
    waiting = "SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'vault.a'::regclass"
    with connect() as engine, postgres.connect() as other:
        fill(engine)
        other.execute(f"BEGIN; LOCK {TABLE} IN ROW EXCLUSIVE MODE")  # so that it would never end
        with pytest.raises(KeyboardInterrupt), engine.build_deferred_indexes():
            until(lambda: postgres.execute(waiting))
            ctrl_c(after=0.2)
        assert (postgres.execute(waiting), indexed(postgres, "a")) == ([], [])


def test_the_next_run_builds_what_a_killed_one_left(site, postgres):
    site.project(SHOP).deliver(
        "customers_2026-01-01.csv", "customer_id,name,city\nann,Ann,Metz\nbob,Bob,Lyon\n"
    )
    assert subprocess.run([sys.executable, "-c", KILLED, site.folder]).returncode == 9
    site.run()
    assert indexed(postgres, "sat_customers") == ["_in_order", "hash_key", "loaded_at"]


def test_a_fact_gets_each_b_tree_when_a_load_first_needs_it(site, postgres):
    def b_trees():
        plain = "tablename = 'fact_sales' AND indexdef LIKE '%%btree%%' AND indexdef NOT LIKE '%%WHERE%%'"
        found = postgres.execute(f"SELECT indexname FROM pg_indexes WHERE {plain} ORDER BY 1", [])
        return [name.removeprefix("fact_sales_").partition("_")[0] for (name,) in found]

    customers(site.project(SHOP), "01-01", "ann,Ann,Metz", "bob,Bob,Lyon")
    sales(site, "01-15", "s1,ann,2026-01-15 10:00,1")
    customers(site, "02-01", "ann,Ann,Nancy", "bob,Bob,Lyon")
    sales(site, "02-11", "s2,bob,2027-02-11 10:00,1")
    assert (b_trees(), faults(site)) == ([], set())
    customers(site, "01-10", "ann,Ann,Toul", "bob,Bob,Lyon")
    assert b_trees() == ["customer", "sale"]
    sales(site, "02-11", "s2,ann,2026-02-11 10:00,1")
    assert b_trees() == ["customer", "date", "sale"]
    assert (pointed(site), faults(site)) == ({"s1": "Toul", "s2": "Nancy"}, set())


@pytest.mark.parametrize(
    ("own", "serves"),
    [
        ("(b, a, c)", True),
        ("(c, a, b)", False),
        ("(a, b) WHERE c", False),
        ("(a) INCLUDE (b)", False),
        ('(a COLLATE "C", b)', False),
    ],
)
def test_a_users_own_index_of_the_key_is_not_doubled(connect, postgres, own, serves):
    with connect() as engine:
        with engine.transaction():
            engine.create_table("vault", "a", {"a": "text", "b": "integer", "c": "boolean"})
        postgres.execute(f"CREATE INDEX ON {TABLE} {own}")
        engine.ensure_index(TABLE, {"a": "text", "b": "integer"})
    assert len(indexed(postgres, "a")) == 2 - serves


def test_a_key_too_long_for_an_index_does_not_stand_in_the_way_of_corrections(site):
    long = random.Random(0).randbytes(3000).hex()
    sales(opened(site), "02-11", f"{long},ann,2026-02-11 10:00,1", "s5,ann,2026-02-11 10:00,1")
    sales(site, "02-11", f"{long},ann,2026-02-11 10:00,1", "s5,bob,2026-02-11 10:00,1")
    assert (pointed(site)["s5"], faults(site)) == ("Lyon", set())


@pytest.mark.parametrize("view", ["latest", "history"])
def test_the_planner_expects_many_rows_of_split_satellites_after_a_late_file(site, postgres, view):
    """If it expected a few, it would join the satellites in a nested loop, which takes minutes."""
    site.project("""
        [sources.shops]
        files = "inbox/shops_{date}.csv"
        delivery = "snapshot"
        key = "id"
        satellites = { place = ["town"] }
        columns = { id = "integer", name = "text", town = "text" }
    """)
    for day in (2, 1):
        rows = (f"{n},shop {n},town {day * (n % 20 == 0)}" for n in range(3000))
        site.load(f"shops_2026-01-0{day}.csv", "\n".join(["id,name,town", *rows]))
    [([explained],)] = postgres.execute(f"EXPLAIN (FORMAT json) SELECT * FROM {view}.shops")
    assert explained["Plan"]["Node Type"] in ("Hash Join", "Merge Join")
    assert explained["Plan"]["Plan Rows"] > 1000
