"""Sources with no cursor or state, which are read in full each time."""

from collections.abc import Iterator
from contextlib import closing
from datetime import datetime

from entrepot.extract.delivery import Delivery, Position, Request
from entrepot.extract.remote.reads import ReadResult, open_spool, short_digest


def deliveries(request: Request, name: str, result: ReadResult) -> Iterator[Delivery]:
    """Yield the read as one delivery, or nothing if it only repeats the last read."""
    source, at, previous = request.source, request.workspace.now(), request.position or {}
    with open_spool(request) as spool:
        with closing(result.rows):
            spool.extend(result.rows)
        content = short_digest(source.fingerprint, spool.content_digest())
        if previous.get("content") == content and _is_last_batch_enough(request, previous, at):
            return
        position = {"content": content, "at": at.isoformat()}
        yield Delivery(
            name, at, source.delivery, spool, live=True, position=position.copy, columns=result.columns
        )


def _is_last_batch_enough(request: Request, previous: Position, now: datetime) -> bool:
    """True if a read that repeats the last one needs no new batch.

    It does need one under `--full`, if the source would otherwise become stale, or if the last snapshot was
    rejected or withdrawn.
    """
    source, last_read = request.source, datetime.fromisoformat(previous["at"])
    if request.full or (source.freshness and now - last_read > source.freshness / 2):
        return False
    return source.delivery != "snapshot" or request.last_snapshot == last_read
