"""Why values may be missing, and what that does to the mean of those that are there. Nothing is imputed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from entrepot.project.columns import NUMBERS
from entrepot.quality.groupings import OTHERS, Grouping, groupings
from entrepot.quality.report import ColumnProfile, Dependence, Group
from entrepot.quality.sheet import Sheet
from entrepot.quality.significance import cramers_v, holm, unevenness
from entrepot.sql import quote
from entrepot.words import count, number, percent

FALSE_ALARMS = 0.001
"""Of profiles whose gaps all fall at random, at most this share names a dependence."""
_CLEAR = 3  # standard errors
_MOST_SHOWN = 12
_FEW = 20  # gaps, or known values


def explain_gaps(sheet: Sheet, columns: Sequence[ColumnProfile]) -> list[ColumnProfile]:
    gappy = [column.column for column in columns if 0 < column.missing < column.rows]
    scores = _scores(sheet, gappy)
    ways = {
        column.column: tried
        for column in columns
        if gappy and not column.missing and (tried := list(groupings(sheet, column, gappy, scores)))
    }
    tests = [(name, *_most_telling(name, tried)) for name in gappy for tried in ways.values()]
    found: dict[str, list[tuple[Dependence, Grouping]]] = {name: [] for name in gappy}
    for (name, _, way), p_value in zip(tests, holm([p for _, p, _ in tests]), strict=True):
        if p_value < FALSE_ALARMS:
            effect = cramers_v(way.rows, way.missing[name])
            found[name].append((Dependence(way.column, way.by, p_value, effect, _shown(way, name)), way))

    explained = []
    for column in columns:
        if column.column in found:
            ranked = sorted(found[column.column], key=lambda pair: -pair[0].effect)
            leanings = (_leaning(way, column.column) for _, way in ranked if column.column in scores)
            column = replace(
                column,
                tested_against=tuple(ways),
                missing_depends_on=tuple(dependence.column for dependence, _ in ranked),
                dependences=tuple(dependence for dependence, _ in ranked),
                mean_is_likely=next(filter(None, leanings), None),
            )
        explained.append(replace(column, findings=tuple(_findings(column))) if column.missing else column)
    return explained


def _scores(sheet: Sheet, gappy: Sequence[str]) -> Mapping[str, str]:
    """Each numeric column in standard deviations. It is scaled down first, or its squares may overflow."""
    scores = {}
    for name in gappy:
        if sheet.source.columns[name].kind in NUMBERS and not sheet.is_code(name):
            scaled = (
                f"{quote(name)}::DOUBLE / '{sheet.one(f'max(abs({quote(name)}::DOUBLE))')[0] or 1}'::DOUBLE"
            )
            if deviation := sheet.one(f"stddev_samp({scaled})")[0]:
                scores[name] = f"{scaled} / '{deviation}'::DOUBLE"
    return scores


def _most_telling(name: str, ways: Sequence[Grouping]) -> tuple[float, Grouping]:
    tested = [(unevenness(way.rows, way.missing[name], ordered=way.ordered), way) for way in ways]
    p_value, way = min(tested, key=lambda pair: (pair[0], -cramers_v(pair[1].rows, pair[1].missing[name])))
    return min(1.0, p_value * len(ways)), way


def _shown(way: Grouping, name: str) -> tuple[Group, ...]:
    groups = [
        Group(*group) for group in zip(way.labels, way.rows.tolist(), way.missing[name].tolist(), strict=True)
    ]
    if way.ordered:
        return tuple(groups)
    if len(groups) > _MOST_SHOWN:  # those furthest from their share of the gaps
        overall = way.missing[name].sum() / way.rows.sum()
        groups.sort(key=lambda group: (group.label == OTHERS, -abs(group.share - overall) * group.rows**0.5))
        groups, rest = groups[: _MOST_SHOWN - 1], groups[_MOST_SHOWN - 1 :]
        groups.append(Group(OTHERS, sum(group.rows for group in rest), sum(group.missing for group in rest)))
    return tuple(sorted(groups, key=lambda group: (group.label == OTHERS, -group.share)))


def _leaning(way: Grouping, name: str) -> Literal["too low", "too high"] | None:
    """Whether the gaps fall in groups whose known values are clearly high, or clearly low."""
    missing, means = way.missing[name], way.means[name]
    witnessed = np.flatnonzero(~np.isnan(means))
    known, gaps = (way.rows - missing)[witnessed], missing[witnessed]
    if way.ordered:  # a range with no known value is most like its neighbour
        nearest = np.abs(np.arange(len(means))[:, None] - witnessed).argmin(axis=1)
        gaps = np.bincount(nearest, missing).astype(np.int64)
    if not gaps.any():
        return None
    shift = gaps / gaps.sum() - known / known.sum()
    difference, error = shift @ means[witnessed], np.sqrt((shift**2 / known).sum())
    if not error or abs(difference) <= _CLEAR * error:
        return None
    return "too low" if difference > 0 else "too high"


def _findings(column: ColumnProfile) -> Iterator[str]:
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
        few = " With so few cases, only a strong one would show." if min(column.missing, known) < _FEW else ""
        yield (
            f"No dependence was found on {', '.join(column.tested_against)}.{few} That does not prove that "
            "the gaps are random: they may depend on the missing values themselves."
        )
    elif known:
        yield "No column that is always filled groups the rows, so the gaps could not be tested."
    limits = (("at least", column.mean_at_least), ("at most", column.mean_at_most))
    if bounds := [f"{side} {number(bound)}" for side, bound in limits if bound is not None]:
        yield f"Whatever is missing, within the declared range, the true mean is {' and '.join(bounds)}."
