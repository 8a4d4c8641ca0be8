import json
import os
import sys
import textwrap
from decimal import Decimal

import pytest
from kit import utc

pytestmark = pytest.mark.slow

TAP = """
    import argparse, json, os, sys, time
    parser = argparse.ArgumentParser()
    for option in ("--config", "--state", "--catalog", "--word"):
        parser.add_argument(option)
    given = parser.parse_args()
    config, state = json.load(open(given.config)), given.state and json.load(open(given.state))
    with open("calls", "a") as calls:
        call = {"config": config, "state": state, "mode": os.stat(given.config).st_mode & 0o777}
        print(json.dumps(call | {"given": vars(given), "pid": os.getpid()}), file=calls)
    print("INFO logging in as Ann Lee", file=sys.stderr)
    say = lambda **message: print(json.dumps(message), flush=True)
    say(type="SCHEMA", stream="orders", schema={}, key_properties=["id"])
    for id in json.load(open("ids")):
        if id >= (state or {}).get("id", 0):
            say(type="RECORD", stream="orders", record={"id": id})
            say(type="state", value={"id": id, "login": config.get("token")})
    say(type="ACTIVATE_VERSION", stream="orders", version=1)
    exec(open("ending").read())
"""


class Tap:
    def __init__(self, site):
        self.site = site
        (site.folder / "tap.py").write_text(textwrap.dedent(TAP))
        site.project(f"""
            [sources.orders]
            singer = ['{sys.executable}', "-S", "tap.py", "--word", "$HOME; a b"]
            config = {{ token = "${{TAP_TOKEN}}", start_date = 2026-01-01 }}
            delivery = "changes"
            key = "id"
            columns = {{ id = "integer" }}""")

    def run(self, ids, ending="", **options):
        (self.site.folder / "ids").write_text(json.dumps(ids))
        (self.site.folder / "ending").write_text(ending)
        return self.site.warehouse.run(**options)

    @property
    def call(self):
        return json.loads((self.site.folder / "calls").read_text().splitlines()[-1])


@pytest.fixture
def tap(site, monkeypatch):
    monkeypatch.setenv("TAP_TOKEN", 'tok"en-1')
    return Tap(site)


def ids(site):
    return [id for (id,) in site.rows("SELECT id FROM latest.orders ORDER BY id")]


@pytest.mark.sample
def test_a_tap_gets_its_words_as_they_are_and_its_config_in_a_private_file(tap):
    tap.run([1])
    assert tap.call["config"] == {"token": 'tok"en-1', "start_date": "2026-01-01"}
    assert (tap.call["mode"], tap.call["given"]["word"]) == (0o600, "$HOME; a b")
    assert not os.path.lexists(tap.call["given"]["config"])


def test_a_taps_keys_are_checked_daily_and_its_state_stays(site, tap):
    site.now = utc("2026-03-01T12:00")
    tap.run([1, 2, 3])
    site.now = utc("2026-03-02T12:00")
    assert [(batch.status, batch.deleted) for batch in tap.run([2, 3]).stopped] == [("held", 1)]
    tap.run([2, 3])
    assert tap.call["state"] == {"id": 3, "login": 'tok"en-1'}


def test_a_tap_resumes_from_its_last_state_and_an_idle_one_makes_no_batch(site, tap):
    tap.run([1, 2])
    assert tap.run([1, 2, 3]).batches[0].rows == 2
    assert tap.call["state"] == {"id": 2, "login": 'tok"en-1'}
    tap.run([1, 2, 3])
    assert (tap.run([1, 2, 3]).batches, ids(site)) == ([], [1, 2, 3])


def test_a_secret_in_a_state_does_not_reach_the_warehouse(site, tap, monkeypatch):
    tap.run([1, 2])
    stored = str(site.rows("SELECT * FROM audit.state"))
    assert "${TAP_TOKEN}" in stored and "en-1" not in stored
    monkeypatch.setenv("TAP_TOKEN", "token-2")
    tap.run([1, 2])
    assert tap.call["state"] is None


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("sys.exit(3)", "ended with status 3"),
        ("print('Ann Lee', flush=True); time.sleep(60)", "is no Singer message"),
        ("say(type='RECORD', stream='other', record={})", "Set stream to one of: orders, other"),
        ("say(type='BATCH', stream='orders')", "BATCH"),
    ],
)
def test_a_tap_that_ends_badly_leaves_neither_rows_nor_state(site, tap, ending, said):
    tap.run([1])
    failure = tap.run([1, 2, 3], ending).failures["orders"]
    assert said in failure and "Ann Lee" not in failure
    with pytest.raises(ProcessLookupError):
        os.kill(tap.call["pid"], 0)
    assert ids(site) == [1]
    tap.run([1, 2, 3])
    assert ids(site) == [1, 2, 3]


def test_a_tap_that_goes_silent_is_ended(site, tap):
    site.edit('key = "id"', 'key = "id"\ntimeout = "0.3 seconds"')
    assert "said nothing for 0.3 seconds" in tap.run([1], "time.sleep(60)").failures["orders"]


def test_a_stream_that_the_tap_lacks_is_not_an_empty_one(site, tap):
    site.edit('key = "id"', 'key = "id"\nstream = "order"')
    assert 'Did you mean "orders"?' in tap.run([1]).failures["orders"]


def test_a_full_run_of_a_tap_withholds_its_state_and_finds_deletions(site, tap):
    tap.run([1, 2, 3])
    tap.run([1, 3], full=True)
    assert (tap.call["state"], ids(site)) == (None, [1, 3])
    tap.run([1, 3])
    assert tap.call["state"]["id"] == 3


def function(site, code, delivery="changes", columns=""):
    (site.folder / "sources.py").write_text(textwrap.dedent(code).lstrip())
    site.project(f"""
        [sources.orders]
        python = "sources.py:orders"
        config = {{ step = 2 }}
        delivery = "{delivery}"
        locale = "de"
        key = "id"
        columns = {{ id = "integer"{columns} }}""")


def test_a_generator_may_yield_typed_values_lists_and_one_dict_over_again(site):
    code = """
        from decimal import Decimal
        def orders():
            record = {"total": {}}
            for record["id"] in (1, 2):
                record["total"]["net"] = Decimal("1.234") * record["id"]
                yield record
            yield [{"id": 3}]"""
    function(site, code, "snapshot", ', total_net = "decimal(9,3)"')
    site.run()
    rows = site.rows("SELECT * FROM latest.orders ORDER BY id")
    assert rows == [(1, Decimal("1.234")), (2, Decimal("2.468")), (3, None)]


def test_a_generators_state_is_kept_only_with_its_rows(site):
    code = """
        import os
        def orders(state, config, dry_run):
            state["last"] = state.get("last", 0) + config["step"]
            yield {"id": state["last"]}
            if os.path.exists(__file__ + ".down"):
                raise ValueError("Ann Lee")"""
    function(site, code)
    site.run()
    site.run(dry_run=True)
    (down := site.folder / "sources.py.down").touch()
    failure = site.warehouse.run().failures["orders"]
    assert "raised ValueError at sources.py, line 6" in failure and "Ann Lee" not in failure
    down.unlink()
    site.run()
    assert ids(site) == [2, 4]


def test_a_full_run_deletes_nothing_for_a_generator_that_keeps_no_state(site):
    for id in (1, 2):
        function(site, f"def orders(): yield {{'id': {id}}}")
        site.run(full=True)
    assert ids(site) == [1, 2]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def order(): ...", "has no function orders"),
        ("def orders(since): ...", "wants since"),
        ("def orders(): yield 1, 2", "gave a tuple"),
        ("import no_such_thing", "No module named 'no_such_thing'"),
        ("def orders(:", "SyntaxError"),
        ("def orders(): raise SystemExit", "SystemExit"),
        ("def orders(state): state['a'] = {1}; yield {'id': 1}", "is not JSON"),
    ],
)
def test_a_wrong_function_fails_its_source_with_a_reason(site, code, said):
    function(site, code)
    assert said in site.warehouse.run().failures["orders"]
