"""The device's gather against the host's, behind every sampler."""

import functools

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

from salient import NeighborLoader
from salient._arrays import as_array
from tests.kernels.cases import assert_as_on_host, on_host
from tests.modes import MODES
from tests.support import assert_same_batches, random_graph

SAMPLED_ON_DEVICE = {
    *("uniform", "replace", "cached", "plain_links", "binary_links", "matrix", "sharded", "blocks"),
    *("hetero_uniform", "hetero_links", "hetero_binary_links", "stored", "int8", "reordered"),
    "aggregated",
}
ON_DISK = {"zstd", "on_disk", "two_caches", "reordered_on_disk", "aggregated_on_disk"}


@pytest.mark.filterwarnings("ignore:Sparse", "ignore:gather_on='device' leaves data.x")
@pytest.mark.parametrize("mode", MODES)
def test_every_mode(device, mode, tmp_path):
    options = {"batch_size": 45, "shuffle": True, "seed": 5}
    make = functools.partial(MODES[mode], random_graph(), tmp_path, **options)
    loader = assert_as_on_host(make, device=device, sample_on="auto", gather_on="device")
    assert loader.stats.sampled_on == ("device" if mode in SAMPLED_ON_DEVICE else "host")
    assert (loader.stats.bytes_sliced > 0) == (mode in ON_DISK)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    "mode", ["uniform", "hetero_links", "matrix", "cached", "reordered", "zstd"]
)
def test_the_host_may_gather_behind_the_devices_sampler(device, mode, tmp_path):
    make = functools.partial(MODES[mode], random_graph(), tmp_path, batch_size=45, seed=5)
    loader = assert_as_on_host(make, device=device, sample_on="device", gather_on="host")
    assert loader.stats.sampled_on == "device"
    assert loader.stats.bytes_sliced > 0


def bits(*shape, dtype=torch.uint8):
    """Any pattern, so that floats include NaN's of every kind."""
    size = dtype.itemsize
    return torch.randint(256, (*shape[:-1], shape[-1] * size), dtype=torch.uint8).view(dtype)


DTYPES = [
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float8_e4m3fn),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex128),
]
LAYOUTS = {
    **{str(dtype): functools.partial(bits, 50, 3, dtype=dtype) for dtype in DTYPES},
    "bool": lambda: torch.rand(50, 5) < 0.5,
    "vector": lambda: bits(50, dtype=torch.int16),
    "no columns": lambda: torch.empty(50, 0),
    "wider than a tile": lambda: bits(50, 33_001),
    "three axes": lambda: bits(50, 3, 4, dtype=torch.float32),
    "transposed": lambda: bits(7, 50, dtype=torch.float32).t(),
    "some columns": lambda: bits(50, 16)[:, 3:11],
    "every other": lambda: bits(100, 6, 4, dtype=torch.int16)[::2, ::2],
    "expanded rows": lambda: bits(1, 4, dtype=torch.int32).expand(50, 4),
    "expanded columns": lambda: bits(50, 1, dtype=torch.int32).expand(50, 4),
    "backwards": lambda: bits(50, 6, dtype=torch.int32).numpy()[::-1, ::-2],
    "unaligned": lambda: np.frombuffer(bits(401).numpy(), np.int64, offset=1),
}


@pytest.mark.parametrize("feature_cache", [None, 0.4, 1.0])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_dtype_and_layout(device, layout, feature_cache):
    data = Data(x=LAYOUTS[layout](), edge_index=random_graph(50, 200).edge_index)
    make = functools.partial(NeighborLoader, data, [2], batch_size=30, seed=0)
    loader = make(device=device, gather_on="device", feature_cache=feature_cache)
    for ours, theirs in zip(loader, make(), strict=True):
        assert (ours.x.dtype, ours.x.shape) == (theirs.x.dtype, theirs.x.shape)
        assert as_array(ours.x.cpu()).tobytes() == as_array(theirs.x).tobytes()
    assert loader.stats.bytes_sliced == 0


def test_an_attribute_whose_rows_lie_along_another_axis(device):
    data = random_graph()
    data.other_index = torch.randint(99, (3, data.num_edges))
    make = functools.partial(NeighborLoader, data, [3], batch_size=25, seed=0)
    assert (
        next(iter(assert_as_on_host(make, device=device, gather_on="device"))).other_index.size(0)
        == 3
    )


@pytest.mark.parametrize("feature_cache", [0.3, 1.0])
@pytest.mark.parametrize("mode", ["uniform", "hetero_uniform", "int8", "reordered"])
def test_the_cache_has_the_hosts_hits(device, mode, feature_cache, tmp_path):
    options = {"batch_size": 30, "seed": 5, "device": device, "feature_cache": feature_cache}
    ours = MODES[mode](random_graph(), tmp_path, gather_on="device", **options)
    theirs = MODES[mode](random_graph(), tmp_path, **options)
    assert_same_batches(on_host(ours), on_host(theirs))
    assert type(ours.stats.cache_hits) is int
    assert ours.stats.cache_hits == theirs.stats.cache_hits > 0
    assert ours.stats.cache_lookups == theirs.stats.cache_lookups


@pytest.mark.parametrize("width", [3, 150_000], ids=["copied", "locked"])
def test_each_epoch_sees_the_attributes_as_they_are(device, width):
    data = random_graph()
    data.x = torch.randn(60, width)
    loader = NeighborLoader(data, [2], batch_size=60, device=device, gather_on="device")
    for change in (lambda: None, data.x.numpy().sort, lambda: data.update({"x": data.x + 1})):
        change()
        (batch,) = on_host(loader)
        assert torch.equal(batch.x, data.x[batch.n_id])


def test_features_may_move_to_shared_memory_in_mid_epoch(device):
    data = random_graph()
    data.x = torch.randn(data.num_nodes, 200_000)
    make = functools.partial(NeighborLoader, data, [1], range(6), batch_size=1, seed=0)
    epoch = iter(make(device=device, gather_on="device"))
    first = next(epoch)
    data.x.share_memory_()
    assert_same_batches(on_host([first, *epoch]), make())


def test_trainable_features_keep_their_gradient(device):
    data = random_graph()
    data.x = torch.nn.Parameter(data.x)
    batch = next(iter(NeighborLoader(data, [2], batch_size=9, device=device, sample_on="device")))
    batch.x.sum().backward()
    assert data.x.grad[:, 0].nonzero().flatten().tolist() == sorted(batch.n_id.tolist())
