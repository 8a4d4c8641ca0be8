"""Builds a declared release: checks its columns, finds the best generalisation, and reports the loss."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from entrepot.engines import Engine
from entrepot.errors import EntrepotError, ProjectError
from entrepot.privacy.anonymity.encoding import encode, label_joins
from entrepot.privacy.anonymity.groups import Population, entropy
from entrepot.privacy.anonymity.hierarchy import Hierarchy, build_hierarchy
from entrepot.privacy.anonymity.people import Relation, describe_relation
from entrepot.privacy.anonymity.risk import Risk, measure_risk
from entrepot.privacy.anonymity.rows import download_rows
from entrepot.privacy.anonymity.search import MAX_LATTICE_NODES, Solution, information_losses, search
from entrepot.project.releases import Release
from entrepot.sql import names, quote
from entrepot.workspace import Workspace

RELEASED = "released"


@dataclass(frozen=True)
class Step:
    """One level of one quasi-identifier's hierarchy."""

    column: str
    level: int
    label: str
    values: int  # distinct labels at this level
    loss: float  # in bits
    loss_share: float  # of the column's information
    chosen: bool


@dataclass(frozen=True, kw_only=True)
class Anonymized:
    """The report on a release: the chosen levels, the information lost, and the risk before and after."""

    release: str
    output: Path
    levels: dict[str, int]
    loss: float  # non-uniform entropy in bits, before suppression
    loss_share: float  # of the information in all the quasi-identifiers
    suppressed: int  # people who lost a row
    suppressed_share: float
    suppressed_rows: int
    suppression_loss: float  # further bits lost, as if those rows had every quasi-identifier hidden
    steps: tuple[Step, ...]
    before: Risk
    after: Risk


def anonymize(workspace: Workspace, engine: Engine, name: str, output: Path) -> Anonymized:
    """Generalise a release's rows, leave them in the local table `RELEASED`, and return the report."""
    project, local = workspace.project, engine.local
    release = project.releases[name]
    relation = describe_relation(project, release.relation)
    _require_safe_columns(name, release, relation)
    workspace.progress.step(f"Reading {relation}")
    rows = download_rows(
        engine,
        project,
        relation,
        release.columns,
        release.person,
        include_restricted=False,
        purposes=release.purpose,
    )
    definitions = {
        column: workspace.folder / setting if isinstance(setting, str) else setting
        for column, setting in release.quasi_identifiers.items()
    }
    hierarchies = [
        build_hierarchy(local, rows.table, column, f"ladder_{number}", definition)
        for number, (column, definition) in enumerate(definitions.items())
    ]
    if (nodes := math.prod(len(hierarchy.levels) for hierarchy in hierarchies)) > MAX_LATTICE_NODES:
        raise ProjectError(
            f"releases.{name}: its hierarchies combine in {nodes:,} ways, and the limit is "
            f"{MAX_LATTICE_NODES:,}. Remove some quasi-identifiers from the release, or some of their levels."
        )
    population = encode(local, rows, hierarchies, release.sensitive)
    solution = None
    if population.people >= release.k:
        solution = search(population, release, lambda *count: workspace.progress.step("Searching", *count))
    if not solution:
        raise EntrepotError(
            f"releases.{name} cannot be met. {_explain_failure(population, release)} Nothing was written."
        )
    _create_released_table(engine, rows.table, release, hierarchies, solution)

    exact = population.groups([0] * len(hierarchies))
    risk_arguments = (list(definitions), release.sensitive, rows.person, release.keep)
    steps = _describe_steps(population, hierarchies, solution)
    loss = sum(step.loss for step in steps if step.chosen)
    total_bits = sum(entropy(np.bincount(values, population.rows)) for values in population.values)
    suppressed_rows = population.rows * ~solution.kept[solution.groups.group_of_cell]
    return Anonymized(
        release=name,
        output=output,
        levels=dict(zip(definitions, solution.levels, strict=True)),
        loss=loss,
        loss_share=loss / total_bits if total_bits else 0.0,
        suppressed=solution.suppressed,
        suppressed_share=solution.suppressed / population.people,
        suppressed_rows=int(suppressed_rows.sum()),
        suppression_loss=sum(
            float(
                suppressed_rows
                @ np.log2(population.rows.sum() / np.bincount(labels, population.rows)[labels])
            )
            for labels in map(population.labels, range(len(hierarchies)), solution.levels)
        ),
        steps=steps,
        before=measure_risk(exact, np.ones(len(exact.sizes), dtype=np.bool_), *risk_arguments),
        after=measure_risk(solution.groups, solution.kept, *risk_arguments),
    )


def _require_safe_columns(name: str, release: Release, relation: Relation) -> None:
    """Raise if the release has an identifier, a key, or a personal column that nothing protects."""
    protected = release.sensitive if release.least_diversity or release.t else None
    for column in release.columns:
        if column in relation.identifiers or column in release.person:
            problem = "identifies a person, and no treatment makes it fit to release. Remove it"
        elif column in release.quasi_identifiers:
            continue
        elif column in (*relation.key, *relation.surrogates):
            problem = "is a key, which leads to a person. Remove it"
        elif column in relation.personal and column != protected:
            problem = (
                "is personal, and would be released untreated. Remove it, make it a quasi-identifier, or "
                "make it the sensitive column and set l or t"
            )
        else:
            continue
        raise ProjectError(f"releases.{name}: {column} {problem}.")


def _explain_failure(population: Population, release: Release) -> str:
    """Return why no generalisation meets the release's criteria, and what to change."""
    if population.people < release.k:
        return f"k is {release.k:,}, and {release.relation} has {population.people:,} people to release."
    if population.sensitive and population.sensitive.known < (release.least_diversity or 0):
        found = population.sensitive.known
        return (
            f"l is {release.least_diversity}, and {release.sensitive} has {found} different values. Lower l."
        )
    coarsest = population.groups([len(hierarchy) - 1 for hierarchy in population.hierarchies])
    if len(coarsest.sizes) == 1:
        diversity = f"{coarsest.entropy_diversity()[0]:.2f}"
        return f"Even among everybody, {release.sensitive} has an entropy l of {diversity}. Lower l."
    return (
        f"The last levels of the hierarchies still leave {len(coarsest.sizes):,} groups; the smallest has "
        f"{coarsest.sizes.min():,} people. End each hierarchy with *, raise max_suppressed, or ask for less."
    )


def _describe_steps(
    population: Population, hierarchies: Sequence[Hierarchy], solution: Solution
) -> tuple[Step, ...]:
    steps = []
    for column, (hierarchy, costs) in enumerate(
        zip(hierarchies, information_losses(population), strict=True)
    ):
        total_bits = entropy(np.bincount(population.values[column], population.rows))
        for level, (label, loss) in enumerate(zip(hierarchy.levels, costs.tolist(), strict=True)):
            values = int(population.hierarchies[column][level].max()) + 1
            chosen = level == solution.levels[column]
            steps.append(
                Step(
                    hierarchy.column,
                    level,
                    label,
                    values,
                    loss,
                    loss / total_bits if total_bits else 0.0,
                    chosen,
                )
            )
    return tuple(steps)


def _create_released_table(
    engine: Engine, rows: str, release: Release, hierarchies: Sequence[Hierarchy], solution: Solution
) -> None:
    """Create the table `RELEASED`: the rows that are not suppressed, labelled at the chosen levels."""
    labels = ", ".join(
        f"{hierarchy.table}.level_{level} AS {quote(hierarchy.column)}"
        for hierarchy, level in zip(hierarchies, solution.levels, strict=True)
    )
    other_columns = release.columns[len(hierarchies) :]
    same_cell = " AND ".join(f"c.{hierarchy.table} = {hierarchy.table}.id" for hierarchy in hierarchies)
    engine.local.register(
        "kept", pa.table({"cell": np.flatnonzero(solution.kept[solution.groups.group_of_cell])})
    )
    engine.local.execute(f"""
        CREATE OR REPLACE TEMP TABLE {RELEASED} AS
        SELECT {", ".join(filter(None, [labels, names(other_columns, "r")]))}
        FROM {rows} AS r {label_joins(hierarchies)}
        SEMI JOIN (SELECT * FROM cells JOIN kept USING (cell)) AS c ON {same_cell}""")
    engine.local.unregister("kept")
