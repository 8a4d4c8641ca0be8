"""SQL dialects, each described only by how it differs from the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from entrepot.sql import quote, text


@dataclass(frozen=True)
class Dialect:
    """How one engine writes names, types and literals."""

    name: str  # sqlglot's name for the dialect
    types: Mapping[str, str]  # the SQL type of each project type, and of "hash" and "int32"
    prefix: str = ""  # added to every schema name, so that projects can share a database
    binary_collation: str = ""  # a COLLATE clause that sorts text by code point, whatever the server's locale
    date_key_sql: str = "year({0}) * 10000 + month({0}) * 100 + day({0})"  # a date as yyyymmdd
    unmatched_sql: str = "{0} IS NULL"  # the "no match" test of an anti-join whose result is joined again
    utc_day_sql: str = "CAST({0} AS DATE)"  # the date of a timestamp, if the time zone is UTC
    run_length_sql: str = ""  # follows a column's type, to ask for run-length encoding

    def schema(self, schema: str) -> str:
        """Return a schema's quoted name, with the project's prefix."""
        return quote(self.prefix + schema)

    def table(self, schema: str, name: str) -> str:
        """Return the quoted, qualified name of a table or a view."""
        return f"{self.schema(schema)}.{quote(name)}"

    def type(self, declared: str) -> str:
        """Return the SQL type for one of the project's types."""
        if declared.startswith("one of "):  # an enumeration, such as "one of live deleted"
            return self.types["text"]
        return declared.upper() if declared.startswith("decimal") else self.types[declared]

    def cast(self, expression: str, declared: str) -> str:
        return f"CAST({expression} AS {self.type(declared)})"

    def null(self, declared: str) -> str:
        return self.cast("NULL", declared)

    def empty_select(self, columns: Mapping[str, str]) -> str:
        """Return a SELECT that has these columns and types, and no rows."""
        nulls = ", ".join(f"{self.null(kind)} AS {quote(name)}" for name, kind in columns.items())
        return f"SELECT * FROM (SELECT {nulls}) AS nothing WHERE FALSE"

    def string(self, value: str) -> str:
        """Return a string literal. NUL characters become U+FFFD."""
        return text(value.replace("\0", "\ufffd"))

    def literal(self, value: object) -> str:
        """Return a Python value as a SQL literal. Every value in the warehouse's SQL goes through this."""
        match value:
            case None:
                return "NULL"
            case bool():
                return "TRUE" if value else "FALSE"
            case int():
                return str(value)
            case Decimal():
                return f"{value:f}"
            case float():
                return self.cast(self.string(repr(value)), "float")
            case str():
                return self.string(value)
            case datetime():
                return self.cast(self.string(value.astimezone(UTC).isoformat(" ")), "timestamp")
            case date():
                return self.cast(self.string(value.isoformat()), "date")
            case UUID():
                return self.cast(self.string(str(value)), "hash")
        raise TypeError(f"no SQL literal for {type(value).__name__}")
