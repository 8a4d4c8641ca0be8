"""Refreshing and purging the outputs. One that fails stops only those that read it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import duckdb

from entrepot.engines.embedded import describe_error
from entrepot.errors import BusyError, EntrepotError, ProjectError
from entrepot.ledger import state
from entrepot.outputs.output import Output, RefreshScope, StoppedByTests
from entrepot.report import FailedTest, Report
from entrepot.secrets import redact
from entrepot.session import Session
from entrepot.vault.new_rows import NewRows


def refresh_all(
    session: Session,
    outputs: Sequence[Output],
    report: Report,
    *,
    rebuild: bool = False,
    new_rows: Mapping[str, NewRows] | None = None,
) -> set[str]:
    """Refresh the outputs, which come in dependency order.

    Return the names of those that stay out of date.
    """
    ledger, stale, failures = session.ledger, set[str](), dict[str, str]()
    usable = {source: rows for source, rows in (new_rows or {}).items() if rows.is_current(ledger, source)}
    with session.engine.build_deferred_indexes():
        for output in outputs:
            if stale.intersection(output.inputs):
                stale.add(output.name)
                continue
            session.workspace.progress.step(f"Updating the {output.name}")
            with _report_failure(session, output, report, failures):
                try:
                    report.derived += refresh(session, output, rebuild=rebuild, new_rows=usable)
                except StoppedByTests:
                    stale.add(output.name)
            stale.update(failures)
    with session.transaction():  # for `status`, which would otherwise not know that they are out of date
        ledger.put(state.OUTPUT_FAILURES, failures or None)
    report.failed_tests = [
        FailedTest(name, test["rows"], test["blocks"])
        for name, test in ledger.all(state.FAILED_TESTS).items()
    ]
    return stale


def refresh(
    session: Session, output: Output, *, rebuild: bool = False, new_rows: Mapping[str, NewRows] | None = None
) -> list[str]:
    """Refresh one output, if it needs that. Return the tables or files that it wrote."""
    if not output.in_warehouse:
        return output.refresh(session, RefreshScope(rebuild=rebuild))
    lag = output.lag(session.ledger)
    if not lag and not rebuild:
        return []
    scope = RefreshScope(lag.since if lag and not rebuild else None, rebuild, new_rows or {})
    return output.publish(session, scope, lag)


def purge_all(session: Session, outputs: Sequence[Output], report: Report, stale: Collection[str]) -> None:
    """Let every output destroy its old copies. `stale` names those that could not be refreshed."""
    for output in outputs:
        with _report_failure(session, output, report, {}):
            output.purge(session, stale=output.name in stale)


@contextmanager
def _report_failure(
    session: Session, output: Output, report: Report, failures: dict[str, str]
) -> Iterator[None]:
    try:
        yield
    except BusyError:
        raise
    except (EntrepotError, OSError, duckdb.Error) as error:
        session.ledger.drop_caches()
        failures[output.name] = redact(
            describe_error(error) if isinstance(error, duckdb.Error) else str(error)
        )
        report.failures.setdefault(output.name, failures[output.name])
        report.project_at_fault |= isinstance(error, ProjectError) and error.exit_code == 2
