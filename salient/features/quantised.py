"""Restoring int8 features to float16. The host and the device give the same bits."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Array
from salient.features.slicing import DeviceRows, Slicing

RESTORED_DTYPE = torch.float16


def restore_on_host(codes: Tensor, scales: Array, slicing: Slicing) -> Tensor:
    """`codes` must be filled already."""
    out = slicing.allocate((id(scales), "restored"), tuple(codes.shape), RESTORED_DTYPE)
    slicing.costs.bytes_sliced += out.array.nbytes - codes.nbytes  # It replaces them.
    bits = out.array.view(np.uint16).reshape(-1)
    _native.restore_rows(codes.numpy().reshape(-1), scales[0], scales[1], bits, slicing.threads)
    return out.tensor


@dataclass(frozen=True, slots=True)
class QuantisedRows(DeviceRows):
    """Crosses to the device at a byte per value."""

    codes: Tensor | DeviceRows
    scales: Tensor

    @classmethod
    def of(cls, codes: Tensor | DeviceRows, scales: Array, slicing: Slicing) -> "QuantisedRows":
        pinnable = slicing.allocate((id(scales), "scales"), scales.shape, torch.float32)
        pinnable.array[:] = scales
        return cls(codes, pinnable.tensor)

    def assemble(self, upload: Callable[[Tensor], Tensor]) -> Tensor:
        given = self.codes
        codes = upload(given) if isinstance(given, Tensor) else given.assemble(upload)
        scales = upload(self.scales)
        return torch.add(codes, scales[0]).mul_(scales[1]).to(RESTORED_DTYPE)
