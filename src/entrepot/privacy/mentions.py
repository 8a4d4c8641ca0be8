"""Finds people in text that has no known columns: a malformed line, unknown headers, or a file's name.

The text is split into words. It mentions a person if it has every part of their key, or one of their traces.
A trace is a text that only they have in the vault, such as their email address.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

from entrepot.extract.delivery import TEXT
from entrepot.privacy.minimiser import Minimiser
from entrepot.privacy.phrases import store_texts
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search
from entrepot.project import Column, Source
from entrepot.project.people import SubjectType
from entrepot.sql import quote, text, union
from entrepot.staging.keys import hash_key
from entrepot.staging.parsers import normalised_sql, sql_type
from entrepot.staging.raw import LINE
from entrepot.staging.rows import IS_LEFT_OUT
from entrepot.workspace import Workspace

GetTraces = Callable[[], str | None]  # returns a local table of lower-case traces, built only if needed

# A key may hold any of these characters, so a text is split in each way, from coarse to fine.
_SEPARATORS = (
    '"',
    r"[\t\r\n\"<>]",
    r"[;\t\r\n\"]",
    r"[,;|\t\r\n\"<>]",
    r"[,;|\s\"'<>:=\[\]{}()\\]",
    r"[,;|\s\"_./]",
    r"[^\pL\pN]",
)
_DATE = re.compile(r"(?<!\d)(\d{4}[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]\d{4})(?!\d)")


def find_mentioning_lines(search: Search, file: RawBatchFile, condition: str, get_traces: GetTraces) -> str:
    """Return a local table of each `_line` that meets the SQL `condition` and mentions a sought person."""
    cells = ", ".join(["''", *map(quote, [*file.raw.header, *({TEXT} & set(file.raw.marks))])])
    texts = f"SELECT {LINE}, unnest([{cells}]) AS said FROM {file.raw.scan(search.local)} WHERE {condition}"
    lines = _find_mentions(search, file, texts, get_traces)
    if file.raw.left_out and (traces := get_traces()):  # a note is prose, with a name of several words in it
        search.local.execute(f"""
            INSERT INTO {lines} SELECT {LINE} FROM {file.raw.scan(search.local)} SEMI JOIN {traces}
                ON contains(trace, ' ') AND contains(lower(nfc_normalize({TEXT})), trace)
            WHERE ({condition}) AND {IS_LEFT_OUT} AND {LINE} NOT IN (FROM {lines})""")
    return lines


def is_mentioned(search: Search, file: RawBatchFile, texts: list[str], get_traces: GetTraces) -> bool:
    """True if texts that belong together, such as a file's headers, mention a sought person."""
    select = f"SELECT 0 AS {LINE}, unnest([{', '.join(map(text, ['', *texts]))}]) AS said"
    return search.count_rows(_find_mentions(search, file, select, get_traces)) > 0


def is_named_after_person(search: Search, file: RawBatchFile) -> bool:
    """True if the delivery's name has a sought key in it.

    Only a wildcard in the source's pattern lets a key into the name. Dates are ignored, so that the 02 of a
    date is not taken for customer 2.
    """
    return has_free_names(file.source) and is_mentioned(
        search, file, [_DATE.sub(" ", file.delivery)], lambda: None
    )


def has_free_names(source: Source | None) -> bool:
    """True if the sender chooses some of a file's name. That is assumed of a source that was removed."""
    return not source or any(re.search(r"\*|\{part\}", s.files or "") for s in source.all_layouts.values())


def has_sought_key(workspace: Workspace, search: Search, kind: SubjectType, words: Iterable[str]) -> bool:
    """True if every part of a sought key is among some words, which have not been pseudonymised."""
    table, minimiser, found = store_texts(search, words), Minimiser(workspace, kind.source), []
    for position, name in enumerate(kind.key, start=1):
        column = kind.source.columns[name]
        part = search.id_sql(hash_key([_parse_sql(column, minimiser.pseudonym(name, "said"))], [column.type]))
        found.append(f"{f'parts[{position}]' if kind.key[1:] else 'id'} IN (SELECT {part} FROM {table})")
    return search.count_rows(f"{search.sought} WHERE among = {text(kind.name)} AND {' AND '.join(found)}") > 0


def _parse_sql(column: Column, word: str) -> str:
    """Return SQL for a word as a value of a key column, or null if it cannot be one."""
    if column.kind == "text":
        return normalised_sql(column, word)
    is_candidate = f"regexp_full_match({word}, '-?\\d+')" if column.kind == "integer" else "true"
    return f"CASE WHEN {is_candidate} THEN TRY_CAST({word} AS {sql_type(column)}) END"


def _find_mentions(search: Search, file: RawBatchFile, texts: str, get_traces: GetTraces) -> str:
    """Return a local table of each `_line` that mentions a sought person. `texts` selects `(_line, said)`."""
    pieces = ", ".join(
        ["[said]", *(f"regexp_split_to_array(said, {text(separator)})" for separator in _SEPARATORS)]
    )
    words = search.temp_table(f"""
        SELECT {LINE}, trim(word) AS word FROM (
            SELECT {LINE}, unnest(CASE WHEN regexp_matches(said, '[^\\pL\\pN]')
                THEN list_distinct(flatten([{pieces}])) ELSE [said] END) AS word
            FROM ({texts})
        ) WHERE trim(word) <> ''""")
    found = [
        _select_lines_with_key(search, file, words, among, key)
        for among, key in _list_key_columns(search, file).items()
    ]
    if traces := get_traces():
        found.append(f"SELECT {LINE} FROM {words} WHERE lower(nfc_normalize(word)) IN (FROM {traces})")
    return search.temp_table(
        f"SELECT DISTINCT {LINE} FROM ({union([f'SELECT 0 AS {LINE} WHERE false', *found])})"
    )


def _list_key_columns(search: Search, file: RawBatchFile) -> dict[str, list[Column]]:
    """Return the key columns of each subject type or hub that a row of this file could refer to."""
    kinds = search.project.subject_types
    all_keys = {name: [kind.source.columns[part] for part in kind.key] for name, kind in kinds.items()}
    if file.source is None:
        return all_keys
    return {
        probe.target: [file.source.columns[column] for column in probe.columns]
        for probe in search.list_probes(file.source)
        if probe.target in kinds or not probe.columns[1:]
    }


def _select_lines_with_key(
    search: Search, file: RawBatchFile, words: str, target: str, key: list[Column]
) -> str:
    """Return a SELECT of the lines whose words include every part of a sought key."""
    parts = []
    for position, column in enumerate(key, start=1):
        value = _parse_sql(column, "word")
        parts.append(f"""
            SELECT {LINE}, id FROM {words}
            JOIN (SELECT word, {search.id_sql(hash_key([value], [column.type]))} AS part
                FROM (SELECT DISTINCT word FROM {words} WHERE {value} NOT NULL)) USING (word)
            JOIN {search.sought} ON part = {f"parts[{position}]" if key[1:] else "id"}
            WHERE among = {text(target)} AND before >= TIMESTAMPTZ {text(file.delivered_at.isoformat())}""")
    return f"SELECT {LINE} FROM ({' INTERSECT '.join(parts)})"
