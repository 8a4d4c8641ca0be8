"""Tells from a column's name and values what kind of personal data it would be, on a person's rows."""

import re
from collections.abc import Mapping
from functools import lru_cache

from duckdb import DuckDBPyConnection

from entrepot.discover import identifiers, keywords
from entrepot.discover.drafts import Draft, DraftColumn, Nature

_CHECKED_VALUES = 200
_MAX_NAMES = 100_000


def classify_columns(local: DuckDBPyConnection, draft: Draft) -> None:
    """Set `nature` on each column that may be personal, and `holds` where its values show that."""
    for column in draft.columns.values():
        if column.is_reference or column.sql == "NULL" or column.name == "part":
            continue
        is_read = column.kind in ("text", "integer", "json") and not column.is_binary
        values = read_values(local, draft, column) if is_read else []
        if column.kind in ("text", "integer") and not column.ambiguous_type:
            column.holds = identifiers.recognise(values, may_be_numbers=not _is_business_number(column))
        if column.holds:
            column.nature = "contact"
        else:
            column.nature = _classify_name(draft, column) or _classify_text(column, values)
        if column.holds and column.kind == "integer" and draft.key != [column.name] and not draft.is_declared:
            column.type = "text"  # or it would be summed as a measure


def read_values(
    local: DuckDBPyConnection, draft: Draft, column: DraftColumn, limit: int = _CHECKED_VALUES
) -> list[str]:
    """Return some of a column's distinct values, from all over its range and the same ones each time."""
    found = local.execute(
        f"SELECT DISTINCT {column.sql} AS value FROM {draft.table} WHERE value NOT NULL "
        f"ORDER BY hash(value) LIMIT {limit}"
    )
    return [value for (value,) in found.fetchall() if re.search(r"\w\w", value) and value != "NULL"]


def find_known_names(local: DuckDBPyConnection, drafts: Mapping[str, Draft]) -> None:
    """Classify the columns whose values are mostly the names of the people of some source."""
    for people in (draft for draft in drafts.values() if draft.is_people):
        if not (parts := [c.sql for c in people.columns.values() if c.nature == "name"]):
            continue
        known = None
        for draft in drafts.values():
            for column in draft.value_columns:
                if column.kind != "text" or column.nature not in (None, "free text") or column.is_reference:
                    continue
                values = list(map(split_words, read_values(local, draft, column)))
                phrases = [words for words in values if len(words) > 1]  # one word may be a colour or a town
                if 2 * len(phrases) > len(values):
                    known = _read_names(local, people, parts) if known is None else known
                    if 2 * sum(words in known for words in phrases) > len(values):
                        column.nature, column.holds = "name", f"names from {people.name}"
                        column.names_staff = people.name in keywords.STAFF


def _read_names(local: DuckDBPyConnection, people: Draft, parts: list[str]) -> set[frozenset[str]]:
    """Return the words of the people's names: of each part, and of all parts together."""
    rows = local.execute(f"SELECT DISTINCT {', '.join(parts)} FROM {people.table} LIMIT {_MAX_NAMES}")
    texts = {text for row in rows.fetchall() for text in (*row, " ".join(filter(None, row)))}
    return set(map(split_words, texts))


@lru_cache(maxsize=4096)
def split_words(value: str | None) -> frozenset[str]:
    """Return the words of a name, in any order and case, without initials."""
    return frozenset(re.findall(r"[^\W\d_]{2,}", (value or "").casefold()))


def is_person_code(column: DraftColumn) -> bool:
    """True if the column identifies a person by a code, as `customer_id` does."""
    numbered = column.examples and all(re.search(r"\d", value) for value in column.examples)
    coded = keywords.is_code(column.name) or (numbered and is_person_noun(column))
    entity = keywords.stem(column.name).rpartition("_")[2]
    is_person = entity in keywords.PEOPLE or entity in keywords.STAFF_ROLE
    return bool(coded) and column.kind in ("text", "integer") and not column.is_reference and is_person


def is_person_noun(column: DraftColumn) -> bool:
    """True for a text column named like `client`, but not for `client_type` or a count of `clients`."""
    name = column.name
    return (
        column.kind == "text"
        and name in keywords.PEOPLE
        and "_" not in name
        and name == keywords.singular(name)
    )


def _is_business_number(column: DraftColumn) -> bool:
    """True if the name says that its numbers count, cost or identify something other than a person."""
    kinds = (keywords.MONEY, keywords.QUANTITY, keywords.EVENTS, keywords.GOODS)
    return any(column.name in kind for kind in kinds) and (
        keywords.is_code(column.name) or column.is_number or column.name in keywords.GOODS
    )


def _classify_name(draft: Draft, column: DraftColumn) -> Nature | None:
    name = column.name
    if name in keywords.BIRTH and column.kind != "boolean":
        return "contact"
    if name in keywords.PICTURE and draft.name in keywords.PEOPLE and column.kind == "text":
        return "contact"
    if name in keywords.SENSITIVE and column.kind == "text":
        return "sensitive"
    if column.kind not in ("text", "integer") or name in keywords.CATEGORY:
        return None
    if name in keywords.PERSONAL_NUMBER or name in keywords.PHONE:
        return "contact" if _are_long(column) else None
    if name in keywords.STREET_NUMBER:
        return "contact"
    if name in keywords.POSTCODE:
        return "postcode"
    if column.kind != "text" or is_person_code(column):
        return None
    if name in keywords.CITY:
        return "city"
    if name in keywords.CONTACT and name not in keywords.IDENTIFIER:
        return "contact"
    if is_person_noun(column) or name in keywords.ADDRESSEE or name in keywords.GIVEN_NAME:
        return "name"
    if name in keywords.NAME:
        is_own = name.split("_")[0] in keywords.NAME and draft.name in keywords.PEOPLE
        return "name" if is_own or name in keywords.PEOPLE or name in keywords.STAFF_ROLE else None
    return "name" if name in keywords.STAFF_ROLE and "_" not in name.removesuffix("_by") else None


def _are_long(column: DraftColumn) -> bool:
    """False for counts, such as those of `phone_calls`."""
    return not column.examples or any(len(value) > 6 or not value.isdigit() for value in column.examples)


def _classify_text(column: DraftColumn, values: list[str]) -> Nature | None:
    """Return "free text" for what people write as they like, and for JSON that has personal fields."""
    name = column.name
    if column.kind == "json":
        fields = {field.lower() for value in values for field in re.findall(r'"(\w+)"\s*:', value)}
        kinds = (keywords.CONTACT, keywords.PHONE, keywords.GIVEN_NAME, keywords.PERSONAL_NUMBER)
        return "contact" if any(field in kind for field in fields for kind in kinds) else None
    if column.kind != "text" or column.ambiguous_type or name in keywords.CATEGORY:
        return None
    if name in keywords.FREE_TEXT and not keywords.is_code(name):
        return "free text"
    if name in keywords.GOODS or name in keywords.ORGANISATION or name in keywords.REGION:
        return None
    is_varied = column.distinct > min(column.filled / 2, 200)  # unlike a list of choices
    has_phrases = 3 * sum(len(split_words(value)) > 1 and " " in value for value in values) > len(values)
    return "free text" if is_varied and has_phrases else None
