"""Mermaid diagrams of the model and its column lineage. Names are single words, so none needs escaping."""

from collections.abc import Collection, Mapping

from entrepot.marts.lineage import trace_lineage
from entrepot.models.plan import make_plan
from entrepot.models.query import Query
from entrepot.outputs import calendar
from entrepot.project import Project


def render_model(project: Project) -> str:
    """Return an ER diagram of the sources and marts. Solid lines are references; dotted ones, derivation."""
    lines = ["erDiagram"]
    for name, shape in project.shapes.items():
        referring = {column for link in shape.references.values() for column in link.columns}
        lines += _render_entity(
            name, {c: column.type for c, column in shape.columns.items()}, shape.key, referring
        )
        if name in project.sources:
            lines += [
                f'  "{name}" }}o--o| "{link.target}" : "{link.name}"' for link in shape.references.values()
            ]
        else:
            lines += [f'  "{source.name}" |o..|| "{name}" : "feeds"' for source in shape.sources]
    lines += [
        f'  "{name_origin(project, lookup.origin)}" }}o--o| "{name_origin(project, lookup.to)}" : "{name}"'
        for name, lookup in project.lookups.items()
    ]
    for dimension in project.dimension_tables.values():
        label = f"mart.{dimension.relation}"
        lines += _render_entity(label, dimension.columns, [dimension.sk])
        lines.append(f'  "{name_origin(project, dimension.origin)}" }}o..o{{ "{label}" : "gives"')
    if project.facts:
        lines += _render_entity(f"mart.{calendar.RELATION}", calendar.COLUMNS, ["date_sk"])
    for fact in project.fact_tables.values():
        label = f"mart.{fact.relation}"
        targets = {
            sk: dimension_key.dimension for sk, dimension_key in fact.dimension_keys.items()
        } | dict.fromkeys(fact.dates, "date")
        lines += _render_entity(label, fact.columns, fact.key, targets)
        lines.append(f'  "{name_origin(project, fact.origin)}" ||..o| "{label}" : "gives"')
        lines += [f'  "{label}" }}o--|| "mart.dim_{name}" : "{sk}"' for sk, name in targets.items()]
    for documents in project.document_sets.values():
        label, root = documents.label, documents.root
        lines += _render_entity(label, documents.columns, root.key)
        lines.append(f'  "{name_origin(project, root.origin)}" ||..o| "{label}" : "gives"')
        embeds = {at[:-1]: name_origin(project, level.origin) for at, level in root.levels() if at}
        lines += [f'  "{origin}" }}o..o| "{label}" : "{at}"' for at, origin in embeds.items()]
    for label, model in make_plan(project).require_valid().models.items():
        lines += _render_entity(label, model.columns, project.models[model.name].key_columns)
        lines += [f'  "{read}" }}o..o{{ "{label}" : "gives"' for read in name_inputs(model)]
    return "\n".join(lines) + "\n"


def name_origin(project: Project, origin: str) -> str:
    """Return what a diagram calls a source, an entity or a model."""
    return f"mart.{origin}" if project.is_model(origin) else origin


def name_inputs(model: Query) -> list[str]:
    """Return what a diagram calls the relations that a model reads."""
    return list(dict.fromkeys(r if r.startswith("mart.") else r.partition(".")[2] for r in model.reads))


def _render_entity(
    name: str, columns: Mapping[str, str], key: Collection[str], referring: Collection[str] = ()
) -> list[str]:
    lines = []
    for column, declared in columns.items():
        marks = ", ".join(mark for mark, marked in (("PK", key), ("FK", referring)) if column in marked)
        word = f"{column}_" if column.upper() in ("PK", "FK", "UK") else column  # reserved in Mermaid
        lines.append(f"    {declared.partition('(')[0]} {word} {marks}".rstrip())
    return [f'  "{name}" {{', *lines, "  }"]


def render_lineage(project: Project) -> str:
    """Return a flowchart of where each column comes from. A dotted arrow's column only chooses the row."""
    boxes: dict[str, dict[str, str]] = {}

    def node(relation: str, column: str) -> str:
        box = boxes.setdefault(relation, {})
        return box.setdefault(column, f"c{list(boxes).index(relation)}_{len(box)}")

    arrows = []
    for traced in trace_lineage(project, make_plan(project).require_valid()):
        target = node(traced.relation, traced.column)
        arrow = f'-- "{", ".join(traced.rules)}" -->' if traced.rules else "-->"
        arrows += [f"  {node(*origin)} {arrow} {target}" for origin in traced.sources]
        arrows += [f"  {node(*origin)} -.-> {target}" for origin in traced.through]
    lines = ["flowchart LR"]
    for number, (relation, box) in enumerate(boxes.items()):
        nodes = [f'    {name}["{column}"]' for column, name in box.items()]
        lines += [f'  subgraph r{number} ["{relation}"]', *nodes, "  end"]
    return "\n".join([*lines, *arrows]) + "\n"
