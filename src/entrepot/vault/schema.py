"""The vault's tables, the views that users query, and the order in which to drop them."""

from entrepot.engines import Dialect, Engine, Index
from entrepot.engines.engine import Relations
from entrepot.project import Project, Shape, Source
from entrepot.sql import alias_list, anti_join, names, union
from entrepot.vault import links
from entrepot.vault.layout import ROW_COLUMNS, TRACKING_COLUMNS, hub_name, satellites, tracking_name
from entrepot.vault.timeline import Timeline

ViewName = tuple[str, str]  # schema and name
SATELLITE_INDEXES = (
    Index(["hash_key"]),
    Index(["loaded_at", "_load"], ascending=True),
    Index(["_in_order"], where="NOT _first"),
)
TRACKING_INDEXES = (
    Index(["hash_key"]),
    Index(["_load"], ascending=True),
    Index(["_load"], where="NOT _stated"),
)


def create_tables(engine: Engine, source: Source) -> None:
    """Create a source's satellites and its tracking table."""
    runs = [*ROW_COLUMNS, "_load", "record_source"]
    if source.files and not (
        source.is_log or any(s.inscribed_at or s.sequence for s in source.all_layouts.values())
    ):
        runs += ["inscribed_at", "_sequence"]
    for satellite in satellites(source):
        engine.create_table("vault", satellite.name, satellite.columns, SATELLITE_INDEXES, runs)
        engine.set_defaults(satellite.table(engine.dialect), list_defaults(source.name))
    engine.create_table("vault", tracking_name(source), TRACKING_COLUMNS, TRACKING_INDEXES)


def list_defaults(source: str) -> dict[str, object]:
    """Return the usual values of a satellite's columns."""
    return {"_sequence": 0, "_state": "live", "_first": True, "_in_order": True, "record_source": source}


def select_hub(dialect: Dialect, entity: Shape) -> str:
    """Return a SELECT of every key that was ever stated, with its first load.

    The satellites hold everything that a hub needs, so the hub is a view of them.
    """
    key, selects = names(["hash_key", *entity.key]), []
    for source in entity.sources:
        selects.append(f"""
            SELECT hash_key, {alias_list(source.key_columns, entity.key)}, loaded_at, _first,
                {dialect.literal(source.name)} AS record_source
            FROM {satellites(source)[0].table(dialect)}""")
    rows, firsts = f"({union(selects)})", []
    if len(selects) == 1 and not satellites(entity.sources[0])[0].by_part:  # most keys then need no sorting
        first = f"SELECT {key}, loaded_at, record_source FROM {rows} AS s WHERE _first"
        rows, firsts = (
            f"({anti_join(f'(SELECT * FROM {rows} AS s WHERE NOT _first)', f'({first})')})",
            [first],
        )
    earliest = f"""
        SELECT {key}, loaded_at, record_source FROM (
            SELECT s.*, row_number() OVER (PARTITION BY {key} ORDER BY loaded_at) AS _rank FROM {rows} AS s
        ) AS ranked WHERE _rank = 1"""
    return union([*firsts, earliest])


def sort_for_dropping(relations: Relations) -> list[ViewName]:
    """Return the relations in a safe order to drop them: other views, then hubs, then tables.

    PostgreSQL refuses to drop what a view reads. Links read hubs, and all views read tables.
    """
    return sorted(relations, key=lambda place: (relations[place] == "table", place[1].startswith("hub_")))


def build_views(dialect: Dialect, project: Project) -> dict[ViewName, str]:
    """Return the SELECT of each view in `latest`, `history` and `vault`, in the order of creation."""
    timeline, views = Timeline(dialect, project), {}
    for name, shape in project.shapes.items():
        columns = names(shape.columns)
        views["latest", name] = f"SELECT {columns} FROM ({timeline.latest(name)}) AS v"
        views["history", name] = (
            f"SELECT {columns}, inscribed_from, inscribed_to FROM ({timeline.versions(name)}) AS v"
        )
    for source in project.sources.values():  # before the links, which read them
        views["vault", hub_name(source)] = select_hub(dialect, project.shapes[source.hub])
    for source in project.sources.values():
        for reference in project.shapes[source.name].references.values():
            link = links.link_name(source, reference)
            views["vault", link] = links.select_link(dialect, project, source, reference)
            views["vault", link.replace("link_", "effect_", 1)] = links.select_effectivity(
                dialect, project, source, reference
            )
    return views
