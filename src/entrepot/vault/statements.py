"""SQL that finds which load made which statement.

Satellites store only changes, so this takes three tables: the satellite, the tracking table and
`audit.loads`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from entrepot.engines import Dialect
from entrepot.ledger import Load
from entrepot.ledger.loads import RULES
from entrepot.project import Source
from entrepot.sql import anti_join, equal, names, quote, union
from entrepot.vault.layout import IMPLIED_LINE, Satellite, satellites, tracking_table

INSTANT = ("hash_key", "inscribed_at", "_sequence")


@dataclass(frozen=True)
class Statements:
    """Builds SQL on one source's statements, or on one part's if each part has its own timeline."""

    dialect: Dialect
    source: Source
    part: str

    @property
    def main(self) -> Satellite:
        """The source's main satellite."""
        return satellites(self.source)[0]

    @property
    def tracking(self) -> str:
        """The source's tracking table."""
        return tracking_table(self.dialect, self.source)

    @property
    def loads(self) -> str:
        """A subquery of the loads of this source or part, active or not."""
        of_part = f" AND part = {self.dialect.literal(self.part)}" if self.main.by_part else ""
        source = self.dialect.literal(self.source.name)
        return f"(SELECT * FROM {self.dialect.table('audit', 'loads')} WHERE source = {source}{of_part})"

    def rows(self, satellite: Satellite, keys: str | None = None) -> str:
        """Return a subquery of a satellite's rows in this part, limited to `keys` if given."""
        conditions = ["TRUE"]
        if satellite.by_part:
            conditions.append(f"_part = {self.dialect.literal(self.part)}")
        if keys:
            conditions.append(f"hash_key IN (SELECT hash_key FROM {keys})")
        return f"(SELECT * FROM {satellite.table(self.dialect)} WHERE {' AND '.join(conditions)})"

    def select_recorded(self, where: str, *, implied: bool = False) -> str:
        """Return a SELECT of the instant, `_load` and `_line` of the matching recorded statements.

        With `implied`, it includes the deletions that lists have implied.
        """
        explicit = "" if implied else f"AND _line IS DISTINCT FROM {IMPLIED_LINE}"
        return f"""
            SELECT {names(INSTANT)}, _load, _line FROM {self.rows(self.main)} AS s
            WHERE _state <> 'void' {explicit} AND {where}
            UNION ALL
            SELECT {names(INSTANT)}, _load, _line FROM {self.tracking} WHERE _stated AND {where}"""

    def select_keys(self, load: int) -> str:
        """Return a SELECT of the keys that a load has recorded."""
        return f"SELECT DISTINCT hash_key FROM ({self.select_recorded(f'_load = {load}')}) AS noted"

    def select_dropped_keys(self, load: int, kept: str) -> str:
        """Return a SELECT of the keys that a load has recorded, and that its new version, `kept`, lacks."""
        return anti_join(f"({self.select_keys(load)})", kept)

    def select_known_keys(self, keys: str) -> str:
        """Return a SELECT of those `keys` that have a recorded statement."""
        recorded = self.select_recorded(f"hash_key IN (SELECT hash_key FROM {keys})")
        return f"SELECT DISTINCT hash_key FROM ({recorded}) AS noted"

    def select_snapshots(self, where: str) -> str:
        """Return a SELECT of the active covering snapshots that match `where`, latest first.

        The columns are the load, its time, and whether it skipped no key. In `where`, the load is `l`.
        """
        return f"""
            SELECT l."load", l.covers, t._load IS NULL
            FROM {self.loads} AS l
            LEFT JOIN (SELECT DISTINCT _load FROM {self.tracking} WHERE NOT _stated) AS t
                ON t._load = l."load"
            WHERE l.stands AND l.covers IS NOT NULL AND {where}
            ORDER BY l.covers DESC"""

    def select_covered(self, keys: str, snapshots: Sequence[int]) -> str:
        """Return a SELECT like `select_recorded` of what these covering snapshots state about `keys`."""
        return f"""
            SELECT k.hash_key, l.covers AS inscribed_at, 0 AS _sequence, l."load" AS _load,
                {self.dialect.null("integer")} AS _line
            FROM (SELECT DISTINCT hash_key FROM {keys}) AS k CROSS JOIN {self.loads} AS l
            WHERE l."load" IN ({", ".join(map(str, snapshots))})
            AND NOT EXISTS (
                SELECT 1 FROM {self.tracking} AS t
                WHERE NOT t._stated AND t._load = l."load" AND t.hash_key = k.hash_key
            )"""

    def list_rank_columns(self, writing: Load) -> list[str]:
        """Return the columns of `audit.loads` that rank two statements of one key and instant.

        The greater wins. Files go by their delivery time. Reads and change logs are received in order, so
        they go by their batch.
        """
        by_time = self.source.files and not self.source.is_log and writing.rules >= RULES
        return ["precedence", "batch"] if by_time else ["batch"]

    def outranks(self, first: str, second: str, writing: Load) -> str:
        """Return SQL that is true if the load with the alias `first` wins over `second`."""
        return _is_greater([(f"{first}.{c}", f"{second}.{c}") for c in self.list_rank_columns(writing)])

    def select_winners(
        self, keys: str, snapshots: Sequence[int], writing: Load, implied: str | None = None
    ) -> str:
        """Return a SELECT of the winning statement at each instant of `keys`.

        `_outranks` is true if it also wins over the load that is being written. A covering snapshot states
        every key without recording them all, so the caller passes the load numbers of those that can matter.
        `implied` has the deletions that lists imply.
        """
        rank = self.list_rank_columns(writing)
        outranks = (
            _is_greater([(f"l.{c}", self.dialect.literal(getattr(writing, c))) for c in rank])
            if writing.batch
            else "FALSE"
        )
        stated = [self.select_recorded(f"hash_key IN (SELECT hash_key FROM {keys})")]
        if implied:
            stated.append(f"SELECT {names(INSTANT)}, _load, {IMPLIED_LINE} FROM {implied}")
        if snapshots:
            stated.append(self.select_covered(keys, snapshots))
        return f"""
            SELECT {names(INSTANT)}, _load, _line, _outranks, _known_at
            FROM (
                SELECT s.*, {outranks} AS _outranks,
                    CASE WHEN s._line IS DISTINCT FROM {IMPLIED_LINE} THEN l.loaded_at END AS _known_at,
                    row_number() OVER (
                        PARTITION BY {names(INSTANT, "s")}
                        ORDER BY {", ".join(f"l.{c} DESC" for c in rank)}, s._line NULLS LAST
                    ) AS _rank
                FROM ({union(stated)}) AS s JOIN {self.loads} AS l ON l."load" = s._load
                WHERE l.stands
            ) AS ranked
            WHERE _rank = 1"""

    def select_original_values(self, satellite: Satellite, wanted: str) -> str:
        """Return a SELECT of the state and values that each `_load` in `wanted` stated at its instant.

        They are what the satellite gave for that instant just after that load. If the statement was overruled
        on arrival, they are in its 'overruled' row instead. Deletions give no row.
        """
        values = "".join(f", {quote(column)}" for column in satellite.values)
        return f"""
            WITH seen AS (
                SELECT {names(INSTANT, "w")}, w._load, s.inscribed_at AS _row_at,
                    s._sequence AS _row_sequence,
                    s._state{"".join(f", s.{quote(column)}" for column in satellite.values)},
                    row_number() OVER (
                        PARTITION BY {names(INSTANT, "w")}, w._load, s.inscribed_at, s._sequence
                        ORDER BY s.loaded_at DESC, CASE WHEN s._state LIKE 'overruled%' THEN 0 ELSE 1 END
                    ) AS _age
                FROM {wanted} AS w
                JOIN {self.rows(satellite)} AS s ON s.hash_key = w.hash_key
                WHERE s.loaded_at <= w._known_at AND CASE
                    WHEN s._state LIKE 'overruled%' THEN s._load = w._load AND {equal(INSTANT[1:], "s", "w")}
                    WHEN s.inscribed_at = w.inscribed_at THEN s._sequence <= w._sequence
                    ELSE s.inscribed_at < w.inscribed_at
                END
            ),
            ranked AS (
                SELECT *, row_number() OVER (
                    PARTITION BY {names(INSTANT)}, _load ORDER BY _row_at DESC, _row_sequence DESC
                ) AS _from_end
                FROM seen WHERE _age = 1 AND _state <> 'void'
            )
            SELECT {names(INSTANT)}, _load, 'live' AS _state{values}
            FROM ranked WHERE _from_end = 1 AND _state IN ('live', 'overruled')"""


def _is_greater(pairs: Sequence[tuple[str, str]]) -> str:
    """Return SQL that compares two tuples of values, which are never null."""
    (left, right), *rest = pairs
    return (
        f"({left} > {right} OR ({left} = {right} AND {_is_greater(rest)}))" if rest else f"{left} > {right}"
    )
