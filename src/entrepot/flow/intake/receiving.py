"""From sources to numbered raw batches.

A raw file is written under `incoming/`, entered in the ledger, and only then moved to `raw/<source>/`. So
whatever a crash leaves in `incoming/` is either the ledger's, and is moved, or nobody's, and is dropped.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Any
from uuid import uuid4

from entrepot import extract
from entrepot.errors import EntrepotError, ProjectError, SourceError, UnreadableDelivery
from entrepot.extract.delivery import Delivery, Position, Request, Taken
from entrepot.flow.people import erasing
from entrepot.flow.session import Session
from entrepot.ledger import Batch
from entrepot.ledger.batches import STOPPED
from entrepot.project import Source
from entrepot.secrets import redact

_SIDE_BY_SIDE = 8


@dataclass
class Harvest:
    """What one source had."""

    source: Source
    batches: list[Batch] = field(default_factory=list)  # not numbered yet
    touched: dict[str, str | None] = field(default_factory=dict)  # the new stamps of unchanged files
    position: Position | None = None  # reached past the last batch, with no rows
    failure: str | None = None
    project_at_fault: bool = False


def request(session: Session, source: Source, scratch: Path, *, full: bool = False) -> Request:
    batches, literal = session.ledger.table("batches"), session.ledger.literal
    own = f"source = {literal(source.name)}"
    taken, last_snapshot = {}, None
    if source.files:
        files = (
            f"SELECT delivery, digest, stamp FROM {batches} WHERE {own} AND digest IS NOT NULL ORDER BY batch"
        )
        taken = {name: Taken(digest, stamp) for name, digest, stamp in session.engine.rows(files)}
    else:
        snapshots = f"{own} AND kind = 'snapshot' AND status IN ('loaded', 'held')"
        last_snapshot = session.engine.value(f"SELECT max(delivered_at) FROM {batches} WHERE {snapshots}")
    position = session.ledger.get("position", source.name)
    return Request(
        session.workspace, source, scratch, taken, position, last_snapshot, full, bool(session.rehearsal)
    )


def harvest(session: Session, sources: Sequence[Source], *, full: bool = False) -> list[Harvest]:
    """Read every source to raw files, with the warehouse released. One that fails does so alone."""
    incoming = session.rehearsal or session.workspace.make("incoming")
    with session.workspace.scratch() as scratch:
        requests = [request(session, source, scratch, full=full) for source in sources]
        # Servers are slow and wait side by side; files are fast and would only compete for memory.
        asked = [r for r in requests if not r.source.files]
        with session.engine.released(), ThreadPoolExecutor(_SIDE_BY_SIDE) if asked else nullcontext() as pool:
            pending = [pool.submit(_harvest, r, incoming) for r in asked] if pool else []
            harvests = [_harvest(r, incoming) for r in requests if r.source.files]
            return harvests + [future.result() for future in pending]


def _harvest(request: Request, incoming: Path) -> Harvest:
    from entrepot.extract.files import StillGrowing

    found = Harvest(request.source)
    try:
        for delivery in extract.deliveries(request):
            if delivery.name in request.taken and delivery.digest() == request.taken[delivery.name].digest:
                found.touched[delivery.name] = delivery.stamp
                continue
            request.workspace.progress.step(f"Reading {delivery.name}")
            try:
                batch = store(request, delivery, incoming)
            except StillGrowing as error:
                request.workspace.progress.note(str(error))
                continue
            if batch.raw and not (batch.rows or batch.digest or batch.kind == "snapshot"):
                (incoming / batch.raw).unlink()  # a poll that found nothing is no batch
                found.position = delivery.position() or found.position
            else:
                found.batches.append(batch)
                found.position = None if batch.position else found.position
    except (EntrepotError, OSError) as error:
        found.failure, found.project_at_fault = redact(str(error)), isinstance(error, ProjectError)
    except Exception as error:  # drivers raise all sorts, and may quote a delivered value
        if os.environ.get("ENTREPOT_DEBUG"):
            raise
        found.failure = f"It could not be read ({type(error).__name__}). ENTREPOT_DEBUG=1 shows the details."
    return found


def store(request: Request, delivery: Delivery, incoming: Path) -> Batch:
    """Keep a delivery raw. One that cannot be read is a batch too: a rejected one."""
    batch = Batch(
        batch=0,
        source=request.source.name,
        delivery=delivery.name,
        kind=delivery.kind,
        delivered_at=delivery.at,
        received_at=request.workspace.now(),
        part=delivery.part,
        number=delivery.number,
        stamp=delivery.stamp,
        live=delivery.live,
    )

    def about() -> dict[str, Any]:  # enough to tell what the file is with no ledger at hand
        facts = {"source": batch.source, "delivery": batch.delivery, "kind": batch.kind, "part": batch.part}
        facts |= {"delivered_at": delivery.at.isoformat(), "digest": delivery.digest()}
        return {
            **facts,
            "number": batch.number,
            "columns": dict(delivery.columns()),
            "delimiter": delivery.delimiter(),
        }

    try:
        raw = erasing.store_raw(request, incoming / f"{uuid4().hex[:12]}.parquet", delivery.rows, about)
    except UnreadableDelivery as error:
        batch = replace(
            batch, status="rejected", reason=redact(str(error)), definition=request.source.fingerprint
        )
    else:
        position = json.dumps(reached) if (reached := delivery.position()) else None
        batch = replace(batch, raw=raw.path.name, rows=raw.rows, position=position)
    return replace(batch, digest=delivery.digest())


def enter(session: Session, harvests: Sequence[Harvest]) -> list[Batch]:
    """Number the new batches and commit them as `staged`."""
    ledger = session.ledger
    arrived = erasing.screened(session, _in_order(harvests))
    if not arrived and not any(found.touched for found in harvests):
        return []
    with session.transaction():
        arrived = _as_before(session, arrived)
        first = ledger.last_batch() + 1
        batches = [numbered(session, batch, number) for number, batch in enumerate(arrived, start=first)]
        _replace_stopped(session, batches)
        ledger.receive(batches)
        for found in harvests:
            _restamp(session, found)
    shelve(session)
    return batches


def _as_before(session: Session, arrived: list[Batch]) -> list[Batch]:
    """A dated file that comes again corrects the same instant, even if the time zone has changed since.
    A part is the same whatever its letter case, as file names are."""
    parts: dict[tuple[str, str], str] = {}
    if any(batch.part for batch in arrived):
        known = f"SELECT DISTINCT source, part FROM {session.ledger.table('batches')} WHERE part IS NOT NULL"
        for source, part in [*session.engine.rows(known), *((b.source, b.part) for b in arrived if b.part)]:
            parts.setdefault((source, part.casefold()), part)
        arrived = [replace(b, part=b.part and parts[b.source, b.part.casefold()]) for b in arrived]
    dated = {
        (b.source, b.delivery)
        for b in arrived
        if b.digest and session.project.sources[b.source].is_dated(b.kind)
    }
    earlier = (
        session.ledger.batches(delivery=tuple(name for _, name in dated), status="loaded") if dated else []
    )
    first = {(b.source, b.delivery): b.delivered_at for b in earlier if (b.source, b.delivery) in dated}
    return [replace(b, delivered_at=first.get((b.source, b.delivery), b.delivered_at)) for b in arrived]


def _in_order(harvests: Iterable[Harvest]) -> list[Batch]:
    """By delivery time, then name; but never against the order in which a source gave them."""
    places = []
    for found in harvests:
        batches = found.batches
        if found.source.files:
            batches = sorted(
                batches,
                key=lambda b: (b.delivered_at, b.number or 0, b.kind != found.source.delivery, b.delivery),
            )
        place = None
        for batch in batches:
            place = max(place or (batch.delivered_at, ""), (batch.delivered_at, batch.delivery))
            places.append((place, batch))
    return [batch for _, batch in sorted(places, key=lambda placed: placed[0])]


def numbered(session: Session, batch: Batch, number: int) -> Batch:
    """The raw file keeps a random part in its name, so no other warehouse's batch can pass for it."""
    name = batch.raw and f"{number:06}-{batch.raw}"
    if session.rehearsal and batch.raw and name:
        (session.rehearsal / batch.raw).rename(session.rehearsal / name)
    return replace(batch, batch=number, raw=name)


def _replace_stopped(session: Session, batches: Sequence[Batch]) -> None:
    def same(batch: Batch) -> object:
        """What a later delivery must share with a stopped one to take its place."""
        if batch.digest:
            any_time = batch.kind == "snapshot" or batch.number is not None
            return batch.source, batch.delivery, None if any_time else batch.delivered_at
        return batch.source if batch.live and batch.kind == "snapshot" else batch.batch

    successors = {same(batch): batch for batch in batches}
    for old in session.ledger.batches(status=STOPPED) if batches else []:
        if new := successors.get(same(old)):
            session.ledger.change(old, status="replaced", reason=f"Replaced by batch {new.batch}.")


def _restamp(session: Session, found: Harvest) -> None:
    if not found.touched:
        return
    ledger = session.ledger
    last = {batch.delivery: batch.batch for batch in ledger.batches(source=found.source.name)}
    rows = ", ".join(f"({last[name]}, {ledger.literal(stamp)})" for name, stamp in found.touched.items())
    stamps = session.engine.work("stamps", f"SELECT * FROM (VALUES {rows}) AS v (batch, stamp)")
    session.engine.update(ledger.table("batches"), stamps, ["batch"], ["stamp"])


def shelve(session: Session) -> None:
    incoming = session.workspace.home("incoming")
    files = list(incoming.iterdir()) if incoming.exists() and not session.rehearsal else []
    if not files:
        return
    entered = session.engine.rows(
        f"SELECT source, raw FROM {session.ledger.table('batches')} WHERE raw IS NOT NULL"
    )
    places = {raw.partition("-")[2]: (source, raw) for source, raw in entered}
    for file in files:
        if file.name in places:
            source, raw = places[file.name]
            file.replace(session.workspace.make("raw", source) / raw)
        else:
            file.unlink()


def read_again(session: Session, batch: Batch) -> Batch:
    """Take a stopped file afresh if it is still there unchanged: new settings may read it better."""
    source = session.project.sources[batch.source]
    incoming = session.rehearsal or session.workspace.make("incoming")
    with session.workspace.scratch() as scratch:
        asked = request(session, source, scratch)
        asked = replace(asked, taken={name: t for name, t in asked.taken.items() if name != batch.delivery})
        found = extract.deliveries(asked)
        try:
            delivery = next(d for d in found if d.name == batch.delivery and d.digest() == batch.digest)
        except (StopIteration, SourceError):  # the run tells of the source's failure; the raw copy will do
            return batch
        (stored,) = erasing.screened(session, [store(asked, delivery, incoming)]) or [
            replace(batch, raw=None)
        ]
        # A file of change events is followed by a delivery for each TRUNCATE in it.
        unread = source.is_debezium and batch.raw is None
        riders = (
            [store(asked, d, incoming) for d in takewhile(lambda d: not d.digest(), found)] if unread else []
        )
    if stored.raw is None:
        with session.transaction():
            return batch if batch.raw else session.ledger.change(batch, reason=stored.reason)
    name = batch.raw
    if name and not session.rehearsal:  # an older copy of the warehouse knows it by that name
        (incoming / stored.raw).replace(session.raw_path(batch))
    else:
        name = numbered(session, stored, batch.batch).raw
    with session.transaction():
        batch = session.ledger.change(batch, raw=name, rows=stored.rows, erased=stored.erased)
    enter(session, [Harvest(source, riders)])
    shelve(session)
    return batch
