"""Bad arguments fail when the loader is built, and the message names the cause."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import LinkNeighborLoader, NeighborLoader, NeighborSampler
from tests.stores import as_stores
from tests.support import CITES, WRITES, random_graph, random_hetero


def graph(**changes):
    return random_graph().update(changes)


def edges(*rows):
    return Data(edge_index=torch.tensor(rows), num_nodes=3)


def weighted(value):
    return {
        "data": graph(w=torch.ones(300).index_fill(0, torch.tensor(7), value)),
        "weight_attr": "w",
    }


def hetero(**arguments):
    return {"data": random_hetero(), "input_nodes": "paper"} | arguments


def with_both_times():
    data = random_hetero()
    data["paper"].time, data[CITES].time = data["paper"].node_time, data[CITES].edge_time
    return data


NODE_CASES = [
    ({"data": torch.zeros(2, 3)}, "data must be a Data, a HeteroData"),
    ({"data": edges([0, 3], [1, 2])}, r"data.edge_index\[0\] holds 3 at position 1, .* \[0, 3\)"),
    ({"data": edges([0, 1], [-1, 2])}, r"data.edge_index\[1\] holds -1 at position 0"),
    ({"data": edges([0.0], [1.0])}, "data.edge_index must hold integer node ids, .*float32"),
    ({"data": edges([0], [1], [2])}, r"must have shape \[2, n\], but has shape \[3, 1\]"),
    ({"data": Data(num_nodes=-1)}, "num_nodes must be at least 0"),
    ({"data": Data(num_nodes=2**60)}, "too many to index"),
    ({"data": Data(x=torch.tensor(1.0))}, "cannot count the nodes of data"),
    ({"data": Data(adj_t=torch.eye(3))}, "adj_t must be a SparseTensor"),
    ({"is_sorted": True}, r"is_sorted=True promises .* edge \d+ belongs before edge 0"),
    (
        {
            "data": edges([1, 2], [0, 0]).update({"t": torch.tensor([5, 4])}),
            "is_sorted": True,
            "time_attr": "t",
        },
        "target and then time",
    ),
    ({"input_nodes": [1, 60]}, r"input_nodes holds 60 at position 1, .* \[0, 60\)"),
    ({"input_nodes": torch.tensor([-1], dtype=torch.int32)}, "input_nodes holds -1"),
    ({"input_nodes": np.array([2**63], np.uint64)}, "input_nodes holds 9223372036854775808"),
    ({"input_nodes": [1.5]}, "input_nodes must hold integer node ids"),
    ({"input_nodes": [[1, 2], [3]]}, "input_nodes must be an array of numbers"),
    ({"input_nodes": torch.zeros(2, 2).long()}, "input_nodes must have one dimension"),
    ({"input_nodes": torch.ones(59).bool()}, r"mask as input_nodes .* node \(60\), but has 59"),
    ({"input_nodes": "paper"}, "input_nodes must be ids or a mask"),
    ({"input_id": [1]}, r"input_id must have one entry per seed \(60\)"),
    ({"num_neighbors": 5}, "num_neighbors must be a list .* but is 5"),
    ({"num_neighbors": [5, 2.5]}, r"num_neighbors\[1\] must be an integer, but is 2.5"),
    ({"num_neighbors": [True]}, r"num_neighbors\[0\] must be an integer"),
    ({"num_neighbors": [2**64]}, "must be at most"),
    ({"num_neighbors": {CITES: [1]}}, "list for a homogeneous graph"),
    ({"replace": "no"}, "replace must be True or False"),
    ({"subgraph_type": "both"}, "subgraph_type must be one of"),
    ({"subgraph_type": "induced", "disjoint": True}, "cannot be combined with disjoint"),
    ({"subgraph_type": "induced", "time_attr": "node_time"}, "cannot be combined with time_attr"),
    (weighted(-1.0), r"weight_attr \(data.w\) holds -1.0 at position 7"),
    (weighted(float("nan")), "holds nan at position 7, but weights must be finite"),
    (weighted(float("inf")), "holds inf"),
    ({"weight_attr": "node_time"}, r"one entry per edge \(300\), but has 60"),
    ({"weight_attr": "edge_attr"}, "must have one dimension"),
    ({"weight_attr": "nope"}, "weight_attr is 'nope', but data has no attribute"),
    ({"data": as_stores(graph()), "weight_attr": "w"}, "cannot be used with a .FeatureStore"),
    ({"time_attr": "edge_weight"}, "must hold integer times"),
    ({"time_attr": "nope"}, "time_attr is 'nope'"),
    ({"data": graph(t=torch.arange(7)), "time_attr": "t"}, "one entry per node or per edge"),
    ({"time_attr": "edge_time"}, "Pass input_time"),
    ({"input_time": torch.zeros(60).long()}, "input_time needs time_attr"),
    ({"time_attr": "edge_time", "input_time": torch.zeros(60)}, "input_time must hold integer"),
    ({"time_attr": "edge_time", "input_time": [1]}, r"one entry per seed \(60\), but has 1"),
    ({"time_attr": "node_time", "temporal_strategy": "first"}, "temporal_strategy must be one of"),
    ({"time_attr": "node_time", "time_window": -1}, "time_window must be at least 0"),
    (
        {"time_attr": "node_time", "temporal_strategy": "last", "weight_attr": "edge_weight"},
        "would ignore weight_attr",
    ),
    ({"temporal_strategy": "last"}, "needs time_attr"),
    ({"strict_time": True}, "strict_time needs time_attr"),
    ({"time_window": 0}, "time_window needs time_attr"),
    (hetero(input_nodes=None), "must be a node type or"),
    (hetero(input_nodes="book"), "names the node type 'book'"),
    (hetero(input_nodes=("author", [25])), r"\[0, 25\)"),
    (hetero(num_neighbors={CITES: [1]}), "must cover every edge type, but lacks"),
    (hetero(num_neighbors={("a", "b", "c"): [1]}), "names the edge type"),
    (
        hetero(num_neighbors=dict.fromkeys(random_hetero().edge_types, (1,)) | {CITES: []}),
        "hops must be the same across all",
    ),
    (hetero(data=with_both_times(), time_attr="time"), "names both"),
    (hetero(input_nodes="venue", time_attr="node_time"), r"data\['venue'\] have no time"),
    ({"neighbor_sampler": object()}, "must be a PyG BaseSampler"),
    (
        {"neighbor_sampler": NeighborSampler(graph(), [1]), "sampling": "labor"},
        "supersedes sampling",
    ),
    ({"transform": "relu"}, "transform must be callable"),
    ({"batch_size": 0}, "batch_size must be at least 1"),
    ({"num_workers": -1}, "num_workers must be at least 0"),
    ({"prefetch_factor": 0}, "prefetch_factor must be at least 1"),
    ({"timeout": -1}, "timeout must be a number of seconds"),
    ({"timeout": 10**400}, "timeout must be a number of seconds"),
    ({"sampler": torch.tensor(1)}, "sampler must be iterable"),
    ({"timeout": 1, "num_workers": 0}, "timeout needs worker threads"),
    ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
    ({"seed": -1}, "seed must be at least 0"),
    ({"seed": 1, "generator": torch.Generator()}, "Pass only one"),
    ({"generator": 1}, "must be a torch.Generator"),
    ({"batchsize": 4}, "unexpected keyword argument 'batchsize'"),
    ({"exclude_seed_edges": True}, "unexpected keyword argument"),
]

LINK_CASES = [
    ({"edge_label_index": [[0], [60]]}, r"edge_label_index\[1\] holds 60"),
    ({"edge_label_index": torch.zeros(5, 2).long()}, r"shape \[2, n\]"),
    ({"edge_label_index": WRITES}, "edge_label_index must hold integer node ids"),
    ({"edge_label": torch.ones(3)}, r"edge_label must have one entry per link \(300\)"),
    ({"edge_label": torch.ones(300), "neg_sampling": "triplet"}, "cannot be combined with triplet"),
    ({"edge_label": torch.arange(300).byte(), "neg_sampling": "binary"}, "overflows torch.uint8"),
    ({"edge_label_time": torch.zeros(300).long()}, "'time_attr' is not set"),
    ({"time_attr": "node_time"}, "'edge_label_time' is not set"),
    ({"neg_sampling": "hard"}, "neg_sampling must give the mode"),
    ({"neg_sampling": ("triplet", 1.5)}, "whole for 'triplet'"),
    ({"neg_sampling": ("binary", float("nan"))}, "finite amount"),
    ({"neg_sampling_ratio": np.ones(2)}, "neg_sampling_ratio must give"),
    ({"edge_label": torch.ones(300).to_sparse()}, "edge_label must be a dense tensor"),
    ({"neg_sampling_ratio": -1}, "neg_sampling_ratio must give"),
    ({"neg_sampling": ("binary", 1, torch.ones(3))}, r"src_weight must have one entry per node"),
    ({"neg_sampling": ("binary", 1, None, torch.zeros(60))}, "must have a positive entry"),
    ({"dst_negatives": torch.zeros(7).long()}, r"an entry or a row per link \(300\)"),
    ({"dst_negatives": torch.full((300,), 60)}, "dst_negatives holds 60"),
    ({"dst_negatives": torch.zeros(300)}, "dst_negatives must hold integer"),
    ({"sample_direction": "up"}, "sample_direction must be"),
    ({"filter_negatives": True}, "filter_negatives needs neg_sampling"),
    ({"data": random_hetero()}, "must be an edge type or"),
    (
        {"data": random_hetero(), "edge_label_index": ("author", "likes", "paper")},
        "names the edge type",
    ),
    (
        {"data": random_hetero(), "edge_label_index": (("a", "b", "paper"), [[0], [0]])},
        "names the node type 'a'",
    ),
]


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [(NeighborLoader, *case) for case in NODE_CASES]
    + [(LinkNeighborLoader, *case) for case in LINK_CASES],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_when_built(kind, arguments, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        kind(**{"data": random_graph(), "num_neighbors": [2]} | arguments)


@pytest.mark.parametrize("position", [3, -1, 0.5])
def test_a_position_outside_the_seeds(position):
    loader = NeighborLoader(random_graph(), [2], [7, 8, 9], sampler=[position])
    for attempt in (lambda: list(loader), lambda: loader([position])):
        with pytest.raises((ValueError, TypeError), match="positions among the seeds"):
            attempt()


@pytest.mark.parametrize(
    "arguments",
    [
        {"collate_fn": print},
        {"dataset": [1]},
        {"custom_cls": Data},
        {"multiprocessing_context": "spawn"},
        {"worker_init_fn": print, "num_workers": 0},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_an_argument_without_effect_warns_at_the_users_line(arguments):
    with pytest.warns(UserWarning, match=f"{next(iter(arguments))} has no effect") as caught:
        NeighborLoader(random_graph(), [2], **arguments)
    assert caught[0].filename == __file__


def test_seeding_a_type_that_nothing_points_at_warns_once():
    with pytest.warns(UserWarning, match="No edge type ends at 'venue'") as caught:
        batches = list(NeighborLoader(random_hetero(), [2], "venue"))
    assert (len(caught), len(batches)) == (1, 6)
