"""Checking a query's names and types, in a DuckDB of its own whose tables are empty.

So a model has the same columns and the same mistakes whatever the warehouse, and no message can quote a row.
"""

import re
from collections.abc import Mapping
from functools import cached_property

import duckdb

from entrepot.engines.duckdb import DIALECT
from entrepot.models.query import Mistake
from entrepot.sql import quote

_TYPES = {
    **dict.fromkeys(("VARCHAR", "UUID", "ENUM", '"NULL"'), "text"),
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"), "integer"),
    **dict.fromkeys(("UTINYINT", "USMALLINT", "UINTEGER"), "integer"),
    "UBIGINT": "decimal(20,0)",  # as from hash(), which does not fit an integer
    **dict.fromkeys(("FLOAT", "DOUBLE"), "float"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMP WITH TIME ZONE"), "timestamp"),
    **{"BOOLEAN": "boolean", "DATE": "date", "JSON": "json"},
}


class Binder:
    def __init__(self) -> None:
        settings = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
        self._connection = duckdb.connect(config={**settings, "enable_external_access": False, "threads": 1})

    def declare(self, label: str, columns: Mapping[str, str]) -> None:
        """Make an empty table that queries can then read."""
        schema, name = label.split(".")
        typed = ", ".join(f"{quote(column)} {DIALECT.type(kind)}" for column, kind in columns.items())
        self._connection.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        self._connection.execute(f"CREATE OR REPLACE TABLE {DIALECT.table(schema, name)} ({typed})")

    def describe(self, sql: str) -> list[tuple[str, str]]:
        """Return the name and DuckDB's type of each column of a query."""
        try:
            if [s.type for s in self._connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
                raise Mistake("Write one SELECT: it may only read.")
            return [(row[0], row[1]) for row in self._connection.execute(f"DESCRIBE {sql}").fetchall()]
        except duckdb.Error as error:
            message, line = str(error), re.search(r"^LINE (\d+):", str(error), re.MULTILINE)
            cause = re.sub(r"^[\w ]+ Error: ", "", message.partition("\n")[0]).rstrip(".!: ")
            if close := re.search(r'Candidate bindings: "([^"]+)"|Did you mean "([^"]+)"', message):
                cause += f'. Did you mean "{close[1] or close[2]}"?'
            raise Mistake(cause if close else f"{cause}.", int(line[1]) if line else None) from None

    @cached_property
    def pure_functions(self) -> set[str]:
        """The names of DuckDB's scalar functions whose result depends only on their arguments."""
        # One that uses the time zone counts as consistent only within a query, as the clock does.
        return set(
            self._list_functions(
                "scalar",
                """
            stability = 'CONSISTENT' OR (stability = 'CONSISTENT_WITHIN_QUERY' AND parameters <> [])""",
            )
        )

    @cached_property
    def aggregates(self) -> set[str]:
        return set(self._list_functions("aggregate"))

    @cached_property
    def macros(self) -> dict[str, list[str]]:
        """DuckDB's functions that are written in SQL, with their definitions."""
        return self._list_functions("macro")

    def _list_functions(self, kind: str, condition: str = "TRUE") -> dict[str, list[str]]:
        found = self._connection.execute(f"""
            SELECT lower(function_name), list(macro_definition) FROM duckdb_functions()
            WHERE function_type = '{kind}' GROUP BY ALL HAVING bool_and({condition})""")
        return dict(found.fetchall())

    def close(self) -> None:
        self._connection.close()


def to_project_type(duckdb_type: str) -> str | None:
    """Return the type of the column that stores one of DuckDB's types, or None if no column can."""
    if duckdb_type.endswith("]"):
        return None
    if duckdb_type.startswith("DECIMAL"):
        return duckdb_type.lower().replace(" ", "")
    return _TYPES.get(duckdb_type.partition("(")[0])
