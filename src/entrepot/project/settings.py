"""The base class of all settings, the error for an invalid one, and shared types such as `Duration`."""

import re
from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, WithJsonSchema, model_validator

MAX_NAME_BYTES = 48  # with a prefix such as `sat_`, it must fit PostgreSQL's 63 bytes


class SettingError(ValueError):
    """An invalid setting. `place` holds the keys that lead to it from the table being validated."""

    def __init__(self, *place: str, problem: str) -> None:
        super().__init__(problem)
        self.place = place


def suggest_choice(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest valid choice, or lists them all if none is close."""
    known = list(choices)
    if close := get_close_matches(word.lower(), known, n=1) or get_close_matches(word, known, n=1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(known)}." if known else "None is declared."


def require_choice(word: str, choices: Iterable[str], what: str, *place: str) -> None:
    """Raise a `SettingError` at `place` unless `word` is one of `choices`. `what` is such as "a fact"."""
    known = list(choices)
    if word not in known:
        raise SettingError(*place, problem=f'"{word}" is not {what}. {suggest_choice(word, known)}')


class Settings(BaseModel):
    """One table of the project file. A docstring under a field describes it in the JSON Schema."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_settings(cls, given: Any) -> Any:
        if isinstance(given, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for name in given:
                require_choice(name, known, "a setting here", name)
        return given


def dump_given_settings(value: object) -> object:
    """Return the settings that were explicitly given, as plain data.

    pydantic's `model_dump` is avoided because it would first build a second schema.
    """
    if isinstance(value, Settings):
        return {name: dump_given_settings(getattr(value, name)) for name in sorted(value.model_fields_set)}
    if isinstance(value, dict):
        return {name: dump_given_settings(inner) for name, inner in value.items()}
    return list(map(dump_given_settings, value)) if isinstance(value, tuple | list) else value


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d_]\w*", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(
            f'"{name}" cannot be a name. Start with a letter, go on with letters, digits and _, and stay '
            f'within {MAX_NAME_BYTES} characters. For a column, header = "{name}" keeps the link to the file.'
        )
    return name


def _parse_share(given: Any) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*", given) if isinstance(given, str) else None
    if not match:
        raise ValueError('Write a share with its percent sign, such as "5%".')
    return float(match[1]) / 100


_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_SECONDS |= {"month": 2629746, "year": 31556952}  # Gregorian means
_SECONDS |= {"s": 1, "min": 60, "m": 60, "h": 3600, "d": 86400, "w": 604800, "y": 31556952}


def _parse_duration(given: Any) -> timedelta:
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]+?)s?\s*", str(given))
    if not match or match[2] not in _SECONDS or float(match[1]) * _SECONDS[match[2]] > 1000 * _SECONDS["y"]:
        raise ValueError('Write a duration as a number and a unit, such as "5 minutes" or "3 years".')
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        close = get_close_matches(name, available_timezones(), n=1, cutoff=0.4) or ["Europe/Paris"]
        raise ValueError(f'"{name}" is not a time zone. Did you mean "{close[0]}"?') from None
    return name


_TEXT = {"type": "string"}

Name = Annotated[str, AfterValidator(_check_name)]
Zone = Annotated[str, AfterValidator(_check_zone)]
Share = Annotated[float, BeforeValidator(_parse_share), WithJsonSchema({**_TEXT, "pattern": "%$"})]
Duration = Annotated[timedelta, BeforeValidator(_parse_duration), WithJsonSchema(_TEXT)]
Strings = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    WithJsonSchema({"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}),
]
"""One text, or a list of them."""
