"""The checks that `verify` runs on the stored documents. Each counts the offending documents."""

from collections.abc import Iterator

from entrepot.documents import redis_store, table_store
from entrepot.documents.assembly import Assembly
from entrepot.documents.keyspace import RedisFailure, open_keyspace
from entrepot.documents.places import Place
from entrepot.ledger import Ledger
from entrepot.outputs.output import UP_TO_DATE, Finding
from entrepot.project import Project
from entrepot.project.documents import DocumentSet

_EQUAL = "equals a rebuild"


def run_checks(ledger: Ledger, project: Project, documents: DocumentSet) -> list[Finding]:
    with ledger.transaction():
        assembly = Assembly(ledger, project, documents)
        with assembly.explain_errors():
            found = _check_redis(assembly) if documents.in_redis else _check_table(assembly)
            return [Finding(check, documents.label, int(offending)) for check, offending in found]


def _check_table(assembly: Assembly) -> Iterator[tuple[str, int]]:
    fits = table_store.fits(assembly.ledger, assembly.documents)
    yield "is as the project file declares", not fits
    yield UP_TO_DATE, (is_behind := assembly.lag() is not None)
    if fits and not is_behind:
        yield _EQUAL, table_store.count_differences(assembly, assembly.build(None))


def _check_redis(assembly: Assembly) -> Iterator[tuple[str, int]]:
    ledger, documents = assembly.ledger, assembly.documents
    place = Place.from_documents(documents)
    try:
        with open_keyspace(ledger, place, documents.store) as keyspace:
            is_behind = not redis_store.is_in_sync(ledger, documents, keyspace) or bool(
                assembly.lag(place.id)
            )
            yield UP_TO_DATE, is_behind
            if not is_behind:
                yield _EQUAL, redis_store.count_differences(assembly, assembly.build(None), keyspace)
    except RedisFailure as failure:  # report it as a finding, so that the other checks still run
        yield f"can be read: {failure}", 1
