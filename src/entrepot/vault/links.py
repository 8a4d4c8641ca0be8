"""SQL for the views of links and their effectivity satellites.

A reference is stored as a value in its source's satellite. So a link can be a view, which is never out of
date.
"""

from entrepot.engines import Dialect
from entrepot.project import Project, Reference, Source
from entrepot.sql import names, quote, union
from entrepot.vault.layout import ERASED, satellites
from entrepot.vault.timeline import Timeline


def link_name(source: Source, reference: Reference) -> str:
    return f"link_{source.name}_{reference.name}"


def select_link(dialect: Dialect, project: Project, source: Source, reference: Reference) -> str:
    """Return a SELECT of every pair of child and parent that was ever stated.

    `parent_hash_key` is NULL until the parent is loaded.
    """
    satellite = next(s for s in satellites(source) if set(reference.columns) <= {*s.key, *s.values})
    pair = names(dict.fromkeys(["hash_key", *source.key_columns, *reference.columns]), "c")
    parent = project.shapes[project.shapes[reference.target].sources[0].hub]
    return f"""
        SELECT {pair}, p.hash_key AS parent_hash_key, min(c.loaded_at) AS loaded_at,
            {dialect.literal(source.name)} AS record_source
        FROM {satellite.table(dialect)} AS c
        LEFT JOIN {dialect.table("vault", f"hub_{parent.name}")} AS p ON {_join_on(reference, parent.key)}
        WHERE c._state = 'live' AND {_reference_not_null(reference)}
        GROUP BY {pair}, p.hash_key"""


def select_effectivity(dialect: Dialect, project: Project, source: Source, reference: Reference) -> str:
    """Return a SELECT of the periods in which each link held.

    `complete` is false until the parent is loaded.
    """
    timeline = Timeline(dialect, project)
    key = project.shapes[reference.target].key
    parents = select_known_keys(dialect, project, reference.target)
    pair = names(dict.fromkeys(["hash_key", *source.key_columns, *reference.columns]), "c")
    return f"""
        SELECT {pair}, p.hash_key AS parent_hash_key, c.inscribed_from, c.inscribed_to,
            p.hash_key IS NOT NULL AS complete
        FROM ({timeline.versions(source.name, reference.columns)}) AS c
        LEFT JOIN ({parents}) AS p ON {_join_on(reference, key)}
        WHERE {_reference_not_null(reference)}"""


def select_known_keys(dialect: Dialect, project: Project, name: str) -> str:
    """Return a SELECT of `hash_key` and the key columns of every key that has a version in history."""
    key = names(["hash_key", *project.shapes[name].key])
    return f"SELECT DISTINCT {key} FROM ({Timeline(dialect, project).versions(name, [])}) AS v"


def select_orphan_count(dialect: Dialect, project: Project, source: Source) -> str:
    """Return a SELECT that counts the live rows with a parent that has not been loaded yet."""
    orphans = []
    for reference in project.shapes[source.name].references.values():
        rows = Timeline(dialect, project).latest(source.name, [*reference.columns, ERASED])
        orphans.append(f"""
            SELECT c.hash_key FROM ({rows}) AS c
            LEFT JOIN ({select_known_keys(dialect, project, reference.target)}) AS p
                ON {_join_on(reference, project.shapes[reference.target].key)}
            WHERE {_reference_not_null(reference)} AND {_is_not_erased(dialect, reference)}
                AND p.hash_key IS NULL""")
    return f"SELECT count(DISTINCT hash_key) FROM ({union(orphans)}) AS orphans"


def _is_not_erased(dialect: Dialect, reference: Reference) -> str:
    """Return a condition that is false for the stand-in of an erased person's key: no parent will come."""
    marks = (dialect.literal(f",{column},") for column in reference.columns)
    return " AND ".join(f"position({mark} IN coalesce(c.{ERASED}, '')) = 0" for mark in marks)


def _join_on(reference: Reference, key: tuple[str, ...]) -> str:
    """Return the condition that joins a child `c` to its parent `p`."""
    return " AND ".join(f"c.{quote(a)} = p.{quote(b)}" for a, b in zip(reference.columns, key, strict=True))


def _reference_not_null(reference: Reference) -> str:
    return " AND ".join(f"c.{quote(column)} IS NOT NULL" for column in reference.columns)
