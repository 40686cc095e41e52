"""This module chooses each attribute's row source, and takes a batch's rows from them all."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._checks import brief
from salient._device import Upload
from salient._limits import BATCHES_IN_MEMORY, require_memory
from salient._system import memory_share
from salient.features import aggregation
from salient.features.aggregation import Aggregator, HostAggregator, InPlaceAggregator
from salient.features.cache import CachedRows, FeatureCache
from salient.features.quantised import QuantisedRows
from salient.features.rows import NativeRows, is_plain_memory
from salient.features.slicing import HostRows, RowSource, Slicing
from salient.features.stored import StoredFeatures
from salient.graph.attributes import Attribute, Key
from salient.graph.minibatch import MiniBatch


def has_row_source(attribute: Attribute) -> bool:
    """Tells whether workers can slice the attribute ahead. torch slices any other when needed."""
    return _is_stored(attribute) or is_plain_memory(attribute.value)


def is_on_disk(attribute: Attribute, cache: FeatureCache | None) -> bool:
    """Tells whether some of the attribute's rows must be read or decompressed from a file."""
    is_cached = cache is not None and cache.slot_of is None
    return _is_stored(attribute) and attribute.value.rows.array is None and not is_cached


def host_rows(attribute: Attribute) -> HostRows:
    value: Any = attribute.value
    return value.rows if _is_stored(attribute) else NativeRows(attribute)


class Slicer:
    """A slicer gathers a batch's rows of every attribute that has a row source."""

    def __init__(
        self,
        attributes: Sequence[Attribute],
        caches: Mapping[Key, FeatureCache],
        restores_on_device: bool,
    ) -> None:
        """Attributes without a row source still count towards a batch's size."""
        self._row_bytes: Counter[Key] = Counter()
        for attribute in attributes:
            size = _row_bytes(attribute)
            _require(size, f"One row of {attribute.label}", "Make it narrower.")
            self._row_bytes[attribute.ids_key] += size
        self._most_bytes = memory_share() // BATCHES_IN_MEMORY
        self.attributes = list(filter(has_row_source, attributes))
        self.sources = {
            attribute.key: _host_source(attribute, caches.get(attribute.key), restores_on_device)
            for attribute in self.attributes
        }
        self.aggregator: Aggregator | None = None
        self._keys = [(attribute.key, attribute.ids_key) for attribute in self.attributes]

    def aggregate(self, x: Attribute, is_mean: bool, device: Any) -> None:
        """Makes every batch get `x_neighbors`, the sum or mean of its neighbours' rows of `x`."""
        self._row_bytes[x.ids_key] += 4 * x.value.shape[1]
        if has_row_source(x):
            self.aggregator = HostAggregator(host_rows(x), is_mean)
        elif (
            device is not None
            and isinstance(x.value, Tensor)
            and device.holds(x.value)
            and device.pins
        ):
            self.aggregator = InPlaceAggregator(x.value, is_mean, device)
        else:
            raise ValueError(
                "aggregate needs x in the host's plain memory, in a store or on the loader's "
                f"device, but it is {brief(x.value)}."
            )

    def admit(self, batch: MiniBatch) -> None:
        """Counts a batch's nodes and edges, and refuses it if their rows would not fit."""
        size = 0
        for key, count in batch.sizes().items():
            batch.costs["nodes" if key[1] == "n_id" else "edges"] += count
            size += count * self._row_bytes[key]
        if size > self._most_bytes:
            _require(size, "The attributes of a batch", "Lower batch_size or num_neighbors.")

    def prepare(self, batch: MiniBatch, slicing: Slicing) -> None:
        for key, ids_key in self._keys:
            if (ids := batch.subgraph.get(ids_key)) is not None:
                batch.rows[key] = self.sources[key].prepare(ids.numpy(), slicing)
        slicing.finish()
        if self.aggregator is not None:
            if batch.neighborhood is None:
                raise ValueError(
                    "With aggregate, filter_fn cannot be called apart from collate_fn."
                )
            batch.rows[aggregation.KEY] = self.aggregator.prepare(batch.neighborhood, slicing)

    def launch(self, batch: MiniBatch, upload: Upload) -> None:
        for key, ids_key in self._keys:
            if (ids := batch.subgraph.get(ids_key)) is not None:
                prepared = batch.rows.get(key)
                batch.rows[key] = self.sources[key].launch(prepared, ids, upload, batch.costs)
        if self.aggregator is not None:
            prepared = batch.rows.get(aggregation.KEY)
            batch.rows[aggregation.KEY] = self.aggregator.launch(
                prepared, batch.neighborhood, upload
            )


def _host_source(
    attribute: Attribute, cache: FeatureCache | None, restores_on_device: bool
) -> RowSource:
    """Returns a source that gathers on the host whatever `cache` lacks."""
    rows = host_rows(attribute)
    source = rows if cache is None else CachedRows(cache, rows)
    if rows.scales is None:
        return source
    return QuantisedRows(source, rows.scales, restores_on_device or cache is not None)


def _is_stored(attribute: Attribute) -> bool:
    return isinstance(attribute.value, StoredFeatures) and attribute.axis == 0


def _require(size: int, subject: str, advice: str) -> None:
    require_memory(size, subject, advice, copies=BATCHES_IN_MEMORY)


def _row_bytes(attribute: Attribute) -> int:
    """Returns the size of one row of a dense attribute on the host, and 0 for any other."""
    value = attribute.value
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_nested
    if not (isinstance(value, np.ndarray) or (is_dense and value.is_cpu)):
        return 0
    others = [size for axis, size in enumerate(value.shape) if axis != attribute.axis]
    return int(math.prod(others) * value.dtype.itemsize)
