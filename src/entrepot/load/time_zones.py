"""Following an edit of `timezone`: the batches that were parsed in another zone are loaded again.

Each is a new load, so what was known before the edit can still be asked for.
"""

from copy import deepcopy
from dataclasses import replace

from entrepot.errors import ProjectError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Batch, Load, state
from entrepot.project import Source
from entrepot.session import Session
from entrepot.words import count


def apply_time_zones(session: Session) -> list[str]:
    """Reload the batches that were parsed in another zone than today's. Return what was done, in words."""
    done = []
    for name, loads in find_outdated_loads(session).items():
        zone = session.project.sources[name].timezone or "UTC"
        if expired := find_expired_batch(session, loads):
            raise ProjectError(
                f"{name}: its time zone has changed, but the raw copy of {expired.label} has expired, "
                "so its history cannot follow. Take the edit back, or keep the former timezone on this "
                "source. Nothing was changed."
            )
        with session.transaction():
            reload_in_todays_zone(session, name, loads)
        done.append(
            f"{name}: {count(len(loads), 'batch is', 'batches are')} loaded again, in the time zone {zone}."
        )
    return done


def find_outdated_loads(session: Session) -> dict[str, list[Load]]:
    """Return the active loads, by source, whose times were parsed in another zone than today's."""
    known, sources = session.ledger.all(state.PARSE_SETTINGS), session.project.sources
    sources_zones = {then["source"].get("timezone") for then in known.values()}
    layouts = [layout for then in known.values() for layout in (then, *then.get("layouts", {}).values())]
    columns_zones = any("timezone" in column for then in layouts for column in then["columns"].values())
    if len(sources_zones) < 2 and not columns_zones:
        return {}  # only one zone was ever used, which spares most runs a query
    found: dict[str, list[Load]] = {}
    used = f"SELECT DISTINCT source, definition FROM {session.ledger.table('loads')} WHERE stands"
    for name, definition in session.engine.rows(used):
        if _is_outdated(sources[name], known[definition]) and not session.ledger.get(
            state.FIXED_ZONES[definition]
        ):
            found.setdefault(name, []).extend(
                session.ledger.loads(source=name, definition=definition, stands=True)
            )
    return found


def find_expired_batch(session: Session, loads: list[Load]) -> Batch | None:
    """Return the first batch of these loads that has no raw copy, and so cannot be loaded again."""
    expired = session.ledger.batches(batch=tuple(load.batch for load in loads), raw=None) if loads else []
    return expired[0] if expired else None


def reload_in_todays_zone(session: Session, name: str, loads: list[Load]) -> None:
    """Load these batches again, with today's time zones and the other settings that they had."""
    from entrepot.load import repeats, writer
    from entrepot.load.order import sequence
    from entrepot.load.order.file_names import find_time_in_name

    ledger, source, now = session.ledger, session.project.sources[name], session.workspace.now()
    loads = sorted(loads, key=lambda load: load.batch or 0)
    # A live read or a change event is placed by its neighbours, which must not be in the former zone.
    together = source.is_log or not source.files
    for old in reversed(loads) if together else ():
        writer.withdraw(session, ledger.next_withdrawal(now, old))
    for done, old in enumerate(loads):
        session.workspace.progress.step(f"Loading {name} in its new time zone", done, len(loads))
        batch = ledger.batch(old.batch or 0)
        batch = sequence.change_time(session, batch, find_time_in_name(source, batch))
        settings = _with_todays_zones(source, ledger.all(state.PARSE_SETTINGS)[old.definition or ""])
        ledger.put(state.PARSE_SETTINGS[definition := fingerprint(settings)], settings)
        load = ledger.next_reload(now, old, withdrawn=together)
        writer.reload(session, batch, replace(load, definition=definition))
    repeats.forget_digests(session, name)
    writer.reload_partial_updates(session, source)


def _is_outdated(source: Source, then: state.ParseSettings) -> bool:
    return _list_zones(source, then) != _list_zones(source, _with_todays_zones(source, then))


def _list_zones(source: Source, settings: state.ParseSettings) -> list[str]:
    """Return the zones that matter under these settings: those of file names and of times."""
    own = settings["source"].get("timezone", "UTC")
    dated = any("{date}" in (layout.files or "") for layout in source.all_layouts.values())
    times = [name for name, column in source.columns.items() if column.kind == "timestamp"]
    columns = (settings["columns"].get(name, {}) for name in filter(None, [*times, source.inscribed_at]))
    zones = [*([own] if dated else []), *(column.get("timezone", own) for column in columns)]
    layouts = settings.get("layouts", {})
    return zones + [
        z for n in source.layouts if n in layouts for z in _list_zones(source.in_layout(n), layouts[n])
    ]


def _with_todays_zones(source: Source, then: state.ParseSettings) -> state.ParseSettings:
    settings = deepcopy(then)
    tables = [(settings["source"], source.timezone)]
    tables += [
        (settings["columns"][n], c.timezone) for n, c in source.columns.items() if n in then["columns"]
    ]
    for table, zone in tables:
        table.pop("timezone", None)
        table.update({"timezone": zone} if zone else {})
    for name in source.layouts.keys() & settings.get("layouts", {}).keys():
        settings["layouts"][name] = _with_todays_zones(source.in_layout(name), then["layouts"][name])
    return settings
