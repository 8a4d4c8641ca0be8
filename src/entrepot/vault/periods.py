"""SQL for timelines: a key's rows, each valid from `inscribed_from` until `inscribed_to`."""

from collections.abc import Sequence
from datetime import UTC, datetime

from entrepot.engines import Dialect
from entrepot.sql import names, quote

END_OF_TIME = datetime(9999, 12, 30, tzinfo=UTC)


def merge_into_periods(
    states: str, key: Sequence[str], compared: Sequence[str], carried: Sequence[str] = ()
) -> str:
    """Return a SELECT that turns states into periods, merging consecutive states that agree on `compared`.

    `states` selects one row per key and `inscribed_at`, with a flag `_live`. A period takes the `carried`
    columns from its first state.
    """
    window = f"OVER (PARTITION BY {names(key)} ORDER BY inscribed_at)"
    changes = [f"{quote(c)} IS DISTINCT FROM lag({quote(c)}) {window}" for c in ["_live", *compared]]
    columns = names([*key, *compared, *carried])
    return f"""
        SELECT {columns}, inscribed_at AS inscribed_from, inscribed_to
        FROM (
            SELECT {columns}, inscribed_at, _live, lead(inscribed_at) {window} AS inscribed_to
            FROM (
                SELECT {columns}, inscribed_at, _live, ({" OR ".join(changes)}) AS _starts
                FROM ({states}) AS states
            ) AS compared
            WHERE _starts
        ) AS periods
        WHERE _live"""


def select_boundaries(timelines: Sequence[str], key: Sequence[str]) -> str:
    """Return a SELECT of the key and `inscribed_at` of every period's start and end in these relations."""
    return "\nUNION\n".join(
        f"SELECT {names(key)}, {edge} AS inscribed_at FROM {timeline} WHERE {edge} IS NOT NULL"
        for timeline in timelines
        for edge in ("inscribed_from", "inscribed_to")
    )


def holds_at(dialect: Dialect, period: str, instant: str) -> str:
    """Return a join condition that is true if the row aliased `period` is valid at `instant`.

    It avoids OR, which would prevent a hash join.
    """
    end = f"coalesce({period}.inscribed_to, {dialect.literal(END_OF_TIME)})"
    return f"{period}.inscribed_from <= {instant} AND {instant} < {end}"
