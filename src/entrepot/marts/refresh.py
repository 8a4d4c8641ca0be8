"""Bringing the marts up to date: dimensions, then facts, then the calendar."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import datetime

from entrepot.fingerprint import fingerprint
from entrepot.ledger import Lag, Ledger, state
from entrepot.marts import calendar, keys, layout
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts
from entrepot.marts.store import StoredDimension, StoredFact
from entrepot.outputs.joins import JoinPlan
from entrepot.outputs.output import FEW, Output
from entrepot.outputs.reader import VaultReader
from entrepot.outputs.rule_errors import explain_rule_errors
from entrepot.outputs.tables import sync_tables
from entrepot.vault.new_rows import NewRows


class Refresh:
    def __init__(self, ledger: Ledger, star: Output, new_rows: Mapping[str, NewRows]) -> None:
        project = star.project
        self.ledger, self.engine, self.project, self.star = ledger, ledger.engine, project, star
        self.reader = reader = VaultReader.open(self.engine, project, self.engine.relations())
        self.dimensions = {
            name: StoredDimension(ledger, Members(reader, table), new_rows.get(table.origin))
            for name, table in project.dimension_tables.items()
        }
        self.facts = [
            StoredFact(Facts(reader, table), self.dimensions, new_rows.get(table.origin))
            for table in project.fact_tables.values()
        ]
        self.updated: set[str] = set()
        self.only_added = True  # no fact has gone, so the calendar can only grow

    def definition(self, mart: Members | Facts) -> str:
        return fingerprint([mart.table, mart.walk.definition])

    def lag(self, mart: Members | Facts) -> Lag | None:
        definition = self.definition(mart) + mart.walk.fingerprint_restrictions(self.reader)
        return self.ledger.lag(f"mart.{mart.table.relation}", definition, mart.walk.sources)

    def run(self, *, whole: bool) -> list[str]:
        self._test_rules()
        changes = sync_tables(
            self.ledger, self.star, layout.specify_tables(self.engine.dialect, self.project).values()
        )
        self.only_added = not (changes.dropped or changes.created)
        made = {relation.name for relation in changes.created if not relation.view_of}
        moved: dict[str, str | None] = {}  # by dimension: `keys.moves`, or None if derived whole
        for dimension in self.dimensions.values():
            with guard_rules(dimension.members):
                self._dimension(dimension, moved, whole or keys.registry_name(dimension.table) in made)
        for fact in self.facts:
            with guard_rules(fact.facts):
                self._fact(fact, moved, whole)
        facts_changed = bool(changes.dropped) or any(f.table.relation in self.updated for f in self.facts)
        if facts_changed or moved or whole:
            self._prune()
        if self.facts and (facts_changed or calendar.RELATION in made):
            self._calendar(anew=whole or calendar.RELATION in made)
        return [f"mart.{name}" for name in self.project.mart_relations() if name in self.updated]

    def _test_rules(self) -> None:
        """No mart is derived through a rule that fails its own examples."""
        tested = fingerprint([self.project.rules, self.project.zone.key]) if self.project.rules else None
        if tested and tested != self.ledger.get(state.RULES_TESTED):
            from entrepot.outputs.rule_tests import require_examples

            require_examples(self.engine, self.project)
        self.ledger.put(state.RULES_TESTED, tested)

    def _dimension(self, stored: StoredDimension, moved: dict[str, str | None], whole: bool) -> None:
        members, lag = stored.members, self.lag(stored.members)
        whole = whole or (lag is not None and lag.since is None)
        scope, size = "", 0
        if lag and lag.since and not whole:
            scope = members.affected(lag.since, self._loaded(members.walk, lag.since))
            size = self.reader.count(scope)
        if whole or self._is_most(size, stored.relation):
            stored.derive()
            moved[stored.table.name] = None
        elif size:
            moved[stored.table.name] = stored.revise(scope)
        if stored.table.name in moved:
            self.updated.add(stored.table.relation)
        if lag:
            self.ledger.save_checkpoint(lag)

    def _fact(self, stored: StoredFact, moved: dict[str, str | None], whole: bool) -> None:
        walk, lag = stored.facts.walk, self.lag(stored.facts)
        roles = {
            sk: moved[p.dimension] for sk, p in stored.table.dimension_keys.items() if p.dimension in moved
        }
        whole = whole or None in roles.values() or (lag is not None and lag.since is None)
        scope, size, new_keys = "", 0, None
        if lag and lag.since and not whole:
            loaded = self._loaded(walk, lag.since)
            if not walk.joins_any(loaded):
                new_keys = stored.first_rows(lag.since)
            affected = walk.select_affected(self.reader, lag.since, loaded)
            scope = f"({affected})" if new_keys else self.reader.temp_table(affected)
            size = self.reader.count(scope)
        if whole or (not new_keys and self._is_most(size, stored.relation)):
            changed, grown, self.only_added = True, stored.derive(), False
        else:
            repointed = [stored.repoint(sk, rows) for sk, rows in roles.items() if rows]
            changed, grown = any(repointed) or size > 0, set()
            if size and new_keys:
                grown = stored.extend(new_keys, many=size > FEW)
            elif size:
                grown, self.only_added = stored.revise(scope), False
        self.updated |= {self.dimensions[name].table.relation for name in grown}
        if changed:
            self.updated.add(stored.table.relation)
        if lag:
            self.ledger.save_checkpoint(lag)

    def _loaded(self, walk: JoinPlan, since: datetime) -> list[str]:
        return [source for source in walk.sources if (self.ledger.last_load([source]) or since) > since]

    def _is_most(self, size: int, relation: str) -> bool:
        return size > FEW and 2 * size > self.reader.count(relation)

    def _prune(self) -> None:
        for name, dimension in self.dimensions.items():
            citing = [
                (f, sk) for f in self.facts for sk, p in f.table.dimension_keys.items() if p.dimension == name
            ]
            if dimension.prune(citing):
                self.updated.add(dimension.table.relation)

    def _calendar(self, *, anew: bool) -> None:
        table = self.engine.dialect.table("mart", calendar.RELATION)
        cited = [(table, "date_sk")] if self.only_added else []
        for fact in self.facts:
            if not (self.only_added or fact.is_derived):
                for sk in fact.table.dates:
                    fact.seek(sk)
                    cited.append((fact.relation, sk))
            elif fact.added:
                dates = fact.added_dates()
                cited += [(dates, sk) for sk in fact.table.dates]
        held = calendar.extent(self.engine, cited)
        if anew or fingerprint(held) != self.ledger.get(state.CALENDAR_EXTENT):
            self.engine.execute(f"DELETE FROM {table}")
            self.engine.append(
                table, list(calendar.COLUMNS), f"SELECT * FROM {calendar.days(self.engine, held)} AS d"
            )
            self.ledger.put(state.CALENDAR_EXTENT, fingerprint(held))
            self.updated.add(calendar.RELATION)


def guard_rules(mart: Members | Facts) -> AbstractContextManager[None]:
    """Keep the values of a row on which one of the mart's rules fails out of the error message."""
    return explain_rule_errors(f"mart.{mart.table.relation}", mart.walk.rules, "marts")
