"""What a person decides about a batch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from entrepot.errors import UsageError
from entrepot.flow.intake import faults
from entrepot.flow.intake.judging import Trial, judge
from entrepot.flow.intake.settling import settle
from entrepot.flow.logs.reworking import rework
from entrepot.flow.people import retaining
from entrepot.flow.report import Report
from entrepot.flow.running import conclude
from entrepot.flow.session import Session, rehearsing, writing
from entrepot.ledger import Batch
from entrepot.ledger.batches import STOPPED
from entrepot.vault.loading import Loader
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa


def approve(workspace: Workspace, number: int) -> Report:
    """Load a held batch, let a waiting one pass its gap, or judge an undone or discarded one anew.
    Repeating it does no harm."""
    with writing(workspace) as session:
        batch = session.ledger.batch(number)
        if batch.status == "held":
            batch = judge(session, batch, approved=True)
        elif batch.status == "waiting":
            with session.transaction():
                batch = session.ledger.change(batch, waived=True)
        elif batch.status in ("undone", "discarded") and batch.raw:
            with session.transaction():  # with no definition, it is due to be read and judged again
                batch = session.ledger.change(batch, status="held", definition=None)
        elif batch.status == "rejected":
            raise UsageError(
                f"Batch {number} is rejected, and bad rows cannot be approved. "
                f"See `entrepot errors {number}`; "
                'then deliver a corrected file, relax the rule, or set on_error = "quarantine".'
            )
        elif batch.status == "loaded":
            report = _after(session, batch, news=False)
            report.alterations.append(f"{batch.source}: {batch.label} is loaded already.")
            return report
        else:
            raise UsageError(
                f"Batch {number} is {batch.status}. Only a held or waiting batch can be approved."
            )
        return _after(session, batch)


def discard(workspace: Workspace, number: int) -> Report:
    """Set aside a batch that was stopped, or the bad rows of a loaded one that wait for a person."""
    with writing(workspace) as session:
        batch = session.ledger.batch(number)
        with session.transaction():
            if batch.status in STOPPED or (batch.status == "staged" and not batch.position):
                batch = session.ledger.change(batch, status="discarded")
            elif batch.needs_a_person:
                batch = faults.set_aside(session, batch)
            elif batch.status != "discarded":
                hint = f" To withdraw it: `entrepot undo {number}`." if batch.status == "loaded" else ""
                raise UsageError(f"Batch {number} is {batch.status}, so there is nothing to discard.{hint}")
        return _after(session, batch)


def undo(workspace: Workspace, number: int) -> Report:
    """Withdraw a loaded batch's statements. A partition that it replaced stands again."""
    with writing(workspace) as session:
        batch = session.ledger.batch(number)
        if batch.status == "undone":
            return _after(session, batch)
        if batch.status != "loaded":
            hint = f" To set it aside: `entrepot discard {number}`." if batch.status in STOPPED else ""
            raise UsageError(f"Batch {number} is {batch.status}. Only a loaded batch can be undone.{hint}")
        retaining.insist_on_undo(session, batch)
        restored = []
        with session.transaction():
            ledger = session.ledger
            loads = {load.load: load for load in ledger.loads(batch=number)}
            first = last = loads[max(loads)]
            while first.withdraws in loads:  # a release of quarantined rows loads a batch over itself
                first = loads[first.withdraws]
            load = ledger.next_load(
                workspace.now(),
                batch.source,
                withdraws=last.load,
                restores=first.withdraws,
                part=last.part,
            )
            Loader(ledger, session.project, load).withdraw()
            if session.project.sources[batch.source].is_log:
                rework(session, number)
            for earlier in ledger.loads(load=load.restores) if load.restores else []:
                restored.append(ledger.change(ledger.batch(earlier.batch or 0), status="loaded", reason=None))
            batch = ledger.change(batch, status="undone", pending=0, reason=None)
        report = _after(session, batch)
        report.alterations += [f"{earlier.source}: {earlier.label} stands again." for earlier in restored]
        return report


def preview(workspace: Workspace, number: int) -> pa.Table:
    """Some of the rows that a held batch would add, change and delete."""
    with rehearsing(workspace) as session, session.transaction():
        trial = Trial(session, session.ledger.batch(number))
        if trial.batch.status != "held" or trial.staged.refusal:
            raise UsageError(
                f"Batch {number} is {trial.batch.status}. Only a held batch has changes to show."
            )
        return trial.sample()


def _after(session: Session, batch: Batch, *, news: bool = True) -> Report:
    report = Report(handled={batch.batch: batch} if news else {})
    project = session.project
    settle(session, [s for s in project.sources if batch.source in (s, *project.strict_parents(s))], report)
    conclude(session, report)
    return report
