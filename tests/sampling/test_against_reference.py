"""Every mode, on random graphs, against the plain Python sampler."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.sampler import NumNeighbors

from salient import LinkNeighborLoader, NeighborLoader
from tests.reference import Rules, assert_valid
from tests.support import (
    CITES,
    WRITES,
    WRITTEN,
    edge_stores,
    ends,
    node_stores,
    random_graph,
    random_hetero,
)

MODES = {
    "plain": {},
    "replace": {"replace": True},
    "disjoint": {"disjoint": True},
    "weighted": {"weight_attr": "edge_weight"},
    "weighted replace": {"weight_attr": "edge_weight", "replace": True},
    "node time": {"time_attr": "node_time"},
    "edge time": {"time_attr": "edge_time"},
    "last": {"time_attr": "edge_time", "temporal_strategy": "last"},
    "last replace": {"time_attr": "node_time", "temporal_strategy": "last", "replace": True},
    "strict": {"time_attr": "edge_time", "strict_time": True},
    "window": {"time_attr": "node_time", "time_window": 6},
    "empty window": {"time_attr": "edge_time", "time_window": 0, "strict_time": True},
    "weighted window": {"time_attr": "edge_time", "time_window": 9, "weight_attr": "edge_weight"},
}
modes = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def with_zero_weights(data):
    for store in data.edge_stores:
        if "edge_weight" in store:
            store.edge_weight[::3] = 0
    return data


def check_node_loader(data, node_type, fanouts, mode):
    count = node_stores(data)[node_type].num_nodes
    seeds = torch.randint(count, (13,))  # With repeats.
    times = torch.randint(24, (13,)) if "time_attr" in mode else None
    given = seeds if node_type is None else (node_type, seeds)
    batches = list(NeighborLoader(data, fanouts, given, times, batch_size=5, shuffle=True, **mode))
    positions = []
    for batch in batches:
        store = node_stores(batch)[node_type]
        positions += store.input_id.tolist()
        assert store.batch_size == len(store.input_id)
        seed_times = None if times is None else times[store.input_id].tolist()
        assert (store.seed_time.tolist() if "seed_time" in store else None) == seed_times
        nodes = {node_type: seeds[store.input_id].tolist()}
        assert_valid(batch, Rules(data, fanouts, **mode), nodes, seed_times)
    assert sorted(positions) == list(range(13))


@modes
@pytest.mark.parametrize("fanouts", [[-1, -1], [3, 2, 2], [2, 0, 2], [-1, 1], []], ids=str)
@pytest.mark.parametrize(("num_nodes", "num_edges"), [(40, 200), (3, 50), (50, 20), (7, 0)])
def test_homogeneous(mode, fanouts, num_nodes, num_edges):
    data = with_zero_weights(random_graph(num_nodes, num_edges, seed=len(fanouts)))
    check_node_loader(data, None, fanouts, mode)


@modes
@pytest.mark.parametrize("node_type", ["paper", "author"])
@pytest.mark.parametrize("fanouts", [[-1, -1], [2, 3, 1], "by type"], ids=str)
def test_heterogeneous(mode, node_type, fanouts):
    data = with_zero_weights(random_hetero(seed=len(node_type)))
    if fanouts == "by type":
        fanouts = {key: [i % 3, -1 if i % 2 else 2] for i, key in enumerate(data.edge_types)}
    check_node_loader(data, node_type, fanouts, mode)


@modes
@pytest.mark.parametrize("edge_type", [None, WRITES, CITES], ids=str)
@pytest.mark.parametrize("neg_sampling", [None, ("binary", 1.5), ("triplet", 2)], ids=str)
@pytest.mark.parametrize("exclude", [False, True])
def test_links(mode, edge_type, neg_sampling, exclude):
    data = with_zero_weights(random_graph(30, 200) if edge_type is None else random_hetero())
    links = edge_stores(data)[edge_type].edge_index[:, 3:10]
    times = torch.randint(24, (7,)) if "time_attr" in mode else None
    loader = LinkNeighborLoader(
        data,
        [3, -1],
        links if edge_type is None else (edge_type, links),
        edge_label_time=times,
        neg_sampling=neg_sampling,
        exclude_seed_edges=exclude,
        batch_size=3,
        shuffle=True,
        **mode,
    )
    source_type, target_type = ends(edge_type)
    for batch in loader:
        input_id = edge_stores(batch)[edge_type].input_id
        count = len(input_id)
        source_rows, target_rows = endpoint_rows(batch, edge_type)
        sources = node_stores(batch)[source_type].n_id[source_rows].tolist()
        targets = node_stores(batch)[target_type].n_id[target_rows].tolist()
        assert [sources[:count], targets[:count]] == links[:, input_id].tolist()

        rules = Rules(data, [3, -1], **mode)
        if exclude:
            reverse = WRITTEN if edge_type == WRITES else edge_type
            for i, target in enumerate(targets):
                source = sources[i % len(sources)]
                rules.hidden |= {(edge_type, source, target), (reverse, target, source)}
        seeds = {source_type: sources, target_type: targets}
        if source_type == target_type:
            seeds = {source_type: sources + targets}
        if not rules.has_trees:
            seeds = {key: sorted(set(ids)) for key, ids in seeds.items()}
        owners = [i % count for side in (sources, targets) for i in range(len(side))]
        seed_times = None if times is None else times[input_id][owners].tolist()
        assert_valid(batch, rules, seeds, seed_times, owners)


def endpoint_rows(batch, edge_type):
    if "edge_label_index" in edge_stores(batch)[edge_type]:
        return edge_stores(batch)[edge_type].edge_label_index
    sources, targets = (node_stores(batch)[end] for end in ends(edge_type))
    return sources.src_index, torch.cat([targets.dst_pos_index, targets.dst_neg_index.T.flatten()])


def test_a_batch_worked_by_hand():
    data = Data(edge_index=torch.tensor([[1, 2, 3, 0, 4], [0, 0, 1, 2, 3]]), num_nodes=5)
    batch = NeighborLoader(data, [-1, -1])([0])
    assert batch.n_id.tolist() == [0, 1, 2, 3]
    assert batch.edge_index.tolist() == [[1, 2, 3, 0], [0, 0, 1, 2]]
    assert batch.e_id.tolist() == [0, 1, 2, 3]
    assert (batch.num_sampled_nodes, batch.num_sampled_edges) == ([1, 2, 1], [2, 2])
    assert batch.num_nodes == 4


def test_repeated_seeds_keep_their_rows_and_each_gets_its_neighbours():
    data = Data(edge_index=torch.tensor([[1], [0]]), num_nodes=2)
    batch = next(iter(NeighborLoader(data, [-1], [0, 0, 1], batch_size=3)))
    assert batch.n_id.tolist() == [0, 0, 1]
    assert batch.edge_index.tolist() == [[2, 2], [0, 1]]


def test_seeds_default_to_their_own_time():
    data = random_graph()
    for batch in NeighborLoader(data, [3, 3], time_attr="node_time", batch_size=16):
        seeds = batch.input_id
        assert "seed_time" not in batch
        rules = Rules(data, [3, 3], time_attr="node_time")
        assert_valid(batch, rules, {None: seeds.tolist()}, data.node_time[seeds].tolist())


def test_a_default_covers_the_edge_types_that_are_not_named():
    data = random_hetero()
    batch = NeighborLoader(data, NumNeighbors({CITES: [1, 0]}, default=[2, 2]), "paper")([0, 1, 2])
    fanouts = dict.fromkeys(data.edge_types, (2, 2)) | {CITES: (1, 0)}
    assert_valid(batch, Rules(data, fanouts), {"paper": [0, 1, 2]})


def test_batches_of_very_different_sizes_share_one_sampler():
    data = random_graph(2000, 12_000)
    sizes = [1, 300, 2, 0, 40]
    batches = [torch.randint(2000, (size,)).tolist() for size in sizes]
    loader = NeighborLoader(data, [3, 3], batch_sampler=batches, num_workers=0)
    for seeds, batch in zip(batches, loader, strict=True):
        assert_valid(batch, Rules(data, [3, 3]), {None: seeds})


def test_disjoint_keys_beyond_32_bits():
    count, trees = 2**21, 2**11 + 2
    data = Data(edge_index=torch.tensor([[count - 1, 5], [0, count - 1]]), num_nodes=count)
    batch = NeighborLoader(data, [1, 1], [0] * trees, disjoint=True)(range(trees))
    assert batch.n_id.tolist() == [0] * trees + [count - 1] * trees + [5] * trees
    assert batch.batch.tolist() == list(range(trees)) * 3
