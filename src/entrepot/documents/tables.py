"""The warehouse as a store: the table `document.<name>`, of the key and the text."""

from collections.abc import Sequence
from typing import Any

from entrepot.documents.assembly import Assembly, Built
from entrepot.documents.notes import TABLES
from entrepot.engines import Lookup
from entrepot.errors import WarehouseError
from entrepot.ledger import Ledger
from entrepot.project import Project
from entrepot.project.documents import TEXT, DocumentSet
from entrepot.sql import equal, quote

SCHEMA = "document"


def wanted(project: Project) -> dict[str, DocumentSet]:
    return {d.label: d for d in project.document_sets.values() if not d.in_redis}


def fits(ledger: Ledger, documents: DocumentSet) -> bool:
    """The table is there, with these columns."""
    made = ledger.get(TABLES, documents.label) or {}
    same = made.get("columns") == [list(column) for column in documents.columns.items()]
    return same and (SCHEMA, documents.name) in ledger.engine.relations()


def update(ledger: Ledger, project: Project, *, whole: bool) -> list[str]:
    engine, sets, written = ledger.engine, wanted(project), []
    for label in ledger.all(TABLES):
        if label not in sets or not fits(ledger, sets[label]):
            engine.drop(*label.split("."))
            ledger.put(TABLES, label, None)
            ledger.put("follower", label, None)
    for label, documents in sets.items():
        new = _make(ledger, documents)
        assembly = Assembly(ledger, project, documents)
        lag = assembly.lag()
        with assembly.explained():
            if built := assembly.changes(lag, whole=whole or new):
                _write(assembly, built)
                written.append(label)
        if lag:
            ledger.caught_up(lag)
    return written


def _make(ledger: Ledger, documents: DocumentSet) -> bool:
    """True if the table is new."""
    engine, made = ledger.engine, ledger.get(TABLES, documents.label)
    if not made:
        if documents.label.lower() in {".".join(place).lower() for place in engine.relations()}:
            raise WarehouseError(
                f"The warehouse has a {documents.label} that Entrepot did not make, so the documents were "
                "left alone. Rename or drop it, or choose another name in the project file."
            )
        engine.create_table(SCHEMA, documents.name, documents.columns, [Lookup(list(documents.root.key))])
    comment = documents.description or f"Derived from {documents.root.origin}."
    if not made or made["comment"] != comment:
        engine.describe(SCHEMA, documents.name, comment, {})
    ledger.put(TABLES, documents.label, {"columns": list(documents.columns.items()), "comment": comment})
    return not made


def _write(assembly: Assembly, built: Built) -> None:
    engine, documents = assembly.engine, assembly.documents
    table = engine.dialect.table(SCHEMA, documents.name)
    if built.scope:
        engine.delete(table, built.scope, list(documents.root.key))
    else:
        engine.execute(f"DELETE FROM {table}")
    for select in built.slices:
        received = engine.receive("documents", select)
        engine.append(table, list(documents.columns), f"SELECT * FROM {received} AS d")


def differences(assembly: Assembly, built: Built) -> int:
    """How many documents are missing, altered, doubled, or not wanted."""
    stored = assembly.numbered(assembly.engine.dialect.table(SCHEMA, assembly.documents.name), TEXT)
    on = equal(assembly.key, "b", "s")
    wrong = sum(
        assembly.count(f"FROM ({select}) AS b ANTI JOIN {stored} AS s ON {on} AND b.{TEXT} = s.{TEXT}")
        for select in built.slices
    )
    present = assembly.count(f"FROM ({built.keys}) AS b SEMI JOIN {stored} AS s ON {on}")
    return wrong + assembly.count(f"FROM {stored}") - present


def read(ledger: Ledger, documents: DocumentSet, key: Sequence[Any]) -> str | None:
    parts = zip(documents.root.key, key, strict=True)
    where = " AND ".join(f"{quote(column)} = {ledger.literal(value)}" for column, value in parts)
    table = ledger.engine.dialect.table(SCHEMA, documents.name)
    found: str | None = ledger.engine.value(f"SELECT {TEXT} FROM {table} WHERE {where}")
    return found
