"""The draws of the samplers in `salient.loader`, against their exact distributions."""

import itertools
from collections import Counter

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from salient import loader as ours
from tests.sampling.odds import assert_follows, successive_draws
from tests.support import star

pytestmark = pytest.mark.slow

DRAWS = 4000
EDGES = [(0, 1), (0, 2), (0, 3), (1, 2), (2, 0), (3, 2), (3, 4), (4, 0)]


@pytest.fixture(params=["ours", "PyG's"])
def module(request):
    """PyG's loaders take the same tests, which shows that the odds are those of its samplers."""
    return ours if request.param == "ours" else request.getfixturevalue("peer")


def graph_of(edges):
    count = max(map(max, edges)) + 1
    return Data(edge_index=torch.tensor(edges).T, node_ids=torch.arange(count), num_nodes=count)


def node_sets(loader):
    return [frozenset(batch.node_ids.tolist()) for batch in loader]


def walk_odds(edges, length):
    nodes = range(max(map(max, edges)) + 1)
    walks = Counter({(node,): 1.0 for node in nodes})
    for _ in range(length):
        longer = Counter()
        for walk, chance in walks.items():
            steps = [target for source, target in edges if source == walk[-1]] or walk[-1:]
            longer.update({(*walk, step): chance / len(steps) for step in steps})
        walks = longer
    return summed((frozenset(walk), chance) for walk, chance in walks.items())


def summed(pairs):
    odds = Counter()
    for outcome, chance in pairs:
        odds[outcome] += chance
    return odds


def test_saint_walks(module):
    loader = module.GraphSAINTRandomWalkSampler(graph_of(EDGES), 1, 2, DRAWS, num_workers=0)
    assert_follows(node_sets(loader), walk_odds(EDGES, 2))


def test_a_walk_ends_at_a_node_that_no_edge_leaves():
    edges = [*EDGES, (1, 5)]
    loader = ours.GraphSAINTRandomWalkSampler(graph_of(edges), 1, 3, DRAWS, num_workers=0)
    assert_follows(node_sets(loader), walk_odds(edges, 3))


def test_saint_nodes(module):
    loader = module.GraphSAINTNodeSampler(graph_of(EDGES), 2, DRAWS, num_workers=0)
    pairs = itertools.product(EDGES, repeat=2)
    assert_follows(node_sets(loader), summed((frozenset((a[0], b[0])), 1) for a, b in pairs))


def test_saint_edges(module):
    leaving, entering = (Counter(ends) for ends in zip(*EDGES, strict=True))
    odds = summed((frozenset((u, v)), entering[u] + leaving[v]) for u, v in EDGES)
    loader = module.GraphSAINTEdgeSampler(graph_of(EDGES), 1, DRAWS, num_workers=0)
    assert_follows(node_sets(loader), odds)


def test_saint_edges_of_which_none_follows_another():
    edges = [(0, 2), (0, 3), (1, 3)]
    loader = ours.GraphSAINTEdgeSampler(graph_of(edges), 1, 900, num_workers=0)
    assert_follows(node_sets(loader), dict.fromkeys(map(frozenset, edges), 1))


def test_saints_norms_approach_the_exact_ones():
    options = {"num_steps": 2000, "sample_coverage": 4000, "log": False, "num_workers": 0}
    loader = ours.GraphSAINTRandomWalkSampler(graph_of(EDGES), 1, 2, **options)
    odds = walk_odds(EDGES, 2)

    def chance(*nodes):
        return sum(odds[drawn] for drawn in odds if drawn >= set(nodes)) / odds.total()

    expected = torch.tensor([1 / (5 * chance(node)) for node in range(5)])
    torch.testing.assert_close(loader.node_norm, expected, rtol=0.06, atol=0)
    expected = torch.tensor([chance(u) / chance(u, v) for u, v in EDGES])
    torch.testing.assert_close(loader.edge_norm, expected, rtol=0.08, atol=0)


def test_the_older_sampler_draws_afresh_in_each_hop():
    seeds = torch.zeros(DRAWS, dtype=torch.long)
    _, _, adjs = ours.NeighborSampler(star(4).edge_index, [2, 1], seed=0).sample(seeds)
    first, second = adjs[1].e_id.view(-1, 2).tolist(), adjs[0].e_id.tolist()
    pairs = map(frozenset, itertools.combinations(range(4), 2))
    odds = dict.fromkeys(itertools.product(pairs, range(4)), 1)
    assert_follows(list(zip(map(frozenset, first), second, strict=True)), odds)


def shadow_sets(module, edges, *options):
    seeds = torch.zeros(DRAWS, dtype=torch.long)
    depth, fanout, replace = options
    (batch,) = module.ShaDowKHopSampler(
        graph_of(edges), depth, fanout, seeds, replace, batch_size=DRAWS
    )
    return [frozenset(ids.tolist()) for ids in batch.node_ids.split(batch.ptr.diff().tolist())]


@pytest.mark.parametrize("replace", [False, True])
def test_shadow_draws_uniformly(replace):
    draws = (
        itertools.product(range(1, 6), repeat=2)
        if replace
        else itertools.permutations(range(1, 6), 2)
    )
    odds = summed((frozenset((0, *drawn)), 1) for drawn in draws)
    assert_follows(shadow_sets(ours, [(node, 0) for node in range(1, 6)], 1, 2, replace), odds)


def test_shadow_expands_a_node_each_time_that_it_is_drawn(module):
    edges = [(1, 0), (2, 0), (3, 1), (3, 2), (4, 3), (5, 3), (6, 3), (7, 3)]
    draws = itertools.product(range(4, 8), repeat=4)
    odds = summed((frozenset((0, 1, 2, 3, *drawn)), 1) for drawn in draws)
    assert_follows(shadow_sets(module, edges, 3, 2, True), odds)


def test_hgt_draws_by_the_squares_of_the_budgets(module):
    data = HeteroData()
    data["paper"].num_nodes, data["author"].num_nodes = 2, 4
    data["author", "writes", "paper"].edge_index = torch.tensor([[0, 1, 1, 2, 3], [0, 0, 1, 1, 1]])
    seeds = "paper", torch.arange(2).repeat(DRAWS)
    loader = module.HGTLoader(data, [2], seeds, batch_size=2, num_workers=0)
    odds = successive_draws([budget**2 for budget in (1 / 2, 1 / 2 + 1 / 3, 1 / 3, 1 / 3)], 2)
    assert_follows([frozenset(batch["author"].n_id.tolist()) for batch in loader], odds)


def test_hgt_looks_at_fifty_edges_of_a_node(module):
    data = HeteroData()
    data["paper"].num_nodes, data["author"].num_nodes = 1, 100
    data["author", "writes", "paper"].edge_index = star(100).edge_index - torch.tensor([[1], [0]])
    batches = list(module.HGTLoader(data, [100], ("paper", torch.zeros(400, dtype=torch.long))))
    assert {len(batch["author"].n_id) for batch in batches} == {50}
    assert sum(batch.num_edges for batch in batches) / 400 == pytest.approx(25, abs=0.6)
