"""The deliveries that have not come: by a source's declared `freshness`, or by the rhythm of its files."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from statistics import mode
from zoneinfo import ZoneInfo

from entrepot.commands.rhythm import Gap, find_gaps
from entrepot.session import Session
from entrepot.words import count

_DAYS_READ = 60  # the latest days of each part that had a delivery
_MAX_PARTS_NAMED = 5
Arrivals = list[tuple[datetime, datetime]]  # the delivery time and the time of receipt


@dataclass(frozen=True)
class Lateness:
    source: str
    text: str  # for `status` and the console; it follows the source's name
    notice: str  # for a notification; it names no part
    missing_from: date | None = None  # the first day of a gap; None if the source is past its freshness
    is_problem: bool = False  # a person must act. A learnt rhythm only warns, as a holiday also breaks it.


def find_lateness(session: Session, last_loaded: Mapping[str, datetime | None]) -> Iterator[Lateness]:
    """Yield what is late or missing. `last_loaded` has the time of each source's latest loaded delivery."""
    now, project, arrivals = session.workspace.now(), session.project, _read_arrivals(session)
    for name, source in project.sources.items():
        last = last_loaded[name]
        if source.freshness and (last is None or now - last > source.freshness):
            since = (
                last and f"its latest loaded delivery is of {last.astimezone(project.zone):%Y-%m-%d %H:%M}"
            )
            yield Lateness(
                name,
                f"is past its freshness: {since or 'no delivery is loaded'}.",
                "nothing has come within its declared freshness.",
                is_problem=source.severity("freshness") == "error",
            )
        zone = ZoneInfo(source.timezone or "UTC")
        parts: dict[Gap, list[str]] = {}
        for part, times in sorted(arrivals.get(name, {}).items()):
            for gap in find_gaps(_group_by_day(times, zone), now.astimezone(zone).replace(tzinfo=None)):
                if not (gap.is_open and source.freshness):  # that setting says when the next one is late
                    parts.setdefault(gap, []).append(part)
        yield from (_describe_gap(name, gap, parts[gap]) for gap in sorted(parts, key=lambda gap: gap.days))


def _read_arrivals(session: Session) -> dict[str, dict[str, Arrivals]]:
    """Return the times of the latest files, by source and part. A file that was stopped has come too."""
    sources = [
        session.ledger.literal(name) for name, source in session.project.sources.items() if source.files
    ]
    if not sources:
        return {}
    rows = session.engine.rows(f"""
        WITH days AS (
            SELECT source, part, min(delivered_at) AS earliest, max(delivered_at) AS latest,
                min(received_at) AS received
            FROM {session.ledger.table("batches")} WHERE source IN ({", ".join(sources)})
            GROUP BY source, part, CAST(delivered_at AS DATE)
        ),
        ranked AS (
            SELECT days.*, row_number() OVER (PARTITION BY source, part ORDER BY latest DESC) AS from_end
            FROM days
        )
        SELECT source, part, earliest, latest, received FROM ranked WHERE from_end <= {_DAYS_READ}""")
    found: dict[str, dict[str, Arrivals]] = {}
    for source, part, earliest, latest, received in rows:  # one day in UTC can hold two local ones
        if part or not session.project.sources[source].has_parts:
            times = found.setdefault(source, {}).setdefault(part or "", [])
            times += [(at, received) for at in {earliest, latest}]
    return found


def _group_by_day(times: Arrivals, zone: ZoneInfo) -> dict[date, datetime]:
    """Return the local time of each day's first receipt.

    If files are usually made around midnight, those just before and just after it count for the usual day.
    """
    local = [(at.astimezone(zone), received.astimezone(zone)) for at, received in sorted(times)]
    usual_hour = mode(at.hour for at, _ in local)
    shift = timedelta(hours=3 if usual_hour < 2 else -3 if usual_hour >= 22 else 0)
    return {(at + shift).date(): received.replace(tzinfo=None) for at, received in reversed(local)}


def _describe_gap(source: str, gap: Gap, parts: list[str]) -> Lateness:
    days = f"{gap.days[0]}" + (f" to {gap.days[-1]}" if gap.days[1:] else "")
    what = f"is missing its {'deliveries' if gap.days[1:] else 'delivery'} of {days}"
    named = ", ".join(parts[:_MAX_PARTS_NAMED])
    named += f" and {len(parts) - _MAX_PARTS_NAMED} more" if parts[_MAX_PARTS_NAMED:] else ""
    usual = f"It usually delivers {gap.rhythm}."
    return Lateness(
        source,
        f"{what}{named and f', for {named}'}. {usual}",
        f"it {what}{named and ', for ' + count(len(parts), 'part')}. {usual}",
        gap.days[0],
    )
