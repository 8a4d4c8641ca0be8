"""How much of a query's result has to be computed again: nothing, some groups, or all of it."""

from collections.abc import Iterator
from contextlib import contextmanager

from entrepot.errors import BusyError, WarehouseError
from entrepot.fingerprint import fingerprint
from entrepot.ledger import Ledger
from entrepot.models.groups import TouchedGroups
from entrepot.models.inputs import Inputs
from entrepot.models.query import Query, QueryError, describe_place
from entrepot.outputs.rule_errors import is_operational
from entrepot.project import Project


class Scope:
    """Compares a query's checkpoint with its inputs. Make it after they have been refreshed."""

    def __init__(self, ledger: Ledger, inputs: Inputs, *, whole: bool) -> None:
        self.ledger, self.inputs, self.query = ledger, inputs, inputs.query
        project = inputs.project
        # All sources count, because an erasure edits dimensions without a refresh that would record it.
        definition = fingerprint_definition(project, self.query) + inputs.fingerprint()
        self.lag = ledger.lag(self.query.label, definition, project.sources)
        self.is_whole = whole or bool(self.lag and not self.lag.since)
        self.changed: dict[str, str] = {}  # by input: its old and new rows
        for label in self.query.reads:
            self.is_whole = self.is_whole or not self._collect_changes(label)

    def _collect_changes(self, label: str) -> bool:
        """Note the changed rows of an input. Return False if they call for a rebuild."""
        inputs, rows = self.inputs, None
        if inputs.is_rewritten(label):
            return False
        if label not in inputs.vault_inputs:
            rows = inputs.find_mart_changes(label)
        elif self.lag and (since := self.lag.since):
            sources = [source.name for source in inputs.project.shapes[inputs.vault_inputs[label]].sources]
            if (self.ledger.last_load(sources) or since) > since:
                if not (keys := inputs.find_touched_keys(label, since)):
                    return False
                rows = inputs.find_vault_changes(label, since, keys)
        if rows:
            self.changed[label] = rows
        return not rows or label in self.query.select_touched

    def find_groups(self) -> TouchedGroups | None:
        """Return the groups to compute again, or None if there are none. Not for a scope that `is_whole`."""
        groups = TouchedGroups(self.inputs, self.changed) if self.changed else None
        return groups if groups and groups.size else None

    def save_checkpoint(self) -> None:
        if self.lag:
            self.ledger.save_checkpoint(self.lag)


def fingerprint_definition(project: Project, query: Query) -> str:
    """Return a fingerprint of the query itself. Its comments and layout are no part of that."""
    key = project.models[query.name].key_columns if query.kind == "model" else ()
    sql = query.render(query.select, lambda slot: slot["rows"])
    return fingerprint([sql, query.columns, key, project.zone.key])


@contextmanager
def explain_errors(project: Project, query: Query, kind: type[QueryError] = QueryError) -> Iterator[None]:
    """Turn a failure of a query's SQL into a `QueryError`. The engines' messages quote no values."""
    try:
        yield
    except WarehouseError as error:
        if isinstance(error, BusyError) or is_operational(error):
            raise
        cause = str(error) if str(error).endswith(".") else f"{error}."  # "..." stands for a value
        raise kind(
            query,
            f"{describe_place(project, query)}: It failed in the warehouse. {cause} The "
            "vault is loaded, and the marts are as they were. Correct the SQL or the rows, and run again.",
            on_rows=True,
        ) from None
