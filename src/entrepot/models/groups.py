"""The groups of a query that the changes of its inputs have touched, and the SQL that computes just those."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from entrepot.models.inputs import Inputs
from entrepot.models.query import GroupTerm, Slot
from entrepot.outputs.key_match import KeyMatch
from entrepot.outputs.output import FEW
from entrepot.sql import names, quote, union
from entrepot.vault.layout import satellites

_RANGED = ("integer", "decimal", "date", "timestamp")  # the types whose bounds let an engine skip blocks
_MARGIN = 2  # days, which covers any time zone


class TouchedGroups:
    """`table` is a temporary table with the values of the query's `groups` columns."""

    def __init__(self, inputs: Inputs, changed: Mapping[str, str]) -> None:
        self.inputs, self.query, self.changed = inputs, inputs.query, changed
        self.reader, self.dialect, groups = inputs.reader, inputs.reader.dialect, inputs.query.groups
        touched = union(
            f"SELECT * FROM ({self.query.render(self.query.select_touched[label], self._fill)}) AS t"
            for label in changed
        )
        self.table = self.reader.temp_table(f"SELECT DISTINCT {names(groups)} FROM ({touched}) AS touched")
        types = {column: self.query.columns[column] for column in groups}
        facts = (
            f"count({quote(c)}), "
            + ("NULL, NULL" if kind == "boolean" else f"min({quote(c)}), max({quote(c)})")
            for c, kind in types.items()
        )
        self.size, *found = self.reader.engine.rows(
            f"SELECT count(*), {', '.join(facts)} FROM {self.table} AS t"
        )[0]
        self.key = KeyMatch(
            self.dialect, types, [c for n, c in enumerate(groups) if found[3 * n] < self.size]
        )
        self._bounds: dict[str, list[Any]] = {c: found[3 * n + 1 : 3 * n + 3] for n, c in enumerate(groups)}

    def select_rows(self) -> str:
        """Select the query's rows in these groups."""
        return self.query.render(self.query.select_groups, self._fill)

    def build_filter(self, alias: str) -> str:
        """Return a condition that a row of the query's own table is in these groups."""
        return self._build_condition(
            [GroupTerm(column=c, sql=f"{alias}.{quote(c)}") for c in self.query.groups]
        )

    def _fill(self, slot: Slot) -> str:
        if "changes" in slot:
            return self.inputs.select_from(slot["changes"], self.changed.get(slot["changes"]))
        if "in_groups" in slot:
            return self._build_condition(slot["in_groups"])
        label, needs = slot["rows"], slot.get("needs", {})
        read = self.query.reads[label]
        sought = {
            c: needs[c.lower()]
            for c in read
            if c.lower() in needs and needs[c.lower()] not in self.key.nullable
        }
        if sought and label in self.inputs.vault_inputs:
            return self.inputs.select_rows(
                label, self._find_hash_keys(self.inputs.vault_inputs[label], sought)
            )
        if sought:
            types = {column: self.inputs.types[label][column] for column in sought}
            self.reader.engine.ensure_index(self.reader.get_mart_table(label), types)
        return self.inputs.select_rows(label)

    def _build_condition(self, terms: list[GroupTerm]) -> str:
        tests = [self.key.has_values({term["column"]: f"({term['sql']})" for term in terms}, self.table)]
        for term in (term for term in terms if term["column"] not in self.key.nullable):
            low, high = self._bounds[term["column"]]
            if "time" in term:
                tests += self._bound_time(term, low, high)
            elif self.query.columns[term["column"]].startswith(_RANGED) and not _is_extreme(low, high):
                tests.append(
                    f"({term['sql']}) BETWEEN {self.dialect.literal(low)} AND {self.dialect.literal(high)}"
                )
        return f"({' AND '.join(tests)})"

    def _bound_time(self, term: GroupTerm, low: Any, high: Any) -> list[str]:
        """Return bounds on the times that a group such as a month comes from, so that no others are read."""
        try:
            first = date.fromordinal(_find_first_day(low).toordinal() - _MARGIN)
            last = date.fromordinal(_find_first_day(high).toordinal() + term["days"] + _MARGIN)
        except (ValueError, OverflowError):
            return []
        start, end = (
            self.dialect.cast(self.dialect.literal(day), term["time_type"]) for day in (first, last)
        )
        return [f"{term['time']} BETWEEN {start} AND {end}"]

    def _find_hash_keys(self, name: str, sought: Mapping[str, str]) -> str | None:
        """Return a table of the keys that ever had a touched value, or None if reading all is as quick.

        `sought` gives the group of each column. An entity may combine several sources' values in one row, so
        only one column outside the key is used.
        """
        shape, selects = self.inputs.project.shapes[name], []
        value = next((column for column in sought if column not in shape.key), None)
        for source in shape.sources:
            stored = dict(zip(shape.key, source.key_columns, strict=True)) | ({value: value} if value else {})
            values = {
                group: f"s.{quote(stored[column])}" for column, group in sought.items() if column in stored
            }
            holding = [
                satellite for satellite in satellites(source) if not value or value in satellite.values
            ]
            is_touched = self.key.has_values(values, self.table) if holding else ""
            selects += [
                f"SELECT hash_key FROM {satellite.table(self.dialect)} AS s WHERE {is_touched}"
                for satellite in holding[:1]
            ]
        keys = self.reader.temp_table(union(selects))
        return keys if self.reader.count(keys) <= FEW else None


def _is_extreme(*values: Any) -> bool:
    """True if a time is at the edge of what Python holds, where an engine's infinity would arrive too."""
    return any(isinstance(value, date) and value.year in (1, 9999) for value in values)


def _find_first_day(value: Any) -> date:
    """Return the first day of a period that is given as a time, a year, or a text such as "2026-03"."""
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    return date(value, 1, 1) if isinstance(value, int) else date.fromisoformat(f"{value[:7]}-01")
