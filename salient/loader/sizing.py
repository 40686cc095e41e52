"""Refusing a batch whose attributes would not fit in memory."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._limits import BATCHES_IN_MEMORY, require_memory
from salient.graph.attributes import Attribute
from salient.sampling.subgraph import Subgraph


class BatchSizeLimit:
    """Counts the dense attributes on the host, whichever thread slices them."""

    def __init__(self, attributes: Iterable[Attribute]) -> None:
        self._per_node: Counter[Any] = Counter()
        self._per_edge: Counter[Any] = Counter()
        for attribute in attributes:
            size = _row_bytes(attribute)
            _require(size, f"One row of {attribute.label}", "Make it narrower.")
            per_row = self._per_node if attribute.level == "node" else self._per_edge
            per_row[attribute.store] += size

    def check(self, subgraph: Subgraph) -> None:
        size = 0
        for key, row_bytes in self._per_node.items():
            size += row_bytes * len(subgraph.nodes[key].ids.array)
        for key, row_bytes in self._per_edge.items():
            size += row_bytes * subgraph.edges[key].rows.array.shape[1]
        _require(size, "The attributes of a batch", "Lower batch_size or num_neighbors.")


def _require(size: int, subject: str, advice: str) -> None:
    require_memory(size, subject, advice, copies=BATCHES_IN_MEMORY)


def _row_bytes(attribute: Attribute) -> int:
    value = attribute.value
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested
    if not (isinstance(value, np.ndarray) or (is_dense and value.is_cpu)):
        return 0
    others = [size for axis, size in enumerate(value.shape) if axis != attribute.axis]
    return int(math.prod(others) * value.dtype.itemsize)
