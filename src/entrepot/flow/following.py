"""Bringing all that is derived from the vault up to date. Each part knows the last load that it has seen."""

from collections.abc import Callable

import duckdb

from entrepot import documents, marts
from entrepot.engines.embedded import explain
from entrepot.errors import BusyError, EntrepotError, ProjectError
from entrepot.flow.people import erasing
from entrepot.flow.report import Report
from entrepot.flow.session import Session
from entrepot.ledger import Ledger
from entrepot.secrets import redact
from entrepot.vault.pit import update_pits

IN_WAREHOUSE: dict[str, Callable[..., list[str]]] = {
    "point-in-time tables": update_pits,
    "marts": marts.update,
    "documents": documents.update,
}


def follow(session: Session, report: Report, *, whole: bool = False) -> None:
    """A part that fails leaves the vault loaded and the other parts running."""
    project = session.project
    erasing.restrict(session)
    if last := session.ledger.last_load():  # outside the warehouse, so that an older copy of it is noticed
        mark = session.workspace.home("followed.new")
        mark.write_text(last.isoformat())
        mark.replace(mark.with_suffix(""))

    def in_warehouse(update: Callable[..., list[str]]) -> Callable[[], list[str]]:
        def commit() -> list[str]:
            with session.transaction():
                return update(session.ledger, project, whole=whole)

        return commit

    def outside(step: Callable[[Ledger], list[str]]) -> Callable[[], list[str]]:
        return lambda: step(session.ledger)

    steps = {name: in_warehouse(update) for name, update in IN_WAREHOUSE.items()}
    steps["exports"] = lambda: [str(path) for path in marts.publish(session.ledger, session.workspace)]
    in_redis = documents.outside(session.ledger, session.workspace, whole=whole)
    steps |= {name: outside(step) for name, step in in_redis.items()}
    with session.engine.indexing():
        for name, step in steps.items():
            session.workspace.progress.step(f"Updating the {name}")
            try:
                report.derived += step()
            except BusyError:
                raise
            except (EntrepotError, OSError, duckdb.Error) as error:
                session.ledger = Ledger(session.engine)
                report.project_at_fault |= isinstance(error, ProjectError)
                report.failures[name] = redact(
                    explain(error) if isinstance(error, duckdb.Error) else str(error)
                )
    with session.transaction():  # for `status`, which would otherwise not know that they are out of date
        session.ledger.put(
            "behind", "", {n: report.failures[n] for n in steps if n in report.failures} or None
        )
