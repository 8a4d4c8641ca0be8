"""The quick tier keeps a guard for each promise in docs/promises.md."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def guards():
    """The tests and test files that the page names, by the number of their promise."""
    page = (ROOT / "docs" / "promises.md").read_text().partition("## Not promised")[0]
    promises = re.findall(r"^\*\*(\d+)\.(.*?)(?=^\*\*\d|\Z)", page, re.DOTALL | re.MULTILINE)
    return {
        number: set(re.findall(r"`(test_\w+|tests/\S+/test_\w+\.py)`", text)) for number, text in promises
    }


def quick_among(names):
    """Those of the names that select a quick test. It collects anew, as this run may be of one file."""
    files = [
        file
        for file in ROOT.glob("tests/**/test_*.py")
        if names & {file.relative_to(ROOT).as_posix(), *re.findall(r"def (test_\w+)", file.read_text())}
    ]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-m", "quick", *files]
    listed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert listed.returncode == 0, listed.stdout + listed.stderr
    tests = re.findall(r"^(tests/\S+\.py)::(\w+)", listed.stdout, re.MULTILINE)
    return names & {name for file_and_function in tests for name in file_and_function}


def test_every_promise_has_a_test_in_the_quick_tier():
    promises = guards()
    assert promises
    quick = quick_among(set().union(*promises.values()))
    assert [number for number, names in promises.items() if not names & quick] == []
