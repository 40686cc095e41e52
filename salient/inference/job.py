"""What sampled and exact inference share: one pass of a function over batches, into a table."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from salient._checks import user_path
from salient._ranks import Ranks
from salient.inference.tables import Tables
from salient.inference.write_back import WriteBack
from salient.pipeline.accelerator import Accelerator, open_device
from salient.pipeline.options import count_workers

ProgressCallback: TypeAlias = Callable[[str, int, int], None]
"""Hears a pass's name, how many of this rank's rows are done, and how many there are."""


@dataclass(frozen=True)
class Job:
    ranks: Ranks
    tables: Tables
    accelerator: Accelerator
    batch_size: int
    num_workers: int
    progress: ProgressCallback

    @classmethod
    def for_model(
        cls,
        model: torch.nn.Module,
        ranks: Ranks,
        batch_size: int,
        num_workers: int | None,
        spill: Path | None = None,
        progress: ProgressCallback | None = None,
    ) -> "Job":
        """The work runs where the model's parameters are."""
        if spill is not None:
            (spill := user_path(spill).resolve()).mkdir(parents=True, exist_ok=True)
        device = open_device(
            next((weight.device for weight in (*model.parameters(), *model.buffers())), "cpu")
        )
        tables, num_workers = Tables(ranks, spill), count_workers(num_workers)
        return cls(ranks, tables, device, batch_size, num_workers, progress or (lambda *_: None))

    def even_shares(self, count: int) -> list[int]:
        return [count * rank // self.ranks.count for rank in range(self.ranks.count + 1)]

    def own(self, shares: Sequence[int]) -> slice:
        return slice(shares[self.ranks.rank], shares[self.ranks.rank + 1])

    def fillers(self, batches: int) -> int:
        """How many more this rank must take to have as many as any other. With `x` in parts, one
        that ended early would go on serving the others while they waited for it in `fill`."""
        return max(self.ranks.all_gather(batches)) - batches

    def batches_of(self, shares: Sequence[int]) -> Iterator[slice]:
        own = self.own(shares)
        for start in range(own.start, own.stop, self.batch_size):
            yield slice(start, min(start + self.batch_size, own.stop))

    def fill(
        self, name: str, outputs: Iterable[Tensor], shares: Sequence[int], *, stays: bool = False
    ) -> Tensor:
        """The table of all ranks' rows, given this rank's in order. One that `stays` is kept on the
        device, if it fits there and is this process's alone. Rows past the share are a filler's."""
        outputs, own = iter(outputs), self.own(shares)
        first = next(outputs, None)
        # A rank may have no nodes, and so not know what the rows look like.
        forms = self.ranks.all_gather(None if first is None else (first.shape[1:], first.dtype))
        row_shape, dtype = next(form for form in forms if form is not None)
        shape, done = (shares[-1], *row_shape), 0
        is_on_device = stays and self._fits_on_device(math.prod(shape) * dtype.itemsize)
        table = (self.accelerator.empty if is_on_device else self.tables.new)(shape, dtype)
        with WriteBack(table, own.start, self.accelerator) as write_back:
            for rows in () if first is None else chain([first], outputs):
                rows = rows[: own.stop - own.start - done]
                if is_on_device:
                    table[done : done + len(rows)].copy_(rows)
                else:  # A copy, since a model may reuse its output's memory, as CUDA graphs do.
                    write_back.append(rows.clone())
                done += len(rows)
                self.progress(name, done, own.stop - own.start)
        self.tables.complete(table, shares)
        return table

    def _fits_on_device(self, size: int) -> bool:
        """With as much again left, for the next layer's."""
        is_alone = self.ranks.count == 1 and self.tables.spill is None
        return is_alone and self.accelerator.pins and 2 * size <= self.accelerator.free_bytes()


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Restores each module's own mode, since a user may have frozen some."""
    modes = [(module, module.training) for module in model.modules()]
    caches = stop_caching(model)
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, was_training in modes:
            module.training = was_training
        for module, attributes in caches:
            vars(module).update(attributes)


def stop_caching(model: torch.nn.Module) -> list[tuple[torch.nn.Module, dict[str, Any]]]:
    """A layer made with `cached=True` would apply the first batch's edges to every other batch.
    This turns that off, and returns each such layer with the attributes that it had."""
    before = []
    for module in model.modules():
        if isinstance(module, MessagePassing) and getattr(module, "cached", False):
            names = [name for name in vars(module) if name.startswith("_cached_")]
            before.append((module, {name: vars(module)[name] for name in ("cached", *names)}))
            vars(module).update(dict.fromkeys(names), cached=False)
    return before
