"""A shortcut: deriving mart rows in the embedded DuckDB, from the rows that it has just loaded.

PostgreSQL takes a COPY about three times as fast as it inserts the result of the same join. A parameter
`rows` is a select, in the embedded DuckDB, of the source's new rows.
"""

from collections.abc import Mapping

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.marts import keys
from entrepot.marts.dimensions import DimensionRows
from entrepot.marts.facts import FactRows
from entrepot.outputs.periods import START_OF_TIME, NaturalKey, to_instant
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME


def _is_self_contained(mart: DimensionRows | FactRows) -> bool:
    """True if the mart needs nothing but its source's rows.

    Parents and restrictions are in the warehouse, and a rule must be computed by the warehouse's functions.
    """
    return len(mart.plan.tables) == 1 and not mart.plan.rules and not mart.reader.restricted


def can_number(members: DimensionRows) -> bool:
    """True if `number_members` can be used for this dimension."""
    columns = members.reader.project.origins[members.table.origin].columns
    hides_row_ids = "rowid" in map(str.lower, columns)
    return _is_self_contained(members) and not (members.table.flat or members.by_validity or hides_row_ids)


def number_members(members: DimensionRows, rows: str, last_key: int) -> str:
    """Return a subquery of a source's first rows, with new surrogate keys. `rows` must have DuckDB's `rowid`.

    A row that was removed or filtered out leaves a gap. Counting the rows instead would put the whole insert
    on one core, or take a copy of them.
    """
    return f"""(
        SELECT {members.select_list}, p0.inscribed_at AS _from, {LOCAL.null("timestamp")} AS _to,
            'known' AS _member, {last_key} + 1 + p0.rowid AS _sk
        FROM {rows} AS p0 WHERE {members.row_filter})"""


def can_resolve(facts: FactRows, rows: str) -> bool:
    """True if `select_resolved` can be used for these rows."""
    return _is_self_contained(facts) and (
        facts.reader.project.zone.key == "UTC" or _agree_on_days(facts, rows)
    )


def _agree_on_days(facts: FactRows, rows: str) -> bool:
    """True if the embedded DuckDB and the warehouse convert the rows' dates and times in the same way.

    Each engine has its own version of the time zone rules, and the warehouse's is the one that counts.
    """
    engine, at = facts.reader.engine, facts.table.at

    def agrees(local: str, test: str) -> bool:
        return not facts.reader.count(engine.upload("days", local), f"NOT ({test})")

    for time in {quote(path.name) for path in facts.table.dates.values() if path and path.kind != "date"}:
        days = f"SELECT {time}::DATE AS d, min({time}) AS lo, max({time}) AS hi FROM ({rows}) GROUP BY 1"
        if not agrees(days, "CAST(lo AS DATE) = d AND CAST(hi AS DATE) = d"):
            return False
    if at is None or at.kind != "date":
        return True
    days = f"SELECT DISTINCT {quote(at.name)} AS d FROM ({rows})"
    midnights = f"SELECT d, {to_instant(LOCAL, 'd', 'date')} AS t FROM ({days})"
    return agrees(midnights, f"t = {to_instant(facts.dialect, 'd', 'date')}")


def select_resolved(facts: FactRows, rows: str, registries: Mapping[str, str]) -> str:
    """Like `FactRows.select_resolved`, but in the embedded DuckDB."""
    natural_keys = {
        dimension_key.dimension: facts.natural_keys[sk]
        for sk, dimension_key in facts.table.dimension_keys.items()
    }
    copies = {
        name: _download_registry(facts, name, natural_key, registries[name])
        for name, natural_key in natural_keys.items()
    }
    local, relation = _make_local(facts, rows)
    return local.select_resolved(relation, copies, many=True)


def select_date_keys(facts: FactRows, rows: str) -> str:
    """Like `FactRows.select_date_keys`, but in the embedded DuckDB."""
    local, relation = _make_local(facts, rows)
    return local.select_date_keys(relation)


def _make_local(facts: FactRows, rows: str) -> tuple[FactRows, str]:
    local = FactRows(facts.reader, facts.table, LOCAL)
    return local, f"({local.select_from(f'({rows}) AS p0')})"


def _download_registry(facts: FactRows, name: str, natural_key: NaturalKey, registry: str) -> str:
    """Download a dimension's registry, and return a subquery on the copy.

    Most entries cover all time. Their bounds are sent as nulls, which transfer faster than timestamps.
    """
    start, end = map(facts.dialect.literal, (START_OF_TIME, END_OF_TIME))
    copy = facts.reader.engine.download(
        f"keys_{name}",
        f"""SELECT {names(natural_key.columns)}, {keys.build_fact_key("r")} AS _sk,
            nullif(_since, {start}) AS _since, nullif(_until, {end}) AS _until
        FROM {registry} AS r""",
    )
    return f"""(
        SELECT {names(natural_key.columns)}, _sk, 'known' AS _member,
            coalesce(_since, {LOCAL.literal(START_OF_TIME)}) AS _since,
            coalesce(_until, {LOCAL.literal(END_OF_TIME)}) AS _until
        FROM {copy})"""
