"""The steps that publish a commit, and the handling of a step that Spark refuses.

Every step is idempotent, so the next command after a crash can finish them. Required steps publish tables and
rows, and must succeed before any command goes on ("redo" in the commit log). Deferred steps can be retried
later: creating views and comments ("owed"), and purging replaced tables ("retired").
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from entrepot.engines.spark.commit_log import CommitLog
from entrepot.engines.spark.dialect import to_backticks
from entrepot.errors import BusyError, WarehouseError

GIVE_UP_VARIABLE = "ENTREPOT_GIVE_UP"


class PublishSteps:
    """Runs the steps that the commit log lists."""

    def __init__(self, log: CommitLog, note: Callable[[str], None]) -> None:
        self.log, self.dialect, self.note = log, log.dialect, note
        self.run = log.cluster.run

    def publish(self) -> list[str]:
        """Publish the log's last commit. Return a message for each deferred step that failed."""
        redo = self.log.record["redo"]
        existing = self.log.schemas.list_tables(swap["schema"] for swap in redo["swaps"])
        for swap in redo["swaps"]:
            self._swap(existing, **swap)
        for table in redo["advanced"]:
            with self.required_step(f"publishing the rows of {to_backticks(table)}"):
                # Or a branch that a later writer has dropped would still be found in the cache.
                self.run(f"REFRESH TABLE {table}")
                self.advance(table, redo["branch"])
        return self.run_deferred(redo["described"], redo["retired"])

    def _swap(
        self,
        existing: set[tuple[str, str]],
        schema: str,
        old: tuple[str, str] | None,
        retired: str,
        stand_in: str | None,
        new: str | None,
    ) -> None:
        """Drop or retire the `old` relation (name and kind), and rename the stand-in table to `new`.

        The parameters after `existing` are keys stored in the commit log, so their names cannot change.
        """
        if stand_in and (schema, stand_in.lower()) not in existing:
            return
        table = self.dialect.table
        if old:
            name, kind = old
            with self.required_step(f"removing {to_backticks(table(schema, name))}", (schema, new)):
                if kind == "view":
                    self.run_with_lock(f"DROP VIEW IF EXISTS {table(schema, name)}")
                elif (schema, name.lower()) in existing and (schema, retired.lower()) not in existing:
                    self.run_with_lock(
                        f"ALTER TABLE {table(schema, name)} RENAME TO {table(schema, retired)}"
                    )
        if stand_in and new:
            with self.required_step(f"giving {to_backticks(table(schema, new))} its name", (schema, new)):
                self.run(f"ALTER TABLE {table(schema, stand_in)} RENAME TO {table(schema, new)}")

    def advance(self, table: str, branch: str) -> None:
        """Make the head of `branch` the table's current snapshot."""
        name = self.dialect.string(to_backticks(table))
        self.run(f"CALL system.set_current_snapshot(table => {name}, ref => '{branch}')")

    def run_with_lock(self, statement: str) -> None:
        """Check that this writer still holds the lock, then run a SQL statement.

        Use it for names that a later writer may reuse, since that writer may have failed to end this session.
        """
        self.log.require_lock()
        self.run(statement)

    @contextmanager
    def required_step(self, step: str, disowned: tuple[str, str | None] | None = None) -> Iterator[None]:
        """Run a step that must succeed, unless the user has set ENTREPOT_GIVE_UP to this commit.

        If the step is given up, the table `disowned` is removed from the project's relations, because a table
        of that name may well be somebody else's.
        """
        try:
            yield
        except WarehouseError as error:
            self._raise_unless_step_failed(error)
            record = self.log.record
            commit = record.get("commit", "entrepot")
            if os.environ.get(GIVE_UP_VARIABLE) != commit:
                raise WarehouseError(
                    f"The warehouse waits on a step that fails: {step}. {error} Remove the cause, and any "
                    "command finishes the step. If that cannot be done, give the step up and make the tables "
                    f"anew: `{GIVE_UP_VARIABLE}={commit} entrepot rebuild --vault`, "
                    "or the same with `restore`."
                ) from error
            self.log.write(relations=[r for r in record.get("relations", []) if (*r[:2],) != disowned])
            self.note(f"Gave up {step}. Rows may be missing until `rebuild --vault` or `restore` has ended.")

    def _raise_unless_step_failed(self, error: WarehouseError) -> None:
        """Raise if the real cause of the error is a lost lock or an unreachable cluster."""
        if isinstance(error, BusyError):
            raise error
        self.log.require_lock()

    def run_deferred(self, described: Iterable[str], retired: Iterable[str]) -> list[str]:
        """Create the views and comments of `described`, and purge the `retired` tables.

        Return a message for each step that fails. It stays in the commit log, to be retried.
        """
        record, failures = self.log.record, []
        deferred, unpurged = (
            dict(record.get("owed", {})),
            dict.fromkeys([*record.get("retired", []), *retired]),
        )
        for relation in described:
            try:
                self._run_deferred_statements(relation, deferred[relation])
                del deferred[relation]
            except WarehouseError as error:
                self._raise_unless_step_failed(error)
                problem = "is missing" if deferred[relation]["select"] else "lacks its new comments"
                failures.append(f"{to_backticks(relation)} {problem}. {error}")
        for table in retired:
            try:
                self.log.cluster.purge(table)
                del unpurged[table]
            except WarehouseError as error:
                self._raise_unless_step_failed(error)
                failures.append(f"{to_backticks(table)} is no longer used, but cannot be purged. {error}")
        left = {"redo": None, "owed": deferred, "retired": list(unpurged)}
        if any((record.get(key) or None) != (value or None) for key, value in left.items()):
            self.log.write(**left)
        return [f"{failure} Each command that writes tries again." for failure in failures]

    def _run_deferred_statements(self, relation: str, entry: dict[str, Any]) -> None:
        try:
            for statement in entry["statements"]:
                self.run_with_lock(statement)
        except WarehouseError:
            if entry["select"]:  # a missing view is better than one that shows the wrong rows
                with suppress(WarehouseError):
                    self.run_with_lock(f"DROP VIEW IF EXISTS {relation}")
            raise
