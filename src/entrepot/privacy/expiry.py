"""Finds what retention removes: undeclared columns, old versions and inactive people.

`retention` decides when. It imports this module only if something may be due.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

from entrepot.engines import Dialect
from entrepot.extract.delivery import TEXT, Rows
from entrepot.privacy import vault_edits
from entrepot.privacy.raw_files import RawBatchFile
from entrepot.privacy.search import Search
from entrepot.project import Project, Source
from entrepot.project.people import SubjectType
from entrepot.sql import equal, names, quote, union
from entrepot.staging.raw import write_raw
from entrepot.vault import layout
from entrepot.vault.layout import ERASED, TRACKING_COLUMNS, tracking_table
from entrepot.vault.timeline import Timeline


def expire_undeclared(file: RawBatchFile) -> None:
    """Rewrite a raw file with its undeclared columns emptied.

    The columns themselves stay, so that the others keep their positions. The text of malformed lines is
    emptied too, since it holds the same values.
    """
    raw, undeclared = file.raw, set(file.undeclared)

    def empty_columns() -> Iterator[Rows]:
        for chunk in raw.chunks():
            nulls = pa.nulls(len(chunk.lines), pa.string())
            arrays = [
                nulls if n in undeclared else a for n, a in zip(raw.header, chunk.values.columns, strict=True)
            ]
            marks = {mark: nulls if mark == TEXT else values for mark, values in chunk.marks.items()}
            yield replace(
                chunk, values=pa.RecordBatch.from_arrays(arrays, chunk.values.schema.names), marks=marks
            )

    expired = [raw.header[name] for name in file.undeclared]
    write_raw(raw.path, empty_columns(), lambda: {**raw.about, "expired": expired}, raw.key)


class ExpiredVersions:
    """The rows of a source's satellites that belong only to versions which had ended by `limit`."""

    def __init__(self, search: Search, source: Source, limit: datetime) -> None:
        self.search, self.source = search, source
        dialect, satellites = search.engine.dialect, layout.satellites(source)
        old = union(
            f"""SELECT hash_key FROM {satellite.table(dialect)} WHERE inscribed_at <= {dialect.literal(limit)}
            GROUP BY {names(satellite.identity)} HAVING count(*) > 1"""
            for satellite in satellites
        )
        self.rows = vault_edits.download_rows(
            search, source, search.download(f"SELECT DISTINCT hash_key FROM ({old}) AS old")
        )
        identity = satellites[0].identity
        content = f"row(_state, {names([*source.value_columns, ERASED])})"
        # Nothing goes from the last version before a change of hands on, as it says whose other rows are.
        columns = search.project.list_holder_columns(source)
        holder = f"row(_state, {names(columns)})" if columns else "1"
        # The version that was current at the limit is kept from its start (`_floor`). That goes for a
        # deletion too, which stops rows that arrive late from reviving the key.
        self.dropped = search.temp_table(f"""
            WITH standing AS (
                FROM {self.rows}
                WHERE _state NOT LIKE 'overruled%' AND inscribed_at <= {dialect.literal(limit)}
                QUALIFY row_number() OVER (
                    PARTITION BY {names(identity)}, inscribed_at, _sequence ORDER BY loaded_at DESC
                ) = 1
            ),
            starts AS (
                FROM standing WHERE _state <> 'void'
                QUALIFY {content} IS DISTINCT FROM lag({content})
                    OVER (PARTITION BY {names(identity)} ORDER BY inscribed_at, _sequence)
            ),
            numbered AS (
                SELECT *, count(DISTINCT {holder})
                    OVER (PARTITION BY {names(identity)} ORDER BY inscribed_at, _sequence) AS _holders
                FROM starts
            ),
            floors AS (
                SELECT {names(identity)}, max(row(inscribed_at, _sequence)) AS _floor FROM numbered
                WHERE _holders = 1 GROUP BY ALL
            )
            SELECT r.* FROM {self.rows} AS r JOIN floors AS f ON {equal(identity, "f", "r")}
            WHERE row(r.inscribed_at, r._sequence) < f._floor""")

    def __len__(self) -> int:
        return self.search.count_rows(self.dropped)

    def drop(self) -> None:
        """Delete the rows from the vault, in the caller's transaction.

        The tracking table still records that each statement was made, without its values.
        """
        search = self.search
        keys = search.temp_table(f"SELECT DISTINCT hash_key FROM {self.dropped}")
        kept = f"(FROM {self.rows} SEMI JOIN {keys} USING (hash_key) ANTI JOIN {self.dropped} USING (_row))"
        tracked = search.temp_table(f"""
            FROM {vault_edits.download_tracking(search, self.source, keys)} UNION
            SELECT {names(TRACKING_COLUMNS)}
            FROM (SELECT *, true AS _stated FROM {self.dropped} WHERE _state <> 'void')""")
        vault_edits.replace_rows(search, self.source, keys, kept, tracked)


def select_inactive_people(dialect: Dialect, project: Project, kind: SubjectType, limit: datetime) -> str:
    """Return a SELECT of the keys of the people who have had no activity since `limit`.

    Activity is a statement about the person, or about any row that leads to them through references.
    """
    selects = []
    for name, scope in project.erasure_scopes.items():
        source = project.sources[name]
        for link in (
            link for link in [scope.person, *scope.person_keys] if link and link.subject_type == kind.name
        ):
            key = ", ".join(
                f"a.{quote(c)} AS {quote(k)}" for c, k in zip(link.columns, kind.key, strict=True)
            )
            not_erased = [f"a.{quote(c)} IS NOT NULL" for c in link.columns]
            not_erased.append(
                f"position({dialect.literal(f',{link.erased_columns[-1]},')} IN coalesce(a.{ERASED}, '')) = 0"
            )
            activity = _select_activity(dialect, project, source, link.columns, ())
            selects.append(f"SELECT {key}, _at FROM ({activity}) AS a WHERE {' AND '.join(not_erased)}")
    return f"""
        SELECT {names(kind.key)} FROM ({union(selects)}) AS activity
        GROUP BY {names(kind.key)} HAVING max(_at) <= {dialect.literal(limit)}"""


def _select_activity(
    dialect: Dialect, project: Project, source: Source, columns: tuple[str, ...], visited: tuple[str, ...]
) -> str:
    """Return a SELECT of `columns` and `_erased`, with the times `_at` at which their row was active.

    A statement about a child row, such as an order's line, counts as activity of its parent.
    """
    shown = names([*columns, ERASED], "v")
    versions = Timeline(dialect, project).versions(source.name, [*columns, ERASED])
    tables = [
        *(s.table(dialect) for s in layout.satellites(source)),
        tracking_table(dialect, source),
    ]
    times = [f"SELECT hash_key, inscribed_at FROM {table}" for table in tables]
    for name, scope in project.erasure_scopes.items() if source.name not in visited else ():
        for parent in (
            parent for parent in scope.parents if parent.hub == source.hub and parent.is_about_person
        ):
            child = _select_activity(
                dialect, project, project.sources[name], parent.columns, (*visited, source.name)
            )
            key = project.shapes[source.hub].key
            on = " AND ".join(
                f"h.{quote(k)} = c.{quote(c)}" for k, c in zip(key, parent.columns, strict=True)
            )
            hub = dialect.table("vault", layout.hub_name(source))
            times.append(f"SELECT h.hash_key, c._at FROM ({child}) AS c JOIN {hub} AS h ON {on}")
    for link in project.erasure_scopes[source.name].parents if source.name not in visited else ():
        if project.owner_model.is_link(source, link.columns):  # what it holds, such as an account, is in use
            held = next(s for s in layout.satellites(source) if set(link.columns) <= s.columns.keys())
            for member in project.shapes[link.hub].sources:
                used = _select_activity(dialect, project, member, member.key_columns, (*visited, source.name))
                pairs = zip(link.columns, member.key_columns, strict=True)
                on = " AND ".join(f"s.{quote(own)} = c.{quote(theirs)}" for own, theirs in pairs)
                times.append(
                    f"SELECT s.hash_key, c._at FROM ({used}) AS c JOIN {held.table(dialect)} AS s ON {on}"
                )
    # Being listed by a snapshot is activity, although an unchanged key gets no new row.
    last_snapshot = f"""
        SELECT max(covers) AS _listed FROM {dialect.table("audit", "loads")}
        WHERE stands AND source = {dialect.literal(source.name)}"""
    satellite = next(s for s in layout.satellites(source) if set(columns) <= s.columns.keys())
    withdrawn = f"""
        UNION ALL SELECT {names(columns)}, {ERASED}, inscribed_at
        FROM {satellite.table(dialect)} WHERE _state = 'live'"""
    return f"""
        SELECT {shown},
            coalesce(v.inscribed_to, CASE WHEN l._listed > t._last THEN l._listed ELSE t._last END) AS _at
        FROM ({versions}) AS v
        JOIN (SELECT hash_key, max(inscribed_at) AS _last FROM ({union(times)}) AS t GROUP BY hash_key) AS t
            ON t.hash_key = v.hash_key
        CROSS JOIN ({last_snapshot}) AS l
        {withdrawn if ERASED in satellite.values else ""}"""
