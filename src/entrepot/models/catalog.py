"""The relations that models and tests may read, with their columns."""

from entrepot.outputs import calendar
from entrepot.project import Project

Catalog = dict[str, dict[str, str]]  # by label: the names and types of its columns
CALENDAR = f"mart.{calendar.RELATION}"


def list_relations(project: Project) -> Catalog:
    """Return the views of the vault and the tables of the star. Models are added as they are compiled."""
    catalog: Catalog = {}
    for name, shape in project.shapes.items():
        columns = catalog[f"latest.{name}"] = {column: c.type for column, c in shape.columns.items()}
        catalog[f"history.{name}"] = columns | {"inscribed_from": "timestamp", "inscribed_to": "timestamp"}
    catalog |= {f"mart.{table.relation}": table.columns for table in project.dimension_tables.values()}
    catalog |= {f"mart.{table.relation}": table.columns for table in project.fact_tables.values()}
    return catalog | ({CALENDAR: calendar.COLUMNS} if project.facts else {})


def list_keys(project: Project) -> dict[str, list[str]]:
    """Return the columns that identify a row, or a key's versions, for each relation that has such."""
    keys = {f"{view}.{n}": list(s.key) for n, s in project.shapes.items() for view in ("latest", "history")}
    keys |= {f"mart.{table.relation}": [table.sk] for table in project.dimension_tables.values()}
    keys |= {f"mart.{table.relation}": list(table.key) for table in project.fact_tables.values()}
    keys |= {f"mart.{name}": list(model.key) for name, model in project.models.items() if model.key}
    return keys | {CALENDAR: ["date_sk"]}
