"""This module divides each epoch's seeds among distributed ranks."""

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist
import xxhash

from salient._arrays import Array
from salient._checks import brief, integer
from salient._ranks import Ranks, agree

_agreements: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


class Shard(NamedTuple):
    rank: int
    world_size: int


@dataclass(frozen=True)
class Batching:
    """A batching says where each rank's batch of each step lies in an epoch's order of the seeds.

    All ranks take the same number of steps, and every seed is in one batch unless `drop_last`
    drops the tail.
    """

    num_seeds: int
    batch_size: int
    drop_last: bool
    world_size: int

    def __len__(self) -> int:
        steps, tail = divmod(self.num_seeds, self.batch_size * self.world_size)
        return steps + (tail > 0 and not self.drop_last)

    def span(self, step: int, rank: int) -> range:
        """Returns the range of the order that `rank` takes in `step`.

        The range is empty only if the seeds are too few to go round.
        """
        start, stop = self._start(step), self._start(step + 1)
        size, extra = divmod(stop - start, self.world_size)
        first = start + rank * size + min(rank, extra)
        return range(first, first + size + (rank < extra))

    def quota(self, rank: int) -> int:
        """Returns a rank's number of seeds over all steps, of which only the last
        two may be short."""
        full = max(len(self) - 2, 0)
        rest = sum(len(self.span(step, rank)) for step in range(full, len(self)))
        return full * self.batch_size + rest

    def seeds_in(self, step: int) -> int:
        return self._start(step + 1) - self._start(step)

    def _start(self, step: int) -> int:
        full = self.batch_size * self.world_size
        start = min(step * full, self.num_seeds)
        is_tail_too_short = step == len(self) - 1 and self.num_seeds - start < self.world_size
        if is_tail_too_short and step > 0 and self.batch_size > 1:
            # The last two steps divide their seeds evenly, so that every rank has some in both.
            return self.num_seeds - (self.num_seeds - start + full) // 2
        return start


@dataclass(frozen=True)
class Homes:
    """This assigns seeds to ranks so that most seeds go to a rank that holds their rows.

    `of_seeds` is the part that owns each seed, and `of_ranks` the part that each rank holds.
    """

    of_seeds: Array
    of_ranks: tuple[int, ...]

    def seat(self, rank: int) -> int:
        """Returns a rank's slot, which is its position when the ranks are sorted by their parts.

        Seeds are assigned to slots and not to ranks, so that a job resumes even if its machines
        have changed their ranks.
        """
        return sorted(range(len(self.of_ranks)), key=self.of_ranks.__getitem__).index(rank)

    def deal(self, order: Array, batching: Batching) -> Array:
        """Returns the slot to which each position in `order` is assigned, or -1 if it is dropped.

        The slots of a part take that part's seeds first, and fill their quotas with the seeds that
        other parts have to spare.
        """
        parts, owners = np.sort(self.of_ranks), self.of_seeds[order]
        slots, vacant = np.full(len(order), -1, np.int32), []
        for part in np.unique(parts):
            part_slots = np.flatnonzero(parts == part)
            places = np.repeat(part_slots, [batching.quota(slot) for slot in part_slots.tolist()])
            taken = np.flatnonzero(owners == part)[: len(places)]
            slots[taken] = places[: len(taken)]
            vacant.append(places[len(taken) :])
        places = np.concatenate(vacant)
        slots[np.flatnonzero(slots < 0)[: len(places)]] = places
        return slots

    def checksum(self) -> int:
        return xxhash.xxh3_64_intdigest(self.of_seeds.tobytes() + bytes(sorted(self.of_ranks)))


def read_shard(value: Any) -> Shard | bool:
    """Checks the `shard` argument.

    True stands for this process's rank in the process group, which may not exist yet.
    """
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"shard must be True, False or (rank, world_size), but is {brief(value)}.")
    world_size = integer("shard's world_size", value[1], least=1)
    return Shard(integer("shard's rank", value[0], least=0, most=world_size - 1), world_size)


def group_shard() -> Shard | None:
    """Returns this process's rank and world size in the default process group, if there is one."""
    if dist.is_available() and dist.is_initialized():
        return Shard(dist.get_rank(), dist.get_world_size())
    return None


def from_first_rank(number: int, *, has_gloo: bool) -> int:
    """Returns the first rank's `number` on every rank.

    It uses Gloo if `has_gloo`, since Gloo notices a rank that has died. Not every cluster is set up
    for Gloo, so otherwise it uses the group's key-value store, which needs no GPU.
    """
    if has_gloo:
        with Ranks.meeting("start a sharded loader") as ranks:
            return ranks.all_gather(number)[0]
    world: Any = dist.group.WORLD
    _agreements[world] = count = _agreements.get(world, 0) + 1
    store: Any = dist.distributed_c10d._get_default_store()
    try:
        agreed = agree(store, f"seed{count}", dist.get_rank(), dist.get_world_size(), str(number))
    except (RuntimeError, TimeoutError) as error:
        raise ConnectionError(
            f"Not all ranks started their loader with shard=True within {store.timeout}, the "
            "process group's timeout. The output of the others tells why."
        ) from error
    return int(agreed)
