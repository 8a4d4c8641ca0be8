"""Says whom each gathered row names, and when it held.

An owner is one of these texts:

- "=<subject type>:<id>" for a sought person.
- "erased" for someone erased earlier, of whom only the mark in `_erased` is left.
- "other" for anyone else, and "unknown" for the holder of a parent that no delivery has stated.
- "?<source>" where the paths of that source disagree, and the project does not say which count.

Times are in microseconds, and a period excludes its end.
"""

from collections.abc import Sequence

from entrepot.privacy.related_rows import RelatedRows, key_names
from entrepot.privacy.search import hash_sql, key_is_marked_sql
from entrepot.project import Source
from entrepot.project.owners import OwnerPath
from entrepot.project.people import PersonKey
from entrepot.sql import quote, text, union
from entrepot.staging.keys import hash_key

START, END = -(2**62), 2**62  # of time


def sought_prefix(subject_type: str) -> str:
    """Return what comes before the `id` in the owner that is a sought person."""
    return f"={subject_type}:"


class NamedRows:
    """The gathered statements, with the keys and the people that they name.

    A table of `rows` has the columns of the source's statements, and:

    - `_id`; and `_from` and `_to`, its period. That of a copy is a single instant.
    - `_key` and `_parentN`: the row's key and its parents'. A stand-in counts as the value that it replaced.
    - `_self` and `_whoN`: the owner that the row is, and that each of its `person_keys` names.
    - `_kept`: the columns that must get a stand-in again, because a live row has it (see `_find_stand_ins`).
    """

    def __init__(self, related: RelatedRows) -> None:
        self.related, self.search, self.project = related, related.search, related.project
        sources = [source for source in self.project.owners_first if source.name in related.statements]
        self._keyed = {s.name: self._add_keys(s, related.statements[s.name]) for s in sources}
        self._stand_ins = {hub: self._find_stand_ins(hub) for hub in related.keys}
        self.rows = {source.name: self._name_people(source, self._keyed[source.name]) for source in sources}

    def label(self, source: Source, statements: str) -> str:
        """Return a table like those of `rows`, for statements that say nothing new of who holds what."""
        return self._name_people(source, self._add_keys(source, statements))

    def key_sql(self, hub: str, columns: Sequence[str]) -> str:
        """Return SQL for the `_key` of the row of a hub that these columns identify."""
        shape = self.project.shapes[hub]
        parts = self.search.replace_with_stand_ins(hub, columns, self.project.list_stand_in_positions(hub))
        return f"CAST({hash_key(parts, [shape.columns[c].type for c in shape.key])} AS VARCHAR)"

    def select_keys(self, hub: str) -> str:
        """Return a SELECT of the gathered keys of a hub: `_key`, `hash_key` and the sought `id`."""
        shape = self.project.shapes[hub]
        key = key_names(len(shape.key))
        hashed = hash_key(list(map(quote, key)), [shape.columns[c].type for c in shape.key])
        return f"""
            SELECT {self.key_sql(hub, key)} AS _key, {hashed} AS hash_key, {self.search.id_sql(hashed)} AS id
            FROM {self.related.keys[hub]}"""

    def get_path_column(self, source: Source, path: OwnerPath) -> str:
        """Return the column of `rows` that says where a path leads."""
        scope = self.project.erasure_scopes[source.name]
        if path.kind == "link":
            return "_key"
        if path.kind == "parent":
            return f"_parent{[(p.hub, p.columns) for p in scope.parents].index((path.target, path.columns))}"
        if scope.person:
            return "_self"
        keys = [(key.subject_type, key.columns) for key in scope.person_keys]
        return f"_who{keys.index((path.target, path.columns))}"

    def _add_keys(self, source: Source, statements: str) -> str:
        parents = self.project.erasure_scopes[source.name].parents
        return self.search.temp_table(f"""
            SELECT *, row_number() OVER () AS _id, epoch_us(_time) AS _from,
                coalesce({self.key_sql(source.hub, source.key_columns)}, concat(_file, ':', _n)) AS _key
                {"".join(f", {self.key_sql(p.hub, p.columns)} AS _parent{n}" for n, p in enumerate(parents))}
            FROM {statements}""")

    def _find_stand_ins(self, hub: str) -> str | None:
        """Return a local table of the live keys that have stand-ins, with their `positions` from 1.

        If such a row came again with its real key, as after `readmit`, it would count twice. So it gets the
        stand-ins again, unless it is in a snapshot, which deletes the old row by not listing it.
        """
        positions, selects = self.project.list_stand_in_positions(hub), []
        for source in self.project.shapes[hub].sources if positions else ():
            replaced = self.search.replace_with_stand_ins(hub, source.key_columns, positions)
            found = (f"if({replaced[p]} = {quote(source.key_columns[p])}, {p + 1}, NULL)" for p in positions)
            if source.name in self._keyed:
                selects.append(f"""
                    SELECT _key, _covers OR _role = 'loaded' AS _is_final,
                        list_distinct([{", ".join(found)}]) AS _found
                    FROM {self._keyed[source.name]} WHERE _role <> 'copy' AND _end IS NULL""")
        if not selects:
            return None
        return self.search.temp_table(f"""
            SELECT _key, flatten(list(_found)) AS positions FROM ({union(selects)})
            GROUP BY _key HAVING NOT bool_or(_is_final AND _found = [])""")

    def _name_people(self, source: Source, keyed: str) -> str:
        search, scope = self.search, self.project.erasure_scopes[source.name]
        keys = [(source.hub, "_key", source.key_columns)]
        keys += [(parent.hub, f"_parent{n}", parent.columns) for n, parent in enumerate(scope.parents)]
        kept = [
            f"""(SELECT list_select([{", ".join(map(text, columns))}], positions)
                FROM {self._stand_ins[hub]} AS k WHERE k._key = r.{key} AND r._role = 'unloaded')"""
            for hub, key, columns in keys
            if self._stand_ins.get(hub)
        ]
        people = {f"_who{number}": person_key for number, person_key in enumerate(scope.person_keys)}
        people |= {"_self": scope.person} if scope.person else {}
        joins = [
            f"""LEFT JOIN {search.sought} AS {name}_ ON {name}_.among = {text(key.subject_type)}
                AND {name}_.id = {search.id_sql(hash_sql(source, key.columns, "r"))}"""
            for name, key in people.items()
        ]
        return search.temp_table(f"""
            SELECT r.* {"".join(f", {_owner_sql(source, key, f'{n}_')} AS {n}" for n, key in people.items())}
            FROM (
                SELECT *, list_concat({", ".join(["CAST([] AS VARCHAR[])", "[]", *kept])}) AS _kept,
                    CASE _role WHEN 'loaded' THEN coalesce(epoch_us(_end), {END})
                        WHEN 'copy' THEN _from + 1 ELSE {self._next_statement_sql(source, keyed)} END AS _to
                FROM {keyed} AS r
            ) AS r {" ".join(joins)}""")

    def _next_statement_sql(self, source: Source, keyed: str) -> str:
        """Return SQL for when an unloaded row `r` would end: at the next statement or snapshot."""
        search = self.search
        if not search.count_rows(f"{keyed} WHERE _role = 'unloaded'"):
            return str(END)
        loaded = search.session.ledger.loads("covers IS NOT NULL", source=source.name, stands=True)
        times = {*(load.covers for load in loaded), *self.related.list_snapshot_times(source)}
        snapshots = ", ".join(str(round(time.timestamp() * 1_000_000)) for time in times if time)
        return f"""least(
            (SELECT min(_at) FROM (
                SELECT _key, unnest([_from, epoch_us(_end)]) AS _at FROM {keyed} WHERE _role <> 'copy'
            ) AS later WHERE later._key = r._key AND _at > r._from),
            (SELECT min(_at) FROM unnest([{snapshots}]::BIGINT[]) AS later (_at) WHERE _at > r._from),
            {END})"""


def _owner_sql(source: Source, key: PersonKey, sought: str) -> str:
    """Return SQL for the owner that a person's key names in row `r`, given its join to the sought people."""
    return f"""CASE
        WHEN r._time <= {sought}.before THEN {text(sought_prefix(key.subject_type))} || {sought}.id
        WHEN {key_is_marked_sql(source, key)} THEN 'erased'
        WHEN list_contains(r._kept, {text(key.erased_columns[-1])}) THEN 'erased'
        WHEN {" AND ".join(f"r.{quote(c)} NOT NULL" for c in key.columns)} THEN 'other' END"""
