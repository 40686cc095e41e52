"""This module represents the `x` of a store whose file is not a plain, mapped matrix."""

from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._checks import size_text
from salient._system import memory_share
from salient.features.exchange import fetch
from salient.features.part_rows import PartRows
from salient.features.quantised import restore_on_host
from salient.features.slicing import HostRows, Slicing


class StoredFeatures(Tensor):
    """This has all that loaders need of a stored `x`. `StoredTensor` makes it act as a tensor."""

    rows: HostRows

    def _take(self, ids: Array, *, from_all_ranks: bool = False) -> Tensor:
        size = len(ids) * self.shape[1:].numel() * self.dtype.itemsize
        if size > memory_share():
            raise MemoryError(
                f"This would read {size_text(size)} of x at once, which is more than the memory. "
                "Index fewer rows, as in x[ids]."
            )
        slicing, scales = Slicing(), self.rows.scales
        with torch.inference_mode(False):  # A view must be the same kind of tensor as its base.
            if from_all_ranks and isinstance(self.rows, PartRows):
                rows = fetch(self.rows, ids)
            else:
                rows = self.rows.prepare(ids, slicing)
            if slicing.gaps:
                raise ValueError(
                    f"x is in parts, and another rank holds its row {slicing.gaps[0].ids[0]}. "
                    "Only a loader or salient.infer fetches such rows, on all ranks together, "
                    "so the graph cannot be saved, pickled or copied whole."
                )
            return rows if scales is None else restore_on_host(rows, scales, slicing)


def part_rows_of(x: Any) -> PartRows | None:
    return x.rows if isinstance(x, StoredFeatures) and isinstance(x.rows, PartRows) else None


def take_together(x: Any, nodes: Array) -> Tensor:
    """Returns `x[nodes]`, even if `x` is in parts.

    All ranks must call it, each for its own nodes.
    """
    if isinstance(x, StoredFeatures):
        return x._take(nodes, from_all_ranks=True)
    return torch.as_tensor(x)[torch.from_numpy(nodes)]
