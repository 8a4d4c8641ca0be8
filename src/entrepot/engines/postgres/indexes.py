"""SQL that defines and finds PostgreSQL indexes."""

from collections.abc import Collection, Mapping

from entrepot.engines.dialect import Dialect
from entrepot.engines.engine import Index
from entrepot.sql import names, quote


def build_definition(dialect: Dialect, columns: Mapping[str, str], lookup: Index) -> str:
    """Return the part of CREATE INDEX that follows the table's name."""
    if lookup.ascending:  # a BRIN index only summarises ranges of pages, so it costs almost nothing
        return f"USING brin ({names(lookup.columns)}) WITH (pages_per_range = 16, autosummarize = on)"
    # Lookups are by equality, for which comparing bytes is enough.
    texts = {column for column in lookup.columns if dialect.type(columns[column]) == "TEXT"}
    keys = ", ".join(quote(column) + " text_pattern_ops" * (column in texts) for column in lookup.columns)
    return f"({keys})" + (f" WHERE {lookup.where}" if lookup.where else "")


def select_matching(dialect: Dialect, table: str, key: Collection[str]) -> str:
    """Return a SELECT of the table's B-tree indexes that begin with these columns, in any order."""
    return f"""
        SELECT indexrelid FROM pg_index AS i
        JOIN pg_class AS c ON c.oid = i.indexrelid JOIN pg_am AS m ON m.oid = c.relam
        WHERE indrelid = {dialect.literal(table)}::regclass AND amname = 'btree'
        AND indisvalid AND indpred IS NULL AND ARRAY(
            SELECT attname::text FROM generate_series(0, least({len(key)}, indnkeyatts) - 1) AS place
            JOIN pg_attribute ON attrelid = i.indrelid AND attnum = i.indkey[place]
            WHERE attcollation = i.indcollation[place]
        ) @> ARRAY[{", ".join(map(dialect.literal, key))}]"""
