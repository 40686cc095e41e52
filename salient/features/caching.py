"""This module chooses, sizes and shares the feature caches of a loader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from salient._arrays import Array
from salient._checks import fraction_or_size, size_text, warn
from salient._device import Device
from salient.features.budgeting import bytes_of, choose_nodes
from salient.features.cache import FeatureCache
from salient.features.part_rows import Partition, PartRows
from salient.features.slicer import has_row_source, host_rows
from salient.features.store_rows import StoreRows
from salient.features.stored import StoredFeatures, part_rows_of
from salient.graph.attributes import Attribute, classify, stores_of
from salient.graph.checksums import checksum
from salient.graph.sharing import SharedResults
from salient.graph.source import Source
from salient.graph.topology import NodeType, Topology

# The model's needs are not known yet, so "auto" leaves it the other half.
_AUTO_FRACTION_OF_FREE_MEMORY = 0.5


@dataclass(frozen=True, eq=False)
class _Shared:
    cache: FeatureCache | None
    """This is None if none of these features made it into the budget."""
    request: Any
    checksum: bytes | None


_shared: SharedResults[_Shared] = SharedResults()


class CacheSupply:
    """This holds one loader's caches, and makes them again when its features have changed."""

    def __init__(self, request: Any, device: Device) -> None:
        self._request: Any = "auto"
        if not (isinstance(request, str) and request == "auto"):
            self._request = fraction_or_size(
                "feature_cache", request, 1, "a fraction from 0 to 1, or 'auto'"
            )
        self._device = device
        self._held: dict[NodeType, _Shared] = {}

    def caches(
        self,
        source: Source,
        topology: Topology,
        popularity: Callable[[], Mapping[NodeType, Array]],
        may_have_changed: bool,
    ) -> dict[NodeType, FeatureCache]:
        features = _features(source, topology)
        variant = self._device.device
        found, checksums = {}, {}
        for key, x in features.items():
            found[key] = shared = _shared.find(x.value, variant)
            is_trusted = not may_have_changed and shared is self._held.get(key)
            checksums[key] = shared.checksum if shared and is_trusted else _checksum_of(x)
            if shared is not None and shared.checksum != checksums[key]:
                found[key] = shared = None
        before = self._held
        if any(
            entry is not None and entry is not before.get(key) and entry.request != self._request
            for key, entry in found.items()
        ):
            warn("feature_cache has no effect on the size of a cache that another loader made.")
        del before  # Stale caches must go before their successors are measured against free memory.
        self._held = {key: shared for key, shared in found.items() if shared is not None}

        missing = {key: host_rows(features[key]) for key in features if key not in self._held}
        budget = self._budget(sum(map(bytes_of, missing.values()))) if missing else 0
        held = {key: rows.is_held for key, rows in missing.items() if isinstance(rows, PartRows)}
        for key, nodes in choose_nodes(missing, budget, popularity, held).items():
            is_empty = nodes is not None and len(nodes) == 0
            cache = None if is_empty else FeatureCache.fill(missing[key], nodes, self._device.empty)
            self._held[key] = _shared.add(
                features[key].value, variant, _Shared(cache, self._request, checksums[key])
            )
        return {key: entry.cache for key, entry in self._held.items() if entry.cache is not None}

    def release(self) -> None:
        self._held = {}

    def _budget(self, total: int) -> int:
        free = self._device.free_bytes()
        if self._request == "auto":
            return int(free * _AUTO_FRACTION_OF_FREE_MEMORY)
        is_fraction = isinstance(self._request, float)
        budget = min(total, round(total * self._request) if is_fraction else self._request)
        if budget > free:
            raise MemoryError(
                f"feature_cache asks for {size_text(budget)}, but {self._device.device} has "
                f"{size_text(free)} free. Pass a smaller size, or 'auto'."
            )
        return int(budget)


def stored_features(source: Source, topology: Topology) -> dict[NodeType, StoreRows]:
    """Returns the rows of each node type whose `x` is read from a store as needed."""
    stores = {} if source.is_remote else stores_of(source.attributes)
    found = {key: stores[key].get("x") for key in topology.num_nodes if key in stores}
    return {
        key: x.rows
        for key, x in found.items()
        if isinstance(x, StoredFeatures)
        and isinstance(x.rows, StoreRows)
        and len(x) == topology.num_nodes[key]
    }


def find_partition(source: Source) -> Partition | None:
    """Returns the `Partition` of the attributes that are in parts, or None if none are."""
    stores = () if source.is_remote else source.attributes.stores
    held = (part_rows_of(value) for store in stores for value in store.values())
    found = {rows.partition for rows in held if rows is not None}
    if len(found) > 1:
        raise ValueError(
            "data has features in parts from two calls of salient.load. Take them all from one "
            "call."
        )
    return next(iter(found), None)


def _checksum_of(x: Attribute) -> bytes | None:
    """Returns a checksum of `x`, or None if it is read from a store and so cannot be written to."""
    array = None if isinstance(x.value, StoredFeatures) else host_rows(x).array
    return None if array is None else checksum(array)


def _features(source: Source, topology: Topology) -> dict[NodeType, Attribute]:
    attributes = () if source.is_remote else classify(source.attributes, topology)
    features: dict[Any, Attribute] = {
        attribute.store: attribute
        for attribute in attributes
        if attribute.name == "x" and attribute.level == "node"
    }
    if not features:
        raise ValueError("feature_cache caches x, but data has no x with a row per node.")
    for attribute in features.values():
        if getattr(attribute.value, "requires_grad", False):
            raise ValueError(
                f"feature_cache takes a snapshot, but {attribute.label} is trainable. Leave "
                "feature_cache out, or move the features to the device."
            )
        if not has_row_source(attribute) or attribute.axis != 0:
            raise ValueError(
                f"feature_cache needs dense features on the CPU, but {attribute.label} is not. "
                "Leave feature_cache out."
            )
    return features
