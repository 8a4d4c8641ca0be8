"""Parsing the name of a batch's file again, with today's patterns."""

from datetime import UTC
from zoneinfo import ZoneInfo

from entrepot.extract.files.listing import parse_patterns
from entrepot.extract.files.patterns import parse_name_date
from entrepot.ledger import Batch
from entrepot.session import Session


def reparse_file_name(session: Session, batch: Batch, *, retime: bool = False) -> Batch:
    """Update the batch's kind and part from its file name; with `retime`, its delivery time too."""
    source = session.project.sources[batch.source]
    if not (source.files and batch.digest):
        return batch
    for is_delta, (pattern, prefix) in reversed(list(enumerate(parse_patterns(session.workspace, source)))):
        fields = (
            pattern.match(batch.delivery.removeprefix(prefix)) if batch.delivery.startswith(prefix) else None
        )
        if fields is None:
            continue
        at = batch.delivered_at
        if retime and "date" in fields and batch.number is None:
            named = parse_name_date(fields["date"], source.effective_formats().get("date_order"))
            at = named.replace(tzinfo=ZoneInfo(source.timezone or "UTC")) if named else at
        part = fields.get("part")
        if part and batch.part and part.casefold() == batch.part.casefold():
            part = batch.part
        kind = "changes" if is_delta else source.delivery
        return session.ledger.update_batch(batch, kind=kind, part=part, delivered_at=at.astimezone(UTC))
    # The name matches none of today's patterns, so the batch keeps its kind.
    return session.ledger.update_batch(
        batch, part=(batch.part or source.first_part) if source.has_parts else None
    )
