"""Ids for rows that have no key: a hash of the row's values, and its number among the batch's equal rows.

Two equal tram tickets get `<hash>-1` and `<hash>-2`, in every download that has them. So the rows that
overlapping downloads share count once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from entrepot.extract.delivery import ERASED
from entrepot.sql import text
from entrepot.staging.fields import Field
from entrepot.staging.keys import canonical_text
from entrepot.staging.parsers import text_of
from entrepot.staging.raw import LINE, PLACE
from entrepot.staging.typed import RowTyper

_HASH_DIGITS = 24


@dataclass
class RowIdTyper(RowTyper):
    """A `RowTyper` that also fills the `row_id` column."""

    inputs: Sequence[Field] = ()  # the fields that the id is made from

    @property
    def is_quick(self) -> bool:
        return False

    def select(self, where: str = "true", problems: bool = False) -> str:
        """Return the query of `RowTyper.select`. A row that cannot be parsed has no id.

        The id's own text is the stand-in that an erasure has left in the raw batch, if there is one.
        """
        row_id = next(field for field in self.fields if field.column.row_id)
        # Neither the order of declaration nor a rename may change an id.
        inputs = sorted(self.inputs, key=lambda field: field.column.first_name(field.name))
        encoded = " || ".join(map(self._encode, inputs)) or "''"
        parsed = [f"({text_of(field)} IS NULL OR {field.value} NOT NULL)" for field in inputs]
        digest = f"CASE WHEN {' AND '.join([self.well_formed, *parsed])} THEN md5({encoded}) END"
        equal_rows = f"{PLACE}, _digest" if PLACE in self.kept else "_digest"
        number = f"row_number() OVER (PARTITION BY {equal_rows} ORDER BY {LINE})"
        return f"""
            SELECT * EXCLUDE (_digest, _id) REPLACE (_id AS {row_id.value}, _id AS {text_of(row_id)})
            FROM (
                SELECT *, coalesce({row_id.value}, left(_digest, {_HASH_DIGITS}) || '-' || {number}) AS _id
                FROM (SELECT *, {digest} AS _digest FROM ({super().select(problems=problems)}))
            ) WHERE {where}"""

    def _encode(self, field: Field) -> str:
        """Return SQL for one value's part of the hashed text."""
        kind = "decimal" if field.column.kind == "integer" else field.column.kind  # 12 and 12.00 are equal
        value = canonical_text(field.value, kind)
        encoded = f"coalesce(strlen({value}) || ':' || {value}, '-')"
        if ERASED not in self.kept:
            return encoded
        # An emptied row must not take the number of a row that came empty, such as a guest's purchase.
        return f"if(contains({ERASED}, {text(f',{field.name},')}), 'x' || {encoded}, {encoded})"
