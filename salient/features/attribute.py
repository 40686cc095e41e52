"""Slicing one attribute on a worker thread, whatever holds its rows."""

from typing import Any

from torch import Tensor

from salient._arrays import Output
from salient.features.cache import FeatureCache
from salient.features.quantised import QuantisedRows, restore_on_host
from salient.features.rows import NativeRows, is_plain_memory
from salient.features.slicing import DeviceRows, Rows, Slicing
from salient.features.stored import StoredFeatures
from salient.graph.attributes import Attribute


def is_sliced_natively(attribute: Attribute) -> bool:
    return _is_stored(attribute) or is_plain_memory(attribute.value)


def rows_of(attribute: Attribute) -> Rows:
    value: Any = attribute.value
    return value.rows if _is_stored(attribute) else NativeRows(attribute)


class AttributeSlicer:
    def __init__(
        self, attribute: Attribute, cache: FeatureCache | None, restores_on_device: bool
    ) -> None:
        self.attribute = attribute
        self._rows = rows_of(attribute)
        self._cache = cache
        self._scales = attribute.value.rows.scales if _is_stored(attribute) else None
        self._restores_on_device = restores_on_device

    def plan(self, ids: Output, slicing: Slicing) -> Tensor | DeviceRows:
        rows: Tensor | DeviceRows
        if self._cache is None:
            rows = self._rows.plan(ids.array, slicing)
        else:
            rows = self._cache.plan(self._rows, ids, slicing)
        if self._scales is None:
            return rows
        if isinstance(rows, Tensor) and not self._restores_on_device:
            return restore_on_host(rows, self._scales, slicing)
        return QuantisedRows.of(rows, self._scales, slicing)


def _is_stored(attribute: Attribute) -> bool:
    return isinstance(attribute.value, StoredFeatures) and attribute.axis == 0
