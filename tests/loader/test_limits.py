"""Each limit of docs/limits.md, on a machine that seems to have 256 MB."""

import itertools

import pytest
import torch
from torch_geometric.data import Data, HeteroData

import salient
from salient import Graph, LinkNeighborLoader, NeighborLoader, _limits
from tests.stores import as_stores
from tests.support import random_graph, star

pytestmark = pytest.mark.usefixtures("small_machine")


def repeated(*shape, dtype=torch.int64):
    """Zeros that take no memory."""
    return torch.zeros((), dtype=dtype).expand(shape)


def first(*arguments, kind=NeighborLoader, **options):
    return next(iter(kind(*arguments, **options)))


def remote(num_nodes):
    data = star(1)
    features, edges = as_stores(data)
    edges.put_edge_index(tuple(data.edge_index), None, "coo", size=(num_nodes, 2))
    return features, edges


def negatives(amount):
    options = {"batch_size": 10, "neg_sampling": ("binary", amount)}
    return first(random_graph(), [0], kind=LinkNeighborLoader, **options)


def hubs(copies, fanout=-1, **options):
    """Every copy of the seed has 10,000 neighbours."""
    return first(star(10_000), [fanout], [0] * copies, batch_size=copies, **options)


EDGES = "more than 2000000 edges and seeds"
CASES = {
    "nodes": (lambda: first(Data(num_nodes=11_000_000), [1], [0]), "11000000 nodes, too many"),
    "remote nodes": (lambda: first(remote(10**9), [1], [0]), "1000000000 nodes, too many"),
    "edges": (
        lambda: Graph.from_pyg(Data(edge_index=repeated(2, 10**12), num_nodes=1)),
        "Indexing the 1000000000000 edges of data.edge_index would take 12 TB",
    ),
    "seeds": (lambda: first(star(1), [1], repeated(10**12)), "seeds of input_nodes"),
    "a range of seeds": (lambda: first(star(1), [1], range(10**9)), "seeds of input_nodes"),
    "narrow ids": (
        lambda: first(star(1), [1], input_id=repeated(10**12, dtype=torch.uint8)),
        "copy of input_id in another dtype would take 8 TB",
    ),
    "links": (
        lambda: first(star(1), [1], repeated(2, 10**12), kind=LinkNeighborLoader),
        "seeds of edge_label_index",
    ),
    "whole neighbourhoods": (lambda: hubs(200), EDGES),
    "disjoint": (lambda: hubs(200, disjoint=True), EDGES),
    "replace": (lambda: hubs(1, 2_000_000, replace=True), EDGES),
    "labor": (lambda: hubs(300, 9000, sampling="labor"), EDGES),
    "induced": (lambda: hubs(300, 1000, subgraph_type="induced"), EDGES),
    "bidirectional": (lambda: hubs(100, subgraph_type="bidirectional"), "more than 1000000 edges"),
    "repeated seeds": (lambda: hubs(5000, 2, subgraph_type="bidirectional"), "repeat fewer seeds"),
    "negatives": (lambda: negatives(90_000), "900000 negatives would take 259 MB"),
    "one row": (lambda: first(star(1, x=repeated(2, 10**12)), [1]), "One row of data.x"),
}


@pytest.mark.parametrize("case", CASES)
def test_refused_before_it_is_allocated(case):
    attempt, message = CASES[case]
    with pytest.raises(MemoryError, match=message):
        attempt()


def test_a_batch_just_within_the_limit_is_made():
    assert hubs(199).num_edges == 1_990_000


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("name", ["x", "edge_attr"])
def test_a_disjoint_batch_may_slice_half_of_the_memory(name, trainable):
    rows = torch.zeros(100 + (name == "x"), 10_000, requires_grad=trainable)  # 4 MB

    def batch(copies):
        return first(star(100, **{name: rows}), [-1], [0] * copies, batch_size=99, disjoint=True)

    assert len(batch(2)[name]) == 2 * len(rows)
    with pytest.raises(MemoryError, match=r"attributes of a batch would take 13\d MB, .* 128 MB"):
        batch(33)


def test_all_types_count_towards_a_batch():
    data = HeteroData()
    data["a"].x = data["b"].x = torch.zeros(1, 250_000)
    data["a", "to", "b"].edge_index = torch.zeros(2, 1, dtype=torch.int64)
    with pytest.raises(MemoryError, match="would take 140 MB"):
        first(data, [1], ("b", [0] * 70), batch_size=70, disjoint=True)


def test_a_store_may_be_larger_than_what_its_loaders_hold(tmp_path, monkeypatch):
    salient.save(random_graph(200, 5000), tmp_path / "store")
    graph = salient.load(tmp_path / "store")
    monkeypatch.setattr(_limits, "memory_share", lambda: 4000)
    assert first(graph, [2], [0]).batch_size == 1
    for arguments, message in (
        ({}, "200 seeds of input_nodes"),
        ({"kind": LinkNeighborLoader}, "5000 seeds of edge_label_index"),
        ({"input_nodes": [0], "device": "cpu", "feature_cache": 0.5}, "Ranking 200 nodes"),
    ):
        with pytest.raises(MemoryError, match=message):
            first(graph, [2], **arguments)
    for name, value in (("time_attr", "node_time"), ("weight_attr", "edge_weight")):
        with pytest.raises(MemoryError, match=f"tables of {name} for 5000 edges"):
            first(graph, [2], [0], **{name: value})
    with pytest.raises(MemoryError, match="Listing 5000 edges"):
        graph.to_pyg()


@pytest.mark.parametrize("hops", [[1] * 10_001, range(10**30), repeated(10**12)])
def test_too_many_hops(hops):
    with pytest.raises(ValueError, match="num_neighbors may have at most 10000 hops"):
        NeighborLoader(star(1), hops)


def test_the_most_hops():
    assert len(first(star(1), [1] * 10_000).num_sampled_edges) == 10_000


@pytest.mark.parametrize("amount", [2**31, 1e308, 10**400])
def test_an_amount_of_negatives_that_no_batch_can_have(amount):
    with pytest.raises(ValueError, match="amount below 2147483648"):
        negatives(amount)


def test_tiny_batches_are_not_prefetched_without_end():
    drawn = itertools.count()
    endless = ([] for _ in drawn)
    first(star(1), [1], batch_sampler=endless, num_workers=1, prefetch_factor=10**9)
    assert next(drawn) < 2000
