"""ENTREPOT_SEEDS=200 runs a long search; a failure's name holds the seed that replays it."""

import os

import pytest
from scenario import FLAVOURS, Scenario

QUICK = ("snapshot with deltas", "timed partition")


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENTREPOT_SEEDS", "1"))))
@pytest.mark.parametrize(
    "flavour", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in FLAVOURS]
)
def test_history_is_what_the_standing_deliveries_state(site, monkeypatch, flavour, seed):
    if (list(FLAVOURS).index(flavour) + seed) % 2:  # so that batches go the way of large ones
        monkeypatch.setattr("entrepot.vault.incoming.LARGE", 2)
    scenario = Scenario(site, flavour, seed, groups=10)
    for _ in range(14):
        scenario.step()
        scenario.check()
    scenario.check_links_and_pit()
    scenario.check_the_past()
    scenario.verify()

    scenario.act("rebuild", vault=True)
    scenario.check()
    scenario.check_links_and_pit()
    scenario.check_the_past()
