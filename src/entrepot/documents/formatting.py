"""SQL for the embedded DuckDB that formats typed values as JSON text, and keys as Redis keys.

The JSON is concatenated by hand, because DuckDB's JSON functions pass every decimal through a float.
"""

from collections.abc import Sequence

from entrepot.engines.duckdb import DIALECT
from entrepot.project.paths import ColumnPath
from entrepot.sql import text

_STRING_OR_SPACE = r'("(?:[^"\\]|\\.)*")|\s+'


def format_json_value(column: str, path: ColumnPath) -> str:
    """Return SQL for a column's value as compact JSON text."""
    plain = _format_text(column, path)
    match path.kind:
        case "text":
            formatted = f"to_json({plain})::VARCHAR"
        case "date" | "timestamp":
            formatted = f"""'"' || {plain} || '"'"""
        case "float":  # JSON has no infinity and no NaN
            formatted = f"CASE WHEN isfinite({column}) THEN {plain} END"
        case "json":  # a rule may return text that is not valid JSON
            compact = f"regexp_replace({plain}, {text(_STRING_OR_SPACE)}, '\\1', 'g')"
            formatted = f"CASE WHEN json_valid({plain}) THEN {compact} ELSE to_json({plain})::VARCHAR END"
        case _:
            formatted = plain
    return f"coalesce({formatted}, 'null')"


def format_redis_key(prefix: str, columns: Sequence[str], key: Sequence[ColumnPath]) -> str:
    """Return SQL for a document's Redis key: the prefix, then the key's parts joined by colons.

    If there are several parts, colons and percent signs within a text are percent-encoded.
    """
    parts = []
    for column, path in zip(columns, key, strict=True):
        part = _format_text(column, path)
        needs_escaping = len(key) > 1 and path.kind in ("text", "json")
        parts.append(f"replace(replace({part}, '%', '%25'), ':', '%3A')" if needs_escaping else part)
    return f"{text(prefix)} || " + " || ':' || ".join(parts)


def _format_text(column: str, path: ColumnPath) -> str:
    value = DIALECT.cast(column, path.type)  # a server's result may have lost the declared scale
    if path.kind == "timestamp":
        return _format_timestamp(value)
    if path.kind == "decimal":  # DuckDB writes .5 where the type has no whole digit
        return f"regexp_replace({value}::VARCHAR, '^(-?)\\.', '\\10.')"
    return f"{value}::VARCHAR"


def _format_timestamp(value: str) -> str:
    """Return SQL for a timestamp as ISO 8601 text, in the project's time zone.

    It is in UTC if the zone's offset at that time had seconds, which ISO 8601 cannot express.
    """
    pattern = "%Y-%m-%dT%H:%M:%S.%f"
    local = f"regexp_replace(strftime({value}, '{pattern}%z'), '([+-]\\d\\d)$', '\\1:00')"
    utc = f"strftime(timezone('UTC', {value}), '{pattern}+00:00')"
    formatted = f"CASE WHEN date_part('timezone', {value}) % 60 = 0 THEN {local} ELSE {utc} END"
    return f"replace({formatted}, '.000000', '')"
