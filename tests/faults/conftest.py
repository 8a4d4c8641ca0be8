"""Counting the faults that struck. The count travels in each test's report, so it works under xdist."""

import os
from collections import Counter

import crashing
import pytest

_IS_LONG = {"ENTREPOT_SEEDS", "ENTREPOT_STRIDE"} & os.environ.keys()


@pytest.fixture(autouse=True)
def _faults_are_reported(record_property):
    crashing.struck.clear()
    yield
    record_property("faults", dict(crashing.struck))


class Tally:
    def __init__(self, config):
        self.config, self.faults = config, Counter()

    def __str__(self):
        kinds = ", ".join(f"{kind}: {number:,}" for kind, number in sorted(self.faults.items()))
        return f"{self.faults.total():,} faults struck ({kinds})"

    def pytest_runtest_logreport(self, report):
        faults = dict(report.user_properties).get("faults")
        self.faults.update(faults)
        if faults and _IS_LONG:  # as it goes, since a run that is killed has no summary
            terminal = self.config.pluginmanager.get_plugin("terminalreporter")
            terminal.write(f" {self}\n", flush=True)

    def pytest_terminal_summary(self, terminalreporter):
        if self.faults:
            terminalreporter.write_line(str(self))


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Tally(config))
