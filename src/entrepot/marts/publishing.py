"""Publishing the marts: what happens when a test finds wrong rows or a model fails, in an erasure or not."""

from dataclasses import replace
from datetime import datetime
from uuid import uuid4

from entrepot.fingerprint import fingerprint
from entrepot.ledger import Lag, state
from entrepot.marts import layout
from entrepot.marts.refresh import Refresh, prepare_tables
from entrepot.models import test_results
from entrepot.models.data_tests import TestsFailed
from entrepot.models.plan import load_plan
from entrepot.models.query import GroupsError, QueryError
from entrepot.models.store import empty_model
from entrepot.outputs.output import Output, RefreshScope, StoppedByTests
from entrepot.outputs.periods import START_OF_TIME
from entrepot.session import Session


def publish(session: Session, star: Output, scope: RefreshScope, lag: Lag | None) -> list[str]:
    """Refresh the marts in one transaction, which commits only if every model works and the tests pass.

    An erasure cannot wait for that. If the new state is stopped, it cleans the one that readers see.
    """
    ledger = session.ledger
    is_erasing, stamp = bool(ledger.get(state.UNFINISHED_ERASURE)), fingerprint(lag and lag.checkpoint)
    if ledger.get(state.STOPPED_STATE) == stamp and not (is_erasing or scope.rebuild):
        raise StoppedByTests  # nothing has changed since
    try:
        return _publish_new_state(session, star, scope, lag)
    except TestsFailed as failure:
        with session.transaction():
            test_results.save(ledger, failure.results, is_final=is_erasing)
            ledger.put(state.STOPPED_STATE, stamp)
        if not is_erasing:
            raise StoppedByTests from None
        reason = "A test stops their new state"
    except QueryError as error:
        with session.transaction():
            test_results.forget(ledger, accepted_too=is_erasing)
        if not is_erasing:
            raise
        reason = f"The {error.query.kind} {error.query.name} fails"
    written, emptied = _clean_published_state(session, star)
    session.workspace.progress.note(
        f"{reason}, so the marts were derived as of the last load that they showed, without the people "
        "who are erased or restricted. "
        + (f"These could not be rebuilt, and were emptied: {', '.join(emptied)}. " if emptied else "")
        + "`entrepot run` says what is wrong."
    )
    return written


def _publish_new_state(session: Session, star: Output, scope: RefreshScope, lag: Lag | None) -> list[str]:
    while True:
        try:
            return Output.publish(star, session, scope, lag)
        except GroupsError as error:  # only a rebuild tells whether the query is at fault
            scope = replace(scope, whole=[*scope.whole, error.query.label])


def _clean_published_state(session: Session, star: Output) -> tuple[list[str], list[str]]:
    """Rebuild the marts as of the last load that they have seen. Return those written, and those emptied."""
    ledger, plan = session.ledger, load_plan(session.ledger, star.project)
    saved = ledger.get(state.CHECKPOINT[star.name])
    seen = datetime.fromisoformat(saved["seen"]) if saved and saved["seen"] else START_OF_TIME
    failing = {query.label for query in plan.list_mistaken()}
    while True:
        emptied = sorted(plan.list_dependents(failing) & plan.models.keys())
        try:
            with session.transaction():
                changes, written = prepare_tables(ledger, star, plan), []
                for tables in star.project.stars.values():
                    written += Refresh(ledger, plan, tables, RefreshScope(rebuild=True), seen).run(
                        changes, emptied
                    )
                for label in [*star.list_tables(ledger), *(test.label for test in plan.tests)]:
                    ledger.put(state.CHECKPOINT[label], None)  # they have not seen the later loads
                if saved:
                    saved["definition"] = ""
                    ledger.put(state.CHECKPOINT[star.name], saved)
                ledger.put(state.OUTPUT_VERSION[star.name], uuid4().hex)
                ledger.put(state.EMPTIED_MODELS, emptied or None)
            return written, emptied
        except QueryError as error:
            failing.add(error.query.label)


def empty_all_models(session: Session) -> None:
    """Empty every model and forget what the tests found, as an erasure could not refresh the marts at all."""
    ledger, project = session.ledger, session.project
    star = layout.specify_tables(session.engine.dialect, project)
    # All that is not the star's, since a model that has just left the project file still has its table.
    models = [
        label for label in ledger.all(state.MART_TABLES) if label.startswith("mart") and label not in star
    ]
    with session.transaction():
        for label in models:
            empty_model(ledger, label)
        ledger.put(state.EMPTIED_MODELS, [label for label in models if label.startswith("mart.")] or None)
        test_results.forget(ledger, accepted_too=True)
