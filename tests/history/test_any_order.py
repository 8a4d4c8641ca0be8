"""The promise itself: any shuffle of a set of deliveries, split into any runs, gives the same warehouse.

ENTREPOT_SEEDS=200 runs a long search; a failure's name holds the seed that replays it. Each case draws fifty
histories, with keys of their own, which share its files' dates and their order of arrival.
"""

import os

import pytest
from kit import Site
from scenario import FLAVOURS, Scenario, same

HISTORIES = 50
STAR = """
[dimensions.thing]
from = "things"
track = ["a"]
overwrite = ["b"]

[facts.holdings]
from = "things"
dimensions = { thing = "id" }
measures = ["b"]
"""
MEMBERS = "SELECT id, a, b, valid_from, valid_to, member FROM mart.dim_thing"
FACTS = """SELECT f.id, f.b, t.a, t.valid_from
    FROM mart.fact_holdings AS f JOIN mart.dim_thing AS t USING (thing_sk)"""


def prepare(site, flavour, seed):
    scenario = Scenario(site, flavour, seed, groups=HISTORIES)
    absent = 'absent = "deleted"\n' if scenario.kind == "snapshot" and flavour != "window" else ""
    site.edit('key = "id"', f'key = "id"\n{absent}allow_future = true')
    site.edit("\n[sources.parents]", STAR + "\n[sources.parents]")
    return scenario


def play(flavour, seed, shuffled, in_order):
    """Gives one site the deliveries shuffled and in several runs, and the other all at once."""
    scenario, files = prepare(shuffled, flavour, seed), {}
    for number in range(1, 9):
        delivery, text = scenario.draw(number)
        # Of two deliveries with one time, the one received later wins. So only there does arrival count.
        files.setdefault((delivery.at, delivery.kind, delivery.part), (delivery, text))
    files = list(files.values())
    scenario.random.shuffle(files)
    for delivery, text in files:
        shuffled.deliver(delivery.name, text)
        if scenario.random.random() < 0.7:
            shuffled.run()
        scenario.deliveries[delivery.number] = delivery
    assert shuffled.run().exit_code == 0
    scenario.standing = set(scenario.deliveries)
    assert same(shuffled.rows("SELECT * FROM history.things"), scenario.expected())

    prepare(in_order, flavour, seed)
    for delivery, text in files:
        in_order.deliver(delivery.name, text)
    in_order.run()
    for query in ("SELECT * FROM history.things", MEMBERS, FACTS):
        assert same(shuffled.rows(query), in_order.rows(query))


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", "1"))))
@pytest.mark.parametrize(
    "flavour",
    [name if name == "timed lists" else pytest.param(name, marks=pytest.mark.slow) for name in FLAVOURS],
)
def test_any_shuffle_split_into_any_runs_gives_the_same_history_and_marts(site, tmp_path, flavour, seed):
    play(flavour, seed, site, Site(tmp_path / "in order"))
