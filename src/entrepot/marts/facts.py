"""The rows that a fact should have, and the dimension rows that they point at."""

from collections.abc import Mapping
from datetime import timedelta

from entrepot.engines import Dialect
from entrepot.marts import keys
from entrepot.marts.calendar import date_key
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.spans import LATEST_TIME, START_OF_TIME, to_bounded_instant
from entrepot.project.star import FactTable
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME


def unresolved(table: FactTable) -> str:
    """True in a row with a code that no registry has. No such row is ever committed."""
    return " OR ".join(f"{quote(sk)} IS NULL" for sk in table.dimension_keys)


class Facts:
    def __init__(self, reader: VaultReader, table: FactTable, dialect: Dialect | None = None) -> None:
        self.reader, self.table, self.dialect = reader, table, dialect or reader.dialect
        self.walk = walk = JoinPlan(self.dialect, reader.project, table.origin)
        dimensions = reader.project.dimension_tables
        self.codes = {
            sk: keys.code_of(self.dialect, dimensions[p.dimension]) for sk, p in table.dimension_keys.items()
        }
        own = {**table.key, **table.values}
        self.shown = [f"{walk.value(path)} AS {quote(name)}" for name, path in own.items()]
        for number, pointer in enumerate(table.dimension_keys.values()):
            self.shown += [f"{walk.value(path)} AS _r{number}_{n}" for n, path in enumerate(pointer.key)]
            self.shown.append(f"{walk.erased(pointer.key)} AS _r{number}_erased")
        for number, path in enumerate(table.dates.values()):
            self.shown.append(
                f"{self.dialect.cast(walk.value(path) if path else 'NULL', 'date')} AS _day{number}"
            )
        self.admitted = walk.build_filter(table.where)

    def rows(self, scope: str | None = None, reader: VaultReader | None = None) -> str:
        """The facts with their codes; of every key that the reader has, or of the hash keys in `scope`."""
        return self.of(self.walk.latest(reader or self.reader, scope).clause)

    def of(self, clause: str) -> str:
        return f"SELECT {', '.join(self.shown)} FROM {clause} WHERE {self.admitted}"

    def cited(self, rows: str, sk: str) -> str:
        """The codes that a relation of `rows` gives in one role."""
        parts, erased = self._role(sk)
        code = self.codes[sk]
        return f"SELECT {code.named(parts)} FROM {rows} AS f WHERE {code.given(parts)} AND NOT {erased}"

    def resolved(self, rows: str, registries: Mapping[str, str], *, many: bool) -> str:
        """The table's columns for a relation of `rows`. A code that no registry has gives a null key."""
        shown, joins = {name: f"f.{quote(name)}" for name in self.table.columns}, []
        for number, (sk, pointer) in enumerate(self.table.dimension_keys.items()):
            (parts, erased), code, d = self._role(sk), self.codes[sk], f"d{number}"
            # DuckDB guesses that each filter keeps a fifth of its rows, and hashes the side that it thinks
            # smaller. The facts have passed one, so a registry passes one too, which all its rows satisfy.
            joins.append(f"""
                LEFT JOIN (
                    SELECT {names(code.columns)}, {keys.pointed("r")} AS _sk, _since, _until
                    FROM {registries[pointer.dimension]} AS r {"WHERE _since <> _until" if many else ""}
                ) AS {d} ON {code.equal(code.of(d), parts)} AND {self._reaches(d, pointer.dimension)}""")
            found = f"WHEN {code.given(parts)} THEN {d}._sk"
            shown[sk] = f"CASE WHEN {erased} THEN {keys.ERASED} {found} ELSE {keys.NONE} END"
        shown |= self._date_keys()
        return f"""
            SELECT {", ".join(f"{sql} AS {quote(name)}" for name, sql in shown.items())}
            FROM {rows} AS f
            {" ".join(joins)}"""

    def dates(self, rows: str) -> str:
        """The date keys that occur in a relation of `rows`."""
        shown = ", ".join(f"{sql} AS {quote(sk)}" for sk, sql in self._date_keys().items())
        return f"SELECT DISTINCT {shown} FROM {rows} AS f"

    def repointed(self, stored: str, sk: str, moves: str, among: str) -> str:
        """The key and the new `sk` of the stored facts that `keys.moves` sends elsewhere."""
        reaches = self._reaches("m", self.table.dimension_keys[sk].dimension)
        return f"""
            SELECT {names(self.table.key, "f")}, m._sk AS {quote(sk)}
            FROM {stored} AS f JOIN {moves} AS m ON m._was = f.{quote(sk)} AND {reaches}
            WHERE {among}"""

    def recent(self, sk: str, moves: str) -> str | None:
        """A test of the date key that all facts pass which `moves` sends elsewhere, if there is one."""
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
        day = since.date() - timedelta(days=1)  # in any time zone
        return f"f.{quote(dated[0])} >= {day.year * 10000 + day.month * 100 + day.day}"

    def _date_keys(self) -> dict[str, str]:
        return {sk: date_key(self.dialect, f"f._day{number}") for number, sk in enumerate(self.table.dates)}

    def _role(self, sk: str) -> tuple[list[str], str]:
        number = list(self.table.dimension_keys).index(sk)
        return [f"f._r{number}_{n}" for n in range(len(self.codes[sk].types))], f"f._r{number}_erased"

    def _reaches(self, row: str, dimension: str) -> str:
        at = self.table.at
        if not self.reader.project.dimension_tables[dimension].track:
            return "TRUE"
        if at is None:
            return f"{row}._until = {self.dialect.literal(END_OF_TIME)}"
        time = to_bounded_instant(self.dialect, f"f.{quote(at.name)}", at.kind)
        return f"{row}._since <= {time} AND {time} < {row}._until"
