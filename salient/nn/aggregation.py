"""This module holds the functions that the layers are made of. None of them makes a row of features
for each edge.

Each function is one fused operator, or plain torch where there is none: for float64, and for
devices other than CPUs and NVIDIA's GPUs. Sums are never taken in 16 bits, which would overflow.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient.features.aggregation import DTYPES
from salient.nn import operators
from salient.nn.backends import Activation, Dropout, has_kernels, has_kernels_for
from salient.nn.neighbors import Neighbors, Reduced


def working_dtype(weight: Tensor) -> torch.dtype:
    """Returns the dtype of a matrix product with `weight`, which autocast may change."""
    kind = weight.device.type
    is_cast = kind != "meta" and torch.is_autocast_enabled(kind) and weight.dtype in DTYPES
    return torch.get_autocast_dtype(kind) if is_cast else weight.dtype


def activate(x: Tensor, activation: Activation | None) -> Tensor:
    """Applies the activation, if there is one. It may overwrite `x`."""
    if activation is None:
        return x
    slope, (seed, p) = activation.slope, activation.dropout
    if seed is not None and has_kernels_for(x):
        rows = x.reshape(-1, x.size(-1))
        out: Tensor = operators.aggregate(rows, None, None, None, seed, p, slope, None, x.dtype)
        return out.view(x.shape)
    x = F.leaky_relu_(x, slope) if slope else x.relu_()
    return F.dropout(x, p, seed is not None)


def sum_with_own(
    x: Tensor, neighbors: Neighbors | Reduced, activation: Activation | None, dtype: torch.dtype
) -> Tensor:
    """Activates `x`, and returns each target's row plus the sum of its sources' rows."""
    if isinstance(neighbors, Reduced):
        return (neighbors.rows + x).to(dtype)
    if has_kernels_for(x, dtype):
        return _aggregate(x, neighbors, activation, None, dtype)
    x = _widened(activate(x, activation), dtype)
    return (_plain_sum(x, neighbors) + x[: neighbors.num_targets]).to(dtype)


def mean(x: Tensor, neighbors: Neighbors, dtype: torch.dtype) -> Tensor:
    """Returns the mean of each target's sources. The targets need no rows in `x`."""
    if has_kernels_for(x, dtype):
        out: Tensor = operators.mean(x, *neighbors.edges, dtype)
        return out
    return _plain_mean(_widened(x, dtype), neighbors).to(dtype)


def mean_beside_own(
    x: Tensor,
    neighbors: Neighbors | Reduced,
    activation: Activation | None,
    ones: int,
    dtype: torch.dtype,
) -> Tensor:
    """Activates `x`, and returns for each target the mean of its sources' rows, its own row and
    `ones` columns of ones, side by side."""
    if isinstance(neighbors, Reduced):
        means = neighbors.rows
        if has_kernels(x.device) and not (x.requires_grad or means.requires_grad):
            joined: Tensor = operators.join(means, x, ones, dtype)
            return joined
    elif has_kernels_for(x, dtype):
        return _aggregate(x, neighbors, activation, ones, dtype)
    else:
        x = _widened(activate(x, activation), dtype)
        means = _plain_mean(x, neighbors)
    blocks = means, x[: means.size(0)], means.new_ones((means.size(0), ones))
    return torch.cat([block.to(dtype) for block in blocks], 1)


def project(x: Tensor, weight: Tensor) -> Tensor:
    """Returns `x @ weight.T` in the dtype of `x`. On a CPU, the result lies in pooled memory."""
    weight = weight.to(x.dtype)
    out: Tensor = (operators.project if x.is_cpu and has_kernels(x.device) else F.linear)(x, weight)
    return out


def attend(
    x: Tensor,
    as_source: Tensor,
    as_target: Tensor,
    neighbors: Neighbors,
    slope: float,
    dropout: Dropout,
    dtype: torch.dtype,
) -> Tensor:
    """Returns each head's softmax-weighted sum over a target's sources and the target itself, with
    the heads side by side.

    `as_source` and `as_target` hold each node's score for each head, at either end of an edge.
    """
    if has_kernels_for(x, dtype):
        scores = as_source.float(), as_target.float()
        out: Tensor = operators.attend(x, *scores, *neighbors.edges, *dropout, slope, dtype)[0]
        return out
    x, as_source, as_target = (_widened(tensor, dtype) for tensor in (x, as_source, as_target))
    sources, targets, count = neighbors.sources, neighbors.targets.long(), neighbors.num_targets
    self_scores = F.leaky_relu(as_source[:count] + as_target, slope)
    edge_scores = F.leaky_relu(as_source[sources] + as_target[targets], slope)
    # A node attends to itself once. Removing its loops would make the host wait for a count.
    edge_scores = edge_scores.masked_fill((sources == targets).unsqueeze(1), -math.inf)
    owners = targets.unsqueeze(1).expand_as(edge_scores)
    peak = self_scores.detach().scatter_reduce(0, owners, edge_scores.detach(), "amax")
    edge_exps, self_exps = (edge_scores - peak[targets]).exp(), (self_scores - peak).exp()
    total = self_exps.scatter_add(0, owners, edge_exps)
    edge_weights = F.dropout(edge_exps / total[targets], dropout.p, dropout.seed is not None)
    self_weights = F.dropout(self_exps / total, dropout.p, dropout.seed is not None)
    heads = [
        _plain_sum(x, neighbors, weights.contiguous()).addcmul(x[:count], self_weight.unsqueeze(1))
        for weights, self_weight in zip(edge_weights.T, self_weights.T, strict=True)
    ]
    return torch.cat(heads, 1).to(dtype)


def _aggregate(
    x: Tensor, neighbors: Neighbors, activation: Activation | None, *options: Any
) -> Tensor:
    slope, dropout = (None, Dropout(None, 0.0)) if activation is None else activation[:2]
    out: Tensor = operators.aggregate(x, *neighbors.edges, *dropout, slope, *options)
    return out


def _widened(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(torch.promote_types(dtype, torch.float32))


def _plain_mean(x: Tensor, neighbors: Neighbors) -> Tensor:
    return _plain_sum(x, neighbors) / neighbors.bounds.diff().clamp(min=1).unsqueeze(1)


def _plain_sum(x: Tensor, neighbors: Neighbors, weights: Tensor | None = None) -> Tensor:
    starts = neighbors.bounds[:-1]
    return F.embedding_bag(neighbors.sources, x, starts, mode="sum", per_sample_weights=weights)
