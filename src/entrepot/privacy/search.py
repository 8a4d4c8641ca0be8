"""Who is looked for, and what that means for a row. Raw batches and the vault are judged by the same SQL,
so that a replay, or the next delivery of a row, gives what erasure left in the vault."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import count

import pyarrow as pa

from entrepot.engines import Engine
from entrepot.privacy.hashing import stand_in, token
from entrepot.privacy.journal import Journal, SubjectStatus
from entrepot.project import Project, Source
from entrepot.project.people import PersonKey, SubjectType
from entrepot.session import Session
from entrepot.sql import equal, names, quote, text, union
from entrepot.staging.keys import hash_key

EMPTIED = "emptied"  # audit.emptied(hub, token): the keys of rows that were about an erased person
_NEVER = "TIMESTAMPTZ 'infinity'"
_numbers = count()


@dataclass(frozen=True)
class Probe:
    """Columns to look up: among the people of a kind, or among the keys of a hub that are about them."""

    flag: str
    columns: tuple[str, ...]
    among: str
    where: str = "true"  # the only rows for which the answer matters


class Search:
    """Holds temporary tables of the embedded DuckDB, until it is closed.

    `sought(among, id, before, parts)` lists people, with the time up to which statements about them count,
    and the keys of rows that are about them. An `id` is a token, or a plain hash key where the keys are at
    hand, which spares a keyed hash of every key there is.
    """

    def __init__(self, engine: Engine, project: Project, journal: Journal, *, by_token: bool) -> None:
        self.engine, self.local, self.project = engine, engine.local, project
        self.journal, self.by_token = journal, by_token
        self._tables: list[str] = []
        self._typed: dict[str, list[str]] = {}  # by kind or hub: selects of the keys that are at hand
        self.sought = self.table(
            "SELECT '' AS among, '' AS id, now() AS before, [''] AS parts, false AS known LIMIT 0"
        )

    def table(self, select: str) -> str:
        name = f"privacy_{next(_numbers)}"
        self.local.execute(f"CREATE TEMP TABLE {name} AS {select}")
        self._tables.append(name)
        return name

    def fetch(self, select: str) -> str:
        """A result of the warehouse, kept past the transaction."""
        with self.engine.transaction():
            return self.table(f"FROM {self.engine.download('privacy', select)}")

    def size(self, rows: str) -> int:
        return int(self.local.execute(f"SELECT count(*) FROM {rows}").fetchall()[0][0])

    def close(self) -> None:
        for name in self._tables:
            self.local.execute(f"DROP TABLE IF EXISTS {name}")

    def token(self, hashed: str) -> str:
        return token(self.journal.key("tokens"), hashed)

    def ident(self, hashed: str) -> str:
        return self.token(hashed) if self.by_token else f"CAST({hashed} AS VARCHAR)"

    # Who

    def add_keys(self, kind: SubjectType, keys: str, before: datetime | None = None) -> None:
        """The people of a local relation of typed keys."""
        parts = [hashed(kind.source, [part]) for part in kind.key] if kind.key[1:] else []
        self._typed.setdefault(kind.name, []).append(f"SELECT {names(kind.key)} FROM {keys}")
        time = f"TIMESTAMPTZ {text(before.isoformat())}" if before else _NEVER
        self.local.execute(f"""
            INSERT INTO {self.sought} SELECT DISTINCT * FROM (
                SELECT {text(kind.name)} AS among, {self.ident(hashed(kind.source, kind.key))} AS id,
                    {time}, [{", ".join(map(self.ident, parts))}], false FROM {keys}
            ) ANTI JOIN {self.sought} USING (among, id)""")

    def add_listed(self, wanted: Callable[[SubjectStatus], object], *, timed: bool = False) -> None:
        """Those of the journal. With `timed`, one who may come back counts only up to their time."""
        listed = [
            {
                "among": kind,
                "id": id_,
                "parts": s.parts,
                "before": s.before if timed and not s.erased else None,
            }
            for (kind, id_), s in self.journal.statuses.items()
            if wanted(s)
        ]
        types = {"among": pa.string(), "id": pa.string(), "parts": pa.list_(pa.string())}
        schema = pa.schema({**types, "before": pa.timestamp("us", "UTC")})
        self.local.register("listed", pa.Table.from_pylist(listed, schema))
        self.local.execute(
            f"INSERT INTO {self.sought} SELECT among, id, coalesce(before, {_NEVER}), parts, true FROM listed"
        )
        self.local.unregister("listed")

    def add_erased(self) -> None:
        """Look for everyone whom the journal keeps out, and for the keys that are known to be about them."""
        self.add_listed(lambda standing: standing.erased or standing.before, timed=True)
        self.recall()

    def spare(self, tokens: Iterable[str]) -> None:
        if spared := list(tokens):
            listed = "id" if self.by_token else self.token("id")
            self.local.execute(f"DELETE FROM {self.sought} WHERE {listed} IN (SELECT unnest(?))", [spared])

    def people(self, kind: SubjectType) -> dict[str, list[str]]:
        """As the journal lists them."""
        as_token = (lambda id_: id_) if self.by_token else self.token
        return dict(
            self.local.execute(
                f"SELECT {as_token('id')}, list_transform(parts, lambda part: {as_token('part')}) "
                f"FROM {self.sought} WHERE among = {text(kind.name)} ORDER BY 1"
            ).fetchall()
        )

    # The keys of rows that are about them

    def recall(self) -> None:
        if ("audit", EMPTIED) in self.engine.relations():
            kept = self.fetch(f"SELECT hub, token FROM {self.engine.dialect.table('audit', EMPTIED)}")
            self.local.execute(f"INSERT INTO {self.sought} SELECT hub, token, {_NEVER}, [], true FROM {kept}")

    def own(self, source: Source, marks: str) -> int:
        """Take note of the keys that `marks` found to be about them. Counts the new ones."""
        hub, key = text(source.hub), self.ident(hashed(source, source.key_columns))
        if not self.by_token:
            owned = f"SELECT {names(source.key_columns)} FROM {marks} WHERE _owned"
            self._typed.setdefault(source.hub, []).append(owned)
        keys = f"SELECT DISTINCT {key} AS id FROM {marks} WHERE _owned"
        added = self.local.execute(
            f"INSERT INTO {self.sought} SELECT {hub}, id, {_NEVER}, [], false FROM ({keys}) "
            f"WHERE id NOT NULL AND id NOT IN (SELECT id FROM {self.sought} WHERE among = {hub})"
        )
        return int(added.fetchall()[0][0])

    def remember(self) -> list[str]:
        """Keep those keys for later deliveries, in a transaction. Gives the hubs that gained some."""
        engine, table = self.engine, self.engine.dialect.table("audit", EMPTIED)
        people = ", ".join(map(text, ["", *self.project.subject_types]))
        rows = f"{self.sought} WHERE NOT known AND among NOT IN ({people})"
        hubs = [hub for (hub,) in self.local.execute(f"SELECT DISTINCT among FROM {rows}").fetchall()]
        if hubs:
            if ("audit", EMPTIED) not in engine.relations():
                engine.create_table("audit", EMPTIED, {"hub": "text", "token": "text"})
            kept = "id" if self.by_token else self.token("id")
            new = engine.upload("emptied", f"SELECT among AS hub, {kept} AS token FROM {rows}")
            engine.delete(table, new, ["hub", "token"])
            engine.append(table, ["hub", "token"], f"SELECT hub, token FROM {new}")
        return hubs

    # Rows

    def probes(self, source: Source) -> list[Probe]:
        """Those that can find anything."""
        present = self.local.execute(f"SELECT DISTINCT among FROM {self.sought}").fetchall()
        return [probe for probe in self._probes(source) if (probe.among,) in present]

    def _probes(self, source: Source) -> Iterator[Probe]:
        if (reach := self.project.erasure_scopes.get(source.name)) is None:
            return
        if reach.person:
            yield Probe("_gone", reach.person.columns, reach.person.subject_type)
        for number, tie in enumerate(reach.person_keys):
            yield Probe(f"_tie{number}", tie.columns, tie.subject_type)
        for number, parent in enumerate(reach.parents):
            yield Probe(f"_parent{number}", parent.columns, parent.hub)
        if reach.tracks_erased_keys:
            yield Probe(
                "_ever",
                source.key_columns,
                source.hub,
                "true" if reach.personal_key_columns else self._adrift(source),
            )

    def _adrift(self, source: Source) -> str:
        """True in a row that names nobody whom it could be about."""
        reach = self.project.erasure_scopes[source.name]
        links = [
            *(t.columns for t in reach.person_keys if t.is_about_person),
            *(p.columns for p in reach.parents if p.is_about_person),
        ]
        return (
            " AND ".join(f"({' OR '.join(f'{quote(c)} IS NULL' for c in link)})" for link in links) or "true"
        )

    def columns(self, source: Source) -> list[str]:
        """All that `marks` reads of a row, besides `_time` and `_erased`."""
        return list(
            dict.fromkeys([*source.key_columns, *(c for p in self._probes(source) for c in p.columns)])
        )

    def at_hand(self, probe: Probe) -> str | None:
        """What to select the sought values of the probe's columns from, if they are known."""
        selects = self._typed.get(probe.among)
        return f"({union(selects)}) AS at_hand ({names(probe.columns)})" if selects else None

    def hits(self, source: Source, probe: Probe, rows: str) -> str:
        """A table of the values of the probe's columns in `rows` that are sought, each with `_before`."""
        return self.table(f"""
            SELECT found.*, s.before AS _before
            FROM (SELECT DISTINCT {names(probe.columns)} FROM {rows}) AS found
            JOIN {self.sought} AS s ON s.among = {text(probe.among)}
            AND s.id = {self.ident(hashed(source, probe.columns, "found"))}""")

    def marks(self, source: Source, rows: str, marked: bool) -> str | None:
        """A table of those of the `rows` that concern them, if any. `marked`: some may have an `_erased`.

        To their columns it adds `_gone` (the row is the person), `_owned` (it is about them), `_lost` (the
        columns that it loses), `_marked` (its new `_erased`), `_changed`, and the `substitute` of each column
        that cannot be emptied.
        """
        reach = self.project.erasure_scopes[source.name]
        flags = {probe.flag: "false" for probe in self._probes(source)} | {"_gone": "false", "_ever": "false"}
        joins = []
        for probe in self.probes(source):
            known = self.at_hand(probe)
            among = f"SEMI JOIN {known} USING ({names(probe.columns)})" if known else ""
            hits = self.hits(source, probe, f"{rows} AS r {among} WHERE {probe.where}")
            if self.size(hits):
                joins.append(f"LEFT JOIN {hits} ON {equal(probe.columns, hits, 'r')}")
                timely = f"coalesce(r._time, '-infinity') <= {hits}._before"
                flags[probe.flag] = f"coalesce({timely}, false)"
        recalling = marked and self.by_token
        if not joins and not recalling:
            return None
        found = " OR ".join([*flags.values(), *(["r._erased NOT NULL"] if recalling else [])])

        owners = [f"(_ever AND {self._adrift(source)})"]
        owners += [f"_parent{n}" for n, parent in enumerate(reach.parents) if parent.is_about_person]
        loses: dict[str, list[str]] = {column: ["_owned"] for column in reach.personal_values}
        for number, tie in enumerate(reach.person_keys):
            for column in _taken_at_once(source, tie):
                loses.setdefault(column, []).append(f"_tie{number}")
            if tie.is_about_person:
                owners.append(f"_tie{number}")
                if recalling:  # an earlier erasure's, which a newly declared column must follow
                    owners += [
                        f"contains(_erased, {text(f',{c},')}) IS TRUE" for c in tie.erased_columns[-1:]
                    ]
        for number, parent in enumerate(reach.parents):
            for column in parent.personal_key_columns:
                loses.setdefault(column, []).append(f"_parent{number}")
        for column in reach.personal_key_columns:
            loses.setdefault(column, []).append("_ever")
        lost = [f"CASE WHEN {' OR '.join(when)} THEN {text(column)} END" for column, when in loses.items()]
        key = self.journal.key("stand-ins")
        substitutes = "".join(
            f", CASE WHEN list_contains(_lost, {text(c)}) THEN {stand_in(key, source.columns[c], quote(c))} "
            f"ELSE {quote(c)} END AS {substitute(c)}"
            for c in self.substituted(source)
        )
        listed = "list_filter(string_split(coalesce(_erased, ''), ',') || _lost, lambda c: c <> '')"
        named = " OR ".join(["_gone", *(f"_tie{number}" for number in range(len(reach.person_keys)))])
        return self.table(f"""
            WITH found AS (
                SELECT r.*, {", ".join(f"{sql} AS {flag}" for flag, sql in flags.items())}
                FROM {rows} AS r {" ".join(joins)} WHERE {found}
            ),
            owned AS (SELECT *, {"false" if reach.person else " OR ".join(owners)} AS _owned FROM found),
            losing AS (
                SELECT *, list_filter(CAST([{", ".join(lost)}] AS VARCHAR[]), lambda c: c NOT NULL) AS _lost
                FROM owned
            ),
            marked AS (
                SELECT *,
                    nullif(',' || array_to_string(list_sort(list_distinct({listed})), ',') || ',', ',,')
                    AS _marked
                    {substitutes}
                FROM losing
            )
            SELECT *, {named} OR _marked IS DISTINCT FROM _erased AS _changed FROM marked""")

    def substituted(self, source: Source) -> list[str]:
        """The columns that get a stand-in where others are emptied."""
        reach = self.project.erasure_scopes[source.name]
        taken = {c for tie in reach.person_keys for c in tie.erased_columns} | {
            c for p in reach.parents for c in p.personal_key_columns
        }
        return sorted((taken | {*reach.personal_key_columns}) & reach.join_columns)


def open_search(session: Session, journal: Journal, *, by_token: bool) -> closing[Search]:
    return closing(Search(session.engine, session.project, journal, by_token=by_token))


def substitute(column: str) -> str:
    return quote(f"_new {column}")


def hashed(source: Source, columns: Sequence[str], table: str = "") -> str:
    return hash_key([names([c], table) for c in columns], [source.columns[c].type for c in columns])


def _taken_at_once(source: Source, tie: PersonKey) -> list[str]:
    """A part of the row's own key must change in all its versions, so it waits for `_ever`."""
    whole = set(tie.columns) <= set(source.key_columns)
    return [column for column in tie.erased_columns if whole or column not in source.key_columns]
