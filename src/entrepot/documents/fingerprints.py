"""Fingerprints that show cheaply, on every run, whether any document may have changed."""

from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.project import Project

_SETTINGS = {"rules", "lookups", "entities", "timezone"}


def fingerprint_definitions(project: Project) -> str:
    """Return a fingerprint that changes with every edit that could alter a document, or where it is kept."""
    settings = project.model_dump_json(include=_SETTINGS, exclude_defaults=True)
    sets = [
        (documents, documents.description, documents.in_redis) for documents in project.document_sets.values()
    ]
    return fingerprint([sets, settings, [source.fingerprint for source in project.sources.values()]])


def fingerprint_state(ledger: Ledger, project: Project) -> str:
    """Return a fingerprint that also changes with every load, and with every rewrite of the vault."""
    generations = [ledger.get(state.GENERATION[name]) for name in project.sources]
    generations += [ledger.get(state.OUTPUT_VERSION[f"mart.{n}"]) for n, m in project.models.items() if m.key]
    return fingerprint([fingerprint_definitions(project), generations, ledger.last_load()])
