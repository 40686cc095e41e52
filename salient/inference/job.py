"""This module holds what sampled and exact inference have in common: a pass over batches that
writes their outputs into one table."""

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
"""This callback takes a pass's name, how many of this rank's rows are done, and how many there
are."""


@dataclass(frozen=True)
class Job:
    """A job holds the resources of one inference call, and divides each pass among the ranks."""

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
        """Makes a job that runs on the device of the model's parameters."""
        if spill is not None:
            (spill := user_path(spill).resolve()).mkdir(parents=True, exist_ok=True)
        device = open_device(
            next((weight.device for weight in (*model.parameters(), *model.buffers())), "cpu")
        )
        tables, num_workers = Tables(ranks, spill), count_workers(num_workers)
        return cls(ranks, tables, device, batch_size, num_workers, progress or (lambda *_: None))

    def rank_bounds(self, count: int) -> list[int]:
        """Divides `count` rows evenly. Rank `r` gets those from `bounds[r]` to `bounds[r + 1]`."""
        return [count * rank // self.ranks.count for rank in range(self.ranks.count + 1)]

    def rank_slice(self, bounds: Sequence[int]) -> slice:
        """Returns the rows that this rank computes."""
        return slice(bounds[self.ranks.rank], bounds[self.ranks.rank + 1])

    def fillers(self, batches: int) -> int:
        """Returns how many filler batches this rank must add to have as many as any other rank.

        When `x` is partitioned, a rank that ended early would have to go on serving the others'
        requests for rows, while they waited for it in `fill`.
        """
        return max(self.ranks.all_gather(batches)) - batches

    def batches_of(self, bounds: Sequence[int]) -> Iterator[slice]:
        """Yields this rank's rows in slices of `batch_size`."""
        rank_rows = self.rank_slice(bounds)
        for start in range(rank_rows.start, rank_rows.stop, self.batch_size):
            yield slice(start, min(start + self.batch_size, rank_rows.stop))

    def fill(
        self, name: str, outputs: Iterable[Tensor], bounds: Sequence[int], *, stays: bool = False
    ) -> Tensor:
        """Returns a table of all ranks' rows, given this rank's `outputs` in order.

        With `stays`, the table is kept on the device, if it fits there and there is only one rank.
        Rows beyond this rank's bounds come from filler batches, and are dropped.
        """
        outputs, rank_rows = iter(outputs), self.rank_slice(bounds)
        first = next(outputs, None)
        if first is not None:
            outputs = chain([first], outputs)
        # A rank may have no nodes, and so not know what the rows look like.
        forms = self.ranks.all_gather(None if first is None else (first.shape[1:], first.dtype))
        row_shape, dtype = next(form for form in forms if form is not None)
        shape, done = (bounds[-1], *row_shape), 0
        is_on_device = stays and self._fits_on_device(math.prod(shape) * dtype.itemsize)
        table = (self.accelerator.empty if is_on_device else self.tables.new)(shape, dtype)
        with WriteBack(table, rank_rows.start, self.accelerator) as write_back:
            for rows in outputs:
                rows = rows[: rank_rows.stop - rank_rows.start - done]
                if is_on_device:
                    table[done : done + len(rows)].copy_(rows)
                else:  # A copy, since a model may reuse its output's memory, as CUDA graphs do.
                    write_back.append(rows.clone())
                done += len(rows)
                self.progress(name, done, rank_rows.stop - rank_rows.start)
        self.tables.complete(table, bounds)
        return table

    def _fits_on_device(self, size: int) -> bool:
        """Returns whether `size` bytes fit on the device twice, which leaves room for the next
        layer's table."""
        is_alone = self.ranks.count == 1 and self.tables.spill is None
        return is_alone and self.accelerator.pins and 2 * size <= self.accelerator.free_bytes()


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Runs the block in evaluation mode, without gradients or layer caches. Afterwards it restores
    each module's mode separately, since a user may have frozen some."""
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
    """Turns off `cached=True` in every layer, and returns each such layer with the attributes that
    it had. A cache would apply the first batch's edges to every other batch."""
    before = []
    for module in model.modules():
        if isinstance(module, MessagePassing) and getattr(module, "cached", False):
            names = [name for name in vars(module) if name.startswith("_cached_")]
            before.append((module, {name: vars(module)[name] for name in ("cached", *names)}))
            vars(module).update(dict.fromkeys(names), cached=False)
    return before
