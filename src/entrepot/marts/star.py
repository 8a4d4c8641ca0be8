"""The star as one output: its dimensions, facts and calendar commit together."""

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Self

from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger, state
from entrepot.outputs.output import Finding, Output, RefreshScope
from entrepot.project import Project
from entrepot.session import Session

_SETTINGS = {"rules", "lookups", "dimensions", "facts", "marts", "entities", "timezone"}


class Star(Output):
    """All dimensions and facts, the calendar, and the data marts."""

    name = "marts"

    @classmethod
    def find(cls, project: Project, ledger: Ledger) -> list[Self]:
        return [cls(project)] if project.dimensions or project.facts or ledger.all(state.MART_TABLES) else []

    @cached_property
    def fingerprint(self) -> str:
        settings = self.project.model_dump_json(include=_SETTINGS, exclude_defaults=True)
        return fingerprint([settings, *(source.fingerprint for source in self.project.sources.values())])

    @property
    def table_notes(self) -> state.Notes[state.OwnedTable]:
        return state.MART_TABLES

    def refresh(self, session: Session, scope: RefreshScope) -> list[str]:
        from entrepot.marts.refresh import refresh_marts

        return refresh_marts(session.ledger, self, scope.new_rows, rebuild=scope.rebuild)

    def plan(self, session: Session) -> Iterable[str]:
        if not self.lag(session.ledger):
            return ()
        from entrepot.marts.dry_run import describe_changes

        return describe_changes(session.ledger, self)

    def verify(self, session: Session) -> Iterable[Finding]:
        from entrepot.marts.verification import run_checks

        with session.transaction():
            return list(run_checks(session.ledger, self))

    def list_contents(self, ledger: Ledger) -> Iterable[str]:
        return [label for label in self.list_tables(ledger) if ledger.get(state.CHECKPOINT[label])]

    def forget(self, session: Session, source: str, keys: str) -> Iterable[str]:
        from entrepot.marts.erasure import forget_members

        session.ledger.put(state.CHECKPOINT[self.name], None)
        return forget_members(session.ledger, self.project, source, keys)

    def list_fast_sources(self, ledger: Ledger) -> Collection[str]:
        dimensions, facts = self.project.dimension_tables.values(), self.project.fact_tables.values()
        return {fact.origin for fact in facts} | {
            d.origin for d in dimensions if not ledger.last_load([d.origin])
        }
