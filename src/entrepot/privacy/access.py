"""Collects all that is stored about one person, with its origin (GDPR Articles 15 and 20)."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from entrepot.extract.delivery import TEXT
from entrepot.ledger import Batch, Ledger
from entrepot.privacy import vault_edits
from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.purposes import describe_objections
from entrepot.privacy.raw_edits import RawEdits
from entrepot.privacy.register import Activity, list_activities
from entrepot.privacy.search import Search
from entrepot.privacy.vault_edits import VaultMatches
from entrepot.project import Source
from entrepot.project.people import SubjectType
from entrepot.sql import equal, names
from entrepot.staging.raw import LINE
from entrepot.vault.layout import ERASED
from entrepot.vault.timeline import Timeline

# current, past: a version in the vault's history.
# corrected: a statement that a later delivery has replaced.
# delivered: a row of a raw batch.
# unreadable: a line that could not be parsed, and that mentions the person.
State = Literal["current", "past", "corrected", "delivered", "unreadable"]


@dataclass(frozen=True)
class Origin:
    """The batch and line that a record came from. A raw file that the ledger does not know has no batch."""

    batch: int | None
    delivery: str
    line: int | None
    received_at: datetime | None
    status: str | None


@dataclass(frozen=True)
class Record:
    """One row that concerns the person, from the vault or from the raw batches."""

    source: str
    state: State
    inscribed_from: datetime | None
    inscribed_to: datetime | None
    values: dict[str, Any]
    origins: list[Origin]


@dataclass(frozen=True)
class Dossier:
    """The answer to a request for access: the person's status, their records, and how these are used."""

    source: str
    standing: list[str]  # sentences on their status in the journal
    records: list[Record]
    processing: list[Activity]  # of the sources that have a record


def build_dossier(ledger: Ledger, kind: SubjectType, plan: ErasurePlan) -> Dossier:
    """Return the dossier of one person, from the rows that a plan to erase them has found."""
    search = plan.search
    batches = {batch.batch: batch for batch in ledger.batches()}
    loads = {load.load: batches[load.batch] for load in ledger.loads() if load.batch}
    records = [
        record
        for vault in plan.vault_matches.values()
        for record in _read_vault_records(search, vault, loads)
    ]
    distinct: dict[str, Record] = {}  # a daily snapshot repeats the same row
    for record in (record for edits in plan.file_edits for record in _read_raw_records(search, edits)):
        first = distinct.setdefault(repr((record.source, record.state, record.values)), record)
        if first is not record:
            first.origins.extend(record.origins)
    records += distinct.values()
    sources = {record.source for record in records}
    processing = [activity for activity in list_activities(search.project) if activity.source in sources]
    return Dossier(kind.name, list(_describe_status(search, kind)), records, processing)


def _describe_status(search: Search, kind: SubjectType) -> Iterator[str]:
    """Yield sentences on what the journal says of the person."""
    if status := search.journal.statuses.get((kind.name, next(iter(search.list_people(kind))))):
        if status.erased:
            yield "Erased. A keyed hash of their key is kept, so that they stay gone."
        elif status.erased_until:
            yield f"What was stated of them up to {status.erased_until:%Y-%m-%d} is erased."
        if status.hold:
            yield "They asked to be erased, and are restricted until a legal hold ends."
        if status.restricted:
            yield "Restricted: kept out of marts, documents and releases."
        yield from describe_objections(search.project, status)


def _read_vault_records(search: Search, vault: VaultMatches, loads: dict[int, Batch]) -> Iterator[Record]:
    """Yield the person's versions in one source's vault, and the statements that were later corrected."""
    engine, source = search.engine, vault.source
    stored_columns = list(source.stored_columns)
    with engine.transaction():
        keys = engine.upload("keys", f"SELECT DISTINCT hash_key FROM {vault.matches}")
        versions = Timeline(engine.dialect, search.project, keys).versions(
            source.name, [*source.value_columns, ERASED], origin=True
        )
        history = search.download(f"SELECT v.*, inscribed_from AS inscribed_at FROM ({versions}) AS v")
    shown = f"{names(stored_columns)}, _load, _line, inscribed_at, _gone OR _owned AS _theirs, _lost"
    empty = f"(SELECT *, inscribed_at AS inscribed_to FROM {vault.matches} LIMIT 0)"
    same_values = " AND ".join(f"h.{names([c])} IS NOT DISTINCT FROM m.{names([c])}" for c in stored_columns)
    rows = search.local.sql(f"""
        SELECT {shown}, inscribed_to,
            CASE WHEN inscribed_to IS NULL THEN 'current' ELSE 'past' END AS _standing
        FROM {vault_edits.match_rows(search, source, history) or empty}
        UNION ALL
        SELECT {shown}, NULL, 'corrected' FROM {vault.matches} AS m
        WHERE _state IN ('live', 'overruled')
        AND NOT EXISTS (FROM {history} AS h WHERE {equal(["hash_key"], "h", "m")} AND {same_values})
        ORDER BY {names(source.key_columns)}, inscribed_at""")
    for row in rows.to_arrow_table().to_pylist():
        if columns := _list_visible_columns(source, row):
            batch, values = loads.get(row["_load"]), {column: row[column] for column in columns}
            origins = [_build_origin(batch, batch.delivery, row["_line"])] if batch else []
            yield Record(
                source.name, row["_standing"], row["inscribed_at"], row["inscribed_to"], values, origins
            )


def _list_visible_columns(source: Source, row: dict[str, Any]) -> list[str]:
    """Return the columns that the person may see: of a row about someone else, only the reference to them."""
    return list(source.stored_columns) if row["_theirs"] else list(row["_lost"])


def _read_raw_records(search: Search, edits: RawEdits) -> Iterator[Record]:
    """Yield the rows of one raw file that concern the person. Unreadable lines are shown whole."""
    file, raw = edits.file, edits.file.raw
    source_name, found = file.raw.path.parent.name, file.matching.found
    empty = f"(SELECT 0 AS {LINE}, false AS _gone, false AS _owned, [''] AS _lost WHERE false)"
    rows = search.local.sql(f"""
        SELECT r.*, m._gone OR m._owned AS _theirs, m._lost, e._blank
        FROM {raw.scan(search.local)} AS r
        LEFT JOIN {edits.matches or empty} AS m ON m.{LINE} = r.{LINE}
        LEFT JOIN {edits.table} AS e ON e.{LINE} = r.{LINE}
        WHERE m.{LINE} NOT NULL OR e._blank ORDER BY r.{LINE}""")
    for row in rows.to_arrow_table().to_pylist():
        show_all = row["_theirs"] or row["_blank"]
        columns = [*raw.header, TEXT] if show_all else [found[c] for c in row["_lost"] if c in found]
        if values := {c.lstrip("_"): row[c] for c in columns if row.get(c) is not None}:
            state: State = "unreadable" if row["_blank"] else "delivered"
            yield Record(
                source_name, state, None, None, values, [_build_origin(file.batch, file.delivery, row[LINE])]
            )


def _build_origin(batch: Batch | None, delivery: str, line: int | None) -> Origin:
    if batch is None:
        return Origin(None, delivery, line, None, None)
    return Origin(batch.batch, delivery, line, batch.received_at, batch.status)
