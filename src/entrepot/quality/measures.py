"""The source as a whole, on each dimension of quality, against its threshold and over time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from entrepot.ledger import Batch
from entrepot.project import Source
from entrepot.quality.history import Tally
from entrepot.quality.report import ColumnProfile, Measure, Point, meets
from entrepot.quality.sheet import Sheet, orphan
from entrepot.sql import names, quote
from entrepot.words import age, count

CLASH = "(problem LIKE 'has the same key%' OR problem LIKE 'is not unique%')"
"""True of a fault that a row has because it contradicts another."""


@dataclass(frozen=True)
class Checked:
    """A delivery's rows, by what was found of them."""

    batch: Batch
    clashing: int
    invalid: Mapping[str, int]  # by column

    @property
    def refused(self) -> bool:
        """Rejected whole, before its rows could be checked."""
        return self.batch.status == "rejected" and not self.batch.good + self.batch.errors

    def point(self, faults: int) -> Point:
        share = 0.0 if self.refused else 1 - faults / self.batch.rows
        return Point(self.batch.batch, self.batch.delivered_at, share)


def completeness(source: Source, columns: Sequence[ColumnProfile], tallies: Sequence[Tally]) -> Measure:
    values = [column for column in columns if column.column in source.value_columns] or columns
    cells, missing = sum(column.rows for column in values), sum(column.missing for column in values)
    verdicts = [column.complete_enough for column in columns if column.complete_enough is not None]
    said = [f"{count(missing, 'value')} missing, of {cells:,}."]
    if short := [column.column for column in columns if column.complete_enough is False]:
        said.append(f"Below their own thresholds: {', '.join(short)}.")
    uneven = [
        f"The gaps in {c.column} depend on {c.missing_depends_on[0]}." for c in columns if c.dependences
    ]
    said += uneven or (["Their cause is not established: see each column."] if missing else [])
    trend = tuple(tally.point(sum(tally.missing.values()), tally.rows * len(values)) for tally in tallies)
    share = 1 - missing / cells if cells else None
    return Measure("completeness", share, None, all(verdicts) if verdicts else None, " ".join(said), trend)


def validity(source: Source, checked: Sequence[Checked]) -> Measure:
    if not checked:
        return _share("validity", None, source, "No delivery has been checked.")
    trend, last = tuple(each.point(each.batch.errors) for each in checked), checked[-1]
    detail = f"{count(last.batch.errors, 'bad row')} of {last.batch.rows:,} in batch {last.batch.batch}"
    worst = sorted(last.invalid, key=lambda column: -last.invalid[column])[:3]
    detail += f", in {', '.join(worst)}." if worst else "."
    if last.refused:
        detail = f"Batch {last.batch.batch} was rejected before its rows could be checked."
    if earlier := sum(each.batch.errors for each in checked[:-1]):
        detail += f" Before it: {earlier:,} in {count(len(checked) - 1, 'delivery', 'deliveries')}."
    return _share("validity", trend[-1].value, source, detail, trend)


def uniqueness(sheet: Sheet, checked: Sequence[Checked]) -> Measure:
    source, checked = sheet.source, [each for each in checked if not each.refused]
    if not checked:
        return _share("uniqueness", None, source, "No delivery has been checked.")
    trend, last = tuple(each.point(each.batch.repeated + each.clashing) for each in checked), checked[-1]
    share = trend[-1].value
    repeated = count(last.batch.repeated, "repeated row")
    detail = f"In batch {last.batch.batch}: {repeated}, {last.clashing:,} in conflict."
    # A load sees one delivery at a time, so only here does a value that comes back in a later one show.
    for columns in [
        *((name,) for name, column in source.stored_columns.items() if column.unique),
        *source.unique,
    ]:
        given = " AND ".join(f"{quote(column)} NOT NULL" for column in columns)
        rows, sharing = sheet.local.execute(f"""
            SELECT sum(n), sum(n) FILTER (n > 1)
            FROM (SELECT count(*) AS n FROM {sheet.table} WHERE {given} GROUP BY {names(columns)})
        """).fetchall()[0]
        if sharing:
            share = min(share, 1 - sharing / rows)
            detail += f" {sharing:,} rows share their {', '.join(columns)}."
    return _share("uniqueness", share, source, detail, trend)


def consistency(sheet: Sheet, tallies: Sequence[Tally]) -> Measure:
    counts = {
        name: sheet.one(f"count({orphan(name)})", f"count(*) FILTER ({orphan(name)})")
        for name in sheet.references
    }
    given, lost = (sum(pair[n] for pair in counts.values()) for n in (0, 1))
    if not given:
        return _share("consistency", None, sheet.source, "No row refers to another.")
    said = [f"{name}: {orphans:,} of {of:,} lead to no known row." for name, (of, orphans) in counts.items()]
    trend = tuple(tally.point(tally.orphans, tally.references) for tally in tallies if tally.references)
    return _share("consistency", 1 - lost / given, sheet.source, " ".join(said), trend)


def freshness(source: Source, delivered: Sequence[Batch], now: datetime) -> Measure:
    """Its trend is how old the data had grown when each delivery came."""
    limit = source.freshness.total_seconds() if source.freshness else None
    if not delivered:
        return Measure("freshness", None, limit, None if limit is None else False, "Nothing has been loaded.")
    last, moments = delivered[-1], {batch.delivered_at: batch.batch for batch in delivered}
    trend = tuple(Point(moments[at], at, (at - before).total_seconds()) for before, at in pairwise(moments))
    old = max(0.0, (now - last.delivered_at).total_seconds())
    detail = f"The age of batch {last.batch}."
    if trend:
        detail += f" The longest wait for a delivery was {age(max(point.value for point in trend))}."
    return Measure("freshness", old, limit, None if limit is None else old <= limit, detail, trend)


def _share(
    name: str, share: float | None, source: Source, detail: str, trend: tuple[Point, ...] = ()
) -> Measure:
    least = getattr(source.quality, name)
    return Measure(name, share, least, meets(share, least), detail, trend)
