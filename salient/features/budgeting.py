"""Spending a cache's bytes on the rows that are most likely to be needed."""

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
) -> dict[NodeType, Array | None]:
    """The nodes of each type to cache, or None for all.

    A cached row saves its own bytes each time it is needed, so the likeliest rows are the best use
    of the budget, whatever their widths.
    """
    if budget >= sum(map(bytes_of, rows.values())):
        return dict.fromkeys(rows)
    by_type = popularity()
    counts = [each.shape[0] for each in rows.values()]
    widths = [bytes_of(each) // max(each.shape[0], 1) for each in rows.values()]
    order = np.argsort(-np.concatenate([by_type[key] for key in rows]), kind="stable")
    affordable = np.searchsorted(np.cumsum(np.repeat(widths, counts)[order]), budget, "right")
    chosen = np.zeros(sum(counts), bool)
    chosen[order[:affordable]] = True
    masks = np.split(chosen, np.cumsum(counts)[:-1])
    return {key: np.flatnonzero(mask) for key, mask in zip(rows, masks, strict=True)}
