"""Proposes which columns refer to other sources, and which identify or describe a person."""

import re
from collections.abc import Mapping

from duckdb import DuckDBPyConnection

from entrepot.discover import keywords
from entrepot.discover.drafts import Draft, DraftColumn


def propose_references(local: DuckDBPyConnection, drafts: Mapping[str, Draft]) -> None:
    """Set `references` on each column that matches the key of exactly one source, and align their types."""
    targets = [draft for draft in drafts.values() if len(draft.key) == 1]
    for draft in drafts.values():
        for column in draft.columns.values():
            if column.kind in ("text", "integer") and column.sql != "NULL" and draft.key != [column.name]:
                matches = [target for target in targets if _refers_to(local, draft, column, target)]
                matches = [target for target in matches if _is_named_after(column.name, target)] or matches
                if len(matches) == 1:
                    column.settings["references"] = matches[0].name
    for target in targets:  # a key and its references share one type: text, if they differ
        key_columns = [target.columns[target.key[0]]]
        key_columns += [
            column for draft in drafts.values() for column in draft.references if column.target == target.name
        ]
        if len({column.type for column in key_columns if column.filled}) > 1:
            key_columns[0].type = "text"
        for column in key_columns:
            column.type = key_columns[0].type


def propose_privacy(drafts: Mapping[str, Draft]) -> None:
    """Mark the sources and columns that identify people as `subject`, and their data as `personal`.

    Columns that look personal but lead to no subject only get a warning.
    """
    for draft in drafts.values():
        has_person_name = any(column.name in keywords.GIVEN_NAME for column in draft.value_columns)
        has_contact = any(map(is_contact, draft.value_columns))
        named_as_people = draft.name.rpartition("_")[2] in keywords.PEOPLE or (
            draft.name in keywords.PEOPLE and has_person_name
        )
        looks_like_people = (
            has_person_name
            and has_contact
            and not draft.references
            and not any(map(_is_person_code, draft.value_columns))
        )
        if (
            draft.name not in keywords.EVENTS
            and (named_as_people or looks_like_people)
            and len(draft.key) == 1
            and not draft.row_id
        ):
            draft.settings["subject"] = True
    for draft in drafts.values():
        personal = [
            column for column in draft.value_columns if not column.target and _is_personal(draft, column)
        ]
        linked = _leads_to_a_person(draft, drafts, set())
        subjects = [c for c in draft.value_columns if _is_person_code(c)] or [
            c for c in personal if _holds_emails(c)
        ]
        subjects = subjects or [c for c in personal if _is_person_noun(c)]
        has_own_subject = personal and subjects and not linked
        if has_own_subject:
            subjects[0].settings["subject"] = True
            subjects[0].comment = "says whom the row is about"
            personal, linked = [column for column in personal if column is not subjects[0]], True
        if linked:
            for column in draft.value_columns:
                free_text = column.name in keywords.FREE_TEXT and column.kind == "text" and not column.target
                if column in personal or (free_text and not keywords.is_code(column.name)):
                    column.settings["personal"] = True
            marked = {"personal", "subject"}
            kept = [
                c.name for c in draft.value_columns if c.kind == "text" and not marked & c.settings.keys()
            ]
            if has_own_subject and kept:
                draft.warnings.append(
                    f"Erasing a person keeps {', '.join(kept)}. Mark any that tell of them personal = true."
                )
        elif personal:
            draft.warnings.append(
                f"These may be personal: {', '.join(column.name for column in personal)}. "
                "If so, say whose they are with subject, and mark them personal = true."
            )


def is_contact(column: DraftColumn) -> bool:
    """True if the column can reach or single out a person, as an address, a phone or a birth date can."""
    kinds = (keywords.CONTACT, keywords.PHONE, keywords.BIRTH)
    return _holds_emails(column) or any(column.name in kind for kind in kinds)


def _holds_emails(column: DraftColumn) -> bool:
    return bool(column.examples) and all(re.fullmatch(r"\S+@\S+\.\w+", value) for value in column.examples)


def _is_person_code(column: DraftColumn) -> bool:
    """True if the column identifies a person by a code, as `customer_id` does."""
    numbered = column.examples and all(re.search(r"\d", value) for value in column.examples)
    coded = keywords.is_code(column.name) or (numbered and _is_person_noun(column))
    entity = keywords.stem(column.name).rpartition("_")[2]
    return (
        bool(coded) and column.kind in ("text", "integer") and not column.target and entity in keywords.PEOPLE
    )


def _is_person_noun(column: DraftColumn) -> bool:
    """True for a text column named like `client`, but not for `client_type` or a count of `clients`."""
    name = column.name
    return (
        column.kind == "text"
        and name in keywords.PEOPLE
        and "_" not in name
        and name == keywords.singular(name)
    )


def _is_personal(draft: Draft, column: DraftColumn) -> bool:
    name = column.name
    if column.kind == "boolean":
        return False
    if _is_person_noun(column) or (name in keywords.ADDRESSEE and column.kind == "text"):
        return not _is_person_code(column)
    if name in keywords.LABEL and name not in ("title", "description"):
        is_own_name = draft.settings.get("subject") and keywords.singular(name.split("_")[0]) in (
            name,
            "full",
        )
        if is_own_name or name in keywords.PEOPLE:
            return True
    is_home_postcode = name in keywords.POSTCODE and (
        draft.settings.get("subject") or any(map(is_contact, draft.value_columns))
    )
    return bool(is_home_postcode) or name in keywords.GIVEN_NAME or is_contact(column)


def _leads_to_a_person(draft: Draft, drafts: Mapping[str, Draft], seen: set[str]) -> bool:
    """True if the source is a subject, or refers to one directly or through other sources."""
    seen.add(draft.name)
    targets = [drafts[link.target] for link in draft.references if link.target and link.target not in seen]
    return "subject" in draft.settings or any(_leads_to_a_person(target, drafts, seen) for target in targets)


def _is_named_after(name: str, target: Draft) -> bool:
    """True if a column's name suggests the target's key, as `customer_id` does for `customers`."""
    key, entity = target.key[0], keywords.singular(target.name)
    if name == key:
        return bool(keywords.stem(key)) or key not in ("id", "code", "key", "number", "no", "name")
    return f"_{keywords.stem(name)}".endswith((f"_{entity}", f"_{target.name}"))


def _refers_to(local: DuckDBPyConnection, draft: Draft, column: DraftColumn, target: Draft) -> bool:
    """True if the column's name and values suggest that it refers to the target's key."""
    key, name = target.columns[target.key[0]], column.name
    if key.kind not in ("text", "integer") or key.sql == "NULL":
        return False
    named = _is_named_after(name, target)
    role = (
        (name in keywords.STAFF_ROLE and target.name in keywords.STAFF)
        or (keywords.stem(name) in ("customer", "client", "buyer") and target.name in keywords.BUYER)
        or (keywords.stem(name) == "parent" and target is draft)
    )
    # Small numbers occur in every key, so matching values suffice only for codes with letters.
    has_letters = (
        target is not draft and column.distinct > 2 and not any(v.isdigit() for v in column.examples)
    )
    if not (named or role or (has_letters and column.kind == key.kind == "text")):
        return False
    matches = local.execute(
        f"SELECT count(DISTINCT {column.sql}) FROM {draft.table} "
        f"WHERE {column.sql} IN (SELECT {key.sql} FROM {target.table})"
    ).fetchall()[0][0]
    return bool(matches >= column.distinct * (0.3 if named else 0.9) and (matches or named))
