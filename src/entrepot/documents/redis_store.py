"""Redis as a store: keeping it in step with the vault, and clearing it where it is no longer wanted."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from entrepot.documents.fingerprints import fingerprint_state
from entrepot.documents.formatting import redis_key
from entrepot.documents.keyspace import AT_A_TIME, Keyspace, LoginRefused, RedisFailure, opened
from entrepot.documents.places import Place, server
from entrepot.engines.duckdb import DIALECT
from entrepot.errors import ProjectError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.project import Project
from entrepot.project.documents import DOCUMENT_COLUMN, DocumentSet
from entrepot.workspace import Workspace

if TYPE_CHECKING:
    from entrepot.documents.assembly import Assembly, Built


def is_in_step(ledger: Ledger, documents: DocumentSet, keyspace: Keyspace) -> bool:
    """False if Redis was flushed or replaced, is ahead of the warehouse, or was left half written."""
    return keyspace.seen() == _mark(ledger.get(state.CHECKPOINT[documents.label]))


def _mark(checkpoint: state.Checkpoint | None) -> str:
    """Return what Redis keeps of a checkpoint, to show what its documents have seen."""
    if checkpoint is None:
        return fingerprint([None, [], None])
    return fingerprint(
        [checkpoint["definition"], sorted(checkpoint["generations"].items()), checkpoint["seen"]]
    )


def publish(ledger: Ledger, project: Project, documents: DocumentSet, *, whole: bool) -> list[str]:
    """Bring one set of documents up to date in Redis. Return its label if any document was written."""
    place, now = Place.of(documents), fingerprint_state(ledger, project)
    note = state.RedisPlace(place=asdict(place), edition=now)
    with opened(ledger, place, documents.store) as keyspace:
        whole = not is_in_step(ledger, documents, keyspace) or whole
        if not whole and ledger.get(state.REDIS_PLACES[place.id]) == note:
            return []
        from entrepot.documents.assembly import Assembly

        if not ledger.get(
            state.REDIS_PLACES[place.id]
        ):  # first, so that no crash leaves documents that nobody knows of
            with ledger.transaction():
                ledger.put(state.REDIS_PLACES[place.id], state.RedisPlace(place=asdict(place), edition=None))
                ledger.put(state.REDIS_LEFTOVERS[place.words], None)
        with ledger.transaction():
            assembly = Assembly(ledger, project, documents)
            lag = assembly.lag(place.id)
            with assembly.explained():
                built = assembly.changes(lag, whole=whole)
                if lag:
                    ledger.save_checkpoint(lag)
                with keyspace.writing(_mark(ledger.get(state.CHECKPOINT[documents.label]))):
                    if built:
                        _write(assembly, built, keyspace)
            ledger.put(state.REDIS_PLACES[place.id], note)
    return [documents.label] if built else []


def _write(assembly: Assembly, built: Built, keyspace: Keyspace) -> None:
    keyspace.remove(_stale(assembly, built, keyspace))
    for documents in _batches(assembly, built):
        keyspace.put(documents)


def differences(assembly: Assembly, built: Built, keyspace: Keyspace) -> int:
    """How many documents are missing, altered, or not wanted."""
    return len(_stale(assembly, built, keyspace)) + sum(
        stored != wanted.encode()
        for documents in _batches(assembly, built)
        for stored, wanted in zip(keyspace.get(list(documents)), documents.values(), strict=True)
    )


def read(ledger: Ledger, documents: DocumentSet, key: Sequence[Any]) -> str | None:
    spelled = _key(documents, [DIALECT.literal(part) for part in key])
    with opened(ledger, Place.of(documents), documents.store) as keyspace:
        if not is_in_step(ledger, documents, keyspace):
            raise RedisFailure(
                f"The documents {keyspace.place.words} are not in step with the warehouse. "
                "`entrepot run` writes them again."
            )
        [found] = keyspace.get(ledger.engine.local.execute(f"SELECT {spelled}").fetchall()[0])
    return found.decode() if found else None


def _key(documents: DocumentSet, columns: Sequence[str]) -> str:
    return redis_key(documents.prefix or "", columns, list(documents.root.key.values()))


def _batches(assembly: Assembly, built: Built) -> Iterator[dict[str, str]]:
    key = _key(assembly.documents, assembly.key)
    for select in built.slices:
        rows = assembly.engine.local.execute(f"SELECT {key}, {DOCUMENT_COLUMN} FROM ({select})")
        while batch := rows.fetchmany(AT_A_TIME):
            yield dict(batch)


def _stale(assembly: Assembly, built: Built, keyspace: Keyspace) -> list[bytes]:
    import pyarrow as pa

    local, key = assembly.engine.local, f"encode({_key(assembly.documents, assembly.key)})"
    held = [] if built.scope else keyspace.keys()
    before = f"SELECT {key} FROM {assembly.numbered(built.scope)}" if built.scope else "FROM held_keys"
    local.register("held_keys", pa.table({"key": pa.array(held, pa.large_binary())}))
    stale = local.execute(f"{before} EXCEPT SELECT {key} FROM ({built.keys})").fetchall()
    local.unregister("held_keys")
    return [found for (found,) in stale]


def clear(ledger: Ledger, workspace: Workspace, place: Place, *, give_up: bool) -> None:
    """Delete the documents of a former place.

    A Redis that is down is tried again by every run, until `rebuild` gives it up.
    """
    project, why = workspace.project, None
    try:
        with opened(ledger, place, _way_back(project, place)) as keyspace:
            if not keyspace.is_foreign():
                keyspace.clear()
    except LoginRefused:
        why = "the ledger keeps no password that opens it"
    except ProjectError:
        why = "its setting no longer leads there"
    except RedisFailure:
        why = "it is down, or refuses"
        if not give_up:
            raise RedisFailure(
                f"That Redis cannot be cleared: {why}. Mend that and try again; or, if it is gone for good, "
                "give it up with `entrepot rebuild`."
            ) from None
    if why:
        workspace.progress.note(
            f"The documents {place.words} are no longer kept up to date, and could not be deleted: {why}. "
            f"Delete the keys that are listed in entrepot:keys:{place.prefix} there."
        )
    with ledger.transaction():
        ledger.put(state.REDIS_PLACES[place.id], None)
        ledger.put(state.REDIS_LEFTOVERS[place.words], bool(why) or None)
        if place.name not in project.documents:
            ledger.put(state.CHECKPOINT[f"document.{place.name}"], None)


def _way_back(project: Project, place: Place) -> str:
    """Today's setting for the same Redis, which has its password; else the one that was noted."""
    stores = [documents.store for documents in project.document_sets.values() if documents.in_redis]
    for store in [*stores, place.store]:
        with suppress(ProjectError):
            if server(place.name, store) == place.server:
                return store
    raise ProjectError("The Redis is no longer named.")
