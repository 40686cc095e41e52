"""This module defines the row sources whose rows the device gathers by itself."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array, torch_dtype
from salient._device import Device, Upload, as_words, download, require_same
from salient.features.aggregation import Aggregator, HostAggregator
from salient.features.cache import FeatureCache
from salient.features.quantised import RESTORED_DTYPE, restore_on_host
from salient.features.slicer import host_rows
from salient.features.slicing import RowSource, Slicing
from salient.graph.attributes import Attribute
from salient.graph.file_pages import in_file_pages
from salient.graph.minibatch import Costs, Neighborhood
from salient.graph.residency import Resident, place_constant, place_values
from salient.graph.values import check_range
from salient.kernels.gather import RowTable, gather, gather_reduced

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Reach:
    """This tells a kernel where an attribute's rows are: in the cache, or in the host's memory."""

    def __init__(
        self,
        attribute: Attribute,
        cache: FeatureCache | None,
        device: Device,
        last_epoch: "_Reach | None",
        widest_word: int = 8,
    ) -> None:
        self._widest_word = widest_word
        self._attribute, self._cache = attribute, cache
        self._label, self._axis, self._device = attribute.label, attribute.axis, device
        self._is_verified: bool = last_epoch is not None and last_epoch._is_verified
        self._bind()

    def _bind(self) -> None:
        attribute, cache = self._attribute, self._cache
        self._rows = rows = host_rows(attribute)
        self._residents: list[Resident] = []
        self.is_over_link = False
        self._planes = math.prod(rows.shape[: self._axis])
        plane_bytes = math.prod(rows.shape[self._axis + 1 :]) * rows.dtype.itemsize
        is_cached = cache is not None and cache.slot_of is None
        # The widest word in which every row can be read. int8 codes are restored one by one.
        self._word = math.gcd(self._widest_word if rows.scales is None else 1, plane_bytes)
        in_memory: tuple[Any, int, Any, Any] = None, 0, None, None
        if not is_cached and math.prod(rows.shape) > 0:
            in_memory = self._reach(rows.array, is_cacheable=attribute.name == "x")
        self._width = plane_bytes // self._word
        self._table = RowTable(
            *in_memory,
            None if cache is None else as_words(cache.rows, _WORDS[self._word]),
            None if cache is None else self._constant(cache.slot_of),
            self._constant(rows.scales),
        )

    def _follow(self) -> None:
        """Finds the rows again if `share_memory_()` has moved them."""
        if any(resident.has_moved for resident in self._residents):
            self._bind()

    def _reach(self, array: Any, is_cacheable: bool) -> tuple[Tensor, int, Any, Any]:
        """Makes `array` readable by the device, and returns the first four fields of a
        `RowTable`."""
        cached = ", keep it on the device with feature_cache=1.0" if is_cacheable else ""
        remedy = f"Replace it by its clone(){cached}, or use gather_on='host'."
        if self._device.pins and (shared := in_file_pages(array)) is not None:
            array = shared
        resident = place_values(array, self._device, self._label, remedy)
        self._residents.append(resident)
        self.is_over_link = self._device.pins and not resident.is_copy

        axes = list(zip(array.shape, array.strides, strict=True))
        row_stride, run = axes.pop(self._axis)[1], array.itemsize
        while len(axes) > self._axis and (axes[-1][1] == run or axes[-1][0] == 1):
            run *= axes.pop()[0]
        strides = [stride for _, stride in axes]
        starts = array.ctypes.data, resident.offset_of(array)
        self._word = word = math.gcd(self._word, run, row_stride, *strides, *starts)
        columns = None
        if axes:
            steps = [
                np.arange(size) * (stride // word) for size, stride in (*axes, (run // word, word))
            ]
            columns = sum(np.ix_(*steps), np.zeros((), np.int64)).ravel()
        order = self._rows.order
        row_of = self._constant(None if order is None else order.checked)
        first = resident.start_of(array, _WORDS[word])
        return first, row_stride // word, self._constant(columns), row_of

    def _constant(self, array: Array | None) -> Tensor | None:
        if array is None:
            return None
        label, remedy = f"the tables of {self._label}", "Use gather_on='host'."
        self._residents.append(place_constant(array, self._device, label, remedy))
        dtype: Any = torch_dtype(array.dtype)
        return self._residents[-1].start_of(array, dtype)


class DeviceRows(_Reach, RowSource):
    """One kernel takes cache hits from the cache, and misses straight from the host's memory."""

    def prepare(self, ids: Array, slicing: Slicing) -> None:
        """Checks the ids on the host, since they may be a user's and a kernel cannot raise."""
        check_range(
            f"A batch's list of rows of {self._label}", ids, self._rows.shape[self._axis], "they"
        )

    def launch(self, prepared: None, ids: Tensor, upload: Upload, costs: Costs) -> Tensor:
        self._follow()
        table, count = self._table, len(ids)
        hits = None if table.slot_of is None else self._device.empty((), torch.int64).zero_()
        out = self.fill(self.empty(count), ids.contiguous(), hits=hits)
        if out.numel() > 0 and not self._is_verified:
            self._verify(ids, out)
        if table.cache is not None:
            costs["cache_lookups"] += count
            costs["cache_hits"] += count if hits is None else hits
        return out

    def compile(self) -> None:
        """Launches the kernel on no real row, so that a failure to compile it shows early."""
        if math.prod(self._rows.shape) > 0:
            zero = self._device.empty((1,), torch.int64).zero_()
            self.fill(self.empty(1), zero, limit=zero)

    def empty(self, count: int) -> Tensor:
        rows = self._rows
        shape = (*rows.shape[: self._axis], count, *rows.shape[self._axis + 1 :])
        return self._device.empty(shape, rows.dtype if rows.scales is None else RESTORED_DTYPE)

    def fill(self, out: Tensor, ids: Tensor, **options: Tensor | None) -> Tensor:
        if out.numel() > 0:
            words = as_words(out, _WORDS[self._word] if self._rows.scales is None else out.dtype)
            words = words.view(self._planes, len(ids), self._width)
            gather(self._table, ids, words, self.is_over_link, **options)
        return out

    def _verify(self, ids: Tensor, made: Tensor) -> None:
        slicing = Slicing()
        expected = self._rows.prepare(download(self._device, ids).numpy(), slicing)
        slicing.finish()
        if self._rows.scales is not None:
            expected = restore_on_host(expected, self._rows.scales, slicing)
        require_same(download(self._device, made), expected, self._label, "gather_on='host'")
        self._is_verified = True


class DeviceAggregator(_Reach, Aggregator):
    """This aggregator reduces rows in a kernel that reads the cache and the host's memory."""

    def __init__(
        self,
        x: Attribute,
        cache: FeatureCache | None,
        device: Device,
        last_epoch: _Reach | None,
        is_mean: bool,
    ) -> None:
        self._is_mean, size = is_mean, host_rows(x).dtype.itemsize
        super().__init__(x, cache, device, last_epoch, widest_word=size)
        if self._word != size:
            raise ValueError(f"{x.label} is not aligned in memory. Replace it by its clone().")

    def launch(self, prepared: None, neighborhood: Neighborhood, upload: Upload) -> Tensor:
        self._follow()
        ids, bounds = map(upload, neighborhood)
        out = self.fill(self.empty(len(bounds) - 1), (ids, bounds))
        if len(ids) > 0 and not self._is_verified:
            self._verify((download(self._device, ids), download(self._device, bounds)), out)
        return out

    def compile(self) -> None:
        """Launches the kernel on no edge, so that a failure to compile it shows early."""
        ids = self._device.empty((1,), torch.int64)
        self.fill(self.empty(1), (ids, self._device.empty((2,), torch.int32).zero_()))

    def empty(self, count: int) -> Tensor:
        return self._device.empty((count, self._width), torch.float32)

    def fill(self, out: Tensor, neighborhood: Neighborhood) -> Tensor:
        if out.numel() > 0:
            gather_reduced(self._table, self._rows.dtype, neighborhood, out, self._is_mean)
        return out

    def _verify(self, neighborhood: Neighborhood, made: Tensor) -> None:
        expected = HostAggregator(self._rows, self._is_mean).prepare(neighborhood, Slicing())
        # A GPU gives every NaN the same bits.
        pair = download(self._device, made).nan_to_num(), expected.nan_to_num()
        require_same(*pair, "x_neighbors", "gather_on='host'")
        self._is_verified = True
