"""Tests what missing values depend on, and how that biases the mean of the known ones. Nothing is imputed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from entrepot.project.columns import NUMBER_TYPES
from entrepot.quality.dataset import Dataset
from entrepot.quality.groupings import OTHERS, Grouping, group_rows
from entrepot.quality.report import ColumnProfile, Dependence, Group
from entrepot.quality.significance import cramers_v, holm_adjust, unevenness_p_value
from entrepot.sql import quote
from entrepot.words import count, number, percent

SIGNIFICANCE_LEVEL = 0.001
"""If values are missing purely at random, at most this share of profiles reports a dependence."""
_CLEAR_DIFFERENCE = 3  # standard errors
_MAX_GROUPS_SHOWN = 12
_FEW_CASES = 20  # missing values, or known ones


def explain_missing_values(dataset: Dataset, columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    """Return the column profiles, with what each one's missing values depend on and the findings in words.

    Each incomplete column is tested against every column that is always filled.
    """
    incomplete = [column.column for column in columns if 0 < column.missing < column.rows]
    scores = _standardised_sql(dataset, incomplete)
    groupings = {
        column.column: candidates
        for column in columns
        if incomplete
        and not column.missing
        and (candidates := list(group_rows(dataset, column, incomplete, scores)))
    }
    tests = [
        (name, *_most_significant(name, candidates))
        for name in incomplete
        for candidates in groupings.values()
    ]
    found: dict[str, list[tuple[Dependence, Grouping]]] = {name: [] for name in incomplete}
    for (name, _, grouping), p_value in zip(tests, holm_adjust([p for _, p, _ in tests]), strict=True):
        if p_value < SIGNIFICANCE_LEVEL:
            effect = cramers_v(grouping.rows, grouping.missing[name])
            found[name].append(
                (
                    Dependence(
                        grouping.column, grouping.by, p_value, effect, _groups_to_show(grouping, name)
                    ),
                    grouping,
                )
            )

    explained = []
    for column in columns:
        if column.column in found:
            ranked = sorted(found[column.column], key=lambda pair: -pair[0].effect)
            biases = (
                _mean_bias(grouping, column.column) for _, grouping in ranked if column.column in scores
            )
            column = replace(
                column,
                tested_against=tuple(groupings),
                missing_depends_on=tuple(dependence.column for dependence, _ in ranked),
                dependences=tuple(dependence for dependence, _ in ranked),
                mean_is_likely=next(filter(None, biases), None),
            )
        explained.append(
            replace(column, findings=tuple(_describe_findings(column))) if column.missing else column
        )
    return explained


def _standardised_sql(dataset: Dataset, incomplete: Sequence[str]) -> Mapping[str, str]:
    """Return SQL for each numeric column's values, in standard deviations.

    The values are scaled down first, or their squares might overflow.
    """
    scores = {}
    for name in incomplete:
        if dataset.source.columns[name].kind in NUMBER_TYPES and not dataset.is_code(name):
            largest = dataset.aggregate(f"max(abs({quote(name)}::DOUBLE))")[0] or 1
            scaled = f"{quote(name)}::DOUBLE / '{largest}'::DOUBLE"
            if deviation := dataset.aggregate(f"stddev_samp({scaled})")[0]:
                scores[name] = f"{scaled} / '{deviation}'::DOUBLE"
    return scores


def _most_significant(name: str, groupings: Sequence[Grouping]) -> tuple[float, Grouping]:
    """Return the smallest p-value, adjusted for the number of groupings, and the grouping that gave it."""
    tested = [
        (unevenness_p_value(grouping.rows, grouping.missing[name], ordered=grouping.ordered), grouping)
        for grouping in groupings
    ]
    p_value, grouping = min(
        tested, key=lambda pair: (pair[0], -cramers_v(pair[1].rows, pair[1].missing[name]))
    )
    return min(1.0, p_value * len(groupings)), grouping


def _groups_to_show(grouping: Grouping, name: str) -> tuple[Group, ...]:
    """Return the groups to report. Of many unordered groups, the least unusual are pooled."""
    groups = [
        Group(*group)
        for group in zip(
            grouping.labels, grouping.rows.tolist(), grouping.missing[name].tolist(), strict=True
        )
    ]
    if grouping.ordered:
        return tuple(groups)
    if len(groups) > _MAX_GROUPS_SHOWN:  # keep those furthest from the overall missing rate
        overall = grouping.missing[name].sum() / grouping.rows.sum()
        groups.sort(key=lambda group: (group.label == OTHERS, -abs(group.share - overall) * group.rows**0.5))
        groups, rest = groups[: _MAX_GROUPS_SHOWN - 1], groups[_MAX_GROUPS_SHOWN - 1 :]
        groups.append(Group(OTHERS, sum(group.rows for group in rest), sum(group.missing for group in rest)))
    return tuple(sorted(groups, key=lambda group: (group.label == OTHERS, -group.share)))


def _mean_bias(grouping: Grouping, name: str) -> Literal["too low", "too high"] | None:
    """Return the likely bias of the mean of the known values, or None if there is no clear one.

    The mean is too low if values are missing mostly in groups whose known values are high, and vice versa.
    """
    missing, means = grouping.missing[name], grouping.means[name]
    with_mean = np.flatnonzero(~np.isnan(means))
    known, unknown = (grouping.rows - missing)[with_mean], missing[with_mean]
    if grouping.ordered:  # a range with no known value counts with the nearest one that has some
        nearest = np.abs(np.arange(len(means))[:, None] - with_mean).argmin(axis=1)
        unknown = np.bincount(nearest, missing).astype(np.int64)
    if not unknown.any():
        return None
    shift = unknown / unknown.sum() - known / known.sum()
    difference, error = shift @ means[with_mean], np.sqrt((shift**2 / known).sum())
    if not error or abs(difference) <= _CLEAR_DIFFERENCE * error:
        return None
    return "too low" if difference > 0 else "too high"


def _describe_findings(column: ColumnProfile) -> Iterator[str]:
    """Yield the sentences that describe a column's missing values."""
    name, known = column.column, column.rows - column.missing
    share = percent(column.missing / column.rows)
    yield f"{name} is missing in {column.missing:,} of {count(column.rows, 'row')} ({share})."
    if column.missing_because:
        yield f"Declared cause: {column.missing_because.rstrip('.')}."
    if column.dependences:
        first, others = column.dependences[0], column.missing_depends_on[1:]
        most, least = (pick(first.groups, key=lambda group: group.share) for pick in (max, min))
        by = f" (by {first.by})" if first.by in ("weekday", "hour") else ""
        yield (
            f"The gaps are not random: they depend on {first.column}{by}. {percent(most.share)} are "
            f"missing for {most.label}, against {percent(least.share)} for {least.label}."
        )
        if others:
            yield f"They also go with {', '.join(others)}, which may have the same cause."
        if column.mean_is_likely:
            mean = "" if column.mean is None else f", {number(column.mean)},"
            side = "high" if column.mean_is_likely == "too low" else "low"
            yield (
                f"The mean of the known values{mean} is likely {column.mean_is_likely}: the gaps fall among "
                f"rows whose known values are {side}."
            )
        else:
            yield "The rows that have a value are no fair sample, so figures drawn from them may be biased."
    elif column.tested_against:
        few = (
            " With so few cases, only a strong one would show."
            if min(column.missing, known) < _FEW_CASES
            else ""
        )
        yield (
            f"No dependence was found on {', '.join(column.tested_against)}.{few} That does not prove that "
            "the gaps are random: they may depend on the missing values themselves."
        )
    elif known:
        yield "No column that is always filled groups the rows, so the gaps could not be tested."
    limits = (("at least", column.mean_at_least), ("at most", column.mean_at_most))
    if bounds := [f"{side} {number(bound)}" for side, bound in limits if bound is not None]:
        yield f"Whatever is missing, within the declared range, the true mean is {' and '.join(bounds)}."
