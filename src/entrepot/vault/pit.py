"""Point-in-time tables: which row of each satellite holds in each period, for plain equality joins."""

from dataclasses import replace

from entrepot.engines import Lookup
from entrepot.ledger import Ledger
from entrepot.project import Project
from entrepot.sql import names
from entrepot.vault.layout import Satellite, satellites
from entrepot.vault.timeline import Timeline

_POINTER = {"inscribed_at": "timestamp", "_sequence": "integer", "loaded_at": "timestamp"}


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
            timeline.of_satellite(replace(satellite, key={}), list(satellite.values), list(_POINTER)[1:])
        )
        for column in _POINTER:  # a period starts at its row's inscription time
            chosen[_pointer(satellite, column)] = (
                f"t{number}.{column.replace('inscribed_at', 'inscribed_from')}"
            )
    return (
        f"SELECT {names(pit_columns(joined))} "
        f"FROM ({timeline.overlay(selects, ['hash_key'], [], chosen)}) AS pit"
    )


def update_pits(ledger: Ledger, project: Project, *, whole: bool = False) -> list[str]:
    engine, updated = ledger.engine, []
    wanted = pit_satellites(project)
    for follower in ledger.all("follower"):
        if follower.startswith("vault.pit_") and follower.removeprefix("vault.pit_") not in wanted:
            engine.drop("vault", follower.removeprefix("vault."))
            ledger.put("follower", follower, None)
    for entity, joined in wanted.items():
        name, columns = f"pit_{entity}", pit_columns(joined)
        if whole:
            ledger.put("follower", f"vault.{name}", None)
        lag = ledger.lag(f"vault.{name}", " ".join(columns), {s.source for s in joined})
        if lag is None:
            continue
        table, timeline = engine.dialect.table("vault", name), Timeline(engine.dialect, project)
        if lag.since is None:
            engine.drop("vault", name)
            engine.create_table("vault", name, columns, [Lookup(["hash_key"])])
        else:
            keys = engine.work(
                "pit_keys", f"SELECT DISTINCT hash_key FROM ({timeline.touched(entity, lag.since)}) AS t"
            )
            engine.delete(table, keys, ["hash_key"])
            timeline = replace(timeline, keys=keys)
        engine.append(table, list(columns), pit_rows(timeline, joined))
        ledger.caught_up(lag)
        updated.append(f"vault.{name}")
    return updated


def _pointer(satellite: Satellite, column: str) -> str:
    return f"{satellite.name.removeprefix('sat_')}_{column.lstrip('_')}"
