"""Which columns refer to which sources, and which are likely to be personal."""

import re
from collections.abc import Mapping

from duckdb import DuckDBPyConnection

from entrepot.proposal import words
from entrepot.proposal.drafts import Draft, DraftColumn


def propose_references(local: DuckDBPyConnection, drafts: Mapping[str, Draft]) -> None:
    targets = [draft for draft in drafts.values() if len(draft.key) == 1]
    for draft in drafts.values():
        for column in draft.columns.values():
            if column.kind in ("text", "integer") and column.raw != "NULL" and draft.key != [column.name]:
                found = [target for target in targets if _refers(local, draft, column, target)]
                found = [target for target in found if _named_after(column.name, target)] or found
                if len(found) == 1:
                    column.settings["references"] = found[0].name
    for target in targets:  # a code that must be text anywhere is text everywhere
        alike = [target.columns[target.key[0]]]
        alike += [
            column for draft in drafts.values() for column in draft.links if column.target == target.name
        ]
        if len({column.type for column in alike if column.filled}) > 1:
            alike[0].type = "text"
        for column in alike:
            column.type = alike[0].type


def propose_privacy(drafts: Mapping[str, Draft]) -> None:
    for draft in drafts.values():
        named = any(column.name in words.GIVEN_NAME for column in draft.values)
        reachable = any(map(is_contact, draft.values))
        listed = draft.name.rpartition("_")[2] in words.PEOPLE or (draft.name in words.PEOPLE and named)
        alike = named and reachable and not draft.links and not any(map(_names_a_person, draft.values))
        if draft.name not in words.EVENTS and (listed or alike) and len(draft.key) == 1:
            draft.settings["subject"] = True
    for draft in drafts.values():
        personal = [column for column in draft.values if not column.target and _is_personal(draft, column)]
        linked = _leads_to_a_person(draft, drafts, set())
        who = [c for c in draft.values if _names_a_person(c)] or [c for c in personal if _holds_emails(c)]
        who = who or [c for c in personal if _is_called_a_person(c)]
        flat = personal and who and not linked
        if flat:
            who[0].settings["subject"] = True
            who[0].remark = "says whom the row is about"
            personal, linked = [column for column in personal if column is not who[0]], True
        if linked:
            for column in draft.values:
                written = column.name in words.FREE_TEXT and column.kind == "text" and not column.target
                if column in personal or (written and not words.is_code(column.name)):
                    column.settings["personal"] = True
            marked = {"personal", "subject"}
            kept = [c.name for c in draft.values if c.kind == "text" and not marked & c.settings.keys()]
            if flat and kept:
                draft.doubts.append(
                    f"Erasing a person keeps {', '.join(kept)}. Mark any that tell of them personal = true."
                )
        elif personal:
            draft.doubts.append(
                f"These may be personal: {', '.join(column.name for column in personal)}. "
                "If so, say whose they are with subject, and mark them personal = true."
            )


def is_contact(column: DraftColumn) -> bool:
    """A way to reach or single out someone."""
    kinds = (words.CONTACT, words.PHONE, words.BIRTH)
    return _holds_emails(column) or any(column.name in kind for kind in kinds)


def _holds_emails(column: DraftColumn) -> bool:
    return bool(column.examples) and all(re.fullmatch(r"\S+@\S+\.\w+", value) for value in column.examples)


def _names_a_person(column: DraftColumn) -> bool:
    """By a code."""
    numbered = column.examples and all(re.search(r"\d", value) for value in column.examples)
    coded = words.is_code(column.name) or (numbered and _is_called_a_person(column))
    whose = words.stem(column.name).rpartition("_")[2]
    return bool(coded) and column.kind in ("text", "integer") and not column.target and whose in words.PEOPLE


def _is_called_a_person(column: DraftColumn) -> bool:
    """`client`, but neither `client_type` nor a count of `clients`."""
    name = column.name
    return column.kind == "text" and name in words.PEOPLE and "_" not in name and name == words.singular(name)


def _is_personal(draft: Draft, column: DraftColumn) -> bool:
    name = column.name
    if column.kind == "boolean":
        return False
    if _is_called_a_person(column) or (name in words.ADDRESSEE and column.kind == "text"):
        return not _names_a_person(column)
    if name in words.LABEL and name not in ("title", "description"):
        own = draft.settings.get("subject") and words.singular(name.split("_")[0]) in (name, "full")
        if own or name in words.PEOPLE:
            return True
    addressed = name in words.POSTCODE and (
        draft.settings.get("subject") or any(map(is_contact, draft.values))
    )
    return bool(addressed) or name in words.GIVEN_NAME or is_contact(column)


def _leads_to_a_person(draft: Draft, drafts: Mapping[str, Draft], seen: set[str]) -> bool:
    seen.add(draft.name)
    targets = [drafts[link.target] for link in draft.links if link.target and link.target not in seen]
    return "subject" in draft.settings or any(_leads_to_a_person(target, drafts, seen) for target in targets)


def _named_after(name: str, target: Draft) -> bool:
    key, thing = target.key[0], words.singular(target.name)
    if name == key:
        return bool(words.stem(key)) or key not in ("id", "code", "key", "number", "no", "name")
    return f"_{words.stem(name)}".endswith((f"_{thing}", f"_{target.name}"))


def _refers(local: DuckDBPyConnection, draft: Draft, column: DraftColumn, target: Draft) -> bool:
    key, name = target.columns[target.key[0]], column.name
    if key.kind not in ("text", "integer") or key.raw == "NULL":
        return False
    named = _named_after(name, target)
    role = (
        (name in words.STAFF_ROLE and target.name in words.STAFF)
        or (words.stem(name) in ("customer", "client", "buyer") and target.name in words.BUYER)
        or (words.stem(name) == "parent" and target is draft)
    )
    # Small numbers are found in every key, so values alone speak only for codes with letters.
    lettered = target is not draft and column.distinct > 2 and not any(v.isdigit() for v in column.examples)
    if not (named or role or (lettered and column.kind == key.kind == "text")):
        return False
    found = local.execute(
        f"SELECT count(DISTINCT {column.raw}) FROM {draft.table} "
        f"WHERE {column.raw} IN (SELECT {key.raw} FROM {target.table})"
    ).fetchall()[0][0]
    return bool(found >= column.distinct * (0.3 if named else 0.9) and (found or named))
