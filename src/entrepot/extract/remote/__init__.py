"""Sources that are asked for their rows: HTTP APIs, databases, Singer taps and Python generators."""

import re
from collections.abc import Iterator

from entrepot.errors import SourceError
from entrepot.extract.delivery import Delivery, Request
from entrepot.secrets import expand


def deliveries(request: Request) -> Iterator[Delivery]:
    from entrepot.extract.remote import cursors, full_reads, programs

    source = request.source
    if slot := (request.position or {}).get("slot"):
        _require_slot_released(request, slot)
    if source.singer or source.python:
        yield from programs.deliveries(request)
        return
    if source.url:
        from entrepot.extract.remote.http.api import read
    else:
        from entrepot.extract.remote.database import read
    # As the project file writes it, so with no secret from the environment.
    name = re.sub(r"(?<=://)[^/]*@|[?#].*", "", source.url or "") or source.table or "query"
    if source.cursor:
        yield from cursors.deliveries(request, source.cursor, name, read)
    else:
        yield from full_reads.deliveries(request, name, read(request, None))


def _require_slot_released(request: Request, slot: str) -> None:
    """The next position forgets the slot, for which the server would keep log until its disk is full."""
    from entrepot.extract.remote import addresses, postgres

    name, url = request.source.name, expand(request.source.database or "")
    if not url or addresses.detect_scheme(url) != "postgresql":
        request.workspace.progress.note(f"{name} was captured. If its slot {slot} is still there, drop it.")
        return
    with postgres.connect(url) as connection:
        if connection.execute("SELECT FROM pg_replication_slots WHERE slot_name = %s", [slot]).rowcount:
            raise SourceError(
                f"It is no longer captured, and the server still keeps log for its slot {slot}. "
                f"Run `entrepot release {name}`, then run again."
            )
