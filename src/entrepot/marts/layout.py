"""The marts' tables and views: which the project asks for, and making the warehouse match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from entrepot.engines import Dialect, Lookup
from entrepot.engines.engine import Relations
from entrepot.errors import WarehouseError
from entrepot.ledger import Ledger
from entrepot.marts import calendar, keys
from entrepot.marts.facts import unresolved
from entrepot.marts.freshness import OWNED
from entrepot.project import Project
from entrepot.project.paths import Path
from entrepot.sql import names


@dataclass(frozen=True)
class Relation:
    schema: str
    name: str
    columns: Mapping[str, str]
    comment: str | None = None
    comments: Mapping[str, str] = field(default_factory=dict)
    lookups: Sequence[Lookup] = ()

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def is_view(self) -> bool:
        return self.schema.startswith("mart_")

    @property
    def note(self) -> dict[str, Any]:
        columns = [list(column) for column in self.columns.items()]
        return {"columns": columns, "comment": self.comment, "comments": dict(self.comments)}

    def fits(self, ledger: Ledger, present: Relations) -> bool:
        """It is there, with these columns."""
        made = ledger.get(OWNED, self.label) or {}
        return (self.schema, self.name) in present and made.get("columns") == self.note["columns"]


def relations(dialect: Dialect, project: Project) -> dict[str, Relation]:
    """By label; views after their tables."""
    wanted = []
    for d in project.dimension_tables.values():
        comment = (
            d.description or project.shapes[d.origin].sources[0].description or f"Derived from {d.origin}."
        )
        comments = _descriptions({**d.key, **d.attributes})
        lookups = [Lookup([d.sk]), Lookup(list(d.key))]
        wanted.append(Relation("mart", d.relation, d.columns, comment, comments, lookups))
        code = keys.code_of(dialect, d)
        lookups = [Lookup(keys.sought_by(code)), Lookup(["_sk"], where="_member = 'inferred'")]
        wanted.append(Relation("audit", keys.registry_name(d), keys.registry_columns(code), lookups=lookups))
    if project.facts:
        wanted.append(
            Relation("mart", calendar.RELATION, calendar.COLUMNS, "The calendar.", {}, [Lookup(["date_sk"])])
        )
    for f in project.fact_tables.values():
        comment = (
            f.description or project.shapes[f.origin].sources[0].description or f"Derived from {f.origin}."
        )
        # These two cost next to nothing. `StoredFact.seek` adds others when a load needs them.
        lookups = [Lookup(list(f.dates), rising=True)]
        lookups += [Lookup(list(f.pointers)[:1], where=unresolved(f))] if f.pointers else []
        wanted.append(
            Relation("mart", f.relation, f.columns, comment, _descriptions({**f.key, **f.values}), lookups)
        )
    tables = {relation.label: relation for relation in wanted}
    for name, mart in project.marts.items():
        for table in (tables[f"mart.{shown}"] for shown in project.mart_relations(name)):
            comment = " ".join(filter(None, [table.comment, mart.description]))
            wanted.append(Relation(f"mart_{name}", table.name, table.columns, comment, table.comments))
    return {relation.label: relation for relation in wanted}


def _descriptions(columns: Mapping[str, Path]) -> dict[str, str]:
    return {name: path.description for name, path in columns.items() if path.description}


@dataclass(frozen=True)
class Alterations:
    dropped: list[str]  # labels
    made: list[Relation]  # anew, if they are there
    described: list[Relation]


def alterations(ledger: Ledger, project: Project, present: Relations) -> Alterations:
    wanted, owned = relations(ledger.engine.dialect, project), ledger.all(OWNED)
    foreign = {".".join(place).lower() for place in present} - {label.lower() for label in owned}
    for label in wanted:
        if label.lower() in foreign:
            raise WarehouseError(
                f"The warehouse has a {label} that Entrepot did not make, so the marts were left alone. "
                "Rename or drop it, or choose another name in the project file."
            )
    unfit = {label for label, relation in wanted.items() if not relation.fits(ledger, present)}
    made = [r for r in wanted.values() if r.label in unfit or (r.is_view and f"mart.{r.name}" in unfit)]
    described = [r for r in wanted.values() if r not in made and r.note != owned[r.label]]
    return Alterations([label for label in owned if label not in wanted], made, described)


def alter(ledger: Ledger, changes: Alterations) -> None:
    engine, owned = ledger.engine, ledger.all(OWNED)
    going = [label for label in [*changes.dropped, *(r.label for r in changes.made)] if label in owned]
    for label in sorted(going, key=lambda label: not label.startswith("mart_")):  # views first
        engine.drop(*label.split("."))
        ledger.put(OWNED, label, None)
        ledger.put("follower", label, None)
    for relation in changes.made:
        if relation.is_view:
            table = engine.dialect.table("mart", relation.name)
            engine.create_view(
                relation.schema, relation.name, f"SELECT {names(relation.columns)} FROM {table}"
            )
        else:
            engine.create_table(relation.schema, relation.name, relation.columns, relation.lookups)
    for relation in [*changes.made, *changes.described]:
        cleared = dict.fromkeys((ledger.get(OWNED, relation.label) or {}).get("comments", ()), "")
        engine.describe(relation.schema, relation.name, relation.comment, cleared | dict(relation.comments))
        ledger.put(OWNED, relation.label, relation.note)
