"""Making the warehouse and the raw batches agree with the journal.

The journal is written first, and the warehouse notes last how much of it it has applied. So whatever is cut
short is done again by the next command, and an older warehouse is cleaned in the very same way.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import partial

from entrepot import marts
from entrepot.errors import ProjectError, WarehouseError
from entrepot.extract.delivery import MOVED
from entrepot.flow.following import follow
from entrepot.flow.intake.restaging import as_then
from entrepot.flow.people.erasing import PRIVACY, STORED, is_behind, minimises, model, storage
from entrepot.flow.report import Report
from entrepot.flow.session import Session
from entrepot.ledger import Batch, Ledger
from entrepot.privacy import restriction
from entrepot.privacy.accounts import drop_values
from entrepot.privacy.copies import Copy
from entrepot.privacy.encryption import raw_key
from entrepot.privacy.journal import Action, Journal, Standing
from entrepot.privacy.log import record
from entrepot.privacy.minimising import Minimiser
from entrepot.privacy.renames import other_keys
from entrepot.privacy.search import Search
from entrepot.privacy.sweep import Sweep
from entrepot.project import Source
from entrepot.project.people import Kind
from entrepot.sql import text
from entrepot.staging.raw import RawFile, write_raw
from entrepot.words import count


def searching(session: Session, journal: Journal, *, by_token: bool) -> closing[Search]:
    return closing(Search(session.engine, session.project, journal, by_token=by_token))


def raw_copies(session: Session, folder: str = "*") -> Iterator[Copy]:
    """Every file of the raw store, whether the ledger knows it or not."""
    known = {(b.source, b.raw): b for b in session.ledger.batches("raw IS NOT NULL")}
    for path in sorted(session.workspace.home("raw").glob(f"{folder}/*.parquet")):
        raw = RawFile.open(path, raw_key(session.project))
        yield copy_of(session, raw, path.parent.name, known.get((path.parent.name, path.name)))


def copy_of(session: Session, raw: RawFile, name: str, batch: Batch | None) -> Copy:
    source = session.project.sources.get(name)
    if source and batch and batch.loaded_at:
        # One with bad rows is judged again at each edit, so only its load tells how it was read.
        loads = session.ledger.loads(batch=batch.batch) if batch.errors else []
        definition = loads[-1].definition if loads else batch.definition
        if definition != source.fingerprint and (then := session.ledger.get("reading", definition or "")):
            source = as_then(source, then, False)
    return Copy(raw, source, batch)


def suppressed(search: Search) -> Search:
    search.add_listed(lambda standing: standing.erased or standing.before, timed=True)
    search.recall()
    return search


def carry_out(session: Session, sweep: Sweep, *, scrub: bool = True) -> None:
    """Remove what a sweep found. With `scrub`, storage is rewritten even if no row was left to find."""
    search = sweep.search
    with session.transaction():
        search.remember()
    session.workspace.progress.step("Rewriting the raw batches")
    for leftover in session.workspace.home("raw").glob("*/*.partial"):
        leftover.unlink()
    files = sweep.rewrite_files()
    session.workspace.progress.step("Rewriting the vault")
    with session.transaction():
        if sweep.rewrite_warehouse(session.ledger, files) or scrub:
            unfinished(session.ledger, scrub=True)
        applied(session, search.journal)


def unfinished(ledger: Ledger, *, scrub: bool) -> None:
    scrub = scrub or (ledger.get(PRIVACY, "unfinished") or {}).get("scrub", False)
    ledger.put(PRIVACY, "unfinished", {"scrub": scrub})


def applied(session: Session, journal: Journal) -> None:
    """In the transaction that brings the vault up to the journal's end."""
    ledger, standings = session.ledger, journal.standings
    restricted = sorted(token for (_, token), s in standings.items() if s.restricted or s.hold)
    if restricted or ledger.get(PRIVACY, "restricted"):
        list_restricted(session, journal, None)
        unfinished(ledger, scrub=False)
        for source in session.project.reaches:
            ledger.rewritten(source)
    ends = [datetime.fromisoformat(s.hold["until"]) for s in standings.values() if s.hold]
    ledger.put(PRIVACY, "holds", min(ends).isoformat() if ends else None)
    ledger.put(PRIVACY, "restricted", bool(restricted) or None)
    ledger.put(PRIVACY, "journal", journal.seal())
    ledger.put(PRIVACY, "model", model(session.project))


def list_restricted(session: Session, journal: Journal, since: datetime | None) -> None:
    with searching(session, journal, by_token=True) as search:
        search.add_listed(lambda standing: standing.restricted or standing.hold)
        restriction.list_rows(search, since)
    if lag := session.ledger.lag("audit.restricted", "", session.project.reaches):
        session.ledger.caught_up(lag)


def finish(session: Session) -> list[str]:
    """Derive again, then rewrite storage. Gives what the engine says that it cannot clear."""
    if not (left := session.ledger.get(PRIVACY, "unfinished")):
        return []
    report = Report()
    follow(session, report)
    if report.failures:
        what, why = next(iter(report.failures.items()))
        raise Unfinished(
            f"The {what} may still show people who were erased or restricted, as they cannot be updated. "
            f"{why} Every command tries again, until they are."
        )
    marts.export_again(session.ledger, session.workspace)
    beyond: list[str] = []
    if left["scrub"]:
        session.workspace.progress.step("Rewriting the warehouse's storage")
        beyond += session.engine.scrub() or []
    with session.transaction():
        session.ledger.put(PRIVACY, "unfinished", None)
    return beyond


class Unfinished(WarehouseError):
    """The vault and the raw batches are clean, but something that is derived from them is not."""


def catch_up(session: Session, journal: Journal, *, sweep: bool) -> None:
    ended = _end_holds(session, journal)
    if sweep or ended:
        behind = is_behind(session, journal)
        if behind:
            session.workspace.progress.note("Applying the journal of erasures to the warehouse.")
        with searching(session, journal, by_token=True) as search:
            carry_out(session, Sweep(suppressed(search), list(raw_copies(session))), scrub=behind)
    try:
        finish(session)
    except Unfinished as error:  # the command may be the very one that mends it
        session.workspace.progress.note(str(error))


def horizon(session: Session) -> datetime:
    """The latest time delivered so far. What is dated up to it stays out after a readmission."""
    last = [
        session.engine.value(f"SELECT max({column}) FROM {session.ledger.table(table)}")
        for table, column in (("batches", "delivered_at"), ("loads", '"until"'))
    ]
    return min(max(filter(None, last), default=session.workspace.now()), session.workspace.now())


def set_aside(search: Search, kind: Kind, holds: str) -> dict[str, list[str]]:
    """Stop seeking those whom a legal hold keeps. Gives them as the journal lists them."""
    everybody = search.people(kind)
    search.local.execute(
        f"DELETE FROM {search.sought} WHERE among = {text(kind.name)} AND id IN (SELECT id FROM {holds})"
    )
    free = search.people(kind)
    return {token: parts for token, parts in everybody.items() if token not in free}


def first_end(search: Search, holds: str) -> datetime:
    ends = f"SELECT min(until) FROM (SELECT max(until) AS until FROM {holds} GROUP BY id)"
    end: datetime = search.local.execute(ends).fetchall()[0][0]
    return end


def _end_holds(session: Session, journal: Journal) -> bool:
    """Erase those whose legal hold has ended, and note when the next one does. True if the journal grew."""
    size, now = len(journal.content), session.workspace.now()
    for kind in session.project.kinds.values():
        waiting = [s.hold for (name, _), s in journal.standings.items() if s.hold and name == kind.name]
        if not waiting:
            continue
        with searching(session, journal, by_token=True) as search:
            search.add_listed(lambda standing: standing.hold)
            holds = restriction.holds(search, kind, now)
            held, free = set_aside(search, kind, holds), search.people(kind)
            noted = min(datetime.fromisoformat(entry["until"]) for entry in waiting)
            if held and (end := first_end(search, holds)) != noted:
                journal.add("hold", kind, held, until=end)
            if free:
                journal.add("erase", kind, free, before=horizon(session))
                outcome = f"the legal hold has ended: {count(len(free), 'person', 'people')} erased"
                record(session.workspace, "erase", kind.name, outcome)
                session.workspace.progress.note(f"{kind.name}: {outcome}.")
    return len(journal.content) > size


def screen(session: Session, journal: Journal, batches: Sequence[Batch]) -> list[Batch]:
    project, incoming = session.project, session.rehearsal or session.workspace.home("incoming")
    files = [
        Copy(RawFile.open(incoming / batch.raw, raw_key(project)), project.sources[batch.source], batch)
        for batch in batches
        if batch.raw and batch.source in project.reaches
    ]
    if any(MOVED in copy.raw.marks for copy in files):
        for kind in project.kinds.values():
            _follow_renames(session, journal, kind, files)
    if not files or not any(s.erased or s.before for s in journal.standings.values()):
        return list(batches)
    with searching(session, journal, by_token=True) as search:
        sweep = Sweep(suppressed(search), files, vault=False)
        with session.transaction():
            if sweep.reaches_further(search.remember()):
                session.ledger.put(PRIVACY, "model", None)  # so `resume` looks at all that is stored
        about = {copy.raw.path.name: copy.raw.about for copy in sweep.rewrite_files()}
    kept = []
    for batch in batches:
        facts = about.get(batch.raw or "", {})
        now = replace(batch, erased=facts.get("erased", 0), delivery=facts.get("delivery", batch.delivery))
        taken = now.delivery != batch.delivery and session.ledger.batches(
            source=now.source, delivery=now.delivery
        )
        if taken and taken[-1].digest == now.digest:  # its name is not kept, so it looked new
            (incoming / (batch.raw or "")).unlink()
        else:
            kept.append(now)
    return kept


def _follow_renames(session: Session, journal: Journal, kind: Kind, files: Sequence[Copy]) -> None:
    """What holds for a person holds for the other keys that these files show them to have."""
    with searching(session, journal, by_token=True) as search:
        search.add_listed(lambda standing: standing.erased or standing.restricted or standing.hold)
        if not (others := other_keys(search, kind, files)):
            return
        if search.size(f"{others} WHERE _shared"):
            session.workspace.progress.note(
                f"{kind.name}: the key of someone who is erased or restricted has changed. It is not "
                "followed, as it was someone else's too. Repeat their request with the new key."
            )
        found = f"SELECT DISTINCT _sought, _since FROM {others} WHERE NOT _shared ORDER BY 1"
        for token, since in search.local.execute(found).fetchall():
            standing = journal.standings[kind.name, token]
            if since and standing.asked_at and since > standing.asked_at:
                continue  # someone else, who has since been given that key
            with searching(session, journal, by_token=True) as theirs:
                theirs.add_keys(kind, f"{others} WHERE _sought = {text(token)} AND NOT _shared")
                _list_alike(session, journal, kind, standing, theirs.people(kind))


def _list_alike(
    session: Session, journal: Journal, kind: Kind, like: Standing, people: dict[str, list[str]]
) -> None:
    due: list[tuple[Action, str, dict[str, object]]] = [
        ("erase", "erased", {"before": horizon(session)}),
        ("hold", "hold", {"until": like.hold and like.hold["until"]}),
        ("restrict", "restricted", {}),
    ]
    for action, state, facts in due:
        had = {token: journal.standings.get((kind.name, token), Standing()) for token in people}
        new = {token: people[token] for token, s in had.items() if not (s.erased or getattr(s, state))}
        if not (new and getattr(like, state)):
            continue
        if session.rehearsal:  # known to this dry run alone
            journal.standings.update({(kind.name, t): replace(like, parts=tuple(p)) for t, p in new.items()})
        else:
            journal.add(action, kind, new, **facts)
            record(session.workspace, action, kind.name, "followed a change of key")


def store_again(session: Session, source: Source) -> None:
    """Drop, pseudonymise and encrypt in the raw batches that were stored before the project asked for it."""
    project, ledger, wanted = session.project, session.ledger, storage(session.project, source)
    had = ledger.get(STORED, source.name) or {"drop": [], "hashed": {}, "encrypted": False}
    files = list(raw_copies(session, source.name))
    _insist_on_pseudonyms(session, source, files, had["hashed"])
    minimised = minimises(source) and wanted != {**had, "encrypted": bool(project.privacy.encryption_key)}
    for copy in files:
        raw = copy.raw
        if minimised:
            minimiser = Minimiser(
                session.workspace, copy.source or source, raw.about.get("pseudonymised", ())
            )
            minimiser.store_again(raw, raw_key(project))
        elif raw.key != raw_key(project):
            write_raw(raw.path, raw.chunks(), partial(dict, raw.about), raw_key(project))
    with session.transaction():
        if minimised and (batches := [copy.batch.batch for copy in files if copy.batch]):
            drop_values(ledger, batches)
            unfinished(ledger, scrub=True)
        ledger.put(STORED, source.name, wanted)


def _insist_on_pseudonyms(
    session: Session, source: Source, files: Sequence[Copy], had: Sequence[str]
) -> None:
    for copy in files:
        for name, found in copy.reading[1].found.items():
            hashed = copy.raw.header[found] in copy.raw.about.get("pseudonymised", ())
            if hashed and name in source.columns and not source.columns[name].pseudonymise:
                raise ProjectError(
                    f"{source.name}.{name} is stored as pseudonyms, which cannot be turned back. Set "
                    "pseudonymise = true on it again; for the values themselves, declare a new source."
                )
    new = [name for name, column in source.columns.items() if column.pseudonymise and name not in had]
    stored = (session.ledger.get("layout", source.name) or {}).get("columns", {})
    expired = session.ledger.batches("loaded_at IS NOT NULL AND raw IS NULL", source=source.name)
    if expired and stored.keys() & set(new):
        raise ProjectError(
            f"{source.name}.{new[0]} cannot be pseudonymised now: the raw copy of {expired[0].label} has "
            "expired, so its history cannot be replayed. Take the edit back, or declare a new source."
        )
