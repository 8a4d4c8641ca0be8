"""Finds the other keys that a person has had, so that a request covers them all.

A change log shows a change of key as a deletion of the old key, and then a row that is marked as moved.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter

from entrepot.extract.delivery import DELETED, MOVED, SEQUENCE
from entrepot.privacy.journal import Action, Journal, SubjectStatus
from entrepot.privacy.log import log_request
from entrepot.privacy.purposes import list_objections, objects_to
from entrepot.privacy.raw_edits import select_typed_rows
from entrepot.privacy.raw_files import RawBatchFile, list_raw_files
from entrepot.privacy.search import Search, hash_sql, open_search
from entrepot.project import Source
from entrepot.project.people import SubjectType
from entrepot.session import Session
from entrepot.sql import names, quote, text, union
from entrepot.staging.raw import LINE
from entrepot.words import count

_MAX_HOPS = 32  # the longest chain of key changes that is traced from a sought key


def add_other_keys(session: Session, search: Search, kind: SubjectType) -> None:
    """Also look for the other keys that a change log shows the sought people to have had."""
    logs = [source.name for source in session.project.shapes[kind.source.hub].sources if source.is_log]
    note = session.workspace.progress.note
    if logs and session.ledger.batches("loaded_at IS NOT NULL", source=tuple(logs), kind="changes", raw=None):
        note("Some raw batches of the log have expired. If a key changed in those, give the old and the new.")
    if not (
        others := _find_other_keys(
            search, kind, [file for log in logs for file in list_raw_files(session, log)]
        )
    ):
        return
    given = len(search.list_people(kind))
    if search.count_rows(f"{others} WHERE _shared"):
        note(
            "The log shows a change of key that is not followed, as one of the keys was someone else's too. "
            "Look at their history, and give each key that is only theirs."
        )
    search.add_keys(kind, f"{others} WHERE NOT _shared")
    if more := len(search.list_people(kind)) - given:
        note(f"By the log, they have had {count(more, 'other key')}. Each is counted as a person below.")


def extend_journal_to_new_keys(
    session: Session, journal: Journal, kind: SubjectType, files: Sequence[RawBatchFile]
) -> None:
    """If these files change the key of an erased or restricted person, give the other key the same status."""
    with open_search(session, journal, by_token=True) as search:
        search.add_from_journal(
            lambda status: status.erased or status.restricted or status.hold or status.objections
        )
        if not (others := _find_other_keys(search, kind, files)):
            return
        if search.count_rows(f"{others} WHERE _shared"):
            session.workspace.progress.note(
                f"{kind.name}: the key of someone who is erased, is restricted or objects has changed. "
                "It is not followed, as it was someone else's too. Repeat their request with the new key."
            )
        found = f"SELECT DISTINCT _sought, _since FROM {others} WHERE NOT _shared ORDER BY 1"
        for token, since in search.local.execute(found).fetchall():
            status = journal.statuses[kind.name, token]
            if since and status.requested_at and since > status.requested_at:
                continue  # someone else, who has since been given that key
            with open_search(session, journal, by_token=True) as theirs:
                theirs.add_keys(kind, f"{others} WHERE _sought = {text(token)} AND NOT _shared")
                _copy_status(session, journal, kind, status, theirs.list_people(kind))


def _copy_status(
    session: Session,
    journal: Journal,
    kind: SubjectType,
    original: SubjectStatus,
    people: dict[str, list[str]],
) -> None:
    """Add the journal entries that give `people` the status `original`, where they lack it."""
    before = session.ledger.last_delivery_time(session.workspace.now())
    due: list[tuple[Action, Callable[[SubjectStatus], object], dict[str, object]]] = [
        ("erase", attrgetter("erased"), {"before": before}),
        ("hold", attrgetter("hold"), {"until": original.hold and original.hold["until"]}),
        ("restrict", attrgetter("restricted"), {}),
    ]
    for purpose in list_objections(session.project, original):
        due.append(("object", partial(objects_to, session.project, purpose), {"purpose": purpose}))
    for action, has, facts in due:
        statuses = {token: journal.statuses.get((kind.name, token), SubjectStatus()) for token in people}
        new = {token: people[token] for token, s in statuses.items() if not (s.erased or has(s))}
        if not (new and has(original)):
            continue
        if session.dry_run:  # in memory only: a dry run must not write the journal
            journal.statuses.update(
                {(kind.name, t): replace(original, parts=tuple(p)) for t, p in new.items()}
            )
        else:
            journal.add(action, kind, new, **facts)
            log_request(session.workspace, action, kind.name, "followed a change of key")


def _find_other_keys(search: Search, kind: SubjectType, files: Sequence[RawBatchFile]) -> str | None:
    """Return a local table of the keys that changes of key link to the sought people, or None.

    Besides the key's columns, the table has:

    - `_sought`: the id of the sought key that it is linked to.
    - `_since`: when the person got that sought key; null if it was their first.
    - `_shared`: true if the linked keys were not simply one person's, one after the other.
    """
    found = []
    for source in search.project.shapes[kind.source.hub].sources:
        own = [file for file in files if file.source and file.source.name == source.name and file.raw.header]
        if kind.name == source.hub and _has_key_changes(search, own):
            found.append(_select_linked_keys(search, kind, source, _list_events(search, source, own)))
    return search.temp_table(union(found)) if found else None


def _has_key_changes(search: Search, files: Sequence[RawBatchFile]) -> bool:
    """True if a moved row comes right after a deletion. This reads only the marks, as most logs have none."""

    def select_positions(mark: str) -> str:
        marked = (file.raw.scan(search.local) for file in files if mark in file.raw.marks)
        return union(
            f"SELECT CAST({SEQUENCE} AS BIGINT) AS place FROM {s} WHERE {mark} NOT NULL" for s in marked
        )

    moves, deletions = select_positions(MOVED), select_positions(DELETED)
    return bool(moves and deletions and search.count_rows(f"({moves}) WHERE place - 1 IN ({deletions})"))


def _list_events(search: Search, source: Source, files: Sequence[RawBatchFile]) -> str:
    """Return a local table of the key of every row of the log, with `_was`, the row's previous hash key."""
    selects = []
    for file in files:
        marks = ", ".join(
            f"r.{m}" if m in file.raw.marks else f"NULL AS {m}" for m in (SEQUENCE, DELETED, MOVED)
        )
        selects.append(f"""
            SELECT {names(source.key_columns, "t")}, t._time, {marks}
            FROM {select_typed_rows(search, file, file.source or source)} AS t
            JOIN {file.raw.scan(search.local)} AS r ON r.{LINE} = t.{LINE}""")
    return search.temp_table(f"""
        WITH events AS (
            SELECT DISTINCT {names(source.key)}, {hash_sql(source, source.key)} AS hash_key, _time,
                coalesce(CAST({SEQUENCE} AS BIGINT), 0) AS _place,
                {DELETED} NOT NULL AS _gone, {MOVED} NOT NULL AS _moved
            FROM ({union(selects)}) WHERE {" AND ".join(f"{quote(c)} NOT NULL" for c in source.key)}
        ),
        deletions AS (  -- of several at one place, none is known to be the one
            SELECT _time, _place, any_value(hash_key) AS hash_key FROM events WHERE _gone
            GROUP BY ALL HAVING count(*) = 1
        )
        SELECT e.*, coalesce(CASE WHEN e._moved THEN d.hash_key END, e.hash_key) AS _was
        FROM events AS e LEFT JOIN deletions AS d ON d._time = e._time AND d._place = e._place - 1""")


def _select_linked_keys(search: Search, kind: SubjectType, source: Source, events: str) -> str:
    """Return a SELECT of one source's rows for `_find_other_keys`.

    `reached` walks the changes of key in both directions from each sought key. `turns` puts the rows of those
    keys in order. If they are all one person's, each row's `_was` is the key of the row before it.
    """
    in_order = "_place" if source.is_debezium else "_time, _place"
    key = ", ".join(f"{quote(own)} AS {quote(name)}" for own, name in zip(source.key, kind.key, strict=True))
    return "FROM " + search.temp_table(f"""
        WITH RECURSIVE moves AS (FROM {events} WHERE _was <> hash_key),
        ties AS (SELECT _was AS one, hash_key AS other FROM moves UNION SELECT hash_key, _was FROM moves),
        reached AS (
            SELECT one AS _start, one AS hash_key, 0 AS steps FROM ties WHERE {search.id_sql("one")}
                IN (SELECT id FROM {search.sought} WHERE among = {text(kind.name)})
            UNION
            SELECT _start, other, steps + 1 FROM reached JOIN ties ON one = hash_key WHERE steps < {_MAX_HOPS}
        ),
        lives AS (FROM (SELECT DISTINCT _start, hash_key FROM reached) JOIN {events} USING (hash_key)),
        turns AS (
            SELECT *, lag(hash_key) OVER (PARTITION BY _start ORDER BY {in_order}) AS _before
            FROM lives WHERE NOT _gone
        ),
        people AS (
            SELECT _start, bool_or(_was <> _before) IS TRUE AS _shared,
                CASE WHEN arg_min(_was, ({in_order})) <> _start
                    THEN min(_time) FILTER (hash_key = _start) END AS _since
            FROM turns GROUP BY _start
        )
        SELECT DISTINCT {key}, {search.id_sql("_start")} AS _sought, _since, _shared
        FROM lives JOIN people USING (_start) WHERE hash_key <> _start""")
