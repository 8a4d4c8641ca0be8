"""Objection (GDPR Article 21): a restriction that holds only in the outputs that serve one purpose.

The journal names a purpose as it was called at the time. `Project.resolve_purpose` gives today's names.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from entrepot.errors import UsageError
from entrepot.ledger import state
from entrepot.privacy import erasure
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.privacy.keys import Key, search_for_keys
from entrepot.privacy.log import log_request
from entrepot.privacy.lookup import name_positions
from entrepot.privacy.purposes import objects_to
from entrepot.project import Project
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.words import count_people

People = dict[str, list[str]]  # as `Journal.add` takes them


@dataclass(frozen=True)
class Objection:
    """The result of recording objections to a purpose, or of lifting them."""

    purpose: str
    lifted: bool
    changed: int  # people
    outputs: list[str]  # those that serve the purpose, such as "marts.mailing"
    unmatched: list[int]  # the places, among the keys given, of those that no loaded row has
    released: list[str]  # the files that these releases were written to earlier

    def describe(self) -> Iterator[str]:
        """Yield sentences on what was done, and on what the user must still look at."""
        people, outputs = count_people(self.changed), ", ".join(self.outputs)
        if not self.changed:
            yield f'{"None of them objected" if self.lifted else "They already object"} to "{self.purpose}".'
        elif self.lifted:
            yield f'Lifted the objection of {people} to "{self.purpose}".'
        else:
            yield f'Recorded the objection of {people} to "{self.purpose}".'
        if not self.lifted:
            yield (
                f"They are left out of {outputs}."
                if outputs
                else "No data mart, document or release states this purpose yet, so none leaves them out."
            )
        if self.unmatched:
            later = "" if self.lifted else " It holds for later deliveries, until you lift it."
            yield f"No loaded row has {name_positions('key', self.unmatched)}. Is it mistyped?{later}"
        if self.released:
            yield f"Releases written earlier are not changed. Write them again: {', '.join(self.released)}."


def require_purpose(project: Project, purpose: str) -> None:
    if purpose not in project.purposes:
        choices = ", ".join(f'"{known}"' for known in project.purposes)
        advice = f"Choose from: {choices}." if choices else "None is declared: set `purpose` on a source."
        raise UsageError(f"There is no such purpose. {advice} Nothing was changed.")


def record_objections(
    session: Session, kind: SubjectType, keys: Sequence[Key], purpose: str, *, lift: bool
) -> Objection:
    """Record or lift people's objections to a purpose. The outputs still need a refresh."""
    with search_for_keys(session, kind, keys) as (search, typed):
        project, journal = session.project, search.journal
        asked, unmatched = search.list_people(kind), ErasurePlan(search, []).find_unmatched_keys(kind, typed)
    concerned = {
        token: parts
        for token, parts in asked.items()
        if lift == objects_to(project, purpose, journal.statuses.get((kind.name, token), SubjectStatus()))
    }
    outcome = f"{purpose}: applied to {len(concerned):,} of {count_people(len(asked))}"
    log_request(session.workspace, "lift objection" if lift else "object", kind.name, outcome)
    if concerned:
        if lift:
            _withdraw(project, journal, kind, concerned, purpose)
        else:
            journal.add("object", kind, concerned, purpose=purpose)
        with session.transaction():
            erasure.mark_applied(session, journal)
    released = [] if lift else _list_released_files(session, purpose)
    return Objection(purpose, lift, len(concerned), project.purposes[purpose], unmatched, released)


def _withdraw(project: Project, journal: Journal, kind: SubjectType, people: People, purpose: str) -> None:
    """End these people's objections to a purpose, under whichever names they made them."""
    by_name: dict[str, People] = {}
    for token, parts in people.items():
        for name in journal.statuses[kind.name, token].objections:
            if purpose in project.resolve_purpose(name):
                by_name.setdefault(name, {})[token] = parts
    for name, theirs in by_name.items():
        for other in project.resolve_purpose(name):
            if other != purpose:  # it was split, and they still object to the other parts
                journal.add("object", kind, theirs, purpose=other)
        journal.add("withdraw", kind, theirs, purpose=name)


def _list_released_files(session: Session, purpose: str) -> list[str]:
    return [
        path
        for name, release in session.project.releases.items()
        if purpose in release.purpose
        for path in session.ledger.get(state.RELEASES[name]) or {}
        if (session.workspace.folder / path).exists()
    ]
