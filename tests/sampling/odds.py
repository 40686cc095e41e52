"""Comparing draws with their exact distributions."""

import itertools
import math
from collections import Counter

from scipy.stats import chisquare

# The seeds are fixed, so a pass is not luck; this only says how strong the evidence must be.
SIGNIFICANCE = 1e-4


def assert_follows(outcomes, odds):
    seen = Counter(outcomes)
    assert set(seen) <= {outcome for outcome, chance in odds.items() if chance > 0}
    possible = [outcome for outcome, chance in odds.items() if chance > 0]
    scale = len(outcomes) / sum(odds.values())
    test = chisquare([seen[each] for each in possible], [odds[each] * scale for each in possible])
    assert test.pvalue > SIGNIFICANCE


def successive_draws(weights, fanout):
    """The exact chance of each subset."""
    odds = Counter()
    for order in itertools.permutations([i for i, w in enumerate(weights) if w > 0], fanout):
        chance = 1.0
        for step, edge in enumerate(order):
            left = math.fsum(w for i, w in enumerate(weights) if i not in order[:step])
            chance *= weights[edge] / left
        odds[frozenset(order)] += chance
    return odds


def subsets(edges):
    return [frozenset(row) for row in edges.tolist()]
