"""Spark's SQL dialect, and the rewriting of quoted names and string literals in SQL text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from entrepot.engines.dialect import Dialect
from entrepot.sql import quote, text

TYPES = {
    "text": "STRING",
    "integer": "BIGINT",
    "int32": "INT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "json": "STRING",
    "hash": "STRING",
}
_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "$": "\\u0024", "\0": "\ufffd"})  # ${x} is a variable
_QUOTED = r'"(?:[^"]|"")*+"'
_TOKEN = re.compile(rf"--[^\n]*|'(?:[^'\\]++|\\.)*+'|`[^`]*`|({_QUOTED}(?:\.{_QUOTED})?)", re.DOTALL)


@dataclass(frozen=True)
class SparkDialect(Dialect):
    def string(self, value: str) -> str:
        return f"'{value.translate(_ESCAPES)}'"

    def _format_comment(self, description: str) -> str:
        # Escape spaces: Iceberg's parser claims any ALTER TABLE that contains words such as "drop tag".
        return "COMMENT " + re.sub(r"\s", lambda space: f"\\u{ord(space[0]):04x}", self.string(description))

    def build_comment_statements(
        self, table: str, comment: str | None, columns: Mapping[str, str]
    ) -> list[str]:
        changes = ", ".join(
            f"{quote(column)} {self._format_comment(description)}" for column, description in columns.items()
        )
        statements = [f"COMMENT ON TABLE {table} IS {self.string(comment)}"] if comment else []
        return statements + ([f"ALTER TABLE {table} ALTER COLUMN {changes}"] if changes else [])

    def build_commented_view(self, view: str, comment: str, columns: Mapping[str, str], select: str) -> str:
        """Return a CREATE VIEW with comments, which Spark only accepts when the view is created."""
        shown = ", ".join(
            f"{quote(column)} {self._format_comment(description)}" for column, description in columns.items()
        )
        return f"CREATE OR REPLACE VIEW {view} ({shown}) {self._format_comment(comment)} AS {select}"


def to_backticks(statement: str, renamed: Mapping[str, str] = {}) -> str:
    """Rewrite double-quoted names with backticks, after replacing those that are in `renamed`.

    Spark reads backticks whatever its settings, which matters for a view that others will query.
    """

    def rewrite(token: re.Match[str]) -> str:
        if not token[1]:
            return token[0]
        parts = re.findall(_QUOTED, renamed.get(token[1], token[1]))
        return ".".join("`" + part[1:-1].replace('""', '"').replace("`", "``") + "`" for part in parts)

    return _TOKEN.sub(rewrite, statement)


def to_duckdb(statement: str, renamed: Mapping[str, str]) -> str:
    """Rewrite portable SQL that has Spark's literals for DuckDB, replacing the names in `renamed`."""

    def rewrite(token: re.Match[str]) -> str:
        if token[0].startswith("'"):
            return text(re.sub(r"\\(u0024|.)", lambda c: "$" if c[1] == "u0024" else c[1], token[0][1:-1]))
        return "AS TIMESTAMPTZ" if token[0] == "AS TIMESTAMP" else renamed.get(token[0], token[0])

    return re.sub(rf"{_TOKEN.pattern}|\bAS TIMESTAMP\b", rewrite, statement, flags=re.DOTALL)


def find_quoted_names(statement: str) -> list[str]:
    """Return the double-quoted names in a SQL statement, in order."""
    return [name for name in _TOKEN.findall(statement) if name]
