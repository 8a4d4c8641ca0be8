"""Bringing the marts up to date: dimensions, then facts, then the calendar."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import datetime

from entrepot.fingerprint import fingerprint
from entrepot.ledger import Lag, Ledger, state
from entrepot.marts import calendar, keys, layout
from entrepot.marts.dimensions import DimensionRows
from entrepot.marts.facts import FactRows
from entrepot.marts.store import StoredDimension, StoredFact
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.output import FEW, Output
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import explain_rule_errors
from entrepot.outputs.tables import TableChanges, sync_tables
from entrepot.project import Project
from entrepot.project.star import StarTables
from entrepot.vault.new_rows import NewRows


def refresh_marts(
    ledger: Ledger, star: Output, new_rows: Mapping[str, NewRows], *, rebuild: bool
) -> list[str]:
    """Refresh the star and the data marts, in the caller's transaction. Return the tables written."""
    project = star.project
    _require_rule_examples(ledger, project)
    changes = sync_tables(ledger, star, layout.specify_tables(ledger.engine.dialect, project).values())
    return [
        label
        for tables in project.stars.values()
        for label in Refresh(ledger, project, tables, new_rows).run(changes, rebuild=rebuild)
    ]


def _require_rule_examples(ledger: Ledger, project: Project) -> None:
    """Raise if a rule fails its own examples. They are run only after the rules or time zone change."""
    tested = fingerprint([project.rules, project.zone.key]) if project.rules else None
    if tested and tested != ledger.get(state.RULES_TESTED):
        from entrepot.outputs.rule_tests import require_examples

        require_examples(ledger.engine, project)
    ledger.put(state.RULES_TESTED, tested)


class Refresh:
    """One refresh of a star. Each table is updated where a load affects it, or else rebuilt."""

    def __init__(
        self, ledger: Ledger, project: Project, tables: StarTables, new_rows: Mapping[str, NewRows]
    ) -> None:
        self.ledger, self.engine, self.project, self.tables = ledger, ledger.engine, project, tables
        self.reader = reader = VaultReader.open(
            self.engine, project, self.engine.relations(), purposes=tables.purposes
        )
        self.dimensions = {
            name: StoredDimension(ledger, DimensionRows(reader, table), new_rows.get(table.origin))
            for name, table in tables.dimensions.items()
        }
        self.facts = [
            StoredFact(FactRows(reader, table), self.dimensions, new_rows.get(table.origin))
            for table in tables.facts.values()
        ]
        self.updated: set[str] = set()
        self.only_added = True  # no fact was deleted, so the calendar can only grow

    def fingerprint_definition(self, mart: DimensionRows | FactRows) -> str:
        return fingerprint([mart.table, mart.plan.definition])

    def lag(self, mart: DimensionRows | FactRows) -> Lag | None:
        """Return how far a table is behind its sources, definition and restrictions; None if it is not."""
        definition = self.fingerprint_definition(mart) + mart.plan.fingerprint_restrictions(self.reader)
        return self.ledger.lag(mart.table.label, definition, mart.plan.sources)

    def run(self, changes: TableChanges, *, rebuild: bool) -> list[str]:
        """Refresh all tables, once `sync_tables` has made `changes`. Return those whose rows were written."""
        schema = self.tables.schema
        self.only_added = not (changes.dropped or changes.created)
        created = {relation.name for relation in changes.created if relation.schema in (schema, "audit")}
        # For each changed dimension: the result of `StoredDimension.update`, or None if it was rebuilt.
        moved: dict[str, str | None] = {}
        for dimension in self.dimensions.values():
            with guard_rules(dimension.rows):
                self._refresh_dimension(
                    dimension, moved, rebuild or keys.registry_name(dimension.table) in created
                )
        for fact in self.facts:
            with guard_rules(fact.rows):
                self._refresh_fact(fact, moved, rebuild)
        facts_changed = bool(changes.dropped) or any(f.table.relation in self.updated for f in self.facts)
        if facts_changed or moved or rebuild:
            self._prune_inferred_members()
        if self.facts and (facts_changed or calendar.RELATION in created):
            self._refresh_calendar(rebuild=rebuild or calendar.RELATION in created)
        return [
            f"{schema}.{name}"
            for name in self.project.mart_relations(self.tables.mart)
            if name in self.updated
        ]

    def _refresh_dimension(
        self, stored: StoredDimension, moved: dict[str, str | None], rebuild: bool
    ) -> None:
        rows, lag = stored.rows, self.lag(stored.rows)
        rebuild = rebuild or (lag is not None and lag.since is None)
        scope, size = "", 0
        if lag and lag.since and not rebuild:
            scope = rows.find_affected(lag.since, self._list_loaded_sources(rows.plan, lag.since))
            size = self.reader.count(scope)
        if rebuild or self._is_most(size, stored.relation):
            stored.rebuild()
            moved[stored.table.name] = None
        elif size:
            moved[stored.table.name] = stored.update(scope)
        if stored.table.name in moved:
            self.updated.add(stored.table.relation)
        if lag:
            self.ledger.save_checkpoint(lag)

    def _refresh_fact(self, stored: StoredFact, moved: dict[str, str | None], rebuild: bool) -> None:
        plan, lag = stored.rows.plan, self.lag(stored.rows)
        roles = {
            sk: moved[p.dimension] for sk, p in stored.table.dimension_keys.items() if p.dimension in moved
        }
        rebuild = rebuild or None in roles.values() or (lag is not None and lag.since is None)
        scope, size, new_keys = "", 0, None
        if lag and lag.since and not rebuild:
            loaded = self._list_loaded_sources(plan, lag.since)
            if not plan.joins_any(loaded):
                new_keys = stored.make_new_keys_reader(lag.since)
            affected = plan.select_affected(self.reader, lag.since, loaded)
            scope = f"({affected})" if new_keys else self.reader.temp_table(affected)
            size = self.reader.count(scope)
        if rebuild or (not new_keys and self._is_most(size, stored.relation)):
            changed, grown, self.only_added = True, stored.rebuild(), False
        else:
            repointed = [stored.repoint(sk, rows) for sk, rows in roles.items() if rows]
            changed, grown = any(repointed) or size > 0, set()
            if size and new_keys:
                grown = stored.extend(new_keys, many=size > FEW)
            elif size:
                grown, self.only_added = stored.update(scope), False
        self.updated |= {self.dimensions[name].table.relation for name in grown}
        if changed:
            self.updated.add(stored.table.relation)
        if lag:
            self.ledger.save_checkpoint(lag)

    def _list_loaded_sources(self, plan: JoinPlan, since: datetime) -> list[str]:
        return [source for source in plan.sources if (self.ledger.last_load([source]) or since) > since]

    def _is_most(self, size: int, relation: str) -> bool:
        """True if `size` affected rows are so much of the table that a rebuild is quicker."""
        return size > FEW and 2 * size > self.reader.count(relation)

    def _prune_inferred_members(self) -> None:
        for name, dimension in self.dimensions.items():
            referrers = [
                (f, sk) for f in self.facts for sk, p in f.table.dimension_keys.items() if p.dimension == name
            ]
            if dimension.prune(referrers):
                self.updated.add(dimension.table.relation)

    def _refresh_calendar(self, *, rebuild: bool) -> None:
        table = self.engine.dialect.table(self.tables.schema, calendar.RELATION)
        note = state.CALENDAR_EXTENT[self.tables.schema]
        date_columns = [(table, "date_sk")] if self.only_added else []
        for fact in self.facts:
            if not (self.only_added or fact.is_rebuilt):
                for sk in fact.table.dates:
                    fact.ensure_index(sk)
                    date_columns.append((fact.relation, sk))
            elif fact.added:
                dates = fact.find_added_dates()
                date_columns += [(dates, sk) for sk in fact.table.dates]
        extent = calendar.measure_extent(self.engine, date_columns)
        if rebuild or fingerprint(extent) != self.ledger.get(note):
            self.engine.execute(f"DELETE FROM {table}")
            self.engine.append(
                table,
                list(calendar.COLUMNS),
                f"SELECT * FROM {calendar.upload_days(self.engine, extent)} AS d",
            )
            self.ledger.put(note, fingerprint(extent))
            self.updated.add(calendar.RELATION)


def guard_rules(mart: DimensionRows | FactRows) -> AbstractContextManager[None]:
    """Keep the values of a row on which one of the mart's rules fails out of the error message."""
    return explain_rule_errors(mart.table.label, mart.plan.rules, "marts")
