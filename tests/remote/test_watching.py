import signal
import subprocess
import sys
import threading
from datetime import timedelta

import pytest

pytestmark = pytest.mark.slow

PROJECT = """
    [sources.customers]
    database = "${SHOP_DB}"
    table = "customers"
    cursor = { column = "id" }
    delivery = "changes"
    key = "id"
    columns = { id = "integer" }"""


def test_watching_survives_a_failing_source_and_holds_nothing_between_runs(site, sqlite):
    site.project(PROJECT)
    stop, seen = threading.Event(), []
    steps = [
        lambda: sqlite.execute("CREATE TABLE customers AS SELECT 1 AS id"),
        lambda: site.warehouse.undo(1),
        lambda: sqlite.execute("INSERT INTO customers VALUES (2)"),
        stop.set,
    ]

    def on_report(report):
        seen.append((report.exit_code, len(report.batches)))
        steps.pop(0)()

    site.warehouse.watch(on_report=on_report, every=timedelta(), stop=stop)
    assert seen == [(1, 0), (0, 1), (0, 0), (0, 1)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_lets_the_run_under_way_finish(site, api, number):
    site.project(f"""
        [sources.orders]
        url = "{api.url}"
        delivery = "snapshot"
        key = "id"
        columns = {{ id = "integer" }}""")
    api.answer = lambda _: (process.send_signal(number), [{"id": 1}])[1]
    command = [sys.executable, "-m", "entrepot", "run", "--watch", "--every", "3600"]
    process = subprocess.Popen(command, cwd=site.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        _, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, b"Traceback" in errors, site.statuses()) == (0, False, ["loaded"])


def test_each_run_follows_the_project_file_as_it_then_is(site, sqlite):
    sqlite.execute("CREATE TABLE customers AS SELECT 1 AS id, 'a' AS name")
    stop, codes = threading.Event(), []
    steps = [
        lambda: site.edit(" }\n", " "),
        lambda: site.project(PROJECT[:-1] + ', name = "text" }'),
        stop.set,
    ]

    def on_report(report):
        codes.append(report.exit_code)
        steps.pop(0)()

    site.project(PROJECT).warehouse.watch(on_report=on_report, every=timedelta(), stop=stop)
    assert (codes, site.rows("SELECT id, name FROM latest.customers")) == ([0, 1, 0], [(1, "a")])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_also_reaches_a_tap_does_not_cut_its_snapshot_short(site, number):
    (site.folder / "tap.py").write_text(f"""if True:
        import json, os, signal, sys
        signal.signal({number.value}, lambda *_: sys.exit(0))
        for id in (1, 2):
            print(json.dumps(dict(type="RECORD", stream="orders", record=dict(id=id))), flush=True)
            os.kill(os.getpid(), {number.value})""")
    site.project(f"""
        [sources.orders]
        singer = ['{sys.executable}', "-S", "tap.py"]
        delivery = "snapshot"
        key = "id"
        columns = {{ id = "integer" }}""")
    stop = threading.Event()
    site.warehouse.watch(on_report=lambda _: stop.set(), stop=stop)
    assert site.value("SELECT count(*) FROM latest.orders") == 2
