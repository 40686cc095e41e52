"""The interface of a row source, and what one works with while a batch is sliced."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import torch
from torch import Tensor

from salient import _native
from salient._arrays import Allocator, Array, allocate_fresh
from salient._device import Upload
from salient._system import default_threads
from salient.graph.minibatch import Costs, Gap, no_costs

if TYPE_CHECKING:
    from salient.features.store_rows import RowOrder

GatherJob: TypeAlias = tuple[_native.StridedRows, Array, Array]


@dataclass(slots=True)
class Slicing:
    allocate: Allocator = allocate_fresh
    threads: int = field(default_factory=default_threads)
    trace: Callable[[str], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """Opens a named range of a profile."""
    costs: Costs = field(default_factory=no_costs)
    jobs: list[GatherJob] = field(default_factory=list)
    """Put off, so that a single call without the GIL does them all."""
    gaps: list[Gap] = field(default_factory=list)
    when_filled: list[Callable[[], None]] = field(default_factory=list)

    def then(self, work: Callable[[], None]) -> None:
        """For what reads the rows taken so far, and so must wait for any that are remote."""
        if self.gaps:
            self.when_filled.append(work)
        else:
            work()

    def finish(self) -> None:
        _native.gather(self.jobs, self.threads)
        self.jobs.clear()


class RowSource(Protocol):
    """Gives the rows of one attribute, in two steps. Without a device there is only the first."""

    def prepare(self, ids: Array, slicing: Slicing) -> Any:
        """The host's part, on any thread. Its tensors are filled once `slicing` has finished."""

    def launch(self, prepared: Any, ids: Tensor, upload: Upload, costs: Costs) -> Tensor:
        """The rows on the device, made on the current stream. `ids` is there already."""
        rows: Tensor = upload(prepared)
        return rows


class HostRows(RowSource, Protocol):
    """A source whose `prepare` gives the rows themselves, in the form in which they are stored."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    order: "RowOrder | None"
    scales: Array | None
    """Of int8 codes that stand for floats."""

    @property
    def array(self) -> Array | None:
        """All of them, unless they are read from a file."""
