"""Who objects to which purpose, as the journal and the project file have it today.

Every writer asks whether the purposes have changed, so this module must stay quick to import.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from entrepot.ledger import state
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.project import Project
from entrepot.session import Session
from entrepot.words import count


@dataclass(frozen=True)
class Purpose:
    """The register's entry for one purpose."""

    purpose: str
    outputs: list[str]  # those that serve it
    objections: int | None  # people; None where there is no journal to count them in

    def describe(self) -> str:
        served = ", ".join(self.outputs) or "no data mart, document or release"
        objections = "" if self.objections is None else f"; {count(self.objections, 'objection')}"
        return f"{self.purpose}: served by {served}{objections}."


def list_objections(project: Project, status: SubjectStatus) -> dict[str, datetime]:
    """Return the purposes that a person objects to, by today's names, each with the time since when."""
    latest_first = reversed(status.objections.items())
    return {purpose: since for name, since in latest_first for purpose in project.resolve_purpose(name)}


def objects_to(project: Project, purpose: str, status: SubjectStatus) -> bool:
    return purpose in list_objections(project, status)


def describe_objections(project: Project, status: SubjectStatus) -> Iterator[str]:
    """Yield a sentence for each of a person's objections."""
    for purpose, since in sorted(list_objections(project, status).items()):
        outputs = ", ".join(project.purposes[purpose]) or "whatever will serve it"
        day = since.astimezone(project.zone).date()
        yield f'They object to "{purpose}" since {day}: left out of {outputs}.'


def count_objections(project: Project, journal: Journal) -> Counter[str]:
    """Return how many people object to each purpose that anybody objects to."""
    return Counter(p for status in journal.statuses.values() for p in list_objections(project, status))


def list_purposes(project: Project, journal: Journal) -> list[Purpose]:
    """Return the register's entries for the purposes of a project with people."""
    counts = count_objections(project, journal)
    return [
        Purpose(purpose, outputs, counts[purpose] if journal.content else None)
        for purpose, outputs in project.purposes.items()
        if project.subject_types
    ]


def find_outputs_without_purpose(project: Project) -> Iterator[str]:
    """Yield a sentence for each output that is about people, but that no objection can reach."""
    from entrepot.marts.lineage import trace_lineage

    scopes = project.erasure_scopes
    about_people = {
        traced.relation for traced in trace_lineage(project) if any(s in scopes for s, _ in traced.sources)
    }
    for name, shape in project.shapes.items():
        if shape.sources[0].name in scopes:
            about_people |= {f"latest.{name}", f"history.{name}"}
    shown = {f"marts.{n}": [f"mart.{table}" for table in project.mart_relations(n)] for n in project.marts}
    shown |= {f"documents.{name}": [documents.label] for name, documents in project.document_sets.items()}
    shown |= {f"releases.{name}": [release.relation] for name, release in project.releases.items()}
    with_purpose = {output for outputs in project.purposes.values() for output in outputs}
    for output, relations in shown.items():
        if output not in with_purpose and about_people.intersection(relations):
            yield f"{output} declares no purpose, so no objection keeps anybody out of it."


def have_purposes_changed(session: Session) -> bool:
    """True if an edit of the project file has changed which outputs must leave someone out.

    Raise if it has lost a purpose that someone objects to.
    """
    applied = session.ledger.get(state.OBJECTED_PURPOSES) or {}
    return applied != _map_purposes(session.project, applied)


def save_objected_purposes(session: Session, journal: Journal) -> None:
    """Record which outputs the journal's objections apply to, and name any that they no longer reach."""
    before = session.ledger.get(state.OBJECTED_PURPOSES) or {}
    names = {name for status in journal.statuses.values() for name in status.objections}
    after = _map_purposes(session.project, names)
    for name in sorted(before.keys() & after.keys()):
        then, now = ({o for outputs in side[name].values() for o in outputs} for side in (before, after))
        for output in sorted(then - now):
            session.workspace.progress.note(
                f'{output} no longer serves "{name}", so objections to that purpose no longer apply to it.'
            )
    session.ledger.put(state.OBJECTED_PURPOSES, after or None)


def _map_purposes(project: Project, names: Iterable[str]) -> dict[str, dict[str, list[str]]]:
    return {name: {p: sorted(project.purposes[p]) for p in project.resolve_purpose(name)} for name in names}
