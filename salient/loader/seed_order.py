"""This module finds where each seed's row of `x` is stored, so that batches can read locally."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.features.part_rows import Partition
from salient.features.store_rows import StoreRows
from salient.graph.topology import NodeType
from salient.pipeline.sharding import Homes
from salient.sampling.mixing import each_type, joined


def order_by_rows(seeds: Any, stored: Mapping[NodeType, StoreRows]) -> Array | None:
    """Returns the seeds' positions in the order of their rows in the store, type after type.

    It returns None if the store has reordered the rows of none of the seeds' types.
    """
    anchors = [typed_seeds.anchors for typed_seeds in each_type(seeds)]
    reordered = {key: rows.order for key, rows in stored.items() if rows.order is not None}
    if not any(node_type in reordered for node_type, _ in anchors):
        return None
    orders, start = [], 0
    for node_type, nodes in anchors:
        order = np.arange(len(nodes))
        if node_type in reordered:
            order = np.argsort(reordered[node_type].look_up(nodes), kind="stable")
        orders.append(start + order)
        start += len(nodes)
    return np.concatenate(orders)


def homes_of(seeds: Any, partition: Partition | None) -> Homes | None:
    """Returns which part owns each seed and which each rank holds, or None without parts."""
    if partition is None:
        return None
    anchors = (typed_seeds.anchors for typed_seeds in each_type(seeds))
    return Homes(joined([partition.owners[key][nodes] for key, nodes in anchors]), partition.parts)
