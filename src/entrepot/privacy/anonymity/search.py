"""Finds the generalisation that meets a release's criteria with the least loss of information.

A node of the lattice gives each quasi-identifier a level. Its loss is a sum over the columns, which is known
without forming any group. So nodes are tried in order of loss, and the first that passes is the best. A node
that fails rules out the more detailed nodes below it only if more detail cannot fix that failure.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from entrepot.privacy.anonymity.groups import Flags, Floats, Groups, Population, entropy
from entrepot.project.releases import Release

MAX_LATTICE_NODES = 1_000_000
_ROUNDING = 1e-9  # tolerance for sums of floats, so that a group exactly at its limit passes

Node = tuple[int, ...]


@dataclass(frozen=True)
class Solution:
    """A node that meets the criteria, with its groups and which of them are kept."""

    levels: Node
    groups: Groups
    kept: Flags  # by group
    suppressed: int  # people who lose a row


def information_losses(population: Population) -> list[Floats]:
    """Return the information loss by column and level, as non-uniform entropy.

    That is the number of bits needed to recover each row's value from its label.
    """
    found = []
    for column, hierarchy in enumerate(population.hierarchies):
        remaining = [
            entropy(np.bincount(population.labels(column, n), population.rows)) for n in range(len(hierarchy))
        ]
        found.append(np.maximum(remaining[0] - np.array(remaining), 0))
    return found


def search(
    population: Population,
    release: Release,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Solution | None:
    """Return the solution with the least loss, or None. Ties go to the one that suppresses fewest people."""
    lattice = _Lattice(population, release)
    loss = reduce(np.add.outer, lattice.losses).ravel()
    best, ceiling = None, np.inf
    for done, index in enumerate(np.argsort(loss, kind="stable").tolist()):
        if loss[index] > ceiling:
            break
        if lattice.pruned.flat[index]:
            continue
        on_progress(done, loss.size)
        found = lattice.evaluate(tuple(map(int, np.unravel_index(index, lattice.pruned.shape))))
        if found and (best is None or found.suppressed < best.suppressed):
            best, ceiling = found, min(ceiling, loss[index] * (1 + 1e-12))
        if best and not best.suppressed:
            break
    return best


class _Lattice:
    """All combinations of levels, with what the search has learnt about each."""

    def __init__(self, population: Population, release: Release) -> None:
        self.population, self.release = population, release
        self.max_suppressed_people = min(
            int(release.max_suppressed * population.people + _ROUNDING), population.people - 1
        )
        self.losses = information_losses(population)
        shape = [len(hierarchy) for hierarchy in population.hierarchies]
        self.pruned = np.zeros(shape, dtype=np.bool_)  # it fails, as does every node below it
        self.unprunable = np.zeros(shape, dtype=np.bool_)  # it meets the monotone criteria
        # A group that fails entropy or t can spoil one that passes when they merge, so a coarser node may
        # suppress more people than a finer one. If nobody may be suppressed, that cannot happen.
        self.monotone = self.max_suppressed_people == 0 and population.person is None

    def evaluate(self, node: Node) -> Solution | None:
        """Return the node's solution, or None if it would suppress too many people."""
        groups = self.population.groups(node)
        if self._can_prune(node, groups):
            self._prune_upwards(node)
            return None
        kept = self._passing_groups(groups, all_criteria=True)
        suppressed = self.population.people_in(~kept[groups.group_of_cell])
        return Solution(node, groups, kept, suppressed) if suppressed <= self.max_suppressed_people else None

    def _passing_groups(self, groups: Groups, *, all_criteria: bool) -> Flags:
        """Flag the groups that meet the criteria.

        Without `all_criteria`, only the monotone ones count: those that a group still meets after it has
        grown.
        """
        release = self.release
        passing = groups.sizes >= release.k
        if release.least_diversity:
            by_entropy = all_criteria and release.diversity == "entropy"
            diversity = groups.entropy_diversity() if by_entropy else groups.distinct_diversity()
            passing &= diversity >= release.least_diversity - _ROUNDING
        if release.t and all_criteria:
            passing &= groups.distances() <= release.t + _ROUNDING
        return passing

    def _can_prune(self, node: Node, groups: Groups | None = None) -> bool:
        """True if the node fails in a way that every node below it must too. Records the answer."""
        if not (self.pruned[node] or self.unprunable[node]):
            groups = groups or self.population.groups(node)
            failing = ~self._passing_groups(groups, all_criteria=self.monotone)
            if self.population.people_in(failing[groups.group_of_cell]) > self.max_suppressed_people:
                self.pruned[tuple(slice(level + 1) for level in node)] = True
            else:
                self.unprunable[tuple(slice(level, None) for level in node)] = True
        return bool(self.pruned[node])

    def _prune_upwards(self, node: Node) -> None:
        """Raise the levels of a pruned node, cheapest first, for as long as it can still be pruned.

        The higher the pruned node, the more nodes below it need not be tried.
        """
        levels = list(node)
        raisable = {column for column, loss in enumerate(self.losses) if levels[column] + 1 < len(loss)}
        while raisable:
            column = min(raisable, key=lambda c: self.losses[c][levels[c] + 1] - self.losses[c][levels[c]])
            levels[column] += 1
            if not self._can_prune(tuple(levels)):
                levels[column] -= 1
                raisable.remove(column)
            elif levels[column] + 1 == len(self.losses[column]):
                raisable.remove(column)
