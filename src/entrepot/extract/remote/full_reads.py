"""A source that is read whole. A read that only repeats the last one makes no batch."""

from collections.abc import Iterator
from datetime import datetime

from entrepot.extract.delivery import Delivery, Position, Request
from entrepot.extract.remote.reads import Reading, digest, spooling


def deliveries(request: Request, name: str, reading: Reading) -> Iterator[Delivery]:
    source, at, before = request.source, request.workspace.now(), request.position or {}
    with spooling(request) as spool:
        for chunk in reading.rows:
            spool.add(chunk)
        content = digest(source.fingerprint, spool.content())
        if before.get("content") == content and _still_serves(request, before, at):
            return
        position = {"content": content, "at": at.isoformat()}
        yield Delivery(
            name, at, source.delivery, spool, live=True, position=position.copy, columns=reading.columns
        )


def _still_serves(request: Request, before: Position, now: datetime) -> bool:
    """Not if the source would turn stale, nor if the last snapshot was rejected or withdrawn."""
    source, then = request.source, datetime.fromisoformat(before["at"])
    if request.full or (source.freshness and now - then > source.freshness / 2):
        return False
    return source.delivery != "snapshot" or request.last_snapshot == then
