"""Small graphs, and ways to compare batches."""

import importlib
import subprocess
import sys
import textwrap
import threading

import torch
from torch_geometric.data import Data, HeteroData


def worker_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("salient-worker")]


def run_script(source, timeout=120):
    command = [sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)


def import_ogb(module):
    """`ogb` would look online for updates if it found `outdated`."""
    sys.modules["outdated"] = None
    return importlib.import_module(module)


def random_edges(num_sources, num_targets, count, generator):
    """With parallel edges, self-loops where they can be, and nodes that no edge reaches."""
    sources = torch.randint(num_sources, (count,), generator=generator)
    targets = torch.randint(max(1, num_targets * 4 // 5), (count,), generator=generator)
    edges = torch.stack([sources, targets])
    edges[:, : count // 10] = edges[:, count // 10 : 2 * (count // 10)]
    edges[0, count - count // 10 :] = edges[1, count - count // 10 :] % num_sources
    return edges


def random_graph(num_nodes=60, num_edges=300, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return Data(
        x=torch.randn(num_nodes, 5, generator=generator),
        y=torch.arange(num_nodes),
        edge_index=random_edges(num_nodes, num_nodes, num_edges, generator),
        edge_attr=torch.randn(num_edges, 2, generator=generator),
        node_time=torch.randint(20, (num_nodes,), generator=generator),
        edge_time=torch.randint(20, (num_edges,), generator=generator),
        edge_weight=torch.rand(num_edges, generator=generator) + 0.1,
    )


WRITES = ("author", "writes", "paper")
WRITTEN = ("paper", "rev_writes", "author")
CITES = ("paper", "cites", "paper")
HOSTS = ("venue", "hosts", "paper")
EMPTY = ("author", "knows", "author")
UNREACHED = ("paper", "in", "archive")


def random_hetero(seed=0):
    """`venue` has no features or times, `EMPTY` no edges, and papers never reach `archive`."""
    generator = torch.Generator().manual_seed(seed)
    data = HeteroData()
    for name, count in (("paper", 40), ("author", 25), ("archive", 4)):
        data[name].x = torch.randn(count, 3, generator=generator)
        data[name].node_time = torch.randint(20, (count,), generator=generator)
    data["venue"].num_nodes = 6
    for key, count in ((WRITES, 90), (CITES, 110), (HOSTS, 30), (EMPTY, 0), (UNREACHED, 12)):
        sizes = data[key[0]].num_nodes, data[key[2]].num_nodes
        data[key].edge_index = random_edges(*sizes, count, generator)
    data[WRITTEN].edge_index = data[WRITES].edge_index.flip(0)
    for key, store in data.edge_items():
        count = store.edge_index.size(1)
        store.edge_attr = torch.randn(count, 2, generator=generator)
        if key != HOSTS:
            store.edge_time = torch.randint(20, (count,), generator=generator)
            store.edge_weight = torch.rand(count, generator=generator) + 0.1
    return data


def star(degree, **attributes):
    """Edge `i` runs from node `i + 1` to node 0."""
    edges = torch.stack([torch.arange(1, degree + 1), torch.zeros(degree, dtype=torch.long)])
    return Data(edge_index=edges, num_nodes=degree + 1, **attributes)


def node_stores(data):
    return dict(data.node_items()) if isinstance(data, HeteroData) else {None: data}


def edge_stores(data):
    return dict(data.edge_items()) if isinstance(data, HeteroData) else {None: data}


def ends(edge_type):
    return (None, None) if edge_type is None else (edge_type[0], edge_type[2])


def assert_same_batch(actual, expected):
    assert type(actual) is type(expected)
    assert len(actual.stores) == len(expected.stores)
    for ours, theirs in zip(actual.stores, expected.stores, strict=True):
        assert ours._key == theirs._key
        assert set(ours.keys()) == set(theirs.keys())
        for name, value in theirs.items():
            if isinstance(value, torch.Tensor):
                assert (ours[name].dtype, ours[name].shape) == (value.dtype, value.shape), name
                assert torch.equal(ours[name].to_dense(), value.to_dense()), name
            else:
                assert ours[name] == value, name


def assert_same_batches(actual, expected):
    actual, expected = list(actual), list(expected)
    assert len(actual) == len(expected) > 0
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_batch(ours, theirs)
