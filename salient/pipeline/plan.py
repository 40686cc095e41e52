"""This module decides each batch's seeds and random key, and tracks how far a loader has come."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from salient._arrays import Array
from salient._checks import brief, integer
from salient.graph import values
from salient.graph.minibatch import MiniBatch
from salient.pipeline.sharding import (
    Batching,
    Homes,
    Shard,
    from_first_rank,
    group_shard,
    read_shard,
)
from salient.pipeline.shuffling import BlockShuffle
from salient.sampling.sampler import draw_key

STATE_VERSION = 1
# A state of version 1 may lack these, which means that it has no blocks and no parts.
_OPTIONAL_FINGERPRINT = {"shuffle_block": 0, "block_order": 0, "partition": 0}
_COPIED = ("seed", "must_agree", "next_epoch", "calls")
_KEY_LIMIT = 2**64
# These say what a key is for. A saved state resumes exactly only while they and `_derive` stay the
# same.
_SHUFFLING, _SAMPLING, _CALLING = range(3)


@dataclass(frozen=True)
class Order:
    """An order holds the `DataLoader` arguments that decide each batch's seeds."""

    num_seeds: int
    batch_size: int
    shuffle: bool
    drop_last: bool
    batches: Iterable[Any] | None
    """These are the batches of the user's sampler. If there is one, it alone decides the order."""
    blocks: BlockShuffle | None
    homes: Homes | None = None


@dataclass
class Progress:
    """This records how far an epoch has come."""

    epoch: int
    entropy: tuple[int, int]
    """All of the epoch's random keys derive from this pair of a seed and a count."""
    delivered: int = 0
    is_complete: bool = False


class EpochPlan:
    """A plan gives each batch of each epoch its seeds and its random key.

    Keys derive from (seed, epoch, rank, batch). Without a seed, each epoch draws its own.
    """

    def __init__(self, order: Order, seed: Any, generator: Any, shard: Any) -> None:
        if generator is not None and not isinstance(generator, torch.Generator):
            raise TypeError(f"generator must be a torch.Generator, but is {brief(generator)}.")
        if seed is not None and generator is not None:
            raise ValueError("seed and generator both decide the batches. Pass only one of them.")
        self._order = order
        self._generator = generator
        self._seed = None if seed is None else integer("seed", seed, least=0, most=_KEY_LIMIT - 1)
        self._shard = read_shard(shard)
        if self._shard and order.batches is not None:
            raise ValueError(
                "shard divides the seeds itself, so it cannot be combined with a "
                "DistributedSampler or any other sampler or batch_sampler. Leave one out. "
                "Lightning adds one unless its Trainer has use_distributed_sampler=False."
            )
        if isinstance(self._shard, Shard) and order.shuffle and seed is None:
            raise ValueError("shard=(rank, world_size) needs seed, so that ranks shuffle alike.")
        self._must_agree = self._shard is True
        self._next_epoch = 0
        self._calls = 0
        self._latest: Progress | None = None
        self._resumed: Progress | None = None

    def __len__(self) -> int:
        batches: Any = self._order.batches
        return len(self._batching() if batches is None else batches)

    @property
    def has_ended(self) -> bool:
        """This is true if the latest epoch has delivered its last batch."""
        return self._latest is not None and self.is_over(self._latest)

    def usual_seeds(self) -> tuple[Array, int]:
        """Returns the positions that this rank draws its seeds from, and how
        many batches they make."""
        if (homes := self._homes) is None:
            return np.arange(self._order.num_seeds), self._estimate_batches()
        parts = np.sort(homes.of_ranks)
        slots = homes.deal(np.arange(self._order.num_seeds), self._batching())
        is_local = (slots >= 0) & (parts[slots] == homes.of_ranks[self._place().rank])
        return np.flatnonzero(is_local), math.ceil(is_local.sum() / self._order.batch_size)

    def seeds_of_all_ranks(self, step: int) -> int:
        return self._batching().seeds_in(step)

    def set_epoch(self, epoch: int) -> None:
        if self._seed is None:  # From here on, an epoch's number decides its batches.
            self._seed = draw_key(self._generator)
        if self._resumed is not None and self._resumed.epoch != epoch:
            self._resumed = None
        self._next_epoch, self._latest, self._calls = epoch, None, 0
        given: Any = self._order.batches
        for sampler in (given, getattr(given, "sampler", None)):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def start_epoch(self) -> tuple[Iterator[MiniBatch], Progress]:
        """Returns the next epoch's batches, and its progress, which the caller keeps up to date."""
        rank = self._place().rank
        if self._must_agree:
            proposed = draw_key(self._generator) if self._seed is None else self._seed
            self._seed = from_first_rank(proposed, has_gloo=self._order.homes is not None)
            self._must_agree = False
        progress, self._resumed = self._resumed, None
        if progress is None:
            epoch = self._next_epoch
            entropy = (draw_key(self._generator), 0) if self._seed is None else (self._seed, epoch)
            progress = Progress(epoch, entropy)
        self._next_epoch, self._latest = progress.epoch + 1, progress

        if self._order.batches is None:
            batches = self._own_batches(progress.entropy, progress.delivered)
        else:
            given = itertools.islice(self._order.batches, progress.delivered, None)
            batches = (self.read_positions("The sampler's batch", index) for index in given)
        first_key = _derive(*progress.entropy, _SAMPLING, rank) + progress.delivered
        return map(self._batch, batches, itertools.count(first_key)), progress

    def lone_batch(self, positions: Array) -> MiniBatch:
        """Plans a batch that is made outside any epoch."""
        self._calls += 1
        if torch.utils.data.get_worker_info() is not None:
            # A copy in another loader's worker process, as under PyG's ZipLoader, would repeat the
            # draws of its siblings. torch seeds that process afresh.
            key = draw_key()
        elif self._seed is None:
            key = draw_key(self._generator)
        else:
            key = _derive(self._seed, self._calls, _CALLING, self._next_epoch)
        return MiniBatch(positions, key, False if self._shard else None)

    def read_positions(self, name: str, index: Any) -> Array:
        what = "positions among the seeds"
        positions = np.atleast_1d(values.integers(name, index, what))
        values.check_vector(name, positions)
        values.check_seed_count(name, len(positions))
        values.check_range(name, positions, self._order.num_seeds, what)
        return positions.astype(np.int64)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"version": STATE_VERSION, "epoch": self._next_epoch, "batch": 0}
        if self._seed is not None:
            state["seed"] = self._seed
        if self._generator is not None:
            state["generator"] = self._generator.get_state()
        progress = self._resumed or self._latest
        if progress is not None and not self.is_over(progress):
            state |= {"epoch": progress.epoch, "batch": progress.delivered}
            state |= {"epoch_seed": progress.entropy[0], "epoch_count": progress.entropy[1]}
        return state | self._fingerprint()

    def load_state_dict(self, state: Any) -> None:
        if not isinstance(state, Mapping) or state.get("version") != STATE_VERSION:
            raise ValueError(
                f"This release loads states of version {STATE_VERSION} from a loader's "
                f"state_dict(), but got {brief(state)}."
            )
        state = {**_OPTIONAL_FINGERPRINT, **state}

        def number(name: str) -> int:
            return integer(f"The state's {name}", state.get(name), least=0, most=_KEY_LIMIT - 1)

        epoch, delivered = number("epoch"), number("batch")
        seed = number("seed") if "seed" in state else None
        resumed = None
        if delivered > 0 or "epoch_seed" in state:
            resumed = Progress(epoch, (number("epoch_seed"), number("epoch_count")), delivered)
        for name, value in self._fingerprint().items():
            if delivered > 0 and number(name) != value:
                hint = ""
                if name == "partition":
                    hint = " The parts differ, or the number of ranks on each part does."
                raise ValueError(
                    f"The state was saved in mid-epoch with {name} {state[name]}, but this loader "
                    f"has {value}.{hint} Resume with the same, or from the end of an epoch."
                )
        if "generator" in state and self._generator is not None:
            self._generator.set_state(state["generator"].cpu())
        self._seed = self._seed if seed is None else seed
        self._next_epoch, self._latest, self._resumed = epoch, None, resumed

    def state_for_copy(self) -> dict[str, Any]:
        """Returns the state with which a copy starts where the loader's own next `iter()` would."""
        state = {name: getattr(self, f"_{name}") for name in _COPIED}
        state["resumed"] = None if self._resumed is None else dict(vars(self._resumed))
        return state

    def load_copied_state(self, state: dict[str, Any]) -> None:
        vars(self).update({f"_{name}": state[name] for name in _COPIED})
        self._resumed = None if state["resumed"] is None else Progress(**state["resumed"])

    def _estimate_batches(self) -> int:
        """Estimates how many batches an epoch has on all ranks together.

        Unlike `len`, it needs neither a process group nor a sampler with a length.
        """
        order = self._order
        with contextlib.suppress(TypeError):  # A sampler need not have a length.
            if isinstance(order.batches, Sized):
                return len(order.batches)
        return math.ceil(order.num_seeds / order.batch_size)

    def is_over(self, progress: Progress) -> bool:
        try:
            return progress.is_complete or progress.delivered >= len(self)
        except TypeError:  # A sampler need not have a length.
            return False

    def _fingerprint(self) -> dict[str, int]:
        """Returns the settings that must be the same for a batch's number to
        mean the same seeds."""
        order = self._order
        return {
            "world_size": self._batching().world_size,
            "num_seeds": order.num_seeds,
            "batch_size": order.batch_size,
            "shuffle": int(order.shuffle),
            "drop_last": int(order.drop_last),
            "shuffle_block": order.blocks.size if order.blocks else 0,
            "block_order": order.blocks.checksum() if order.blocks else 0,
            "partition": self._homes.checksum() if self._homes else 0,
        }

    @property
    def _homes(self) -> Homes | None:
        """This says which part owns each seed, if the shards are the ranks that hold the parts."""
        homes = self._order.homes
        return homes if homes and self._shard and self._place() == group_shard() else None

    def _place(self) -> Shard:
        """Returns this process's rank and the number of ranks."""
        if isinstance(self._shard, Shard):
            return self._shard
        place = group_shard()
        if place is None and self._shard:
            raise RuntimeError(
                "shard=True needs a process group. Call torch.distributed.init_process_group "
                "first, or pass shard=(rank, world_size) and seed."
            )
        return place or Shard(0, 1)

    def _batching(self) -> Batching:
        world_size = self._place().world_size if self._shard else 1
        order = self._order
        return Batching(order.num_seeds, order.batch_size, order.drop_last, world_size)

    def _own_batches(self, entropy: tuple[int, int], first_step: int) -> Iterator[Array]:
        """Yields what torch's samplers would, without making a Python integer for every seed."""
        batching, rank = self._batching(), self._place().rank if self._shard else 0
        shuffled = None
        if self._order.shuffle:
            random = np.random.default_rng(_derive(*entropy, _SHUFFLING, 0))
            blocks, count = self._order.blocks, batching.num_seeds
            shuffled = blocks.permutation(count, random) if blocks else random.permutation(count)
        if (homes := self._homes) is not None:
            order = np.arange(batching.num_seeds) if shuffled is None else shuffled
            slot = homes.seat(rank)
            positions = order[homes.deal(order, batching) == slot]
            sizes = [len(batching.span(step, slot)) for step in range(len(batching))]
            yield from np.split(positions, np.cumsum(sizes, dtype=np.int64))[first_step:-1]
            return
        for step in range(first_step, len(batching)):
            span = batching.span(step, rank)
            if shuffled is None:
                yield np.arange(span.start, span.stop)
            else:
                yield shuffled[span.start : span.stop]

    def _batch(self, positions: Array, key: int) -> MiniBatch:
        if not self._shard:
            return MiniBatch(positions, key % _KEY_LIMIT)
        is_padding = len(positions) == 0
        return MiniBatch(
            np.zeros(1, np.int64) if is_padding else positions, key % _KEY_LIMIT, is_padding
        )


def _derive(seed: int, count: int, use: int, variant: int) -> int:
    sequence = np.random.SeedSequence(seed, spawn_key=(use, variant, count))
    return int(sequence.generate_state(1, np.uint64)[0])
