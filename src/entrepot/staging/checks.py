"""The declared checks on single rows, each compiled to the SQL condition under which a row fails."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import duckdb

from entrepot.errors import ProjectError
from entrepot.project import Source
from entrepot.project.checks import Severity
from entrepot.sql import quote, text
from entrepot.staging.fields import NULL_TEXT, Field
from entrepot.staging.parsers import in_zone, matches, normalised_sql, sql_type, text_of
from entrepot.staging.traits import NO_PLUS
from entrepot.staging.typed import raw_of

_MAX_LISTED = 10
_validated: dict[tuple[str, str], dict[str, list[str]]] = {}


@dataclass(frozen=True)
class RowCheck:
    """One check on a row. `fails`, `value` and `problem` are SQL over a row of `Typing.select`."""

    columns: Sequence[str]  # the columns that the row error names
    fails: str
    value: str
    problem: str
    severity: Severity = "error"


def column_checks(field: Field) -> Iterator[RowCheck]:
    """Yield the checks that a column's settings ask for, such as `required`, `min` and `pattern`."""
    column, value = field.column, field.value

    def row_check(setting: str, fails: str, problem: str) -> RowCheck:
        return RowCheck([field.name], fails, raw_of(field), text(problem), column.severity(setting))

    if column.required and not (field.needed or field.is_filled):
        yield row_check("required", f"coalesce({text_of(field)}, '') = ''", "is empty")
    is_code = column.kind == "text" and (field.needed or column.references)
    if is_code and column.pattern is None and NO_PLUS not in field.traits:
        shortened = matches(value, r"\d[.,]\d+E\+[12]\d")
        problem = (
            "is what a spreadsheet leaves of a long code: have it exported as text, "
            "or give the column a pattern that allows it"
        )
        yield RowCheck([field.name], f"contains({value}, '+') AND {shortened}", raw_of(field), text(problem))
    if column.allowed:
        listed = ", ".join(
            str(v).lower() if isinstance(v, bool) else str(v) for v in column.allowed[:_MAX_LISTED]
        ) + ("..." if column.allowed[_MAX_LISTED:] else "")
        allowed = ", ".join(_literal(field, given) for given in column.allowed)
        yield row_check("allowed", f"{value} NOT IN ({allowed})", f"is not one of: {listed}")
    early, late = ("before", "after") if column.kind in ("date", "timestamp") else ("below", "above")
    if column.min is not None:
        yield row_check(
            "min", f"{value} < {_literal(field, column.min)}", f"is {early} the minimum, {column.min}"
        )
    if column.max is not None:
        yield row_check(
            "max", f"{value} > {_literal(field, column.max)}", f"is {late} the maximum, {column.max}"
        )
    if column.pattern is not None:
        yield row_check(
            "pattern", f"NOT {matches(value, column.pattern)}", f"does not match {column.pattern}"
        )
    if (shortest := column.min_length) is not None:
        yield row_check(
            "min_length", f"length({value}) < {shortest}", f"is shorter than {shortest} characters"
        )
    if (longest := column.max_length) is not None:
        yield row_check("max_length", f"length({value}) > {longest}", f"is longer than {longest} characters")


def year_range_check(field: Field) -> RowCheck:
    """Return the check that a timestamp is in the years 1 to 9999, as Python and most clients need."""
    ends = [f"TIMESTAMP '{end}'" for end in ("0001-01-01", "9999-12-31 23:59:59.999999")]
    first, last = (f"{in_zone(end, 'UTC')}, {in_zone(end, field.zone)}" for end in ends)
    outside = f"{field.value} NOT BETWEEN greatest({first}) AND least({last})"
    problem = "'leaves the years 1 to 9999 in UTC or local time; if it means no date, list it in missing'"
    return RowCheck([field.name], outside, raw_of(field), problem)


def custom_checks(source: Source, fields: Sequence[Field]) -> Iterator[RowCheck]:
    """Yield the checks that the user wrote in SQL, in the source's `checks` setting."""
    by_alias = {field.alias: field for field in fields}
    for name, columns in validate_checks(source).items():
        check, used = source.checks[name], [by_alias[column] for column in columns]
        readable = "".join(f" AND ({text_of(field)} IS NULL OR {field.value} NOT NULL)" for field in used)
        outcome = f"TRY(({check.sql}\n) IS NOT FALSE)"  # null where it raises an error
        message = f"fails the check {name}" + (f": {check.description}" if check.description else "")
        problem = f"if({outcome} IS NULL, {text(f'makes the check {name} raise an error')}, {text(message)})"
        yield RowCheck(
            columns,
            f"{outcome} IS NOT TRUE{readable}",
            display_value_sql([raw_of(f) for f in used]),
            problem,
            check.severity,
        )


def display_value_sql(values: Sequence[str]) -> str:
    """Return SQL that joins the offending values into one text, for a row error."""
    texts = [f"CAST({value} AS VARCHAR)" for value in values] or [NULL_TEXT]
    return texts[0] if len(texts) == 1 else " || ', ' || ".join(f"coalesce({each}, '')" for each in texts)


def validate_checks(source: Source) -> dict[str, list[str]]:
    """Validate the user's SQL checks and patterns, and return the columns that each check uses.

    They are tried in a separate, empty database, where an error does no harm.
    """
    patterns = {name: c.pattern for name, c in source.columns.items() if c.pattern is not None}
    if not (source.checks or patterns):
        return {}
    if (identity := (source.name, source.fingerprint)) not in _validated:
        with duckdb.connect(
            config={"enable_external_access": False, "autoinstall_known_extensions": False}
        ) as sandbox:
            for name, pattern in patterns.items():
                _execute(
                    sandbox,
                    f"SELECT {matches(NULL_TEXT.replace('NULL', text('')), pattern)}",
                    source,
                    f"columns.{name}.pattern",
                )
            declared = ", ".join(f"{quote(n)} {sql_type(c)}" for n, c in source.stored_columns.items())
            sandbox.execute(f"CREATE TABLE one_row ({declared})")
            _validated[identity] = {name: _validate_check(sandbox, source, name) for name in source.checks}
    return _validated[identity]


def _validate_check(sandbox: duckdb.DuckDBPyConnection, source: Source, name: str) -> list[str]:
    """Raise `ProjectError` unless a check is one condition on one row. Return the columns that it uses."""
    sql, setting = source.checks[name].sql, f"checks.{name}"
    # Only a query could read a file or a URL, so the text must be a single expression with no subquery. It is
    # a single expression if it parses both with and without brackets around it.
    trees = [
        json.loads(_execute(sandbox, f"SELECT json_serialize_sql({text(query)})", source, setting)[0][0])
        for query in (f"SELECT {sql}\n", f"SELECT ({sql}\n)")
    ]
    for tree in trees:
        if tree["error"]:
            raise _project_error(source, setting, tree["error_message"])
    nodes = list(_walk_nodes(trees[1]))
    if any(node.get("class") in ("SUBQUERY", "STAR", "POSITIONAL_REFERENCE") for node in nodes):
        raise _project_error(
            source, setting, "A check sees the named columns of one row, and can hold no query"
        )
    named = [node["column_names"] for node in nodes if node.get("class") == "COLUMN_REF"]
    _execute(
        sandbox, f"SELECT 1 FROM one_row AS {quote(' ')} WHERE TRY(({sql}\n) IS NOT FALSE)", source, setting
    )
    if _execute(sandbox, f"DESCRIBE SELECT ({sql}\n) FROM one_row", source, setting)[0][1] != "BOOLEAN":
        raise _project_error(source, setting, "A check is a condition, true or false, such as amount >= 0")
    used = {names[0].lower() for names in named}
    return [column for column in source.stored_columns if column.lower() in used]


def _walk_nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _walk_nodes(child)


def _execute(sandbox: duckdb.DuckDBPyConnection, query: str, source: Source, setting: str) -> list[Any]:
    try:
        return sandbox.execute(query).fetchall()
    except duckdb.Error as error:
        raise _project_error(source, setting, " ".join(str(error).partition("\n\nLINE")[0].split())) from None


def _project_error(source: Source, setting: str, problem: str) -> ProjectError:
    return ProjectError(
        f"sources.{source.name}.{setting}: {problem.rstrip('.')}. Correct it in the project file."
    )


def _literal(field: Field, given: Any) -> str:
    """Return a value from a column's settings as an SQL literal that compares with the column's values."""
    column, value = field.column, field.column.parse_value(given)
    if isinstance(value, str):
        return normalised_sql(column, text(value))
    if isinstance(value, bool):
        return str(value)
    if isinstance(value, Decimal):
        # DuckDB casts two decimals to a type that holds both, and fails if that needs over 38 digits.
        _, digits, exponent = value.as_tuple()
        whole = max(len(digits) + int(exponent), column.whole_digits)
        exact = column.kind != "float" and whole + max(-int(exponent), column.scale) <= 38
        return f"{value:f}" if exact else f"CAST('{value}' AS DOUBLE)"
    if column.kind == "date":
        return f"DATE '{value}'"
    return (
        f"TIMESTAMPTZ '{value}'"
        if getattr(value, "tzinfo", None)
        else in_zone(f"TIMESTAMP '{value}'", field.zone)
    )
