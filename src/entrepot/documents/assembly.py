"""Putting documents together, in the embedded DuckDB, so that their text is the same on every engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from entrepot.documents.formatting import json_value
from entrepot.documents.rows import Rows
from entrepot.engines.embedded import describe_error
from entrepot.errors import WarehouseError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Lag, Ledger
from entrepot.outputs.output import FEW
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import explain_rule_errors
from entrepot.project import Project
from entrepot.project.documents import DOCUMENT_COLUMN, DocumentSet
from entrepot.sql import quote, text

SLICE = 200_000  # rows that are put together at a time: DuckDB cannot spill a list that it is joining


@dataclass(frozen=True)
class Built:
    """Selects on the embedded DuckDB, good until the transaction ends. Keys are `_key0`, `_key1`..."""

    keys: str
    slices: list[str]  # of the key and `document`
    scope: str | None  # the warehouse's work table of the keys that these replace; None for all


class Assembly:
    """One set of documents. Use it inside a transaction."""

    def __init__(self, ledger: Ledger, project: Project, documents: DocumentSet) -> None:
        self.ledger, self.engine, self.project, self.documents = ledger, ledger.engine, project, documents
        self.reader = VaultReader.open(self.engine, project, self.engine.relations(), "document")
        self.root = Rows(self.reader, documents.root)
        self.walks = [rows.walk for rows in self.root.levels()]
        self.sources = sorted({source for walk in self.walks for source in walk.sources})
        self.key = _numbered("key", len(documents.root.key))

    @property
    def definition(self) -> str:
        return fingerprint([self.documents, [walk.definition for walk in self.walks]])

    def lag(self, place: str = "") -> Lag | None:
        restriction = "".join(walk.fingerprint_restrictions(self.reader) for walk in self.walks)
        return self.ledger.lag(self.documents.label, self.definition + place + restriction, self.sources)

    def test_rules(self) -> None:
        if any(walk.rules for walk in self.walks):
            from entrepot.outputs.rule_tests import require_examples

            require_examples(self.engine, self.project)

    def changes(self, lag: Lag | None, *, whole: bool) -> Built | None:
        """What brings a store up to date; None if no document is touched."""
        if whole or (lag and not lag.since):
            self.test_rules()
            return self.build(None)
        if not lag or not (since := lag.since):
            return None
        loaded = [source for source in self.sources if (self.ledger.last_load([source]) or since) > since]
        scope = self.root.affected(since, loaded)
        size, root = self.reader.count(scope), self.documents.root
        every = f"({self.reader.latest(root.origin, [])})"
        if size > FEW and 2 * size > self.reader.count(every):
            return self.build(None)
        return self.build(scope) if size else None

    def build(self, scope: str | None) -> Built:
        fetched: dict[Rows, str] = {}
        self._fetch(self.root, scope, fetched)
        size = sum(self.count(f"FROM {table}") for table in fetched.values())
        parts, key = size // SLICE + 1, ", ".join(self.key)
        slices = []
        for part in range(parts):
            roots = f"FROM {fetched[self.root]} WHERE hash({key}) % {parts} = {part}"
            slices.append(f"SELECT {key}, {DOCUMENT_COLUMN} FROM ({_objects(self.root, roots, fetched)})")
        return Built(f"SELECT {key} FROM {fetched[self.root]}", slices, scope)

    def numbered(self, relation: str, *others: str) -> str:
        """Fetch a relation of the warehouse that has the documents' key, as `_key0`, `_key1`..."""
        key = (
            f"{quote(name)} AS {part}" for name, part in zip(self.documents.root.key, self.key, strict=True)
        )
        return self.engine.download(
            "document_keys", f"SELECT {', '.join([*key, *others])} FROM {relation} AS r"
        )

    def count(self, select: str) -> int:
        return int(self.engine.local.execute(f"SELECT count(*) FROM ({select})").fetchall()[0][0])

    def _fetch(self, rows: Rows, scope: str | None, fetched: dict[Rows, str]) -> None:
        select = rows.select(scope)
        if rows.walk.rules:  # in the middle of a stream, a rule that fails would look like a broken transfer
            select = f"SELECT * FROM {self.reader.temp_table(select)} AS r"
        fetched[rows] = self.engine.download(f"document_level_{len(fetched)}", select)
        for embed in rows.embeds.values():
            self._fetch(embed, scope and embed.below(rows, scope), fetched)

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn a failure while the documents are built into a message that quotes no value."""
        label, rules = self.documents.label, dict.fromkeys(rule for walk in self.walks for rule in walk.rules)
        try:
            with explain_rule_errors(label, rules, "documents"):
                yield
        except duckdb.Error as error:
            raise WarehouseError(f"{label} cannot be derived: {describe_error(error)}") from None


def _numbered(group: str, size: int) -> list[str]:
    return [f"_{group}{number}" for number in range(size)]


def _objects(rows: Rows, chosen: str, fetched: dict[Rows, str]) -> str:
    """Adds `document` to a select of some of a level's rows."""
    level, key = rows.level, _numbered("key", len(rows.level.key))
    shown = enumerate({**level.as_of_fields, **level.current}.items())
    fields = {name: json_value(f"r._value{number}", path) for number, (name, path) in shown}
    joins = []
    for number, (name, embed) in enumerate(rows.embeds.items()):
        ties, alias = _numbered("tie", len(key)), f"e{number}"
        own = " AND ".join(f"c.{tie} = p.{part}" for tie, part in zip(ties, key, strict=True))
        children = f"FROM {fetched[embed]} AS c SEMI JOIN ({chosen}) AS p ON {own}"
        order = [
            f"_order{n} {'DESC' if down else 'ASC'} NULLS LAST"
            for n, (_, down) in enumerate(embed.level.order)
        ]
        order += _numbered("key", len(embed.level.key))
        joins.append(f"""
            LEFT JOIN (
                SELECT {", ".join(ties)},
                    string_agg({DOCUMENT_COLUMN}, ',' ORDER BY {", ".join(order)}) AS items
                FROM ({_objects(embed, children, fetched)}) GROUP BY ALL
            ) AS {alias}
            ON {" AND ".join(f"{alias}.{tie} = r.{part}" for tie, part in zip(ties, key, strict=True))}""")
        fields[name] = f"'[', {alias}.items, ']'"
    # Names are single words, so none needs escaping.
    members = ", ',', ".join(f"""{text(f'"{name}":')}, {value}""" for name, value in fields.items())
    document = f"concat('{{', {members}, '}}') AS {DOCUMENT_COLUMN}"
    return f"SELECT r.*, {document} FROM ({chosen}) AS r {' '.join(joins)}"
