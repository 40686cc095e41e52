"""This module chooses which rows of features on disk stay in the host's memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import numpy as np

from salient._arrays import Array
from salient.features.budgeting import choose_nodes
from salient.features.cache import FeatureCache
from salient.features.store_rows import HostBudget, StoreRows
from salient.graph.topology import NodeType


def fill_host_caches(
    features: Mapping[NodeType, StoreRows],
    on_device: Mapping[NodeType, FeatureCache],
    popularity: Callable[[], Mapping[NodeType, Array]],
) -> None:
    """Fills each host cache that is still empty with the likeliest rows that the device lacks."""
    waiting: defaultdict[HostBudget, dict[NodeType, StoreRows]] = defaultdict(dict)
    for key, rows in features.items():
        if rows.budget is not None and not rows.budget.is_spent:
            waiting[rows.budget][key] = rows
    for budget, by_type in waiting.items():
        with budget.lock:
            if not budget.is_spent and budget.size > 0:
                _fill(by_type, budget.size, on_device, popularity)
            budget.is_spent = True


def _fill(
    features: Mapping[NodeType, StoreRows],
    size: int,
    on_device: Mapping[NodeType, FeatureCache],
    popularity: Callable[[], Mapping[NodeType, Array]],
) -> None:
    lacking = {key: _lacking(on_device.get(key), rows.shape[0]) for key, rows in features.items()}
    for key, nodes in choose_nodes(features, size, popularity, lacking).items():
        assert nodes is not None
        features[key].keep_in_memory(nodes)


def _lacking(cache: FeatureCache | None, count: int) -> Array:
    if cache is None or cache.slot_of is None:
        return np.full(count, cache is None)
    return cache.slot_of < 0
