"""What a person decides about a batch or a test: `approve`, `discard`, `undo`, `accept`, and `preview`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from entrepot.commands import steps
from entrepot.commands.data_tests import require_test
from entrepot.commands.sessions import open_dry_run, open_for_write
from entrepot.errors import UsageError
from entrepot.ledger import Batch, state
from entrepot.ledger.batches import STOPPED
from entrepot.load import pipeline, quarantine
from entrepot.load.pending import PendingLoad
from entrepot.load.recall import recall_files
from entrepot.load.withdrawal import withdraw_batch
from entrepot.models import test_results
from entrepot.privacy import retention
from entrepot.report import Report
from entrepot.session import Session
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa


def approve(workspace: Workspace, number: int) -> Report:
    """Load a held batch, let a waiting one pass its gap, or put an undone or discarded one to the gates.

    Repeating it does no harm.
    """
    with open_for_write(workspace) as session:
        batch = session.ledger.batch(number)
        if batch.status == "held":
            batch = pipeline.load(session, [batch], approved=True)[0].batch
        elif batch.status == "waiting":
            with session.transaction():
                batch = session.ledger.update_batch(batch, waived=True)
        elif batch.status in ("undone", "discarded") and batch.raw:
            with session.transaction():  # with no definition, it is due to be read and checked again
                batch = session.ledger.update_batch(batch, status="held", definition=None)
        elif batch.status == "rejected":
            raise UsageError(
                f"Batch {number} is rejected, and bad rows cannot be approved. "
                f"See `entrepot errors {number}`; "
                'then deliver a corrected file, relax the rule, or set on_error = "quarantine".'
            )
        elif batch.status == "loaded":
            report = _finish(session, batch, news=False)
            report.alterations.append(f"{batch.source}: {batch.label} is loaded already.")
            return report
        else:
            raise UsageError(
                f"Batch {number} is {batch.status}. Only a held or waiting batch can be approved."
            )
        return _finish(session, batch)


def discard(workspace: Workspace, number: int) -> Report:
    """Discard a batch that was stopped, or the bad rows of a loaded one that wait for a person."""
    with open_for_write(workspace) as session:
        batch = session.ledger.batch(number)
        with session.transaction():
            if batch.status in STOPPED or (batch.status == "staged" and not batch.position):
                batch = session.ledger.update_batch(batch, status="discarded")
            elif batch.needs_a_person:
                batch = quarantine.discard_bad_rows(session, batch)
            elif batch.status != "discarded":
                hint = f" To withdraw it: `entrepot undo {number}`." if batch.status == "loaded" else ""
                raise UsageError(f"Batch {number} is {batch.status}, so there is nothing to discard.{hint}")
        return _finish(session, batch)


def undo(workspace: Workspace, number: int) -> Report:
    """Withdraw a loaded batch's statements. A file that it replaced counts again."""
    with open_for_write(workspace) as session:
        batch = session.ledger.batch(number)
        if batch.status == "undone":
            return _finish(session, batch)
        if batch.status != "loaded":
            hint = f" To set it aside: `entrepot discard {number}`." if batch.status in STOPPED else ""
            raise UsageError(f"Batch {number} is {batch.status}. Only a loaded batch can be undone.{hint}")
        retention.require_undoable(session, batch)
        with session.transaction():
            batch, restored = withdraw_batch(session, batch, status="undone", pending=0, reason=None)
            recall_files(session, batch)
        report = _finish(session, batch)
        report.alterations += [f"{earlier.source}: {earlier.label} stands again." for earlier in restored]
        return report


def accept(workspace: Workspace, names: Sequence[str]) -> Report:
    """Let the rows that these tests last found pass, and refresh the outputs. Repeating it does no harm."""
    report = Report()
    for name in names:
        require_test(workspace.project, name)
    with open_for_write(workspace, report) as session:
        failed = session.ledger.all(state.FAILED_TESTS)
        with session.transaction():
            test_results.accept(session.ledger, (name for name in names if name in failed))
        for name in names:
            rows = failed[name]["rows"] if name in failed else 0
            report.alterations.append(f"Accepted {rows:,} of the rows that the test {name} finds.")
        steps.refresh_outputs(session, report)
        steps.publish_report(session, report)
    return report


def preview(workspace: Workspace, number: int) -> pa.Table:
    """Return some of the rows that a held batch would add, change and delete."""
    with open_dry_run(workspace) as session, session.transaction():
        pending = PendingLoad(session, session.ledger.batch(number))
        if pending.batch.status != "held" or pending.staged.refusal:
            raise UsageError(
                f"Batch {number} is {pending.batch.status}. Only a held batch has changes to show."
            )
        return pending.sample_changes()


def _finish(session: Session, batch: Batch, *, news: bool = True) -> Report:
    """Take the steps of a run that follow a load: the decision may have let other batches through."""
    report, project = Report(handled={batch.batch: batch} if news else {}), session.project
    affected = [name for name in project.sources if batch.source in (name, *project.required_parents(name))]
    queue = steps.open_queue(session, affected, report)
    steps.reextract_stopped_files(session, queue)
    queue.load_due()
    steps.backfill_lists(session)
    steps.apply_retention(session, report)
    steps.refresh_outputs(session, report, new_rows=queue.new_rows)
    steps.compact_if_due(session)
    steps.publish_report(session, report)
    return report
