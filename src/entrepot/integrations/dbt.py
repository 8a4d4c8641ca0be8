"""Generates a dbt `sources.yml` for the marts."""

import json
from collections.abc import Iterator
from typing import Any

from entrepot.engines.duckdb import DIALECT
from entrepot.marts.layout import specify_tables
from entrepot.models.plan import make_plan
from entrepot.models.store import specify_models
from entrepot.project import Project


def render_sources_yml(project: Project) -> str:
    """Return a `sources.yml` that lists the marts' tables, with dbt tests on their keys and references."""
    keys = {dimension.relation: dimension.sk for dimension in project.dimension_tables.values()}
    keys["dim_date"] = "date_sk"
    targets: dict[tuple[str, str], str] = {}  # the dimension that each (fact, column) refers to
    for fact in project.fact_tables.values():
        targets |= {(fact.relation, sk): f"dim_{p.dimension}" for sk, p in fact.dimension_keys.items()}
        targets |= {(fact.relation, sk): "dim_date" for sk in fact.dates}

    def column(table: str, name: str, description: str | None) -> dict[str, Any]:
        tests: list[object] = ["unique", "not_null"] if keys.get(table) == name else []
        if target := targets.get((table, name)):
            link = {"to": f"source('entrepot', '{target}')", "field": keys[target]}
            tests = ["not_null", {"relationships": {"arguments": link}}]
        return {"name": name, "quote": True, "description": _escape_jinja(description), "data_tests": tests}

    tables = [
        {
            "name": table.name,
            "description": _escape_jinja(table.comment),
            "columns": [column(table.name, name, table.comments.get(name)) for name in table.columns],
        }
        for table in specify_tables(
            DIALECT, project, specify_models(None, make_plan(project).require_valid())
        ).values()
        if table.schema == "mart"
    ]
    source = {
        "name": "entrepot",
        "schema": f"{project.prefix}mart",
        "quoting": {"identifier": True},
        "tables": tables,
    }
    return "\n".join(_yaml_lines({"version": 2, "sources": [source]})) + "\n"


def _escape_jinja(description: str | None) -> str | None:
    """Escape braces, because dbt renders descriptions as Jinja."""
    return description and description.replace("{", "{{ '{' }}")


def _yaml_lines(value: Any) -> Iterator[str]:
    """Yield a value as lines of YAML, leaving out empty settings. Scalars are written as JSON, a subset."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if isinstance(inner, dict | list):
                yield from [f"{name}:", *(f"  {line}" for line in _yaml_lines(inner))] if inner else []
            elif inner is not None:
                yield f"{name}: {json.dumps(inner, ensure_ascii=False)}"
    elif isinstance(value, list):
        for item in value:
            yield from (f"{' ' if number else '-'} {line}" for number, line in enumerate(_yaml_lines(item)))
    else:
        yield json.dumps(value)
