"""Building the marts in temporary tables: to verify the stored ones, or to export them as of a past load."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from entrepot.ledger import Ledger, state
from entrepot.marts import keys
from entrepot.marts.dimensions import DimensionRows
from entrepot.marts.facts import FactRows
from entrepot.marts.store import StoredDimension, guard_rules
from entrepot.models.inputs import Inputs
from entrepot.models.plan import Plan
from entrepot.models.query import Query
from entrepot.models.scope import explain_errors
from entrepot.models.store import specify_models
from entrepot.outputs import calendar
from entrepot.outputs.reader import VaultReader
from entrepot.project.star import DimensionTable, FactTable, StarTables
from entrepot.sql import union


def build_in_temp_tables(
    ledger: Ledger,
    plan: Plan,
    star: StarTables,
    known_at: datetime | None = None,
    *,
    stored_models: bool = False,
) -> dict[str, str]:
    """Return a select for each table and registry, by label. They are valid until the next call.

    Rows take their surrogate keys from the stored registries, which are not changed. With `stored_models`,
    the models are read as they are stored, and not built.
    """
    engine, emptied = ledger.engine, ledger.get(state.EMPTIED_MODELS) or ()
    reader = VaultReader.open(engine, plan.project, engine.relations(), "rebuilt", star.purposes)
    build = _TempBuild(ledger, plan, reader.as_known_at(known_at), emptied)
    models = build_models(ledger, plan, build.reader, emptied) if plan.has_own_models(star) else {}
    build.relations |= models
    build.add_star(star, with_models=not (stored_models or star.mart))
    built = {label: relation for label, relation in build.relations.items() if label not in models}
    for name in plan.project.marts[star.mart].models if star.mart else ():
        built |= {f"{star.schema}.{name}": models[f"mart.{name}"]} if f"mart.{name}" in models else {}
    return {label: f"SELECT * FROM {relation} AS t" for label, relation in built.items()}


def build_models(ledger: Ledger, plan: Plan, reader: VaultReader, emptied: Collection[str]) -> dict[str, str]:
    """Return a relation for each model, as it would be with the people that this reader leaves out."""
    build = _TempBuild(ledger, plan, reader, emptied)
    build.add_star(plan.project.stars[None], with_models=True)
    return {label: relation for label, relation in build.relations.items() if label in plan.models}


class _TempBuild:
    def __init__(self, ledger: Ledger, plan: Plan, reader: VaultReader, emptied: Collection[str]) -> None:
        self.ledger, self.engine, self.plan, self.emptied = ledger, ledger.engine, plan, emptied
        self.relations: dict[str, str] = {}  # by label
        self.reader = replace(reader, stand_ins=self.relations, changes=None)
        self.dimensions: dict[str, StoredDimension] = {}
        self.members: dict[str, str] = {}  # by dimension: its members so far, with their surrogate keys
        self.date_columns: list[tuple[str, str]] = []

    def add_star(self, star: StarTables, *, with_models: bool) -> None:
        for step in self.plan.list_steps(star):
            if isinstance(step, DimensionTable):
                self.add_dimension(step)
            elif isinstance(step, FactTable):
                self.add_fact(step)
            elif with_models:
                self.add_model(step)
        self.add_calendar(star.schema)
        for model in self.plan.later_models if with_models else ():
            self.add_model(model)

    def add_dimension(self, table: DimensionTable) -> None:
        stored = self.dimensions[table.name] = StoredDimension(self.ledger, DimensionRows(self.reader, table))
        with guard_rules(stored.rows):
            rows = stored.rows.select()
            if stored.rows.plan.models and self.reader.restricted:  # the last rebuild found who is withheld
                rows = stored.rows.add_missing(
                    rows, keys.select_withheld(stored.natural_key, table, stored.registry)
                )
            self._add_members(stored, rows)

    def _add_members(self, stored: StoredDimension, rows: str) -> None:
        """Number the rows of natural keys that a dimension lacks so far, and add them to it."""
        table, natural_key, reader = stored.table, stored.natural_key, self.reader
        earlier, last_key = self.members.get(table.name), stored.last_key
        new = reader.temp_table(rows)
        if earlier and not reader.count(new):
            return
        if earlier:
            last_key = max(last_key, self.engine.value(f"SELECT max(_sk) FROM {earlier} AS m") or 0)
        numbered = keys.assign_durable_keys(
            natural_key, table, f"SELECT * FROM {new} AS k", stored.registry, last_key
        )
        selects = [f"SELECT * FROM {relation} AS m" for relation in (earlier, f"({numbered})") if relation]
        members = self.members[table.name] = reader.temp_table(union(selects))
        registry = reader.temp_table(keys.select_entries(natural_key, members))
        self.relations[f"audit.{keys.registry_name(table)}"] = registry
        special = keys.select_special_members(self.engine.dialect, table)
        self.relations[stored.label] = (
            f"({union([special, keys.select_dimension_rows(natural_key, table, members)])})"
        )

    def add_fact(self, table: FactTable) -> None:
        fact, registries = FactRows(self.reader, table), {}
        with guard_rules(fact):
            rows = self.reader.temp_table(fact.select()) if fact.plan.rules else f"({fact.select()})"
        for sk, pointer in table.dimension_keys.items():
            stored, referenced = (
                self.dimensions[pointer.dimension],
                f"({fact.select_referenced_keys(rows, sk)})",
            )
            members = self.members[pointer.dimension]
            self._add_members(
                stored, keys.select_inferred(stored.natural_key, stored.table, referenced, members)
            )
            registries[pointer.dimension] = self.relations[f"audit.{keys.registry_name(stored.table)}"]
        self.relations[table.label] = f"({fact.select_resolved(rows, registries, many=True)})"
        days = self.reader.temp_table(fact.select_date_keys(rows))
        self.date_columns += [(days, sk) for sk in table.dates]

    def add_calendar(self, schema: str) -> None:
        if self.date_columns:
            extent = calendar.measure_extent(self.engine, self.date_columns)
            self.relations[f"{schema}.{calendar.RELATION}"] = calendar.upload_days(self.engine, extent)

    def add_model(self, model: Query) -> None:
        if model.label in self.emptied:
            made = [
                table.columns for table in specify_models(self.ledger, self.plan) if table.name == model.name
            ]
            if columns := {**(made[0] if made else {}), **self.plan.project.models[model.name].types}:
                self.relations[model.label] = f"({self.engine.dialect.empty_select(columns)})"
            return
        with explain_errors(self.plan.project, model):
            select = Inputs(self.reader, self.plan, model).select_all()
            self.relations[model.label] = self.reader.temp_table(select)
