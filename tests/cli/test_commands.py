import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from entrepot.errors import BusyError

PROJECT = """
timezone = "Europe/Paris"
[sources.things]
files = "inbox/things_{date}.csv"
delivery = "snapshot"
key = "id"
columns = { id = "text", select = "text", amount = "decimal(24,2)", at = "timestamp" }
"""
ROWS = 'id,select,amount,at\n1,"it\'s ""x""; --",12345678901234567.80,2026-07-01T10:00:00.000123Z\n2,,,\n'


@pytest.fixture
def loaded(site):
    site.project(PROJECT).load("things_2026-01-01.csv", ROWS)
    return site


def test_csv_and_json_keep_every_digit_and_the_offset(loaded):
    query = "SELECT * FROM latest.things ORDER BY id"
    assert loaded.cli("sql", query, "--format", "csv").out == (
        'id,select,amount,at\n1,"it\'s ""x""; '
        '--",12345678901234567.80,2026-07-01T12:00:00.000123+02:00\n2,,,\n'
    )
    assert json.loads(loaded.cli("sql", query, "--format", "json").out, parse_float=str) == [
        {
            "id": "1",
            "select": 'it\'s "x"; --',
            "amount": "12345678901234567.80",
            "at": "2026-07-01T12:00:00.000123+02:00",
        },
        {"id": "2", "select": None, "amount": None, "at": None},
    ]


def test_a_printed_load_time_can_be_given_back(loaded):
    known_at = json.loads(loaded.cli("batches", "--format", "json").out)[0]["loaded_at"]
    loaded.load("things_2026-01-02.csv", ROWS + "3,,,\n")
    then = loaded.cli("history", "things", "--known-at", known_at, "--at", "2026-01-05", "--format", "json")
    assert [row["id"] for row in json.loads(then.out)] == ["1", "2"]


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM vault.sat_things",
        "SELECT 1; DROP VIEW latest.things",
        "COPY (SELECT 1) TO 'written.csv'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO 'written.csv'",
        "SELEC 1",
    ],
)
def test_sql_only_reads(loaded, query, monkeypatch):
    monkeypatch.chdir(loaded.folder)
    assert loaded.cli("sql", query).code == 2
    assert loaded.value("SELECT count(*) FROM latest.things") == 2
    assert not Path("written.csv").exists()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["run", "thing"], 'Did you mean "things"?'),
        (["errors", "9"], "no batch 9"),
        (["discard", "1"], "entrepot undo 1"),
        (["history", "things", "--at", "yesterday"], "2026-10-01T15:30"),
        (["history", "things", "--valid-on", "2026-01-01"], "no business validity"),
    ],
)
def test_a_wrong_call_says_what_to_do(loaded, arguments, said):
    result = loaded.cli(*arguments)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


def test_looking_before_the_first_run_is_no_error_and_makes_nothing(site):
    site.project(PROJECT)
    assert site.cli("status").code == 0
    assert site.cli("batches", "--format", "json").out == "[]\n"
    assert [path.name for path in site.folder.iterdir()] == ["entrepot.toml"]
    assert site.cli("run").code == 0
    assert site.rows("SELECT * FROM latest.things") == []


def test_the_raw_form_keeps_undeclared_columns_and_no_value_steers_the_terminal(site):
    site.project(PROJECT).deliver(
        "things_2026-01-01.csv", "id,select,amount,at,Extra\n 1 ,\x1b[2Jx,0.10,,=1+1\n"
    )
    site.deliver("stray.csv", "a\n")
    result = site.cli("run")
    assert "Extra" in result.out
    assert "stray.csv" in result.err
    assert site.cli("raw", "1", "--format", "csv").out.splitlines()[1] == "2, 1 ,\x1b[2Jx,0.10,,=1+1"
    assert "\\x1b[2Jx" in site.cli("raw", "1").out


def test_json_logs_are_one_object_a_line(site):
    site.project(PROJECT).deliver("things_2026-01-01.csv", ROWS)
    (line,) = map(json.loads, site.cli("--log", "json", "run").err.splitlines())
    assert (line["level"], line["source"], line["batch"], line["status"]) == ("info", "things", 1, "loaded")


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(site):
    site.project(PROJECT).deliver("things_2026-01-01.csv", ROWS)
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "entrepot", "run"]
    environment = {"TERM": "xterm", "LANG": "C.UTF-8"}
    subprocess.run(
        command, cwd=site.folder, stderr=terminal, stdout=subprocess.PIPE, env=environment, check=True
    )
    os.close(terminal)
    assert "━" in os.read(screen, 65536).decode(errors="ignore")
    os.close(screen)


def test_a_reader_that_holds_the_file_gets_a_clear_message(loaded):
    hold = (
        "import duckdb, sys; c = duckdb.connect('warehouse.duckdb', read_only=True); "
        "print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", hold], cwd=loaded.folder, stdin=-1, stdout=-1) as reader:
        reader.stdout.readline()
        warehouse = loaded.warehouse
        warehouse.workspace.patience = 0.1
        with pytest.raises(BusyError, match=r"Another program has warehouse\.duckdb open"):
            warehouse.run()
        reader.communicate(b"\n")


def test_any_duckdb_client_can_read_the_views(loaded):
    with duckdb.connect(str(loaded.folder / "warehouse.duckdb"), read_only=True) as client:
        assert client.sql("SELECT count(*) FROM history.things").fetchall() == [(2,)]
        assert (
            "v1.0.0"
            in client.sql("SELECT tags FROM duckdb_databases() WHERE NOT internal").fetchall()[0][0][
                "storage_version"
            ]
        )


@pytest.mark.parametrize(("at", "rows"), [("9999-12-31T23:59:59-05:00", 2), ("0001-01-01", 0)])
def test_history_can_be_asked_for_at_either_end_of_time(loaded, at, rows):
    assert loaded.warehouse.history("things", at=at).num_rows == rows
    assert loaded.cli("sql", "SELECT 'infinity'::DATE").code == 0


@pytest.mark.slow
def test_ctrl_c_within_a_query_is_no_fault(loaded, ctrl_c):
    tasks = (f"SELECT sum(hash(range + {n})) FROM range(50000000)" for n in range(200))  # heard between them
    ctrl_c(after=1)
    result = loaded.cli("sql", " UNION ALL ".join(tasks))
    assert (result.code, result.err) == (130, "")


def test_a_column_may_be_called_change(site):
    site.project(PROJECT.replace("select", "change")).deliver(
        "things_2026-01-01.csv", ROWS.replace("select", "change")
    )
    assert "would load" in site.cli("run", "--dry-run").out
