"""Finds people in the vault, and rewrites their rows: the one exception to the vault being insert-only."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from entrepot.privacy.search import Probe, Search, hash_sql, stand_in_name
from entrepot.project import Source
from entrepot.sql import equal, names, quote, text, union
from entrepot.vault.layout import ERASED, TRACKING_COLUMNS, Satellite, satellites, tracking_table
from entrepot.vault.timeline import Timeline

_HAS_VALUES = "_state IN ('live', 'overruled')"


@dataclass(frozen=True)
class VaultMatches:
    """All the vault's rows for the keys of one source that concern the sought people, in local tables."""

    source: Source
    rows: str  # the result of `download_rows`
    matches: str  # those that concern them, with the columns of `Losses.matches`; `_row` joins the two
    versions: str  # likewise, those of `download_versions` that concern them

    @property
    def gone(self) -> str:
        """A subquery of the matches that are the people themselves."""
        return f"(FROM {self.matches} WHERE _gone)"


def find_keys(search: Search, source: Source, since: datetime | None = None) -> str | None:
    """Return a local table of each `hash_key` that a probe finds in any row, or None if there is none.

    With `since`, it looks only at the keys that have got a row after that load.
    """
    dialect, project = search.engine.dialect, search.project
    where = "TRUE"
    if since:
        touched = Timeline(dialect, project).touched(source.name, since)
        where = f"s.hash_key IN (SELECT hash_key FROM ({touched}) AS touched)"
    found = [
        _find_hash_keys(search, source, probe, where)
        for probe in search.list_probes(source)
        if probe.flag != "_ever"
        or project.is_held_from_outside(source.hub)  # or else the others find the key
    ]
    if (
        search.includes_erased
    ):  # rows that were emptied may have more to lose, such as a newly declared column
        marked = f"FROM {satellites(source)[0].table(dialect)} AS s WHERE {ERASED} IS NOT NULL AND {where}"
        found.append(search.download(f"SELECT DISTINCT hash_key {marked}"))
    selects = [f"FROM {table}" for table in found if table and search.count_rows(table)]
    return search.temp_table(" UNION ".join(selects)) if selects else None


def _find_hash_keys(search: Search, source: Source, probe: Probe, where: str) -> str | None:
    engine = search.engine
    rows = f"{_get_satellite(source, probe.columns).table(engine.dialect)} AS s"
    with engine.transaction():
        distinct = f"SELECT DISTINCT {names(probe.columns)} FROM {rows} WHERE {where}"
        candidates = search.select_plain_keys(probe) or engine.download("given", distinct)
        hits = search.find_sought_values(source, probe, candidates)
        if not search.count_rows(hits):
            return None
        wanted = engine.upload("hits", f"FROM {hits}")
        return search.download(f"""
            SELECT DISTINCT s.hash_key FROM {rows} JOIN {wanted} AS w ON {equal(probe.columns, "w", "s")}
            WHERE {where}""")


def download_keys(search: Search, source: Source, columns: Sequence[str], wanted: str, *, index: bool) -> str:
    """Return a local table of the keys that have had, in `columns`, a row of the local relation `wanted`.

    With `index`, later lookups are prepared for, which only a writer may do.
    """
    engine, satellite = search.engine, _get_satellite(source, columns)
    with engine.transaction():
        if index:
            engine.ensure_index(satellite.table(engine.dialect), {c: satellite.columns[c] for c in columns})
        return search.download(f"""
            SELECT DISTINCT {names(source.key_columns, "s")} FROM {satellite.table(engine.dialect)} AS s
            JOIN {engine.upload("hits", f"FROM {wanted}")} AS w ON {equal(columns, "w", "s")}""")


def download_versions(
    search: Search,
    source: Source,
    keys: str,
    columns: Sequence[str] | None = None,
    known_at: datetime | None = None,
) -> str:
    """Return a local table of the versions of these hash keys, with their origin, numbered by `_row`."""
    engine, values = search.engine, [*(source.value_columns if columns is None else columns), ERASED]
    with engine.transaction():
        timeline = Timeline(engine.dialect, search.project, engine.upload("keys", f"FROM {keys}"), known_at)
        versions = engine.download("versions", timeline.versions(source.name, values, origin=True))
        return search.temp_table(f"SELECT *, row_number() OVER () AS _row FROM {versions}")


def find_own_values(
    search: Search, source: Source, columns: Sequence[str], rows: str, gone: str | None
) -> str:
    """Return a local table of the values in `rows` that no key but those in `gone` has had together.

    Both are local relations. `gone` has a `hash_key`. The columns must be in one satellite.
    """
    engine = search.engine
    with engine.transaction():
        values = engine.upload("theirs", f"SELECT DISTINCT {names(columns)} FROM {rows}")
        is_other = "TRUE"
        if gone:
            keys = engine.upload("keys", f"SELECT DISTINCT hash_key FROM {gone}")
            is_other = f"NOT EXISTS (SELECT 1 FROM {keys} AS o WHERE o.hash_key = s.hash_key)"
        return search.download(f"""
            SELECT {names(columns, "t")} FROM {values} AS t WHERE NOT EXISTS (
                SELECT 1 FROM {_get_satellite(source, columns).table(engine.dialect)} AS s
                WHERE {equal(columns, "s", "t")} AND {is_other})""")


def _get_satellite(source: Source, columns: Sequence[str]) -> Satellite:
    return next(satellite for satellite in satellites(source) if set(columns) <= satellite.columns.keys())


def select_changed_rows(search: Search, vault: VaultMatches) -> str:
    """Return a subquery of the rows that erasure removes or changes.

    A deletion row has no values to lose, so it counts only if it is removed or its key gets a stand-in.
    """
    rekeyed = [f"{stand_in_name(c)} <> {quote(c)}" for c in search.list_stand_in_columns(vault.source)]
    return f"(FROM {vault.matches} WHERE {' OR '.join(['_gone', f'(_changed AND {_HAS_VALUES})', *rekeyed])})"


def download_rows(search: Search, source: Source, keys: str) -> str:
    """Return a local table of all rows of these keys, numbered by `_row`, as if there were one satellite."""
    engine, all_satellites = search.engine, satellites(source)
    with engine.transaction():
        where = f"hash_key IN (SELECT hash_key FROM {engine.upload('keys', f'FROM {keys}')})"
        tables = [
            search.download(f"SELECT {names(s.columns)} FROM {s.table(engine.dialect)} WHERE {where}")
            for s in all_satellites
        ]
    select = _merge_satellites(source, tables) if tables[1:] else f"FROM {tables[0]}"
    return search.temp_table(f"SELECT *, row_number() OVER () AS _row FROM ({select})")


def _merge_satellites(source: Source, tables: list[str]) -> str:
    """Return a SELECT that merges the rows of a source's satellites, given as local `tables`.

    Each satellite has a row only where its own columns change, but what a row loses depends on the columns of
    them all. So the query works out their combined values at each instant, as known after each load:

    - `grid` pairs each instant of a key with each load of that key, from the one that first wrote it.
    - `own` adds each satellite's row at that instant, if it had one after that load.
    - `states` carries each satellite's values forward from its last row.

    It keeps the rows that the main satellite had, and those that differ from the load before. Overruled rows
    take no part in this, and are joined as they are.
    """
    all_satellites = satellites(source)
    main = all_satellites[0]
    key = [*main.identity, *main.key]
    instant = [*key, "inscribed_at", "_sequence"]
    numbers = range(len(all_satellites))
    joins = [
        f"""ASOF LEFT JOIN (FROM {table} WHERE _state NOT LIKE 'overruled%') AS s{n}
            ON {equal(instant, f"s{n}", "g")} AND s{n}.loaded_at <= g.loaded_at"""
        for n, table in enumerate(tables)
    ]
    rows = [f"CASE WHEN s{n}._state <> 'void' THEN s{n} END AS _own{n}" for n in numbers]
    in_time = f"OVER (PARTITION BY {names(key)}, loaded_at ORDER BY inscribed_at, _sequence)"
    carried = [f"last_value(_own{n} IGNORE NULLS) {in_time} AS _held{n}" for n in numbers]
    origins = (f"{{'at': s{n}.loaded_at, 'load': s{n}._load, 'line': s{n}._line}}" for n in numbers)
    any_row = " OR ".join(f"_own{n} NOT NULL" for n in numbers)
    values = {
        c: f"_held{n}.{quote(c)}" for n, satellite in enumerate(all_satellites) for c in satellite.values
    }
    content = f"row(_state, {names(values)})"
    overruled = " ".join(
        f"JOIN {table} AS s{n} ON {equal([*instant, 'loaded_at', '_state'], f's{n}', 's0')}"
        for n, table in list(enumerate(tables))[1:]
    )
    other_values = ", ".join(names(s.values, f"s{n}") for n, s in enumerate(all_satellites) if n and s.values)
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
            FROM grid AS g {" ".join(joins)}
        ),
        states AS (
            SELECT {names(instant)}, loaded_at, _noted, _origin.load AS _load, _origin.line AS _line,
                CASE WHEN {any_row} THEN coalesce(_held0._state, 'deleted') ELSE 'void' END AS _state,
                {", ".join(f"CASE WHEN {any_row} THEN {sql} END AS {quote(c)}" for c, sql in values.items())}
            FROM (SELECT *, {", ".join(carried)} FROM own)
        )
        SELECT * EXCLUDE (_noted), {text(source.name)} AS record_source, false AS _first,
            false AS _in_order
        FROM states
        WINDOW loads AS (PARTITION BY {names(instant)} ORDER BY loaded_at)
        QUALIFY _noted OR CASE WHEN lag(_state) OVER loads IS NULL THEN _state <> 'void'
            ELSE {content} IS DISTINCT FROM lag({content}) OVER loads END
        UNION ALL BY NAME
        SELECT s0.*, {other_values}
        FROM {tables[0]} AS s0 {overruled} WHERE s0._state LIKE 'overruled%'"""


def erase_rows(search: Search, vault: VaultMatches) -> str | None:
    """Remove or empty the matched rows in the vault, in the caller's transaction.

    Return a local table of the hash keys that were removed or added, or None if nothing changed.
    """
    source, changed = vault.source, select_changed_rows(search, vault)
    stand_in_columns = search.list_stand_in_columns(source)
    new_key = (
        f"{stand_in_name(c) if c in stand_in_columns else quote(c)} AS {quote(c)}" for c in source.key_columns
    )
    keys = search.temp_table(f"""
        SELECT DISTINCT hash_key FROM {vault.rows} WHERE hash_key IN (
            SELECT unnest([hash_key, {hash_sql(source, source.key_columns)}])
            FROM (SELECT hash_key, {", ".join(new_key)} FROM {changed}))""")
    if not search.count_rows(keys):
        return None
    new_values = {c: f"coalesce(m.{stand_in_name(c)}, r.{quote(c)})" for c in stand_in_columns}
    new_values |= {
        c: f"CASE WHEN list_contains(m._lost, {text(c)}) THEN NULL ELSE r.{quote(c)} END"
        for c in source.value_columns
        if c not in stand_in_columns
    }
    new_values[ERASED] = f"CASE WHEN m._changed AND r.{_HAS_VALUES} THEN m._marked ELSE r.{ERASED} END"
    rekeyed = hash_sql(source, source.key_columns)
    rows = search.temp_table(f"""
        SELECT * REPLACE ({rekeyed} AS hash_key), hash_key AS _was FROM (
            SELECT r.* REPLACE ({", ".join(f"{sql} AS {quote(c)}" for c, sql in new_values.items())})
            FROM {vault.rows} AS r LEFT JOIN {vault.matches} AS m ON m._row = r._row
            WHERE r.hash_key IN (FROM {keys}) AND m._gone IS NOT TRUE
        )""")
    # A tracked statement repeated the values of the row before it, so it gets that row's new key, or is
    # removed with it. If no row comes before it, the key's first row decides.
    new_keys = f"""(
        SELECT r.hash_key, r.inscribed_at, any_value(n.hash_key) AS _now
        FROM {vault.rows} AS r LEFT JOIN {rows} AS n ON n._row = r._row GROUP BY ALL)"""
    tracked = f"""
        SELECT t.* REPLACE (coalesce(f._now, CASE WHEN f.hash_key IS NULL THEN e._now END) AS hash_key)
        FROM {download_tracking(search, source, keys)} AS t
        ASOF LEFT JOIN {new_keys} AS f ON f.hash_key = t.hash_key AND f.inscribed_at <= t.inscribed_at
        JOIN (SELECT hash_key, arg_min_null(_now, inscribed_at) AS _now FROM {new_keys} GROUP BY ALL) AS e
        ON e.hash_key = t.hash_key"""
    # If someone is erased a second time, their rows join the stand-in's. The snapshot that brought the real
    # key back also deleted the stand-in, and that deletion gives way.
    merged = f"""(
        FROM {rows} QUALIFY row_number() OVER (
            PARTITION BY {names(satellites(source)[0].identity)}, inscribed_at, _sequence, loaded_at,
                _state LIKE 'overruled%'
            ORDER BY {_HAS_VALUES} DESC, _state DESC, _was
        ) = 1 OR count(DISTINCT _was) OVER (PARTITION BY hash_key) = 1)"""
    replace_rows(search, source, keys, merged, search.temp_table(f"FROM ({tracked}) WHERE hash_key NOT NULL"))
    return search.temp_table(
        f"SELECT hash_key FROM {changed} WHERE _gone "
        f"UNION SELECT unnest([hash_key, _was]) FROM {rows} WHERE hash_key <> _was"
    )


def download_tracking(search: Search, source: Source, keys: str) -> str:
    """Return a local table of the tracking table's rows for these keys."""
    engine = search.engine
    table = tracking_table(engine.dialect, source)
    where = f"hash_key IN (SELECT hash_key FROM {engine.upload('keys', f'FROM {keys}')})"
    return search.download(f"SELECT {names(TRACKING_COLUMNS)} FROM {table} WHERE {where}")


def replace_rows(search: Search, source: Source, keys: str, rows: str, tracked: str) -> None:
    """Replace all rows of `keys` with `rows` in the satellites, and with `tracked` in the tracking table.

    All three are local tables.
    """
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
        if search.count_rows(kept):
            new = engine.upload("kept", f"SELECT {names(columns)} FROM {kept}")
            engine.append(table, list(columns), f"SELECT {names(columns)} FROM {new}")
