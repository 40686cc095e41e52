"""One loader, or one epoch, in the hands of two threads."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from salient import NeighborLoader
from tests.support import random_graph


def on_two_threads(function):
    with ThreadPoolExecutor(2) as pool:
        return [each.result() for each in [pool.submit(function), pool.submit(function)]]


def test_two_epochs_start_together_on_kept_workers():
    options = {"persistent_workers": True, "worker_init_fn": lambda _: time.sleep(0.1)}
    loader = NeighborLoader(random_graph(), [2], batch_size=10, num_workers=1, **options)
    both = threading.Barrier(2)

    def epoch():
        batches = iter(loader)
        both.wait(10)
        return len(list(batches))

    assert on_two_threads(epoch) == [6, 6]
    loader.close()


@pytest.mark.parametrize("workers", [0, 1])
def test_two_threads_take_each_batch_once(workers):
    slow = {"transform": lambda batch: time.sleep(0.02) or batch, "filter_per_worker": True}
    batches = iter(NeighborLoader(random_graph(), [2], batch_size=10, num_workers=workers, **slow))
    first, second = on_two_threads(lambda: [batch.input_id for batch in batches])
    assert sorted(torch.cat(first + second).tolist()) == list(range(60))


def test_a_worker_cannot_close_its_loader():
    loader = NeighborLoader(
        random_graph(),
        [2],
        num_workers=1,
        transform=lambda _: loader.close(),
        filter_per_worker=True,
    )
    with pytest.raises(RuntimeError, match="one of them cannot call it"):
        list(loader)
