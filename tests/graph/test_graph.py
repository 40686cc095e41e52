import copy
import pickle
import weakref

import pytest
import torch

from salient import Graph, LinkNeighborLoader, NeighborLoader
from tests.support import (
    WRITES,
    assert_same_batch,
    assert_same_batches,
    random_graph,
    random_hetero,
)


@pytest.mark.parametrize("options", [{}, {"time_attr": "node_time", "weight_attr": "edge_weight"}])
@pytest.mark.parametrize("node_type", [None, "paper"])
def test_a_graph_gives_the_batches_of_its_data(node_type, options):
    data = random_hetero() if node_type else random_graph()
    graph = pickle.loads(pickle.dumps(Graph.from_pyg(data)))
    loaders = (
        NeighborLoader(each, [3, 2], node_type, batch_size=7, seed=1, **options)
        for each in (graph, data)
    )
    assert_same_batches(*loaders)
    assert_same_batch(graph.to_pyg(), data)


def test_links_default_to_a_graphs_edges():
    data = random_hetero()
    graph = Graph.from_pyg(data)
    assert_same_batches(
        *(LinkNeighborLoader(g, [2], WRITES, batch_size=40, seed=1) for g in (graph, data))
    )


def test_features_are_replaced_without_indexing_again():
    data = random_graph()
    graph = Graph.from_pyg(data)
    loader = NeighborLoader(graph, [2], batch_size=60)
    other = copy.copy(graph)
    graph.x = torch.ones(60, 2)
    del graph.y
    batch = next(iter(loader))
    assert torch.equal(batch.x, torch.ones(60, 2))
    assert "y" not in batch
    assert other.x is data.x
    assert other._topology is graph._topology


def test_a_graph_does_not_keep_the_edge_index_alive():
    data = random_graph()
    edges = weakref.ref(data.edge_index)
    graph = Graph.from_pyg(data)
    del data
    assert edges() is None
    assert (graph.num_nodes, graph.num_edges, graph.num_classes) == (60, 300, 60)


def test_splits_come_from_masks():
    data, hetero = random_graph(), random_hetero()
    data.train_mask, data.val_mask = data.y < 2, data.y == 7
    hetero["paper"].test_mask = torch.arange(40) == 3
    split = Graph.from_pyg(data).split
    assert {part: ids.tolist() for part, ids in split.items()} == {"train": [0, 1], "valid": [7]}
    assert Graph.from_pyg(hetero).split["test"]["paper"].tolist() == [3]


def test_what_cannot_be_done_says_so():
    graph = Graph.from_pyg(random_hetero())
    with pytest.raises(AttributeError, match="edge_index cannot be changed"):
        graph.edge_index = torch.zeros(2, 0)
    with pytest.raises(ValueError, match="'book'"):
        graph["book"]
    with pytest.raises(TypeError, match="Data or a HeteroData"):
        Graph.from_pyg([1, 2])


@pytest.mark.parametrize("make", [random_graph, random_hetero])
def test_it_answers_what_scripts_ask_of_data(make):
    data = make()
    graph = Graph.from_pyg(data)
    names = ["num_nodes", "num_edges", "num_features", "num_node_features", "num_edge_features"]
    if make is random_hetero:
        names += ["node_types", "edge_types"]
        assert graph.metadata() == data.metadata()
        assert graph.x_dict.keys() == data.x_dict.keys()
        for key in (*data.edge_types, "writes"):
            assert graph[key].num_edges == data[key].num_edges
        with pytest.raises(AttributeError, match="edge_index cannot be changed"):
            graph[WRITES].edge_index = data[WRITES].edge_index[:, :3]
    assert [getattr(graph, name) for name in names] == [getattr(data, name) for name in names]
    with pytest.raises(AttributeError, match=r"to_pyg\(\) lists them"):
        _ = graph.edge_index_dict
