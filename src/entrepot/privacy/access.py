"""All that is held on one person, with its origin (Articles 15 and 20)."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from entrepot.extract.delivery import TEXT
from entrepot.ledger import Batch, Ledger
from entrepot.privacy import satellites
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.raw_edits import Edits
from entrepot.privacy.register import Activity, activities
from entrepot.privacy.satellites import Held
from entrepot.privacy.search import Search
from entrepot.project import Source
from entrepot.project.people import SubjectType
from entrepot.sql import equal, names
from entrepot.staging.raw import LINE
from entrepot.vault.layout import ERASED
from entrepot.vault.timeline import Timeline

# current and past: versions of history. corrected: what the warehouse believed until a later delivery.
# delivered: a row of a raw batch. unreadable: a line that could not be read, and that names them.
State = Literal["current", "past", "corrected", "delivered", "unreadable"]


@dataclass(frozen=True)
class Origin:
    batch: int | None
    delivery: str
    line: int | None
    received_at: datetime | None
    status: str | None


@dataclass(frozen=True)
class Record:
    source: str
    state: State
    inscribed_from: datetime | None
    inscribed_to: datetime | None
    values: dict[str, Any]
    origins: list[Origin]


@dataclass(frozen=True)
class Dossier:
    source: str
    standing: list[str]  # what the journal says of them, in words
    records: list[Record]
    processing: list[Activity]  # of the sources that have a record


def dossier(ledger: Ledger, kind: SubjectType, sweep: ErasurePlan) -> Dossier:
    search = sweep.search
    batches = {batch.batch: batch for batch in ledger.batches()}
    loads = {load.load: batches[load.batch] for load in ledger.loads() if load.batch}
    records = [record for held in sweep.held.values() for record in _stated(search, held, loads)]
    alike: dict[str, Record] = {}  # a daily snapshot repeats the same row
    for record in (record for edits in sweep.edits for record in _delivered(search, edits)):
        first = alike.setdefault(repr((record.source, record.state, record.values)), record)
        if first is not record:
            first.origins.extend(record.origins)
    records += alike.values()
    sources = {record.source for record in records}
    processing = [activity for activity in activities(search.project) if activity.source in sources]
    return Dossier(kind.name, list(_standing(search, kind)), records, processing)


def _standing(search: Search, kind: SubjectType) -> Iterator[str]:
    if standing := search.journal.statuses.get((kind.name, next(iter(search.people(kind))))):
        if standing.erased:
            yield "Erased. A keyed hash of their key is kept, so that they stay gone."
        elif standing.before:
            yield f"What was stated of them up to {standing.before:%Y-%m-%d} is erased."
        if standing.hold:
            yield "They asked to be erased, and are restricted until a legal hold ends."
        if standing.restricted:
            yield "Restricted: kept out of marts, documents and releases."


def _stated(search: Search, held: Held, loads: dict[int, Batch]) -> Iterator[Record]:
    engine, source = search.engine, held.source
    stored = list(source.stored_columns)
    with engine.transaction():
        keys = engine.upload("keys", f"SELECT DISTINCT hash_key FROM {held.marks}")
        versions = Timeline(engine.dialect, search.project, keys).versions(
            source.name, [*source.value_columns, ERASED], origin=True
        )
        history = search.fetch(f"SELECT v.*, inscribed_from AS inscribed_at FROM ({versions}) AS v")
    shown = f"{names(stored)}, _load, _line, inscribed_at, _gone OR _owned AS _theirs, _lost"
    none = f"(SELECT *, inscribed_at AS inscribed_to FROM {held.marks} LIMIT 0)"
    same = " AND ".join(f"h.{names([c])} IS NOT DISTINCT FROM m.{names([c])}" for c in stored)
    rows = search.local.sql(f"""
        SELECT {shown}, inscribed_to,
            CASE WHEN inscribed_to IS NULL THEN 'current' ELSE 'past' END AS _standing
        FROM {satellites.marked(search, source, history) or none}
        UNION ALL
        SELECT {shown}, NULL, 'corrected' FROM {held.marks} AS m
        WHERE _state IN ('live', 'overruled')
        AND NOT EXISTS (FROM {history} AS h WHERE {equal(["hash_key"], "h", "m")} AND {same})
        ORDER BY {names(source.key_columns)}, inscribed_at""")
    for row in rows.to_arrow_table().to_pylist():
        if columns := _visible(source, row):
            batch, values = loads.get(row["_load"]), {column: row[column] for column in columns}
            origins = [_origin(batch, batch.delivery, row["_line"])] if batch else []
            yield Record(
                source.name, row["_standing"], row["inscribed_at"], row["inscribed_to"], values, origins
            )


def _visible(source: Source, row: dict[str, Any]) -> list[str]:
    """Of a row that names them but is about someone else, only the naming is theirs to see."""
    return list(source.stored_columns) if row["_theirs"] else list(row["_lost"])


def _delivered(search: Search, edits: Edits) -> Iterator[Record]:
    copy, raw = edits.copy, edits.copy.raw
    name, found = copy.raw.path.parent.name, copy.reading[1].found
    none = f"(SELECT 0 AS {LINE}, false AS _gone, false AS _owned, [''] AS _lost WHERE false)"
    rows = search.local.sql(f"""
        SELECT r.*, m._gone OR m._owned AS _theirs, m._lost, e._blank
        FROM {raw.scan(search.local)} AS r
        LEFT JOIN {edits.marks or none} AS m ON m.{LINE} = r.{LINE}
        LEFT JOIN {edits.table} AS e ON e.{LINE} = r.{LINE}
        WHERE m.{LINE} NOT NULL OR e._blank ORDER BY r.{LINE}""")
    for row in rows.to_arrow_table().to_pylist():
        whole = row["_theirs"] or row["_blank"]
        columns = [*raw.header, TEXT] if whole else [found[c] for c in row["_lost"] if c in found]
        if values := {c.lstrip("_"): row[c] for c in columns if row.get(c) is not None}:
            state: State = "unreadable" if row["_blank"] else "delivered"
            yield Record(name, state, None, None, values, [_origin(copy.batch, copy.name, row[LINE])])


def _origin(batch: Batch | None, delivery: str, line: int | None) -> Origin:
    if batch is None:
        return Origin(None, delivery, line, None, None)
    return Origin(batch.batch, delivery, line, batch.received_at, batch.status)
