"""The order in which the star's tables and the models are refreshed, found from what each of them reads."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from zlib import crc32

from entrepot.engines.duckdb import DIALECT
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.models.catalog import CALENDAR, list_keys, list_relations
from entrepot.models.query import Query, QueryError, describe_place
from entrepot.outputs.joins import JoinPlan
from entrepot.project import Project
from entrepot.project.star import DimensionTable, FactTable, StarTables


@dataclass(frozen=True)
class Plan:
    """A project's compiled queries, and the order of its tables.

    Facts add inferred members to dimensions, and days to the calendar. So those are complete only after
    `star_steps`, and the models that no dimension or fact needs come after that, as `later_models`.
    """

    project: Project
    queries: list[Query]

    @cached_property
    def models(self) -> dict[str, Query]:
        """The models, by label."""
        return {query.label: query for query in self.queries if query.kind == "model"}

    @property
    def tests(self) -> list[Query]:
        return [query for query in self.queries if query.kind == "test"]

    @cached_property
    def star_tables(self) -> dict[str, DimensionTable | FactTable]:
        """The dimensions, then the facts, by label."""
        dimensions, facts = self.project.dimension_tables, self.project.fact_tables
        tables: list[DimensionTable | FactTable] = [*dimensions.values(), *facts.values()]
        return {f"mart.{table.relation}": table for table in tables}

    @cached_property
    def inputs(self) -> dict[str, list[str]]:
        """For each dimension, fact and model: those of them that must be refreshed before it."""
        inputs = {label: self._list_inputs(table) for label, table in self.star_tables.items()}
        tables = inputs.keys() | self.models.keys()
        return inputs | {label: [r for r in m.reads if r in tables] for label, m in self.models.items()}

    def _list_inputs(self, table: DimensionTable | FactTable) -> list[str]:
        pointers = table.dimension_keys.values() if isinstance(table, FactTable) else ()
        inputs = [f"mart.dim_{pointer.dimension}" for pointer in pointers]
        if any(model.key for model in self.project.models.values()):
            joins = JoinPlan(DIALECT, self.project, table.origin)
            joins.build_filter([*table.paths])
            inputs += [f"mart.{name}" for name in joins.models]
        return inputs

    @cached_property
    def watched(self) -> set[str]:
        """The tables whose changed rows some other table or a test needs."""
        read = {label for query in self.queries for label in query.reads}
        return read | {label for labels in self.inputs.values() for label in labels if label in self.models}

    @cached_property
    def star_steps(self) -> list[str]:
        """The dimensions, the facts, and the models that they need."""
        needed = set(self.star_tables)
        while more := {label for table in needed for label in self.inputs[table]} - needed:
            needed |= more
        return [label for label in self._order if label in needed]

    def list_steps(self, star: StarTables) -> list[DimensionTable | FactTable | Query]:
        """Return the tables of a star, and the models that they need, in order."""
        if star.mart:
            return [*star.dimensions.values(), *star.facts.values()]
        return [self.star_tables.get(label) or self.models[label] for label in self.star_steps]

    def has_own_models(self, star: StarTables) -> bool:
        """True if a data mart that leaves out those who object needs models computed without them."""
        shown = self.project.mart_relations(star.mart) if star.mart else []
        return bool(self.list_dependents(set(self.models)) & {f"mart.{name}" for name in shown})

    @property
    def later_models(self) -> list[Query]:
        return [self.models[label] for label in self._order if label not in self.star_steps]

    @cached_property
    def _order(self) -> list[str]:
        """Each table after its inputs. A model waits for as many facts as can come before it."""

        def rank(label: str) -> int:
            reads = self.models[label].reads if label in self.models else None
            return 0 if reads is None else 1 + any(read.startswith("mart.dim_") for read in reads)

        order: dict[str, None] = {}
        while waiting := [label for label in self.inputs if label not in order]:
            ready = [label for label in waiting if order.keys() >= set(self.inputs[label])]
            order[min(ready, key=rank) if ready else self._break_cycle(waiting)] = None
        return list(order)

    def _break_cycle(self, waiting: list[str]) -> str:
        """Return a model that is on a cycle, and give it an error."""
        path = waiting[:1]
        while path[-1] not in path[:-1]:
            path.append(next(label for label in self.inputs[path[-1]] if label in waiting))
        cycle = path[path.index(path[-1]) :]
        model = next(self.models[label] for label in cycle if label in self.models)
        self._set_error(model, f"It needs its own result: {' reads '.join(cycle)}. Break the cycle.")
        return model.label

    def _set_error(self, query: Query, problem: str) -> None:
        query.error = query.error or f"{describe_place(self.project, query)}: {problem}"

    def list_facts_before(self, label: str) -> list[FactTable] | None:
        """Return the facts that come before a model that the star needs, or None for any other query."""
        if label not in self.star_steps:
            return None
        earlier = map(self.star_tables.get, self.star_steps[: self.star_steps.index(label)])
        return [table for table in earlier if isinstance(table, FactTable)]

    def list_mistaken(self) -> list[Query]:
        """Return the queries that have an error."""
        for label in self.star_steps:
            model = self.models.get(label)
            if model and CALENDAR in model.reads and not self.list_facts_before(label):
                self._set_error(
                    model,
                    f"{CALENDAR} has the days of the facts, and every fact needs this model. "
                    "Make the days with generate_series instead.",
                )
        return [query for query in self.queries if query.error]

    def require_valid(self) -> "Plan":
        """Raise a `QueryError` that lists the mistakes, if there are any. Otherwise return the plan."""
        if mistaken := self.list_mistaken():
            raise QueryError(mistaken[0], "\n".join(dict.fromkeys(q.error or "" for q in mistaken)))
        return self

    def list_dependents(self, labels: set[str]) -> set[str]:
        """Return these tables, and all that are made from them."""
        while more := {label for label, inputs in self.inputs.items() if labels & set(inputs)} - labels:
            labels = labels | more
        return labels


@cache
def _fingerprint_compiler() -> list[int]:
    """Return checksums of this package's code, so that no release runs SQL that another has compiled."""
    return [crc32(file.read_bytes()) for file in sorted(Path(__file__).parent.glob("*.py"))]


def make_plan(project: Project) -> Plan:
    """Compile a project's queries, for a command that does not run them."""
    if not project.queries:
        return Plan(project, [])
    from entrepot.models.compiler import compile_queries

    return Plan(project, compile_queries(project, DIALECT))


def load_plan(ledger: Ledger, project: Project, *, save: bool = False) -> Plan:
    """Return the plan for a warehouse. Queries are compiled only if it does not hold them as they are now."""
    if not project.queries:
        if save:
            ledger.put(state.COMPILED_QUERIES, None)
        return Plan(project, [])
    dialect, saved = ledger.engine.dialect, ledger.get(state.COMPILED_QUERIES)
    current = fingerprint(
        [
            _fingerprint_compiler(),
            dialect.name,
            list_relations(project),
            list_keys(project),
            project.describe_queries(),
        ]
    )
    if saved and saved["fingerprint"] == current:
        return Plan(project, [Query(**query) for query in json.loads(saved["queries"])])
    from entrepot.models.compiler import compile_queries

    queries = compile_queries(project, dialect)
    if save:
        compiled = json.dumps([vars(query) for query in queries])
        ledger.put(state.COMPILED_QUERIES, state.CompiledQueries(fingerprint=current, queries=compiled))
    return Plan(project, queries)
