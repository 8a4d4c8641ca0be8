"""Encodes a local table as the integer arrays from which groups are formed."""

from collections.abc import Sequence

import numpy as np
from duckdb import DuckDBPyConnection

from entrepot.privacy.anonymity.groups import Integers, Population, Sensitive
from entrepot.privacy.anonymity.hierarchy import Hierarchy, build_hierarchy, column_type, has_order
from entrepot.privacy.anonymity.rows import Rows
from entrepot.sql import quote


def label_joins(hierarchies: Sequence[Hierarchy]) -> str:
    """Return the SQL joins that give each row `r` its labels in every hierarchy."""
    return "\n".join(
        f"JOIN {hierarchy.table} ON {hierarchy.table}.level_0 "
        f"IS NOT DISTINCT FROM r.{quote(hierarchy.column)}"
        for hierarchy in hierarchies
    )


def encode(
    local: DuckDBPyConnection, rows: Rows, hierarchies: Sequence[Hierarchy], sensitive: str | None
) -> Population:
    """Encode the rows as a `Population`.

    This also leaves the local table `cells`, with each `cell` number and its id in each hierarchy. Those
    columns are named after the hierarchies' tables.
    """
    encoded = [
        *hierarchies,
        *([build_hierarchy(local, rows.table, sensitive, "secret", None)] if sensitive else []),
    ]
    ids = [f"{hierarchy.table}.id AS {hierarchy.table}" for hierarchy in encoded]
    people_repeat = rows.person and _query_integer(
        local, f"SELECT count(DISTINCT _person) < count(*) FROM {rows.table}"
    )
    person = ["r._person - 1 AS person"] if people_repeat else []
    local.execute(f"""
        CREATE OR REPLACE TEMP TABLE cells AS
        SELECT row_number() OVER () - 1 AS cell, *
        FROM (
            SELECT {", ".join([*ids, *person])}, count(*) AS rows
            FROM {rows.table} AS r {label_joins(encoded)} GROUP BY ALL
        )""")
    cells = _query_arrays(local, "SELECT * FROM cells ORDER BY cell")
    sensitive_codes = None
    if sensitive:
        known = _query_integer(local, "SELECT count(level_0) FROM secret")
        sensitive_codes = Sensitive(
            cells["secret"], known, has_order(column_type(local, rows.table, sensitive))
        )
    return Population(
        [cells[hierarchy.table] for hierarchy in hierarchies],
        [_label_codes(local, hierarchy) for hierarchy in hierarchies],
        cells["rows"],
        cells.get("person"),
        sensitive_codes,
    )


def _label_codes(local: DuckDBPyConnection, hierarchy: Hierarchy) -> list[Integers]:
    """Return, for each level, the number of each value's label."""
    ranks = (
        f"dense_rank() OVER (ORDER BY level_{n}) - 1 AS rank_{n}" for n in range(1, len(hierarchy.levels))
    )
    select = f"SELECT {', '.join(['id', *ranks])} FROM {hierarchy.table} ORDER BY id"
    return list(_query_arrays(local, select).values())


def _query_arrays(local: DuckDBPyConnection, select: str) -> dict[str, Integers]:
    found = local.sql(select).to_arrow_table()
    return {name: found[name].to_numpy().astype(np.int64, copy=False) for name in found.column_names}


def _query_integer(local: DuckDBPyConnection, select: str) -> int:
    return int(local.execute(select).fetchall()[0][0])
