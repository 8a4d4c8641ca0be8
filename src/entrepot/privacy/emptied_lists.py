"""Keeping a list in a raw batch when erasure removes its last member.

A list also says who is not in it. If team 7 had Ann on Monday and only Bob on Tuesday, Tuesday's list deleted
Ann. If that list vanished with Bob's row, a replay would bring her back. So his row stays as an empty list:
the parent (team 7) and the time, and nothing of Bob.

A parent may be personal, as a household's address is. Its lists then stay only while someone else has it too.
"""

from collections.abc import Sequence
from dataclasses import replace

from entrepot.extract.delivery import AT, DELETED, LAST_MEMBER_ERASED, SEQUENCE
from entrepot.ledger import state
from entrepot.privacy.losses import Losses, list_sql
from entrepot.privacy.raw_edits import RawEdits, select_typed_rows
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search, stand_in_name
from entrepot.privacy.vault_edits import VaultMatches, find_own_values
from entrepot.project import Source
from entrepot.sql import names, quote, text, union
from entrepot.staging.lists import define_lists, select_empty_list_lines
from entrepot.staging.raw import LINE
from entrepot.staging.rows import is_deletion_sql
from entrepot.vault.layout import satellites


def _is_own_parent_sql(
    search: Search, source: Source, parent: Sequence[str], rows: str, members: VaultMatches | None
) -> str:
    """Return a SQL condition: the parent has a personal value of `rows` that only the sought people have."""
    gone, conditions = members.gone if members else None, ["false"]
    for satellite in satellites(source):
        if columns := [c for c in parent if c in satellite.columns and source.stored_columns[c].personal]:
            own = find_own_values(search, source, columns, rows, gone)
            conditions.append(f"(({names(columns)}) IN (FROM {own})) IS TRUE")
    return f"({' OR '.join(conditions)})"


def find_own_parents(
    losses: Losses, files: Sequence[RawBatchFile], source: Source, members: VaultMatches | None
) -> str | None:
    """Return a local table of the personal parents that only the sought people have, or None if it is empty.

    Their rows in raw batches count too, since a quarantined or screened row never reaches the vault.
    """
    search = losses.search
    lists = search.session.ledger.get(state.LISTS[source.name])
    parent = lists["parent"] if lists else list(source.list_per or ())
    if not any(source.stored_columns[column].personal for column in parent):
        return None
    selects = [f"SELECT {names(parent)} FROM {members.gone}"] if members else []
    for number, file in enumerate(files):
        if file.source and file.source.name == source.name and (matches := losses.find_file_matches(number)):
            theirs = search.temp_table(f"""
                SELECT {names(parent)} FROM {select_typed_rows(search, file, file.source, parent)}
                WHERE {LINE} IN (SELECT {LINE} FROM {matches} WHERE _gone)""")
            selects.append(f"FROM {theirs}")
    if not selects:
        return None
    held = search.temp_table(f"SELECT DISTINCT * FROM ({union(selects)})")
    own = search.temp_table(f"FROM {held} WHERE {_is_own_parent_sql(search, source, parent, held, members)}")
    return own if search.count_rows(own) else None


def select_own_empty_lists(search: Search, file: RawBatchFile, own_parents: str | None) -> str | None:
    """Return a SELECT of each `_line` that is an empty list of one of `find_own_parents`."""
    if not (file.source and own_parents):
        return None
    if not (lines := select_empty_list_lines(search.local, file.job, file.fields)):
        return None
    parent = search.local.table(own_parents).columns
    return f"""
        SELECT {LINE} FROM {select_typed_rows(search, file, file.source, parent)}
        WHERE {LINE} IN ({lines}) AND ({names(parent)}) IN (FROM {own_parents})"""


def keep_emptied_lists(search: Search, edits: RawEdits, members: VaultMatches | None) -> RawEdits:
    """Return the edits, with a row emptied instead of removed wherever its list would be lost with it."""
    file, source = edits.file, edits.file.source
    if not (edits.removed and source and source.may_state_lists):
        return edits
    person = search.project.erasure_scopes[source.name].person
    lists = define_lists(search.local, source, file.raw)
    states_every_key = file.job.kind == "snapshot" and not source.keeps_absent_keys
    if states_every_key or not (lists and person) or set(person.columns) <= set(lists["parent"]):
        return edits
    last = search.temp_table(_select_last_members(search, edits, lists["parent"]))
    is_own = _is_own_parent_sql(search, source, lists["parent"], last, members)
    lines = search.temp_table(f"SELECT {LINE} FROM {last} WHERE _is_shared OR NOT {is_own}")
    if not (kept := search.count_rows(lines)):
        return edits
    stay = {*lists["parent"], *(field.name for field in file.fields if field.alias in (AT, SEQUENCE))}
    lost = list_sql([column for column in file.matching.found if column not in stay])
    # If the parent is erased too, it gets its stand-in.
    parent_lost = f"list_intersect(_lost, {list_sql(lists['parent'])})"
    stand_ins = [column for column in search.list_stand_in_columns(source) if column not in stay]
    search.local.execute(f"""
        UPDATE {edits.table} SET _gone = false, _empty_list = {text(LAST_MEMBER_ERASED)}, _stripped = true,
            _lost = {lost} || {parent_lost} {"".join(f", {stand_in_name(c)} = NULL" for c in stand_ins)}
        WHERE {LINE} IN (FROM {lines})""")
    return replace(edits, removed=edits.removed - kept, emptied=edits.emptied + kept)


def _select_last_members(search: Search, edits: RawEdits, parent: list[str]) -> str:
    """Return a SELECT of the parent and one removed `_line` for each list that needs it.

    `_is_shared` says that a remaining row of the file has the parent too, which the vault may not know yet.
    Where a sequence numbers the versions of a list (see `find_stated_lists`), each version keeps its line.
    """
    file, source = edits.file, edits.file.source
    assert source
    controls = [field.alias for field in file.fields if field.alias in (SEQUENCE, DELETED)]
    columns = list(dict.fromkeys([*source.key_columns, *parent, *controls]))
    stated = [f"{quote(column)} NOT NULL" for column in parent]
    if deletion := is_deletion_sql(file.job, file.fields):
        stated.append(f"({deletion}) IS NOT TRUE")
    if file.batch and file.batch.errors:
        bad = search.download(f"""
            SELECT line FROM {search.session.ledger.table("errors")}
            WHERE batch = {file.batch.batch} AND severity = 'error' AND released_by IS NULL""")
        stated.append(f"{LINE} NOT IN (FROM {bad})")
    empty_lines = select_empty_list_lines(search.local, file.job, file.fields)
    is_empty = f"{LINE} IN ({empty_lines})" if empty_lines else "false"
    sequence = SEQUENCE if SEQUENCE in controls else "0"
    without_stand_in = [column for column in parent if column not in search.list_stand_in_columns(source)]
    loses_parent = f"list_has_any(_lost, {list_sql(without_stand_in)})"
    return f"""
        WITH members AS (
            SELECT {LINE}, {names(parent)}, _time, {sequence} AS _version,
                {LINE} IN (SELECT {LINE} FROM {edits.table} WHERE _gone) AS _gone, {is_empty} AS _is_empty,
                bool_or({is_empty}) OVER list
                    OR count(DISTINCT row({names(source.key_columns)})) OVER list < count(*) OVER list
                    AS _may_be_versions
            FROM {select_typed_rows(search, file, source, columns)} WHERE {" AND ".join(stated)}
            WINDOW list AS (PARTITION BY {names(parent)}, _time)
        ),
        lists AS (
            FROM members WINDOW list AS (PARTITION BY {names(parent)}, _time)
            QUALIFY bool_and(_gone) OVER list OR (_may_be_versions AND count(DISTINCT _version) OVER list > 1)
        )
        SELECT {names(parent)}, arg_max({LINE}, _version) AS {LINE},
            ({names(parent)}) IN (SELECT {names(parent)} FROM members WHERE NOT (_gone OR _is_empty))
                AS _is_shared
        FROM lists
        WHERE {LINE} IN (SELECT {LINE} FROM {edits.table} WHERE _gone AND {loses_parent} IS NOT TRUE)
        GROUP BY {names(parent)}, _time, CASE WHEN _may_be_versions THEN _version END"""
