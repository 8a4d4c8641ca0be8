"""The SQL that places statements anywhere in a key's history, using only inserts.

A satellite stores no row for a statement that repeats the previous value. Suppose that batches say A on 1
March and A again on 5 March, so there is one row. If a late batch says B on 3 March, a guard row for A must
be added on 5 March, or B would seem to last beyond it.

Every query here serves one rule. After a load, the satellite gives at each stated instant the values of the
winning statement there, and has no effective row at any other instant.
"""

from entrepot.sql import differ, equal, names, quote
from entrepot.vault.layout import Satellite
from entrepot.vault.statements import INSTANT, Statements
from entrepot.vault.timeline import select_effective_rows

_KEY_IN_TIME_ORDER = "PARTITION BY hash_key ORDER BY inscribed_at, _sequence"


def select_points(incoming: str, released: str | None, winners: str, load: int) -> str:
    """Return a SELECT of the instants that may need a new row, each with its `_role`.

    - 'claim': the new batch states this instant, and wins.
    - 'overruled': the new batch states it, but so does a delivery with a higher precedence.
    - 'recall': it is released, and some statement remains.
    - 'void': it is released, and no statement remains.
    - 'guard': the next stated instant after a 'claim', 'recall' or 'void'.

    `released` has the instants whose winner may have changed for another reason than the new batch's rows,
    such as an undo. `winners` is from `Statements.select_winners`.
    """
    at = names(INSTANT)
    return f"""
        WITH events AS (
            SELECT {at}, 1 AS _claimed, 0 AS _released, _line FROM {incoming}
            {f"UNION ALL SELECT {at}, 0, 1, NULL FROM {released}" if released else ""}
            UNION ALL SELECT {at}, 0, 0, NULL FROM {winners}
        ),
        instants AS (
            SELECT {at}, max(_claimed) = 1 AS _claimed, max(_released) = 1 AS _released, max(_line) AS _line
            FROM events GROUP BY {at}
        ),
        roles AS (
            SELECT {names(INSTANT, "i")}, i._claimed, i._line, w._known_at,
                w._load AS _winner, w._line AS _winner_line,
                CASE
                    WHEN i._claimed AND w._outranks IS NOT TRUE THEN 'claim'
                    WHEN i._released AND w._load IS NULL THEN 'void'
                    WHEN i._released THEN 'recall'
                    ELSE 'guard'
                END AS _role
            FROM instants AS i LEFT JOIN {winners} AS w ON {equal(INSTANT, "w", "i")}
        ),
        followed AS (
            SELECT *, lag(_role) OVER ({_KEY_IN_TIME_ORDER}) AS _after FROM roles
        )
        SELECT {at}, CASE WHEN _role = 'claim' THEN _role ELSE 'overruled' END AS _role,
            {load} AS _load, _line, _known_at
        FROM followed WHERE _claimed
        UNION ALL
        SELECT {at}, _role, _winner, _winner_line, _known_at FROM followed
        WHERE _role IN ('recall', 'void') OR (_role = 'guard' AND _after <> 'guard')"""


def select_rows_to_insert(
    statements: Statements, satellite: Satellite, points: str, incoming: str, keys: str, recall: bool
) -> str:
    """Return a SELECT of one satellite's new rows: the instant, `_load`, `_line`, `_state` and the values.

    `points` holds the result of `select_points`. Pass `recall` if some of them may have that role.
    """
    at, values = names(INSTANT), list(satellite.values)
    state_and_values = ["_state", *values]
    nulls = ", ".join(statements.dialect.null(kind) for kind in satellite.values.values())
    effective = select_effective_rows(f"{statements.rows(satellite, keys)} AS s", ["hash_key"], values)
    recalled = statements.select_original_values(
        satellite, f"(SELECT * FROM {points} WHERE _role = 'recall')"
    )
    wanted = ", ".join(
        f"CASE WHEN t._role IN ('claim', 'recall') THEN n.{quote(c)} ELSE b.{quote(c)} END AS {quote(c)}"
        for c in values
    )
    differs_from_previous = " OR ".join(
        [
            f"_state <> coalesce(lag(_state) OVER ({_KEY_IN_TIME_ORDER}), 'deleted')",
            *(f"{quote(c)} IS DISTINCT FROM lag({quote(c)}) OVER ({_KEY_IN_TIME_ORDER})" for c in values),
        ]
    )
    return f"""
        WITH believed AS (  -- the satellite's rows before this load, numbered along each key
            SELECT *, row_number() OVER ({_KEY_IN_TIME_ORDER}) AS _number
            FROM ({effective}) AS standing
        ),
        news AS (  -- what is now wanted, where that is a live row
            SELECT {names(INSTANT, "c")}, 'live' AS _state, {names(values, "c")}
            FROM {incoming} AS c JOIN {points} AS p ON {equal(INSTANT, "p", "c")}
            WHERE p._role = 'claim' AND NOT c._deleted
            {f"UNION ALL SELECT {at}, {names(state_and_values)} FROM ({recalled}) AS r" if recall else ""}
        ),
        timeline AS (  -- both kinds of instant, each with the number of the row that held there
            SELECT *, max(_own) OVER ({_KEY_IN_TIME_ORDER}) AS _held
            FROM (
                SELECT {at}, max(_role) AS _role, max(_load) AS _load, max(_line) AS _line, max(_own) AS _own
                FROM (
                    SELECT {at}, _role, _load, _line, NULL AS _own FROM {points} WHERE _role <> 'overruled'
                    UNION ALL
                    SELECT {at}, NULL, NULL, NULL, _number FROM believed
                ) AS both_kinds
                GROUP BY {at}
            ) AS instants
        ),
        wanted AS (  -- the news where there is any; elsewhere, what was believed
            SELECT {names(INSTANT, "t")}, t._role, t._load, t._line, t._own,
                coalesce(
                    CASE WHEN t._role IN ('claim', 'recall') THEN n._state ELSE b._state END, 'deleted'
                ) AS _state,
                {wanted},
                t._role IN ('claim', 'recall') AND (
                    coalesce(n._state, 'deleted') <> b._state OR {differ(values, "n", "b")}
                ) AS _corrects
            FROM timeline AS t
            LEFT JOIN news AS n ON {equal(INSTANT, "n", "t")}
            LEFT JOIN believed AS b ON b.hash_key = t.hash_key AND b._number = t._held
        ),
        compared AS (
            SELECT *, ({differs_from_previous}) AS _moves FROM wanted WHERE _role IS DISTINCT FROM 'void'
        )
        SELECT {at}, _load, _line, {names(state_and_values)} FROM compared
        WHERE CASE WHEN _own IS NULL THEN _moves ELSE _corrects END
        UNION ALL
        SELECT {at}, _load, _line, 'void', {nulls} FROM wanted WHERE _role = 'void' AND _own IS NOT NULL
        UNION ALL
        SELECT {names(INSTANT, "c")}, p._load, p._line,
            CASE WHEN c._deleted THEN 'overruled_deletion' ELSE 'overruled' END, {names(values, "c")}
        FROM {incoming} AS c JOIN {points} AS p ON {equal(INSTANT, "p", "c")}
        WHERE p._role = 'overruled'"""
