"""Transactions over many tables, which Iceberg lacks.

A writer's rows go to a branch of each table, which only its own session reads; a new table has a stand-in's
name. One write to the journal commits, by listing the steps that publish all this. Whoever comes after a
crash finishes them, and then sweeps away what was never committed.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from entrepot.engines.engine import Relations
from entrepot.engines.spark.cluster import explained
from entrepot.engines.spark.dialect import backticked
from entrepot.engines.spark.journal import Journal
from entrepot.engines.spark.publishing import Steps
from entrepot.errors import WarehouseError
from entrepot.sql import quote, union

Place = tuple[str, str]
_STAND_IN = re.compile(r".*__entrepot_[0-9a-f]{8}")
_BRANCH = re.compile(r"entrepot_[0-9a-f]{8}")


def token() -> str:
    return f"entrepot_{uuid4().hex[:8]}"


@dataclass
class Draft:
    """What a transaction has done so far. Tables are named as in SQL."""

    written: dict[str, None] = field(default_factory=dict)
    made: dict[Place, str] = field(default_factory=dict)  # each new table's stand-in
    statements: dict[str, list[str]] = field(default_factory=dict)  # by relation; to run when it is published
    renamed: dict[str, str] = field(default_factory=dict)  # the stand-ins of new tables and views
    views: dict[str, str] = field(default_factory=dict)  # the select of each new view
    superseded: set[str] = field(default_factory=set)  # what was owed to these relations no longer is

    def __bool__(self) -> bool:
        return bool(self.written or self.made or self.statements or self.superseded)


class Publisher:
    def __init__(self, journal: Journal, note: Callable[[str], None]) -> None:
        self.journal, self.schemas, self.dialect = journal, journal.schemas, journal.dialect
        self.run, self.steps = journal.cluster.run, Steps(journal, note)
        self.draft, self.branch = Draft(), token()
        self.branched: set[str] = set()
        self._in_doubt = False

    def begin(self) -> None:
        """Under a new name, since a statement that was given up may yet write to the last branch."""
        self.branch = token()
        with explained():
            self.journal.cluster.session.conf.set("spark.wap.branch", self.branch)

    @property
    def owned(self) -> Relations:
        return {(schema, name): kind for schema, name, kind in self.journal.record.get("relations", [])}

    @property
    def owed(self) -> dict[str, dict[str, Any]]:
        """By relation: the "statements" that Spark has refused, and the "select" of a missing view."""
        return dict(self.journal.record.get("owed", {}))

    def present(self) -> Relations:
        owned = self.owned
        listed = self.schemas.places(schema for (schema, _), kind in owned.items() if kind == "table")
        return {(s, n): kind for (s, n), kind in owned.items() if kind == "view" or (s, n.lower()) in listed}

    def write_to(self, table: str) -> None:
        """A write would make the branch by itself, but then count the table's rows and files from zero."""
        new = table in self.draft.renamed or table not in self.branched
        if new and table not in self.draft.written:
            self.run(f"ALTER TABLE {self.draft.renamed.get(table, table)} CREATE BRANCH {self.branch}")
        self.draft.written[table] = None

    def commit(self, relations: Relations) -> None:
        draft, table, before = self.draft, self.dialect.table, self.owned
        if not draft and relations == before:
            return
        self._in_doubt = True
        new = {table(*place): table(place[0], stand_in) for place, stand_in in draft.made.items()}
        for name in draft.written.keys() & new.keys():
            self.steps.advance(new[name], self.branch)
        # The ledger goes last, so that those who read behind Entrepot's back find the rows that it speaks of.
        audit = self.dialect.schema("audit")
        advanced = sorted((t for t in draft.written if t not in new), key=lambda t: t.startswith(audit))
        standing = {table(*place) for place in relations}
        described = {
            relation: {"statements": statements, "select": draft.views.get(relation)}
            for relation, statements in draft.statements.items()
            if statements
        }
        swaps = self._swaps(relations)
        retired = [table(s["schema"], s["retired"]) for s in swaps if s["old"] and s["old"][1] == "table"]
        self.journal.write(
            relations=[[*place, kind] for place, kind in relations.items()],
            commit=token(),
            undo=[],
            owed={r: o for r, o in self.owed.items() if r in standing - draft.superseded} | described,
            redo={"branch": self.branch, "swaps": swaps, "advanced": advanced}
            | {"described": list(described), "retired": retired},
        )
        failures = self.steps.publish()
        self.branched = {*self.branched, *draft.written} & {
            table(*place) for place, kind in relations.items() if kind == "table"
        }
        self.branched -= new.keys() - draft.written.keys()
        self.draft, self._in_doubt = Draft(), False
        if failures:
            raise WarehouseError(f"The changes are committed, but {failures[0]}")

    def _swaps(self, relations: Relations) -> list[dict[str, Any]]:
        """What goes and what comes, paired by name in small letters, which is all that some catalogs keep."""
        made = self.draft.made
        going = {
            (schema, name.lower()): (name, kind)
            for (schema, name), kind in self.owned.items()
            if relations.get((schema, name)) != kind or (schema, name) in made
        }
        coming = {(schema, name.lower()): name for schema, name in made}
        return [
            {
                "schema": schema,
                "old": going.get((schema, name)),
                "retired": f"{name}__{token()}",
                "stand_in": made.get((schema, coming.get((schema, name), ""))),
                "new": coming.get((schema, name)),
            }
            for schema, name in coming | going
        ]

    def discard(self) -> None:
        new = {self.dialect.table(*place) for place in self.draft.made}
        for (schema, _), stand_in in self.draft.made.items():
            self.journal.cluster.purge(self.dialect.table(schema, stand_in))
        self.unbranch(self.branched | (self.draft.written.keys() - new))
        self._undo()
        self.draft = Draft()

    def finish(self) -> bool:
        """Whether nothing is left for the next writer to do."""
        if not self._in_doubt:
            self.discard()
        return not self._in_doubt

    def unbranch(self, tables: Iterable[str]) -> None:
        for table in list(tables):
            self.run(f"ALTER TABLE {table} DROP BRANCH IF EXISTS {self.branch}")
            self.branched.discard(table)

    def _undo(self) -> None:
        if statements := self.journal.record.get("undo"):
            for statement in statements:
                with self.steps.needed(f"taking a column back ({backticked(statement)})"):
                    self.steps.as_holder(statement)
            self.journal.write(undo=[])

    def recover(self) -> None:
        """Finish what was committed, and sweep away what was not."""
        if self.journal.record.get("redo"):
            self.steps.publish()
        self._undo()
        table, record = self.dialect.table, self.journal.record
        found = [
            (schema, name) for schema in record.get("schemas", []) for name in self.schemas.listed(schema)
        ]
        stand_ins = [table(schema, name) for schema, name in found if _STAND_IN.fullmatch(name)]
        tables = [table(*place) for place, kind in self.present().items() if kind == "table"]
        selects = [f"SELECT {self.dialect.string(name)}, name FROM {name}.refs" for name in tables]
        branches = []
        with self.steps.needed("listing the tables' branches"):
            branches = self.run(union(selects)) if selects else []
        self.journal.confirm()  # so none of what was found is a successor's
        self.steps.settle([], stand_ins)
        for name, branch in branches:
            if _BRANCH.fullmatch(branch):
                with self.steps.needed(f"dropping the branch {branch} of {backticked(name)}"):
                    self.run(f"ALTER TABLE {name} DROP BRANCH {quote(branch)}")
        self.branched.clear()

    def try_again(self) -> list[str]:
        """The steps that Spark refused before. Gives a sentence on each that it still does."""
        return self.steps.settle(self.owed, self.journal.record.get("retired", []))
