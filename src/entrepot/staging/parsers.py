"""`Parser`, which turns a column's text into typed values, and the fast parsers for plain formats.

A successful cast does not prove that a text is valid: DuckDB rounds, accepts hexadecimal and drops UTC
offsets. So a regex guards every cast.
"""

from dataclasses import dataclass

from entrepot.project.columns import Column
from entrepot.sql import text
from entrepot.staging.fields import Field
from entrepot.staging.traits import (
    DAY_PATTERN,
    DAYS,
    FILLED,
    TIDY,
    TIME_PATTERN,
    TIMES,
    decimals_trait,
    length_trait,
)

YES = (
    "true 1 t yes y on oui o vrai ja j wahr waar si sí sì s sim verdadero verdadeiro vero tak ano igen "
    "kyllä da prawda sant sand sann tosi"
)
NO = "false 0 f no n off non faux nein falsch nee onwaar falso não nao nej nei nie ne nem ei nu"
NO += " fałsz falskt falsk usann epätosi"
MISSING_ADVICE = "if it means no value, list it in the setting missing"
MAYBE_THOUSANDS = r"[+-]?[1-9]\d{0,2}\.\d{3}"

_TYPES = {
    "text": "VARCHAR",
    "json": "VARCHAR",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "timestamp": "TIMESTAMPTZ",
}
_SPACES = " \t\n\v\f\r\x85\xa0\u202f\u205f\u3000\ufeff" + "".join(map(chr, range(0x2000, 0x200C)))
DAY_WITH_OFFSET = DAY_PATTERN + r"(?:Z|[+-](?:0\d|1[0-4]):(?:00|30|45))"  # as XML Schema writes a date
_FLOAT_DIGITS = 300
_JSON_TOKENS = r'(?:"(?:[^"\\]|\\.)*"|true|false|null|[-+.\deE\s\[\]{}:,])*'


@dataclass(frozen=True)
class Parser:
    """The SQL expressions that turn one column's text into its typed value."""

    text: str  # SQL over the raw batch, null where there is no value
    value: str  # SQL over `text_of(field)`, null where the text cannot be parsed
    problem: str = ""  # SQL for the reason why it cannot be parsed
    plain: bool = False  # it handles only plain formats, so another parser may succeed where it fails
    join: str = ""  # a JOIN clause for a table that `value` uses
    refusal: str | None = None  # why the batch cannot load, such as an ambiguous format
    detected: tuple[str, str] | None = None  # the name and value of the setting detected from the values
    never_fails: bool = False  # the field's traits show that it parses every value
    is_quick: bool = False  # it only casts, with no regex or list to search


def text_of(field: Field) -> str:
    """Return the quoted name of the column that holds a field's cleaned text."""
    return '"_text ' + field.value[1:]


def sql_type(column: Column) -> str:
    """Return the DuckDB type for a column."""
    return _TYPES.get(column.kind, column.type.upper())


def matches(subject: str, pattern: str) -> str:
    """Return SQL that is true if the whole of `subject` matches a regex."""
    return f"regexp_full_match({subject}, {text(pattern)})"


def is_one_of(subject: str, words: str) -> str:
    """Return SQL that is true if `subject`, in lower case, is one of the space-separated `words`."""
    return f"list_contains(string_split({text(words)}, ' '), lower({subject}))"


def let(name: str, value: str, body: str) -> str:
    """Return SQL that evaluates `value` once, binds it to `name`, and evaluates `body`."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def in_zone(wall: str, zone: str) -> str:
    """Return SQL that converts a local time in a zone to an instant."""
    return f"make_timestamptz(epoch_us({wall}))" if zone == "UTC" else f"timezone({text(zone)}, {wall})"


def cleaned_sql(field: Field, trim: bool = True) -> str:
    """Return SQL for a field's trimmed text, which is null if it is empty or listed in `missing`."""
    column, raw = field.column, field.raw
    is_text = column.kind == "text"
    trim = trim and TIDY not in field.traits and not (is_text and column.trim is False)
    given = f"trim({raw}, {text(_SPACES)})" if trim else raw
    keeps_empty = is_text and column.empty_is_null is False and (field.is_exact or not field.needed)
    if not keeps_empty and (trim or FILLED not in field.traits):
        given = f"nullif({given}, '')"
    if trim:  # trimming is slow and seldom needed, so test the ends first
        tidy = f"{raw} >= '!' AND {raw} < '~' AND {raw}[-1] BETWEEN '!' AND '~'"
        spaced = " OR ".join(f"contains({text(_SPACES)}, {raw}[{end}])" for end in (1, -1))
        given = f"CASE WHEN {tidy} THEN {raw} WHEN {spaced} THEN {given} ELSE {raw} END"
    if column.missing:
        given = (
            f"CASE WHEN NOT list_contains([{', '.join(map(text, column.missing))}], {given}) THEN {given} END"
        )
    return given


def normalised_sql(column: Column, code: str, *, composed: bool = False) -> str:
    """Return SQL that applies Unicode normalisation, `case` and `pad` to a text.

    `composed` means that the text is known to be in NFC already.
    """
    if not composed:  # é must compare equal whether it came as one code point or as two
        code = f"nfc_normalize({code})"
    if column.case:
        code = f"{column.case}({code})"
    if column.pad is not None:
        bare = f"ltrim({code}, '0')"
        code = f"repeat('0', {max(column.pad, 1)} - length({bare})) || {bare}"
    return code


def plain_parser(field: Field) -> Parser:
    """Return the fast parser for a field. Of dates and numbers, it accepts only unambiguous plain forms."""
    column, given = field.column, text_of(field)
    cleaned, untrimmed = cleaned_sql(field), cleaned_sql(field, trim=False)
    match column.kind:
        case "text" if TIDY in field.traits:
            value = normalised_sql(column, given, composed=True)
            return Parser(cleaned, value, "''", never_fails=True, is_quick=True)
        case "text":
            value = f"CASE WHEN NOT contains({given}, chr(0)) THEN {normalised_sql(column, given)} END"
            return Parser(cleaned, value, "'holds a NUL character'", is_quick=True)
        case "json":
            return Parser(cleaned, _valid_json_sql(given), "'is not valid JSON'")
        case "boolean":
            usual = f"WHEN {given} IN ('true', 't') THEN true WHEN {given} IN ('false', 'f') THEN false"
            others = f"WHEN {is_one_of(given, YES)} THEN true WHEN {is_one_of(given, NO)} THEN false"
            return Parser(cleaned, f"CASE {usual} {others} END", "'is neither yes nor no'")
        case "date" if DAYS in field.traits:
            value = f"TRY_CAST({given} AS DATE)"
        case "timestamp" if TIMES in field.traits:
            value = in_zone(f"TRY_CAST({given} AS TIMESTAMP)", field.zone)
        case "date" | "timestamp":
            return Parser(untrimmed, parse_iso_sql(field, given), "''", plain=True)
        case _:
            return _build_plain_number_parser(field, given)
    return Parser(untrimmed, f"CASE WHEN {given} >= '0001' THEN {value} END", "''", plain=True, is_quick=True)


def parse_iso_sql(field: Field, given: str) -> str:
    """Return SQL that parses an ISO 8601 date or timestamp, and gives null for other text."""
    if field.column.kind == "date":
        midnight = matches(given, DAY_PATTERN + r"(?:[T ]00:00:00(?:\.0+)?)?")
        return (
            f"CASE WHEN {given} < '0001' THEN NULL WHEN {midnight} THEN TRY_CAST({given} AS DATE) "
            f"WHEN {matches(given, DAY_WITH_OFFSET)} THEN TRY_CAST({given}[:10] AS DATE) END"
        )
    offset = DAY_PATTERN + r"[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-][01]\d(?::?[0-5]\d)?)"
    return (
        f"CASE WHEN {given} < '0001' THEN NULL WHEN {matches(given, f'{DAY_PATTERN}(?:{TIME_PATTERN})?')} "
        f"THEN {in_zone(f'TRY_CAST({given} AS TIMESTAMP)', field.zone)} "
        f"WHEN {matches(given, offset)} THEN TRY_CAST({given} AS TIMESTAMPTZ) "
        f"WHEN {matches(given, DAY_WITH_OFFSET)} "
        f"THEN TRY_CAST({given}[:10] || 'T00:00:00' || {given}[11:] AS TIMESTAMPTZ) END"
    )


def _build_plain_number_parser(field: Field, given: str) -> Parser:
    column, cleaned = field.column, cleaned_sql(field, trim=False)
    typed = field.cells not in (None, "mixed")
    if column.percent and not typed:
        return Parser(cleaned, f"CAST(NULL AS {sql_type(column)})", "''", plain=True)
    is_float = column.kind == "float"
    is_whole = not (is_float or column.scale) or (column.decimal_mark == "," and not typed)
    decimals = 0 if is_whole else _FLOAT_DIGITS if is_float else column.scale
    tests = []
    if decimals_trait(decimals) not in field.traits:
        fraction = "" if is_whole else r"(?:\.\d+)?" if is_float else rf"(?:\.\d{{1,{decimals}}})?"
        tests.append(matches(given, rf"-?\d+{fraction}"))
    if decimals >= 3 and decimals_trait(2) not in field.traits and not column.decimal_mark and not typed:
        tests.append(f"NOT {matches(given, MAYBE_THOUSANDS)}")
    if is_float:
        tests.append(f"strlen({given}) < {_FLOAT_DIGITS}")  # a longer number could overflow to infinity
    cast = f"TRY_CAST({given} AS {sql_type(column)})"
    if tests:
        return Parser(cleaned, f"CASE WHEN {' AND '.join(tests)} THEN {cast} END", "''", plain=True)
    fits = length_trait(column.whole_digits) in field.traits
    return Parser(cleaned, cast, "''", plain=not fits, never_fails=fits, is_quick=True)


def _valid_json_sql(given: str) -> str:
    """Return SQL for the unchanged text if it is valid JSON, and null otherwise.

    DuckDB's `json_valid` is not enough: it also accepts NaN and trailing commas.
    """
    bare = f"""regexp_replace({given}, '"(?:[^"\\\\]|\\\\.)*"', '0', 'g')"""
    trailing_comma = f"regexp_matches({bare}, ',\\s*[}}\\]]')"
    valid = f"json_valid({given}) AND {matches(given, _JSON_TOKENS)} AND NOT {trailing_comma}"
    return f"CASE WHEN {valid} THEN {given} END"
