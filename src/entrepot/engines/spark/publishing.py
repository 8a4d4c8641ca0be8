"""The steps that publish a commit, and what becomes of one that Spark refuses.

Each can be repeated, so whoever comes after a crash finishes them. Tables and rows must be published before
anyone goes on (the journal's "redo"). Views, comments ("owed") and the purging of "retired" tables can wait.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from entrepot.engines.spark.dialect import backticked
from entrepot.engines.spark.journal import Journal
from entrepot.errors import BusyError, WarehouseError

GIVE_UP = "ENTREPOT_GIVE_UP"


class Steps:
    def __init__(self, journal: Journal, note: Callable[[str], None]) -> None:
        self.journal, self.dialect, self.note = journal, journal.dialect, note
        self.run = journal.cluster.run

    def publish(self) -> list[str]:
        """The journal's last commit. Gives a sentence on each step that must wait."""
        redo = self.journal.record["redo"]
        listed = self.journal.schemas.places(swap["schema"] for swap in redo["swaps"])
        for swap in redo["swaps"]:
            self._swap(listed, **swap)
        for table in redo["advanced"]:
            with self.needed(f"publishing the rows of {backticked(table)}"):
                self.run(f"REFRESH TABLE {table}")  # or a branch that a successor has dropped would still do
                self.advance(table, redo["branch"])
        return self.settle(redo["described"], redo["retired"])

    def _swap(
        self,
        listed: set[tuple[str, str]],
        schema: str,
        old: tuple[str, str] | None,
        retired: str,
        stand_in: str | None,
        new: str | None,
    ) -> None:
        """Take the `old` name and kind out of the way, and give the stand-in its `new` name."""
        if stand_in and (schema, stand_in.lower()) not in listed:
            return
        table = self.dialect.table
        if old:
            name, kind = old
            with self.needed(f"removing {backticked(table(schema, name))}", (schema, new)):
                if kind == "view":
                    self.as_holder(f"DROP VIEW IF EXISTS {table(schema, name)}")
                elif (schema, name.lower()) in listed and (schema, retired.lower()) not in listed:
                    self.as_holder(f"ALTER TABLE {table(schema, name)} RENAME TO {table(schema, retired)}")
        if stand_in and new:
            with self.needed(f"giving {backticked(table(schema, new))} its name", (schema, new)):
                self.run(f"ALTER TABLE {table(schema, stand_in)} RENAME TO {table(schema, new)}")

    def advance(self, table: str, branch: str) -> None:
        name = self.dialect.string(backticked(table))
        self.run(f"CALL system.set_current_snapshot(table => {name}, ref => '{branch}')")

    def as_holder(self, statement: str) -> None:
        """For a statement on a name that a successor may use, and that one may have failed to fence off."""
        self.journal.confirm()
        self.run(statement)

    @contextmanager
    def needed(self, step: str, disowned: tuple[str, str | None] | None = None) -> Iterator[None]:
        """A table that is `disowned` as its step is given up may well be somebody else's."""
        try:
            yield
        except WarehouseError as error:
            self._blame_the_step(error)
            record = self.journal.record
            commit = record.get("commit", "entrepot")
            if os.environ.get(GIVE_UP) != commit:
                raise WarehouseError(
                    f"The warehouse waits on a step that fails: {step}. {error} Remove the cause, and any "
                    "command finishes the step. If that cannot be done, give the step up and make the tables "
                    f"anew: `{GIVE_UP}={commit} entrepot rebuild --vault`, or the same with `restore`."
                ) from error
            self.journal.write(relations=[r for r in record.get("relations", []) if (*r[:2],) != disowned])
            self.note(f"Gave up {step}. Rows may be missing until `rebuild --vault` or `restore` has ended.")

    def _blame_the_step(self, error: WarehouseError) -> None:
        """Unless it is the lock or the cluster that is lost."""
        if isinstance(error, BusyError):
            raise error
        self.journal.confirm()

    def settle(self, described: Iterable[str], retired: Iterable[str]) -> list[str]:
        """Take those of the steps that can wait. Gives a sentence on each that must."""
        record, failures = self.journal.record, []
        owed, unpurged = dict(record.get("owed", {})), dict.fromkeys([*record.get("retired", []), *retired])
        for relation in described:
            try:
                self._describe(relation, owed[relation])
                del owed[relation]
            except WarehouseError as error:
                self._blame_the_step(error)
                lack = "is missing" if owed[relation]["select"] else "lacks its new comments"
                failures.append(f"{backticked(relation)} {lack}. {error}")
        for table in retired:
            try:
                self.journal.cluster.purge(table)
                del unpurged[table]
            except WarehouseError as error:
                self._blame_the_step(error)
                failures.append(f"{backticked(table)} is no longer used, but cannot be purged. {error}")
        left = {"redo": None, "owed": owed, "retired": list(unpurged)}
        if any((record.get(key) or None) != (value or None) for key, value in left.items()):
            self.journal.write(**left)
        return [f"{failure} Each command that writes tries again." for failure in failures]

    def _describe(self, relation: str, owed: dict[str, Any]) -> None:
        try:
            for statement in owed["statements"]:
                self.as_holder(statement)
        except WarehouseError:
            if owed["select"]:  # no view is better than one with the wrong rows
                with suppress(WarehouseError):
                    self.as_holder(f"DROP VIEW IF EXISTS {relation}")
            raise
