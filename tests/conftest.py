import contextlib
import gc
import os
import resource
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

# Triton reads this on being imported, which PyG sees to.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

from salient import _native, _system
from salient.nn.backends import triton_on_cpu
from salient.pipeline import accelerator
from tests.pipeline.simulated import SimulatedAccelerator
from tests.support import worker_threads


def pytest_addoption(parser):
    parser.addoption("--scale", type=int, default=1, help="How many times longer to fuzz and soak")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture
def real_data():
    """The folder of public graphs that docs/contributing.md describes."""
    folder = os.environ.get("SALIENT_TEST_DATA")
    if not folder:
        pytest.skip("needs real graphs: set SALIENT_TEST_DATA to their folder")
    return Path(folder)


@pytest.fixture
def peer():
    """PyG's own loaders, backed by pyg-lib and torch-sparse."""
    if not (WITH_PYG_LIB and WITH_TORCH_SPARSE):
        if os.environ.get("SALIENT_REQUIRE_PEER"):
            pytest.fail("pyg-lib or torch-sparse does not import in the peer environment")
        pytest.skip("needs pyg-lib and torch-sparse: run `make test-peer`")
    import torch_geometric.loader

    return torch_geometric.loader


@pytest.fixture
def small_machine(monkeypatch):
    """Salient sees 256 MB of memory. Should it ignore that, allocations fail 3 GB later."""
    memory, limits = psutil.virtual_memory(), resource.getrlimit(resource.RLIMIT_AS)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory._replace(total=256_000_000))
    _system.total_memory.cache_clear()
    if limits[0] == resource.RLIM_INFINITY:
        mapped = psutil.Process().memory_info().vms
        resource.setrlimit(resource.RLIMIT_AS, (mapped + (3 << 30), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)
    _system.total_memory.cache_clear()


@pytest.fixture
def simulated(monkeypatch):
    """The device that loaders get for `device="cuda"` and for `pin_memory=True`."""
    device = SimulatedAccelerator()
    monkeypatch.setattr(accelerator, "open_device", lambda _: device)
    monkeypatch.setattr(accelerator, "open_for_pinning", lambda: device)
    yield device
    device.stop()


@pytest.fixture
def standin():
    """The imitation cards' counts, from zero. A test that takes it must have the mark `gpu`."""
    if not hasattr(torch.cuda, "standin"):
        pytest.skip("needs the stand-in: run `make test-cuda`")
    torch.cuda.standin.counts.reset()
    return torch.cuda.standin.counts


@pytest.fixture(autouse=True)
def _swallowing_no_fault_of_the_standin():
    yield
    if hasattr(torch.cuda, "standin"):
        faults, torch.cuda.standin.faults[:] = list(torch.cuda.standin.faults), []
        assert not faults


@pytest.fixture
def interpreter():
    """Triton's, which runs the kernels wherever there is no GPU."""
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs TRITON_INTERPRET=1")
    return pytest.importorskip("triton.runtime.interpreter")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Each that can run kernels."""
    if request.param == "cpu":
        request.getfixturevalue("interpreter")
    return request.param


@pytest.fixture(params=["native", "interpreter", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """The device on which to run, under each back end."""
    is_interpreted = request.param == "interpreter" and request.getfixturevalue("interpreter")
    with triton_on_cpu() if is_interpreted else contextlib.nullcontext():
        yield "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(params=[0, 256, 512])
def vector_bits(request):
    """Each of the native core's vector paths that this processor has."""
    _native.limit_vectors(request.param)
    yield request.param
    _native.limit_vectors(512)


@pytest.fixture(autouse=True)
def _seeded_and_leaving_no_threads():
    torch.manual_seed(0)
    yield
    if worker_threads():
        gc.collect()
    assert not worker_threads()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
