"""Works out from the project whom a relation's rows are about, and which columns reveal them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from entrepot.errors import UsageError
from entrepot.marts.lineage import trace_lineage
from entrepot.models.plan import make_plan
from entrepot.project import Project, Reference, Shape
from entrepot.project.paths import ColumnPath

Route = tuple[Reference, ...]


def _hub(project: Project, name: str) -> Shape:
    return project.shapes[project.shapes[name].sources[0].hub]


def _is_subject(project: Project, name: str) -> bool:
    return any(source.subject for source in _hub(project, name).sources)


def _subject_columns(project: Project, name: str) -> list[str]:
    """Return the columns of a flat export that identify a person."""
    return [column for column, declared in project.shapes[name].columns.items() if declared.subject]


def routes_to_people(project: Project, name: str, visited: tuple[str, ...] = ()) -> list[Route]:
    """Return the chains of references from a row to a person, shortest first.

    For a row that is itself a person, the one chain is empty.
    """
    if _is_subject(project, name):
        return [()]
    shape = project.shapes[name]
    found: list[Route] = [
        (Reference(column, (column,), name, "infer"),) for column in _subject_columns(project, name)
    ]
    owning = {path for source in shape.sources for path in project.owner_model.find_row_owners(source).names}
    found += [
        (link, *rest)
        for link in shape.references.values()
        if link.target not in (*visited, name) and link.name in owning
        for rest in routes_to_people(project, link.target, (*visited, name))
    ]
    return sorted(found, key=len)


def identifiers(project: Project, name: str) -> set[str]:
    """Return the columns that hold a person's key, or the key of a row that leads to a person."""
    shape = project.shapes[name]
    found = {
        c
        for link in shape.references.values()
        if routes_to_people(project, link.target)
        for c in link.columns
    }
    own_key = project.business_key(name) if _is_subject(project, name) else ()
    return {*found, *_subject_columns(project, name), *(path.name for path in own_key)}


def personal_columns(project: Project, name: str) -> set[str]:
    """Return the columns that any source of this shape's hub declares personal."""
    sources = _hub(project, name).sources
    return {column for source in sources for column, declared in source.columns.items() if declared.personal}


@dataclass(frozen=True)
class Relation:
    """A table or view of the warehouse, with the columns that matter to privacy."""

    schema: str
    table: str
    shape: str | None = None  # the source or entity that it shows, with one or more rows per key
    column_names: Mapping[str, str] = field(default_factory=dict)  # name in the shape -> name here
    key: tuple[str, ...] = ()  # counted as the person if the rows lead to no declared subject
    surrogates: tuple[str, ...] = ()  # surrogate keys that lead to a person, or to personal data
    identifiers: frozenset[str] = frozenset()  # never released
    personal: frozenset[str] = frozenset()  # never released as they are

    def __str__(self) -> str:
        return f"{self.schema}.{self.table}".rstrip(".")

    def route(self, project: Project) -> Route | None:
        """Return the shortest chain of references to the person that a row is about. Raise if two tie."""
        found = routes_to_people(project, self.shape) if self.shape else []
        if len(found) > 1 and len(found[0]) == len(found[1]):
            raise UsageError(
                f"A row of {self} leads to several people, by {found[0][0].name} and by {found[1][0].name}. "
                "Say whom to count, with `person`."
            )
        return found[0] if found else None


def describe_relation(project: Project, name: str) -> Relation:
    """Return what the project declares about the relation `name`, such as `mart.fact_sales`."""
    schema, _, table = name.partition(".")
    if schema in ("latest", "history") and table in project.shapes:
        paths = {column: project.resolve_path(table, column) for column in project.shapes[table].columns}
        return _build_relation(
            project, schema, table, table, paths, [p.name for p in project.business_key(table)]
        )
    if schema == "mart" or schema.removeprefix("mart_") in project.marts:
        if table in project.models or project.reads_models(table):
            return _describe_by_lineage(project, schema, table)
        for dimension in project.dimension_tables.values():
            if dimension.relation == table:
                paths = {**dimension.key, **dimension.attributes}
                shape = None if dimension.flat else dimension.origin
                return _build_relation(
                    project, schema, table, shape, paths, list(dimension.key), [dimension.sk]
                )
        for fact in project.fact_tables.values():
            if fact.relation == table:
                surrogate_paths = [
                    *fact.dates.items(),
                    *((sk, p) for sk, to in fact.dimension_keys.items() for p in to.key),
                ]
                revealing = [sk for sk, path in surrogate_paths if path and _is_revealing(project, path)]
                paths = {**fact.key, **fact.values}
                return _build_relation(project, schema, table, fact.origin, paths, list(fact.key), revealing)
    return Relation(schema, table, key=("hash_key",) if schema == "vault" else ())


def _describe_by_lineage(project: Project, schema: str, table: str) -> Relation:
    """Describe a model, or a table made from one. A column reveals whatever it is computed from."""
    traced = [
        entry
        for entry in trace_lineage(project, make_plan(project).require_valid())
        if entry.relation == f"mart.{table}"
    ]
    keys = {e.column for e in traced if any(c in identifiers(project, source) for source, c in e.sources)}
    personal = {
        e.column for e in traced if any(c in personal_columns(project, source) for source, c in e.sources)
    }
    copied_keys = frozenset(entry.column for entry in traced if entry.column in keys and not entry.computed)
    return Relation(schema, table, identifiers=copied_keys, personal=frozenset(keys | personal))


def _build_relation(
    project: Project,
    schema: str,
    table: str,
    shape: str | None,
    paths: Mapping[str, ColumnPath],
    key: Sequence[str],
    surrogates: Sequence[str] = (),
) -> Relation:
    column_names = {
        path.name: column for column, path in paths.items() if not path.steps and not path.is_rule
    }
    keys = {column for column, path in paths.items() if path.name in identifiers(project, path.shape)}
    personal = {column for column, path in paths.items() if _is_revealing(project, path)}
    return Relation(
        schema,
        table,
        shape,
        column_names,
        tuple(key),
        tuple(surrogates),
        frozenset(keys),
        frozenset(personal),
    )


def _is_revealing(project: Project, path: ColumnPath) -> bool:
    """True if the path leads to a personal or identifying column, or to a rule that mentions one."""
    if not path.is_rule:
        return path.name in personal_columns(project, path.shape) | identifiers(project, path.shape)
    # Assume that a rule reveals whatever it mentions, directly or through other rules.
    mentioned_words, pending_rules = set(), {path.name}
    while pending_rules:
        mentioned_words |= pending_rules
        mentioned = re.findall(r"\w+", " ".join(project.rules[rule].sql for rule in pending_rules).lower())
        pending_rules = {rule for rule in project.rules if rule.lower() in mentioned} - mentioned_words
        mentioned_words |= set(mentioned) - pending_rules
    revealing = (personal_columns(project, shape) | identifiers(project, shape) for shape in project.shapes)
    return any(column.lower() in mentioned_words for columns in revealing for column in columns)
