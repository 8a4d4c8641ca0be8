"""Bringing the marts up to date: dimensions, then facts, then the calendar."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from uuid import uuid4

from entrepot.errors import WarehouseError
from entrepot.ledger import Lag, Ledger
from entrepot.marts import calendar, keys, layout
from entrepot.marts.dimensions import Members
from entrepot.marts.facts import Facts
from entrepot.marts.freshness import EDITION, digest
from entrepot.marts.paths import Walk
from entrepot.marts.reader import Reader
from entrepot.marts.store import StoredDimension, StoredFact
from entrepot.project import Project

FEW = 100_000  # affected rows; past this and half of its table, deriving a mart whole is quicker


class Refresh:
    def __init__(self, ledger: Ledger, project: Project) -> None:
        self.ledger, self.engine, self.project = ledger, ledger.engine, project
        self.present = self.engine.relations()
        self.reader = reader = Reader.open(self.engine, project, self.present)
        self.dimensions = {
            name: StoredDimension(ledger, Members(reader, table))
            for name, table in project.dimension_tables.items()
        }
        self.facts = [
            StoredFact(ledger, Facts(reader, table), self.dimensions)
            for table in project.fact_tables.values()
        ]
        self.updated: set[str] = set()
        self.only_added = True  # no fact has gone, so the calendar can only grow

    def definition(self, mart: Members | Facts) -> str:
        return digest([mart.table, mart.walk.definition])

    def lag(self, mart: Members | Facts) -> Lag | None:
        definition = self.definition(mart) + mart.walk.restriction(self.reader)
        return self.ledger.lag(f"mart.{mart.table.relation}", definition, mart.walk.sources)

    def run(self, *, whole: bool) -> list[str]:
        self._test_rules()
        changes = layout.alterations(self.ledger, self.project, self.present)
        self.only_added = not (changes.dropped or changes.made)
        layout.alter(self.ledger, changes)
        made = {relation.name for relation in changes.made if not relation.is_view}
        moved: dict[str, str | None] = {}  # by dimension: `keys.moves`, or None if derived whole
        for dimension in self.dimensions.values():
            with blaming(dimension.members):
                self._dimension(dimension, moved, whole or keys.registry_name(dimension.table) in made)
        for fact in self.facts:
            with blaming(fact.facts):
                self._fact(fact, moved, whole)
        facts_changed = bool(changes.dropped) or any(f.table.relation in self.updated for f in self.facts)
        if facts_changed or moved or whole:
            self._prune()
        if self.facts and (facts_changed or calendar.RELATION in made):
            self._calendar(anew=whole or calendar.RELATION in made)
        if self.updated or changes.dropped or changes.made or changes.described:
            self.ledger.put(*EDITION, uuid4().hex)
        return [f"mart.{name}" for name in self.project.mart_relations() if name in self.updated]

    def _test_rules(self) -> None:
        """No mart is derived through a rule that fails its own examples."""
        tested = digest([self.project.rules, self.project.zone.key]) if self.project.rules else None
        if tested and tested != self.ledger.get("rules", "tested"):
            from entrepot.marts.trials import insist_on_examples

            insist_on_examples(self.engine, self.project)
        self.ledger.put("rules", "tested", tested)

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
            self.ledger.caught_up(lag)

    def _fact(self, stored: StoredFact, moved: dict[str, str | None], whole: bool) -> None:
        walk, lag = stored.facts.walk, self.lag(stored.facts)
        roles = {sk: moved[p.dimension] for sk, p in stored.table.pointers.items() if p.dimension in moved}
        whole = whole or None in roles.values() or (lag is not None and lag.since is None)
        scope, size, new_keys = "", 0, None
        if lag and lag.since and not whole:
            loaded = self._loaded(walk, lag.since)
            if not walk.reads_through_a_step(loaded):
                new_keys = stored.first_rows(lag.since)
            affected = walk.affected(self.reader, lag.since, loaded)
            scope = f"({affected})" if new_keys else self.reader.work(affected)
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
            self.ledger.caught_up(lag)

    def _loaded(self, walk: Walk, since: datetime) -> list[str]:
        return [source for source in walk.sources if (self.ledger.last_load([source]) or since) > since]

    def _is_most(self, size: int, relation: str) -> bool:
        return size > FEW and 2 * size > self.reader.count(relation)

    def _prune(self) -> None:
        for name, dimension in self.dimensions.items():
            citing = [
                (f, sk) for f in self.facts for sk, p in f.table.pointers.items() if p.dimension == name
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
        if anew or digest(held) != self.ledger.get("calendar", "extent"):
            self.engine.execute(f"DELETE FROM {table}")
            self.engine.append(
                table, list(calendar.COLUMNS), f"SELECT * FROM {calendar.days(self.engine, held)} AS d"
            )
            self.ledger.put("calendar", "extent", digest(held))
            self.updated.add(calendar.RELATION)


@contextmanager
def blaming(mart: Members | Facts) -> Iterator[None]:
    """An engine's own words on a rule that fails quote the value, which may be personal."""
    try:
        yield
    except WarehouseError as error:
        if not mart.walk.rules or is_operational(error):
            raise
        raise WarehouseError(
            f"mart.{mart.table.relation} cannot be derived: a rule fails on one of the rows "
            f"({', '.join(mart.walk.rules)}). The vault is loaded, and the marts are as they were. "
            "`entrepot rules` tells which rule; correct it or the row, and run again."
        ) from None


def is_operational(error: WarehouseError) -> bool:
    """The fault is the engine's, such as a full disk, and not that of the statement (PEP 249)."""
    return any(kind.__name__ == "OperationalError" for kind in type(error.__cause__).__mro__)
