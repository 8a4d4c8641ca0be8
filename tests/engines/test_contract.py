"""The same project gives the same history, gates, star and erasure on every engine.

Most of these tests are their topics' own, run here again. ENTREPOT_ENGINE runs all the others on one engine.
"""

import shutil
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import test_gates
from documents.document_kit import deliver, in_table, opened
from history import test_any_order
from kit import Site, utc
from marts import test_rules
from marts.star_kit import SOURCES, STAR
from privacy.conftest import Shop
from scenario import FLAVOURS, Scenario

EXAMPLE = Path(__file__).parents[2] / "examples" / "shop"
ON_SPARK = ["snapshot with deltas", "timed lists"]
SEED = 1
KILLED = """
import os, sys, entrepot
from entrepot.ledger import Ledger

step = getattr(Ledger, sys.argv[2])

def last_step(ledger, *arguments, **options):
    step(ledger, *arguments, **options)
    os._exit(9)

setattr(Ledger, sys.argv[2], last_step)
entrepot.open(sys.argv[1]).run()
"""
on_servers = pytest.mark.parametrize("engine", ["postgres", pytest.param("spark", marks=pytest.mark.spark)])


@on_servers
def test_a_held_batch_is_shown_as_on_duckdb(site):
    test_gates.test_a_held_batch_shows_what_it_would_change_and_leaves_the_warehouse_alone(site)


@on_servers
def test_the_documented_functions_give_the_results_that_they_give_on_duckdb(site):
    test_rules.test_the_documented_functions_give_the_same_results_on_any_engine(site)


@pytest.mark.parametrize(
    ("engine", "flavour"),
    [
        *((engine, flavour) for engine in ("duckdb", "postgres") for flavour in FLAVOURS),
        *(pytest.param("spark", flavour, marks=pytest.mark.spark) for flavour in ON_SPARK),
    ],
)
@pytest.mark.slow
def test_history_is_what_the_standing_deliveries_state(site, flavour, monkeypatch):
    monkeypatch.setattr("entrepot.vault.incoming.LARGE", 2)  # so that some batches go the way of large ones
    scenario = Scenario(site, flavour, seed=SEED, groups=5)
    for _ in range(5):
        scenario.step()
    scenario.check()
    scenario.check_links_and_pit()
    scenario.check_the_past()


@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("flavour", ["snapshot with lists", "sequenced changes", "window"])
def test_any_shuffle_gives_the_history_and_marts_that_duckdb_has_in_order(site, tmp_path, flavour):
    test_any_order.play(flavour, SEED, site, Site(tmp_path / "in order"))


def contents(site):
    """Every table and view that users query, with each surrogate key as the row that it stands for."""
    with site.warehouse.workspace.connect() as engine:
        tables = {
            f"{schema}.{name}": engine.arrow(f"SELECT * FROM {engine.dialect.table(schema, name)}")
            for schema, name in engine.relations()
            if schema in ("latest", "history", "mart")
            or name.startswith(("hub_", "sat_", "batches", "errors"))
        }
    members = {}
    for name, table in tables.items():
        if name.startswith("mart.dim_"):
            sk, *rest = table.to_pydict().values()
            members[table.column_names[0]] = dict(zip(sk, zip(*rest, strict=True), strict=True))
    found = {}
    for name, table in tables.items():
        columns = [
            [members[column][sk] for sk in values] if column in members else values
            for column, values in table.to_pydict().items()
            if column not in ("raw", "stamp")  # names and times of files
        ]
        found[name] = (table.column_names, Counter(zip(*columns, strict=True)))
    return found


@on_servers
def test_the_example_shop_has_the_tables_that_it_has_on_duckdb_after_late_files_and_an_undo(site, tmp_path):
    def play(shop):
        shop.now = utc("2026-10-05")
        shop.project((EXAMPLE / "entrepot.toml").read_text())
        for files in ("inbox", "later"):
            shutil.copytree(EXAMPLE / files, shop.folder / "inbox", dirs_exist_ok=True)
            report = shop.run()
        late = next(batch for batch in report.batches if batch.source == "customers")
        assert not shop.warehouse.undo(late.batch).failures
        return contents(shop)

    expected = play(Site(tmp_path / "on_duckdb"))
    assert all(rows for _, rows in expected.values())
    assert play(site) == expected


def test_a_run_that_is_killed_between_steps_ends_on_the_next_as_if_it_had_not_been(site):
    site.project(SOURCES.partition("[sources.sales]")[0] + STAR.partition("[facts.sales]")[0])
    site.deliver("customers_2026-01-01.csv", "customer_id,name,city\nann,Ann,Metz\nbob,Bob,Lyon\n")

    def killed_after(step):
        assert subprocess.run([sys.executable, "-c", KILLED, site.folder, step]).returncode == 9

    killed_after("update_batch")  # the vault is written, and the batch about to be marked
    assert site.rows("SELECT status, (SELECT count(*) FROM vault.sat_customers) FROM audit.batches") == [
        ("staged", 0)
    ]
    killed_after("save_checkpoint")  # the batch is loaded, and its dimension written
    site.run()
    assert site.rows("SELECT customer_id, city FROM mart.dim_customer WHERE customer_sk > 0 ORDER BY 1") == [
        ("ann", "Metz"),
        ("bob", "Lyon"),
    ]
    counts = (f"(SELECT count(*) FROM {table})" for table in ("vault.sat_customers", "vault.hub_customers"))
    assert site.rows(f"SELECT batch, {', '.join(counts)} FROM audit.loads") == [(1, 2, 2)]


def test_a_document_follows_a_change_of_its_lines(site):
    deliver(opened(site), "lines", "08-02", "o1,10,0.10")
    site.run()
    assert {key: document["lines"] for key, document in in_table(site).items()} == {
        "o1": [{"order_id": "o1", "n": 10, "amount": Decimal("0.10")}],
        "o2": [],
    }


def stored_bytes(request, engine, site):
    """All that the engine keeps of the warehouse, by file. Parquet is also decoded."""
    folder = site.folder
    if engine == "spark":
        folder = request.getfixturevalue("spark").files
    elif engine == "postgres":
        database = request.getfixturevalue("postgres")
        database.execute("CHECKPOINT")
        [(number,)] = database.execute("SELECT oid FROM pg_database WHERE datname = current_database()")
        folder = database.files / "base" / str(number)
    for file in folder.rglob("*"):
        if file.is_file() and "inbox" not in file.parts:
            content = file.read_bytes()
            yield repr(pq.read_table(file).to_pydict()).encode() if file.suffix == ".parquet" else content


def test_an_erased_person_leaves_the_tables_and_the_files_under_them(site, engine, request):
    def planted():
        stored = b"".join(stored_bytes(request, engine, site))
        return [value for value in (shop.key, "Zelda Quorn", "9 Yewtree Close") if value.encode() in stored]

    shop = Shop(site)
    shop.customers("2026-01-01")
    shop.sales("2026-01-02")
    site.run()
    assert len(planted()) == 3
    if engine == "postgres":  # who may rewrite the statistics too
        database = request.getfixturevalue("postgres")
        [(role,)] = database.execute(
            "SELECT nspowner::regrole::text FROM pg_namespace WHERE nspname = 'vault'"
        )
        database.execute(f"ALTER DATABASE {database.name} OWNER TO {role}; ANALYZE")

    shop.erase()

    assert (planted(), shop.traces()) == ([], [])
    sales = (
        "SELECT sale_id, member FROM mart.fact_sales JOIN mart.dim_customer USING (customer_sk) ORDER BY 1"
    )
    assert site.rows(sales) == [("S1", "known"), ("S2", "erased")]
