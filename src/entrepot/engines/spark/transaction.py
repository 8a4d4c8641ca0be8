"""Transactions across several tables, which Iceberg lacks.

A writer's rows go to a branch of each table, which only its own session reads. A new table is created under a
temporary name, its stand-in. The transaction commits with one write to the commit log, which lists the steps
that publish all this. After a crash, the next command finishes those steps, and then removes whatever was
never committed.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from entrepot.engines.engine import Relations
from entrepot.engines.spark.cluster import translate_errors
from entrepot.engines.spark.commit_log import CommitLog
from entrepot.engines.spark.dialect import to_backticks
from entrepot.engines.spark.publish_steps import PublishSteps
from entrepot.errors import WarehouseError
from entrepot.sql import quote, union

RelationKey = tuple[str, str]
_STAND_IN = re.compile(r".*__entrepot_[0-9a-f]{8}")
_BRANCH = re.compile(r"entrepot_[0-9a-f]{8}")


def make_unique_name() -> str:
    return f"entrepot_{uuid4().hex[:8]}"


@dataclass
class BranchTransaction:
    """The uncommitted changes of one transaction. A string key is a relation's quoted SQL name."""

    written: dict[str, None] = field(default_factory=dict)  # an ordered set of the tables written to
    new_tables: dict[RelationKey, str] = field(default_factory=dict)  # each new table's stand-in
    statements: dict[str, list[str]] = field(default_factory=dict)  # views and comments, run on publishing
    renamed: dict[str, str] = field(default_factory=dict)  # the stand-ins of new tables and views
    views: dict[str, str] = field(default_factory=dict)  # the select of each new view
    superseded: set[str] = field(default_factory=set)  # relations whose deferred steps no longer apply

    def __bool__(self) -> bool:
        return bool(self.written or self.new_tables or self.statements or self.superseded)


class Publisher:
    """Begins, commits, discards and recovers the transactions of one session."""

    def __init__(self, log: CommitLog, note: Callable[[str], None]) -> None:
        self.log, self.schemas, self.dialect = log, log.schemas, log.dialect
        self.run, self.steps = log.cluster.run, PublishSteps(log, note)
        self.pending, self.branch = BranchTransaction(), make_unique_name()
        self.branched: set[str] = set()
        self._in_doubt = False

    def begin(self) -> None:
        """Switch to a new branch name, since an abandoned SQL statement may still write to the last one."""
        self.branch = make_unique_name()
        with translate_errors():
            self.log.cluster.session.conf.set("spark.wap.branch", self.branch)

    @property
    def owned_relations(self) -> Relations:
        """The project's tables and views, according to the commit log."""
        return {(schema, name): kind for schema, name, kind in self.log.record.get("relations", [])}

    @property
    def deferred(self) -> dict[str, dict[str, Any]]:
        """For each relation, the SQL "statements" that Spark refused, and the "select" of a missing view."""
        return dict(self.log.record.get("owed", {}))

    def find_existing(self) -> Relations:
        """Return the project's relations, without the tables that the catalog no longer has."""
        owned = self.owned_relations
        existing = self.schemas.list_tables(schema for (schema, _), kind in owned.items() if kind == "table")
        return {
            (s, n): kind for (s, n), kind in owned.items() if kind == "view" or (s, n.lower()) in existing
        }

    def prepare_write(self, table: str) -> None:
        """Create the table's branch if need be, and record the table as written.

        A write would create the branch by itself, but would then count the table's rows and files from zero.
        """
        new = table in self.pending.renamed or table not in self.branched
        if new and table not in self.pending.written:
            self.run(f"ALTER TABLE {self.pending.renamed.get(table, table)} CREATE BRANCH {self.branch}")
        self.pending.written[table] = None

    def commit(self, relations: Relations) -> None:
        """Commit the pending changes and publish them. `relations` is what the project has afterwards."""
        pending, table, before = self.pending, self.dialect.table, self.owned_relations
        if not pending and relations == before:
            return
        self._in_doubt = True
        new = {table(*key): table(key[0], stand_in) for key, stand_in in pending.new_tables.items()}
        for name in pending.written.keys() & new.keys():
            self.steps.advance(new[name], self.branch)
        # Publish the ledger last, so that other programs can find the rows of every load that it lists.
        audit = self.dialect.schema("audit")
        advanced = sorted((t for t in pending.written if t not in new), key=lambda t: t.startswith(audit))
        remaining = {table(*key) for key in relations}
        described = {
            relation: {"statements": statements, "select": pending.views.get(relation)}
            for relation, statements in pending.statements.items()
            if statements
        }
        swaps = self._plan_swaps(relations)
        retired = [table(s["schema"], s["retired"]) for s in swaps if s["old"] and s["old"][1] == "table"]
        self.log.write(
            relations=[[*key, kind] for key, kind in relations.items()],
            commit=make_unique_name(),
            undo=[],
            owed={r: o for r, o in self.deferred.items() if r in remaining - pending.superseded} | described,
            redo={"branch": self.branch, "swaps": swaps, "advanced": advanced}
            | {"described": list(described), "retired": retired},
        )
        failures = self.steps.publish()
        self.branched = {*self.branched, *pending.written} & {
            table(*key) for key, kind in relations.items() if kind == "table"
        }
        self.branched -= new.keys() - pending.written.keys()
        self.pending, self._in_doubt = BranchTransaction(), False
        if failures:
            raise WarehouseError(f"The changes are committed, but {failures[0]}")

    def _plan_swaps(self, relations: Relations) -> list[dict[str, Any]]:
        """Pair the relations to remove with the new tables that replace them.

        Names are matched in lower case, because some catalogs do not keep case.
        """
        new_tables = self.pending.new_tables
        outgoing = {
            (schema, name.lower()): (name, kind)
            for (schema, name), kind in self.owned_relations.items()
            if relations.get((schema, name)) != kind or (schema, name) in new_tables
        }
        incoming = {(schema, name.lower()): name for schema, name in new_tables}
        return [
            {
                "schema": schema,
                "old": outgoing.get((schema, name)),
                "retired": f"{name}__{make_unique_name()}",
                "stand_in": new_tables.get((schema, incoming.get((schema, name), ""))),
                "new": incoming.get((schema, name)),
            }
            for schema, name in incoming | outgoing
        ]

    def discard(self) -> None:
        """Roll back the pending changes, and drop this session's branches."""
        new = {self.dialect.table(*key) for key in self.pending.new_tables}
        for (schema, _), stand_in in self.pending.new_tables.items():
            self.log.cluster.purge(self.dialect.table(schema, stand_in))
        self.drop_branches(self.branched | (self.pending.written.keys() - new))
        self._undo_added_columns()
        self.pending = BranchTransaction()

    def finish(self) -> bool:
        """Clean up at the end of a session. Return True if nothing is left for the next writer to do."""
        if not self._in_doubt:
            self.discard()
        return not self._in_doubt

    def drop_branches(self, tables: Iterable[str]) -> None:
        for table in list(tables):
            self.run(f"ALTER TABLE {table} DROP BRANCH IF EXISTS {self.branch}")
            self.branched.discard(table)

    def _undo_added_columns(self) -> None:
        if statements := self.log.record.get("undo"):
            for statement in statements:
                with self.steps.required_step(f"taking a column back ({to_backticks(statement)})"):
                    self.steps.run_with_lock(statement)
            self.log.write(undo=[])

    def recover(self) -> None:
        """Publish what was committed, and remove the branches, tables and columns that were not."""
        if self.log.record.get("redo"):
            self.steps.publish()
        self._undo_added_columns()
        table, record = self.dialect.table, self.log.record
        found = [
            (schema, name) for schema in record.get("schemas", []) for name in self.schemas.list_names(schema)
        ]
        stand_ins = [table(schema, name) for schema, name in found if _STAND_IN.fullmatch(name)]
        tables = [table(*key) for key, kind in self.find_existing().items() if kind == "table"]
        selects = [f"SELECT {self.dialect.string(name)}, name FROM {name}.refs" for name in tables]
        branches = []
        with self.steps.required_step("listing the tables' branches"):
            branches = self.run(union(selects)) if selects else []
        self.log.require_lock()  # so nothing found above belongs to a later writer
        self.steps.run_deferred([], stand_ins)
        for name, branch in branches:
            if _BRANCH.fullmatch(branch):
                with self.steps.required_step(f"dropping the branch {branch} of {to_backticks(name)}"):
                    self.run(f"ALTER TABLE {name} DROP BRANCH {quote(branch)}")
        self.branched.clear()

    def retry_deferred(self) -> list[str]:
        """Retry the steps that Spark refused before. Return a message for each that still fails."""
        return self.steps.run_deferred(self.deferred, self.log.record.get("retired", []))
