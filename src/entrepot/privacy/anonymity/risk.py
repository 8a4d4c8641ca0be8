"""Measures three separate risks in a table: singling out a person, linking records, and inference."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from duckdb import DuckDBPyConnection

from entrepot.engines import Engine
from entrepot.engines.embedded import open_embedded
from entrepot.errors import UsageError
from entrepot.privacy.anonymity.encoding import encode
from entrepot.privacy.anonymity.groups import Flags, Floats, Groups
from entrepot.privacy.anonymity.hierarchy import build_hierarchy
from entrepot.privacy.anonymity.people import describe_relation
from entrepot.privacy.anonymity.rows import (
    Rows,
    copy_file_rows,
    download_rows,
    read_file,
    relation_columns,
    require_columns,
)
from entrepot.project import Project
from entrepot.project.star import DIMENSION_COLUMNS

CAUTION = (
    "These figures do not make data anonymous. That also depends on what its recipients know, on other "
    "releases about the same people, and on whether every column that others may know is a quasi-identifier."
)


_BOOKKEEPING = ("inscribed_from", "inscribed_to", *DIMENSION_COLUMNS)


@dataclass(frozen=True)
class ColumnRoles:
    """The columns to measure a risk by, each in its role."""

    quasi_identifiers: Sequence[str] = ()
    sensitive: str | None = None
    person: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.quasi_identifiers, *filter(None, [self.sensitive])]

    def resolve(self, known: Sequence[str], keys: Container[str], owner: object) -> "ColumnRoles":
        """Check the columns against the `known` ones, and return the question with its defaults filled in.

        If no quasi-identifier is named, every column that has no other role is one.
        """
        require_columns([*self.columns, *self.person], known, owner)
        if self.sensitive in self.quasi_identifiers:
            raise UsageError(f"{self.sensitive} cannot be both sensitive and a quasi-identifier. Choose one.")
        others = [c for c in known if c not in keys and c not in (*self.person, self.sensitive)]
        if not (chosen := list(dict.fromkeys(self.quasi_identifiers)) or others):
            raise UsageError(f"{owner} has no column left to be a quasi-identifier. Name one.")
        return replace(self, quasi_identifiers=chosen)


@dataclass(frozen=True, kw_only=True)
class Risk:
    """The re-identification risk of a table. A group is the people who have the same quasi-identifiers."""

    quasi_identifiers: tuple[str, ...]
    person: str | None  # what identifies a person; None when each row counts as one person
    rows: int
    people: int
    groups: int
    k: int  # the people in the smallest group
    alone: int  # people with a group to themselves
    alone_share: float
    highest_risk: float  # of picking the right person in their group: 1 / k
    average_risk: float  # the same, averaged over people, each in their smallest group
    sensitive: str | None = None
    l_diversity: int | None = None  # the fewest different sensitive values in a group
    entropy_l_diversity: float | None = None
    t_closeness: float | None = None  # the greatest distance of a group from the overall distribution
    t_distance: str | None = None  # "ordered" where close values count as similar, else "equal"
    disclosed: int | None = None  # people in a group with a single sensitive value
    unprotected: tuple[str, ...] = ()  # the other columns

    @property
    def answers(self) -> dict[str, str]:
        """Each of the three risks, in words."""
        return {
            "singling_out": self._describe_singling_out(),
            "linking": self._describe_linking(),
            "inference": self._describe_inference(),
        }

    def _describe_singling_out(self) -> str:
        if self.alone:
            return (
                f"Possible. {self.alone:,} of {self.people:,} people ({self.alone_share:.1%}) are alone in "
                "their group, so k = 1."
            )
        group = f"the smallest of {self.groups:,} groups" if self.groups > 1 else "the only group"
        return f"Not by the quasi-identifiers: {group} has k = {self.k:,} people."

    def _describe_linking(self) -> str:
        answer = (
            f"Whoever knows a person's quasi-identifiers picks them from their group with a chance "
            f"of at most {self.highest_risk:.1%}, and of {self.average_risk:.1%} on average."
        )
        if others := [*filter(None, [self.sensitive]), *self.unprotected]:
            answer += f" Knowing more ({', '.join(others)}) can make that a certainty."
        return answer

    def _describe_inference(self) -> str:
        if not self.sensitive:
            return (
                "Not measured, as no sensitive column is named. Whatever a whole group shares is disclosed."
            )
        measures = (
            f"l = {self.l_diversity} ({self.entropy_l_diversity:.2f} by entropy), t = {self.t_closeness:.3f}"
            f" by {self.t_distance} distance"
        )
        if self.disclosed:
            return (
                f"Possible. {self.disclosed:,} of {self.people:,} people are in a group with a single value "
                f"of {self.sensitive}, which is thus disclosed: {measures}."
            )
        return f"No group has a single value of {self.sensitive}, but a group can shift the odds: {measures}."


def measure_risk(
    groups: Groups,
    kept: Flags,
    quasi_identifiers: Sequence[str],
    sensitive: str | None,
    person: str | None,
    unprotected: Sequence[str],
) -> Risk:
    """Return the risk of the groups that are flagged in `kept`."""
    population, sizes = groups.population, groups.sizes
    cells = kept[groups.group_of_cell]
    people, chance = population.people_in(cells), np.where(cells, 1 / sizes[groups.group_of_cell], 0)
    if population.person is None:
        chances: Floats = chance * population.rows
    else:
        chances = np.zeros(population.people)
        np.maximum.at(chances, population.person, chance)
    inference: dict[str, Any] = {}
    if population.sensitive:
        distinct = groups.distinct_diversity()
        inference = {
            "l_diversity": int(distinct[kept].min()),
            "entropy_l_diversity": float(groups.entropy_diversity()[kept].min()),
            "t_closeness": float(groups.distances()[kept].max()),
            "t_distance": "ordered" if population.sensitive.ordered else "equal",
            "disclosed": population.people_in((kept & (distinct == 1))[groups.group_of_cell]),
        }
    alone = population.people_in((kept & (sizes == 1))[groups.group_of_cell])
    return Risk(
        quasi_identifiers=tuple(quasi_identifiers),
        person=person,
        rows=int(population.rows[cells].sum()),
        people=people,
        groups=int(kept.sum()),
        k=int(sizes[kept].min()),
        alone=alone,
        alone_share=alone / people,
        highest_risk=float(chance.max()),
        average_risk=float(chances.sum() / people),
        sensitive=sensitive,
        unprotected=tuple(unprotected),
        **inference,
    )


def measure_relation_risk(engine: Engine, project: Project, name: str, question: ColumnRoles) -> Risk:
    """Measure the risk of a relation in the warehouse, restricted people included."""
    relation = describe_relation(project, name)
    columns = relation_columns(engine, relation)
    keys = {*relation.key, *relation.identifiers, *relation.surrogates}
    resolved = question.resolve(columns, keys | set(_BOOKKEEPING), relation)
    rows = download_rows(
        engine, project, relation, resolved.columns, resolved.person, include_restricted=True
    )
    return _assess(engine.local, rows, resolved, columns)


def measure_file_risk(project: Project, path: Path, question: ColumnRoles) -> Risk:
    """Measure the risk of a file."""
    with TemporaryDirectory(prefix="entrepot-") as scratch, open_embedded(project, Path(scratch)) as local:
        raw = read_file(local, path, Path(scratch))
        resolved = question.resolve(list(raw.header), set(), path.name)
        rows = copy_file_rows(local, raw, resolved.columns, resolved.person, resolved.sensitive)
        return _assess(local, rows, resolved, list(raw.header))


def _assess(local: DuckDBPyConnection, rows: Rows, question: ColumnRoles, columns: Sequence[str]) -> Risk:
    """Measure the risk of local rows at their exact values, with nothing generalised or suppressed."""
    quasi_identifiers, sensitive = question.quasi_identifiers, question.sensitive
    unprotected = [column for column in columns if column not in question.columns]
    hierarchies = [
        build_hierarchy(local, rows.table, c, f"ladder_{n}", None) for n, c in enumerate(quasi_identifiers)
    ]
    population = encode(local, rows, hierarchies, sensitive)
    if not population.people:
        raise UsageError("There are no rows, so there is no risk to measure.")
    groups = population.groups([0] * len(hierarchies))
    all_groups = np.ones(len(groups.sizes), dtype=np.bool_)
    return measure_risk(groups, all_groups, quasi_identifiers, sensitive, rows.person, unprotected)
