"""This module defines the interface of a row source, and the state of slicing one batch."""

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
    """This holds the allocator, the counters and the pending work while one batch is sliced."""

    allocate: Allocator = allocate_fresh
    threads: int = field(default_factory=default_threads)
    trace: Callable[[str], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
    """This opens a named range of a profile."""
    costs: Costs = field(default_factory=no_costs)
    jobs: list[GatherJob] = field(default_factory=list)
    """These copies are put off until `finish`, so that a single call without the GIL does them
    all."""
    gaps: list[Gap] = field(default_factory=list)
    when_filled: list[Callable[[], None]] = field(default_factory=list)

    def then(self, work: Callable[[], None]) -> None:
        """Runs `work`, which reads the rows taken so far, at once or when the remote ones
        arrive."""
        if self.gaps:
            self.when_filled.append(work)
        else:
            work()

    def finish(self) -> None:
        _native.gather(self.jobs, self.threads)
        self.jobs.clear()


class RowSource(Protocol):
    """A row source gives one attribute's rows in two steps.

    Without a device, only the first runs.
    """

    def prepare(self, ids: Array, slicing: Slicing) -> Any:
        """Does the host's work, on any thread.

        The tensors are filled once `slicing` has finished.
        """

    def launch(self, prepared: Any, ids: Tensor, upload: Upload, costs: Costs) -> Tensor:
        """Returns the rows on the device, made on the current stream. `ids` is there already."""
        rows: Tensor = upload(prepared)
        return rows


class HostRows(RowSource, Protocol):
    """This is a source whose `prepare` gives the rows themselves, as they are stored."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    order: "RowOrder | None"
    scales: Array | None
    """If the rows are int8 codes, these shifts and scales restore them to floats."""

    @property
    def array(self) -> Array | None:
        """Returns all rows as one array, or None if they are read from a file or other ranks."""
