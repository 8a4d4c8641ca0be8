"""What a person may ask for: erasure, restriction, and to be let back in. Each request is logged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Literal

from entrepot.errors import UsageError
from entrepot.flow.people import sweeping
from entrepot.flow.people.erasing import PRIVACY, checked_journal
from entrepot.flow.session import Session, reading, writing
from entrepot.ledger import Ledger
from entrepot.privacy import restriction, retention
from entrepot.privacy.access import Dossier, dossier
from entrepot.privacy.journal import Journal
from entrepot.privacy.keys import Key, typed_keys
from entrepot.privacy.log import record
from entrepot.privacy.receipt import Hold, Receipt, receipt
from entrepot.privacy.renames import other_keys
from entrepot.privacy.search import Search
from entrepot.privacy.sweep import Sweep
from entrepot.project.people import Kind
from entrepot.words import count
from entrepot.workspace import Workspace


@contextmanager
def _seeking(session: Session, kind: Kind, keys: Sequence[Key]) -> Iterator[tuple[Search, str]]:
    """With the local table of the typed keys."""
    with sweeping.searching(session, checked_journal(session), by_token=False) as search:
        typed = typed_keys(session.workspace, search, kind, keys)
        search.add_keys(kind, typed)
        _add_other_keys(session, search, kind)
        yield search, typed


def _add_other_keys(session: Session, search: Search, kind: Kind) -> None:
    logs = [source.name for source in session.project.shapes[kind.source.hub].sources if source.is_log]
    note = session.workspace.progress.note
    if logs and session.ledger.batches("loaded_at IS NOT NULL", source=tuple(logs), kind="changes", raw=None):
        note("Some raw batches of the log have expired. If a key changed in those, give the old and the new.")
    if not (
        others := other_keys(search, kind, [c for log in logs for c in sweeping.raw_copies(session, log)])
    ):
        return
    given = len(search.people(kind))
    if search.size(f"{others} WHERE _shared"):
        note(
            "The log shows a change of key that is not followed, as one of the keys was someone else's too. "
            "Look at their history, and give each key that is only theirs."
        )
    search.add_keys(kind, f"{others} WHERE NOT _shared")
    if more := len(search.people(kind)) - given:
        note(f"By the log, they have had {count(more, 'other key')}. Each is counted as a person below.")


def erase(
    workspace: Workspace, name: str, keys: Sequence[Key], *, confirm: Callable[[Receipt], bool]
) -> Receipt:
    """Nothing is changed unless `confirm`, given what would be, says yes."""
    kind = workspace.project.kind(name)
    with writing(workspace) as session, _seeking(session, kind, keys) as (search, typed):
        workspace.progress.step("Looking for them")
        holds = restriction.holds(search, kind, workspace.now())
        held, free = sweeping.set_aside(search, kind, holds), search.people(kind)
        sweep = Sweep(search, list(sweeping.raw_copies(session)))
        reasons = f"SELECT reason, count(*), max(until) FROM {holds} GROUP BY reason ORDER BY reason"
        kept = [Hold(*row) for row in search.local.execute(reasons).fetchall()]
        plan = receipt(workspace, session.ledger, kind, sweep, len(free), len(held), kept)
        plan = replace(plan, unmatched=sweep.unmatched(kind, typed))
        if not confirm(plan):
            return plan
        if held:
            search.journal.add("hold", kind, held, until=sweeping.first_end(search, holds))
        if free:
            search.journal.add("erase", kind, free, before=sweeping.horizon(session))
        outcomes = [(len(free), "erased"), (len(held), "restricted under a legal hold")]
        record(workspace, "erase", kind.name, ", ".join(f"{_people(n)} {how}" for n, how in outcomes if n))
        sweeping.carry_out(session, sweep, scrub=bool(free))
        beyond = sweeping.finish(session)
    return replace(
        plan, done_at=workspace.now().astimezone(workspace.project.zone), beyond=[*plan.beyond, *beyond]
    )


def expire(session: Session, kind: Kind, limit: datetime) -> int:
    """Erase what was stated of those inactive since `limit`, unless restricted or held. Counts them."""
    journal = checked_journal(session)
    with sweeping.searching(session, journal, by_token=False) as search:
        idle = search.fetch(retention.inactive(session.engine.dialect, session.project, kind, limit))
        if not (people := search.size(idle)) or not journal.content:  # a first dry run has no journal yet
            return people
        search.add_keys(kind, idle, limit)
        search.spare(token for (_, token), s in journal.standings.items() if s.restricted or s.hold)
        sweeping.set_aside(search, kind, restriction.holds(search, kind, session.workspace.now()))
        if (expired := search.people(kind)) and not session.rehearsal:
            sweep = Sweep(search, list(sweeping.raw_copies(session)))
            journal.add("expire", kind, expired, before=limit)
            record(session.workspace, "retention", kind.name, f"{_people(len(expired))} erased")
            sweeping.carry_out(session, sweep)
    return len(expired)


def change_standing(
    workspace: Workspace, action: Literal["restrict", "lift", "readmit"], name: str, keys: Sequence[Key]
) -> int:
    """Gives how many people it applied to. It is safe to repeat."""
    kind = workspace.project.kind(name)
    with writing(workspace) as session, _seeking(session, kind, keys) as (search, _):
        journal, asked, concerned = search.journal, search.people(kind), {}
        for token, parts in asked.items():
            standing = journal.standings.get((kind.name, token))
            erased, held = bool(standing and standing.erased), bool(standing and standing.hold)
            restricted = bool(standing and standing.restricted)
            if action == "lift" and held:
                raise UsageError(
                    "A legal hold keeps one of them until they can be erased, so their restriction cannot be "
                    "lifted. If they have taken their request back: `entrepot readmit`. Nothing was changed."
                )
            if {"restrict": not (restricted or erased), "lift": restricted, "readmit": erased or held}[
                action
            ]:
                concerned[token] = parts
        record(workspace, action, kind.name, f"applied to {len(concerned):,} of {_people(len(asked))}")
        if concerned:
            journal.add(action, kind, concerned)
            with session.transaction():
                sweeping.applied(session, journal)
            sweeping.finish(session)
    return len(concerned)


def subject(workspace: Workspace, name: str, key: Key) -> Dossier:
    kind = workspace.project.kind(name)
    with reading(workspace) as session, _seeking(session, kind, [key]) as (search, _):
        found = dossier(session.ledger, kind, Sweep(search, list(sweeping.raw_copies(session))))
    record(workspace, "subject", kind.name, f"{count(len(found.records), 'record')} shown")
    return found


def headcount(workspace: Workspace) -> int:
    """How many people the hubs hold; none before the first load."""
    with workspace.connect() as engine:
        hubs = [
            f"hub_{kind}"
            for kind in workspace.project.kinds
            if ("vault", f"hub_{kind}") in engine.relations()
        ]
        return sum(engine.value(f"SELECT count(*) FROM {engine.dialect.table('vault', hub)}") for hub in hubs)


def journal_summary(workspace: Workspace) -> dict[str, object]:
    """A lost journal is an error, not one that lists nobody."""
    with workspace.connect() as engine:
        ledger = Ledger(engine)
        known = ledger.exists()
        journal = checked_journal(Session(workspace, engine, ledger)) if known else Journal(workspace)
    return journal.summary()


def give_up_journal(workspace: Workspace) -> None:
    """Accept that the journal is lost, and start another. What is left of the old one is set aside."""
    with workspace.lock(), workspace.connect("write") as engine:
        ledger, journal = Ledger(engine), Journal(workspace)
        seal = ledger.get(PRIVACY, "journal") if ledger.exists() else None
        if journal.is_sound(seal):
            raise UsageError(f"The journal in {journal.folder} is sound, so there is nothing to give up.")
        record(workspace, "journal lost", outcome="earlier erasures no longer keep anybody out")
        journal.start_afresh()
        if seal:
            with engine.transaction():
                ledger.put(PRIVACY, "journal", journal.blank_seal())


def _people(number: int) -> str:
    return count(number, "person", "people")
