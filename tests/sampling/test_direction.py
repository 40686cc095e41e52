"""Sampling backward is sampling forward on the graph with its edges turned round."""

import copy

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NodeLoader

import salient
from salient import LinkNeighborLoader, NeighborLoader
from tests.support import WRITES, assert_same_batches, random_graph, random_hetero

BACKWARD = {"sample_direction": "backward"}


def turned(data):
    data = copy.copy(data)
    data.edge_index = data.edge_index.flip(0)
    return data


def test_edges_that_leave_a_seed_keep_their_direction():
    data = Data(edge_index=torch.tensor([[0, 0, 3], [1, 2, 0]]), num_nodes=4)
    (batch,) = NodeLoader(data, salient.NeighborSampler(data, [-1], **BACKWARD), torch.tensor([0]))
    assert batch.n_id[batch.edge_index].T.tolist() == [[0, 1], [0, 2]]


@pytest.mark.parametrize("wrap", [lambda data: data, salient.Graph.from_pyg], ids=["data", "graph"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True},
        {"disjoint": True},
        {"subgraph_type": "induced"},
        {"weight_attr": "edge_weight"},
        {"time_attr": "node_time"},
        {"time_attr": "edge_time", "input_time": torch.arange(60) % 20},
        {"sampling": "labor"},
    ],
    ids=lambda options: next(iter(options), "plain"),
)
def test_the_batches_are_those_of_the_turned_graph(options, wrap):
    data, options = random_graph(), options | {"batch_size": 9, "seed": 3}
    expected = map(turned, NeighborLoader(turned(data), [3, 2], **options))
    assert_same_batches(NeighborLoader(wrap(data), [3, 2], **BACKWARD, **options), expected)


def test_a_type_is_expanded_along_the_edge_types_that_start_there():
    data = HeteroData()
    data["author"].num_nodes, data["paper"].num_nodes = 2, 3
    data[WRITES].edge_index = torch.tensor([[0, 1, 1], [0, 1, 2]])
    batch = NeighborLoader(data, [-1], "author", **BACKWARD)([1])
    assert batch["paper"].n_id.tolist() == [1, 2]
    assert batch[WRITES].edge_index.tolist() == [[0, 0], [0, 1]]


def test_seed_edges_stay_excluded():
    data = random_hetero()
    options = {"batch_size": 10, "exclude_seed_edges": True}
    for batch in LinkNeighborLoader(data, [-1, -1], WRITES, **options, **BACKWARD):
        pairs = data[WRITES].edge_index.T
        seeds, sampled = (pairs[batch[WRITES][name]].tolist() for name in ("input_id", "e_id"))
        assert sampled
        assert not any(pair in seeds for pair in sampled)


def test_what_needs_each_nodes_sources_refuses():
    with pytest.raises(ValueError, match="backward"):
        salient.blocks(NeighborLoader(random_graph(), [2], **BACKWARD)([0]))
    with pytest.raises(ValueError, match="sample_direction='forward'"):
        NeighborLoader(random_graph(), [2], aggregate="mean", **BACKWARD)
