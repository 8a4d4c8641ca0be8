"""A dialect is data: only how it differs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

from entrepot.sql import quote, text


@dataclass(frozen=True)
class Dialect:
    name: str  # as sqlglot calls it
    types: Mapping[str, str]  # by the project's type names, with "hash" and "int32"
    prefix: str = ""  # of every schema, so that projects can share a database
    by_code_point: str = ""  # after a text that is ordered, so that the server's language has no say
    day_number: str = "year({0}) * 10000 + month({0}) * 100 + day({0})"  # of a date, as yyyymmdd

    def schema(self, schema: str) -> str:
        return quote(self.prefix + schema)

    def table(self, schema: str, name: str) -> str:
        return f"{self.schema(schema)}.{quote(name)}"

    def type(self, declared: str) -> str:
        if declared.startswith("one of "):  # a few known words, such as "one of live deleted"
            return self.types["text"]
        return declared.upper() if declared.startswith("decimal") else self.types[declared]

    def cast(self, expression: str, declared: str) -> str:
        return f"CAST({expression} AS {self.type(declared)})"

    def null(self, declared: str) -> str:
        return self.cast("NULL", declared)

    def no_rows(self, columns: Mapping[str, str]) -> str:
        nulls = ", ".join(f"{self.null(kind)} AS {quote(name)}" for name, kind in columns.items())
        return f"SELECT * FROM (SELECT {nulls}) AS nothing WHERE FALSE"

    def string(self, value: str) -> str:
        return text(value.replace("\0", "\ufffd"))

    def literal(self, value: object) -> str:
        """The one way in which a Python value enters the warehouse's SQL."""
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
