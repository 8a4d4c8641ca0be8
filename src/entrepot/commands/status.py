"""The `status` command: what needs a person's attention, and the state of each source."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from entrepot.commands import schema_changes
from entrepot.ledger import Batch, state
from entrepot.ledger.batches import NEEDS_A_PERSON
from entrepot.privacy import retention
from entrepot.project import Source
from entrepot.session import Session
from entrepot.vault import links
from entrepot.vault.layout import is_layout_current


@dataclass(frozen=True)
class SourceStatus:
    source: str
    batches: int = 0
    last_delivery: datetime | None = None  # the time of the latest loaded delivery
    last_load: datetime | None = None
    stale: bool = False  # nothing has arrived within its declared freshness
    stopped: int = 0  # batches that need a person
    quarantined: int = 0  # rows
    incomplete: int = 0  # live rows whose parent has not been loaded
    deletions_checked: datetime | None = None  # a cursor source's last full read
    retained_bytes: int | None = None  # the size of the log that a captured database keeps for this source
    failure: str | None = None  # why the last run failed on it


@dataclass(frozen=True)
class Status:
    stopped: list[Batch] = field(default_factory=list)
    sources: list[SourceStatus] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # what needs a person, besides the stopped batches

    @property
    def exit_code(self) -> int:
        return 3 if self.stopped or self.problems else 0


class DeliveryTotals(NamedTuple):
    """Totals of one source's batches. All but `batches` count only loaded ones."""

    batches: int = 0
    last: datetime | None = None
    quarantined: int = 0
    last_snapshot: datetime | None = None


def count_deliveries(session: Session) -> dict[str, DeliveryTotals]:
    """Return the totals of each source, by name."""
    totals = session.engine.rows(f"""
        SELECT source, count(*), max(CASE WHEN status = 'loaded' THEN delivered_at END),
            sum(CASE WHEN status = 'loaded' THEN errors ELSE 0 END),
            max(CASE WHEN status = 'loaded' AND kind = 'snapshot' THEN delivered_at END)
        FROM {session.ledger.table("batches")} GROUP BY source""")
    return dict.fromkeys(session.project.sources, DeliveryTotals()) | {
        name: DeliveryTotals(*rest) for name, *rest in totals
    }


def get_last_failure(session: Session, source: str) -> str | None:
    """Return why the last run failed on a source, or None if it did not."""
    contact = session.ledger.get(state.LAST_CONTACT[source])
    return contact["failure"] if contact else None


def is_stale(session: Session, source: Source, last: datetime | None) -> bool:
    """True if the source declares a `freshness`, and has no loaded delivery that recent."""
    return bool(source.freshness and (last is None or session.workspace.now() - last > source.freshness))


def read_status(session: Session) -> Status:
    def local(time: datetime | None) -> datetime | None:
        return time and time.astimezone(session.project.zone)

    stopped, totals = session.ledger.batches(NEEDS_A_PERSON), count_deliveries(session)
    sources, notes, problems = [], [], []
    edited = [change.source for change in schema_changes.find_changes(session, read_raw=False)]
    if edited and (losses := schema_changes.list_losses(session)):
        problems.append(
            f"No run can load, as the project file was edited. {' '.join(losses)} "
            "Take the edit back, or confirm it: `entrepot migrate --yes`."
        )
    elif edited:
        notes.append(f"The next run applies the edit of {', '.join(edited)} in the project file.")
    for name, source in session.project.sources.items():
        deliveries, retained = totals[name], None
        if source.capture:
            from entrepot.extract import capture

            log = capture.measure_retention(
                session.workspace, source, session.ledger.get(state.POSITION[name])
            )
            retained = log.size
            notes += [f"{name}: {log.note}"] if log.note else []
        if source.cursor and deliveries.last and not deliveries.last_snapshot:
            notes.append(
                f"{name}: deletions have never been looked for. Use `run --full`, or set full_every."
            )
        stale = is_stale(session, source, deliveries.last)
        if stale:
            since = (
                f"its latest loaded delivery is of {local(deliveries.last):%Y-%m-%d %H:%M}"
                if deliveries.last
                else ""
            )
            (problems if source.severity("freshness") == "error" else notes).append(
                f"{name} is past its freshness: {since or 'no delivery is loaded'}."
            )
        if failure := get_last_failure(session, name):
            problems.append(f"{name} failed in the last run. {failure}")
        sources.append(
            SourceStatus(
                name,
                deliveries.batches,
                local(deliveries.last),
                local(session.ledger.last_load([name])),
                stale,
                stopped=sum(batch.source == name for batch in stopped),
                quarantined=int(deliveries.quarantined),
                incomplete=_count_orphans(session, source),
                deletions_checked=local(deliveries.last_snapshot) if source.has_cursor else None,
                retained_bytes=retained,
                failure=failure,
            )
        )
    output_failures = session.ledger.get(state.OUTPUT_FAILURES) or {}
    problems += [f"The {name} are out of date. {why}" for name, why in output_failures.items()]
    return Status(stopped, sources, notes + retention.describe_retention(session), problems)


def _count_orphans(session: Session, source: Source) -> int:
    """Count the live rows whose parent has not been loaded. Return 0 while a migration is pending."""
    project, ledger = session.project, session.ledger
    references = list(project.shapes[source.name].references.values())
    involved = [source, *(s for r in references for s in project.shapes[r.target].sources)]
    if not references or not is_layout_current(ledger, involved):
        return 0
    return int(session.engine.value(links.select_orphan_count(session.engine.dialect, project, source)))
