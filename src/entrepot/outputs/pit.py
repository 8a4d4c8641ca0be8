"""Point-in-time (PIT) tables: which row of each satellite holds in each period, for plain equality joins."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Self

from entrepot.engines import Index
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.outputs.output import Finding, Output, RefreshScope
from entrepot.project import Project
from entrepot.session import Session
from entrepot.sql import names
from entrepot.vault.checks import select_differences
from entrepot.vault.layout import Satellite, satellites
from entrepot.vault.timeline import Timeline

_PREFIX = "vault.pit_"
_POINTER = {"inscribed_at": "timestamp", "_sequence": "integer", "loaded_at": "timestamp"}


class PitTables(Output):
    """The tables `vault.pit_<entity>`. Each has its own checkpoint, which also marks it as ours."""

    name = "point-in-time tables"

    @classmethod
    def find(cls, project: Project, ledger: Ledger) -> list[Self]:
        output = cls(project)
        return [output] if output.wanted or output.list_tables(ledger) else []

    @cached_property
    def wanted(self) -> dict[str, list[Satellite]]:
        return pit_satellites(self.project)

    @property
    def sources(self) -> Collection[str]:
        return sorted({satellite.source for joined in self.wanted.values() for satellite in joined})

    @property
    def fingerprint(self) -> str:
        return fingerprint({entity: pit_columns(joined) for entity, joined in self.wanted.items()})

    def list_tables(self, ledger: Ledger) -> list[str]:
        return [name for name in ledger.all(state.CHECKPOINT) if name.startswith(_PREFIX)]

    def refresh(self, session: Session, scope: RefreshScope) -> list[str]:
        ledger = session.ledger
        for label in self.list_tables(ledger):
            if scope.rebuild or label.removeprefix(_PREFIX) not in self.wanted:
                session.engine.drop(*label.split("."))
                ledger.put(state.CHECKPOINT[label], None)
        return [_PREFIX + entity for entity in self.wanted if self._refresh_table(ledger, entity)]

    def _refresh_table(self, ledger: Ledger, entity: str) -> bool:
        engine, name, joined = ledger.engine, f"pit_{entity}", self.wanted[entity]
        columns = pit_columns(joined)
        lag = ledger.lag(_PREFIX + entity, " ".join(columns), {s.source for s in joined})
        if lag is None:
            return False
        table, timeline = engine.dialect.table("vault", name), Timeline(engine.dialect, self.project)
        if lag.since is None:
            engine.drop("vault", name)
            engine.create_table("vault", name, columns, [Index(["hash_key"])])
        else:
            touched = timeline.touched(entity, lag.since)
            keys = engine.temp_table("pit_keys", f"SELECT DISTINCT hash_key FROM ({touched}) AS t")
            engine.delete(table, keys, ["hash_key"])
            timeline = replace(timeline, keys=keys)
        engine.append(table, list(columns), pit_rows(timeline, joined))
        ledger.save_checkpoint(lag)
        return True

    def verify(self, session: Session) -> Iterable[Finding]:
        engine, built = session.engine, self.list_tables(session.ledger)
        for entity, joined in self.wanted.items():
            offending = 1
            if _PREFIX + entity in built:
                table = engine.dialect.table("vault", f"pit_{entity}")
                rebuilt = pit_rows(Timeline(engine.dialect, self.project), joined)
                differences = select_differences(f"SELECT {names(pit_columns(joined))} FROM {table}", rebuilt)
                offending = engine.value(f"SELECT count(*) FROM ({differences}) AS offending")
            yield Finding("equals a rebuild", _PREFIX + entity, offending)


def pit_satellites(project: Project) -> dict[str, list[Satellite]]:
    """The entities that have a PIT table. One satellite needs none, and parts have no one row to point at."""
    found: dict[str, list[Satellite]] = {}
    for source in project.sources.values():
        found.setdefault(source.hub, []).extend(s for s in satellites(source) if not s.by_part)
    return {entity: joined for entity, joined in found.items() if len(joined) > 1}


def pit_columns(joined: list[Satellite]) -> dict[str, str]:
    pointers = {_pointer(s, column): kind for s in joined for column, kind in _POINTER.items()}
    return {"hash_key": "hash", **pointers, "inscribed_from": "timestamp", "inscribed_to": "timestamp"}


def pit_rows(timeline: Timeline, joined: list[Satellite]) -> str:
    selects, chosen = [], {}
    for number, satellite in enumerate(joined):
        selects.append(
            timeline.satellite_versions(
                replace(satellite, key={}), list(satellite.values), list(_POINTER)[1:]
            )
        )
        for column in _POINTER:  # a period starts at its row's inscription time
            chosen[_pointer(satellite, column)] = (
                f"t{number}.{column.replace('inscribed_at', 'inscribed_from')}"
            )
    return (
        f"SELECT {names(pit_columns(joined))} "
        f"FROM ({timeline.overlay(selects, ['hash_key'], [], chosen)}) AS pit"
    )


def _pointer(satellite: Satellite, column: str) -> str:
    return f"{satellite.name.removeprefix('sat_')}_{column.lstrip('_')}"
