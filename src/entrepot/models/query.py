"""A compiled model or test. It is plain data, so that the ledger can keep it and a run needs no parser."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from entrepot.errors import ProjectError
from entrepot.project import FILE_NAME, Project
from entrepot.project.models import QuerySettings

Kind = Literal["model", "test"]
MARK = "\0"  # in a template, it surrounds the number of a slot


class GroupTerm(TypedDict):
    """An expression that gives a row's value of one of the `groups` columns."""

    column: str
    sql: str
    # If the value is a period, such as a month: the column of times that it is made from, and its length.
    time: NotRequired[str]
    time_type: NotRequired[str]
    days: NotRequired[int]


class Slot(TypedDict, total=False):
    """A gap in a template, which is filled when the query runs. It has one of the first three keys."""

    rows: str  # the label of an input: all of its rows
    changes: str  # the label of an input: its old and new rows
    in_groups: list[GroupTerm]  # a condition that is true for a row of a touched group
    needs: dict[
        str, str
    ]  # with `rows`: only rows whose column (the key) has a touched value of a group column


@dataclass
class Query:
    """SQL is kept as templates in the warehouse's dialect, whose gaps are numbers in `slots`."""

    kind: Kind
    name: str
    error: str | None = None  # why it cannot be run; then only `reads` may be filled in
    reads: dict[str, list[str]] = field(default_factory=dict)  # by label: the columns that it uses
    columns: dict[str, str] = field(default_factory=dict)  # names and types
    select: str = ""
    slots: list[Slot] = field(default_factory=list)

    groups: list[str] = field(default_factory=list)  # the columns by which it is updated, group by group
    select_groups: str = ""  # selects the rows of the touched groups
    select_touched: dict[str, str] = field(default_factory=dict)  # by input: the groups its changes touch
    obstacles: dict[str, str] = field(default_factory=dict)  # by each other input: why a change rebuilds it

    # Column lineage, as pairs of an input's label and its column.
    values: dict[str, list[list[str]]] = field(default_factory=dict)  # by column: what it is computed from
    copies: list[str] = field(default_factory=list)  # the columns that show one input column unchanged
    through: list[list[str]] = field(default_factory=list)  # what only joins, filters or orders the rows

    @property
    def label(self) -> str:
        return f"mart.{self.name}" if self.kind == "model" else f"test.{self.name}"

    def describe_way(self) -> str:
        """Say how a load reaches the model, and why."""
        by_reason: dict[str, list[str]] = {}
        for label, reason in self.obstacles.items():
            by_reason.setdefault(reason, []).append(label)
        rebuilt = [f"when {' or '.join(labels)} changes, as {why}" for why, labels in by_reason.items()]
        if not self.select_touched:
            return f"{self.label} is rebuilt {'; and '.join(rebuilt) or 'only when it is edited'}."
        updated = f"{self.label} is incremental, in groups by {', '.join(self.groups)}."
        return f"{updated} It is rebuilt {'; and '.join(rebuilt)}." if rebuilt else updated

    def render(self, template: str, fill: Callable[[Slot], str]) -> str:
        """Return a template as SQL."""
        return re.sub(rf"{MARK}(\d+){MARK}", lambda gap: fill(self.slots[int(gap[1])]), template)


class QueryError(ProjectError):
    """A model or a test is wrong, or fails on the rows."""

    def __init__(self, query: Query, message: str, *, on_rows: bool = False) -> None:
        super().__init__(message)
        self.query = query
        self.exit_code = 1 if on_rows else 2


class GroupsError(QueryError):
    """A query failed while it went group by group. That tries rows that a rebuild may never meet."""


class Mistake(Exception):
    """A mistake in a query's SQL, before it is known which query that is."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


def get_settings(project: Project, query: Query) -> QuerySettings:
    return project.models[query.name] if query.kind == "model" else project.tests[query.name]


def describe_place(project: Project, query: Query, line: int | None = None) -> str:
    """Return where a message about a query starts, such as "sql/running.sql, line 3: models.running"."""
    setting = f"{query.kind}s.{query.name}"
    if file := get_settings(project, query).file:
        return f"{file}{f', line {line}' if line else ''}: {setting}"
    return f"{FILE_NAME}: {setting}{f', line {line} of its sql' if line else ''}"
