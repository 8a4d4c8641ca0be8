"""Whose each personal value is.

The question is put for a fact: one value of one column of one key, with the references that lead to its
owners. Every row that states the fact gets the same answer, in the vault or in a raw batch, and whenever it
came. So a replay, or a delivery that comes again, gives exactly what an erasure left.

A fact stands if history has it, or a row that may yet be loaded. Its owners are:

1. Those that its paths lead to. A parent gives whoever held it when the value was first stated under it. A
   link table gives everyone who held the row while the fact was true.
2. If they lead to nobody: the owners of the same value in another version, or else the key's holders.

A superseded fact belongs to whomever its value was restated for. If it was not, its own paths decide.
"""

from collections.abc import Sequence
from functools import cached_property

from entrepot.privacy import erased_values
from entrepot.privacy.holders import Holders
from entrepot.privacy.search import is_marked_sql
from entrepot.project import Source
from entrepot.project.owners import Owners
from entrepot.sql import quote, text, union
from entrepot.staging.keys import hash_key

ROW = ""  # in place of a column's name: the row as a whole


def is_theirs_sql(owners: str) -> str:
    """Return a SQL condition that is true if a sought person is in a list of owners."""
    return f"(len(list_filter({owners}, lambda o: o LIKE '=%')) > 0)"


def is_shared_sql(owners: str) -> str:
    """Return a SQL condition that is true if an owner in a list is neither sought nor erased."""
    return f"(len(list_filter({owners}, lambda o: o <> 'erased' AND o NOT LIKE '=%')) > 0)"


class Ownership:
    """The owners of the gathered rows, and of their personal values.

    A table of `cells` has a row for each `_id` of the source's `Holders.rows` and each `_column`, with:

    - `_owners`, a list; and `_claimed`, those that its own paths lead to.
    - `_stands`: its fact stands.
    - `_key`, `_parents`, and `_value`, a hash; `_marked`, true if it was erased before; and `_since`.
    - `_is_repeatable`: if it came again once erased, its references would not tell whose it is.
    """

    def __init__(self, holders: Holders) -> None:
        self.holders, self.search, self.project = holders, holders.search, holders.project

    @cached_property
    def cells(self) -> dict[str, str]:
        """By source, other than those of people."""
        found = {}
        for name in self.holders.rows:
            source, scope = self.project.sources[name], self.project.erasure_scopes[name]
            groups: dict[Owners, list[str]] = {}
            for column, owners in (
                () if scope.person else {ROW: scope.owners, **scope.personal_values}.items()
            ):
                groups.setdefault(owners, []).append(column)
            if groups:
                selects = [self._select_cells(source, owners, columns) for owners, columns in groups.items()]
                found[name] = self.search.temp_table(union(f"({select})" for select in selects))
        return found

    def select_key_owners(self, hub: str) -> str:
        """Return a SELECT of each `_key` of a hub with its `_owners`: all who ever had the row."""
        selects = [
            f"SELECT _key, unnest(_owners) AS _owner FROM {self.cells[s.name]} WHERE _column = {text(ROW)}"
            for s in self.project.shapes[hub].sources
            if s.name in self.cells
        ]
        without_rows = f"AND _key NOT IN (SELECT _key FROM ({union(selects)}))" if selects else ""
        selects.append(f"SELECT _key, _owner FROM {self.holders.periods[hub]} WHERE NOT _weak {without_rows}")
        return f"SELECT _key, list(DISTINCT _owner) AS _owners FROM ({union(selects)}) GROUP BY _key"

    def _select_cells(self, source: Source, owners: Owners, columns: Sequence[str]) -> str:
        """Return a SELECT of the cells of some columns that have the same paths."""
        search, holders = self.search, self.holders
        cells = self._list_cells(source, owners, columns)
        # The rows that stand date a fact, or all if none does. What is unloaded may make it older.
        dated = "PARTITION BY _key, _column, _value, _parents, _stands"
        dating = search.temp_table(f"""
            SELECT * REPLACE (_fact AS _id),
                least(_remembered, CASE _role WHEN 'loaded' THEN min(_from) OVER ({dated}, _role)
                    ELSE min(_from) OVER ({dated}) END) AS _since
            FROM {cells} WHERE _role <> 'copy' OR NOT _stands""")
        nobody = "SELECT 0 AS _id, '' AS _owner, false AS _weak WHERE false"
        claims = holders.select_claims(source, owners, dating, at_start=True) if owners.paths else nobody
        holding = nobody
        if owners == self.project.erasure_scopes[source.name].owners:
            holding = f"""
                SELECT r._id, p._owner, p._weak FROM {dating} AS r JOIN {holders.periods[source.hub]} AS p
                ON p._key = r._key AND p._from < r._to AND r._from < p._to"""
        listed = """
            SELECT _id, list(DISTINCT _owner) AS _owners FROM ({}) JOIN facts USING (_id)
            WHERE NOT (_weak AND _stands) GROUP BY _id"""
        by_value = """
            SELECT _key, _column, _value, list_distinct(flatten(list({}))) AS _owners,
                bool_or(_is_loaded) AS _is_loaded
            FROM {} GROUP BY ALL"""
        same_value = "v._key = f._key AND v._column = f._column AND v._value = f._value"
        is_direct = bool(owners.paths) and all(path.kind == "person" for path in owners.paths)
        # Format 2 emptied undecided rows whoever asked. What is empty stays so until the project decides.
        is_undecided = "len(list_filter(f._owners, lambda o: o LIKE '?%')) > 0"
        is_settled = f"{search.includes_erased} AND _was_erased AND {is_undecided}"
        return f"""
            WITH facts AS (
                SELECT _id, _key, _column, _value, _stands, min(_since) AS _since,
                    bool_or(_is_remembered) AS _is_remembered, bool_or(_role = 'loaded') AS _is_loaded
                FROM {dating} GROUP BY ALL
            ),
            claimed AS (
                SELECT f.*, coalesce(c._owners, []) AS _claimed, h._owners AS _holding,
                    len(list_filter(c._owners, lambda o: o <> 'unknown')) > 0 IS TRUE AS _is_known
                FROM facts AS f
                LEFT JOIN ({listed.format(claims)}) AS c USING (_id)
                LEFT JOIN ({listed.format(holding)}) AS h USING (_id)
            ),
            standing AS (
                SELECT f.*, CASE
                    WHEN _is_known THEN _claimed
                    WHEN v._is_loaded THEN v._owners
                    WHEN _is_remembered AND NOT f._is_loaded THEN ['erased']
                    ELSE list_distinct(list_concat(v._owners, coalesce(_holding, _claimed))) END AS _owners
                FROM claimed AS f
                LEFT JOIN ({by_value.format("_claimed", "claimed WHERE _stands AND _is_known")}) AS v
                    ON {same_value} AND f._column <> {text(ROW)}
                WHERE _stands
            ),
            superseded AS (
                SELECT f.*, CASE
                    WHEN v._owners NOT NULL THEN v._owners
                    WHEN _is_remembered THEN ['erased']
                    WHEN _is_known THEN _claimed
                    ELSE coalesce(_holding, _claimed) END AS _owners
                FROM claimed AS f LEFT JOIN ({by_value.format("_owners", "standing")}) AS v ON {same_value}
                WHERE NOT _stands
            ),
            owned AS (
                SELECT *, {not is_direct} OR count(*) OVER (PARTITION BY _key, _column, _value) > 1
                    AS _is_repeatable
                FROM (FROM standing UNION ALL FROM superseded)
            )
            SELECT c._id, c._key, c._column, c._value, c._parents, c._marked, c._stands, f._claimed, f._since,
                f._is_repeatable, if({is_settled}, ['erased'], f._owners) AS _owners
            FROM {cells} AS c JOIN owned AS f ON f._id = c._fact"""

    def _list_cells(self, source: Source, owners: Owners, columns: Sequence[str]) -> str:
        """Return a local table with a row for each statement and column.

        It adds `_fact`, a number; `_stands`; `_was_erased`, true if another row with these references lost
        the column; `_is_remembered`, true if this very value was erased before; and `_remembered`, the time
        since which it was then stated under these parents, if an emptied row under them stands.
        """
        search, holders = self.search, self.holders
        listed = [
            f"{{'_column': {text(c)}, '_value': 'row', '_marked': _erased NOT NULL}}"
            if c == ROW
            else f"""{{'_column': {text(c)},
                '_value': CAST({hash_key([quote(c)], [source.columns[c].type])} AS VARCHAR),
                '_marked': {is_marked_sql(c)}}}"""
            for c in columns
        ]
        place = f"_key, _column, {_reference_sql(source, holders, owners)}"
        parents = [holders.get_path_column(source, path) for path in owners.paths if path.kind == "parent"]
        cells = search.temp_table(f"""
            SELECT *, dense_rank() OVER (ORDER BY {place}, _value) AS _fact,
                bool_or(_role <> 'copy') OVER (PARTITION BY {place}, _value) AS _stands,
                bool_or(_marked) OVER (PARTITION BY {place}) AS _was_erased,
                min(_from) FILTER (_marked AND _role <> 'copy') OVER (PARTITION BY _key, _column, _parents)
                    AS _emptied_at
            FROM (
                SELECT *, CAST([{", ".join(parents)}] AS VARCHAR) AS _parents,
                    unnest([{", ".join(listed)}], recursive := true)
                FROM {holders.rows[source.name]})""")
        values = search.temp_table(f"""
            SELECT *, {erased_values.tokens_sql(search, source)} AS _tokens FROM (
                SELECT DISTINCT _key, _column, _value, _parents FROM {cells}
                WHERE _value NOT NULL AND _column <> {text(ROW)}
                AND _key IN (SELECT _key FROM {cells} WHERE _marked))""")
        if not search.count_rows(values):
            return f"(SELECT *, false AS _is_remembered, NULL::BIGINT AS _remembered FROM {cells})"
        known = erased_values.look_up(search, f"SELECT unnest(_tokens) AS token FROM {values}")
        # Format 2 remembered no values. Under a parent, any value of a cell that it emptied may be one.
        assumed = "if(cell.token IS NULL AND v._tokens NOT NULL, _emptied_at, NULL)" if parents else "NULL"
        return search.temp_table(f"""
            SELECT c.*, anywhere.token NOT NULL AS _is_remembered,
                if(_emptied_at IS NULL, NULL, coalesce(here.since, {assumed})) AS _remembered
            FROM {cells} AS c LEFT JOIN {values} AS v USING (_key, _column, _value, _parents)
            LEFT JOIN {known} AS cell ON cell.token = v._tokens[1]
            LEFT JOIN {known} AS anywhere ON anywhere.token = v._tokens[2]
            LEFT JOIN {known} AS here ON here.token = v._tokens[3]""")


def _reference_sql(source: Source, holders: Holders, owners: Owners) -> str:
    """Return SQL for the references that are part of a cell's fact.

    Erased people cannot be told apart later, so for a value they count as one, and the sought with them.
    A request keeps them apart for the row itself: an earlier holder's version is not the next one's.
    """
    parts, is_merged = ["''"], f"{holders.search.includes_erased} OR _column <> {text(ROW)}"
    for path in owners.paths:
        column = holders.get_path_column(source, path)
        if path.kind == "person":
            hashed = hash_key(list(map(quote, path.columns)), [source.columns[c].type for c in path.columns])
            column = f"""CASE WHEN {column} = 'other' THEN CAST({hashed} AS VARCHAR)
                WHEN {column} NOT NULL AND ({is_merged}) THEN 'erased' ELSE {column} END"""
        parts.append(column)
    return f"[{', '.join(parts)}]"
