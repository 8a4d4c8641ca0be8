"""People in text with no columns to go by: a malformed line, a batch of unknown shape, a file's name."""

from __future__ import annotations

import re
from collections.abc import Callable

from entrepot.extract.delivery import TEXT
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search
from entrepot.project import Column
from entrepot.sql import quote, text, union
from entrepot.staging.keys import hash_key
from entrepot.staging.parsers import normalised_sql, sql_type
from entrepot.staging.raw import LINE

Traces = Callable[[], str | None]  # a local table of `trace`s: lower-case values that only they have

# A key may hold any of these characters, so a text is cut in each way, from coarse to fine.
_CUTS = (
    '"',
    r"[\t\r\n\"<>]",
    r"[;\t\r\n\"]",
    r"[,;|\t\r\n\"<>]",
    r"[,;|\s\"'<>:=\[\]{}()\\]",
    r"[,;|\s\"_./]",
    r"[^\pL\pN]",
)
_DAY = re.compile(r"(?<!\d)(\d{4}[-_.]\d\d[-_.]\d\d|\d\d[-_.]\d\d[-_.]\d{4})(?!\d)")


def lines_naming(search: Search, copy: RawBatchFile, suspects: str, traces: Traces) -> str:
    """A local table of the `_line`s, among the suspects, where a word is a sought key or a trace."""
    cells = ", ".join(["''", *map(quote, [*copy.raw.header, *({TEXT} & set(copy.raw.marks))])])
    texts = f"SELECT {LINE}, unnest([{cells}]) AS said FROM {copy.raw.scan(search.local)} WHERE {suspects}"
    return _mentions(search, copy, texts, traces)


def is_named(search: Search, copy: RawBatchFile, texts: list[str], traces: Traces) -> bool:
    """The same, for texts that go together: a file's name, or its headers."""
    select = f"SELECT 0 AS {LINE}, unnest([{', '.join(map(text, ['', *texts]))}]) AS said"
    return search.size(_mentions(search, copy, select, traces)) > 0


def is_named_after(search: Search, copy: RawBatchFile) -> bool:
    """Only a wildcard lets a key into a delivery's name. The 02 of a date is not customer 2."""
    source = copy.source
    if source and not re.search(r"\*|\{part\}", f"{source.files} {source.delta_files}"):
        return False
    return is_named(search, copy, [_DAY.sub(" ", copy.name)], lambda: None)


def _mentions(search: Search, copy: RawBatchFile, texts: str, traces: Traces) -> str:
    pieces = ", ".join(["[said]", *(f"regexp_split_to_array(said, {text(cut)})" for cut in _CUTS)])
    words = search.table(f"""
        SELECT {LINE}, trim(word) AS word FROM (
            SELECT {LINE}, unnest(CASE WHEN regexp_matches(said, '[^\\pL\\pN]')
                THEN list_distinct(flatten([{pieces}])) ELSE [said] END) AS word
            FROM ({texts})
        ) WHERE trim(word) <> ''""")
    found = [_naming(search, copy, words, among, key) for among, key in _keys(search, copy).items()]
    if known := traces():
        found.append(f"SELECT {LINE} FROM {words} WHERE lower(nfc_normalize(word)) IN (FROM {known})")
    return search.table(f"SELECT DISTINCT {LINE} FROM ({union([f'SELECT 0 AS {LINE} WHERE false', *found])})")


def _keys(search: Search, copy: RawBatchFile) -> dict[str, list[Column]]:
    """What a row of this file could name, each with the columns of its key."""
    kinds = search.project.subject_types
    every = {name: [kind.source.columns[part] for part in kind.key] for name, kind in kinds.items()}
    if copy.source is None:
        return every
    return {
        probe.among: [copy.source.columns[column] for column in probe.columns]
        for probe in search.probes(copy.source)
        if probe.among in kinds or not probe.columns[1:]
    }


def _naming(search: Search, copy: RawBatchFile, words: str, among: str, key: list[Column]) -> str:
    """The lines that have every part of a sought key."""
    parts = []
    for place, column in enumerate(key, start=1):
        value = (
            normalised_sql(column, "word")
            if column.kind == "text"
            else f"TRY_CAST(word AS {sql_type(column)})"
        )
        whole = "regexp_full_match(word, '-?\\d+')" if column.kind == "integer" else "true"
        parts.append(f"""
            SELECT {LINE}, id FROM {words}
            JOIN (SELECT word, {search.ident(hash_key([value], [column.type]))} AS part
                FROM (SELECT DISTINCT word FROM {words} WHERE {whole})) USING (word)
            JOIN {search.sought} ON part = {f"parts[{place}]" if key[1:] else "id"}
            WHERE among = {text(among)} AND before >= TIMESTAMPTZ {text(copy.at.isoformat())}""")
    return f"SELECT {LINE} FROM ({' INTERSECT '.join(parts)})"
