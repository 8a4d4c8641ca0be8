"""The search, against trying every node with the definitions written out."""

import math
import random
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import accumulate, product

import numpy as np
import pytest

from entrepot.privacy.anonymity.groups import Population, Sensitive
from entrepot.privacy.anonymity.search import information_losses, search
from entrepot.project.releases import Release

SECRETS = 4  # this number itself is a null


def distance(own, everybody, ordered):
    gaps = [
        Fraction(own[value], own.total()) - Fraction(everybody[value], everybody.total())
        for value in range(max(everybody) + 1)
    ]
    if ordered:
        return sum(map(abs, accumulate(gaps))) / max(len(gaps) - 1, 1)
    return sum(map(abs, gaps)) / 2


def evaluate(rows, node, release, ordered):
    """The loss of a node, and how many people it suppresses. A level halves a value."""
    everybody = Counter(secret for _, secret in {(person, secret) for person, _, secret in rows})
    groups, loss = defaultdict(set), 0
    for person, values, secret in rows:
        groups[tuple(value >> level for value, level in zip(values, node, strict=True))].add((person, secret))
    for column, level in enumerate(node):
        exact = Counter(values[column] for _, values, _ in rows)
        coarse = Counter(values[column] >> level for _, values, _ in rows)
        loss -= sum(count * math.log2(count / coarse[value >> level]) for value, count in exact.items())
    suppressed = set()
    for members in groups.values():
        people, own = {person for person, _ in members}, Counter(secret for _, secret in members)
        known = [count for secret, count in own.items() if secret < SECRETS]
        variety = len(known)
        if known and release.diversity == "entropy":
            variety = math.exp(-sum(n / sum(known) * math.log(n / sum(known)) for n in known)) + 1e-9
        if (
            len(people) < release.k
            or variety < (release.least_diversity or 0)
            or (release.t and distance(own, everybody, ordered) > Fraction(str(release.t)))
        ):
            suppressed |= people
    return round(loss, 6), len(suppressed)


def case(seed):
    chance = random.Random(seed)
    heights = [chance.randint(1, 3) for _ in range(chance.randint(2, 3))]
    repeats, ordered, rows = seed % 3 == 0, seed % 2 == 0, []
    for row in range(chance.randint(20, 70)):
        values = [min(chance.randrange(2**height), chance.randrange(2**height)) for height in heights]
        secret = values[0] % SECRETS if chance.random() < 0.4 else chance.randrange(SECRETS + 1)
        rows.append((row // 2 if repeats else row, values, secret))
    criteria = chance.choice(
        [{}, {"l": 2}, {"l": 3}, {"l": 2, "diversity": "entropy"}, {"l": 3, "diversity": "entropy"}]
    )
    criteria |= chance.choice([{}, {"t": 0.1}, {"t": 0.2}, {"t": 0.3}])
    release = Release.model_validate(
        {"from": "latest.x", "quasi_identifiers": {"a": "a.csv"}, "sensitive": "s", **criteria}
        | {"k": chance.randint(2, 5), "max_suppressed": chance.choice(["0%", "10%", "25%", "40%"])}
    )
    people, values, secrets = (np.array(column) for column in zip(*rows, strict=True))
    tops = [height - (seed % 5 == 0) for height in heights]  # some hierarchies stop short of *
    hierarchies = [[np.arange(8) >> level for level in range(top + 1)] for top in tops]
    sensitive = Sensitive(secrets, SECRETS, ordered)
    population = Population(
        list(values.T), hierarchies, np.ones_like(people), people if repeats else None, sensitive
    )
    return rows, release, population, tops


def test_the_search_finds_what_trying_every_node_finds():
    unreachable = not_monotone = 0
    for seed in range(400):
        rows, release, population, tops = case(seed)
        limit = math.floor(round(release.max_suppressed * len({row[0] for row in rows}), 6))
        nodes = {
            node: evaluate(rows, node, release, population.sensitive.ordered)
            for node in product(*(range(top + 1) for top in tops))
        }
        passing = {node: found for node, found in nodes.items() if found[1] <= limit}
        solution = search(population, release)
        if not passing:
            unreachable += 1
            assert solution is None, seed
            continue
        loss = sum(
            cost[level] for cost, level in zip(information_losses(population), solution.levels, strict=True)
        )
        assert (round(loss, 6), solution.suppressed) == nodes[solution.levels] == min(passing.values()), seed
        not_monotone += any(
            min(np.subtract(node, solution.levels)) >= 0 for node in nodes.keys() - passing.keys()
        )
    assert unreachable > 5
    assert not_monotone > 5  # the best node lies below one that fails


@pytest.mark.parametrize("ordered", [True, False])
def test_distances_are_those_of_the_definition_with_many_values(ordered):
    chance = np.random.default_rng(1)
    group = chance.integers(0, 12, 300)
    secret = np.unique(chance.integers(0, 40, 300) + 3 * group, return_inverse=True)[1]
    sensitive = Sensitive(secret, secret.max() + 1, ordered)
    population = Population([group], [[np.arange(12)]], np.ones_like(group), None, sensitive)
    everybody = Counter(secret.tolist())
    expected = [float(distance(Counter(secret[group == n].tolist()), everybody, ordered)) for n in range(12)]
    assert population.groups([0]).distances() == pytest.approx(expected)


def test_the_salaries_of_the_paper_on_t_closeness_have_its_distances():
    salary = np.array([3, 4, 5, 6, 11, 8, 7, 9, 10]) - 3
    population = Population(
        [np.arange(9) // 3], [[np.arange(3)]], np.ones(9, int), None, Sensitive(salary, 9, True)
    )
    assert population.groups([0]).distances()[:2] == pytest.approx([0.375, 0.167], abs=0.001)


def test_groups_stay_apart_when_their_combinations_exceed_64_bits():
    values = [np.array([0, 1, 1]), *[np.array([65535, 65535, 65535])] * 5]
    population = Population(values, [[np.arange(65536)]] * 6, np.ones(3, int))
    assert population.groups([0] * 6).sizes.tolist() == [1, 2]
