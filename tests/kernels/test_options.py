"""What `sample_on` and `gather_on` refuse, and where "auto" samples."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import salient
from salient import Graph, LinkNeighborLoader, NeighborLoader
from salient.graph.index import CscIndex
from salient.graph.topology import Topology
from salient.nn import GraphSAGE
from tests.kernels.cases import assert_as_on_host
from tests.support import assert_same_batches, random_graph

nodes = functools.partial(NeighborLoader, num_neighbors=[3, 2], batch_size=40, seed=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_on": "device"}, "sample_on='device' needs device"),
        ({"sample_on": "auto"}, "sample_on='auto' needs device"),
        ({"gather_on": "device"}, "gather_on='device' needs device"),
        ({"sample_on": "cuda", "device": "cpu"}, "sample_on must be .*'auto'.*'cuda'"),
        ({"sample_on": None, "device": "cpu"}, "sample_on must be"),
        ({"gather_on": "auto", "device": "cpu"}, "gather_on must be .*'device'.*'auto'"),
        ({"gather_on": "device", "device": "cpu", "filter_per_worker": True}, "Leave one of them"),
    ],
    ids=str,
)
def test_bad_values(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nodes(random_graph(), **options)


def timed_graph():
    data = random_graph()
    data.time, data.weight = torch.arange(data.num_nodes), torch.rand(data.num_edges)
    return data


@pytest.mark.parametrize(
    ("loader", "options"),
    [
        (NeighborLoader, {"time_attr": "time"}),
        (NeighborLoader, {"weight_attr": "weight"}),
        (NeighborLoader, {"disjoint": True}),
        (NeighborLoader, {"sampling": "labor"}),
        (NeighborLoader, {"subgraph_type": "induced"}),
        (NeighborLoader, {"subgraph_type": "bidirectional"}),
        (NeighborLoader, {"num_neighbors": [2, -1]}),
        (NeighborLoader, {"num_neighbors": [129]}),
        (NeighborLoader, {"transform_sampler_output": lambda out: out}),
        (NeighborLoader, {"filter_per_worker": True, "transform": lambda batch: batch}),
        (LinkNeighborLoader, {"exclude_seed_edges": True}),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_a_mode_that_is_not_covered(device, loader, options):
    usual = {"num_neighbors": [2, 2], "batch_size": 200, "seed": 0}
    make = functools.partial(loader, timed_graph(), **usual | options)
    with pytest.raises(ValueError, match=f"does not cover .*{next(iter(options))}"):
        make(device=device, sample_on="device")
    assert assert_as_on_host(make, device=device, sample_on="auto").stats.sampled_on == "host"


def test_auto_takes_the_device_where_it_can(device):
    make = functools.partial(nodes, random_graph())
    assert assert_as_on_host(make, device=device, sample_on="auto").stats.sampled_on == "device"


def test_features_on_disk_stay_with_the_host(device, tmp_path):
    salient.save(random_graph(), tmp_path / "store")
    make = functools.partial(nodes, salient.load(tmp_path / "store", host_cache="1KB"))
    assert assert_as_on_host(make, device=device, sample_on="auto").stats.sampled_on == "host"
    assert assert_as_on_host(make, device=device, sample_on="device").stats.reads > 0
    with pytest.warns(UserWarning, match=r"leaves data\.x to the host"):
        assert_as_on_host(make, device=device, gather_on="device")


@pytest.mark.parametrize("seeds", [[0, 10**6], [-1]])
def test_bad_seeds_give_the_hosts_error(device, seeds):
    def error(**options):
        with pytest.raises((IndexError, ValueError)) as caught:
            list(nodes(random_graph(), input_nodes=torch.tensor(seeds), **options))
        return caught.type, str(caught.value)

    assert error(device=device, sample_on="device") == error()


@pytest.mark.parametrize(
    ("offsets", "sources"), [([0, 1, 3], [0, 1, 2]), ([0, 1, 3], [0, -1, 1]), ([0, 9, 3], [0] * 3)]
)
def test_a_damaged_index_gives_the_hosts_error(device, offsets, sources):
    index = CscIndex(np.array(offsets), np.array(sources, np.int32), None, 2)
    graph = Graph._from_parts(Topology({None: 2}, {None: index}), Data(num_nodes=2), {})
    with pytest.raises(ValueError, match="damaged"):
        list(nodes(graph))
    with pytest.raises(ValueError, match="damaged"):
        nodes(graph, device=device, sample_on="device")


@pytest.mark.parametrize(
    ("module", "kernel", "message"),
    [
        ("salient.kernels.sample", "draw", r"differs .* in data\.(n_id|e_id).*sample_on='host'"),
        ("salient.features.device", "gather", r"differs .* in data\.\w+.*gather_on='host'"),
    ],
)
def test_a_wrong_first_batch_is_caught(device, monkeypatch, module, kernel, message):
    def wrong(*arguments, **_):
        arguments[1 if kernel == "draw" else 2].fill_(1)

    monkeypatch.setattr(f"{module}.{kernel}", wrong)
    with pytest.raises(RuntimeError, match=message):
        next(iter(nodes(random_graph(), device=device, sample_on="device")))


def test_infer_gives_the_same_outputs(device):
    data, model = random_graph(), GraphSAGE(5, 8, 2, 3, dropout=0.0).to(device)
    infer = functools.partial(salient.infer, model, data, seed=1)
    expected = infer(num_neighbors=[3, 2])
    torch.testing.assert_close(infer(num_neighbors=[3, 2], sample_on="device"), expected)
    with pytest.raises(ValueError, match="does not cover num_neighbors"):
        infer(num_neighbors=[3, 200], sample_on="device")
    with pytest.raises(ValueError, match="gather_on"):
        salient.infer(model, data, exact=True, gather_on="device")


def test_without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "salient.kernels", raising=False)
    with pytest.raises(ImportError, match="sample_on='device' needs Triton"):
        nodes(random_graph(), device="cpu", sample_on="device")
    loader = nodes(random_graph(), device="cpu", sample_on="auto")
    assert_same_batches(loader, nodes(random_graph()))


def test_kernels_are_imported_on_demand_and_need_a_gpu_or_the_interpreter(interpreter):
    program = """
import sys, salient, tests.support
data = tests.support.random_graph()
list(salient.NeighborLoader(data, [2], batch_size=50, device="cpu"))
print("salient.kernels" in sys.modules)
salient.NeighborLoader(data, [2], device="cpu", gather_on="device")
"""
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=environment, text=True, capture_output=True, check=False)
    assert done.stdout == "False\n"
    assert "gather_on='device' needs a GPU, or TRITON_INTERPRET=1" in done.stderr
