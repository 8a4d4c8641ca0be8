"""Holds the people who are looked for, and works out what erasing them does to a row.

The same SQL is applied to raw batches and to the vault. So replaying a batch, or delivering a row again,
gives exactly what erasure left in the vault.

Three terms are used throughout this package:

- A local table is a temporary table of the embedded DuckDB. Functions pass it around by its name.
- A token is a keyed hash of a hash key. The journal lists people by their tokens.
- A row is owned if it is about a sought person without being that person, as an order is about its
  customer. An owned key is the key of such a row.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import count

import pyarrow as pa

from entrepot.engines import Engine
from entrepot.privacy.hashing import stand_in_sql, token_sql
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.project import Project, Source
from entrepot.project.people import PersonKey, SubjectType
from entrepot.session import Session
from entrepot.sql import equal, names, quote, text, union
from entrepot.staging.keys import hash_key

EMPTIED = "emptied"  # audit.emptied(hub, token): the owned keys of erased people
_NO_LIMIT = "TIMESTAMPTZ 'infinity'"
_table_numbers = count()


@dataclass(frozen=True)
class Probe:
    """One lookup to make for each row of a source: do these columns hold a sought key?"""

    flag: str  # the column that holds the answer in `Search.match_rows`
    columns: tuple[str, ...]
    target: str  # the subject type or hub whose sought keys are compared
    where: str = "true"  # the only rows for which the answer matters


class Search:
    """The people who are looked for, and the local tables made on the way, which `close` drops.

    The local table `sought` has a row for each person and each owned key:

    - `among`: the name of the subject type, or the hub of an owned key.
    - `id`: the token if `by_token`, and otherwise the hash key. A search that has the plain keys uses
      hash keys, which saves computing a token for every stored key.
    - `before`: only statements up to this time count; infinity if all do.
    - `parts`: the id of each part of a composite key.
    - `known`: true if it was read from the journal or from `audit.emptied`.
    """

    def __init__(self, engine: Engine, project: Project, journal: Journal, *, by_token: bool) -> None:
        self.engine, self.local, self.project = engine, engine.local, project
        self.journal, self.by_token = journal, by_token
        self._tables: list[str] = []
        self._plain_keys: dict[str, list[str]] = {}  # SELECTs of the sought keys, by subject type or hub
        self.sought = self.temp_table(
            "SELECT '' AS among, '' AS id, now() AS before, [''] AS parts, false AS known LIMIT 0"
        )

    def temp_table(self, select: str) -> str:
        """Store the result of a local query in a new local table, and return its name."""
        name = f"privacy_{next(_table_numbers)}"
        self.local.execute(f"CREATE TEMP TABLE {name} AS {select}")
        self._tables.append(name)
        return name

    def download(self, select: str) -> str:
        """Return a local table with the result of a warehouse query. It outlasts the transaction."""
        with self.engine.transaction():
            return self.temp_table(f"FROM {self.engine.download('privacy', select)}")

    def count_rows(self, rows: str) -> int:
        """Return the number of rows of a local table or subquery, which may be followed by a WHERE clause."""
        return int(self.local.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def close(self) -> None:
        for name in self._tables:
            self.local.execute(f"DROP TABLE IF EXISTS {name}")

    def token_sql(self, hash_value: str) -> str:
        """Return SQL for the token of a hash key."""
        return token_sql(self.journal.derive_key("tokens"), hash_value)

    def id_sql(self, hash_value: str) -> str:
        """Return SQL for the `id` that a hash key has in `sought`."""
        return self.token_sql(hash_value) if self.by_token else f"CAST({hash_value} AS VARCHAR)"

    # The sought people

    def add_keys(self, kind: SubjectType, keys: str, before: datetime | None = None) -> None:
        """Look for the people whose typed keys are in the local table `keys`, up to `before` if given."""
        parts = [hash_sql(kind.source, [part]) for part in kind.key] if kind.key[1:] else []
        self._plain_keys.setdefault(kind.name, []).append(f"SELECT {names(kind.key)} FROM {keys}")
        time = f"TIMESTAMPTZ {text(before.isoformat())}" if before else _NO_LIMIT
        self.local.execute(f"""
            INSERT INTO {self.sought} SELECT DISTINCT * FROM (
                SELECT {text(kind.name)} AS among, {self.id_sql(hash_sql(kind.source, kind.key))} AS id,
                    {time}, [{", ".join(map(self.id_sql, parts))}], false FROM {keys}
            ) ANTI JOIN {self.sought} USING (among, id)""")

    def add_from_journal(
        self, wanted: Callable[[SubjectStatus], object], *, with_time_limit: bool = False
    ) -> None:
        """Look for the people in the journal whose status is `wanted`.

        With `with_time_limit`, someone who may come back counts only up to their `erased_until`.
        """
        listed = [
            {
                "among": kind,
                "id": id_,
                "parts": s.parts,
                "before": s.erased_until if with_time_limit and not s.erased else None,
            }
            for (kind, id_), s in self.journal.statuses.items()
            if wanted(s)
        ]
        types = {"among": pa.string(), "id": pa.string(), "parts": pa.list_(pa.string())}
        schema = pa.schema({**types, "before": pa.timestamp("us", "UTC")})
        self.local.register("listed", pa.Table.from_pylist(listed, schema))
        self.local.execute(
            f"INSERT INTO {self.sought} "
            f"SELECT among, id, coalesce(before, {_NO_LIMIT}), parts, true FROM listed"
        )
        self.local.unregister("listed")

    def add_erased(self) -> None:
        """Look for everyone whose data the journal suppresses, and for their saved owned keys."""
        self.add_from_journal(lambda status: status.erased or status.erased_until, with_time_limit=True)
        self._add_saved_keys()

    def exclude(self, tokens: Iterable[str]) -> None:
        """Stop looking for the people who have these tokens."""
        if excluded := list(tokens):
            token = "id" if self.by_token else self.token_sql("id")
            self.local.execute(f"DELETE FROM {self.sought} WHERE {token} IN (SELECT unnest(?))", [excluded])

    def list_people(self, kind: SubjectType) -> dict[str, list[str]]:
        """Return the sought people of one type as `Journal.add` takes them: the parts' tokens, by token."""
        as_token = (lambda id_: id_) if self.by_token else self.token_sql
        return dict(
            self.local.execute(
                f"SELECT {as_token('id')}, list_transform(parts, lambda part: {as_token('part')}) "
                f"FROM {self.sought} WHERE among = {text(kind.name)} ORDER BY 1"
            ).fetchall()
        )

    # Owned keys

    def _add_saved_keys(self) -> None:
        """Look for the owned keys that earlier erasures saved in `audit.emptied`."""
        if ("audit", EMPTIED) in self.engine.relations():
            saved = self.download(f"SELECT hub, token FROM {self.engine.dialect.table('audit', EMPTIED)}")
            self.local.execute(
                f"INSERT INTO {self.sought} SELECT hub, token, {_NO_LIMIT}, [], true FROM {saved}"
            )

    def add_owned_keys(self, source: Source, matches: str) -> int:
        """Also look for the keys of the owned rows in a result of `match_rows`. Return how many are new."""
        hub, key = text(source.hub), self.id_sql(hash_sql(source, source.key_columns))
        if not self.by_token:
            owned = f"SELECT {names(source.key_columns)} FROM {matches} WHERE _owned"
            self._plain_keys.setdefault(source.hub, []).append(owned)
        keys = f"SELECT DISTINCT {key} AS id FROM {matches} WHERE _owned"
        added = self.local.execute(
            f"INSERT INTO {self.sought} SELECT {hub}, id, {_NO_LIMIT}, [], false FROM ({keys}) "
            f"WHERE id NOT NULL AND id NOT IN (SELECT id FROM {self.sought} WHERE among = {hub})"
        )
        return int(added.fetchall()[0][0])

    def save_owned_keys(self) -> list[str]:
        """Save the new owned keys in `audit.emptied`, for later deliveries. Return the hubs that gained some.

        Runs in the caller's transaction.
        """
        engine, table = self.engine, self.engine.dialect.table("audit", EMPTIED)
        people = ", ".join(map(text, ["", *self.project.subject_types]))
        rows = f"{self.sought} WHERE NOT known AND among NOT IN ({people})"
        hubs = [hub for (hub,) in self.local.execute(f"SELECT DISTINCT among FROM {rows}").fetchall()]
        if hubs:
            if ("audit", EMPTIED) not in engine.relations():
                engine.create_table("audit", EMPTIED, {"hub": "text", "token": "text"})
            token = "id" if self.by_token else self.token_sql("id")
            new = engine.upload("emptied", f"SELECT among AS hub, {token} AS token FROM {rows}")
            engine.delete(table, new, ["hub", "token"])
            engine.append(table, ["hub", "token"], f"SELECT hub, token FROM {new}")
        return hubs

    # Matching rows

    def list_probes(self, source: Source) -> list[Probe]:
        """Return the source's probes, except those for whose target nothing is sought."""
        present = self.local.execute(f"SELECT DISTINCT among FROM {self.sought}").fetchall()
        return [probe for probe in self._all_probes(source) if (probe.target,) in present]

    def _all_probes(self, source: Source) -> Iterator[Probe]:
        """Yield a probe for each way in which a row can be linked to a person.

        The flags are `_gone` (the row is the person), `_tieN` (it holds their key), `_parentN` (its parent is
        owned) and `_ever` (some version of its own key was owned).
        """
        if (scope := self.project.erasure_scopes.get(source.name)) is None:
            return
        if scope.person:
            yield Probe("_gone", scope.person.columns, scope.person.subject_type)
        for number, person_key in enumerate(scope.person_keys):
            yield Probe(f"_tie{number}", person_key.columns, person_key.subject_type)
        for number, parent in enumerate(scope.parents):
            yield Probe(f"_parent{number}", parent.columns, parent.hub)
        if scope.tracks_erased_keys:
            yield Probe(
                "_ever",
                source.key_columns,
                source.hub,
                "true" if scope.personal_key_columns else self._unlinked_sql(source),
            )

    def _unlinked_sql(self, source: Source) -> str:
        """Return a SQL condition that is true if none of a row's references says whom it is about."""
        scope = self.project.erasure_scopes[source.name]
        links = [
            *(t.columns for t in scope.person_keys if t.is_about_person),
            *(p.columns for p in scope.parents if p.is_about_person),
        ]
        return (
            " AND ".join(f"({' OR '.join(f'{quote(c)} IS NULL' for c in link)})" for link in links) or "true"
        )

    def list_columns(self, source: Source) -> list[str]:
        """Return the columns that `match_rows` reads, besides `_time` and `_erased`."""
        return list(
            dict.fromkeys([*source.key_columns, *(c for p in self._all_probes(source) for c in p.columns)])
        )

    def select_plain_keys(self, probe: Probe) -> str | None:
        """Return a subquery of the sought keys with the probe's column names, or None if unknown."""
        selects = self._plain_keys.get(probe.target)
        return f"({union(selects)}) AS at_hand ({names(probe.columns)})" if selects else None

    def find_sought_values(self, source: Source, probe: Probe, rows: str) -> str:
        """Return a local table of the sought values in the probe's columns of `rows`, each with `_before`."""
        return self.temp_table(f"""
            SELECT found.*, s.before AS _before
            FROM (SELECT DISTINCT {names(probe.columns)} FROM {rows}) AS found
            JOIN {self.sought} AS s ON s.among = {text(probe.target)}
            AND s.id = {self.id_sql(hash_sql(source, probe.columns, "found"))}""")

    def match_rows(self, source: Source, rows: str, has_erased_column: bool) -> str | None:
        """Return a local table of those `rows` that concern the sought people, or None if no probe finds any.

        `has_erased_column` says that some rows may have `_erased` set. A search by token includes those rows
        too, and so always returns a table. The result has the columns of `rows`, the probes' flags, and:

        - `_gone`: the row is the person, and is to be removed.
        - `_owned`: the row is about the person.
        - `_lost`: the list of the columns that it loses.
        - `_marked`: its new value of `_erased`.
        - `_changed`: it is the person, holds their key, or gets another `_erased`.
        - `stand_in_name(column)`: the new value of each column that cannot be emptied.
        """
        scope = self.project.erasure_scopes[source.name]
        # Each probe that finds something becomes a join and a flag. The other flags are false.
        flags = {probe.flag: "false" for probe in self._all_probes(source)} | {
            "_gone": "false",
            "_ever": "false",
        }
        joins = []
        for probe in self.list_probes(source):
            plain_keys = self.select_plain_keys(probe)
            narrowing = f"SEMI JOIN {plain_keys} USING ({names(probe.columns)})" if plain_keys else ""
            hits = self.find_sought_values(source, probe, f"{rows} AS r {narrowing} WHERE {probe.where}")
            if self.count_rows(hits):
                joins.append(f"LEFT JOIN {hits} ON {equal(probe.columns, hits, 'r')}")
                in_time = f"coalesce(r._time, '-infinity') <= {hits}._before"
                flags[probe.flag] = f"coalesce({in_time}, false)"
        check_erased = has_erased_column and self.by_token
        if not joins and not check_erased:
            return None
        found = " OR ".join([*flags.values(), *(["r._erased NOT NULL"] if check_erased else [])])

        # From the flags: when a row is owned, and when it loses each column.
        owned_when = [f"(_ever AND {self._unlinked_sql(source)})"]
        owned_when += [f"_parent{n}" for n, parent in enumerate(scope.parents) if parent.is_about_person]
        lost_when: dict[str, list[str]] = {column: ["_owned"] for column in scope.personal_values}
        for number, person_key in enumerate(scope.person_keys):
            for column in _list_directly_erased_columns(source, person_key):
                lost_when.setdefault(column, []).append(f"_tie{number}")
            if person_key.is_about_person:
                owned_when.append(f"_tie{number}")
                if check_erased:  # a row emptied earlier must also lose any newly declared column
                    owned_when += [
                        f"contains(_erased, {text(f',{c},')}) IS TRUE" for c in person_key.erased_columns[-1:]
                    ]
        for number, parent in enumerate(scope.parents):
            for column in parent.personal_key_columns:
                lost_when.setdefault(column, []).append(f"_parent{number}")
        for column in scope.personal_key_columns:
            lost_when.setdefault(column, []).append("_ever")
        if source.row_id_column in lost_when:  # it is a hash of values that the row may lose
            lost_when[source.row_id_column] += [w for c in source.row_id_inputs for w in lost_when.get(c, ())]
        lost = [
            f"CASE WHEN {' OR '.join(when)} THEN {text(column)} END" for column, when in lost_when.items()
        ]
        key = self.journal.derive_key("stand-ins")
        stand_ins = "".join(
            f", CASE WHEN list_contains(_lost, {text(c)}) "
            f"THEN {stand_in_sql(key, source.columns[c], quote(c))} "
            f"ELSE {quote(c)} END AS {stand_in_name(c)}"
            for c in self.list_stand_in_columns(source)
        )
        all_erased = "list_filter(string_split(coalesce(_erased, ''), ',') || _lost, lambda c: c <> '')"
        names_person = " OR ".join(["_gone", *(f"_tie{number}" for number in range(len(scope.person_keys)))])
        return self.temp_table(f"""
            WITH found AS (
                SELECT r.*, {", ".join(f"{sql} AS {flag}" for flag, sql in flags.items())}
                FROM {rows} AS r {" ".join(joins)} WHERE {found}
            ),
            owned AS (SELECT *, {"false" if scope.person else " OR ".join(owned_when)} AS _owned FROM found),
            losing AS (
                SELECT *, list_filter(CAST([{", ".join(lost)}] AS VARCHAR[]), lambda c: c NOT NULL) AS _lost
                FROM owned
            ),
            marked AS (
                SELECT *,
                    nullif(',' || array_to_string(list_sort(list_distinct({all_erased})), ',') || ',', ',,')
                    AS _marked
                    {stand_ins}
                FROM losing
            )
            SELECT *, {names_person} OR _marked IS DISTINCT FROM _erased AS _changed FROM marked""")

    def list_stand_in_columns(self, source: Source) -> list[str]:
        """Return the columns that erasure gives a stand-in value instead of null, because joins need them."""
        scope = self.project.erasure_scopes[source.name]
        erased = {c for person_key in scope.person_keys for c in person_key.erased_columns} | {
            c for p in scope.parents for c in p.personal_key_columns
        }
        return sorted((erased | {*scope.personal_key_columns}) & scope.join_columns)


def open_search(session: Session, journal: Journal, *, by_token: bool) -> closing[Search]:
    """Return a search that looks for nobody yet, for use in a `with` block."""
    return closing(Search(session.engine, session.project, journal, by_token=by_token))


def stand_in_name(column: str) -> str:
    """Return the quoted name under which `Search.match_rows` gives a column's new value."""
    return quote(f"_new {column}")


def hash_sql(source: Source, columns: Sequence[str], table: str = "") -> str:
    """Return SQL for the hash key of some of a source's columns, qualified by `table` if given."""
    return hash_key([names([c], table) for c in columns], [source.columns[c].type for c in columns])


def _list_directly_erased_columns(source: Source, person_key: PersonKey) -> list[str]:
    """Return the columns of a person's key that a row loses as soon as it holds that key.

    If the person's key is only partly within the row's own key, the shared columns are left out. They must
    change in every version of the row, which the `_ever` probe sees to.
    """
    is_within_key = set(person_key.columns) <= set(source.key_columns)
    return [
        column for column in person_key.erased_columns if is_within_key or column not in source.key_columns
    ]
