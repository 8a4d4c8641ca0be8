"""One read of an API. It fails unless it is whole: a part of a snapshot would delete the rest."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from entrepot.errors import SourceError, UnreadableDelivery
from entrepot.extract.delivery import Request, Rows
from entrepot.extract.files.cells import Kinds, Number
from entrepot.extract.files.records import Flattener, Item
from entrepot.extract.remote.cursor_formats import NUMBER, PER_SECOND, Bound
from entrepot.extract.remote.http.paging import Walk
from entrepot.extract.remote.http.session import Question, session
from entrepot.extract.remote.reads import Reading
from entrepot.project import Source
from entrepot.secrets import expand

_UNCOUNTED = "If the API's counts do not mean that, set total = false."


def read(request: Request, bound: Bound | None) -> Reading:
    source, kinds = request.source, Kinds()

    def rows() -> Iterator[Rows]:
        with session(source) as opened:
            walk = Walk(source, opened, _filtered(opened.first, source, bound))
            flat = Flattener(source, kinds=kinds)
            try:
                yield from flat.chunks(_items(walk, flat))
            except UnreadableDelivery as error:  # nobody can send it again, so it is no batch to reject
                raise SourceError(f"The API's reply cannot be read. {error}") from None

    return Reading(rows(), kinds)


def _filtered(question: Question, source: Source, bound: Bound | None) -> Question:
    cursor = source.cursor
    if not cursor or not (bound or cursor.start):
        return question
    value = bound.text if bound else expand(cursor.start or "", secret=False)
    if bound and bound.time and cursor.format:
        value = _formatted(bound.time, cursor.format, ZoneInfo(source.timezone or "UTC"))
    return question.giving(cursor.parameter or "", Number(value) if re.fullmatch(NUMBER, value) else value)


def _formatted(time: datetime, pattern: str, zone: ZoneInfo) -> str:
    time = time if time.tzinfo else time.replace(tzinfo=zone)
    if pattern in PER_SECOND:
        return str(int(time.timestamp()) * PER_SECOND[pattern])
    return time.astimezone(UTC if pattern.endswith("Z") else zone).strftime(pattern)


def _items(walk: Walk, flat: Flattener) -> Iterator[Item]:
    source = walk.source
    keys: set[int] = set()
    again = 0  # records whose key an earlier page had
    for page in walk:
        own = [_key(fields, page.expected.key) for fields in page.declared]
        again += sum(key in keys for key in own)
        keys.update(own)
        size = len(str(page.listed)) // len(own)
        yield from (item._replace(size=size) for item in flat.items(page.reply.document, page.path))
    if source.total is not False:
        _insist_on_all(walk, len(keys) if source.delivery == "snapshot" else walk.listed - again, again)


def _key(fields: dict[str, Any], key: set[str]) -> int:
    """A hash of an object's key, or of all of it where it has not the whole key."""
    return hash(repr([fields[name] for name in key] if fields.keys() >= key else fields))


def _insist_on_all(walk: Walk, read: int, again: int) -> None:
    source, paging = walk.source, walk.source.paging
    # A token keeps its place when rows come and go. Other ways may count rows, and then skip some.
    total = (min if paging and paging.token else max)(walk.totals, default=None)
    total = max(walk.totals) if walk.unfinished and walk.totals else total
    short = total is not None and read < total
    counts = bool(paging and (paging.page or paging.offset))
    shifted = short if total is not None else counts and bool(again or walk.doubled)
    if again and shifted and walk.listed >= (total or 0) and source.delivery == "changes" and _stands(walk):
        return
    said = f"Only {read:,} of {total:,} records were read" if short else f"Only {read:,} records were read"
    if shifted and walk.listed + walk.doubled > read:
        raise SourceError(
            f"{said}, and some came twice: rows moved between pages during the read, or the key is not "
            f"unique. Run again, and have the API sort by a field that never changes. {_UNCOUNTED}"
        )
    advice = "Check paging, or run again." if paging else "Set paging."
    if short:
        raise SourceError(f"{said}. {advice} {_UNCOUNTED}")
    if walk.unfinished and not (len(walk.pages) > 1 and total == read):
        raise SourceError(f"{said}, and the reply says that a next page follows. {advice} {_UNCOUNTED}")


def _stands(walk: Walk) -> bool:
    """Whether a second read gives the same pages. Then a key repeats because it has several versions."""
    second = Walk(walk.source, walk.session, walk.first)
    for _ in second:
        pass
    return list(second.pages) == list(walk.pages)
