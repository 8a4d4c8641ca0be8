"""Holds the people who are looked for, and finds the rows that may concern them.

Three terms are used throughout this package:

- A local table is a temporary table of the embedded DuckDB. Functions pass it around by its name.
- A token is a keyed hash of a hash key. The journal lists people by their tokens.
- An owned key is the key of a row that may belong to a sought person, as an order does to its customer.
  `ownership` decides what really does.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count

import pyarrow as pa

from entrepot.privacy.hashing import stand_in_sql, token_sql
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.project import Source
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

    flag: str  # names the lookup. `Losses.matches` has a column of this name, if the target is people.
    columns: tuple[str, ...]
    target: str  # the subject type or hub whose sought keys are compared
    owns: bool = False  # a row that it finds may belong to them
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

    def __init__(self, session: Session, journal: Journal, *, by_token: bool) -> None:
        self.session, self.project = session, session.project
        self.engine, self.local = session.engine, session.engine.local
        self.journal, self.by_token = journal, by_token
        self.includes_erased = False  # everyone erased is sought, even where only a mark is left of them
        self.probes_every_key = False  # also where a row's own references say that it is someone else's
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

    def store(self, rows: pa.Table) -> str:
        """Copy rows into a new local table, and return its name."""
        self.local.register("given", rows)
        table = self.temp_table("FROM given")
        self.local.unregister("given")
        return table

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
        people = self.store(pa.Table.from_pylist(listed, schema))
        self.local.execute(
            f"INSERT INTO {self.sought} "
            f"SELECT among, id, coalesce(before, {_NO_LIMIT}), parts, true FROM {people}"
        )

    def add_erased(self) -> None:
        """Look for everyone whose data the journal suppresses, and for their saved owned keys."""
        self.add_from_journal(lambda status: status.erased or status.erased_until, with_time_limit=True)
        self.add_saved_keys()

    @property
    def is_for_good(self) -> bool:
        """True if someone is sought with no limit in time, unlike the people whom retention removes."""
        people = ", ".join(map(text, ["", *self.project.subject_types]))
        return self.count_rows(f"{self.sought} WHERE among IN ({people}) AND before = {_NO_LIMIT}") > 0

    def exclude(self, tokens: Iterable[str]) -> None:
        """Stop looking for the people who have these tokens."""
        if excluded := list(tokens):
            token = "id" if self.by_token else self.token_sql("id")
            self.local.execute(f"DELETE FROM {self.sought} WHERE {token} IN (SELECT unnest(?))", [excluded])

    def exclude_ids(self, kind: SubjectType, ids: str) -> None:
        """Stop looking for the people in a local SELECT of ids, and for all owned keys found so far."""
        people = ", ".join(map(text, self.project.subject_types))
        self.local.execute(f"""
            DELETE FROM {self.sought}
            WHERE (among = {text(kind.name)} AND id IN ({ids})) OR NOT (known OR among IN ({people}))""")

    @contextmanager
    def narrow(self, select: str) -> Iterator[None]:
        """Look only for the `(among, id)` of a local SELECT during the block."""
        everybody = self.sought
        self.sought = self.temp_table(f"FROM {everybody} SEMI JOIN ({select}) USING (among, id)")
        try:
            yield
        finally:
            self.sought = everybody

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

    def add_saved_keys(self) -> None:
        """Look for what earlier erasures left: their marks, and the owned keys in `audit.emptied`."""
        self.includes_erased = True
        if ("audit", EMPTIED) in self.engine.relations():
            saved = self.download(f"SELECT hub, token FROM {self.engine.dialect.table('audit', EMPTIED)}")
            self.local.execute(
                f"INSERT INTO {self.sought} SELECT hub, token, {_NO_LIMIT}, [], true FROM {saved}"
            )

    def add_hash_keys(self, hub: str, select: str) -> int:
        """Also look for the owned keys in a local SELECT of `hash_key`. Return how many are new."""
        keys = f"SELECT {self.id_sql('hash_key')} AS id FROM (SELECT DISTINCT hash_key FROM ({select}))"
        added = self.local.execute(
            f"INSERT INTO {self.sought} SELECT {text(hub)}, id, {_NO_LIMIT}, [], false FROM ({keys}) "
            f"WHERE id NOT NULL AND id NOT IN (SELECT id FROM {self.sought} WHERE among = {text(hub)})"
        )
        return int(added.fetchall()[0][0])

    def add_owned_keys(self, source: Source, hits: str) -> list[str]:
        """Also look for the owned keys in a result of `find_hits`. Return the hubs that gained some.

        These are the rows' own keys and, in a link table, the keys that it refers to.
        """
        scope, model, grown = self.project.erasure_scopes[source.name], self.project.owner_model, []
        keys = [(p.hub, p.columns) for p in scope.parents if model.is_link(source, p.columns)]
        keys += [(source.hub, source.key_columns)] if scope.tracks_erased_keys else []
        for hub, columns in keys:
            if not self.by_token:
                self._plain_keys.setdefault(hub, []).append(
                    f"SELECT {names(columns)} FROM {hits} WHERE _owns"
                )
            if self.add_hash_keys(
                hub, f"SELECT {hash_sql(source, columns)} AS hash_key FROM {hits} WHERE _owns"
            ):
                grown.append(hub)
        return grown

    def save_owned_keys(self, hub: str, ids: str) -> None:
        """Save a local SELECT of `id` in `audit.emptied`, in the caller's transaction."""
        engine, table = self.engine, self.engine.dialect.table("audit", EMPTIED)
        token = "id" if self.by_token else self.token_sql("id")
        new = self.temp_table(f"""
            SELECT DISTINCT {text(hub)} AS hub, {token} AS token FROM ({ids})
            WHERE id NOT IN (SELECT id FROM {self.sought} WHERE known AND among = {text(hub)})""")
        if self.count_rows(new):
            if ("audit", EMPTIED) not in engine.relations():
                engine.create_table("audit", EMPTIED, {"hub": "text", "token": "text"})
            uploaded = engine.upload("emptied", f"FROM {new}")
            engine.delete(table, uploaded, ["hub", "token"])
            engine.append(table, ["hub", "token"], f"SELECT hub, token FROM {uploaded}")

    # Matching rows

    def list_probes(self, source: Source) -> list[Probe]:
        """Return the source's probes, except those for whose target nothing is sought."""
        present = self.local.execute(f"SELECT DISTINCT among FROM {self.sought}").fetchall()
        return [probe for probe in self._all_probes(source) if (probe.target,) in present]

    def _all_probes(self, source: Source) -> Iterator[Probe]:
        """Yield a probe for each way in which a row can be linked to a person.

        The flags are `_gone` (the row is the person), `_tieN` (it holds their key), `_parentN` (its parent's
        key is owned) and `_ever` (its own key is).
        """
        if (scope := self.project.erasure_scopes.get(source.name)) is None:
            return
        if scope.person:
            yield Probe("_gone", scope.person.columns, scope.person.subject_type, True)
        for number, key in enumerate(scope.person_keys):
            yield Probe(f"_tie{number}", key.columns, key.subject_type, key.is_about_person)
        for number, parent in enumerate(scope.parents):
            yield Probe(f"_parent{number}", parent.columns, parent.hub, parent.is_about_person)
        if scope.tracks_erased_keys:
            # Where a row's own references say whose it is, the other probes are enough to clean it.
            is_needed = scope.personal_key_columns or self.project.owner_model.links[source.name]
            paths = () if is_needed or self.probes_every_key else scope.paths
            unlinked = " OR ".join(f"{quote(column)} IS NULL" for path in paths for column in path.columns)
            yield Probe("_ever", source.key_columns, source.hub, True, unlinked or "true")

    def list_columns(self, source: Source) -> list[str]:
        """Return the columns that lead from a row to people."""
        return list(
            dict.fromkeys([*source.key_columns, *(c for p in self._all_probes(source) for c in p.columns)])
        )

    def select_plain_keys(self, probe: Probe) -> str | None:
        """Return a subquery of the sought keys with the probe's column names, or None if unknown."""
        selects = self._plain_keys.get(probe.target)
        return f"({union(selects)}) AS at_hand ({names(probe.columns)})" if selects else None

    def find_sought_values(self, source: Source, probe: Probe, rows: str) -> str:
        """Return a local table of the sought values in the probe's columns of `rows`."""
        return self.temp_table(f"""
            SELECT found.* FROM (SELECT DISTINCT {names(probe.columns)} FROM {rows}) AS found
            JOIN {self.sought} AS s ON s.among = {text(probe.target)}
            AND s.id = {self.id_sql(hash_sql(source, probe.columns, "found"))}""")

    def find_hits(self, source: Source, rows: str, may_be_marked: bool) -> str | None:
        """Return a local table of those `rows` that a probe finds, or None if there are none.

        It adds `_owns`, which is true if the row may belong to the sought people. `may_be_marked` says that
        some rows may have `_erased` set, which is a hit too if the search includes the erased.
        """
        joins, found = [], {True: ["false"], False: ["false"]}
        for probe in self.list_probes(source):
            plain_keys = self.select_plain_keys(probe)
            narrowing = f"SEMI JOIN {plain_keys} USING ({names(probe.columns)})" if plain_keys else ""
            values = self.find_sought_values(source, probe, f"{rows} AS r {narrowing} WHERE {probe.where}")
            if self.count_rows(values):
                joins.append(f"LEFT JOIN {values} ON {equal(probe.columns, values, 'r')}")
                found[probe.owns].append(f"{names(probe.columns[:1], values)} NOT NULL")
        if may_be_marked and self.includes_erased:
            keys = self.project.erasure_scopes[source.name].person_keys
            found[False].append("r._erased NOT NULL")
            found[True] += [key_is_marked_sql(source, key) for key in keys if key.is_about_person]
        elif not joins:
            return None
        hits = self.temp_table(f"""
            SELECT r.*, {" OR ".join(found[True])} AS _owns FROM {rows} AS r {" ".join(joins)}
            WHERE {" OR ".join([*found[True], *found[False]])}""")
        return hits if self.count_rows(hits) else None

    def list_stand_in_columns(self, source: Source) -> list[str]:
        return self.project.erasure_scopes[source.name].stand_in_columns

    def replace_with_stand_ins(self, hub: str, columns: Sequence[str], positions: Sequence[int]) -> list[str]:
        """Return SQL for each of the columns that hold a hub's key, with a stand-in at these positions."""
        shape, secret = self.project.shapes[hub], self.journal.derive_key("stand-ins")
        return [
            stand_in_sql(secret, shape.columns[part], quote(column))
            if position in positions
            else quote(column)
            for position, (part, column) in enumerate(zip(shape.key, columns, strict=True))
        ]


def open_search(session: Session, journal: Journal, *, by_token: bool) -> closing[Search]:
    """Return a search that looks for nobody yet, for use in a `with` block."""
    return closing(Search(session, journal, by_token=by_token))


def stand_in_name(column: str) -> str:
    """Return the quoted name under which `Losses.matches` has a column's new value."""
    return quote(f"_new {column}")


def hash_sql(source: Source, columns: Sequence[str], table: str = "") -> str:
    """Return SQL for the hash key of some of a source's columns, qualified by `table` if given."""
    return hash_key([names([c], table) for c in columns], [source.columns[c].type for c in columns])


def is_marked_sql(column: str) -> str:
    """Return a SQL condition that is true if an erasure has taken the column's value from a row."""
    return f"contains(_erased, {text(f',{column},')}) IS TRUE"


def key_is_marked_sql(source: Source, key: PersonKey) -> str:
    """Return a SQL condition that is true if these columns of a row named someone who is erased."""
    return is_marked_sql((key.list_lost_columns(source) or key.erased_columns)[-1])
