"""Groups people who have equal quasi-identifiers, and measures each group's size and diversity."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Sensitive:
    """The sensitive column, encoded as integers."""

    value: Integers  # of each cell, as its rank from 0
    known: int  # the number of distinct values; also the code for a null
    ordered: bool  # close values count as similar, as with numbers and dates


@dataclass(frozen=True)
class Population:
    """A relation encoded as integer arrays, with one element per cell.

    A cell is a set of equal rows. If people can have several rows, a cell holds the rows of only one person.
    """

    values: Sequence[Integers]  # by quasi-identifier: each cell's value, numbered from 0
    hierarchies: Sequence[Sequence[Integers]]  # by quasi-identifier and level: the label of each value
    rows: Integers  # the number of rows in each cell
    person: Integers | None = None  # of each cell, numbered from 0; None when each row is a different person
    sensitive: Sensitive | None = None

    @cached_property
    def people(self) -> int:
        return self.people_in(np.ones(len(self.rows), dtype=np.bool_))

    def people_in(self, cells: Flags) -> int:
        """Return the number of people who have any of the flagged cells."""
        if self.person is None:
            return int(self.rows[cells].sum())
        return int(np.count_nonzero(np.bincount(self.person[cells])))

    def people_per_category(self, category: Integers) -> Integers:
        """Return the number of people in each category, given the category of each cell."""
        if self.person is None:
            return np.bincount(category, self.rows).astype(np.int64)
        pairs = np.sort(category * self.people + self.person)
        return np.bincount(pairs[_run_starts(pairs)] // self.people)

    def labels(self, column: int, level: int) -> Integers:
        """Return each cell's label for one quasi-identifier at one level."""
        return self.hierarchies[column][level][self.values[column]]

    def groups(self, levels: Sequence[int]) -> "Groups":
        """Group the cells by their labels, with each quasi-identifier at the given level."""
        key, span = np.zeros(len(self.rows), dtype=np.int64), 1
        for column, level in enumerate(levels):
            width = int(self.hierarchies[column][level].max()) + 1
            if span * width >= 2**62:  # the combined key would overflow
                key, span = _dense_rank(key, span), len(key)
            if width > 1:
                key, span = key * width + self.labels(column, level), span * width
        return Groups(self, _dense_rank(key, span))

    @cached_property
    def sensitive_distribution(self) -> Floats:
        """The distribution of the sensitive column over all people."""
        assert self.sensitive
        people = self.people_per_category(self.sensitive.value)
        return people / float(people.sum())


@dataclass(frozen=True)
class Groups:
    """A population's groups (equivalence classes). Each measure is an array with one element per group."""

    population: Population
    group_of_cell: Integers

    @cached_property
    def sizes(self) -> Integers:
        return self.population.people_per_category(self.group_of_cell)

    @cached_property
    def _pairs(self) -> tuple[Integers, Integers, Integers]:
        """The (group, sensitive value) pairs that occur, sorted, as arrays of groups, values and people."""
        assert self.population.sensitive
        width = self.population.sensitive.known + 1
        key = self.group_of_cell * width + self.population.sensitive.value
        pair = _dense_rank(key, len(self.sizes) * width)
        people = self.population.people_per_category(pair)
        keys = np.empty(len(people), dtype=np.int64)
        keys[pair] = key
        return keys // width, keys % width, people

    def _sum_by_group(self, per_pair: Floats | Integers | Flags) -> Floats:
        return np.bincount(self._pairs[0], per_pair).astype(np.float64)

    @cached_property
    def _non_null_people(self) -> Integers:
        """The people in each pair, or 0 where the value is null: a missing value adds no diversity."""
        assert self.population.sensitive
        _, value, people = self._pairs
        return np.where(value < self.population.sensitive.known, people, 0)

    def distinct_diversity(self) -> Floats:
        """Return each group's distinct l-diversity: its number of different sensitive values."""
        return self._sum_by_group(self._non_null_people > 0)

    def entropy_diversity(self) -> Floats:
        """Return each group's entropy l-diversity.

        That is the number of equally frequent values among which a guess would be as hard.
        """
        total = self._sum_by_group(self._non_null_people)
        share = np.where(
            self._non_null_people > 0, self._non_null_people / np.maximum(total, 1)[self._pairs[0]], 1
        )
        return np.where(total > 0, np.exp(-self._sum_by_group(share * np.log(share))), 0)

    def distances(self) -> Floats:
        """Return each group's distance for t-closeness, from 0 to 1.

        It is the earth mover's distance between the group's sensitive values and their overall distribution.
        """
        assert self.population.sensitive
        group, value, people = self._pairs
        total, overall = self._sum_by_group(people), self.population.sensitive_distribution
        if not self.population.sensitive.ordered:
            return self._sum_by_group(np.maximum(people / total[group] - overall[value], 0))
        # The area between two cumulative distributions. A group's is flat from each of its values to its
        # next, so running sums of the overall one give that stretch without visiting every value.
        curve = np.cumsum(overall)
        area = np.concatenate([[0], np.cumsum(curve)])
        height = (np.cumsum(people) - (np.cumsum(total) - total)[group]) / total[group]
        first = _run_starts(group)
        end = np.where(np.roll(first, -1), len(curve), np.roll(value, -1))
        crossing = np.clip(np.searchsorted(curve, height), value, end)
        above = height * (crossing - value) - (area[crossing] - area[value])
        below = area[end] - area[crossing] - height * (end - crossing)
        return self._sum_by_group(above + below + np.where(first, area[value], 0)) / max(len(curve) - 1, 1)


def entropy(counts: Floats | Integers) -> float:
    """Return the total bits needed to encode every row's category, given the number of rows in each."""
    counts = counts[counts > 0]
    return float((counts * np.log2(counts.sum() / counts)).sum())


def _run_starts(ordered: Integers) -> Flags:
    """Flag the first element of each run of equal values."""
    return np.concatenate([[True], ordered[1:] != ordered[:-1]])


def _dense_rank(key: Integers, span: int) -> Integers:
    """Return each key's rank among the keys that occur. All keys must be below `span`."""
    if span > 8 * len(key):
        return np.unique(key, return_inverse=True)[1]
    seen = np.zeros(span, dtype=np.int64)
    seen[key] = 1
    return np.cumsum(seen)[key] - 1
