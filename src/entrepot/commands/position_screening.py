"""Keeps erased people out of the positions that sources have just reached, before these are saved."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from entrepot.extract.delivery import Position
from entrepot.ledger import state
from entrepot.load import extraction
from entrepot.load.extraction import ExtractResult
from entrepot.privacy.pending import open_journal
from entrepot.privacy.storage import write_minimised
from entrepot.session import Session

_MAX_READS = 1000  # of one source in one run


def screen_positions(session: Session, results: Sequence[ExtractResult]) -> None:
    """Change each result whose position names an erased person. It may gain batches."""
    resumable = [r for r in results if r.source.has_cursor and _has_moved(session, r)]
    if not resumable or (journal := open_journal(session.workspace, session.ledger)).is_blank:
        return
    from entrepot.privacy.positions import names_person
    from entrepot.privacy.search import open_search
    from entrepot.privacy.value_hashes import ValueHashes

    with open_search(session, journal, by_token=True) as search:
        search.add_from_journal(lambda status: status.erased)
        hashes = ValueHashes(search)
        for result in resumable:
            _read_past_erased(session, result, partial(names_person, session, search, hashes, result.source))


def _get_reached(result: ExtractResult) -> Position | None:
    saved = next((batch.position for batch in reversed(result.batches) if batch.position), None)
    return result.position or (json.loads(saved) if saved else None)


def _has_moved(session: Session, result: ExtractResult) -> bool:
    """True if a read has reached another state or cursor than the stored one, which names nobody."""
    reached, stored = _get_reached(result), session.ledger.get(state.POSITION[result.source.name]) or {}
    return bool(reached and any(reached.get(name) != stored.get(name) for name in ("state", "cursor")))


def _read_past_erased(
    session: Session, result: ExtractResult, names_person: Callable[[Position], bool]
) -> None:
    """Replace each position that names an erased person with the last one that did not.

    A source that gives only a few rows at a time would then never get further. So it is asked again at once,
    from the position that is not saved, until it has passed that person or has nothing more.
    """
    from entrepot.privacy.positions import get_bookmark, replace_bookmark

    source, held_back = result.source, None
    clean: Position = session.ledger.get(state.POSITION[source.name]) or {}

    def choose(position: Position) -> Position:
        nonlocal clean, held_back
        if not names_person(position):
            clean, held_back = position, None
            return position
        # The first is kept: its fingerprints are of the rows that the next run will read again.
        held_back = held_back or replace_bookmark(position, clean)
        return held_back

    read, asked_from, result.batches = replace(result), None, []
    for _ in range(_MAX_READS):
        for batch in read.batches:
            position = batch.position and json.dumps(choose(json.loads(batch.position)))
            result.batches.append(replace(batch, position=position))
        result.position = read.position and choose(read.position)
        result.failure, result.project_at_fault = read.failure, read.project_at_fault
        reached = _get_reached(read)
        if read.failure or not (held_back and reached):
            break
        if asked_from and (not read.batches or get_bookmark(reached) == get_bookmark(asked_from)):
            break
        asked_from = reached
        now = session.workspace.now()  # if a snapshot was due, the first read has taken it
        read = extraction.extract_source(
            session, source, write_minimised, position=reached, last_snapshot=now
        )
    if held_back:
        session.workspace.progress.note(
            f"{source.name}: the position reached names an erased person, so an earlier one is saved. "
            "The next run reads some rows again."
        )
