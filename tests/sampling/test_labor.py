"""Layer-neighbour sampling: each node's sample is as random as ever, and the samples overlap."""

import itertools

import pytest
import torch
from scipy.stats import chisquare
from torch_geometric.data import Data, HeteroData

from salient import LinkNeighborLoader, NeighborLoader, NeighborSampler
from salient.catalogue.synthetic import GraphRecipe, generate
from tests.sampling.odds import (
    SIGNIFICANCE,
    assert_follows,
    subsets,
    successive_draws,
)
from tests.support import assert_same_batches, random_graph, random_hetero


def stars(sources, count, **attributes):
    """`count` stars with no node in common. A star's edge `i` comes from its leaf `sources[i]`."""
    leaves = torch.tensor(sources) + (max(sources) + 1) * torch.arange(count)[:, None] + count
    centres = torch.arange(count).repeat_interleave(len(sources))
    attributes = {name: value.repeat(count) for name, value in attributes.items()}
    edges = torch.stack([leaves.flatten(), centres])
    return Data(edge_index=edges, num_nodes=int(leaves.max()) + 1, **attributes)


def draws(data, fanout, count, **options):
    """`[count, fanout]` edges, numbered within their stars."""
    loader = NeighborLoader(data, [fanout], range(count), sampling="labor", seed=1, **options)
    return loader(range(count)).e_id.view(count, -1) % (data.num_edges // count)


def every_subset(degree, fanout):
    return {frozenset(each): 1 for each in itertools.combinations(range(degree), fanout)}


@pytest.mark.parametrize(
    ("sources", "fanout"),
    [
        *((list(range(degree)), fanout) for degree, fanout in [(2, 1), (9, 4), (30, 2), (40, 39)]),
        ([4, 0, 3, 1, 2, 5], 2),
        ([0, 0, 0, 1, 2], 2),
        ([0, 1, 2, 2], 1),
        ([*range(64), 63, 64], 1),
        ([2, 0, 2, 1, 0, 2], 3),
    ],
    ids=str,
)
def test_every_subset_is_equally_likely(sources, fanout):
    edges = draws(stars(sources, 30_000), fanout, 30_000)
    assert_follows(subsets(edges), every_subset(len(sources), fanout))


def test_one_node_is_uniform_from_batch_to_batch():
    loader = NeighborLoader(stars(range(12), 1), [2], [0] * 3000, sampling="labor", seed=0)
    assert_follows(subsets(torch.stack([batch.e_id for batch in loader])), every_subset(12, 2))


def test_a_large_degree_is_uniform():
    edges = draws(stars(range(1000), 2000), 50, 2000)
    assert chisquare(edges.flatten().bincount(minlength=1000)).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(
    ("sources", "weights", "fanout"),
    [
        (range(5), [1, 2, 3, 4, 5], 2),
        ([0, 0, 1, 1, 2], [0, 5, 1, 1, 2], 2),
        (range(5), [1e300, 1e-300, 2e-300, 3e-300, 1e15], 3),
        (range(3), [1e-320, 2e-320, 4e-320], 1),
        (range(4), [0, 1, 0, 2], 2),
    ],
    ids=str,
)
def test_weights_follow_successive_draws(sources, weights, fanout):
    data = stars(sources, 40_000, w=torch.tensor(weights, dtype=torch.float64))
    odds = {key: p for key, p in successive_draws(weights, fanout).items() if p > 1e-9}
    outcomes = subsets(draws(data, fanout, 40_000, weight_attr="w"))
    if len(odds) == 1:
        assert set(outcomes) == set(odds)
    else:
        assert_follows(outcomes, odds)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_nodes_with_the_same_neighbours_take_the_same(is_sorted):
    edges = torch.cartesian_prod(torch.arange(10, 110), torch.arange(10)).T
    edges = edges if is_sorted else edges[:, torch.randperm(1000)]
    loader = NeighborLoader(Data(edge_index=edges, num_nodes=110), [3], range(10), sampling="labor")
    batches = [loader(range(10)) for _ in range(5)]
    assert [(batch.num_nodes, batch.num_edges) for batch in batches] == [(13, 30)] * 5
    assert len({frozenset(batch.n_id.tolist()) for batch in batches}) > 1


def test_every_way_of_finding_the_smallest_numbers_agrees():
    """Sorted edges are scanned in vectors, the last few one by one, and shuffled ones in full."""
    degrees = torch.arange(1, 200)
    sources = torch.cat([torch.randperm(300)[:degree].sort().values for degree in degrees.flip(0)])
    edges = torch.stack([sources, torch.arange(199).repeat_interleave(degrees.flip(0))])
    taken = []
    for each in (edges, edges[:, torch.randperm(edges.size(1))]):
        data = Data(edge_index=each, num_nodes=300)
        batch = NeighborLoader(data, [7], sampling="labor", seed=0)(range(199))
        taken.append(set(map(tuple, each[:, batch.e_id].T.tolist())))
    assert taken[0] == taken[1]


def test_edge_types_from_one_node_type_agree():
    data = HeteroData({"a": {"num_nodes": 500}, "b": {"num_nodes": 1}})
    for name in ("one", "two"):
        data["a", name, "b"].edge_index = torch.stack([torch.arange(500), torch.zeros(500).long()])
    assert NeighborLoader(data, [4], "b", sampling="labor")([0])["a"].num_nodes == 4


def test_each_hop_draws_afresh():
    edges = torch.cartesian_prod(torch.arange(200), torch.arange(200)).T
    loader = NeighborLoader(Data(edge_index=edges, num_nodes=200), [3, 3], sampling="labor", seed=0)
    assert sum(loader([seed]).num_sampled_nodes[2] for seed in range(10)) > 25


@pytest.mark.parametrize("fanout", [0, 2, -1])
def test_every_node_gets_its_fanout_of_real_edges(fanout):
    data = random_graph()
    batch = NeighborLoader(data, [fanout], sampling="labor")(range(60))
    degrees = data.edge_index[1].bincount(minlength=60)
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert len(batch.e_id.unique()) == batch.num_edges
    expected = degrees if fanout < 0 else degrees.clamp(max=fanout)
    assert torch.equal(batch.edge_index[1].bincount(minlength=60), expected)


def test_excluded_edges_leave_the_fanout_to_the_others():
    count, data = 20_000, stars(range(5), 20_000)
    links = data.edge_index[:, 2::5]
    loader = LinkNeighborLoader(data, [2], links, exclude_seed_edges=True, sampling="labor", seed=0)
    edges = loader(range(count)).e_id.view(count, 2) % 5
    assert_follows(subsets(edges), successive_draws([1, 1, 0, 1, 1], 2))


def test_batches_have_far_fewer_nodes():
    data = generate(GraphRecipe(20_000, 500_000, 1, 4, 2000, 0.1, 0.1, 4000))
    sizes = [
        NeighborLoader(data, [10, 5], data.train_mask, sampling=kind, seed=0)(range(256)).num_nodes
        for kind in ("neighbor", "labor")
    ]
    assert sizes[1] < 0.75 * sizes[0]


def test_batches_do_not_depend_on_the_threads():
    options = {"batch_size": 4, "shuffle": True, "sampling": "labor", "seed": 2}
    loaders = [
        NeighborLoader(random_hetero(), [2, 2], "paper", num_workers=count, **options)
        for count in (0, 3)
    ]
    assert_same_batches(*loaders)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling": "LABOR"}, r"sampling must be one of \['neighbor', 'labor'\]"),
        ({"replace": True}, "cannot be combined with replace=True"),
        ({"time_attr": "node_time", "temporal_strategy": "last"}, "temporal_strategy='last'"),
        ({"neighbor_sampler": NeighborSampler(random_graph(), [2])}, "supersedes sampling"),
    ],
)
def test_conflicts_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(random_graph(), [2], **{"sampling": "labor"} | options)


def test_time_is_kept_to_with_a_warning():
    data = random_graph()
    with pytest.warns(UserWarning, match="saves little with time_attr"):
        loader = NeighborLoader(data, [2, 2], time_attr="node_time", sampling="labor")
    batch = loader(range(60))
    assert batch.num_edges > 60
    assert (batch.node_time <= data.node_time[batch.batch]).all()
