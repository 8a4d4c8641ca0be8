"""What PostgreSQL and Spark promise beyond DuckDB: other sessions, and other people's things."""

import subprocess
import sys

import pytest
from engines.test_adapters import add, numbers
from kit import Site
from servers import free_port

from entrepot.errors import BusyError, WarehouseError
from entrepot.sql import quote


@pytest.fixture(params=["postgres", pytest.param("spark", marks=pytest.mark.spark)])
def engine(request):
    return request.param


@pytest.fixture
def outsider(request, engine):
    """Runs SQL as another program would."""
    return request.getfixturevalue(engine).execute


def test_readers_wait_for_nobody_and_see_whole_transactions_and_a_second_writer_is_kept_out(
    site, connect, outsider, tmp_path
):
    elsewhere = Site(tmp_path / "elsewhere", site.preamble).project("")
    with connect() as writer:
        with writer.transaction():
            for name in "ab":
                writer.create_table("vault", name, {"n": "integer"})
            writer.create_view(
                "latest", "b", f"SELECT {quote('n')} FROM {writer.dialect.table('vault', 'b')}"
            )
        with pytest.raises(BusyError), connect(patience=0.1, at=elsewhere):
            pass
        with connect("read", patience=0.1) as reader:
            with writer.transaction():
                add(writer, "a", 1)
                assert outsider("SELECT * FROM vault.a") == []
                add(writer, "b", 1)
            assert outsider("SELECT * FROM latest.b") == [(1,)]
            assert (numbers(reader, "a"), reader.user_query("SELECT * FROM latest.b").num_rows) == ([], 0)
    with connect(at=elsewhere) as second:
        assert numbers(second, "a") == [1]


def test_what_others_made_is_left_alone_and_a_prefix_keeps_projects_apart(site, connect, outsider):
    outsider("CREATE SCHEMA vault")
    outsider("CREATE TABLE vault.a AS SELECT 7 AS n")
    with connect() as engine, pytest.raises(WarehouseError, match="set a prefix"), engine.transaction():
        engine.create_table("vault", "b", {"n": "integer"})

    site.project('prefix = "dw_"')
    with connect() as engine, engine.transaction():
        engine.create_table("vault", "a", {"n": "integer"})
        add(engine, "a", 1)
    outsider("CREATE VIEW dw_vault.theirs AS SELECT 8 AS n")
    with connect() as engine:
        assert engine.relations() == {("vault", "a"): "table"}
        with pytest.raises(WarehouseError, match="did not make"), engine.transaction():
            engine.drop("vault", "theirs")
            engine.create_view("vault", "theirs", "SELECT 1 AS n")
    everything = " UNION ALL ".join(
        f"SELECT n FROM {name}" for name in ("vault.a", "dw_vault.a", "dw_vault.theirs")
    )
    assert sorted(outsider(everything)) == [(1,), (7,), (8,)]


@pytest.mark.parametrize(
    ("address", "missing", "code", "words"),
    [
        ("postgresql://ann:${SECRET}@127.0.0.1:PORT/dw", None, 1, "PostgreSQL cannot be reached"),
        ("postgresql://ann@127.0.0.1:PORT/dw?password=${SECRET}%", None, 2, "percent-encoded"),
        ("postgresql://ann:${SECRET}@127.0.0.1:PORT/dw", "psycopg", 2, 'extra "postgres"'),
        ("sc://127.0.0.1:PORT/;token=${SECRET}", None, 1, "Spark cannot be reached"),
        ("sc://127.0.0.1:PORT/;token=${SECRET}", "pyspark", 2, 'extra "spark"'),
        ("mysql://ann:${SECRET}@127.0.0.1:PORT/dw", None, 2, "is not an engine"),
    ],
)
@pytest.mark.slow
def test_a_warehouse_out_of_reach_gives_one_line_with_no_secret(tmp_path, address, missing, code, words):
    Site(tmp_path).project(f'warehouse = "{address.replace("PORT", str(free_port()))}"')
    program = f"import sys; sys.modules[{missing!r}] = None; from entrepot.cli import main; main()"
    ended = subprocess.run(
        [sys.executable, "-c", program, "run"],
        cwd=tmp_path,
        env={"SECRET": "hunter22"},
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stdout, len(ended.stderr.splitlines())) == (code, "", 1), ended.stderr
    assert words in ended.stderr
    assert "hunter22" not in ended.stderr
