"""Draws against their exact distributions."""

import itertools

import pytest
import torch
from scipy.stats import chisquare

from salient import LinkNeighborLoader, NeighborLoader
from tests.sampling.odds import SIGNIFICANCE, assert_follows, subsets, successive_draws
from tests.support import star

pytestmark = pytest.mark.slow


def draws(data, fanout, count, **options):
    """`[count, fanout]` edge ids, from as many copies of the star's centre."""
    seeds = torch.zeros(count, dtype=torch.long)
    batch = next(iter(NeighborLoader(data, [fanout], seeds, batch_size=count, seed=1, **options)))
    return batch.e_id.view(count, -1)


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (5, 2), (6, 5), (16, 15), (9, 4), (66, 65)])
def test_every_subset_is_equally_likely(degree, fanout):
    odds = {frozenset(each): 1 for each in itertools.combinations(range(degree), fanout)}
    assert_follows(subsets(draws(star(degree), fanout, 30_000)), odds)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("degree", [40_000, 70_001])
def test_large_degrees_have_no_modulo_bias(degree, replace):
    edges = draws(star(degree), 10, 200_000, replace=replace)
    assert chisquare(edges.flatten().bincount(minlength=degree)).pvalue > SIGNIFICANCE
    # Pairs too: the gap between two of a node's edges is uniform on the circle.
    gaps = (edges[:, 0] - edges[:, 9]) % degree * 100 // degree
    assert chisquare(gaps.bincount(minlength=100)).pvalue > SIGNIFICANCE


def test_draws_with_replacement_are_independent():
    outcomes = list(map(tuple, draws(star(3), 4, 30_000, replace=True).tolist()))
    assert_follows(outcomes, dict.fromkeys(itertools.product(range(3), repeat=4), 1))


def test_successive_batches_are_independent():
    loader = NeighborLoader(star(4), [1], [0] * 4000, seed=3, num_workers=0)
    edges = [int(batch.e_id) for batch in loader]
    pairs = list(zip(edges[::2], edges[1::2], strict=True))
    assert_follows(pairs, dict.fromkeys(itertools.product(range(4), repeat=2), 1))


@pytest.mark.parametrize(
    ("weights", "fanout"),
    [
        ([1, 2, 3, 4, 5], 2),
        ([0, 5, 0, 1, 1, 2, 0], 3),
        ([1000, 1, 2, 3], 3),
        ([1e30, 1e-30, 2e-30, 3e-30, 1e15], 3),
        ([1e308 / 4, 1e308 / 4, 1e308 / 2, 1e308 / 2], 2),
        ([1e-320, 2e-320, 4e-320], 1),
    ],
    ids=str,
)
def test_weighted_subsets_follow_successive_draws(weights, fanout):
    data = star(len(weights), w=torch.tensor(weights, dtype=torch.float64))
    odds = successive_draws(weights, fanout)
    likely = {subset: chance for subset, chance in odds.items() if chance > 1e-9}
    assert_follows(subsets(draws(data, fanout, 200_000, weight_attr="w")), likely)


def test_weights_whose_sum_overflows():
    data = star(3, w=torch.tensor([1.5e308, 1.5e308, 0.75e308], dtype=torch.float64))
    assert_follows(draws(data, 1, 20_000, weight_attr="w").flatten().tolist(), {0: 2, 1: 2, 2: 1})


def test_weighted_draws_with_replacement():
    data = star(4, w=torch.tensor([1.0, 0.0, 3.0, 2.0]))
    edges = draws(data, 5, 10_000, weight_attr="w", replace=True)
    assert_follows(edges.flatten().tolist(), {0: 1, 2: 3, 3: 2})


@pytest.mark.parametrize("fanout", [3, 5, -1])
def test_zero_weights_do_not_fill_the_fanout(fanout):
    data = star(5, w=torch.tensor([0.0, 1.0, 0.0, 9.0, 0.0]))
    assert set(subsets(draws(data, fanout, 500, weight_attr="w"))) == {frozenset({1, 3})}


@pytest.mark.parametrize("older", [7.0, 1e30])
def test_weights_apply_within_a_time_window(older):
    data = star(6, w=torch.tensor([older, 1, 2, 3, 4, 50]), t=torch.arange(6))
    times = torch.full((50_000,), 4)
    edges = draws(data, 2, 50_000, weight_attr="w", time_attr="t", input_time=times, time_window=3)
    assert_follows(subsets(edges), successive_draws([0, 1, 2, 3, 4, 0], 2))


def test_time_leaves_the_draw_uniform():
    data = star(7, t=torch.tensor([9, 1, 3, 9, 2, 0, 3]))
    edges = draws(data, 2, 20_000, time_attr="t", input_time=torch.full((20_000,), 3))
    assert_follows(subsets(edges), successive_draws([0, 1, 1, 0, 1, 1, 1], 2))


@pytest.mark.parametrize("weights", [[1.0] * 5, [1.0, 2, 3, 4, 5]], ids=["uniform", "weighted"])
def test_excluded_edges_leave_the_fanout_to_the_others(weights):
    count = 20_000
    options = {"weight_attr": "w"} if weights[0] != weights[1] else {}
    links = torch.tensor([[3], [0]]).repeat(1, count)
    data = star(5, w=torch.tensor(weights))
    loader = LinkNeighborLoader(data, [2], links, disjoint=True, exclude_seed_edges=True, **options)
    remaining = [0 if edge == 2 else weight for edge, weight in enumerate(weights)]
    assert_follows(
        subsets(loader(range(count)).e_id.view(count, 2)), successive_draws(remaining, 2)
    )
