"""`rules`: testing the business rules on their examples, and on the rows that are loaded."""

from collections.abc import Sequence
from contextlib import suppress

from entrepot.commands.sessions import NothingLoaded, open_for_read
from entrepot.documents import rule_tests as document_tests
from entrepot.errors import UsageError
from entrepot.marts import rule_tests as mart_tests
from entrepot.outputs.rule_tests import RuleTest, run_examples
from entrepot.project.settings import suggest_choice
from entrepot.vault.layout import is_layout_current
from entrepot.workspace import Workspace


def run_rule_tests(workspace: Workspace, names: Sequence[str]) -> list[RuleTest]:
    """Return the tests of the named rules, or of all, in that order."""
    project = workspace.project
    for name in names:
        if name not in project.rules:
            raise UsageError(f'There is no rule "{name}". {suggest_choice(name, project.rules)}')
    chosen = list(names or project.rules)
    with workspace.connect() as engine:
        found = [test for name in chosen for test in run_examples(engine, project, name)]
    passed = set(chosen) - {test.rule for test in found if test.problem}
    with suppress(NothingLoaded), open_for_read(workspace) as session:
        if is_layout_current(session.ledger, project.sources.values()):
            found += mart_tests.run_row_tests(session.engine, project, passed)
            found += document_tests.run_row_tests(session.engine, project, passed)
    return sorted(dict.fromkeys(found), key=lambda test: chosen.index(test.rule))
