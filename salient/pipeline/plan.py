"""Which seeds each batch of an epoch gets, and its randomness."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from salient._arrays import Array
from salient._checks import brief, integer
from salient.graph import values
from salient.pipeline.stats import LoaderStats
from salient.sampling.sampler import draw_key

_KEY_LIMIT = 2**64
_SHUFFLING, _SAMPLING, _CALLING = range(3)


@dataclass(slots=True)
class Task:
    """One batch to make. Its result depends on nothing else, whichever thread makes it."""

    positions: Array
    """Among the loader's seeds."""
    random_key: int
    stats: LoaderStats = field(default_factory=LoaderStats)
    bytes_held: int = 0
    """By the batch while it waits to be delivered."""


class Randomness:
    """Derives each epoch's keys from (seed, epoch, rank), or else draws them from a generator."""

    def __init__(self, seed: Any, generator: Any) -> None:
        if generator is not None and not isinstance(generator, torch.Generator):
            raise TypeError(f"generator must be a torch.Generator, but is {brief(generator)}.")
        if seed is not None and generator is not None:
            raise ValueError("seed and generator both decide the batches. Pass only one of them.")
        self._seed = None if seed is None else integer("seed", seed, least=0, most=_KEY_LIMIT - 1)
        self._epoch = 0
        self._calls = 0

    def set_epoch(self, epoch: int, generator: torch.Generator | None) -> None:
        self._epoch = epoch
        if self._seed is None:  # From here on an epoch's number decides its batches.
            self._seed = draw_key(generator)

    def next_epoch(self, generator: torch.Generator | None) -> tuple[int, int]:
        """The keys for shuffling and for sampling."""
        seed, epoch = (draw_key(generator), 0) if self._seed is None else (self._seed, self._epoch)
        self._epoch += 1
        return _derive(seed, _SHUFFLING, epoch), _derive(seed, _SAMPLING, epoch)

    def next_call(self, generator: torch.Generator | None) -> int:
        """The key of a batch that is made outside any epoch."""
        self._calls += 1
        if self._seed is None:
            return draw_key(generator)
        return _derive(self._seed, _CALLING, self._calls)


def split_evenly(
    num_seeds: int, batch_size: int, drop_last: bool, shuffle_key: int | None
) -> Iterator[Array]:
    """What torch's default samplers yield, without a Python integer for every seed."""
    order = (
        None if shuffle_key is None else np.random.default_rng(shuffle_key).permutation(num_seeds)
    )
    stop = num_seeds - num_seeds % batch_size if drop_last else num_seeds
    for start in range(0, stop, batch_size):
        end = min(start + batch_size, stop)
        yield np.arange(start, end) if order is None else order[start:end]


def read_positions(name: str, index: Any, num_seeds: int) -> Array:
    positions = np.atleast_1d(values.integers(name, index, "positions among the seeds"))
    values.check_vector(name, positions)
    values.check_range(name, positions, num_seeds, "positions among the seeds")
    return positions.astype(np.int64)


def number_tasks(batches: Iterable[Array], sampling_key: int) -> Iterator[Task]:
    for number, positions in enumerate(batches):
        yield Task(positions, (sampling_key + number) % _KEY_LIMIT)


def _derive(seed: int, use: int, count: int) -> int:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = torch.distributed.get_rank() if distributed else 0
    sequence = np.random.SeedSequence(seed, spawn_key=(use, rank, count))
    return int(sequence.generate_state(1, np.uint64)[0])
