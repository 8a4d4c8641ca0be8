"""Running the data tests on the new state of the marts, inside the transaction that made it."""

from entrepot.ledger import Ledger, state
from entrepot.models import test_results
from entrepot.models.inputs import Inputs
from entrepot.models.plan import Plan
from entrepot.models.query import GroupsError, Query
from entrepot.models.scope import Scope, explain_errors
from entrepot.models.test_results import TEST_ROWS, Result
from entrepot.outputs.output import RefreshScope
from entrepot.outputs.reader import VaultReader
from entrepot.project import Project
from entrepot.sql import names, quote, text

SAMPLE_ROWS, _SAMPLE_WIDTH = 20, 200


class TestsFailed(Exception):
    """A test that does not only warn has found rows. Raising it rolls the new state back."""

    def __init__(self, results: dict[str, Result]) -> None:
        self.results = results


def run_tests(ledger: Ledger, reader: VaultReader, plan: Plan, wanted: RefreshScope) -> None:
    """Run every test, and save the results. Raise `TestsFailed` if the marts must stay as they were."""
    tests = plan.tests if ledger.last_load() else []  # a warehouse with no load yet has nothing to test
    results = {test.name: _run_test(ledger, reader, plan, test, wanted) for test in tests}
    if any(result.failure and result.failure["blocks"] for result in results.values()):
        raise TestsFailed(results)
    test_results.save(ledger, results, is_final=True)
    for label in ledger.all(state.CHECKPOINT).keys() - {test.label for test in tests}:
        if label.startswith("test."):
            ledger.put(state.CHECKPOINT[label], None)


def _run_test(ledger: Ledger, reader: VaultReader, plan: Plan, test: Query, wanted: RefreshScope) -> Result:
    # A test that had no rows can have them only where its inputs have changed.
    whole = wanted.rebuild or test.label in wanted.whole or test_results.has_rows(ledger, test.name)
    with explain_errors(plan.project, test):
        inputs = Inputs(reader, plan, test)
        scope = Scope(ledger, inputs, whole=whole)
        rows = reader.temp_table(inputs.select_all()) if scope.is_whole else None
    with explain_errors(plan.project, test, GroupsError):
        if not scope.is_whole and (groups := scope.find_groups()):
            rows = reader.temp_table(groups.select_rows())
    scope.save_checkpoint()
    return _read_result(ledger, plan.project, test, rows) if rows and reader.count(rows) else Result()


def _read_result(ledger: Ledger, project: Project, test: Query, rows: str) -> Result:
    """Compare a test's rows with those that were accepted. Digests are made locally, alike on all engines."""
    engine = ledger.engine
    known = f"({engine.dialect.empty_select(test_results.COLUMNS)})"
    known = ledger.table(TEST_ROWS) if ("audit", TEST_ROWS) in engine.relations() else known
    accepted = engine.download(
        "accepted_rows",
        f"SELECT digest FROM {known} AS k WHERE accepted AND test = {ledger.literal(test.name)}",
    )
    found = engine.download("found_rows", f"SELECT * FROM {rows} AS r")
    identity = _build_identity(project, test)
    compared = f"""
        SELECT *, _digest IN (FROM {accepted}) AS _accepted
        FROM (
            SELECT *, md5({identity} || row_number() OVER (PARTITION BY {identity})) AS _digest FROM {found}
        )"""
    digests = engine.local.sql(
        f"SELECT {text(test.name)} AS test, _digest AS digest, _accepted AS accepted FROM ({compared})"
    ).to_arrow_table()
    shown = ", ".join(f"left({quote(column)}::TEXT, {_SAMPLE_WIDTH})" for column in test.columns)
    sample = engine.local.execute(f"""
        SELECT count(*) OVER (), {shown} FROM ({compared}) WHERE NOT _accepted
        ORDER BY {names(test.columns)} LIMIT {SAMPLE_ROWS}""").fetchall()
    if not sample:
        return Result(digests)
    failure = state.FailedTest(
        rows=sample[0][0],
        blocks=project.tests[test.name].severity == "error",
        columns=list(test.columns),
        sample=[list(row[1:]) for row in sample],
    )
    return Result(digests, failure)


def _build_identity(project: Project, test: Query) -> str:
    """Return SQL for a text that is the same whenever the test finds the same row.

    A new surrogate key is given anew at each attempt, and a sum of floats varies in its last digits.
    """
    surrogates = {table.sk for table in project.dimension_tables.values()}
    surrogates |= {sk for table in project.fact_tables.values() for sk in table.dimension_keys}
    values = [
        f"printf('%.9e', {quote(column)})" if kind == "float" else f"{quote(column)}::TEXT"
        for column, kind in test.columns.items()
        if not any(read in surrogates for _, read in test.values.get(column, ()))
    ]
    return f"to_json([{', '.join(values)}]::TEXT[])::TEXT"
