"""Describing, for a dry run, what a project edit will do to the documents. Redis is not called."""

from collections.abc import Iterator

from entrepot.documents.assembly import Assembly
from entrepot.documents.places import Place
from entrepot.ledger import Ledger, state
from entrepot.project import Project
from entrepot.project.documents import DocumentSet


def describe_table_changes(ledger: Ledger, project: Project) -> Iterator[str]:
    wanted = {d.label: d for d in project.document_sets.values() if not d.in_redis}
    for label in sorted(ledger.all(state.DOCUMENT_TABLES).keys() - wanted.keys()):
        yield f"The table {label} will be dropped."
    for documents in wanted.values():
        yield from describe_set_changes(ledger, project, documents)


def describe_set_changes(ledger: Ledger, project: Project, documents: DocumentSet) -> Iterator[str]:
    assembly, label = Assembly(ledger, project, documents), documents.label
    changed = not ledger.checkpoint_definition(label).startswith(assembly.definition)
    if changed:
        assembly.require_rule_examples()
    if documents.in_redis and not ledger.get(
        state.REDIS_PLACES[(place := Place.from_documents(documents)).id]
    ):
        yield f"{label} will be written {place.description}."
    elif not documents.in_redis and not ledger.get(state.DOCUMENT_TABLES[label]):
        yield f"{label} will be created."
    elif changed:
        yield f"{label} will be derived again from the vault, as its definition changed."
