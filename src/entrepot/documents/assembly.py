"""Assembling documents. This runs in the embedded DuckDB, so that their text is the same on every engine."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb

from entrepot.documents.formatting import format_json_value
from entrepot.documents.rows import LevelRows
from entrepot.engines.embedded import describe_error
from entrepot.errors import WarehouseError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Lag, Ledger, state
from entrepot.outputs.output import FEW
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import explain_rule_errors
from entrepot.project import Project
from entrepot.project.documents import DOCUMENT_COLUMN, DocumentSet
from entrepot.sql import quote, text

SLICE_ROWS = 200_000  # rows assembled at a time, as DuckDB cannot spill a string aggregate to disk


@dataclass(frozen=True)
class BuiltDocuments:
    """Assembled documents, as selects on the embedded DuckDB that are valid until the transaction ends.

    The key's columns are named `_key0`, `_key1`...
    """

    keys: str  # selects the key of every document
    slices: list[str]  # each selects the key and `document` of a part of them
    scope: str | None  # the warehouse's temporary table of the keys that these replace; None for all


class Assembly:
    """Builds one set of documents. Use it inside a transaction."""

    def __init__(self, ledger: Ledger, project: Project, documents: DocumentSet) -> None:
        self.ledger, self.engine, self.project, self.documents = ledger, ledger.engine, project, documents
        purposes = project.documents[documents.name].purpose
        self.reader = VaultReader.open(self.engine, project, self.engine.relations(), "document", purposes)
        self.root = LevelRows(self.reader, documents.root)
        self.plans = [rows.plan for rows in self.root.walk_levels()]
        self.sources = sorted({source for plan in self.plans for source in plan.sources})
        self.key = _name_columns("key", len(documents.root.key))

    @property
    def definition(self) -> str:
        return fingerprint([self.documents, [plan.definition for plan in self.plans]])

    def lag(self, place: str = "") -> Lag | None:
        """Return how far the stored documents are behind, or None. `place` is the id of a place in Redis."""
        restriction = "".join(plan.fingerprint_restrictions(self.reader) for plan in self.plans)
        models = (state.OUTPUT_VERSION[f"mart.{name}"] for plan in self.plans for name in plan.models)
        versions = "".join(self.ledger.get(version) or "" for version in models)
        definition = self.definition + place + restriction + versions
        return self.ledger.lag(self.documents.label, definition, self.sources)

    def require_rule_examples(self) -> None:
        if any(plan.rules for plan in self.plans):
            from entrepot.outputs.rule_tests import require_examples

            require_examples(self.engine, self.project)

    def build_changes(self, lag: Lag | None, *, rebuild: bool) -> BuiltDocuments | None:
        """Build the documents that bring a store up to date. Return None if no document is affected."""
        if rebuild or (lag and not lag.since):
            self.require_rule_examples()
            return self.build(None)
        if not lag or not (since := lag.since):
            return None
        loaded = [source for source in self.sources if (self.ledger.last_load([source]) or since) > since]
        scope = self.root.find_affected(since, loaded)
        size, root = self.reader.count(scope), self.documents.root
        all_roots = f"({self.reader.select_latest(root.origin, [])})"
        if size > FEW and 2 * size > self.reader.count(all_roots):
            return self.build(None)
        return self.build(scope) if size else None

    def build(self, scope: str | None) -> BuiltDocuments:
        """Build the documents whose keys are in the temporary table `scope`, or all of them."""
        tables: dict[LevelRows, str] = {}
        self._download_levels(self.root, scope, tables)
        size = sum(self.count(f"FROM {table}") for table in tables.values())
        parts, key = size // SLICE_ROWS + 1, ", ".join(self.key)
        slices = []
        for part in range(parts):
            roots = f"FROM {tables[self.root]} WHERE hash({key}) % {parts} = {part}"
            slices.append(
                f"SELECT {key}, {DOCUMENT_COLUMN} FROM ({_select_objects(self.root, roots, tables)})"
            )
        return BuiltDocuments(f"SELECT {key} FROM {tables[self.root]}", slices, scope)

    def download_keys(self, relation: str, *others: str) -> str:
        """Download the documents' key, as `_key0`, `_key1`..., and `others` from a warehouse relation."""
        key = (
            f"{quote(name)} AS {part}" for name, part in zip(self.documents.root.key, self.key, strict=True)
        )
        return self.engine.download(
            "document_keys", f"SELECT {', '.join([*key, *others])} FROM {relation} AS r"
        )

    def count(self, select: str) -> int:
        """Count the rows of a select on the embedded DuckDB."""
        return int(self.engine.local.execute(f"SELECT count(*) FROM ({select})").fetchall()[0][0])

    def _download_levels(self, rows: LevelRows, scope: str | None, tables: dict[LevelRows, str]) -> None:
        """Download the rows of a level and of all levels below it, and record their tables in `tables`."""
        select = rows.select(scope)
        # Compute rules before the download, or one that fails would look like a broken transfer.
        if rows.plan.rules:
            select = f"SELECT * FROM {self.reader.temp_table(select)} AS r"
        tables[rows] = self.engine.download(f"document_level_{len(tables)}", select)
        for embed in rows.embeds.values():
            self._download_levels(embed, scope and embed.find_children(rows, scope), tables)

    @contextmanager
    def explain_errors(self) -> Iterator[None]:
        """Turn a failure while the documents are built into a message that quotes no value."""
        label, rules = self.documents.label, dict.fromkeys(rule for plan in self.plans for rule in plan.rules)
        try:
            with explain_rule_errors(label, rules, "documents"):
                yield
        except duckdb.Error as error:
            raise WarehouseError(f"{label} cannot be derived: {describe_error(error)}") from None


def _name_columns(group: str, size: int) -> list[str]:
    return [f"_{group}{number}" for number in range(size)]


def _select_objects(rows: LevelRows, select: str, tables: dict[LevelRows, str]) -> str:
    """Add the column `document`, each row's JSON object, to a select of some of a level's rows."""
    level, key = rows.level, _name_columns("key", len(rows.level.key))
    paths = enumerate({**level.as_of_fields, **level.current}.items())
    fields = {name: format_json_value(f"r._value{number}", path) for number, (name, path) in paths}
    joins = []
    for number, (name, embed) in enumerate(rows.embeds.items()):
        parent_key, alias = _name_columns("tie", len(key)), f"e{number}"
        is_child = " AND ".join(
            f"c.{column} = p.{part}" for column, part in zip(parent_key, key, strict=True)
        )
        children = f"FROM {tables[embed]} AS c SEMI JOIN ({select}) AS p ON {is_child}"
        order = [
            f"_order{n} {'DESC' if descending else 'ASC'} NULLS LAST"
            for n, (_, descending) in enumerate(embed.level.order)
        ]
        order += _name_columns("key", len(embed.level.key))
        on = " AND ".join(
            f"{alias}.{column} = r.{part}" for column, part in zip(parent_key, key, strict=True)
        )
        joins.append(f"""
            LEFT JOIN (
                SELECT {", ".join(parent_key)},
                    string_agg({DOCUMENT_COLUMN}, ',' ORDER BY {", ".join(order)}) AS items
                FROM ({_select_objects(embed, children, tables)}) GROUP BY ALL
            ) AS {alias}
            ON {on}""")
        fields[name] = f"'[', {alias}.items, ']'"
    # Names are single words, so none needs escaping.
    members = ", ',', ".join(f"""{text(f'"{name}":')}, {value}""" for name, value in fields.items())
    document = f"concat('{{', {members}, '}}') AS {DOCUMENT_COLUMN}"
    return f"SELECT r.*, {document} FROM ({select}) AS r {' '.join(joins)}"
