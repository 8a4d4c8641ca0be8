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
_MOST_PERIODS, _MOST_RANGES = 1000, 20


class TouchedGroups:
    """`table` is a temporary table with the values of the query's `groups` columns."""

    def __init__(self, inputs: Inputs, changed: Mapping[str, str]) -> None:
        self.inputs, self.query, self.changed = inputs, inputs.query, changed
        self._is_exact = True  # false once a condition has let rows of other groups through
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
        select = self.query.render(self.query.select_groups, self._fill)
        is_touched = self.key.is_in("g", self.table)  # without bounds, which an engine would push down
        return select if self._is_exact else f"SELECT * FROM ({select}) AS g WHERE {is_touched}"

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
            self._ensure_indexes(label, list(sought))
        return self.inputs.select_rows(label)

    def _ensure_indexes(self, label: str, columns: list[str]) -> None:
        """Index the columns that find an input's rows and, for a dimension, the facts that join it."""
        wanted = [(label, columns)]
        for fact in self.inputs.project.fact_tables.values():
            roles = (sk for sk, key in fact.dimension_keys.items() if f"mart.dim_{key.dimension}" == label)
            wanted += [(fact.label, [sk]) for sk in roles if sk in self.query.reads.get(fact.label, ())]
        for table, indexed in wanted:
            types = {column: self.inputs.types[table][column] for column in indexed}
            self.reader.engine.ensure_index(self.reader.get_mart_table(table), types)

    def _build_condition(self, terms: list[GroupTerm]) -> str:
        """Return a condition that is true for the rows of these groups and, near a period, for a few more."""
        values, tests = {}, []
        for term in terms:
            column, (low, high) = term["column"], self._bounds[term["column"]]
            is_given = column not in self.key.nullable
            if is_given and "time" in term and (ranges := self._bound_periods(term)):
                tests.append(ranges)  # far quicker than finding the period of each time
                self._is_exact = False
                continue
            values[column] = f"({term['sql']})"
            if is_given and self.query.columns[column].startswith(_RANGED) and not _is_extreme(low, high):
                low, high = map(self.dialect.literal, (low, high))
                tests.append(f"{values[column]} BETWEEN {low} AND {high}")
        tests += [self.key.has_values(values, self.table)] if values else []
        return f"({' AND '.join(tests)})"

    def _bound_periods(self, term: GroupTerm) -> str | None:
        """Return a condition on the times that groups such as months come from, unless they are scattered."""
        periods = f"SELECT DISTINCT {quote(term['column'])} FROM {self.table} AS t LIMIT {_MOST_PERIODS + 1}"
        found, ranges = self.reader.engine.rows(periods), list[list[int]]()
        try:
            for first in sorted(_find_first_day(period).toordinal() for (period,) in found):
                if not ranges or first - _MARGIN > ranges[-1][1]:
                    ranges.append([first - _MARGIN, first])
                ranges[-1][1] = first + term["days"] + _MARGIN
            days = [[self.dialect.literal(date.fromordinal(day)) for day in ends] for ends in ranges]
        except (ValueError, OverflowError):  # outside the years 1 to 9999
            return None
        if len(found) > _MOST_PERIODS or len(ranges) > _MOST_RANGES:
            return None
        bounds = (" AND ".join(self.dialect.cast(day, term["time_type"]) for day in ends) for ends in days)
        return "(" + " OR ".join(f"{term['time']} BETWEEN {between}" for between in bounds) + ")"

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
