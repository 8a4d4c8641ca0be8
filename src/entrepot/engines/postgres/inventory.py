"""What this project made in the database, so that nothing else is ever touched."""

import json
from collections.abc import Sequence
from functools import cached_property

from entrepot.engines.engine import Engine, Relations
from entrepot.engines.server import foreign_relation, foreign_schema
from entrepot.errors import ProjectError
from entrepot.sql import quote, union

_NAME = "entrepot_inventory"
_LONGEST = 63  # bytes of a name; PostgreSQL cuts longer ones short in silence
Indexes = Sequence[str]  # each is what follows the table in CREATE INDEX


class Inventory:
    """Kept by name, which outlasts a dump, in a table of the audit schema. Stale after a rollback."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.dialect = engine, engine.dialect
        self.table = self.dialect.table("audit", _NAME)

    @cached_property
    def _made(self) -> dict[tuple[str, str], Indexes]:
        """Each relation with the indexes that it still lacks. A schema is listed with no name."""
        if not self._exists("audit", _NAME):
            return {}
        found = self.engine.rows(f"SELECT schema_name, name, unindexed FROM {self.table}")
        return {(schema, name): json.loads(unindexed) for schema, name, unindexed in found}

    @cached_property
    def relations(self) -> Relations:
        prefix, literal = self.dialect.prefix, self.dialect.literal
        schemas = ", ".join(literal(prefix + schema) for schema, name in self._made if not name)
        present = self.engine.rows(f"{_RELATIONS} WHERE nspname IN ({schemas})") if schemas else []
        found = {(schema.removeprefix(prefix), name): kind for schema, name, kind in present}
        return {place: kind for place, kind in found.items() if place in self._made}

    def _exists(self, schema: str, name: str) -> bool:
        schema, name = map(self.dialect.literal, (self.dialect.prefix + schema, name))
        return bool(self.engine.rows(f"{_RELATIONS} WHERE nspname = {schema} AND relname = {name}"))

    def make_schema(self, schema: str) -> None:
        full, first = self.dialect.prefix + schema, not self._made
        if first and schema != "audit":
            self.make_schema("audit")
            first = False
        _vet(full)
        if self.engine.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.dialect.literal(full)}"):
            if (schema, "") not in self._made:
                raise foreign_schema(full)
            return
        self.engine.execute(f"CREATE SCHEMA {quote(full)}")
        if first:
            self.engine.execute(
                f"CREATE TABLE {self.table} "
                "(schema_name text, name text, unindexed text, PRIMARY KEY (schema_name, name))"
            )
        self._note(schema, "", [])

    def claim(self, schema: str, name: str, columns: Sequence[str] = (), indexes: Indexes = ()) -> None:
        """Call it before a relation is made."""
        for word in (name, *columns):
            _vet(word)
        if (schema, name) not in self.relations and self._exists(schema, name):
            raise foreign_relation(f"{self.dialect.prefix}{schema}.{name}")
        self._note(schema, name, indexes)
        self.relations[schema, name] = "table" if columns else "view"

    def release(self, schema: str, name: str) -> None:
        literal = self.dialect.literal
        self.engine.execute(
            f"DELETE FROM {self.table} WHERE schema_name = {literal(schema)} AND name = {literal(name)}"
        )
        self._made.pop((schema, name), None)
        self.relations.pop((schema, name), None)

    def index(self, tables: set[str]) -> None:
        """Indexes come after a table's first rows: one sort costs far less than an insertion for each row."""
        if tables and (statements := self.indexing(tables)):
            self.engine.execute(statements)
            self._made.update({place: [] for place in self._unindexed(tables)})

    def indexing(self, tables: set[str]) -> str:
        """The statements that build the indexes which these tables lack, and note that they have."""
        statements = []
        for place, table in self._unindexed(tables).items():
            statements += [f"CREATE INDEX ON {table} {index}" for index in self._made[place]]
            statements.append(self._noting(*place, []))
        return ";\n".join(statements)

    def due(self) -> set[str]:
        """The tables that have rows, but not yet their indexes."""
        tests = [
            f"SELECT {self.dialect.literal(table)} WHERE EXISTS (SELECT 1 FROM {table})"
            for place, table in self._unindexed().items()
            if place in self.relations
        ]
        return {table for (table,) in self.engine.rows(union(tests))} if tests else set()

    def _unindexed(self, among: set[str] | None = None) -> dict[tuple[str, str], str]:
        tables = {place: self.dialect.table(*place) for place, indexes in self._made.items() if indexes}
        return {place: table for place, table in tables.items() if among is None or table in among}

    def _note(self, schema: str, name: str, unindexed: Indexes) -> None:
        self.engine.execute(self._noting(schema, name, unindexed))
        self._made[schema, name] = unindexed

    def _noting(self, schema: str, name: str, unindexed: Indexes) -> str:
        values = ", ".join(map(self.dialect.literal, (schema, name, json.dumps(unindexed))))
        return (
            f"INSERT INTO {self.table} VALUES ({values}) "
            "ON CONFLICT (schema_name, name) DO UPDATE SET unindexed = excluded.unindexed"
        )


_RELATIONS = """
    SELECT nspname, relname, CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END
    FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace"""


def _vet(name: str) -> None:
    if len(name.encode()) > _LONGEST:
        raise ProjectError(
            f"The name {name} is longer than PostgreSQL's {_LONGEST} bytes. "
            "Shorten the names in the project file that it is made of."
        )
