"""This module restores int8 features to float16. The host and the device give the same bits."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array
from salient._device import Upload
from salient.features.slicing import RowSource, Slicing
from salient.graph.minibatch import Costs

RESTORED_DTYPE = torch.float16


def restore_on_host(codes: Tensor, scales: Array, slicing: Slicing) -> Tensor:
    """Returns int8 `codes` as float16. They must be filled already, except for any gaps."""
    out = slicing.allocate(tuple(codes.shape), RESTORED_DTYPE)
    slicing.costs["bytes_sliced"] += out.array.nbytes - codes.nbytes  # The codes were counted.
    bits = out.array.view(np.uint16).reshape(-1)
    arrays = codes.numpy().reshape(-1), scales[0], scales[1], bits
    slicing.then(functools.partial(_native.restore_rows, *arrays, slicing.threads))
    return out.tensor


@dataclass(frozen=True)
class QuantisedRows(RowSource):
    """This source restores the int8 rows of another source to float16."""

    codes: RowSource
    scales: Array
    restores_on_device: bool
    """If this is set, the rows travel to the device at one byte per value."""

    def prepare(self, ids: Array, slicing: Slicing) -> Any:
        codes = self.codes.prepare(ids, slicing)
        if not self.restores_on_device:
            return restore_on_host(codes, self.scales, slicing)
        pinnable = slicing.allocate(self.scales.shape, torch.float32)
        pinnable.array[:] = self.scales
        return codes, pinnable.tensor

    def launch(self, prepared: Any, ids: Tensor, upload: Upload, costs: Costs) -> Tensor:
        if not self.restores_on_device:
            return super().launch(prepared, ids, upload, costs)
        codes, scales = self.codes.launch(prepared[0], ids, upload, costs), upload(prepared[1])
        return torch.add(codes, scales[0]).mul_(scales[1]).to(RESTORED_DTYPE)
