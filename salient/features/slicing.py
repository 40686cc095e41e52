"""What every source of rows works with while one batch is sliced."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from salient import _native
from salient._arrays import Allocator, Array, allocate_fresh
from salient._system import default_threads

GatherJob: TypeAlias = tuple[_native.RowSource, Array, Array]


@dataclass
class Costs:
    """Named as in `LoaderStats`."""

    bytes_sliced: int = 0
    cache_lookups: int = 0
    cache_hits: int = 0
    host_cache_lookups: int = 0
    host_cache_hits: int = 0
    bytes_read: int = 0
    reads: int = 0
    read_seconds: float = 0.0
    decompress_seconds: float = 0.0


@dataclass(slots=True)
class Slicing:
    allocate: Allocator = allocate_fresh
    threads: int = field(default_factory=default_threads)
    trace: Callable[[str], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """Opens a named range of a profile."""
    jobs: list[GatherJob] = field(default_factory=list)
    """Put off, so that a single call without the GIL does them all."""
    costs: Costs = field(default_factory=Costs)

    def finish(self) -> None:
        _native.gather(self.jobs, self.threads)
        self.jobs.clear()


class Rows(Protocol):
    """An attribute whose rows any thread may take, in the form in which they are stored."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> torch.dtype: ...

    def plan(self, ids: Array, slicing: Slicing) -> Tensor:
        """The tensor that holds these rows once `slicing` has finished."""


class DeviceRows:
    """Stands in a batch for rows that the device has yet to put together."""

    __slots__ = ()

    def assemble(self, upload: Callable[[Tensor], Tensor]) -> Tensor:
        raise NotImplementedError
