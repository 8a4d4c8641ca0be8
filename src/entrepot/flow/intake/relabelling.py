"""What a file's name says, read again under today's patterns: its part, its kind and its time."""

from datetime import UTC
from zoneinfo import ZoneInfo

from entrepot.extract.files.listing import patterns
from entrepot.extract.files.patterns import named_time
from entrepot.flow.session import Session
from entrepot.ledger import Batch


def relabelled(session: Session, batch: Batch, *, retime: bool = False) -> Batch:
    source = session.project.sources[batch.source]
    if not (source.files and batch.digest):
        return batch
    for is_delta, (pattern, prefix) in reversed(list(enumerate(patterns(session.workspace, source)))):
        fields = (
            pattern.match(batch.delivery.removeprefix(prefix)) if batch.delivery.startswith(prefix) else None
        )
        if fields is None:
            continue
        at = batch.delivered_at
        if retime and "date" in fields and batch.number is None:
            named = named_time(fields["date"], source.settled().get("date_order"))
            at = named.replace(tzinfo=ZoneInfo(source.timezone or "UTC")) if named else at
        part = fields.get("part")
        if part and batch.part and part.casefold() == batch.part.casefold():
            part = batch.part
        kind = "changes" if is_delta else source.delivery
        return session.ledger.change(batch, kind=kind, part=part, delivered_at=at.astimezone(UTC))
    # Named in a way that the source has left behind, it is still the kind that it was.
    return session.ledger.change(batch, part=(batch.part or source.first_part) if source.has_parts else None)
