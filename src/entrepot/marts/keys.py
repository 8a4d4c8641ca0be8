"""Durable surrogate keys. Each dimension has a registry, from which facts are also resolved."""

from entrepot.engines import Dialect
from entrepot.outputs.spans import START_OF_TIME, NaturalKey, cover_all_time, extend_periods
from entrepot.project.star import DimensionTable
from entrepot.sql import names, quote
from entrepot.vault.periods import END_OF_TIME

NONE, ERASED = -1, -2
_NOTED = ("_sk", "_from", "_to", "_member")


def code_of(dialect: Dialect, table: DimensionTable) -> NaturalKey:
    types = tuple(path.type for path in table.key.values())
    return NaturalKey(dialect, types, partial=table.flat and len(types) > 1)


def registry_name(table: DimensionTable) -> str:
    return f"keys_{table.name}"


def registry_columns(code: NaturalKey) -> dict[str, str]:
    """`_member` is known, inferred or withheld. Facts from `_since` until `_until` point at the row."""
    times = dict.fromkeys(["_from", "_to"], "timestamp")
    reach = dict.fromkeys(["_since", "_until"], "timestamp")
    return {
        **dict(zip(code.columns, code.types, strict=True)),
        "_sk": "integer",
        **times,
        "_member": "text",
        **reach,
    }


def sought_by(code: NaturalKey) -> list[str]:
    """The columns of the registry's index. None could serve a code with null parts."""
    return ["_sk"] if code.partial else code.columns


def entry_key(code: NaturalKey) -> list[str]:
    """Tells a registry's rows apart, and can be found by its index."""
    return sorted({*sought_by(code), "_sk"})


def registered(code: NaturalKey, numbered: str) -> str:
    """The registry's rows for a relation of numbered members."""
    return extend_periods(code, numbered, _NOTED)


def registered_alone(code: NaturalKey, numbered: str) -> str:
    """Like `registered`, where no code has more than one row."""
    return f"SELECT {names([*code.columns, *_NOTED])}, {cover_all_time(code.dialect)} FROM {numbered} AS r"


def inferred(code: NaturalKey, table: DimensionTable, cited: str, known: str) -> str:
    """A member for each code of the relation `cited` that `known` lacks."""
    null = code.dialect.null
    blanks = [f"{null(path.type)} AS {quote(name)}" for name, path in table.attributes.items()]
    return f"""
        SELECT {", ".join([names(code.columns), *blanks])},
            {null("timestamp")} AS _from, {null("timestamp")} AS _to, 'inferred' AS _member
        FROM (SELECT DISTINCT {names(code.columns)} FROM {code.without(cited, known)} AS c) AS lacking"""


def numbered(code: NaturalKey, members: str, last: int) -> str:
    """Give each row of a select a new key."""
    order = ", ".join([names(code.columns), "_from"])
    return f"SELECT m.*, {last} + row_number() OVER (ORDER BY {order}) AS _sk FROM ({members}) AS m"


def renumbered(code: NaturalKey, table: DimensionTable, members: str, old: str, last: int) -> str:
    """Give each row of a select the key that it had in the registry rows `old`, or inherits, or a new one.

    A row that starts when an old one did is that row. Any other inherits from the earliest old row that it
    overlaps and that none has kept; of two heirs, the earlier has it.
    """
    dialect, key = code.dialect, names(code.columns)
    period = f"""
        coalesce(_from, {dialect.literal(START_OF_TIME)}) AS _start,
        coalesce(_to, {dialect.literal(END_OF_TIME)}) AS _end"""
    overlap = "o._start < n._end AND n._start < o._end" if table.track else "TRUE"
    shown = names([*code.columns, *table.attributes, "_from", "_to", "_member"])
    return f"""
        WITH new_rows AS (SELECT m.*, {period} FROM ({members}) AS m),
        old_rows AS (SELECT {key}, _sk, {period} FROM {old} AS o),
        kept AS (
            SELECT n.*, o._sk
            FROM new_rows AS n LEFT JOIN old_rows AS o ON {code.same("n", "o")} AND o._start = n._start
        ), claims AS (
            SELECT {names(code.columns, "n")}, n._start, o._sk,
                row_number() OVER (
                    PARTITION BY {names(code.columns, "n")}, n._start ORDER BY o._start
                ) AS _choice
            FROM kept AS n JOIN old_rows AS o ON {code.same("n", "o")} AND {overlap}
            LEFT JOIN kept AS k ON k._sk = o._sk
            WHERE n._sk IS NULL AND k._sk IS NULL
        ), heirs AS (
            SELECT {key}, _start, _sk, row_number() OVER (PARTITION BY _sk ORDER BY _start) AS _turn
            FROM claims WHERE _choice = 1
        ), others AS (
            SELECT n.*, h._sk AS _inherited
            FROM kept AS n
            LEFT JOIN heirs AS h ON {code.same("n", "h")} AND h._start = n._start AND h._turn = 1
            WHERE n._sk IS NULL
        )
        SELECT {shown}, _sk FROM kept WHERE _sk IS NOT NULL
        UNION ALL
        SELECT {shown}, coalesce(
            _inherited, {last} + row_number() OVER (PARTITION BY _inherited ORDER BY {key}, _start)
        ) FROM others AS o"""


def moves(code: NaturalKey, old: str, new: str) -> str:
    """Where the facts of the registry rows `old` belong among `new`: from `_was` to `_sk`, by their time."""
    return f"""
        SELECT o._sk AS _was, {pointed("r")} AS _sk, r._since, r._until
        FROM {old} AS o JOIN {new} AS r ON {code.same("r", "o")}
        WHERE r._since < o._until AND o._since < r._until AND {pointed("r")} <> o._sk"""


def pointed(row: str) -> str:
    """The key that a fact gets from a registry row."""
    return f"CASE WHEN {row}._member = 'withheld' THEN {ERASED} ELSE {row}._sk END"


def shown(code: NaturalKey, table: DimensionTable, members: str) -> str:
    """The dimension's rows for a relation of numbered members."""
    own = [f"{part} AS {quote(name)}" for part, name in zip(code.columns, table.key, strict=True)]
    return f"""
        SELECT {", ".join([f"_sk AS {quote(table.sk)}", *own, *map(quote, table.attributes)])},
            _from AS valid_from, _to AS valid_to, _to IS NULL AS is_current, _member AS member
        FROM {members} AS m WHERE _member <> 'withheld'"""


def standing_members(dialect: Dialect, table: DimensionTable) -> str:
    """The two rows that every dimension has."""
    selects = []
    for sk, member in ((NONE, "none"), (ERASED, "erased")):
        values = {table.sk: sk, "is_current": True, "member": member}
        cells = (
            f"{dialect.cast(dialect.literal(values.get(c)), t)} AS {quote(c)}"
            for c, t in table.columns.items()
        )
        selects.append(f"SELECT {', '.join(cells)}")
    return " UNION ALL ".join(selects)
