"""At fanout -1, batches equal those of PyG on pyg-lib and torch-sparse."""

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.transforms import ToSparseTensor

import salient
from tests.stores import as_stores
from tests.support import (
    CITES,
    EMPTY,
    HOSTS,
    WRITES,
    assert_same_batches,
    edge_stores,
    ends,
    node_stores,
    random_graph,
    random_hetero,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*bidirectional")

MODES = {
    "plain": {},
    "replace": {"replace": True},
    "disjoint": {"disjoint": True},
    "weighted": {"weight_attr": "edge_weight"},
    "node time": {"time_attr": "node_time"},
    "edge time": {"time_attr": "edge_time"},
    "last": {"time_attr": "edge_time", "temporal_strategy": "last"},
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def presorted(data, time_attr=None):
    """PyG's own sort is unstable, so only edges that need none come out in a known order."""
    for key, store in edge_stores(data).items():
        sources = node_stores(data)[ends(key)[0]]
        times = torch.zeros_like(store.edge_index[0])
        if time_attr == "edge_time" and time_attr in store:
            times = store.edge_time
        elif time_attr == "node_time" and time_attr in sources:
            times = sources.node_time[store.edge_index[0]]
        order = (store.edge_index[1] * 100 + times).argsort(stable=True)
        store.edge_index = store.edge_index[:, order]
        for name in ("edge_attr", "edge_time", "edge_weight"):
            if name in store:
                store[name] = store[name][order]
    return data


def both(peer, kind, *arguments, **options):
    return [list(getattr(each, kind)(*arguments, **options)) for each in (salient, peer)]


def global_edges(batch, with_ids=True):
    """Each edge type's edges, as a sorted list that does not depend on the rows' order."""
    found = {}
    for key, store in edge_stores(batch).items():
        sources, targets = (node_stores(batch)[end].n_id for end in ends(key))
        columns = [sources[store.edge_index[0]], targets[store.edge_index[1]]]
        if with_ids:
            columns.append(store.e_id)
        found[key] = sorted(zip(*(column.tolist() for column in columns), strict=True))
    return found


def assert_same_subgraphs(ours, theirs, with_ids=True):
    assert len(ours) == len(theirs) > 0
    for one, other in zip(ours, theirs, strict=True):
        assert {s._key: set(s) for s in one.stores} == {s._key: set(s) for s in other.stores}
        assert global_edges(one, with_ids) == global_edges(other, with_ids)
        for key, store in node_stores(one).items():
            assert sorted(store.n_id.tolist()) == sorted(node_stores(other)[key].n_id.tolist())


@modes
@pytest.mark.parametrize("node_type", [None, "paper", "author"])
@pytest.mark.parametrize("fanouts", [[-1, -1], [-1, 0, -1], []], ids=str)
def test_node_batches_are_identical(peer, mode, node_type, fanouts):
    data = presorted(random_hetero() if node_type else random_graph(), mode.get("time_attr"))
    seeds = torch.randperm(25)[:17]
    times = torch.randint(24, (17,)) if "time_attr" in mode else None
    given = (node_type, seeds) if node_type else seeds
    options = mode | {"batch_size": 5, "is_sorted": True}
    assert_same_batches(*both(peer, "NeighborLoader", data, fanouts, given, times, **options))


@modes
@pytest.mark.parametrize("edge_type", [None, WRITES, CITES, ("author", "likes", "paper")], ids=str)
def test_link_batches_are_identical(peer, mode, edge_type):
    data = presorted(random_hetero() if edge_type else random_graph(), mode.get("time_attr"))
    links = torch.randint(25, (2, 11))
    arguments = data, [-1, -1], (edge_type, links) if edge_type else links, torch.rand(11)
    times = torch.randint(24, (11,)) if "time_attr" in mode else None
    options = mode | {"batch_size": 4, "is_sorted": True, "edge_label_time": times}
    assert_same_batches(*both(peer, "LinkNeighborLoader", *arguments, **options))


@pytest.mark.parametrize("mode", [{}, {"disjoint": True}, {"time_attr": "edge_time"}], ids=str)
@pytest.mark.parametrize("edge_type", [None, WRITES, CITES], ids=str)
@pytest.mark.parametrize("kind", ["binary", "labelled", "triplet"])
@pytest.mark.parametrize("amount", [1, 3])
def test_batches_with_negatives_are_identical(peer, mode, edge_type, kind, amount):
    data = presorted(random_hetero() if edge_type else random_graph(), mode.get("time_attr"))
    # All the weight on one node leaves nothing to chance.
    weights = [torch.eye(node_stores(data)[end].num_nodes)[7] for end in ends(edge_type)]
    negatives = {"mode": "triplet", "amount": amount, "dst_weight": weights[1]}
    if kind != "triplet":
        negatives |= {"mode": "binary", "src_weight": weights[0]}
    links = torch.randint(25, (2, 9))
    options = mode | {
        "edge_label_index": (edge_type, links) if edge_type else links,
        "edge_label": torch.arange(9) % 3 if kind == "labelled" else None,
        "edge_label_time": torch.randint(24, (9,)) if "time_attr" in mode else None,
        "neg_sampling": negatives,
    }
    batches = both(peer, "LinkNeighborLoader", data, [-1], batch_size=4, is_sorted=True, **options)
    assert_same_batches(*batches)


def test_last_keeps_the_same_edges(peer):
    data = random_graph()
    data.edge_time = torch.randperm(data.num_edges)
    options = {"time_attr": "edge_time", "temporal_strategy": "last"}
    times = torch.randint(300, (data.num_nodes,))
    batches = both(peer, "NeighborLoader", data, [2, 3], None, times, batch_size=7, **options)
    assert_same_batches(*batches)


@pytest.mark.parametrize("subgraph_type", ["directional", "bidirectional", "induced"])
@pytest.mark.parametrize("node_type", [None, "paper"])
def test_subgraph_types_on_unsorted_edges(peer, subgraph_type, node_type):
    data = random_hetero() if node_type else random_graph()
    options = {"batch_size": 6, "subgraph_type": subgraph_type}
    batches = both(peer, "NeighborLoader", data, [-1, -1], node_type, **options)
    assert_same_subgraphs(*batches, with_ids=subgraph_type != "bidirectional")


def test_masks_own_ids_and_int32(peer):
    data = presorted(random_graph())
    data.update({"n_id": torch.arange(60) * 2, "e_id": torch.arange(300) + 5, "name": "toy"})
    data.update({"batch": torch.zeros(60), "face_index": torch.rand(3, 60), "num_nodes": 60})
    mask = torch.rand(60) < 0.4
    assert_same_batches(
        *both(peer, "NeighborLoader", data, [-1], mask, batch_size=4, is_sorted=True)
    )
    del data.n_id, data.e_id
    data.edge_index = data.edge_index.int()
    options = {"batch_size": 4, "is_sorted": True, "disjoint": True}
    assert_same_batches(*both(peer, "NeighborLoader", data, [-1], mask, **options))


def test_edge_index_class(peer):
    data = presorted(random_graph())
    data.edge_index = EdgeIndex(data.edge_index, sort_order="col")
    assert_same_batches(*both(peer, "NeighborLoader", data, [-1, -1], batch_size=9, is_sorted=True))


@pytest.mark.parametrize("node_type", [None, "paper"])
def test_torch_sparse_adj_t(peer, node_type):
    data = (random_hetero() if node_type else random_graph()).coalesce()
    for store in data.edge_stores:
        del store["edge_attr"], store["edge_time"]
        store.edge_weight = torch.rand(store.edge_index.size(1))
    data = ToSparseTensor()(data)
    for ours, theirs in zip(
        *both(peer, "NeighborLoader", data, [-1, -1], node_type, batch_size=9), strict=True
    ):
        for key, store in edge_stores(ours).items():
            expected = edge_stores(theirs)[key]
            assert "edge_index" not in store
            assert store.adj_t == expected.adj_t
            assert sorted(store.e_id.tolist()) == sorted(expected.e_id.tolist())
            # Unlike PyG's, our e_id is in the matrix's order.
            values = edge_stores(data)[key].adj_t.storage.value()
            assert torch.equal(store.adj_t.storage.value(), values[store.e_id])


@pytest.mark.parametrize("node_type", [None, "paper"])
@pytest.mark.parametrize("time_attr", [None, "time"])
def test_stores(peer, node_type, time_attr):
    data = random_hetero() if node_type else random_graph()
    if node_type:
        del data[HOSTS], data[EMPTY], data["venue"]
    data = presorted(data, "node_time")
    for store in data.node_stores:
        store.time = store.node_time
    seeds = torch.arange(20)
    arguments = as_stores(data, ("x", "time"), is_sorted=True), [-1, -1]
    options = {"input_nodes": (node_type, seeds) if node_type else seeds, "time_attr": time_attr}
    ours, theirs = both(peer, "NeighborLoader", *arguments, batch_size=6, **options)
    assert_same_subgraphs(ours, theirs)


def test_a_pyg_sampler_supersedes_the_arguments(peer):
    from torch_geometric.sampler import NeighborSampler

    data = random_graph()
    sampler = NeighborSampler(data, [-1, -1])
    batches = both(peer, "NeighborLoader", data, [1], neighbor_sampler=sampler, batch_size=8)
    assert_same_batches(*batches)
