"""Handing the lists that a batch states to the vault."""

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.ledger import Batch, Load, state
from entrepot.ledger.loads import RULES
from entrepot.session import Session
from entrepot.sql import equal, names
from entrepot.staging.lists import define_lists, find_stated_lists
from entrepot.staging.staged import Staged
from entrepot.vault.incoming import IncomingRows
from entrepot.vault.layout import list_name
from entrepot.vault.lists import create_list_table


def get_list_parent(session: Session, source: str) -> list[str]:
    """Return the columns that identify the parent of the source's lists; none if it has stated no list."""
    definition = session.ledger.get(state.LISTS[source])
    return definition["parent"] if definition else []


def attach_lists(session: Session, batch: Batch, staged: Staged, load: Load, incoming: IncomingRows) -> None:
    """Give `incoming` the lists that the batch states, if any.

    The source's first list creates their table.
    """
    engine, source = session.engine, session.project.sources[batch.source]
    if not source.may_state_lists or load.covers or (load.rules < RULES and not source.list_per):
        return
    note = state.LISTS[source.name]
    saved, found = session.ledger.get(note), define_lists(engine.local, source, session.raw.open(batch))
    if not (definition := saved or found) or (source.layouts and not found):  # a flat layout has no lists
        return
    if not saved:
        create_list_table(engine, source, definition["parent"])
        session.ledger.put(note, definition)
        if session.ledger.loads(f"rules < {RULES} AND covers IS NULL", source=source.name, stands=True):
            session.ledger.put(state.LISTS_TO_BACKFILL[source.name], True)
    if staged.keyless:  # a row whose key cannot be read could be any member
        return
    at = LOCAL.literal(batch.delivered_at)
    stated = find_stated_lists(engine.local, at, source, staged, definition)
    left_out, parent = "false", names(definition["parent"])
    if staged.empty_lists:
        left_out = (
            f"coalesce(({parent}) IN (SELECT {parent} FROM {staged.empty_lists} WHERE _left_out), false)"
        )
    lists = engine.upload(
        "stated_lists", f"SELECT *, {left_out} AS _left_out, {load.load} AS _load FROM ({stated.select})"
    )
    incoming.lists = (
        _retime_live_lists(session, batch, load, lists, definition["parent"]) if batch.live else lists
    )
    incoming.has_unclear_list_times = stated.has_unclear_times


def _retime_live_lists(session: Session, batch: Batch, load: Load, lists: str, parent: list[str]) -> str:
    """Return the lists of a live read, with the time of the read where their own time is not the newest.

    The read shows the source as it is now, even if a member went without the parent's time moving.
    """
    engine, ledger, source = session.engine, session.ledger, session.project.sources[batch.source]
    read = ledger.literal(batch.delivered_at)
    active = f"""SELECT * FROM {ledger.table("loads")}
        WHERE source = {ledger.literal(source.name)} AND stands AND "load" <> {load.withdraws or 0}"""
    last_snapshot = ledger.literal(engine.value(f"SELECT max(covers) FROM ({active}) AS l"))
    stale = "n.inscribed_at <= s._last" + (
        "" if last_snapshot == "NULL" else f" OR n.inscribed_at <= {last_snapshot}"
    )
    return engine.temp_table(
        "live_lists",
        f"""
        SELECT {names(parent, "n")}, n._sequence, n._first_sequence, n._only, n._left_out, n._load,
            CASE WHEN n._only AND ({stale} OR n.inscribed_at > {read}) THEN {read} ELSE n.inscribed_at END
                AS inscribed_at
        FROM {lists} AS n LEFT JOIN (
            SELECT {names(parent)}, max(inscribed_at) AS _last
                FROM {engine.dialect.table("vault", list_name(source))}
            WHERE _load IN (SELECT "load" FROM ({active}) AS l)
                AND ({names(parent)}) IN (SELECT {names(parent)} FROM {lists})
            GROUP BY {names(parent)}
        ) AS s ON {equal(parent, "s", "n")}""",
    )
