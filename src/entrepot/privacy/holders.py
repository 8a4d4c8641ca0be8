"""Who held each row at each time, as history stands now. `named_rows` says how an owner is written.

A row that may yet be loaded only ever adds holders, so nothing is destroyed that it would give to another.
"""

from collections.abc import Iterator

from entrepot.privacy.named_rows import END, START, NamedRows
from entrepot.privacy.related_rows import RelatedRows
from entrepot.privacy.search import is_marked_sql
from entrepot.project import Source
from entrepot.project.owners import OwnerPath, Owners
from entrepot.sql import text, union

_MAX_DEPTH = 100  # of references that form a circle, such as from an account to its main account
_NO_PERIODS = """
    SELECT '' AS _key, '' AS _owner, 0::BIGINT AS _from, 0::BIGINT AS _to, false AS _weak, false AS _guessed
    WHERE false"""
IS_ERASED = "(_owner = 'erased' OR _owner LIKE '=%')"  # or is about to be
_SIDE = f"CASE WHEN _owner = 'unknown' THEN 'other' WHEN {IS_ERASED} THEN 'erased' ELSE _owner END"


class Holders(NamedRows):
    """The holders of each gathered key over time.

    A table of `periods` has `_key`, `_owner`, `_from`, `_to` and two flags. `_weak` says that only superseded
    rows name that holder, and `_guessed` that the period lies before the key's first known holder.
    """

    def __init__(self, related: RelatedRows) -> None:
        super().__init__(related)
        self._spans: dict[str, str] = {}  # by source: the periods of each of its rows, by `_id`
        self.periods: dict[str, str] = {}
        """By hub. From its first holder on, a key always has one: the last stays until the next comes."""
        self._find_all_periods()

    def select_erased_keys(self, hub: str) -> str:
        """Return a SELECT of each `_key` that, at some time, only erased or sought people may have held."""
        return f"""
            WITH periods AS (SELECT *, {_SIDE} AS _side FROM {self.periods[hub]} WHERE NOT _weak),
            instants AS (SELECT DISTINCT _key, unnest([_from, _to]) AS _at FROM periods)
            SELECT i._key FROM instants AS i
            JOIN periods AS p ON p._key = i._key AND p._from <= i._at AND i._at < p._to
            GROUP BY i._key, i._at
            HAVING bool_or(_side = 'erased') AND (bool_and(_side = 'erased') OR bool_or(_side LIKE '?%'))"""

    # Following paths

    def select_claims(self, source: Source, owners: Owners, rows: str, *, at_start: bool = False) -> str:
        """Return a SELECT of the owners that paths lead to from some `rows`, with each row's `_id`.

        A parent gives its holders during the row's period. With `at_start`, it gives only those at the row's
        `_since`, and a guess is not held against a value that is `_remembered` as erased.
        """
        found = union(
            f"SELECT {number} AS _path, * FROM ({select})"
            for number, path in enumerate(owners.paths)
            for select in self._follow(source, path, rows, at_start)
        )
        if not owners.undecided:
            return f"SELECT * EXCLUDE (_path) FROM ({found})"
        return f"""
            WITH claims AS ({found}),
            sides AS (
                SELECT _id, _path, list_sort(list(DISTINCT {_SIDE})) AS _sides FROM claims GROUP BY _id, _path
            ),
            disputed AS (
                SELECT _id FROM sides GROUP BY _id
                HAVING count(*) < {len(owners.paths)} OR count(DISTINCT _sides) > 1
            )
            SELECT * EXCLUDE (_path) FROM claims
            UNION ALL
            SELECT * EXCLUDE (_path) REPLACE ({text(f"?{source.name}")} AS _owner)
            FROM claims SEMI JOIN disputed USING (_id)"""

    def _follow(self, source: Source, path: OwnerPath, rows: str, at_start: bool) -> Iterator[str]:
        """Yield SELECTs of `(_id, _owner, _from, _to, _weak, _guessed)` for one path."""

        def select_named(owner: str, where: str = "true") -> str:
            return f"""
                SELECT _id, {owner} AS _owner, _from, _to, _role = 'copy' AS _weak, false AS _guessed
                FROM {rows} WHERE {owner} NOT NULL AND {where}"""

        def select_joined(periods: str, key: str, is_at_start: bool) -> str:
            start, end = ("r._since", "r._since + 1") if is_at_start else ("r._from", "r._to")
            owner = (
                "if(p._guessed AND r._remembered NOT NULL, 'erased', p._owner)" if is_at_start else "p._owner"
            )
            return f"""
                SELECT r._id, {owner} AS _owner, greatest(r._from, p._from) AS _from,
                    least(r._to, p._to) AS _to, p._weak OR r._role = 'copy' AS _weak, p._guessed
                FROM {rows} AS r JOIN {periods} AS p
                ON p._key = r.{key} AND p._from < {end} AND {start} < p._to"""

        column = self.get_path_column(source, path)
        if path.kind == "person":
            yield select_named(column)
        elif path.kind == "link":
            yield select_joined(f"(FROM ({self._select_link_periods(path)}) WHERE NOT _weak)", column, False)
        else:
            periods = self.periods.get(path.target) or f"({_NO_PERIODS})"
            yield select_joined(periods, column, at_start)
            members = [
                self.rows[s.name] for s in self.project.shapes[path.target].sources if s.name in self.rows
            ]
            stated = union(f"SELECT _key FROM {table}" for table in [periods, *members])
            # The reference to a parent that is not there yet may itself hold a person's key.
            named = [
                f"_who{number}"
                for number, key in enumerate(self.project.erasure_scopes[source.name].person_keys)
                if key.is_about_person and set(key.columns) <= set(path.columns)
            ]
            for owner in named or ["'unknown'"]:
                yield select_named(owner, f"{column} NOT NULL AND {column} NOT IN ({stated})")
            emptied = " OR ".join(is_marked_sql(c) for c in path.columns)  # the reference is personal itself
            yield select_named("'erased'", f"{column} IS NULL AND ({emptied})")

    def _select_link_periods(self, link: OwnerPath) -> str:
        """Return a SELECT of the periods in which a link table's owners held the keys that it refers to."""
        if link.target not in self._spans:
            return _NO_PERIODS
        number = [parent.columns for parent in self.project.erasure_scopes[link.target].parents].index(
            link.columns
        )
        return self._select_periods(link.target, f"_parent{number}")

    def _select_periods(self, source: str, key: str) -> str:
        return f"""
            SELECT r.{key} AS _key, s._owner, if(s._weak, {START}, s._from) AS _from,
                if(s._weak, {END}, s._to) AS _to, s._weak, s._guessed
            FROM {self._spans[source]} AS s JOIN {self.rows[source]} AS r USING (_id)
            WHERE r.{key} NOT NULL"""

    # Holders over time

    def _find_all_periods(self) -> None:
        """Work out the hubs' periods, parents and link tables first. Repeat a circle until it settles."""
        project, search = self.project, self.search
        hubs = list(dict.fromkeys(s.hub for s in project.owners_first if s.hub in self.related.keys))
        needs = {hub: project.list_owning_hubs(hub) for hub in hubs}
        hubs = [
            hub for hub in hubs if hub not in project.subject_types or any(hub in n for n in needs.values())
        ]
        due = list(hubs)
        for _ in range(_MAX_DEPTH * len(hubs)):
            if not due:
                break
            hub = due.pop(0)
            old, new = self.periods.get(hub), self._find_periods(hub)
            self.periods[hub] = new
            if not old or search.count_rows(
                f"((FROM {old} EXCEPT FROM {new}) UNION ALL (FROM {new} EXCEPT FROM {old}))"
            ):
                due += [other for other in hubs if hub in needs[other] and other not in due]

    def _find_periods(self, hub: str) -> str:
        search, parts = self.search, []
        for source in self.project.shapes[hub].sources:
            owners, selects = self.project.erasure_scopes[source.name].owners, []
            if source.name in self.rows and owners.paths:
                self._spans[source.name] = search.temp_table(
                    self.select_claims(source, owners, self.rows[source.name])
                )
                selects.append(self._select_periods(source.name, "_key"))
            if not owners.undecided:  # a link gives a key its holders even before the key has a row
                selects += [self._select_link_periods(path) for path in owners.paths if path.kind == "link"]
            if selects:
                parts.append(f"SELECT *, {text(source.name)} AS _source FROM ({union(selects)})")
        if not parts:
            parts.append(f"SELECT *, '' AS _source FROM ({_NO_PERIODS})")
        disputed = ""
        if undecided := self.project.find_undecided_member(hub):
            disputed = f"""
                UNION ALL
                SELECT * REPLACE ({text(f"?{undecided}")} AS _owner) FROM stated WHERE _key IN (
                    SELECT _key FROM (
                        SELECT _key, list_sort(list(DISTINCT {_SIDE})) AS _sides FROM stated WHERE NOT _weak
                        GROUP BY _key, _source
                    ) GROUP BY _key HAVING count(DISTINCT _sides) > 1)"""
        # An earlier erasure saved the key, and the rows that named its holder have gone since.
        forgotten = f"""
            UNION ALL
            SELECT _key, 'erased', {START}, {END}, false, false FROM ({self.select_keys(hub)})
            WHERE id IN (SELECT id FROM {search.sought} WHERE known AND among = {text(hub)})
            AND _key NOT IN (SELECT _key FROM named)"""
        in_order = "PARTITION BY _key, _owner, _guessed ORDER BY _from, _to"
        return search.temp_table(f"""
            WITH stated AS ({union(parts)}),
            named AS (SELECT DISTINCT * EXCLUDE (_source) FROM (FROM stated {disputed})),
            starts AS (
                SELECT *, _from > max(_to) OVER ({in_order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                    IS NOT FALSE AS _starts
                FROM named WHERE NOT _weak
            ),
            merged AS (
                SELECT _key, _owner, min(_from) AS _from, max(_to) AS _to, _guessed
                FROM (SELECT *, count(*) FILTER (_starts) OVER ({in_order}) AS _run FROM starts)
                GROUP BY _key, _owner, _guessed, _run
            )
            SELECT m._key, m._owner, m._from,
                greatest(m._to, coalesce(min(later._from), {END})) AS _to, false AS _weak, m._guessed
            FROM merged AS m LEFT JOIN merged AS later ON later._key = m._key AND later._to > m._to
            GROUP BY m._key, m._owner, m._from, m._to, m._guessed
            UNION ALL
            SELECT _key, _owner, {START}, _from, false, true FROM merged
            QUALIFY _from = min(_from) OVER (PARTITION BY _key)
            UNION ALL
            FROM named WHERE _key NOT IN (SELECT _key FROM merged)
            {forgotten if search.includes_erased and hub not in self.project.subject_types else ""}""")
