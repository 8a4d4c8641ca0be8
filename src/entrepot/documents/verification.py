"""Checks on the stored documents. Each counts those that offend."""

from collections.abc import Iterator

from entrepot.documents import redis_store, table_store
from entrepot.documents.assembly import Assembly
from entrepot.documents.keyspace import RedisFailure, opened
from entrepot.documents.places import Place
from entrepot.ledger import Ledger
from entrepot.outputs.output import Finding
from entrepot.project import Project
from entrepot.project.documents import DocumentSet

_SEEN, _EQUAL = "has seen every load and edit", "equals a rebuild"


def run_checks(ledger: Ledger, project: Project, documents: DocumentSet) -> list[Finding]:
    with ledger.transaction():
        assembly = Assembly(ledger, project, documents)
        with assembly.explained():
            found = _in_redis(assembly) if documents.in_redis else _in_warehouse(assembly)
            return [Finding(check, documents.label, int(offending)) for check, offending in found]


def _in_warehouse(assembly: Assembly) -> Iterator[tuple[str, int]]:
    fits = table_store.fits(assembly.ledger, assembly.documents)
    yield "is as the project file declares", not fits
    yield _SEEN, (late := assembly.lag() is not None)
    if fits and not late:
        yield _EQUAL, table_store.differences(assembly, assembly.build(None))


def _in_redis(assembly: Assembly) -> Iterator[tuple[str, int]]:
    ledger, documents = assembly.ledger, assembly.documents
    place = Place.of(documents)
    try:
        with opened(ledger, place, documents.store) as keyspace:
            late = not redis_store.is_in_step(ledger, documents, keyspace) or bool(assembly.lag(place.id))
            yield _SEEN, late
            if not late:
                yield _EQUAL, redis_store.differences(assembly, assembly.build(None), keyspace)
    except RedisFailure as failure:  # the other checks still stand
        yield f"can be read: {failure}", 1
