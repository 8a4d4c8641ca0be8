"""`run`: extract, check, load, derive."""

from collections.abc import Sequence

from entrepot import documents, extract, marts
from entrepot.errors import EntrepotError
from entrepot.flow.following import follow
from entrepot.flow.intake import receiving
from entrepot.flow.intake.settling import settle
from entrepot.flow.people import retaining
from entrepot.flow.report import Report
from entrepot.flow.session import Session, rehearsing, writing
from entrepot.flow.upkeep import migration
from entrepot.ledger.batches import NEEDS_A_PERSON
from entrepot.secrets import redact
from entrepot.workspace import Workspace

_LOADS_A_ROUND = 16  # between two compactions of the warehouse


def run(
    workspace: Workspace, names: Sequence[str] = (), *, dry_run: bool = False, full: bool = False
) -> Report:
    project, report = workspace.project, Report(dry_run, started=workspace.now())
    sources = {name: project.source(name) for name in names or project.sources}
    with rehearsing(workspace) if dry_run else writing(workspace, adapt=False) as session:
        report.alterations = migration.apply(session)
        if dry_run:
            report.alterations += marts.plan(session.ledger, project)
            report.alterations += documents.plan(session.ledger, project)
        # What a crash left staged goes first: it holds the position from which its source is asked.
        kept = settle(session, sources, report) if session.ledger.batches(status="staged") else set()
        ready = [s for name, s in sources.items() if s.files or name not in report.failures]
        harvests = receiving.harvest(session, ready, full=full)
        for batch in receiving.enter(session, harvests):
            report.handled[batch.batch] = batch
        settle(session, sources, report, kept)
        for found in harvests:
            _close(session, found, report)
        conclude(session, report)
    if not names:
        _mention_strays(workspace)
    return report


def conclude(session: Session, report: Report) -> None:
    """The end of every command that loads or withdraws."""
    report.alterations += retaining.apply(session)
    if not session.rehearsal:
        follow(session, report)
        _compact_now_and_then(session)
    if len(report.handled) > 1:  # a later batch may have replaced an earlier one
        fresh = session.ledger.batches(f"batch >= {min(report.handled)}")
        report.handled = {batch.batch: batch for batch in fresh if batch.batch in report.handled}
    report.stopped = session.ledger.batches(NEEDS_A_PERSON)
    report.samples = {
        number: sample
        for number, sample in report.samples.items()
        if number in report.handled and (report.dry_run or report.handled[number].status == "held")
    }
    if (session.project.notify or session.project.openlineage) and not session.rehearsal:
        from entrepot.flow.announcing import announce

        announce(session, report, report.started or session.workspace.now())


def _compact_now_and_then(session: Session) -> None:
    round_number = session.ledger.last_load_number(session.project.sources) // _LOADS_A_ROUND
    if round_number > (session.ledger.get("compacted", "") or 0):
        with session.transaction():
            session.ledger.put("compacted", "", round_number)
        session.engine.compact()


def _close(session: Session, found: receiving.Harvest, report: Report) -> None:
    name = found.source.name
    if found.position and name not in report.failures:
        with session.transaction():
            session.ledger.put("position", name, found.position)
    if found.failure:
        report.failures[name] = found.failure
        report.project_at_fault |= found.project_at_fault
    elif found.source.is_log and not session.rehearsal:
        try:
            with session.workspace.scratch() as scratch:
                extract.acknowledge(receiving.request(session, found.source, scratch))
        except EntrepotError as error:
            report.failures[name] = redact(str(error))
    if not found.source.files or name in report.failures or session.ledger.get("contact", name):
        contact = {"at": session.workspace.now().isoformat(), "failure": report.failures.get(name)}
        with session.transaction():
            session.ledger.put(
                "contact", name, None if found.source.files and not contact["failure"] else contact
            )


def _mention_strays(workspace: Workspace) -> None:
    from entrepot.extract.files import unmatched

    if strays := unmatched(workspace):
        more = f" and {len(strays) - 5:,} more" if len(strays) > 5 else ""
        workspace.progress.note(
            f"No source matches {', '.join(strays[:5])}{more}. Check the patterns in `files`."
        )
