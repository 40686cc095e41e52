"""The same promises as on the simulated accelerator, on a real one."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Data

import salient
from salient import NeighborLoader
from salient.convert.options import ConvertOptions
from salient.convert.recoding import recode
from salient.graph import residency
from salient.nn import GraphSAGE
from salient.pipeline.accelerator import Accelerator
from tests.pipeline.cases import LOADERS
from tests.support import assert_same_batches, random_graph

pytestmark = pytest.mark.gpu

SLOW_KERNEL_CYCLES = 10_000_000


def read_behind_a_slow_kernel(batches):
    seen = []
    for batch in batches:
        torch.cuda._sleep(SLOW_KERNEL_CYCLES)
        assert all(v.is_cuda for s in batch.stores for v in s.values() if torch.is_tensor(v))
        seen.append(batch.clone())
        del batch
    return [batch.cpu() for batch in seen]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 0}, {"feature_cache": 0.4}, {"feature_cache": 1.0}], ids=str
)
@pytest.mark.parametrize("kind", LOADERS)
def test_batches_equal_the_cpu_path(kind, options):
    seen = read_behind_a_slow_kernel(LOADERS[kind](100, device="cuda", **options))
    assert_same_batches(seen, LOADERS[kind](100))


@pytest.mark.parametrize("feature_cache", [None, 0.4, 1.0])
@pytest.mark.parametrize("kind", LOADERS)
def test_the_gpu_samples_and_gathers_behind_a_slow_model(kind, feature_cache):
    options = {"sample_on": "auto", "gather_on": "device", "feature_cache": feature_cache}
    loader = LOADERS[kind](100, device="cuda", **options)
    assert_same_batches(read_behind_a_slow_kernel(loader), LOADERS[kind](100))
    assert loader.stats.sampled_on == ("host" if kind == "links" else "device")


@pytest.mark.parametrize("is_stored", [False, True])
def test_large_arrays_are_read_from_locked_memory(monkeypatch, tmp_path, is_stored):
    monkeypatch.setattr(residency, "_SHARE_OF_FREE_MEMORY", 0)
    generator = torch.Generator().manual_seed(0)
    edges = torch.randint(200_000, (2, 6_000_000), generator=generator)
    data = Data(x=torch.randn(200_000, 50, generator=generator), edge_index=edges)
    if is_stored:
        salient.save(data, tmp_path / "store")
        data = salient.load(tmp_path / "store")
    make = functools.partial(NeighborLoader, data, [9, 9], range(5000), batch_size=256, seed=0)
    try:
        loader = make(device="cuda", sample_on="device")
    except MemoryError as error:
        if is_stored:
            pytest.skip(f"this system does not lock a mapped file: {error}")
        raise
    assert_same_batches(read_behind_a_slow_kernel(loader), make())
    assert is_stored or data.x.is_pinned()
    loader.close()
    assert is_stored or not data.x.is_pinned()


@pytest.mark.parametrize("options", [{}, {"feature_cache": 0.4}], ids=str)
def test_batches_equal_the_cpu_path_when_copies_are_late(monkeypatch, options):
    upload = Accelerator.upload

    def late(self, value):
        torch.cuda._sleep(SLOW_KERNEL_CYCLES // 10)  # On the copy stream, which is current here.
        return upload(self, value)

    monkeypatch.setattr(Accelerator, "upload", late)
    seen = [batch.clone() for batch in LOADERS["nodes"](100, device="cuda", **options)]
    assert_same_batches([batch.cpu() for batch in seen], LOADERS["nodes"](100))


def save_features(folder, **encoding):
    """Columns range from float16's subnormals to near its largest, to show any other rounding."""
    data = random_graph(2000, 20_000)
    data.x = torch.randn(2000, 21) * torch.logspace(-7, 4, 21)
    salient.save(data, folder / "source")
    recode(folder / "source", folder / "store", ConvertOptions(**encoding))
    return folder / "store"


def loader_over(path, host_cache=None, **options):
    graph = salient.load(path, host_cache=host_cache)
    return NeighborLoader(graph, [4, 3], batch_size=20, shuffle=True, seed=1, **options)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 0}, {"feature_cache": 0.4}, {"feature_cache": 1.0}], ids=str
)
def test_int8_is_restored_to_the_bits_that_the_host_gives(tmp_path, options):
    path = save_features(tmp_path, dtype="int8")
    loader = loader_over(path, device="cuda", **options)
    seen = read_behind_a_slow_kernel(loader)
    assert_same_batches(seen, loader_over(path))
    as_float16 = sum(v.nbytes for batch in seen for v in batch.values() if torch.is_tensor(v))
    assert loader.stats.bytes_copied < as_float16


@pytest.mark.parametrize(
    "encoding", [{}, {"dtype": "int8", "reorder": True, "compress": "zstd"}], ids=str
)
def test_a_host_cache_beside_a_device_cache(tmp_path, encoding):
    path = save_features(tmp_path, **encoding)
    loader = loader_over(path, "10KB", device="cuda", feature_cache="10KB")
    assert_same_batches(read_behind_a_slow_kernel(loader), loader_over(path))
    stats = loader.stats
    assert min(stats.cache_hits, stats.host_cache_hits, stats.reads) > 0
    assert stats.host_cache_lookups == stats.nodes - stats.cache_hits


def test_a_stored_x_moves_to_the_gpu(tmp_path):
    x = salient.load(save_features(tmp_path, dtype="int8")).x
    assert x.pin_memory().is_pinned()
    for moved in (x.cuda(), x[:].to("cuda"), torch.nn.Embedding.from_pretrained(x).cuda().weight):
        assert moved.is_cuda
        assert torch.equal(moved.cpu(), x)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_adj_t():
    data = Data(adj_t=(torch.rand(200, 200) < 0.1).float().to_sparse_csr(), num_nodes=200)

    def matrices(**options):
        for batch in NeighborLoader(data, [3, 3], batch_size=4, seed=0, **options):
            torch.cuda._sleep(SLOW_KERNEL_CYCLES)
            yield batch.adj_t

    for ours, expected in zip(list(matrices(device="cuda")), matrices(), strict=True):
        assert torch.equal(ours.cpu().to_dense(), expected.to_dense())


def test_a_consumer_on_its_own_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        seen = read_behind_a_slow_kernel(LOADERS["nodes"](100, device="cuda"))
    assert_same_batches(seen, LOADERS["nodes"](100))


def test_a_user_may_copy_a_pinned_batch_and_drop_it():
    def copy(batch):
        assert batch.x.is_pinned()
        return batch.to("cuda", non_blocking=True)

    seen = read_behind_a_slow_kernel(map(copy, LOADERS["nodes"](200, pin_memory=True)))
    assert_same_batches(seen, LOADERS["nodes"](200))


@pytest.mark.parametrize(
    "options", [{}, {"device": "cuda"}, {"device": "cuda", "sample_on": "device"}], ids=str
)
def test_data_that_is_already_on_the_gpu(options):
    loader = NeighborLoader(random_graph().cuda(), [3, 3], batch_size=8, seed=0, **options)
    batches = list(loader)
    assert batches[0].x.is_cuda
    assert batches[0].edge_index.is_cuda
    assert batches[0].n_id.is_cuda == bool(options)
    expected = NeighborLoader(random_graph(), [3, 3], batch_size=8, seed=0)
    assert_same_batches([batch.cpu() for batch in batches], expected)


def test_the_samplers_counts_are_back_before_they_are_needed(monkeypatch):
    options = {"batch_size": 64, "device": "cuda", "sample_on": "device"}
    epoch, waits = iter(NeighborLoader(random_graph(4000, 60_000), [5, 5], **options)), []
    next(epoch)
    monkeypatch.setattr(Accelerator, "wait_for", lambda _, event: waits.append(not event.query()))
    for _ in range(20):
        torch.cuda.synchronize()  # As a model's step lets it.
        next(epoch)
    assert waits
    assert not any(waits)


@pytest.mark.parametrize("sample_on", ["host", "device"])
@pytest.mark.parametrize("feature_cache", [None, 0.3])
def test_training_never_makes_the_host_wait(feature_cache, sample_on):
    options = {"batch_size": 64, "device": "cuda", "feature_cache": feature_cache}
    loader = NeighborLoader(random_graph(4000, 60_000), [5, 5], sample_on=sample_on, **options)
    epoch = iter(loader)
    next(epoch)  # Which is compared with the host's.
    model = GraphSAGE(5, 16, 2, 3, dropout=0.5).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    before = [parameter.clone() for parameter in model.parameters()]
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in epoch:
            optimizer.zero_grad()
            F.cross_entropy(model(batch), batch.y[: batch.batch_size] % 3).backward()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not any(map(torch.equal, before, model.parameters()))
