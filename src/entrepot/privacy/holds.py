"""Legal holds: people whom the law forbids to erase yet are restricted until their hold ends."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from entrepot.privacy import vault_edits
from entrepot.privacy.journal import Journal
from entrepot.privacy.log import log_request
from entrepot.privacy.search import Probe, Search, hash_sql, open_search
from entrepot.project import Source
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import names, quote, text
from entrepot.vault.timeline import Timeline
from entrepot.words import count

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
            held, erasable = exclude_held_people(search, kind, holds), search.list_people(kind)
            journal_end = min(datetime.fromisoformat(entry["until"]) for entry in waiting)
            if held and (end := find_first_end(search, holds)) != journal_end:
                journal.add("hold", kind, held, until=end)
            if erasable:
                journal.add("erase", kind, erasable, before=session.ledger.last_delivery_time(now))
                outcome = f"the legal hold has ended: {count(len(erasable), 'person', 'people')} erased"
                log_request(session.workspace, "erase", kind.name, outcome)
                session.workspace.progress.note(f"{kind.name}: {outcome}.")
    return len(journal.content) > size


def exclude_held_people(search: Search, kind: SubjectType, holds: str) -> dict[str, list[str]]:
    """Stop looking for the people in a table of holds. Return them, as the journal lists people."""
    everybody = search.list_people(kind)
    search.local.execute(
        f"DELETE FROM {search.sought} WHERE among = {text(kind.name)} AND id IN (SELECT id FROM {holds})"
    )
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
    """Yield SELECTs of `(id, reason, until)`, with a row for each version that a legal hold covers."""
    for source in search.project.sources.values():
        if hold := source.legal_hold:
            for probe in search.list_probes(source):
                if probe.target == kind.name and (
                    rows := _download_versions(search, source, probe, hold.start)
                ):
                    start = f"CAST(r.{quote(hold.start or 'inscribed_from')} AS TIMESTAMPTZ)"
                    yield f"""
                        SELECT s.id, {text(hold.reason)},
                            coalesce({start}, r.inscribed_from) + {_interval_sql(hold.period)}
                        FROM {rows} AS r JOIN {search.sought} AS s
                        ON s.among = {text(kind.name)}
                        AND s.id = {search.id_sql(hash_sql(source, probe.columns, "r"))}"""


def _interval_sql(period: timedelta) -> str:
    """Return SQL for a period, in calendar months if it is a whole number of them.

    The law counts by the calendar: ten years of average length could end a day early.
    """
    months, rest = divmod(period, _MONTH)
    return f"to_seconds({period.total_seconds()})" if rest else f"to_months({months})"


def _download_versions(search: Search, source: Source, probe: Probe, start: str | None) -> str | None:
    """Return a local table of all versions of the keys that a probe finds, or None if it finds none."""
    engine, columns = search.engine, list(dict.fromkeys([*probe.columns, *filter(None, [start])]))
    if not (keys := vault_edits.find_hash_keys(search, source, probe)):
        return None
    with engine.transaction():
        timeline = Timeline(engine.dialect, search.project, engine.upload("keys", f"FROM {keys}"))
        return search.download(
            f"SELECT {names(columns)}, inscribed_from FROM ({timeline.versions(source.name, columns)}) AS v"
        )
