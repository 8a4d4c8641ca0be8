"""SQL that reads the vault: the versions of a source or an entity, as known at any load."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from entrepot.engines import Dialect
from entrepot.ledger.loads import RULES
from entrepot.project import Project, Source
from entrepot.sql import alias_list, anti_join, equal, names, quote, union
from entrepot.vault.layout import ERASED, NOT_OVERRULED, Satellite, satellites
from entrepot.vault.periods import END_OF_TIME, holds_at, merge_into_periods, select_boundaries

ORIGIN = ("_load", "_line")


@dataclass(frozen=True)
class FirstRows:
    """The rows of a source that were loaded after `since`, when each is the only row of its key."""

    source: Source
    since: datetime | None = None

    def condition(self, dialect: Dialect) -> str:
        """Return the SQL condition that picks these rows."""
        return f"loaded_at > {dialect.literal(self.since)}" if self.since else "TRUE"

    def select_counterexample(self, dialect: Dialect) -> str:
        """Return a SELECT that gives a row if any of these rows is not the first of its key."""
        condition = self.condition(dialect)
        later = (
            f"SELECT 1 AS one FROM {satellite.table(dialect)} AS s WHERE NOT _first AND {condition}"
            for satellite in satellites(self.source)
        )
        return f"SELECT one FROM ({union(later)}) AS later LIMIT 1"


@dataclass(frozen=True)
class Timeline:
    """Builds SELECTs of `hash_key`, the key columns, and the requested value columns (by default, all).

    `layout.ERASED` can be requested like a value column.
    """

    dialect: Dialect
    project: Project
    keys: str | None = None  # a relation with a `hash_key` column: read only these keys
    known_at: datetime | None = None  # ignore the loads after this time
    part: str | None = None  # if each {part} has its own timelines, read only this part's
    firsts: FirstRows | None = None  # read only these rows

    def versions(self, name: str, columns: Sequence[str] | None = None, *, origin: bool = False) -> str:
        """Return a SELECT of one row per version, with `inscribed_from` and `inscribed_to`.

        Consecutive versions that agree on the requested columns are merged. With `origin`, each version also
        has the `_load` and `_line` that it came from.
        """
        shape = self.project.shapes[name]
        values = [
            c for c in dict.fromkeys(shape.values if columns is None else columns) if c not in shape.key
        ]
        carried = ORIGIN if origin else ()
        if name in self.project.sources:
            return self._source_versions(shape.sources[0], values, carried)
        return self._entity_versions(name, values, carried)

    def latest(self, name: str, columns: Sequence[str] | None = None) -> str:
        """Return a SELECT of the latest row of each live key."""
        shape = self.project.shapes[name]
        shown = dict.fromkeys(["hash_key", *shape.key, *(shape.values if columns is None else columns)])
        if name in self.project.sources and not satellites(shape.sources[0])[0].by_part:
            return self.live(shape.sources[0], list(shown)[1 + len(shape.key) :])
        return f"SELECT {names(shown)} FROM ({self.versions(name, columns)}) AS v WHERE inscribed_to IS NULL"

    def live(self, source: Source, values: Sequence[str], at: datetime | None = None) -> str:
        """Return a SELECT of the rows that a snapshot at `at` (by default, after all else) would list."""
        needed = _find_satellites_with(source, values)
        states = [self._select_live_rows(s, [c for c in values if c in s.values], at) for s in needed]
        if len(needed) == 1:
            return states[0]
        joins = [f"JOIN ({state}) AS t{i} ON t{i}.hash_key = t0.hash_key" for i, state in enumerate(states)]
        shown = [
            names(["hash_key", *needed[0].key], "t0"),
            *_map_columns_to_satellites(needed, values).values(),
        ]
        return f"SELECT {', '.join(shown)} FROM ({states[0]}) AS t0 {' '.join(joins[1:])}"

    def _select_live_rows(self, satellite: Satellite, values: Sequence[str], at: datetime | None) -> str:
        shown = names(["hash_key", *satellite.key, *values])
        rows = self._from(satellite)
        if at:
            time = self.dialect.literal(at)
            rows += f" AND inscribed_at <= {time} AND (inscribed_at < {time} OR _sequence <= 0)"
        if self.firsts:
            return f"SELECT {shown} {rows}"
        if self.keys:
            return _select_last_if_live(self._exclude_voided(satellite, f"SELECT * {rows}"), shown)
        # Sorting is the main cost, so only keys with out-of-order rows are sorted. A first pass over a few
        # columns finds the earliest time (the floor) at which such a key's last statement can be.
        later = f"{rows} AND NOT _first AND {NOT_OVERRULED}"
        in_order = f"""
            SELECT hash_key AS _key, max(inscribed_at) AS _last {later}
            GROUP BY hash_key HAVING min(CASE WHEN _in_order THEN 1 ELSE 0 END) = 1"""
        floors = f"""
            SELECT hash_key AS _key, max(inscribed_at) AS _floor,
                max(CASE WHEN _state = 'void' THEN 1 END) AS _voided
            {later} AND hash_key IN (SELECT hash_key {later} AND NOT _in_order) GROUP BY hash_key"""
        recent = f"""
            SELECT r.* FROM (SELECT * {rows}) AS r JOIN ({floors}) AS f ON f._key = r.hash_key
            WHERE r.inscribed_at >= f._floor OR f._voided = 1"""
        return f"""
            SELECT {shown} FROM ({_select_only_rows(self.dialect, rows, NOT_OVERRULED)}) AS untouched
            UNION ALL
            SELECT {shown} FROM (SELECT * {rows} AND NOT _first AND _state = 'live') AS r
            JOIN ({in_order}) AS o ON o._key = r.hash_key AND o._last = r.inscribed_at
            UNION ALL
            {_select_last_if_live(self._exclude_voided(satellite, recent), shown)}"""

    def _exclude_voided(self, satellite: Satellite, rows: str) -> str:
        """Return a SELECT of the statements in `rows` that no later void row has cancelled."""
        instant = equal([*satellite.identity, "inscribed_at", "_sequence"], "v", "r")
        return f"""
            SELECT r.* FROM ({rows}) AS r
            LEFT JOIN (SELECT * {self._from(satellite)} AND NOT _first AND NOT _in_order AND _state = 'void')
                AS v ON {instant}
                AND v.loaded_at > r.loaded_at
            WHERE r._state IN ('live', 'deleted') AND v.hash_key IS NULL"""

    def touched(self, name: str, since: datetime | None, columns: Sequence[str] = ()) -> str:
        """Return a SELECT of `hash_key` and the key of each row loaded after `since`, with duplicates.

        With `columns`, only the satellites that hold those columns are read.
        """
        shape = self.project.shapes[name]
        selects = []
        for source in shape.sources:
            key = alias_list(source.key_columns, shape.key)
            recent = "" if since is None else f" AND loaded_at > {self.dialect.literal(since)}"
            for satellite in _find_satellites_with(source, columns) if columns else satellites(source):
                selects.append(f"SELECT hash_key, {key} {self._from(satellite)}{recent}")
        return union(selects)

    def _from(self, satellite: Satellite) -> str:
        """Return the FROM and WHERE clauses for a satellite. Callers may append `AND ...`."""
        clause = f"FROM {satellite.table(self.dialect)} AS s WHERE TRUE"
        if self.known_at:
            clause += f" AND loaded_at <= {self.dialect.literal(self.known_at)}"
        if self.part is not None and satellite.by_part:
            clause += f" AND _part = {self.dialect.literal(self.part)}"
        if self.keys:
            clause += f" AND hash_key IN (SELECT hash_key FROM {self.keys})"
        if self.firsts:
            clause += f" AND {self.firsts.condition(self.dialect)}"
        return clause

    def satellite_versions(
        self, satellite: Satellite, values: Sequence[str], carried: Sequence[str] = ()
    ) -> str:
        """Return a SELECT of one satellite's versions, with a timeline for each value of its `identity`."""
        key = [*satellite.identity, *satellite.key]
        shown = names([*key, *values, *carried])
        rows = f"SELECT * {self._from(satellite)}"
        opened = f"{shown}, inscribed_at AS inscribed_from, {self.dialect.null('timestamp')} AS inscribed_to"
        if self.firsts:
            return f"SELECT {opened} {self._from(satellite)}"
        has_later_rows = f"hash_key IN (SELECT hash_key {self._from(satellite)} AND NOT _first)"
        if self.keys:  # a few keys are cheaper to sort than to look for twice
            simple = []
        elif satellite.values.keys() <= {*values, ERASED}:
            # Each appended row differs from the one before it, so it is a version, and needs no comparing.
            irregular = "NOT _in_order" + (f" OR {ERASED} IS NOT NULL" if ERASED in satellite.values else "")
            keys = f"SELECT hash_key {self._from(satellite)} AND ({irregular}) AND {has_later_rows}"
            simple = _select_appended_versions(self.dialect, satellite, self._from(satellite), keys, shown)
            # The HAVING makes DuckDB expect few keys, so that it reads no rows if it finds none.
            few = f"SELECT hash_key FROM ({keys}) AS k GROUP BY hash_key HAVING count(*) > 0"
            rows = f"SELECT r.* FROM ({rows}) AS r JOIN ({few}) AS k ON k.hash_key = r.hash_key"
        else:
            only_rows = _select_only_rows(self.dialect, self._from(satellite), "TRUE")
            simple = [f"SELECT {opened} FROM ({only_rows}) AS untouched"]
            rows += f" AND {has_later_rows}"
        states = f"""
            SELECT {shown}, inscribed_at, _state = 'live' AS _live
            FROM (
                SELECT {shown}, inscribed_at, _state, row_number() OVER (
                    PARTITION BY {names(key)}, inscribed_at ORDER BY _sequence DESC, loaded_at DESC
                ) AS _from_end
                FROM ({self._exclude_voided(satellite, rows)}) AS unvoided
            ) AS ranked
            WHERE _from_end = 1"""
        return union([*simple, merge_into_periods(states, key, values, carried)])

    def _source_versions(self, source: Source, values: Sequence[str], carried: Sequence[str]) -> str:
        main = satellites(source)[0]
        key = ["hash_key", *main.key]
        if not main.by_part or self.part is not None:
            return self.join_satellites(source, values, carried)
        if "part" in source.key_columns:
            shown = names([*key, *values, *carried, "inscribed_from", "inscribed_to"])
            return f"SELECT {shown} FROM ({self.join_satellites(source, values, carried)}) AS parts"
        # A key is live while any part has it. If several do, the one that changed it last wins.
        states = f"""
            WITH parts AS ({self.join_satellites(source, [*source.value_columns, ERASED], carried)})
            SELECT {names([*key, *values, *carried])}, inscribed_at, _live
            FROM (
                SELECT {", ".join([names(key, "b"), *(f"p.{quote(c)}" for c in [*values, *carried])])},
                    b.inscribed_at, p.hash_key IS NOT NULL AS _live,
                    row_number() OVER (
                        PARTITION BY b.hash_key, b.inscribed_at
                        ORDER BY p.inscribed_from DESC, p._part{self.dialect.binary_collation} DESC
                    ) AS _rank
                FROM ({select_boundaries(["parts"], key)}) AS b
                LEFT JOIN parts AS p ON p.hash_key = b.hash_key
                    AND {holds_at(self.dialect, "p", "b.inscribed_at")}
            ) AS ranked
            WHERE _rank = 1"""
        return merge_into_periods(states, key, values, carried)

    def join_satellites(self, source: Source, values: Sequence[str], carried: Sequence[str] = ()) -> str:
        """Return a SELECT of a source's versions, with `_part` if each part has its own timeline."""
        needed = _find_satellites_with(source, values)
        read = [needed[0], *(replace(s, key={}) for s in needed[1:])]  # one copy of the key is enough
        selects = [self.satellite_versions(s, [c for c in values if c in s.values], carried) for s in read]
        if len(needed) == 1:
            return selects[0]
        # All satellites agree on when a key was live, so its versions are where their periods overlap.
        layers, end = [f"t{n}" for n in range(len(needed))], self.dialect.literal(END_OF_TIME)
        starts = [f"{t}.inscribed_from" for t in layers]
        ends = [f"coalesce({t}.inscribed_to, {end})" for t in layers]
        start = f"greatest({', '.join(starts)})"
        last = ", ".join(f"{t}.inscribed_to" for t in layers)  # `least` passes over nulls
        shown = [
            names([*needed[0].identity, *needed[0].key], "t0"),
            *_map_columns_to_satellites(needed, values).values(),
            *_select_from_changed_layer(layers, carried, start),
            f"{start} AS inscribed_from, least({last}) AS inscribed_to",
        ]
        joins = [
            f"JOIN ({selects[n]}) AS t{n} ON {equal(needed[0].identity, f't{n}', 't0')}"
            + "".join(f" AND {starts[n]} < {ends[m]} AND {starts[m]} < {ends[n]}" for m in range(n))
            for n in range(1, len(needed))
        ]
        return f"SELECT {', '.join(shown)} FROM ({selects[0]}) AS t0 {' '.join(joins)}"

    def _entity_versions(self, entity: str, values: Sequence[str], carried: Sequence[str]) -> str:
        """Return a SELECT of an entity's versions.

        A value comes from the first source, by precedence, that has the key and has ever given it one. So a
        value that the trusted source clears stays cleared, while one that it never knew comes from the next
        source.
        """
        shape = self.project.shapes[entity]
        selects, alias = [], {}
        for number, source in enumerate(shape.sources):
            own = [c for c in values if c == ERASED or c in source.value_columns]
            key = alias_list(source.key_columns, shape.key)
            rest = names([*own, *carried, "inscribed_from", "inscribed_to"])
            for column in own:
                if column != ERASED and source.name in self.project.precedence(entity, column)[:-1]:
                    so_far = "OVER (PARTITION BY hash_key ORDER BY inscribed_from)"
                    rest += f", count({quote(column)}) {so_far} > 0 AS {_had_value(column)}"
            selects.append(
                f"SELECT hash_key, {key}, {rest} FROM ({self._source_versions(source, own, carried)}) AS v"
            )
            alias[source.name] = f"t{number}"
        chosen = {}
        for column in values:
            if column == ERASED:
                chosen[column] = (
                    f"coalesce({', '.join(f'{t}.{quote(column)}' for t in alias.values())}, NULL)"
                )
                continue
            *trusted, last = (alias[name] for name in self.project.precedence(entity, column))
            cases = (
                f"WHEN {t}.{quote(column)} IS NOT NULL OR ({t}.{_had_value(column)} "
                f"AND {self._keeps_cleared_values()}) "
                f"THEN {t}.{quote(column)}"
                for t in trusted
            )
            otherwise = f"{last}.{quote(column)}"
            chosen[column] = (
                f"CASE {' '.join(cases)} ELSE {otherwise} END" if trusted else f"coalesce({otherwise}, NULL)"
            )
        return self.overlay(selects, ["hash_key"], shape.key, chosen, carried)

    def _keeps_cleared_values(self) -> str:
        """Return SQL that is false as known under format 2, which let a cleared value fall back."""
        if self.known_at is None:
            return "TRUE"
        loads, known_at = self.dialect.table("audit", "loads"), self.dialect.literal(self.known_at)
        return f"(SELECT count(*) FROM {loads} WHERE rules >= {RULES} AND loaded_at <= {known_at}) > 0"

    def overlay(
        self,
        selects: Sequence[str],
        identity: Sequence[str],
        key: Sequence[str],
        chosen: dict[str, str],
        carried: Sequence[str] = (),
    ) -> str:
        """Return a SELECT that combines several timelines of the same keys into one.

        `chosen` gives each value column as an expression on the timelines, which are aliased t0, t1...
        """
        layers = [f"t{number}" for number in range(len(selects))]
        shown = [names([*identity, *key], "b"), *(f"{sql} AS {quote(c)}" for c, sql in chosen.items())]
        shown += _select_from_changed_layer(layers, carried, "b.inscribed_at")
        joins = "\n".join(
            f"LEFT JOIN {t} ON {equal(identity, t, 'b')} AND {holds_at(self.dialect, t, 'b.inscribed_at')}"
            for t in layers
        )
        states = f"""
            WITH {", ".join(f"{t} AS ({select})" for t, select in zip(layers, selects, strict=True))}
            SELECT {", ".join(shown)}, b.inscribed_at,
                ({" OR ".join(f"{t}.hash_key IS NOT NULL" for t in layers)}) AS _live
            FROM ({select_boundaries(layers, [*identity, *key])}) AS b
            {joins}"""
        return merge_into_periods(states, [*identity, *key], list(chosen), carried)


def select_effective_rows(rows: str, key: Sequence[str], columns: Sequence[str]) -> str:
    """Return a SELECT of the last satellite row written at each instant, unless that row is void."""
    shown = names(dict.fromkeys([*key, *columns, "inscribed_at", "_sequence", "_state"]))
    return f"""
        SELECT {shown}
        FROM (
            SELECT {shown}, row_number() OVER (
                PARTITION BY {names(key)}, inscribed_at, _sequence ORDER BY loaded_at DESC
            ) AS _age
            FROM {rows}
            WHERE {NOT_OVERRULED}
        ) AS written
        WHERE _age = 1 AND _state <> 'void'"""


def _select_appended_versions(
    dialect: Dialect, satellite: Satellite, rows: str, irregular: str, shown: str
) -> list[str]:
    """Return SELECTs of a version for each live row, which lasts until its key's next row.

    They leave out the `irregular` keys. Most rows are the first of their key, and those are not sorted.
    """
    first = anti_join(f"(SELECT * {rows} AND _first)", f"({irregular})", is_null=dialect.unmatched_sql)
    later = anti_join(f"(SELECT * {rows} AND NOT _first)", f"({irregular})", is_null=dialect.unmatched_sql)
    identity = satellite.identity
    second = f"""
        SELECT {alias_list(identity, (f"_of {c}" for c in identity))}, min(inscribed_at) AS inscribed_to
        {rows} AND NOT _first GROUP BY {names(identity)}"""
    same = " AND ".join(f"{quote(c)} = {quote(f'_of {c}')}" for c in identity)
    window = f"OVER (PARTITION BY {names([*identity, *satellite.key])} ORDER BY inscribed_at)"
    periods = f"SELECT *, lead(inscribed_at) {window} AS inscribed_to FROM ({later}) AS l"
    select = f"SELECT {shown}, inscribed_at AS inscribed_from, inscribed_to"
    return [
        f"{select} FROM ({first}) AS f LEFT JOIN ({second}) AS s ON {same}",
        f"{select} FROM ({periods}) AS p WHERE _state = 'live'",
    ]


def _select_from_changed_layer(layers: Sequence[str], columns: Sequence[str], at: str) -> Iterator[str]:
    """Yield SQL for each column, as it is in the first timeline whose period starts at `at`."""
    for column in columns:
        cases = " ".join(f"WHEN {t}.inscribed_from = {at} THEN {t}.{column}" for t in layers)
        yield f"CASE {cases} END AS {column}"


def _select_last_if_live(statements: str, shown: str) -> str:
    """Return a SELECT of each key's last statement, unless that is a deletion."""
    return f"""
        SELECT {shown}
        FROM (
            SELECT {shown}, _state, row_number() OVER (
                PARTITION BY hash_key ORDER BY inscribed_at DESC, _sequence DESC, loaded_at DESC
            ) AS _from_end
            FROM ({statements}) AS statements
        ) AS ranked
        WHERE _from_end = 1 AND _state = 'live'"""


def _select_only_rows(dialect: Dialect, rows: str, condition: str) -> str:
    """Return a SELECT of the first rows of the keys that have no later row that meets `condition`."""
    return anti_join(
        f"(SELECT * {rows} AND _first)",
        f"(SELECT hash_key {rows} AND NOT _first AND {condition})",
        is_null=dialect.unmatched_sql,
    )


def _map_columns_to_satellites(needed: Sequence[Satellite], values: Sequence[str]) -> dict[str, str]:
    return {c: next(f"t{i}.{quote(c)}" for i, s in enumerate(needed) if c in s.values) for c in values}


def _find_satellites_with(source: Source, columns: Sequence[str]) -> list[Satellite]:
    """Return the satellites that hold any of `columns`, or the main one if none does.

    Every satellite records when its key was live, so the others need not be read.
    """
    every = satellites(source)
    return [s for s in every if s.values.keys() & set(columns)] or every[:1]


def _had_value(column: str) -> str:
    return quote(f"_had {column}")
