"""Giving a time to a deletion that has none: it follows whatever else its delivery says about its key."""

from duckdb import DuckDBPyConnection

from entrepot.extract.delivery import AT, DELETED, SEQUENCE
from entrepot.staging.raw import LINE
from entrepot.staging.rows import TYPED, UNTIMED

UNTIMED_DELETIONS = f"SELECT {LINE} FROM {TYPED} WHERE {DELETED} AND {UNTIMED}"


def place_untimed_deletions(local: DuckDBPyConnection, has_sequence: bool) -> None:
    """Move each deletion with no time of its own to a microsecond after the last other row of its key.

    Two exceptions keep an update that was written as a deletion and an insertion from deleting its key. If
    the deletion has a sequence number, it goes between the rows with lower and higher numbers. And if it
    stands above a row that has no time either, it stays where it is: the two then conflict, and are bad rows.
    """
    earlier, later, after = "true", "false", f"o.{AT} + INTERVAL 1 MICROSECOND"
    if has_sequence:  # an empty number is 0
        later = f"(d.{SEQUENCE} <> 0 AND o.{SEQUENCE} > d.{SEQUENCE})"
        earlier, after = f"NOT {later}", f"if(o.{SEQUENCE} < d.{SEQUENCE}, o.{AT}, {after})"
    local.execute(f"""
        UPDATE {TYPED} AS t SET {AT} = p.time
        FROM (
            SELECT d.{LINE}, least(
                greatest(d.{AT}, max({after}) FILTER ({earlier})),
                min(o.{AT}) FILTER ({later})
            ) AS time
            FROM {TYPED} AS d JOIN {TYPED} AS o ON o.hash_key = d.hash_key AND NOT o.{DELETED}
            WHERE d.{DELETED} AND d.{UNTIMED}
            GROUP BY d.{LINE}, d.{AT}
            HAVING {"true" if has_sequence else f"NOT bool_or(o.{UNTIMED} AND o.{LINE} > d.{LINE})"}
        ) AS p
        WHERE p.{LINE} = t.{LINE}""")
