"""Finding people in the vault, and rewriting it: the one exception to its being insert-only."""

from dataclasses import dataclass

from entrepot.privacy.search import Probe, Search, hashed, substitute
from entrepot.project import Source
from entrepot.sql import equal, names, quote, text, union
from entrepot.vault.layout import ERASED, TRACKING_COLUMNS, satellites, tracking_table

_SAID = "_state IN ('live', 'overruled')"


@dataclass(frozen=True)
class Held:
    """All that the vault holds of some keys of a source, in local tables."""

    source: Source
    rows: str  # with the columns of all its satellites
    marks: str  # of those rows, numbered by `_row`


def matching(search: Search, source: Source, probe: Probe, where: str = "TRUE") -> str | None:
    """A local table of the `hash_key` of each row that the probe finds, in any version, if there is one."""
    engine = search.engine
    satellite = next(s for s in satellites(source) if set(probe.columns) <= s.columns.keys())
    rows = f"{satellite.table(engine.dialect)} AS s"
    with engine.transaction():
        stated = f"SELECT DISTINCT {names(probe.columns)} FROM {rows} WHERE {where}"
        given = search.at_hand(probe) or engine.download("given", stated)
        hits = search.hits(source, probe, given)
        if not search.size(hits):
            return None
        wanted = engine.upload("hits", f"SELECT {names(probe.columns)} FROM {hits}")
        return search.fetch(
            f"SELECT DISTINCT s.hash_key FROM {rows} JOIN {wanted} AS w ON {equal(probe.columns, 'w', 's')}"
        )


def find(search: Search, source: Source) -> Held | None:
    keys = [found for probe in search.probes(source) if (found := matching(search, source, probe))]
    if search.by_token:
        main = satellites(source)[0].table(search.engine.dialect)
        keys.append(search.fetch(f"SELECT DISTINCT hash_key FROM {main} WHERE {ERASED} IS NOT NULL"))
    if not any(map(search.size, keys)):
        return None
    rows = rows_of(search, source, search.table(" UNION ".join(f"FROM {table}" for table in keys)))
    marks = marked(search, source, rows)
    return Held(source, rows, marks) if marks else None


def marked(search: Search, source: Source, rows: str) -> str | None:
    return search.marks(source, f"(SELECT *, inscribed_at AS _time FROM {rows})", True)


def changes(search: Search, held: Held) -> str:
    """What to select the rows that erasure alters from. A deletion has no values to lose."""
    rekeyed = [f"{substitute(c)} <> {quote(c)}" for c in search.substituted(held.source)]
    return f"(FROM {held.marks} WHERE {' OR '.join(['_gone', f'(_changed AND {_SAID})', *rekeyed])})"


def rows_of(search: Search, source: Source, keys: str) -> str:
    """A local table of the rows of these keys, as if the source had one satellite."""
    engine, every = search.engine, satellites(source)
    with engine.transaction():
        among = f"hash_key IN (SELECT hash_key FROM {engine.upload('keys', f'FROM {keys}')})"
        tables = [
            search.fetch(f"SELECT {names(s.columns)} FROM {s.table(engine.dialect)} WHERE {among}")
            for s in every
        ]
    select = _aligned(source, tables) if tables[1:] else f"FROM {tables[0]}"
    return search.table(f"SELECT *, row_number() OVER () AS _row FROM ({select})")


def _aligned(source: Source, tables: list[str]) -> str:
    """Each satellite has rows only where its own columns change, yet what a row loses depends on them all.
    So work out what they said together at each instant after each load, and keep what is news."""
    every = satellites(source)
    main = every[0]
    key = [*main.identity, *main.key]
    instant = [*key, "inscribed_at", "_sequence"]
    numbers = range(len(every))
    own = [
        f"""ASOF LEFT JOIN (FROM {table} WHERE _state NOT LIKE 'overruled%') AS s{n}
            ON {equal(instant, f"s{n}", "g")} AND s{n}.loaded_at <= g.loaded_at"""
        for n, table in enumerate(tables)
    ]
    rows = [f"CASE WHEN s{n}._state <> 'void' THEN s{n} END AS _own{n}" for n in numbers]
    in_time = f"OVER (PARTITION BY {names(key)}, loaded_at ORDER BY inscribed_at, _sequence)"
    holding = [f"last_value(_own{n} IGNORE NULLS) {in_time} AS _held{n}" for n in numbers]
    origins = (f"{{'at': s{n}.loaded_at, 'load': s{n}._load, 'line': s{n}._line}}" for n in numbers)
    stands = " OR ".join(f"_own{n} NOT NULL" for n in numbers)
    values = {c: f"_held{n}.{quote(c)}" for n, satellite in enumerate(every) for c in satellite.values}
    said = f"row(_state, {names(values)})"
    overruled = " ".join(
        f"JOIN {table} AS s{n} ON {equal([*instant, 'loaded_at', '_state'], f's{n}', 's0')}"
        for n, table in list(enumerate(tables))[1:]
    )
    return f"""
        WITH written AS ({union(f"SELECT {names(instant)}, loaded_at FROM {table}" for table in tables)}),
        grid AS (
            SELECT i.* EXCLUDE (_since), l.loaded_at
            FROM (SELECT {names(instant)}, min(loaded_at) AS _since FROM written GROUP BY ALL) AS i
            JOIN (SELECT DISTINCT {names(key)}, loaded_at FROM written) AS l
            ON {equal(key, "l", "i")} AND l.loaded_at >= i._since
        ),
        own AS (
            SELECT g.*, {", ".join(rows)}, s0.loaded_at = g.loaded_at AS _noted,
                list_max(list_filter([{", ".join(origins)}], lambda o: o.at NOT NULL)) AS _origin
            FROM grid AS g {" ".join(own)}
        ),
        states AS (
            SELECT {names(instant)}, loaded_at, _noted, _origin.load AS _load, _origin.line AS _line,
                CASE WHEN {stands} THEN coalesce(_held0._state, 'deleted') ELSE 'void' END AS _state,
                {", ".join(f"CASE WHEN {stands} THEN {sql} END AS {quote(c)}" for c, sql in values.items())}
            FROM (SELECT *, {", ".join(holding)} FROM own)
        )
        SELECT * EXCLUDE (_noted), {text(source.name)} AS record_source, false AS _first,
            false AS _in_order
        FROM states
        WINDOW loads AS (PARTITION BY {names(instant)} ORDER BY loaded_at)
        QUALIFY _noted OR CASE WHEN lag(_state) OVER loads IS NULL THEN _state <> 'void'
            ELSE {said} IS DISTINCT FROM lag({said}) OVER loads END
        UNION ALL BY NAME
        SELECT s0.*, {", ".join(names(s.values, f"s{n}") for n, s in enumerate(every) if n and s.values)}
        FROM {tables[0]} AS s0 {overruled} WHERE s0._state LIKE 'overruled%'"""


def erase(search: Search, held: Held) -> str | None:
    """In the caller's transaction. If anything changed, gives a table of the hash keys that came or went."""
    source, changed = held.source, changes(search, held)
    keys = search.table(f"SELECT DISTINCT hash_key FROM {changed}")
    if not search.size(keys):
        return None
    substituted = search.substituted(source)
    shown = {c: f"coalesce(m.{substitute(c)}, r.{quote(c)})" for c in substituted}
    shown |= {
        c: f"CASE WHEN list_contains(m._lost, {text(c)}) THEN NULL ELSE r.{quote(c)} END"
        for c in source.value_columns
        if c not in substituted
    }
    shown[ERASED] = f"CASE WHEN m._changed AND r.{_SAID} THEN m._marked ELSE r.{ERASED} END"
    rekeyed = hashed(source, source.key_columns)
    rows = search.table(f"""
        SELECT * REPLACE ({rekeyed} AS hash_key), hash_key AS _was FROM (
            SELECT r.* REPLACE ({", ".join(f"{sql} AS {quote(c)}" for c, sql in shown.items())})
            FROM {held.rows} AS r LEFT JOIN {held.marks} AS m ON m._row = r._row
            WHERE r.hash_key IN (FROM {keys}) AND m._gone IS NOT TRUE
        )""")
    # A noted statement follows the row before it, whose values it repeated.
    fates = f"""(
        SELECT r.hash_key, r.inscribed_at, any_value(n.hash_key) AS _now
        FROM {held.rows} AS r LEFT JOIN {rows} AS n ON n._row = r._row GROUP BY ALL)"""
    tracked = f"""
        SELECT t.* REPLACE (coalesce(f._now, CASE WHEN f.hash_key IS NULL THEN e._now END) AS hash_key)
        FROM {tracking(search, source, keys)} AS t
        ASOF LEFT JOIN {fates} AS f ON f.hash_key = t.hash_key AND f.inscribed_at <= t.inscribed_at
        JOIN (SELECT hash_key, arg_min_null(_now, inscribed_at) AS _now FROM {fates} GROUP BY ALL) AS e
        ON e.hash_key = t.hash_key"""
    replace(search, source, keys, rows, search.table(f"FROM ({tracked}) WHERE hash_key NOT NULL"))
    return search.table(
        f"SELECT hash_key FROM {changed} WHERE _gone "
        f"UNION SELECT unnest([hash_key, _was]) FROM {rows} WHERE hash_key <> _was"
    )


def tracking(search: Search, source: Source, keys: str) -> str:
    engine = search.engine
    table = tracking_table(engine.dialect, source)
    among = f"hash_key IN (SELECT hash_key FROM {engine.upload('keys', f'FROM {keys}')})"
    return search.fetch(f"SELECT {names(TRACKING_COLUMNS)} FROM {table} WHERE {among}")


def replace(search: Search, source: Source, keys: str, rows: str, tracked: str) -> None:
    """Put local rows in the place of all that the satellites and their tracking hold of some keys."""
    engine = search.engine
    gone = engine.upload("keys", f"FROM {keys}")
    tables = {
        s.table(engine.dialect): (
            f"(SELECT * REPLACE (false AS _first, false AS _in_order) FROM {rows})",
            s.columns,
        )
        for s in satellites(source)
    }
    tables[tracking_table(engine.dialect, source)] = (tracked, TRACKING_COLUMNS)
    for table, (kept, columns) in tables.items():
        engine.delete(table, gone, ["hash_key"])
        if search.size(kept):
            new = engine.upload("kept", f"SELECT {names(columns)} FROM {kept}")
            engine.append(table, list(columns), f"SELECT {names(columns)} FROM {new}")
