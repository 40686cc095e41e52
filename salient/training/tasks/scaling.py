"""This module standardises columns by the statistics of the training rows."""

import functools
from typing import Any, TypeAlias

import torch
from torch import Tensor

Scaling: TypeAlias = list[list[float]]
"""This has a row of centres and a row of scales, as lists so that a checkpoint can hold them."""


def fit_scaling(rows: Tensor) -> Scaling:
    """Returns each column's mean and standard deviation, ignoring NaN.

    A column of zeros and ones gets 0 and 1, so that it stays as it is.
    """
    rows = rows.reshape(len(rows), -1).double()
    centres = rows.nanmean(0).nan_to_num(0)
    scales = (rows - centres).square().nanmean(0).sqrt().nan_to_num(0)
    is_flag = ((rows == 0) | (rows == 1) | rows.isnan()).all(0)
    is_constant = scales <= 1e-7 * centres.abs()
    scales = torch.where(is_constant, centres.abs().clamp(min=1), scales)
    return [centres.masked_fill(is_flag, 0).tolist(), scales.masked_fill(is_flag, 1).tolist()]


def standardized(rows: Tensor, scaling: Any) -> Tensor:
    """Returns the rows centred and scaled.

    `scaling` is a `Scaling`, the same as a tensor, or None to change nothing.
    """
    if scaling is None:
        return rows
    if not isinstance(scaling, Tensor):
        scaling = _on_device(tuple(map(tuple, scaling)), rows.device)
    centres, scales = scaling
    scaled: Tensor = (rows.reshape(len(rows), len(centres)).float() - centres) / scales
    return scaled.reshape(rows.shape)


@functools.cache
def _on_device(scaling: tuple[tuple[float, ...], ...], device: torch.device) -> Tensor:
    """Returns the scaling as a cached tensor on the device.

    Uploading it at every step would make the host wait, and could not be captured.
    """
    return torch.tensor(scaling, dtype=torch.float32, device=device)
