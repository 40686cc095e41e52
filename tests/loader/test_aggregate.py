"""`aggregate` against the plain batch of the same seed, on the host and on the device."""

import functools
import pickle

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader, NeighborSampler
from tests.kernels.cases import on_host, random_loader
from tests.modes import MODES
from tests.support import assert_same_batch, assert_same_batches, random_graph

REFUSED = {"induced": "hops", "bidirectional": "hops"}
REFUSED |= {name: "homogeneous" for name in MODES if name.startswith("hetero")}
COVERED = [name for name in MODES if name not in (*REFUSED, "matrix") and "aggregate" not in name]
nodes = functools.partial(NeighborLoader, num_neighbors=[3, 2], batch_size=25, seed=1)


def reduced(plain, kind):
    """The batch that `aggregate` must give, worked out one edge at a time."""
    count, edges = sum(plain.num_sampled_nodes[:-1]), sum(plain.num_sampled_edges[:-1])
    sums, x = np.zeros((count, plain.x.size(1)), np.float32), plain.x.float().numpy()
    for source, target in plain.edge_index.T.tolist():
        sums[target] += x[source]
    if kind == "mean":
        sums /= np.bincount(plain.edge_index[1], minlength=count).clip(1)[:, None].astype("f4")
    cut = plain.clone()
    for name, value in plain.items():
        if name in ("x", "y", "n_id", "batch") or name.startswith("node_"):
            cut[name] = value[:count]
        elif name == "e_id" or (name.startswith("edge_") and "label" not in name):
            cut[name] = value[:, :edges] if name == "edge_index" else value[:edges]
    if "num_nodes" in plain:
        cut.num_nodes = count
    cut.num_sampled_nodes, cut.num_sampled_edges = (
        each[:-1] for each in (plain.num_sampled_nodes, plain.num_sampled_edges)
    )
    cut.x_neighbors = torch.from_numpy(sums)
    return cut


def assert_reduced(make, kind="mean", **options):
    loader = make(aggregate=kind, **options)
    assert_same_batches(on_host(loader), [reduced(batch, kind) for batch in make()])
    return loader


@pytest.mark.parametrize("kind", ["mean", "sum"])
@pytest.mark.parametrize("mode", COVERED)
def test_every_mode(mode, kind, tmp_path):
    make = functools.partial(
        MODES[mode], random_graph(), tmp_path, batch_size=25, seed=5, shuffle=True
    )
    assert_reduced(make, kind)


@pytest.mark.filterwarnings("ignore:gather_on='device' leaves")
@pytest.mark.parametrize("mode", COVERED)
def test_every_mode_on_the_device(device, mode, tmp_path):
    make = functools.partial(
        MODES[mode], random_graph(), tmp_path, batch_size=45, seed=5, shuffle=True
    )
    assert_reduced(make, device=device, sample_on="auto", gather_on="device")


@pytest.mark.parametrize("number", range(0, 24, 2))
def test_random_cases_on_the_device(device, number):
    options = {"gather_on": "host"} if number % 3 == 0 else {"feature_cache": number / 22}
    make = random_loader(number)
    assert_reduced(
        make, ["mean", "sum"][number % 8 // 4], device=device, sample_on="device", **options
    )


def awkward_features(dtype, width):
    """With subnormals, and sums beyond float16."""
    return (torch.randn(60, width) * torch.logspace(-7, 4, width)).to(dtype)


LAYOUTS = {
    "contiguous": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "a slice": lambda x: torch.cat([x, x], 1)[:, 1 : x.size(1) + 1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_each_dtype_and_layout(device, vector_bits, dtype, layout):
    data = Data(
        x=LAYOUTS[layout](awkward_features(dtype, 37)), edge_index=random_graph().edge_index
    )
    assert_reduced(functools.partial(nodes, data), "sum")
    if vector_bits == 512:
        assert_reduced(functools.partial(nodes, data), "sum", device=device, gather_on="device")


def test_every_float16_is_read_exactly(vector_bits):
    x = torch.arange(-(2**15), 2**15).short().view(torch.float16).view(1, -1)
    data = Data(x=x, edge_index=torch.zeros(2, 1, dtype=torch.int64))
    (batch,) = NeighborLoader(data, [1], aggregate="sum")
    torch.testing.assert_close(batch.x_neighbors, x.float(), rtol=0, atol=0, equal_nan=True)


def test_int8_on_every_vector_path(vector_bits, tmp_path):
    data = random_graph().update({"x": awkward_features(torch.float32, 37)})
    assert_reduced(functools.partial(MODES["int8"], data, tmp_path, batch_size=25, seed=5))


@pytest.mark.parametrize("fanout", [[4], [3, 0], [0, 3], [0]])
def test_one_hop_and_empty_hops(device, fanout):
    make = functools.partial(nodes, random_graph(), num_neighbors=fanout, input_nodes=[5, 0, 5])
    assert_reduced(make)
    assert_reduced(make, device=device, sample_on="device")


@pytest.mark.parametrize("filter_per_worker", [True, False])
def test_with_a_transform_and_a_shared_sampler(filter_per_worker):
    data = random_graph()
    options = {"filter_per_worker": filter_per_worker, "transform": lambda batch: batch}
    sampler = NeighborSampler(data, [3, 2])
    assert_reduced(functools.partial(nodes, data, neighbor_sampler=sampler, **options))


def test_a_loader_is_pickled_and_called():
    loader = pickle.loads(pickle.dumps(nodes(random_graph(), aggregate="mean")))
    assert_same_batch(loader([3, 4]), reduced(nodes(random_graph())([3, 4]), "mean"))


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_matrix_has_the_remaining_edges(tmp_path):
    make = functools.partial(MODES["matrix"], random_graph(), tmp_path, batch_size=9, seed=0)
    cut, plain = next(iter(make(aggregate="sum"))), next(iter(make()))
    count, whole = len(cut.x), plain.adj_t.to_dense()
    assert torch.equal(cut.adj_t.to_dense()[:9], whole[:9, :count])
    torch.testing.assert_close(cut.x_neighbors, (whole.sign() @ plain.x)[:count])


def test_fewer_bytes_reach_the_device(simulated):
    def copied(**options):
        loader = nodes(
            random_graph(5000, 200_000),
            num_neighbors=[3, 9],
            input_nodes=range(25),
            device="cuda",
            **options,
        )
        list(loader)
        return loader.stats.bytes_copied

    assert copied(aggregate="mean") < copied() / 3


@pytest.mark.parametrize("mode", REFUSED)
def test_a_mode_that_cannot_work(mode, tmp_path):
    with pytest.raises(ValueError, match=f"aggregate needs .*{REFUSED[mode]}"):
        MODES[mode](random_graph(), tmp_path, aggregate="mean")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"aggregate": "max"}, "aggregate must be .*'sum'"),
        ({}, {"aggregate": True}, "aggregate must be"),
        ({}, {"num_neighbors": []}, "num_neighbors is empty"),
        ({}, {"transform_sampler_output": print}, "with transform_sampler_output"),
        ({"x": None, "num_nodes": 60}, {}, "needs data.x"),
        ({"x": torch.ones(60)}, {}, "dense matrix"),
        ({"x": torch.ones(60, 2).double()}, {}, "float64"),
        ({"x": torch.ones(60, 2).to(torch.int8)}, {}, "int8 store"),
        ({"x": torch.ones(60, 2).to_sparse()}, {}, "dense matrix"),
        ({"x": torch.ones(60, 2, requires_grad=True)}, {}, "trainable"),
        ({"x_neighbors": torch.ones(60, 2)}, {}, "has that already"),
    ],
)
def test_what_is_refused(changes, options, message):
    data = random_graph()
    for name, value in changes.items():
        data[name] = value
    with pytest.raises((TypeError, ValueError), match=message):
        nodes(data, **{"aggregate": "mean"} | options)
