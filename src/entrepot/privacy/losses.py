"""Works out what erasing the sought people takes from each row, given whose its values are."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from entrepot.privacy import erased_values
from entrepot.privacy.hashing import stand_in_sql
from entrepot.privacy.ownership import ROW, Ownership, is_shared_sql, is_theirs_sql
from entrepot.privacy.related_rows import VAULT_ROW, VERSION
from entrepot.privacy.search import stand_in_name
from entrepot.privacy.vault_edits import VaultMatches
from entrepot.project import Source
from entrepot.sql import quote, text, union
from entrepot.staging.raw import LINE
from entrepot.vault.layout import ERASED

_NO_CELLS = """(
    SELECT 0 AS _id, '' AS _column, '' AS _value, false AS _stands, [''] AS _owners, [''] AS _claimed
    WHERE false)"""
_ROW_FLAGS = ("_theirs", "_owned", "_undeclared", "_stripped")


class Losses:
    """The rows that concern the sought people, with what becomes of them.

    A table of `matches` has the columns of the source's `Holders.rows`, and:

    - `_gone`: the row is the person, and is to be removed.
    - `_tieN`: its `person_keys[N]` names them.
    - `_theirs`: they are among the row's owners. `_owned`: and nobody is left who is not erased.
    - `_undeclared`: its undeclared columns are theirs. `_stripped`: it loses them.
    - `_shown`: the list of the personal columns whose values are theirs.
    - `_shared`: those of them that stay, for another owner. It includes `ROW` if the row does.
    - `_open`: the `column`, the undecided `source` and the `owners` of each value that may be theirs.
    - `_lost`: the list of the columns that it loses.
    - `_marked`: its new value of `_erased`.
    - `_changed`: it is the person, holds their key, or loses something.
    - `stand_in_name(column)`: the new value of each column that cannot be emptied.
    """

    def __init__(self, ownership: Ownership) -> None:
        self.ownership, self.holders = ownership, ownership.holders
        self.search, self.project = ownership.search, ownership.project
        self._key_owners: dict[str, str] = {}

    @cached_property
    def matches(self) -> dict[str, str]:
        """By source."""
        return {
            name: self._match(self.project.sources[name], rows, self.ownership.cells.get(name, _NO_CELLS))
            for name, rows in self.holders.rows.items()
        }

    def find_file_matches(self, number: int) -> str | None:
        """Return a local table of the matches in one of `RelatedRows.files`, or None if it has none."""
        source = self.holders.related.files[number].source
        if source is None or number not in self._matched_files:
            return None
        return self.search.temp_table(
            f"SELECT * EXCLUDE (_id), _n AS {LINE} FROM {self.matches[source.name]} WHERE _file = {number}"
        )

    @cached_property
    def _matched_files(self) -> set[int]:
        selects = (f"SELECT DISTINCT _file FROM {table}" for table in self.matches.values())
        return {number for select in selects for (number,) in self.search.local.execute(select).fetchall()}

    def find_vault_matches(self) -> dict[str, VaultMatches]:
        """Return the matches in the vault, by source."""
        search, related, found = self.search, self.holders.related, {}
        for name, matches in self.matches.items():
            source = self.project.sources[name]
            if search.count_rows(f"{matches} WHERE _file < 0"):
                stored = ", ".join(map(text, [*source.stored_columns, ERASED, "_id"]))
                rows, versions = (
                    search.temp_table(f"""
                        FROM {table} AS r JOIN (
                            SELECT COLUMNS(lambda c: c NOT IN ({stored}))
                            FROM {matches} WHERE _file = {number}
                        ) AS m ON m._n = r._row""")
                    for table, number in (
                        (related.vault_rows[name], VAULT_ROW),
                        (related.versions[name], VERSION),
                    )
                )
                found[name] = VaultMatches(source, related.vault_rows[name], rows, versions)
        return found

    def match_keys(self, source: Source, statements: str) -> str:
        """Return a table like those of `matches`, for statements that have keys and no values."""
        return self._match(source, self.holders.label(source, statements), _NO_CELLS)

    def remember_values(self, where: str) -> None:
        """Remember the values that the matches with this condition lose. Runs in the caller's transaction."""
        selects = []
        for name, cells in self.ownership.cells.items():
            tokens = erased_values.tokens_sql(self.search, self.project.sources[name])
            selects.append(f"""
                SELECT unnest({tokens}) AS token, _since FROM (
                    SELECT _key, _column, _value, _parents, min(_since) AS _since
                    FROM {cells} JOIN (SELECT _id, _lost FROM {self.matches[name]} WHERE {where}) USING (_id)
                    WHERE _is_repeatable AND NOT _marked AND list_contains(_lost, _column) GROUP BY ALL)""")
        if selects:
            found = f"FROM ({union(selects)}) WHERE token NOT NULL GROUP BY token"
            erased_values.remember(self.search, f"SELECT token, min(_since) AS since {found}")

    def _concerns_sql(self, owners: str) -> str:
        """Return a SQL condition: the owners include someone whom the search is for."""
        erased = f" OR list_contains({owners}, 'erased')" if self.search.includes_erased else ""
        return f"({is_theirs_sql(owners)}{erased})"

    def _is_lost_sql(self, owners: str) -> str:
        return f"({self._concerns_sql(owners)} AND NOT {is_shared_sql(owners)})"

    def _match(self, source: Source, rows: str, cells: str) -> str:
        scope = self.project.erasure_scopes[source.name]
        flags = {f"_tie{n}": f"_who{n} LIKE '=%' IS TRUE" for n in range(len(scope.person_keys))}
        flags["_gone"] = "_self LIKE '=%' IS TRUE" if scope.person else "false"
        named = [
            f"if(_tie{number}, {list_sql(key.list_lost_columns(source))}, [])"
            for number, key in enumerate(scope.person_keys)
        ]
        lost = f"list_concat({', '.join(['_kept', '_emptied', *named])})"
        if source.row_id_column in scope.personal_key_columns:  # it is a hash of values that the row may lose
            inputs, row_id = list_sql(source.row_id_inputs), list_sql([source.row_id_column])
            lost = f"list_concat({lost}, if(list_has_any({lost}, {inputs}), {row_id}, []))"
        verdicts = {flag: f"o.{flag} IS TRUE" for flag in _ROW_FLAGS}
        if not scope.person and source.hub not in self.project.owner_model.owned_hubs:
            # Nobody owns the row, so only the people that it names can be in its undeclared columns.
            verdicts["_stripped"] = " OR ".join(flags.values())
        secret = self.search.journal.derive_key("stand-ins")
        new_values = "".join(
            f""", if(list_contains(_lost, {text(c)}), {stand_in_sql(secret, source.columns[c], quote(c))},
                {quote(c)}) AS {stand_in_name(c)}"""
            for c in scope.stand_in_columns
        )
        all_erased = "list_filter(string_split(coalesce(_erased, ''), ',') || _lost, lambda c: c <> '')"
        return self.search.temp_table(f"""
            WITH flagged AS (
                SELECT r.*, {", ".join(f"{sql} AS {flag}" for flag, sql in (flags | verdicts).items())},
                    {", ".join(f"coalesce(o.{c}, []) AS {c}" for c in ("_shown", "_shared", "_open"))},
                    o._emptied, o._id NOT NULL AS _concerned
                FROM {rows} AS r LEFT JOIN ({self._select_owned(source, rows, cells)}) AS o USING (_id)
            ),
            losing AS (
                SELECT *, list_sort(list_distinct({lost})) AS _lost
                FROM flagged WHERE {" OR ".join(["_concerned", "_kept <> []", *flags])}
            ),
            marked AS (
                SELECT *,
                    nullif(',' || array_to_string(list_sort(list_distinct({all_erased})), ',') || ',', ',,')
                    AS _marked
                    {new_values}
                FROM losing
            )
            SELECT * EXCLUDE (_emptied, _concerned),
                {" OR ".join(flags)} OR _marked IS DISTINCT FROM _erased AS _changed
            FROM marked""")

    def _select_owned(self, source: Source, rows: str, cells: str) -> str:
        """Return a SELECT that sums up, for each row, the cells that concern the sought people.

        A superseded row's undeclared values cannot be compared with those that replaced them. So they go with
        the owners of either row, and are shown only to someone who owns both.
        """
        values = f"SELECT _id, _column, _value, _stands, _owners, _claimed FROM {cells}"
        is_row, is_theirs = f"_column = {text(ROW)}", is_theirs_sql("_owners")
        is_lost, undecided = self._is_lost_sql("_owners"), "list_filter(_owners, lambda o: o LIKE '?%')[1]"
        return f"""
            SELECT _id,
                bool_or({is_row} AND {is_theirs}) AS _theirs,
                bool_or({is_row} AND {is_lost}) AS _owned,
                bool_or({is_row} AND {is_theirs}
                    AND (_stands OR _claimed = [] OR {is_theirs_sql("_claimed")})) AS _undeclared,
                bool_or({is_row} AND ({is_lost} OR (NOT _stands AND {self._is_lost_sql("_claimed")})))
                    AS _stripped,
                list(_column) FILTER (NOT {is_row} AND {is_theirs}) AS _shown,
                list(_column) FILTER ({is_theirs} AND {is_shared_sql("_owners")}) AS _shared,
                list({{'column': _column, 'source': ({undecided})[2:], 'owners': _owners}})
                    FILTER (_value NOT NULL AND {undecided} NOT NULL) AS _open,
                list(_column) FILTER (NOT {is_row} AND {is_lost}) AS _emptied
            FROM ({union([values, *self._select_key_cells(source, rows)])})
            WHERE {self._concerns_sql("_owners")} OR {self._concerns_sql("_claimed")} GROUP BY _id"""

    def _select_key_cells(self, source: Source, rows: str) -> Iterator[str]:
        """Yield SELECTs of cells for the personal parts of a row's key, and of its parents' keys."""
        keys = [(source.hub, "_key", source.key_columns)]
        parents = self.project.erasure_scopes[source.name].parents
        keys += [(parent.hub, f"_parent{number}", parent.columns) for number, parent in enumerate(parents)]
        for hub, key, columns in keys:
            if owners := self._find_key_owners(hub):
                column = f"{list_sql(columns)}[k._position + 1]"
                marked = f"contains(r._erased, ',' || {column} || ',') IS TRUE"
                yield f"""
                    SELECT r._id, {column}, if({marked}, NULL, 'key'), true, k._owners, k._owners
                    FROM {rows} AS r JOIN {owners} AS k ON k._key = r.{key}"""

    def _find_key_owners(self, hub: str) -> str | None:
        """Return a local table `(_key, _position, _owners)` of the personal parts of a hub's keys.

        A part that refers to a parent's key is the parent's owners', so that both get the stand-in together.
        """
        if hub in self._key_owners or hub not in self.holders.periods:
            return self._key_owners.get(hub) or None
        self._key_owners[hub] = ""  # ends a circle of references
        members = self.project.shapes[hub].sources
        first = self.project.erasure_scopes[members[0].name]
        own, selects = {members[0].key_columns.index(c) for c in first.personal_key_columns}, []
        for source in members:
            for number, parent in enumerate(self.project.erasure_scopes[source.name].parents):
                if not (parent.personal_key_columns and set(parent.columns) <= set(source.key_columns)):
                    continue
                own -= {source.key_columns.index(column) for column in parent.personal_key_columns}
                if source.name in self.holders.rows and (theirs := self._find_key_owners(parent.hub)):
                    positions = [source.key_columns.index(column) for column in parent.columns]
                    selects.append(f"""
                        SELECT DISTINCT r._key, {positions}[k._position + 1] AS _position, k._owners
                        FROM {self.holders.rows[source.name]} AS r
                        JOIN {theirs} AS k ON k._key = r._parent{number}""")
        if own:
            owners = self.ownership.select_key_owners(hub)
            selects.append(f"SELECT _key, unnest({sorted(own)}) AS _position, _owners FROM ({owners})")
        if selects:
            self._key_owners[hub] = self.search.temp_table(union(selects))
        return self._key_owners[hub] or None


def list_sql(columns: Sequence[str]) -> str:
    """Return these column names as a SQL list of texts."""
    return f"[{', '.join(map(text, columns))}]"
