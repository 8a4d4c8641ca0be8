"""What a person may ask for: erasure, restriction, readmission and access. Each request is logged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Literal

from entrepot.errors import UsageError
from entrepot.outputs.output import Output
from entrepot.privacy import erasure, expiry, holds
from entrepot.privacy.access import Dossier, build_dossier
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.journal import SubjectStatus
from entrepot.privacy.key_changes import add_other_keys
from entrepot.privacy.keys import Key, parse_keys
from entrepot.privacy.log import log_request
from entrepot.privacy.pending import open_journal
from entrepot.privacy.raw_files import list_raw_files
from entrepot.privacy.receipt import Hold, Receipt, draft_receipt
from entrepot.privacy.search import Search, open_search
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.words import count

StatusChange = Literal["restrict", "lift", "readmit"]


def erase_people(
    session: Session,
    outputs: Sequence[Output],
    kind: SubjectType,
    keys: Sequence[Key],
    confirm: Callable[[Receipt], bool],
) -> Receipt:
    """Erase people from the raw batches, the vault and the audit tables, if `confirm` accepts the preview.

    The receipt has a `done_at` if it did. The outputs are still to be cleaned.
    """
    workspace, now = session.workspace, session.workspace.now()
    with _search_for(session, kind, keys) as (search, typed):
        workspace.progress.step("Looking for them")
        found = holds.find_holds(search, kind, now)
        held, erasable = holds.exclude_held_people(search, kind, found), search.list_people(kind)
        plan = ErasurePlan(search, list_raw_files(session))
        reasons = f"SELECT reason, count(*), max(until) FROM {found} GROUP BY reason ORDER BY reason"
        kept = [Hold(*row) for row in search.local.execute(reasons).fetchall()]
        receipt = draft_receipt(session, outputs, kind, plan, len(erasable), len(held), kept)
        receipt = replace(receipt, unmatched=plan.find_unmatched_keys(kind, typed))
        if not confirm(receipt):
            return receipt
        if held:
            search.journal.add("hold", kind, held, until=holds.find_first_end(search, found))
        if erasable:
            search.journal.add(
                "erase", kind, erasable, before=session.ledger.last_delivery_time(workspace.now())
            )
        outcomes = [(len(erasable), "erased"), (len(held), "restricted under a legal hold")]
        log_request(
            workspace, "erase", kind.name, ", ".join(f"{_count_people(n)} {how}" for n, how in outcomes if n)
        )
        erasure.apply_plan(session, plan, outputs, scrub=bool(erasable))
    return replace(receipt, done_at=workspace.now().astimezone(session.project.zone))


def expire_inactive_people(
    session: Session, outputs: Sequence[Output], kind: SubjectType, limit: datetime
) -> int:
    """Erase the people inactive since `limit`, unless restricted or on legal hold. Return how many."""
    journal = open_journal(session.workspace, session.ledger)
    with open_search(session, journal, by_token=False) as search:
        inactive = search.download(
            expiry.select_inactive_people(session.engine.dialect, session.project, kind, limit)
        )
        if (
            not (people := search.count_rows(inactive)) or not journal.content
        ):  # a first dry run has no journal yet
            return people
        search.add_keys(kind, inactive, limit)
        search.exclude(token for (_, token), s in journal.statuses.items() if s.restricted or s.hold)
        holds.exclude_held_people(search, kind, holds.find_holds(search, kind, session.workspace.now()))
        if (expired := search.list_people(kind)) and not session.dry_run:
            plan = ErasurePlan(search, list_raw_files(session))
            journal.add("expire", kind, expired, before=limit)
            log_request(session.workspace, "retention", kind.name, f"{_count_people(len(expired))} erased")
            erasure.apply_plan(session, plan, outputs)
    return len(expired)


def change_status(session: Session, action: StatusChange, kind: SubjectType, keys: Sequence[Key]) -> int:
    """Restrict, unrestrict or readmit people. Return how many changed. The outputs still need a refresh."""
    with _search_for(session, kind, keys) as (search, _):
        journal, asked, concerned = search.journal, search.list_people(kind), {}
        for token, parts in asked.items():
            status = journal.statuses.get((kind.name, token), SubjectStatus())
            if action == "lift" and status.hold:
                raise UsageError(
                    "A legal hold keeps one of them until they can be erased, so their restriction cannot be "
                    "lifted. If they have taken their request back: `entrepot readmit`. Nothing was changed."
                )
            applies = {
                "restrict": not (status.restricted or status.erased),
                "lift": status.restricted,
                "readmit": status.erased or status.hold,
            }
            if applies[action]:
                concerned[token] = parts
        log_request(
            session.workspace,
            action,
            kind.name,
            f"applied to {len(concerned):,} of {_count_people(len(asked))}",
        )
        if concerned:
            journal.add(action, kind, concerned)
            with session.transaction():
                erasure.mark_applied(session, journal)
    return len(concerned)


def collect_subject_data(session: Session, kind: SubjectType, key: Key) -> Dossier:
    """Return all that is stored about one person."""
    with _search_for(session, kind, [key]) as (search, _):
        found = build_dossier(session.ledger, kind, ErasurePlan(search, list_raw_files(session)))
    log_request(session.workspace, "subject", kind.name, f"{count(len(found.records), 'record')} shown")
    return found


@contextmanager
def _search_for(session: Session, kind: SubjectType, keys: Sequence[Key]) -> Iterator[tuple[Search, str]]:
    """Yield a search for these people, and the local table of their typed keys."""
    with open_search(session, open_journal(session.workspace, session.ledger), by_token=False) as search:
        typed = parse_keys(session.workspace, search, kind, keys)
        search.add_keys(kind, typed)
        add_other_keys(session, search, kind)
        yield search, typed


def _count_people(number: int) -> str:
    return count(number, "person", "people")
