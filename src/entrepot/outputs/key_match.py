"""Conditions that match rows on named columns, some of which may be null."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from entrepot.engines import Dialect
from entrepot.outputs.periods import split_nullable
from entrepot.sql import quote


@dataclass(frozen=True)
class KeyMatch:
    """In a `nullable` column, null equals null. The others are compared with `=`, so indexes serve them."""

    dialect: Dialect
    types: Mapping[str, str]  # by column
    nullable: Collection[str] = ()

    def match(self, left: str, right: str) -> str:
        """Return a condition that the rows of two table aliases have the same key."""
        pairs = zip(
            self._list_terms(self._qualify(left)), self._list_terms(self._qualify(right)), strict=True
        )
        return " AND ".join(f"{a} = {b}" for a, b in pairs)

    def is_in(self, row: str, relation: str) -> str:
        """Return a condition that `relation` has the key of the table alias `row`, which may be empty."""
        return self.has_values(self._qualify(row), relation)

    def has_values(self, values: Mapping[str, str], relation: str) -> str:
        """Return a condition that a row of `relation` has these values: SQL, for some of the columns."""
        theirs = self._list_terms({column: f"among.{quote(column)}" for column in values})
        ours = ", ".join(self._list_terms(values))
        return f"({ours}) IN (SELECT {', '.join(theirs)} FROM {relation} AS among)"

    def _qualify(self, alias: str) -> dict[str, str]:
        return {column: f"{alias}.{quote(column)}" if alias else quote(column) for column in self.types}

    def _list_terms(self, values: Mapping[str, str]) -> list[str]:
        return [
            term
            for column, sql in values.items()
            for term in (
                split_nullable(self.dialect, sql, self.types[column]) if column in self.nullable else [sql]
            )
        ]
