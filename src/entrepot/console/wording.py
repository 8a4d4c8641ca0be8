"""Values, times and settings, as the pages say them."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from entrepot.privacy.masking import MASKED
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.secrets import redact
from entrepot.words import age, count, percent

_LONGEST = 500  # characters of a value
_UNSEEN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")


def day(given: date) -> str:
    return f"{given.day} {given:%b %Y}"


@pass_context
def when(context: Context, moment: datetime, seconds: bool = False) -> str:
    """In the project's zone. A midnight is just its day."""
    local = moment.astimezone(context["project"].zone)
    clock = "" if local.time() == time() else f", {local:%H:%M:%S}" if seconds else f", {local:%H:%M}"
    return day(local) + clock


@pass_context
def ago(context: Context, moment: datetime) -> str:
    seconds = (context["now"] - moment).total_seconds()
    return (
        "just now" if abs(seconds) < 60 else f"{age(seconds)} ago" if seconds > 0 else f"in {age(-seconds)}"
    )


@pass_context
def shown(context: Context, value: object) -> str:
    """Characters that cannot be seen, or that turn the text around, are spelled out."""
    if value is None or value is MASKED:
        return "empty" if value is None else "•••••"
    if isinstance(value, datetime):
        return value.astimezone(context["project"].zone).isoformat(" ")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", clip(text, _LONGEST))


def sentences(message: str) -> Markup:
    """A message that was worded for a terminal, with its commands set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def period(length: timedelta) -> str:
    return age(length.total_seconds())


def column_checks(column: Column) -> Iterator[str]:
    said: dict[str, Callable[[Any], str]] = {
        "required": lambda _: "never empty",
        "unique": lambda _: "unique",
        "allowed": lambda values: f"one of {', '.join(map(str, values))}",
        "min": "at least {}".format,
        "max": "at most {}".format,
        "pattern": "matches {}".format,
        "min_length": "at least {} characters".format,
        "max_length": "at most {} characters".format,
        "completeness": lambda share: f"filled in {percent(share)} of rows",
    }
    for check, say in said.items():
        if (setting := getattr(column, check)) is not None and setting is not False:
            yield say(setting) + _only_warns(column, check)
    if column.references:
        yield f"{'must be a known' if column.orphans == 'reject' else 'is a'} key of {column.references}"


def delivery_checks(source: Source) -> Iterator[str]:
    if not source.quarantines:
        yield "One bad row rejects its whole batch."
    elif source.max_errors is None and (source.has_cursor or source.is_log):
        yield "Bad rows are set aside, and the others load."
    else:
        whole = isinstance(source.max_errors, int)
        limit = count(int(source.error_limit(0)), "row") if whole else percent(source.error_limit(1))
        yield f"Bad rows are set aside, up to {limit}; more reject the batch."
    if source.change_limit is not None:
        yield f"A batch that would alter more than {percent(source.change_limit)} of the known keys is held."
    for check, bound in (("min_rows", "at least"), ("max_rows", "at most")):
        if (rows := getattr(source, check)) is not None:
            yield f"A delivery has {bound} {count(rows, 'row')}{_only_warns(source, check)}."
    for columns in source.unique:
        yield f"No two keys share {' and '.join(columns)}{_only_warns(source, 'unique')}."
    for link in source.references.values():
        yield f"{' and '.join(link.columns)} {'must ' * (link.orphans == 'reject')}form a key of {link.to}."
    if source.freshness:
        yield f"A delivery is due every {period(source.freshness)}{_only_warns(source, 'freshness')}."


def _only_warns(settings: Column | Source, check: str) -> str:
    return " (a warning)" if settings.severity(check) == "warning" else ""


FILTERS: dict[str, Callable[..., object]] = {
    **{say.__name__: say for say in (day, when, ago, shown, sentences, clip, period)},
    **{say.__name__: say for say in (column_checks, delivery_checks)},
    **{"counted": count, "percent": percent, "redact": redact, "thousands": "{:,}".format},
}
