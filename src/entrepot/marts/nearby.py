"""Facts resolved in the embedded DuckDB, from rows that it has just sent to the vault.

PostgreSQL takes a COPY about three times as fast as it inserts the result of the same join.
"""

from collections.abc import Mapping
from datetime import timedelta

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.marts import keys
from entrepot.marts.facts import Facts
from entrepot.marts.spans import DAWN, LAST, Code, instant
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME


def can_resolve(facts: Facts, rows: str) -> bool:
    """Parents and restrictions are in the warehouse, and a rule must give what its functions do."""
    alone = len(facts.walk.hops) == 1 and not facts.walk.rules and not facts.reader.restricted
    return alone and (facts.reader.project.zone.key == "UTC" or _agree_on_days(facts, rows))


def _agree_on_days(facts: Facts, rows: str) -> bool:
    """Each engine has its own edition of the time zones' rules, and the warehouse's counts."""
    engine, at = facts.reader.engine, facts.table.at

    def holds(local: str, test: str) -> bool:
        return not facts.reader.count(engine.receive("days", local), f"NOT ({test})")

    for time in {quote(path.name) for path in facts.table.dates.values() if path and path.kind != "date"}:
        days = f"SELECT {time}::DATE AS d, min({time}) AS lo, max({time}) AS hi FROM ({rows}) GROUP BY 1"
        if not holds(days, "CAST(lo AS DATE) = d AND CAST(hi AS DATE) = d"):
            return False
    if at is None or at.kind != "date":
        return True
    days = f"SELECT DISTINCT {quote(at.name)} AS d FROM ({rows})"
    midnights = f"SELECT d, {instant(LOCAL, 'd', 'date')} AS t FROM ({days})"
    return holds(midnights, f"t = {instant(facts.dialect, 'd', 'date')}")


def resolved(facts: Facts, rows: str, registries: Mapping[str, str]) -> str:
    """Like `Facts.resolved`, as a select of the embedded DuckDB, for a select there of the source's rows."""
    codes = {pointer.dimension: facts.codes[sk] for sk, pointer in facts.table.pointers.items()}
    copies = {name: _copy(facts, name, code, registries[name]) for name, code in codes.items()}
    local = Facts(facts.reader, facts.table, LOCAL)
    return local.resolved(f"({local.of(f'({rows}) AS p0')})", copies, many=True)


def _copy(facts: Facts, name: str, code: Code, registry: str) -> str:
    """Most rows reach from the dawn to the end of time, and nulls travel faster than times. No fact's time
    lies beyond `LAST`, and a time that does may not fit a datetime."""
    dawn, beyond, end = map(facts.dialect.literal, (DAWN, LAST + timedelta(days=1), END_OF_TIME))
    since, until = (f"least(greatest({column}, {dawn}), {beyond})" for column in ("_since", "_until"))
    copy = facts.reader.engine.fetch(
        f"keys_{name}",
        f"""SELECT {names(code.columns)}, {keys.pointed("r")} AS _sk, nullif({since}, {dawn}) AS _since,
            CASE WHEN _until <> {end} THEN {until} END AS _until
        FROM {registry} AS r""",
    )
    return f"""(
        SELECT {names(code.columns)}, _sk, 'known' AS _member,
            coalesce(_since, {LOCAL.literal(DAWN)}) AS _since,
            coalesce(_until, {LOCAL.literal(END_OF_TIME)}) AS _until
        FROM {copy})"""
