"""A column's type: the first likely one in which staging can read every sampled value."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection

from entrepot.project.columns import Column
from entrepot.proposal import words
from entrepot.proposal.drafts import Draft, DraftColumn
from entrepot.proposal.grouping import name_orders
from entrepot.sql import text
from entrepot.staging.fields import Field
from entrepot.staging.numbers import Origin
from entrepot.staging.readings import NO, YES, text_of
from entrepot.staging.typed import Typing

_NULLS = ["NULL", "\\N"]  # missing even in a text
_MARKS = [
    *_NULLS,
    "null",
    "-",
    "–",
    ".",
    "..",
    "...",
    "x",
    "X",
    "?",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "NaN",
    "None",
]
_ANY_NUMBER = "decimal(38,18)"
_FINEST_DECIMAL = 6
_SPELLING = ("decimal_mark", "date_order")


class _Trial(NamedTuple):
    unread: int
    unclear: bool
    learned: tuple[str, str] | None
    scale: int
    digits: int


def propose_types(local: DuckDBPyConnection, draft: Draft, origin: Origin) -> None:
    columns = [column for column in draft.columns.values() if column.filled]
    unclear = [column for column in columns if not _choose(local, draft, column, origin, {})]
    for setting in _SPELLING:  # what all columns bear out holds for the source
        if len(found := {c.settings[setting] for c in columns if setting in c.settings}) == 1:
            draft.settings[setting] = found.pop()
            for column in columns:
                column.settings.pop(setting, None)
    if "date_order" not in draft.settings and (order := _order_by_day(local, draft, unclear)):
        draft.settings["date_order"] = order
    in_doubt = name_orders(draft.files)[1:] or any(column.unclear != _ANY_NUMBER for column in unclear)
    if in_doubt and "date_order" not in draft.settings and draft.settings.get("decimal_mark") == ",":
        draft.settings["date_order"] = "dmy"
        draft.doubts.append("Its dates are read with the day first, as is usual beside a decimal comma.")
    spelling = {name: draft.settings[name] for name in _SPELLING if name in draft.settings}
    for column in unclear:
        if not _choose(local, draft, column, origin, spelling):
            draft.doubts.append(_leave_open(draft, column))
        for setting in spelling:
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


def _leave_open(draft: Draft, column: DraftColumn) -> str:
    """What can be read in two ways stays text. But without their time, sales would make no fact."""
    if column.unclear == _ANY_NUMBER:
        return (
            f"{column.name} stays text: its decimal mark or currency is unclear. "
            "Give it a type and a decimal_mark."
        )
    timeless = not any(other.is_moment for other in draft.columns.values())
    if column.unclear and timeless and (draft.name in words.EVENTS or draft.has_money):
        column.type = column.unclear
        return (
            f"The day and month of {column.name} are unclear. "
            'Nothing loads until you set date_order = "dmy" or "mdy" on the source.'
        )
    return (
        f"{column.name} stays text: its day and month are unclear. "
        f'Give it type = "{column.unclear}" and a date_order.'
    )


def _order_by_day(local: DuckDBPyConnection, draft: Draft, unclear: list[DraftColumn]) -> str | None:
    """The order in which most of a column shows the day of its file, where the name leaves no doubt."""
    if orders := name_orders(draft.files):
        return None if orders[1:] else orders[0]
    for column in unclear:
        first, second = (
            f"TRY_CAST(regexp_extract({column.raw}, '^(\\d+)\\D(\\d+)', {n}) AS INTEGER)" for n in (1, 2)
        )
        dmy, mdy = local.execute(f"""
            SELECT count(*) FILTER ({first} = day(_day) AND {second} = month(_day)),
                count(*) FILTER ({first} = month(_day) AND {second} = day(_day))
            FROM {draft.table} WHERE day(_day) <> month(_day)""").fetchall()[0]
        if abs(dmy - mdy) > column.filled / 2:
            return "dmy" if dmy > mdy else "mdy"
    return None


def _choose(
    local: DuckDBPyConnection, draft: Draft, column: DraftColumn, origin: Origin, spelling: dict[str, Any]
) -> bool:
    """False where the values can be read in two ways. The column then stays text."""
    listed = ", ".join(map(text, _MARKS))
    marks, padded, pointed = local.execute(f"""
        SELECT list_sort(list(DISTINCT {column.raw}) FILTER ({column.raw} IN ({listed}))),
            bool_or(regexp_full_match({column.raw}, '0[\\d ]+|\\+\\d{{8,}}|\\d{{16,}}')),
            bool_or(regexp_matches({column.raw}, '[.,]\\d\\d?\\D*$'))
        FROM {draft.table}""").fetchall()[0]
    marks = marks or []
    examples = [value for value in column.examples if value not in marks]
    column.remark = "a code: no digit may be lost" if padded else ""
    for kind in _likely(column, examples, padded) if examples else ():
        trial = _try(
            local, draft, column, Column.model_construct(type=kind, missing=marks, **spelling), origin
        )
        if trial.unclear:
            column.unclear, column.remark = kind, ""
            return False
        if 0 < trial.unread <= column.filled / 20 and not column.remark:
            column.remark = (
                f"all but {trial.unread:,} of its values would fit the type {kind.partition('(')[0]}"
            )
        if not trial.unread:
            column.type = _number_type(column, trial, pointed) if kind == _ANY_NUMBER else kind
            column.remark = ""
            column.settings |= {"missing": marks} if marks else {}
            column.settings |= [trial.learned] if trial.learned else []
            return True
    if nulls := [mark for mark in marks if mark in _NULLS]:
        column.settings["missing"] = nulls
    return True


def _likely(column: DraftColumn, examples: list[str], padded: bool) -> Iterator[str]:
    name, lowered = column.name, {value.lower() for value in examples}
    yes, no = lowered & set(YES.split()), lowered & set(NO.split())
    telling = name in words.FLAG or column.cells == "boolean" or lowered & {"true", "false", "yes"}
    spelled_out = yes and no and (min(map(len, lowered)) > 1 or lowered in ({"y", "n"}, {"t", "f"}))
    if lowered == yes | no and (telling or spelled_out):
        yield "boolean"
    if all(value[0] in "[{" for value in examples):
        yield "json"
    digits = sum(bool(re.search(r"\d", value)) for value in examples)
    if digits < 0.9 * len(examples) or name in words.PHONE or name in words.POSTCODE:
        return
    dated = name in words.DAY or name in words.BIRTH
    timed = any(":" in value for value in examples) and not dated
    moments = ["timestamp"] if timed else ["date", "timestamp"]
    number = [] if padded or name in words.CODE else [_ANY_NUMBER]
    if not dated and all(value.isdigit() for value in examples):
        moments = []
    yield from moments + number if dated else number + moments


def _try(
    local: DuckDBPyConnection, draft: Draft, column: DraftColumn, tried: Column, origin: Origin
) -> _Trial:
    field = Field("v", "v", tried, column.raw, column.cells)
    typing = Typing(local, draft.table, [field], origin=origin)
    typing.learn()
    shape = "split_part(CAST(abs(v) AS VARCHAR), '.', {})" if tried.type == _ANY_NUMBER else "''"
    unread, unclear, scale, digits = local.execute(f"""
        SELECT count({text_of(field)}) - count(v), count(*) FILTER (contains("_problem v", 'unclear')),
            max(length(rtrim({shape.format(2)}, '0'))), max(length({shape.format(1)}))
        FROM ({typing.select(problems=True)})""").fetchall()[0]
    reading = typing.readings["v"]
    doubtful = unclear == unread and bool(unclear or reading.refusal)
    return _Trial(unread, doubtful, reading.learned, scale or 0, digits or 0)


def _number_type(column: DraftColumn, trial: _Trial, pointed: bool) -> str:
    money = column.name in words.MONEY and column.name not in words.IDENTIFIER
    if trial.scale > _FINEST_DECIMAL:
        return "float"
    if not (trial.scale or pointed or money) and trial.digits < 18:
        return "integer"
    scale = max(trial.scale, 2)
    return f"decimal({18 if trial.digits + scale <= 16 else 38},{scale})"
