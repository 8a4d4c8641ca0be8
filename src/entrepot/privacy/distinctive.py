"""Finds the distinctive values of the people in an erasure: names, addresses and numbers that only they have.

A value is taken from the cells that the erasure removes. It is left out if it is short, if its column holds
categories such as a city, or if someone else has it too.
"""

import re
from collections.abc import Iterator, Mapping

from entrepot.privacy.erasure_plan import ErasurePlan
from entrepot.privacy.phrases import Phrases, words_sql
from entrepot.privacy.raw_edits import RawEdits
from entrepot.project import Source
from entrepot.sql import quote, text, union
from entrepot.staging.raw import LINE
from entrepot.vault.layout import satellites

_MIN_LETTERS, _MIN_DIGITS, _MAX_WORDS = 4, 8, 12
_PLACEHOLDERS = "unknown|none|null|test|anonymous|other|true|false|missing|deleted|not available|erased \\w+"
_DATE = r"(\d{4} \d\d? \d\d?|\d\d? \d\d? \d{4}|(19|20)\d\d[01]\d[0-3]\d)([t ].*)?"
_ADDRESS = r"[^@\s]+@[^@\s]+\.[^@\s]+"
_IBAN = r"[A-Z]{2}\d\d( ?[A-Z\d]){11,30}"
_LONG_NUMBER = r"[a-z]{0,2}\d\d[a-z]{0,4}\d{7}\w*"  # an IBAN, or the number of a card or a telephone
_CATEGORY_COLUMN = re.compile(
    r"(^|[\W_])(city|town|ville|stadt|ort|country|pays|land|region|state|province|county|district|gender|sex"
    r"|title|salutation|language|nationality|citizenship|job|occupation|profession|role|department|segment"
    r"|status|category|type|tier|birthplace)($|[\W_])",
    re.IGNORECASE,
)
_NAME_COLUMN = re.compile(r"name|(^|[\W_])(pre)?nom|holder|login", re.IGNORECASE)
_FIRST_NAME = re.compile(r"(first|given|fore|vor)[\W_]?name|prenom", re.IGNORECASE)
_LAST_NAME = re.compile(r"(last|family|sur|nach)[\W_]?name|^nom$", re.IGNORECASE)


def find_distinctive_values(plan: ErasurePlan) -> Phrases:
    """Return the distinctive values of the plan's people, from the vault and from the raw batches."""
    search = plan.search
    origins = search.temp_table(
        "SELECT '' AS source, '' AS place, '' AS said, false AS is_person, false AS is_name WHERE false"
    )
    for select in [*_select_vault_values(plan), *_select_raw_values(plan)]:
        search.local.execute(f"INSERT INTO {origins} SELECT DISTINCT * FROM ({select}) WHERE said NOT NULL")
    # One plain word says little, unless it is from the person's own row or is a name.
    origins = search.temp_table(f"""
        SELECT DISTINCT source, place, is_person, value,
            CASE WHEN regexp_full_match(trim(said), {text(_ADDRESS)}) THEN lower(trim(said)) END AS address
        FROM (
            SELECT *, array_to_string(words, ' ') AS value, array_to_string(words, '') AS joined
            FROM (SELECT *, {words_sql("said")} AS words FROM (SELECT DISTINCT * FROM {origins}))
        )
        WHERE len(words) <= {_MAX_WORDS} AND NOT regexp_full_match(value, {text(f"{_PLACEHOLDERS}|{_DATE}")})
        AND length(joined) >= CASE WHEN regexp_full_match(joined, '\\d+') THEN {_MIN_DIGITS}
            WHEN regexp_matches(joined, '\\p{{Han}}') THEN 2 ELSE {_MIN_LETTERS} END
        AND (is_person OR is_name OR NOT regexp_full_match(value, '\\pL+'))""")
    candidates = Phrases(search, search.temp_table(_select_spellings(origins)))
    if not candidates:
        return candidates
    shared = search.temp_table(union(_select_shared_values(plan, candidates)))
    # A value from their own row is theirs unless another person has it in the same column. A value from a row
    # about them, such as a payee's name, must not be on the row of any other person either.
    distinctive = f"""
        SELECT value FROM {origins} AS o GROUP BY value HAVING CASE WHEN bool_or(is_person)
            THEN NOT bool_or(
                is_person AND [value, place] IN (SELECT [value, place] FROM {shared} WHERE is_person))
            ELSE value NOT IN (SELECT value FROM {shared} WHERE is_person) AND NOT bool_and(
                [value, source, place] IN (SELECT [value, source, place] FROM {shared})) END"""
    return Phrases(search, search.temp_table(f"FROM {candidates.table} WHERE value IN ({distinctive})"))


def _select_spellings(origins: str) -> str:
    """Return a SELECT for `Phrases`. A long number is also looked for in one piece, and in groups."""
    groups = (f"array_to_string(regexp_extract_all(joined, '.{{1,{size}}}'), ' ')" for size in (2, 4))
    return f"""
        SELECT DISTINCT value, address, unnest(
            CASE WHEN address IS NULL AND regexp_full_match(joined, {text(_LONG_NUMBER)})
            THEN [value, joined, {", ".join(groups)}] ELSE [value] END) AS phrase
        FROM (SELECT value, address, replace(value, ' ', '') AS joined FROM {origins})"""


def _list_identifying_columns(plan: ErasurePlan, source: Source) -> list[str]:
    """Return the declared columns whose values may tell one person from all others."""
    scope = plan.project.erasure_scopes[source.name]
    keys = {column for key in filter(None, [scope.person, *scope.person_keys]) for column in key.columns}
    if scope.person:  # another person's key, on their row, is not theirs
        keys = set(scope.person.columns)
    return [
        name
        for name, column in source.stored_columns.items()
        if (name in keys or (column.personal and not column.references))
        and column.kind in ("text", "integer")
        and not (column.special or column.allowed or _CATEGORY_COLUMN.search(name))
    ]


def _add_full_names(columns: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Return each column's name and SQL by a label, and also the first and last name together.

    Many people may share each of the two, and yet nobody both.
    """
    found = {name: (name, sql) for name, sql in columns.items()}
    first, last = (next(filter(kind.search, columns), None) for kind in (_FIRST_NAME, _LAST_NAME))
    if first and last:
        for one, other in ((first, last), (last, first)):
            found[f"{one} {other}"] = (last, f"{columns[one]} || ' ' || {columns[other]}")
    return found


def _select_values(source: Source, rows: str, columns: Mapping[str, tuple[str, str]]) -> str:
    """Return a SELECT of the values in `columns`, each given as the condition for taking it and its SQL."""
    cells = ", ".join(
        f"{{'place': {text(place)}, 'is_name': {bool(_NAME_COLUMN.search(place))}, "
        f"'said': CASE WHEN {condition} THEN CAST({sql} AS VARCHAR) END}}"
        for place, (condition, sql) in columns.items()
    )
    return f"""
        SELECT {text(source.name)}, c.place, c.said, _gone, c.is_name
        FROM (SELECT m._gone, unnest([{cells}]) AS c FROM {rows})"""


def _take_if_erased(columns: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    return {
        place: (f"m._gone OR list_contains(m._lost, {text(name)})", sql)
        for place, (name, sql) in _add_full_names(columns).items()
    }


def _select_vault_values(plan: ErasurePlan) -> Iterator[str]:
    for vault in plan.vault_matches.values():
        if columns := {name: quote(name) for name in _list_identifying_columns(plan, vault.source)}:
            yield _select_values(vault.source, f"{vault.matches} AS m", _take_if_erased(columns))


def _list_raw_columns(plan: ErasurePlan, edits: RawEdits) -> dict[str, str]:
    """Return SQL for the identifying columns that a raw file has, by their declared names."""
    assert edits.file.source
    found = edits.file.matching.found
    wanted = _list_identifying_columns(plan, edits.file.source)
    return {name: f"r.{quote(found[name])}" for name in wanted if name in found}


def _select_raw_values(plan: ErasurePlan) -> Iterator[str]:
    """Yield SELECTs of the values in raw batches. Of undeclared ones, only those that are surely personal."""
    for edits in plan.file_edits:
        if not (edits.matches and (source := edits.file.source)):
            continue
        columns = _take_if_erased(_list_raw_columns(plan, edits))
        undeclared = {name: f"r.{quote(name)}" for name in edits.file.undeclared if name not in columns}
        for place, (_, sql) in _add_full_names(undeclared).items():
            looks_personal = f"regexp_full_match(trim({sql}), {text(f'{_ADDRESS}|{_IBAN}')})"
            is_name = place.lower() == "name" or _FIRST_NAME.search(place) or _LAST_NAME.search(place)
            columns[place] = ("m._gone" if is_name else f"(m._gone OR m._owned) AND {looks_personal}", sql)
        if columns:
            scan = edits.file.raw.scan(plan.search.local)
            rows = f"{scan} AS r JOIN {edits.matches} AS m ON m.{LINE} = r.{LINE}"
            yield _select_values(source, rows, columns)


def _select_shared_values(plan: ErasurePlan, candidates: Phrases) -> Iterator[str]:
    """Yield SELECTs of the values that others have: in the vault, or in a source's latest raw batch."""
    search, engine = plan.search, plan.search.engine
    yield "SELECT '' AS source, '' AS place, '' AS value, false AS is_person WHERE false"

    def select(name: str, rows: str, columns: Mapping[str, str]) -> str:
        with_full_names = {place: sql for place, (_, sql) in _add_full_names(columns).items()}
        is_person = bool(plan.project.erasure_scopes[name].person)
        found = candidates.count_matches(rows, with_full_names)
        return f"SELECT {text(name)}, place, value, {is_person} FROM {found}"

    latest = {e.file.source.name: e for e in plan.file_edits if e.matches and e.file.source}
    for name, scope in plan.project.erasure_scopes.items():
        source, theirs = plan.project.sources[name], "_gone" if scope.person else "_owned OR _changed"
        stored = plan.vault_matches.get(name)
        if not (scope.person or stored or name in latest):
            continue
        for satellite in satellites(source):
            if columns := [c for c in _list_identifying_columns(plan, source) if c in satellite.columns]:
                with engine.transaction():
                    rows = candidates.download_candidates(
                        satellite.table(engine.dialect), columns, ["hash_key"]
                    )
                    if stored:
                        own_keys = f"SELECT hash_key FROM {stored.matches} WHERE {theirs}"
                        rows += f" ANTI JOIN ({own_keys}) USING (hash_key)"
                    found = select(name, rows, {column: quote(column) for column in columns})
                yield found
        if edits := latest.get(name):
            undeclared = {column: f"r.{quote(column)}" for column in edits.file.undeclared}
            own_lines = (
                f"(SELECT {LINE} FROM {edits.matches} WHERE {theirs} UNION SELECT {LINE} FROM {edits.table})"
            )
            rows = f"{edits.file.raw.scan(search.local)} AS r ANTI JOIN {own_lines} USING ({LINE})"
            if in_file := undeclared | _list_raw_columns(plan, edits):
                yield select(name, rows, in_file)
