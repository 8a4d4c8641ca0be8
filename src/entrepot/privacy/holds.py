"""Legal holds: people whom the law forbids to erase yet are restricted until their hold ends."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from entrepot.privacy.erasure_plan import exclude_undecided_people
from entrepot.privacy.holders import Holders
from entrepot.privacy.journal import Journal
from entrepot.privacy.log import log_request
from entrepot.privacy.mentions import find_mentioning_lines
from entrepot.privacy.named_rows import sought_prefix
from entrepot.privacy.ownership import Ownership
from entrepot.privacy.raw_edits import unreadable_rows_sql
from entrepot.privacy.raw_files import Unloaded, list_unloaded
from entrepot.privacy.related_rows import Reach, RelatedRows
from entrepot.privacy.search import Search, open_search
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import quote, text, union
from entrepot.words import count_people

_MONTH = timedelta(days=365.2425) / 12  # the length of "1 month" in the project file


def end_expired_holds(session: Session, journal: Journal) -> bool:
    """Add an erasure to the journal for each person whose hold has ended. Return True if the journal grew."""
    size, now = len(journal.content), session.workspace.now()
    for kind in session.project.subject_types.values():
        waiting = [s.hold for (name, _), s in journal.statuses.items() if s.hold and name == kind.name]
        if not waiting:
            continue
        with open_search(session, journal, by_token=True) as search:
            search.add_from_journal(lambda status: status.hold)
            holds = find_holds(search, kind, now)
            held = exclude_held_people(search, kind, holds)
            exclude_undecided_people(
                search, kind, "Their legal hold has ended, but they stay restricted until then."
            )
            erasable = search.list_people(kind)
            journal_end = min(datetime.fromisoformat(entry["until"]) for entry in waiting)
            if held and (end := find_first_end(search, holds)) != journal_end:
                journal.add("hold", kind, held, until=end)
            if erasable:
                journal.add("erase", kind, erasable, before=session.ledger.last_delivery_time(now))
                outcome = f"the legal hold has ended: {count_people(len(erasable))} erased"
                log_request(session.workspace, "erase", kind.name, outcome)
                session.workspace.progress.note(f"{kind.name}: {outcome}.")
    return len(journal.content) > size


def exclude_held_people(search: Search, kind: SubjectType, holds: str) -> dict[str, list[str]]:
    """Stop looking for the people in a table of holds. Return them, as the journal lists people."""
    everybody = search.list_people(kind)
    search.exclude_ids(kind, f"SELECT id FROM {holds}")
    erasable = search.list_people(kind)
    return {token: parts for token, parts in everybody.items() if token not in erasable}


def find_first_end(search: Search, holds: str) -> datetime:
    """Return when the first of the people in a table of holds can be erased."""
    ends = f"SELECT min(until) FROM (SELECT max(until) AS until FROM {holds} GROUP BY id)"
    end: datetime = search.local.execute(ends).fetchall()[0][0]
    return end


def find_holds(search: Search, kind: SubjectType, now: datetime) -> str:
    """Return a local table `(id, reason, until)` of the legal holds that apply to the sought people."""
    selects = ["SELECT '' AS id, '' AS reason, now() AS until WHERE false", *_select_holds(search, kind)]
    return search.temp_table(f"""
        SELECT id, reason, max(until) AS until FROM ({" UNION ALL ".join(selects)})
        WHERE until > TIMESTAMPTZ {text(now.isoformat())} GROUP BY ALL""")


def _select_holds(search: Search, kind: SubjectType) -> Iterator[str]:
    """Yield SELECTs of `(id, reason, until)`, for each row that a legal hold covers and each person it keeps.

    That is every version, and every row that may yet be loaded, if it names the person or belongs to them.
    """
    project = search.project
    held = {source.name: source.legal_hold for source in project.sources.values() if source.legal_hold}
    if not held:
        return
    hubs = [project.sources[name].hub for name in held]
    for hub in hubs:  # it grows by the hubs through which these have owners
        hubs += [other for other in dict.fromkeys(project.list_owning_hubs(hub)) if other not in hubs]
    unloaded = list_unloaded(search, all_quarantined=True)
    ownership = Ownership(
        Holders(RelatedRows(search, Reach([u.file for u in unloaded.values()], hubs=hubs), unloaded))
    )
    prefix = sought_prefix(kind.name)
    for name, rows in ownership.holders.rows.items():
        if hold := held.get(name):
            scope = project.erasure_scopes[name]
            named = [f"_who{n}" for n in range(len(scope.person_keys))] + ["_self"] * bool(scope.person)
            people = [f"SELECT _id, {column} AS _owner FROM {rows}" for column in named]
            if name in ownership.cells:
                people.append(f"SELECT _id, unnest(_owners) AS _owner FROM {ownership.cells[name]}")
            start = f"coalesce(CAST({quote(hold.start or '_time')} AS TIMESTAMPTZ), _time)"
            yield f"""
                SELECT _owner[{len(prefix) + 1}:], {text(hold.reason)}, {start} + {_interval_sql(hold.period)}
                FROM {rows} JOIN ({union(people)}) USING (_id)
                WHERE _role <> 'copy' AND starts_with(_owner, {text(prefix)})"""
    for waiting in unloaded.values():
        if waiting.file.source and (hold := held.get(waiting.file.source.name)):
            until = (
                f"TIMESTAMPTZ {text(waiting.file.delivered_at.isoformat())} + {_interval_sql(hold.period)}"
            )
            for person in _find_mentioned_people(ownership.holders, kind, waiting):
                yield f"SELECT {text(person)}, {text(hold.reason)}, {until}"


def _find_mentioned_people(holders: Holders, kind: SubjectType, waiting: Unloaded) -> Iterator[str]:
    """Yield the `id` of each sought person whose key, or a row's of theirs, is in an unreadable line."""
    search, prefix = holders.search, text(sought_prefix(kind.name))
    if not (unreadable := unreadable_rows_sql(search, waiting.file)):
        return
    condition = f"({unreadable}) AND {waiting.condition}"
    selects = [f"SELECT id AS person, among, id FROM {search.sought} WHERE among = {text(kind.name)}"]
    selects += [
        f"""SELECT _owner[len({prefix}) + 1:], {text(hub)}, id
        FROM {periods} JOIN ({holders.select_keys(hub)}) USING (_key)
        WHERE starts_with(_owner, {prefix}) AND NOT _weak"""
        for hub, periods in holders.periods.items()
    ]
    keys = search.temp_table(union(selects))

    def find_among(people: list[str]) -> Iterator[str]:
        with search.narrow(f"FROM {keys} WHERE person IN ({', '.join(map(text, ['', *people]))})"):
            is_found = search.count_rows(find_mentioning_lines(search, waiting.file, condition, lambda: None))
        if is_found and people[1:]:
            yield from find_among(people[: len(people) // 2])
            yield from find_among(people[len(people) // 2 :])
        elif is_found:
            yield from people

    everybody = search.local.execute(f"SELECT DISTINCT person FROM {keys}").fetchall()
    yield from find_among([person for (person,) in everybody])


def _interval_sql(period: timedelta) -> str:
    """Return SQL for a period, in calendar months if it is a whole number of them.

    The law counts by the calendar: ten years of average length could end a day early.
    """
    months, rest = divmod(period, _MONTH)
    return f"to_seconds({period.total_seconds()})" if rest else f"to_months({months})"
