"""How a column's text becomes its typed value, and the quick way for plain spellings.

A cast that succeeds proves nothing: DuckDB rounds, reads hexadecimal and drops offsets. So every cast
stands behind a pattern.
"""

from dataclasses import dataclass

from entrepot.project.columns import Column
from entrepot.sql import text
from entrepot.staging.fields import Field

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
_DAY = r"\d{4}-\d\d-\d\d"
_TIME = r"[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?"
_JSON_TOKENS = r'(?:"(?:[^"\\]|\\.)*"|true|false|null|[-+.\deE\s\[\]{}:,])*'


@dataclass(frozen=True)
class Parser:
    text: str  # SQL over the raw batch, null where there is no value
    value: str  # SQL over `text_of(field)`, null where the text cannot be read
    problem: str = ""  # SQL for why it cannot
    plain: bool = False  # another reading may succeed where this one fails
    join: str = ""  # to a table that `value` uses
    refusal: str | None = None  # the column can be read in two ways
    learned: tuple[str, str] | None = None  # the setting that the values bear out


def text_of(field: Field) -> str:
    return '"_text ' + field.value[1:]


def sql_type(column: Column) -> str:
    return _TYPES.get(column.kind, column.type.upper())


def matches(subject: str, pattern: str) -> str:
    return f"regexp_full_match({subject}, {text(pattern)})"


def is_one_of(subject: str, words: str) -> str:
    return f"list_contains(string_split({text(words)}, ' '), lower({subject}))"


def let(name: str, value: str, body: str) -> str:
    """`body`, in which `name` stands for a value that is worked out once."""
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def in_zone(wall: str, zone: str) -> str:
    """The instant at which the clocks of a zone show a time."""
    return f"make_timestamptz(epoch_us({wall}))" if zone == "UTC" else f"timezone({text(zone)}, {wall})"


def cleaned(field: Field, trim: bool = True) -> str:
    """The delivered text, or null where it stands for no value."""
    column, raw = field.column, field.raw
    is_text = column.kind == "text"
    trim = trim and not field.tidy and not (is_text and column.trim is False)
    given = f"trim({raw}, {text(_SPACES)})" if trim else raw
    if not (is_text and column.empty_is_null is False and not field.needed):
        given = f"nullif({given}, '')"
    if trim:  # which is slow, and seldom needed
        tidy = f"{raw} >= '!' AND {raw} < '~' AND {raw}[-1] BETWEEN '!' AND '~'"
        given = f"CASE WHEN {tidy} THEN {raw} ELSE {given} END"
    if column.missing:
        given = (
            f"CASE WHEN NOT list_contains([{', '.join(map(text, column.missing))}], {given}) THEN {given} END"
        )
    return given


def normalised(column: Column, code: str, *, composed: bool = False) -> str:
    if not composed:  # é is one text, whether it came as one code point or as two
        code = f"nfc_normalize({code})"
    if column.case:
        code = f"{column.case}({code})"
    if column.pad is not None:
        bare = f"ltrim({code}, '0')"
        code = f"repeat('0', {max(column.pad, 1)} - length({bare})) || {bare}"
    return code


def plain_parser(field: Field) -> Parser:
    """Reads ISO dates and bare numbers, where they can mean nothing else."""
    column, given = field.column, text_of(field)
    match column.kind:
        case "text" if field.tidy:
            return Parser(cleaned(field), normalised(column, given, composed=True), "''")
        case "text":
            value = f"CASE WHEN NOT contains({given}, chr(0)) THEN {normalised(column, given)} END"
            return Parser(cleaned(field), value, "'holds a NUL character'")
        case "json":
            return Parser(cleaned(field), _valid_json_sql(given), "'is not valid JSON'")
        case "boolean":
            value = f"CASE WHEN {is_one_of(given, YES)} THEN true WHEN {is_one_of(given, NO)} THEN false END"
            return Parser(cleaned(field), value, "'is neither yes nor no'")
        case "date" | "timestamp":
            value = parse_iso_sql(field, given)
        case _:
            value = _plain_number_sql(field, given)
    return Parser(cleaned(field, trim=False), value, "''", plain=True)


def parse_iso_sql(field: Field, given: str) -> str:
    if field.column.kind == "date":
        midnight = matches(given, _DAY + r"(?:[T ]00:00:00(?:\.0+)?)?")
        return f"CASE WHEN {given} >= '0001' AND {midnight} THEN TRY_CAST({given} AS DATE) END"
    offset = _DAY + r"[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-][01]\d(?::?[0-5]\d)?)"
    return (
        f"CASE WHEN {given} < '0001' THEN NULL WHEN {matches(given, f'{_DAY}(?:{_TIME})?')} "
        f"THEN {in_zone(f'TRY_CAST({given} AS TIMESTAMP)', field.zone)} "
        f"WHEN {matches(given, offset)} THEN TRY_CAST({given} AS TIMESTAMPTZ) END"
    )


def _plain_number_sql(field: Field, given: str) -> str:
    column = field.column
    typed = field.cells not in (None, "mixed")
    is_float = column.kind == "float"
    if not (is_float or column.scale) or (column.decimal_mark == "," and not typed):
        test = matches(given, r"-?\d+")
    else:
        test = matches(given, r"-?\d+(?:\.\d+)?" if is_float else rf"-?\d+(?:\.\d{{1,{column.scale}}})?")
        if (is_float or column.scale >= 3) and not column.decimal_mark and not typed:
            test += f" AND NOT {matches(given, MAYBE_THOUSANDS)}"
    if is_float:
        test += f" AND strlen({given}) < 300"  # or it would be infinite
    return f"CASE WHEN {test} THEN TRY_CAST({given} AS {sql_type(column)}) END"


def _valid_json_sql(given: str) -> str:
    """The text is kept, digit for digit. DuckDB also takes NaN and trailing commas, which JSON does not."""
    bare = f"""regexp_replace({given}, '"(?:[^"\\\\]|\\\\.)*"', '0', 'g')"""
    trailing_comma = f"regexp_matches({bare}, ',\\s*[}}\\]]')"
    valid = f"json_valid({given}) AND {matches(given, _JSON_TOKENS)} AND NOT {trailing_comma}"
    return f"CASE WHEN {valid} THEN {given} END"
