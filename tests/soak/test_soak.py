"""Long use leaves memory, threads and descriptors flat. `make soak` runs 50 times as long."""

import itertools
import os
import signal

import pytest
import torch

from tests.modes import MODES
from tests.soak.usage import assert_flat
from tests.support import assert_same_batch, random_graph, worker_threads

pytestmark = [pytest.mark.slow, pytest.mark.rss, pytest.mark.timeout(1800)]

NAMES = list(MODES)


@pytest.fixture
def scale(request):
    return request.config.getoption("scale")


@pytest.fixture(scope="module")
def make(tmp_path_factory):
    """A loader in the mode that a number stands for."""
    folder, data = tmp_path_factory.mktemp("stores"), random_graph(1000, 8000)
    data.x = torch.rand(1000, 128)  # So that batches come from the pool.

    def make(number, **options):
        name = NAMES[number % len(NAMES)]
        options = {"batch_size": 8 if "hetero" in name else 64, "num_workers": 2} | options
        return MODES[name](data, folder, shuffle=True, seed=number, timeout=120, **options)

    return make


@pytest.fixture
def make_all(make):
    """A loader in each mode, of which every other one keeps its workers."""
    loaders = []

    def make_all(**options):
        loaders.extend(make(n, persistent_workers=n % 2, **options) for n in range(len(NAMES)))
        return loaders

    yield make_all
    for loader in loaders:
        loader.close()


def test_batches(make_all, scale):
    loaders = make_all()
    lengths = [len(loader) for loader in loaders]
    rounds = -(-2000 * scale // sum(lengths))

    def step(_):
        assert [sum(1 for _ in loader) for loader in loaders] == lengths

    print(f"\nEach step is {sum(lengths)} batches.", end="")
    assert_flat(step, rounds, warm_up=2)


def test_abandoned_iterators(make_all, scale):
    loaders = make_all()

    def step(number):
        batches = iter(loaders[number % len(loaders)])
        kept = list(itertools.islice(batches, number % 3))
        if number % 5 == 0:  # Only the garbage collector ends this one, on whichever thread.
            kept += [batches, kept]

    assert_flat(step, 60 * scale, warm_up=2 * len(loaders))


def test_loaders_made_and_dropped(make, scale):
    def step(number):
        next(iter(make(number, persistent_workers=number % 3 == 0)))
        # A busy worker may be the last to hold the loader, and then stops the others itself.
        for thread in worker_threads():
            thread.join(60)
        assert not worker_threads()

    assert_flat(step, max(20 * scale, len(NAMES)), warm_up=len(NAMES))


@pytest.mark.parametrize("in_workers", [None, True])
def test_exceptions_in_transforms(in_workers, make_all, scale):
    calls = itertools.count()

    def transform(batch):
        return 1 / 0 if next(calls) % 3 == 2 else batch

    loaders = make_all(transform=transform, filter_per_worker=in_workers, feature_cache=None)

    def step(number):
        with pytest.raises(ZeroDivisionError):
            list(loaders[number % len(loaders)])

    assert_flat(step, 30 * scale, warm_up=len(loaders))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_while_workers_run(make_all, scale):
    loaders = make_all()

    def step(number):
        loader = loaders[-1 - number % len(loaders)]
        loader.set_epoch(0)
        batches = iter(loader)
        first = next(batches)
        if (child := os.fork()) == 0:
            code = 1
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                torch.set_num_threads(1)  # OpenMP's threads do not survive a fork either.
                loader.set_epoch(0)
                assert_same_batch(next(iter(loader)), first)
                del batches
                loader.close()
                code = 0
            finally:
                os._exit(code)
        assert 1 + sum(1 for _ in batches) == len(loader)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    for loader in loaders:
        list(loader)
    assert_flat(step, 4 * scale, warm_up=1)
