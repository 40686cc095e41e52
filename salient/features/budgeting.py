"""This module spends a cache's bytes on the rows that are most likely to be needed."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from salient._arrays import Array
from salient.features.slicing import HostRows
from salient.graph.topology import NodeType


def bytes_of(rows: HostRows) -> int:
    return math.prod(rows.shape) * rows.dtype.itemsize


def choose_nodes(
    rows: Mapping[NodeType, HostRows],
    budget: int,
    popularity: Callable[[], Mapping[NodeType, Array]],
    candidates: Mapping[NodeType, Array],
) -> dict[NodeType, Array | None]:
    """Returns the nodes of each type to cache, or None for all.

    `candidates` may limit a type's choice by a mask.

    A cached row saves its own bytes each time it is needed, so the likeliest rows are the best use
    of the budget, whatever their widths.
    """
    masks = [candidates.get(key, np.ones(source.shape[0], bool)) for key, source in rows.items()]
    widths = [bytes_of(source) // max(source.shape[0], 1) for source in rows.values()]
    total = sum(np.count_nonzero(mask) * width for mask, width in zip(masks, widths, strict=True))
    if budget >= total:
        return {key: np.flatnonzero(candidates[key]) if key in candidates else None for key in rows}
    by_type, counts = popularity(), [len(mask) for mask in masks]
    order = np.argsort(-np.concatenate([by_type[key] for key in rows]), kind="stable")
    order = order[np.concatenate(masks)[order]]
    affordable = np.searchsorted(np.cumsum(np.repeat(widths, counts)[order]), budget, "right")
    chosen = np.zeros(sum(counts), bool)
    chosen[order[:affordable]] = True
    masks = np.split(chosen, np.cumsum(counts)[:-1])
    return {key: np.flatnonzero(mask) for key, mask in zip(rows, masks, strict=True)}
