"""Matching of a raw batch's headers to the declared columns, with advice for when the headers change."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Container, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from entrepot.extract.delivery import BY_PATH
from entrepot.extract.files.headers import find_rivalries, normalise_header
from entrepot.project import Source
from entrepot.project.columns import Column
from entrepot.project.settings import MAX_NAME_BYTES
from entrepot.project.sources import RESERVED_COLUMNS

if TYPE_CHECKING:
    from entrepot.staging.raw import RawFile

_MAX_LISTED = 8


@dataclass(frozen=True)
class Matching:
    """The result of matching headers to declared columns."""

    found: Mapping[str, str]  # maps each declared column to its name in the raw batch
    ambiguous: tuple[str, ...]  # a message for each column that matches several headers
    missing: Mapping[str, str]  # a message for each missing column that is not optional
    notes: tuple[str, ...]


def match_headers(
    source: Source, raw: RawFile, columns: Mapping[str, Column] | None = None, spare: Container[str] = ()
) -> Matching:
    """Match the batch's headers to `columns`, which default to the source's columns.

    `spare` columns get a value elsewhere, such as the file's name, so they are never reported as missing.
    """
    columns = {
        n: c for n, c in (columns or source.columns).items() if not (c.is_derived or n in source.lacks)
    }
    if source.partial_updates and raw.about.get("kind") == "changes":
        columns |= {
            n: columns[n].model_copy(update={"optional": True}) for n in source.value_columns if n in columns
        }
    table = f"[sources.{source.name}.columns]"
    headers = {name: header.strip() for name, header in raw.header.items()}
    claimed = {wanted for name, column in columns.items() for wanted in column.header or [name]}
    by_normal_form: dict[str, list[str]] = {}
    for name, header in headers.items():
        if header not in claimed:
            by_normal_form.setdefault(normalise_header(header), []).append(name)
    if BY_PATH in raw.marks:
        rivalries = find_rivalries({name: column.header for name, column in columns.items()})
        candidates = {
            n: _find_by_path(n, c, headers, by_normal_form, rivalries[n]) for n, c in columns.items()
        }
    else:
        candidates = {n: _find_candidates(n, c, headers, by_normal_form) for n, c in columns.items()}

    mentioned = (
        *source.columns,
        *source.control_columns,
        *([source.cursor.column] if source.cursor else []),
        *([source.record_type.column or ""] if source.record_type else []),
    )
    known = set(map(normalise_header, mentioned)) - set(map(normalise_header, columns))
    used = {name for found in candidates.values() for name in found}
    undeclared = [
        header
        for name, header in headers.items()
        if name not in used and header and normalise_header(header) not in known
        if not any(
            fnmatchcase(header.lower(), p.lower().replace("[", "[[]")) for p in (*source.ignore, *source.drop)
        )
    ]
    undeclared = list(dict.fromkeys(undeclared)) if used else []  # if none match, they may be data values
    lacking, notes = {}, []
    for name in [name for name, found in candidates.items() if not found and name not in spare]:
        column, similar = columns[name], _guess_renamed_header(name, columns[name], undeclared)
        renamed = similar and _suggest_settings(name, column, f"header = {_toml([*column.header, similar])}")
        if not column.optional:
            lacking[name] = f"The column {name} is missing. " + (
                f"If it is now {_toml(similar)}, write under {table}: {renamed}"
                if similar
                else f"If it has another name, give that as its header. If deliveries may lack it, "
                f"write under {table}: {_suggest_settings(name, column, 'optional = true')}"
            )
        elif similar:
            notes.append(f"If {_toml(similar)} is the column {name}, write under {table}: {renamed}")
    if not used and lacking:
        lacking = dict.fromkeys(
            lacking,
            f"No declared column is among its headers ({', '.join(list(lacking)[:_MAX_LISTED])}). "
            f"See that it is the right delivery, or give each column its header under {table}.",
        )
    if undeclared:
        notes.append(_undeclared_message(source, undeclared))
    unclear = [
        _ambiguous_message(name, columns[name], found, headers, table)
        for name, found in candidates.items()
        if found[1:]
    ]
    found = {name: found[0] for name, found in candidates.items() if len(found) == 1}
    return Matching(found, tuple(unclear), lacking, tuple(notes))


def column_name(header: str, taken: Container[str] = ()) -> str:
    """Suggest a valid column name for a header, avoiding the names in `taken`."""
    header = re.sub(r"(?i)\bn[°º]|#", " no ", header)
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", header.replace("%", " pct "))
    plain = "".join(c for c in unicodedata.normalize("NFKD", spaced) if not unicodedata.combining(c))
    stem = "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFC", plain).casefold())) or "column"
    if not stem[0].isalpha():
        stem = f"n_{stem}"
    elif stem in RESERVED_COLUMNS:
        stem = f"source_{stem}"
    if len(stem.encode()) > MAX_NAME_BYTES - 5:  # leave room for a numeric suffix
        stem = stem.encode()[: MAX_NAME_BYTES - 5].decode(errors="ignore").rsplit("_", 1)[0]
    name, number = stem, 1
    while name in taken:
        number += 1
        name = f"{stem}_{number}"
    return name


def _find_candidates(
    name: str, column: Column, headers: dict[str, str], by_normal_form: dict[str, list[str]]
) -> list[str]:
    """Return the raw columns that match a declared one: by position, exact header or normalised header."""
    if column.position:
        placed = list(headers)[column.position - 1 : column.position]
        expected = set(map(normalise_header, column.header))
        return [found for found in placed if not expected or normalise_header(headers[found]) in expected]
    for wanted in (column.header, (name,)):
        exact = [found for found, header in headers.items() if header in wanted]
        exact = exact or [found for found in wanted if found in headers]  # a duplicate, like "Voix (2)"
        alike = [
            found
            for word in dict.fromkeys(map(normalise_header, wanted))
            if word
            for found in by_normal_form.get(word, ())
        ]
        if exact or alike:
            return exact or alike
    return []


def _find_by_path(
    name: str,
    column: Column,
    headers: dict[str, str],
    by_normal_form: dict[str, list[str]],
    rivalries: set[str],
) -> list[str]:
    """Return the fields of a nested record that match a column: never by position, nor another column's."""
    exact = [found for found, header in headers.items() if header in (column.header or [name])]
    forms = [form for form in map(normalise_header, (*column.header, name)) if form not in rivalries]
    return exact or next(filter(None, map(by_normal_form.get, forms)), [])


def _guess_renamed_header(name: str, column: Column, undeclared: list[str]) -> str | None:
    """Return the undeclared header that is most likely the missing column's new name, or None."""

    def similarity(header: str) -> float:
        pairs = [(normalise_header(header), normalise_header(wanted)) for wanted in (name, *column.header)]
        return max(0.8 if b in a or a in b else SequenceMatcher(None, a, b).ratio() for a, b in pairs)

    if len(undeclared) == 1 and not column.optional:
        return undeclared[0]
    best = max(undeclared[:200], key=similarity, default=None)
    return best if best and similarity(best) >= 0.6 else None


def _ambiguous_message(
    name: str, column: Column, found: list[str], headers: dict[str, str], table: str
) -> str:
    positions = {raw: position for position, raw in enumerate(headers, start=1)}
    listed = " and ".join(f"{_toml(headers[raw])} (position {positions[raw]})" for raw in found[:_MAX_LISTED])
    choice = f"header = {_toml(headers[found[0]])}"
    if len({headers[raw] for raw in found}) < len(found):
        choice += f", position = {positions[found[0]]}"
    suggestion = _suggest_settings(name, column, choice)
    return f"The column {name} could be {listed}. Choose under {table}: {suggestion}"


def _undeclared_message(source: Source, headers: list[str]) -> str:
    taken, lines = {name.lower() for name in source.columns}, []
    for header in headers[:_MAX_LISTED]:
        taken.add(name := column_name(header, taken))
        named = "" if normalise_header(name) == normalise_header(header) else f", header = {_toml(header)}"
        lines.append(_toml_line(name, "text", f"optional = true{named}"))
    more = f" and {len(headers) - len(lines)} more" if headers[_MAX_LISTED:] else ""
    return (
        f"Not declared, so kept only in the raw batch: {', '.join(map(_toml, headers[:_MAX_LISTED]))}{more}. "
        f"To load, add under [sources.{source.name}.columns]: {'; '.join(lines)}"
    )


def _suggest_settings(name: str, column: Column, settings: str) -> str:
    """Return the text that suggests new settings for a column.

    It is a whole TOML line only if pasting it over the old line would lose no setting, such as `personal`.
    """
    if column.model_fields_set - {"type", "header"}:
        return f"{settings}, among the settings of {name}"
    return _toml_line(name, column.type, settings)


def _toml_line(name: str, kind: str, settings: str) -> str:
    key = name if re.fullmatch(r"\w+", name, re.ASCII) else _toml(name)
    return f'{key} = {{ type = "{kind}", {settings} }}'


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
