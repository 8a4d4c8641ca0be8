"""SQL that presents a model's table as a source, to the dimensions, facts and documents made from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from entrepot.engines import Dialect
from entrepot.project import Shape
from entrepot.sql import names, quote
from entrepot.vault.layout import ERASED

_ALWAYS = datetime(1900, 1, 1, tzinfo=UTC)  # a model's row has one version, which starts then


@dataclass(frozen=True)
class ModelRows:
    """Builds the selects that `Timeline` builds for a source. `hash_key` is the key, written as one text."""

    dialect: Dialect
    shape: Shape
    table: str
    changed: str | None  # the old and the new rows of the refresh under way
    with_old_rows: bool  # asked for an earlier state, which those rows complete

    def select(self, columns: Sequence[str], keys: str | None, *, with_period: bool = False) -> str:
        """Select `hash_key`, the key and `columns`. With `keys`, only of the hash keys in that relation."""
        rows, null = self.table, self.dialect.null
        if self.changed and self.with_old_rows:
            declared = names(self.shape.columns)
            rows = f"(SELECT {declared} FROM {rows} AS t UNION SELECT {declared} FROM {self.changed} AS c)"
        selected = [
            f"{null('text')} AS {ERASED}" if column == ERASED else quote(column)
            for column in dict.fromkeys([*self.shape.key, *columns])
        ]
        if with_period:
            selected += [f"{self.dialect.literal(_ALWAYS)} AS inscribed_from"]
            selected += [f"{null('timestamp')} AS inscribed_to"]
        where = f"{self._hash_key} IN (SELECT k.hash_key FROM {keys} AS k)" if keys else "TRUE"
        return f"SELECT {self._hash_key} AS hash_key, {', '.join(selected)} FROM {rows} AS m WHERE {where}"

    def select_touched(self, since: datetime | None) -> str:
        """Select `hash_key` and the key of the rows that changed or, with no `since`, that exist or did."""
        changed = self.changed or f"({self.dialect.empty_select(self._key_types)})"
        tables = [changed] if since else [changed, self.table]
        return " UNION ALL ".join(
            f"SELECT {self._hash_key} AS hash_key, {names(self.shape.key)} FROM {table} AS m"
            for table in tables
        )

    @property
    def _key_types(self) -> dict[str, str]:
        return {column: self.shape.columns[column].type for column in self.shape.key}

    @property
    def _hash_key(self) -> str:
        """Each part follows its length, so that no two keys give the same text."""
        parts = (self.dialect.cast(f"m.{quote(column)}", "text") for column in self.shape.key)
        sized = (f"{self.dialect.cast(f'length({part})', 'text')} || ':' || {part}" for part in parts)
        return "(" + " || ".join(f"coalesce({part}, '-')" for part in sized) + ")"
