"""This module computes `x_neighbors`, the sum or mean of each node's sampled sources' rows.

The rows are reduced while they are gathered.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import as_array
from salient._checks import brief
from salient._device import Device, Upload
from salient.features.slicing import HostRows, Slicing
from salient.graph.attributes import Attribute
from salient.graph.minibatch import Neighborhood

KEY = None, "x_neighbors"
DTYPES = torch.float32, torch.float16, torch.bfloat16


class Aggregator(Protocol):
    """An aggregator is like a `RowSource`, but gives float32 sums or means of rows.

    Aggregators that read the host's rows add in the order of the edges, so they all give the same
    bits.
    """

    def prepare(self, neighborhood: Neighborhood, slicing: Slicing) -> Any:
        return None

    def launch(self, prepared: Any, neighborhood: Any, upload: Upload) -> Tensor:
        rows: Tensor = upload(prepared)
        return rows


def find_features(attributes: Sequence[Attribute]) -> Attribute:
    """Returns the `x` of a homogeneous graph, and raises if it cannot be aggregated."""
    x = next((attribute for attribute in attributes if attribute.key == (None, "x")), None)
    if x is None or x.level != "node" or x.axis != 0:
        raise ValueError("aggregate needs data.x, with a row per node.")
    if (reason := why_not_aggregated(x.value)) is not None:
        raise ValueError(f"aggregate {reason}.")
    return x


def why_not_aggregated(x: Any) -> str | None:
    """Returns the end of a sentence that says why `x` cannot be aggregated, or None if it can."""
    is_dense = isinstance(x, np.ndarray) or getattr(x, "layout", None) == torch.strided
    if not is_dense or x.ndim != 2 or x.dtype not in (*DTYPES, np.float32, np.float16):
        return (
            "needs x to be a dense matrix of float32, float16 or bfloat16, or an int8 store's, but "
            f"it is {brief(x)}"
        )
    if getattr(x, "requires_grad", False):
        return "cannot carry a gradient to a trainable x"
    return None


class HostAggregator(Aggregator):
    """This aggregator reduces the rows on the host, with the native core."""

    def __init__(self, rows: HostRows, is_mean: bool) -> None:
        self._rows, self._is_mean = rows, is_mean

    def prepare(self, neighborhood: Neighborhood, slicing: Slicing) -> Tensor:
        rows, (ids, bounds) = self._rows, (tensor.numpy() for tensor in neighborhood)
        table = rows.array
        if table is None or table.strides[1] != table.itemsize:  # Fetch each row, but only once.
            distinct, ids = np.unique(ids, return_inverse=True)
            table = as_array(rows.prepare(distinct, slicing))
            slicing.finish()
        elif rows.order is not None:
            ids = rows.order.look_up(ids)
        out = slicing.allocate((len(bounds) - 1, rows.shape[1]), torch.float32)
        slicing.costs["bytes_sliced"] += out.array.nbytes
        scales = None if rows.scales is None else rows.scales.reshape(-1)
        given = table, (ids, bounds), out.array, slicing.threads
        slicing.then(lambda: _native.aggregate(*given, mean=self._is_mean, scales=scales))
        return out.tensor


class InPlaceAggregator(Aggregator):
    """This aggregator reads an `x` that is on the device already.

    It sums a long neighbourhood in pieces, so it rounds differently from the others.
    """

    def __init__(self, x: Tensor, is_mean: bool, device: Device) -> None:
        self._x, self._is_mean, self._device = x, is_mean, device

    def launch(self, prepared: None, neighborhood: Neighborhood, upload: Upload) -> Tensor:
        from salient.kernels.aggregate import aggregate

        ids, bounds = map(upload, neighborhood)
        out = self._device.empty((len(bounds) - 1, self._x.size(1)), torch.float32)
        aggregate(self._x, (ids, bounds), out, mean=self._is_mean)
        return out
