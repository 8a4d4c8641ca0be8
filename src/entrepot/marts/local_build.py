"""Marts' rows derived in the embedded DuckDB, from rows that it has just sent to the vault.

PostgreSQL takes a COPY about three times as fast as it inserts the result of the same join.
"""

from collections.abc import Mapping

from entrepot.engines.duckdb import DIALECT as LOCAL
from entrepot.marts import keys
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts
from entrepot.outputs.spans import START_OF_TIME, NaturalKey, to_instant
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME


def _stands_alone(mart: Members | Facts) -> bool:
    """Parents and restrictions are in the warehouse, and a rule must give what its functions do."""
    return len(mart.walk.tables) == 1 and not mart.walk.rules and not mart.reader.restricted


def can_number(members: Members) -> bool:
    return _stands_alone(members) and not (members.table.flat or members.by_validity)


def numbered(members: Members, rows: str, last: int) -> str:
    """A table of the embedded DuckDB: `Members.rows` with new keys, for a select of a source's first rows."""
    members.reader.engine.local.execute(f"""
        CREATE OR REPLACE TEMP TABLE first_members AS
        SELECT {members.shown}, p0.inscribed_at AS _from, {LOCAL.null("timestamp")} AS _to,
            'known' AS _member, {last} + row_number() OVER () AS _sk
        FROM ({rows}) AS p0 WHERE {members.admitted}""")
    return "first_members"


def can_resolve(facts: Facts, rows: str) -> bool:
    return _stands_alone(facts) and (facts.reader.project.zone.key == "UTC" or _agree_on_days(facts, rows))


def _agree_on_days(facts: Facts, rows: str) -> bool:
    """Each engine has its own edition of the time zones' rules, and the warehouse's counts."""
    engine, at = facts.reader.engine, facts.table.at

    def holds(local: str, test: str) -> bool:
        return not facts.reader.count(engine.upload("days", local), f"NOT ({test})")

    for time in {quote(path.name) for path in facts.table.dates.values() if path and path.kind != "date"}:
        days = f"SELECT {time}::DATE AS d, min({time}) AS lo, max({time}) AS hi FROM ({rows}) GROUP BY 1"
        if not holds(days, "CAST(lo AS DATE) = d AND CAST(hi AS DATE) = d"):
            return False
    if at is None or at.kind != "date":
        return True
    days = f"SELECT DISTINCT {quote(at.name)} AS d FROM ({rows})"
    midnights = f"SELECT d, {to_instant(LOCAL, 'd', 'date')} AS t FROM ({days})"
    return holds(midnights, f"t = {to_instant(facts.dialect, 'd', 'date')}")


def resolved(facts: Facts, rows: str, registries: Mapping[str, str]) -> str:
    """Like `Facts.resolved`, as a select of the embedded DuckDB, for a select there of the source's rows."""
    codes = {pointer.dimension: facts.codes[sk] for sk, pointer in facts.table.dimension_keys.items()}
    copies = {name: _copy(facts, name, code, registries[name]) for name, code in codes.items()}
    local, relation = _local(facts, rows)
    return local.resolved(relation, copies, many=True)


def dates(facts: Facts, rows: str) -> str:
    """Likewise for `Facts.dates`."""
    local, relation = _local(facts, rows)
    return local.dates(relation)


def _local(facts: Facts, rows: str) -> tuple[Facts, str]:
    local = Facts(facts.reader, facts.table, LOCAL)
    return local, f"({local.of(f'({rows}) AS p0')})"


def _copy(facts: Facts, name: str, code: NaturalKey, registry: str) -> str:
    """Most rows reach from the dawn to the end of time, and nulls travel faster than times."""
    dawn, end = map(facts.dialect.literal, (START_OF_TIME, END_OF_TIME))
    copy = facts.reader.engine.download(
        f"keys_{name}",
        f"""SELECT {names(code.columns)}, {keys.pointed("r")} AS _sk,
            nullif(_since, {dawn}) AS _since, nullif(_until, {end}) AS _until
        FROM {registry} AS r""",
    )
    return f"""(
        SELECT {names(code.columns)}, _sk, 'known' AS _member,
            coalesce(_since, {LOCAL.literal(START_OF_TIME)}) AS _since,
            coalesce(_until, {LOCAL.literal(END_OF_TIME)}) AS _until
        FROM {copy})"""
