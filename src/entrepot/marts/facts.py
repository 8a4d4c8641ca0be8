"""SQL for the rows that a fact table should have, and for looking up their surrogate keys."""

from collections.abc import Mapping
from datetime import timedelta

from entrepot.engines import Dialect
from entrepot.marts import keys
from entrepot.outputs.calendar import build_date_key
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.periods import LATEST_TIME, START_OF_TIME, to_bounded_instant
from entrepot.outputs.reader import VaultReader
from entrepot.project.paths import ColumnPath
from entrepot.project.star import FactTable
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME


def build_unresolved_test(table: FactTable) -> str:
    """Return a condition that is true for a fact with a natural key that its dimension's registry lacks.

    Such a row is never committed.
    """
    return " OR ".join(f"{quote(sk)} IS NULL" for sk in table.dimension_keys)


class FactRows:
    """Builds a fact table's selects. A parameter `rows` is a relation of the rows that `select` gives."""

    def __init__(self, reader: VaultReader, table: FactTable, dialect: Dialect | None = None) -> None:
        self.reader, self.table, self.dialect = reader, table, dialect or reader.dialect
        self.plan = plan = JoinPlan(self.dialect, reader.project, table.origin)
        dimensions = reader.project.dimension_tables
        self.natural_keys = {
            sk: keys.make_natural_key(self.dialect, dimensions[p.dimension])
            for sk, p in table.dimension_keys.items()
        }
        columns = {**table.key, **table.values}
        self.select_list = [f"{plan.build_value(path)} AS {quote(name)}" for name, path in columns.items()]
        for number, dimension_key in enumerate(table.dimension_keys.values()):
            self.select_list += [
                f"{plan.build_value(path)} AS _r{number}_{n}" for n, path in enumerate(dimension_key.key)
            ]
            self.select_list.append(f"{plan.build_erased_test(dimension_key.key)} AS _r{number}_erased")
        for number, path in enumerate(table.dates.values()):
            self.select_list.append(f"{self._build_day(path)} AS _day{number}")
        if table.at:
            time = to_bounded_instant(self.dialect, plan.build_value(table.at), table.at.kind)
            self.select_list.append(f"{time} AS _at")
        self.row_filter = plan.build_filter(table.where)

    def select(self, scope: str | None = None, reader: VaultReader | None = None) -> str:
        """Select the facts with natural keys: all that the reader has, or only those in `scope`."""
        return self.select_from(self.plan.join_latest(reader or self.reader, scope).clause)

    def select_from(self, clause: str) -> str:
        """Like `select`, from a given FROM clause."""
        return f"SELECT {', '.join(self.select_list)} FROM {clause} WHERE {self.row_filter}"

    def select_referenced_keys(self, rows: str, sk: str) -> str:
        """Select the natural keys that `rows` refer to in the role whose column is `sk`."""
        parts, erased = self._get_role_columns(sk)
        natural_key = self.natural_keys[sk]
        given = natural_key.is_given(parts)
        return f"SELECT {natural_key.alias_parts(parts)} FROM {rows} AS f WHERE {given} AND NOT {erased}"

    def select_resolved(self, rows: str, registries: Mapping[str, str], *, many: bool) -> str:
        """Select the table's columns for `rows`, with surrogate keys. An unknown natural key gives null.

        `many` says that there are many rows, and only affects the query plan.
        """
        selected, joins = {name: f"f.{quote(name)}" for name in self.table.columns}, []
        for number, (sk, dimension_key) in enumerate(self.table.dimension_keys.items()):
            (parts, erased), natural_key, d = self._get_role_columns(sk), self.natural_keys[sk], f"d{number}"
            same_key = natural_key.match(natural_key.qualify(d), parts)
            in_period = self._build_period_test(d, dimension_key.dimension, "f._at")
            # DuckDB builds its hash table from the side that it thinks smaller, and guesses that a filter
            # keeps a fifth of the rows. The facts have a filter, so the registry gets an always-true one.
            joins.append(f"""
                LEFT JOIN (
                    SELECT {names(natural_key.columns)}, {keys.build_fact_key("r")} AS _sk, _since, _until
                    FROM {registries[dimension_key.dimension]} AS r {"WHERE _since <> _until" if many else ""}
                ) AS {d} ON {same_key} AND {in_period}""")
            found = f"WHEN {natural_key.is_given(parts)} THEN {d}._sk"
            selected[sk] = f"CASE WHEN {erased} THEN {keys.ERASED} {found} ELSE {keys.NONE} END"
        selected |= self._build_date_keys()
        return f"""
            SELECT {", ".join(f"{sql} AS {quote(name)}" for name, sql in selected.items())}
            FROM {rows} AS f
            {" ".join(joins)}"""

    def select_date_keys(self, rows: str) -> str:
        """Select the distinct date keys that occur in `rows`."""
        selected = ", ".join(f"{sql} AS {quote(sk)}" for sk, sql in self._build_date_keys().items())
        return f"SELECT DISTINCT {selected} FROM {rows} AS f"

    def select_repointed(self, stored: str, sk: str, moves: str, where: str) -> str:
        """Select the key and the new `sk` of the stored facts that `moves` sends to another dimension row.

        `moves` is a table of `keys.select_moves`.
        """
        at = self.table.at
        time = to_bounded_instant(self.dialect, f"f.{quote(at.name)}", at.kind) if at else ""
        in_period = self._build_period_test("m", self.table.dimension_keys[sk].dimension, time)
        return f"""
            SELECT {names(self.table.key, "f")}, m._sk AS {quote(sk)}
            FROM {stored} AS f JOIN {moves} AS m ON m._was = f.{quote(sk)} AND {in_period}
            WHERE {where}"""

    def build_recent_filter(self, sk: str, moves: str) -> str | None:
        """Return a condition on the date key that every fact affected by `moves` meets, or None.

        It narrows the search for them to recent facts.
        """
        tracked = self.reader.project.dimension_tables[self.table.dimension_keys[sk].dimension].track
        dated = [name for name, path in self.table.dates.items() if path and path == self.table.at]
        if not tracked or not dated:
            return None
        low, high = map(self.dialect.literal, (START_OF_TIME, LATEST_TIME))
        since = self.reader.engine.value(
            f"SELECT least(greatest(min(_since), {low}), {high}) FROM {moves} AS m"
        )
        if since == START_OF_TIME:
            return None
        day = since.date() - timedelta(days=1)  # a day's margin covers any time zone
        return f"f.{quote(dated[0])} >= {day.year * 10000 + day.month * 100 + day.day}"

    def _build_day(self, path: ColumnPath | None) -> str:
        if path and path.kind == "timestamp" and self.reader.project.zone.key == "UTC":
            return self.dialect.utc_day_sql.format(self.plan.build_value(path))
        return self.dialect.cast(self.plan.build_value(path) if path else "NULL", "date")

    def _build_date_keys(self) -> dict[str, str]:
        return {
            sk: build_date_key(self.dialect, f"f._day{number}") for number, sk in enumerate(self.table.dates)
        }

    def _get_role_columns(self, sk: str) -> tuple[list[str], str]:
        """Return the columns that hold a role's natural key, and the one that says whether it was erased."""
        number = list(self.table.dimension_keys).index(sk)
        return [f"f._r{number}_{n}" for n in range(len(self.natural_keys[sk].types))], f"f._r{number}_erased"

    def _build_period_test(self, row: str, dimension: str, time: str) -> str:
        """Return a condition that the registry row with the alias `row` applies at the fact's `time`."""
        if not self.reader.project.dimension_tables[dimension].track:
            return "TRUE"
        if self.table.at is None:
            return f"{row}._until = {self.dialect.literal(END_OF_TIME)}"
        return f"{row}._since <= {time} AND {time} < {row}._until"
