"""Proposes each column's type: the first likely one in which staging can parse every sampled value."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from entrepot.discover import keywords
from entrepot.discover.drafts import Draft, DraftColumn
from entrepot.discover.file_patterns import file_date_orders
from entrepot.discover.value_shapes import ANY_NUMBER, MISSING_MARK, Shapes, measure_shapes, select_digits
from entrepot.project.columns import TIME_TYPES, Column
from entrepot.staging.fields import Field
from entrepot.staging.numbers import Origin
from entrepot.staging.parsers import DAY_WITH_OFFSET, NO, YES, matches, text_of
from entrepot.staging.typed import RowTyper

_NULLS = ["NULL", "\\N"]  # these mean a missing value even in a text column
_MAX_DECIMAL_SCALE = 6
_SPELLING_COMMENTS = {"percent": "12% is read as 0.12", "negative": 'or the other of "DR" and "CR"'}
_DIGIT = re.compile(r"\d")
_SERIAL_DAY = re.compile(r"(3[3-9]|[45]\d)\d{3}([.,]\d+)?")  # a spreadsheet's count, from 1990 to 2064
_FORMAT_SETTINGS = ("decimal_mark", "date_order")


class _ParseResult(NamedTuple):
    """The outcome of parsing a column's samples as one type."""

    unparsed: int  # values that do not fit the type
    ambiguous: bool  # they would fit, but in two ways, as 01/02/2026 does
    learned: tuple[str, str] | None  # a format setting that the values show, such as ("date_order", "dmy")
    scale: int  # the most digits after the decimal mark
    digits: int  # the most digits before it


def propose_types(local: DuckDBPyConnection, draft: Draft, origin: Origin) -> None:
    """Set each column's type, and the source's decimal mark, date order and marks for missing values."""
    columns = [column for column in draft.columns.values() if column.filled]
    shapes = dict(zip(columns, measure_shapes(local, draft.table, columns), strict=True))
    ambiguous = [c for c in columns if not _choose_type(local, draft, c, shapes[c], origin, {})]
    for setting in _FORMAT_SETTINGS:  # a format on which all columns agree is set on the source
        if len(found := {c.settings[setting] for c in columns if setting in c.settings}) == 1:
            draft.settings[setting] = found.pop()
            for column in columns:
                column.settings.pop(setting, None)
    if "date_order" not in draft.settings and (order := _date_order_from_files(local, draft, ambiguous)):
        draft.settings["date_order"] = order
    order_unknown = file_date_orders(draft.files)[1:] or any(
        column.ambiguous_type != ANY_NUMBER for column in ambiguous
    )
    if order_unknown and "date_order" not in draft.settings and draft.settings.get("decimal_mark") == ",":
        draft.settings["date_order"] = "dmy"
        draft.warnings.append("Its dates are read with the day first, as is usual beside a decimal comma.")
    formats = {name: draft.settings[name] for name in _FORMAT_SETTINGS if name in draft.settings}
    for column in ambiguous:
        if not _choose_type(local, draft, column, shapes[column], origin, formats):
            draft.warnings.append(_handle_ambiguous_column(draft, column))
        for setting in formats:
            column.settings.pop(setting, None)
    marks = [column.settings["missing"] for column in columns if "missing" in column.settings]
    if (
        len(marks) > 3
        and all(other == marks[0] for other in marks)
        and not re.search(r"\w", "".join(marks[0]))
    ):
        draft.settings["missing"] = marks[0]
        for column in columns:
            column.settings.pop("missing", None)


def _handle_ambiguous_column(draft: Draft, column: DraftColumn) -> str:
    """Return the warning for a column that can be parsed in two ways.

    Such a column stays text, unless it is the only time of a source of events, which would make no fact
    without it. It then gets its type, and nothing loads until the user sets the date order.
    """
    if column.ambiguous_type == ANY_NUMBER:
        return (
            f"{column.name} stays text: its decimal mark or currency is unclear. "
            "Give it a type and a decimal_mark."
        )
    has_no_time = not any(other.is_temporal for other in draft.columns.values())
    if column.ambiguous_type and has_no_time and (draft.name in keywords.EVENTS or draft.has_money):
        column.type = column.ambiguous_type
        return (
            f"The day and month of {column.name} are unclear. "
            'Nothing loads until you set date_order = "dmy" or "mdy" on the source.'
        )
    return (
        f"{column.name} stays text: its day and month are unclear. "
        f'Give it type = "{column.ambiguous_type}" and a date_order.'
    )


def _date_order_from_files(
    local: DuckDBPyConnection, draft: Draft, ambiguous: list[DraftColumn]
) -> str | None:
    """Return the date order that the files' names imply, or None.

    Names that end in the year give the order themselves, if only one fits. With other names, it is the order
    in which most values of an ambiguous column equal the date of their file.
    """
    if orders := file_date_orders(draft.files):
        return None if orders[1:] else orders[0]
    for column in ambiguous:
        first, second = (
            f"TRY_CAST(regexp_extract({column.sql}, '^(\\d+)\\D(\\d+)', {n}) AS INTEGER)" for n in (1, 2)
        )
        dmy, mdy = local.execute(f"""
            SELECT count(*) FILTER ({first} = day(_day) AND {second} = month(_day)),
                count(*) FILTER ({first} = month(_day) AND {second} = day(_day))
            FROM {draft.table} WHERE day(_day) <> month(_day)""").fetchall()[0]
        if abs(dmy - mdy) > column.filled / 2:
            return "dmy" if dmy > mdy else "mdy"
    return None


def _choose_type(
    local: DuckDBPyConnection,
    draft: Draft,
    column: DraftColumn,
    shapes: Shapes,
    origin: Origin,
    formats: dict[str, Any],
) -> bool:
    """Set the column's type. Return False, and leave it as text, if its values can be parsed in two ways."""
    marks, padded = _list_marks(local, draft, column, shapes), shapes.is_padded
    examples = [value for value in column.examples if value not in marks]
    column.comment, near_miss = "a code: no digit may be lost" if padded else "", None
    if _holds_versions(column, examples):
        column.comment, examples = "versions: 1.10 is not 1.1", []
    for kind in _likely_types(column, examples, padded) if examples else ():
        spelling = _find_spelling(column, shapes, examples) if kind == ANY_NUMBER else {}
        is_likely = shapes.has_decimals if kind == ANY_NUMBER else column.name in keywords.DAY
        few = max(column.filled / (2 if is_likely else 20), column.filled > 4)
        candidate = Column.model_construct(type=kind, missing=marks, **formats, **spelling)
        result = _judge_by_shapes(shapes, candidate, few) or _try_type(
            local, draft, column, candidate, origin
        )
        if result.unparsed and result.scale > _MAX_DECIMAL_SCALE:  # a float holds more decimals still
            as_float = _try_type(local, draft, column, candidate.model_copy(update={"type": "float"}), origin)
            result = result._replace(unparsed=as_float.unparsed)
        if result.ambiguous:
            column.ambiguous_type, column.comment = kind, ""
            return False
        if 0 < result.unparsed <= few:
            near_miss = near_miss or (
                f"{column.name} stays text, though all but {result.unparsed:,} of its values would fit the "
                f"type {kind.partition('(')[0]}. Give it that type, and list what means no value in missing."
            )
        if not result.unparsed:
            column.type = _number_type(column, result, shapes.has_decimals) if kind == ANY_NUMBER else kind
            column.comment = _SPELLING_COMMENTS.get(next(iter(spelling), ""), "")
            column.settings |= spelling | ({"missing": marks} if marks else {})
            column.settings |= [result.learned] if result.learned else []
            if any(mark.startswith(("#", "Err")) for mark in marks):
                draft.warnings.append(f"{column.name} has formulas that failed. They are read as no value.")
            return True
    draft.warnings += [near_miss] if near_miss and not padded else []
    if nulls := [mark for mark in marks if mark in _NULLS]:
        column.settings["missing"] = nulls
    return True


def _list_marks(local: DuckDBPyConnection, draft: Draft, column: DraftColumn, shapes: Shapes) -> list[str]:
    """Return the column's marks for a missing value. One that has no digit but 0 is its own shape."""
    if "5" not in "".join(shapes.marks):
        return sorted(shapes.marks)
    marked = f"SELECT DISTINCT {column.sql} FROM {draft.table} WHERE {matches(column.sql, MISSING_MARK)}"
    return sorted(mark for (mark,) in local.execute(marked).fetchall())


def _holds_versions(column: DraftColumn, examples: list[str]) -> bool:
    """True if the values are dotted counters, by the column's name, or as it has both 1.1 and 1.10."""
    if column.cell_type == "number" or not all(re.fullmatch(r"\d+(\.\d+)*", value) for value in examples):
        return False
    if column.name in keywords.VERSION and column.name not in keywords.DAY:
        return any("." in value for value in examples)
    is_measure = any(column.name in k for k in (keywords.MONEY, keywords.AMOUNT, keywords.QUANTITY))
    has_twins = not {f"{value}0" for value in examples if "." in value}.isdisjoint(examples)
    return has_twins and not is_measure and not any(re.search(r"\.0\d", value) for value in examples)


def _find_spelling(column: DraftColumn, shapes: Shapes, examples: list[str]) -> dict[str, Any]:
    """Return the setting that numbers with a percent sign, or with DR and CR, need."""
    if any(value.endswith("%") for value in examples):
        return {"percent": True}
    debits, credits = shapes.debits, shapes.credits
    # A card's statement marks only its credits, which lower the amount owed.
    marks_only_credits = not debits and credits < column.filled
    return {"negative": "CR" if marks_only_credits else "DR"} if debits or credits else {}


def _likely_types(column: DraftColumn, examples: list[str], padded: bool) -> Iterator[str]:
    """Yield the types that are worth trying for a column, the likeliest first."""
    name, lowered = column.name, {value.lower() for value in examples}
    yes, no = lowered & set(YES.split()), lowered & set(NO.split())
    hinted = name in keywords.FLAG or column.cell_type == "boolean" or lowered & {"true", "false", "yes"}
    has_both_words = yes and no and (min(map(len, lowered)) > 1 or lowered in ({"y", "n"}, {"t", "f"}))
    if lowered == yes | no and (hinted or has_both_words):
        yield "boolean"
    if all(value[0] in "[{" for value in examples):
        yield "json"
    digits = len(list(filter(_DIGIT.search, examples)))
    if (
        digits < min(0.9 * len(examples), max(len(examples) - 1, 1))
        or name in keywords.PHONE
        or name in keywords.POSTCODE
    ):
        return
    dated = name in keywords.DAY or name in keywords.BIRTH
    timed = any(":" in value and not re.fullmatch(DAY_WITH_OFFSET, value) for value in examples) and not dated
    temporal = ["timestamp"] if timed else ["date", "timestamp"]
    number = [] if padded or name in keywords.CODE else [ANY_NUMBER]
    dated |= name in keywords.MOMENT and all(map(_SERIAL_DAY.fullmatch, examples))
    if not dated and all(value.isdigit() for value in examples):
        temporal = []
    yield from temporal + number if dated else number + temporal


def _judge_by_shapes(shapes: Shapes, candidate: Column, few: float) -> _ParseResult | None:
    """Return the outcome of `_try_type` where shapes tell it: plain numbers, or more than `few` misfits."""
    is_number = candidate.type == ANY_NUMBER
    if is_number and shapes.are_plain_numbers and not candidate.decimal_mark:
        return _ParseResult(0, False, None, shapes.scale, shapes.digits)
    misfits = shapes.not_numbers if is_number else shapes.not_dates if candidate.type in TIME_TYPES else 0
    return _ParseResult(misfits, False, None, 0, 0) if misfits > few else None


def _try_type(
    local: DuckDBPyConnection, draft: Draft, column: DraftColumn, candidate: Column, origin: Origin
) -> _ParseResult:
    """Parse the column's samples as staging would if it were declared as `candidate`."""
    field = Field("v", "v", candidate, column.sql, column.cell_type)
    typing = RowTyper(local, draft.table, [field], origin=origin)
    if not typing.detect_formats() and typing.parsers["v"].plain and candidate.type != ANY_NUMBER:
        return _ParseResult(0, False, None, 0, 0)
    unparsed, ambiguous, scale, digits = local.execute(f"""
        SELECT count({text_of(field)}) - count(v), count(*) FILTER (contains("_problem v", 'unclear')),
            {select_digits("v") if candidate.type == ANY_NUMBER else "0, 0"}
        FROM ({typing.select(problems=True)})""").fetchall()[0]
    parser = typing.parsers["v"]
    is_ambiguous = ambiguous == unparsed and bool(ambiguous or parser.refusal)
    return _ParseResult(unparsed, is_ambiguous, parser.detected, scale, digits)


def _number_type(column: DraftColumn, result: _ParseResult, has_decimals: bool) -> str:
    """Return integer, decimal or float, whichever suits the digits that the samples have."""
    money = column.name in keywords.MONEY and column.name not in keywords.IDENTIFIER
    if result.scale > _MAX_DECIMAL_SCALE:
        return "float"
    if not (result.scale or has_decimals or money) and result.digits < 18:
        return "integer"
    scale = max(result.scale, 2)
    return f"decimal({18 if result.digits + scale <= 16 else 38},{scale})"
