"""This module defines the device's sampler, which gives the host's subgraphs bit for bit."""

import dataclasses
import functools
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient import _native
from salient._arrays import Allocator, Array, allocate_fresh, torch_dtype
from salient._device import Device, Upload, download, require_same
from salient.graph.index import CscIndex
from salient.graph.minibatch import MiniBatch
from salient.graph.residency import Resident, place_constant
from salient.graph.topology import NodeType, store_label
from salient.graph.values import check_range
from salient.kernels import sample as kernels
from salient.sampling.arena import Arena
from salient.sampling.engine import Engine, SubgraphSampler
from salient.sampling.schedule import Schedule

# Unless the user insists on the device, its sampler leaves most of the memory to the model.
_FRACTION_OF_FREE_MEMORY = 1 / 16
_checked_indexes: weakref.WeakSet[CscIndex] = weakref.WeakSet()


class DeviceSampler(SubgraphSampler):
    """This sampler runs on one stream of the device.

    It samples a batch by replaying captured launches, and downloads the batch's sizes
    asynchronously.
    """

    def __init__(
        self,
        engine: Engine,
        device: Device,
        most_seeds: Mapping[NodeType, int],
        *,
        cuts_last_hop: bool,
        may_fall_back: bool,
    ) -> None:
        """A batch with more seeds than `most_seeds` makes the buffers grow.

        If they cannot grow and `may_fall_back` is set, the host samples that batch.
        """
        self.engine = engine
        self._may_fall_back = may_fall_back
        self._memory_fraction = _FRACTION_OF_FREE_MEMORY if may_fall_back else 1
        self._device = device
        self._residents: list[Resident] = []
        self._schedule = Schedule(engine, most_seeds, cuts_last_hop)
        self._indexes = {
            key: self._place(index, f"the index of {store_label(key)}")
            for key, index in engine.topology.indexes.items()
            if index.num_edges > 0
        }
        self._running: tuple[MiniBatch, Tensor, Any] | None = None
        self._lock, self._growing = threading.RLock(), threading.Lock()
        self.arena: Any
        self._replay: Any
        self._schedule.require_memory(device, self._memory_fraction)
        self._capture(self._schedule)

    def prepare(self, batch: MiniBatch, allocate: Allocator) -> None:
        try:
            schedule = self._schedule_for(batch)
        except MemoryError:
            if not self._may_fall_back:
                raise
            self.engine.prepare(batch, allocate)
            return
        request, packed = allocate((schedule.request_size,), torch.int64)
        packed[: schedule.num_slots] = 0
        for key, seeds in batch.seeds.items():
            check_range("A batch's list of seeds", seeds, self.engine.topology.num_nodes[key])
            packed[schedule.node_slots[key][1]] = len(seeds)
            packed[schedule.seed_starts[key] :][: len(seeds)] = seeds
        states = packed[schedule.states_start :].view(np.uint64)
        _leap().write_states(batch.random_key, schedule.runs, states)
        batch.request = schedule, request

    def launch(self, batch: MiniBatch, upload: Upload) -> None:
        schedule, request = batch.request
        with self._lock:
            if self._running is not None:  # Another epoch's batch still occupies the arena.
                self.collect(self._running[0])
            if self.arena is None or self.arena.schedule is not schedule:
                self._capture(schedule)
            arena, self.arena = self.arena, None  # An interrupted arena must not be reused.
            arena.request.copy_(upload(request))
            self._replay()
            counts = self._device.download_later(arena.counts)
            self._running = batch, counts, self._device.current_stream().record_event()
            self.arena = arena

    def collect(self, batch: MiniBatch) -> None:
        with self._lock:
            if self._running is None or self._running[0] is not batch:
                return
            _, counts, event = self._running
            self._device.wait_for(event)
            sizes = counts.tolist()
            batch.subgraph, batch.self_loops = (
                self.arena.copy_out(sizes),
                self.arena.self_loops(sizes),
            )
            if batch.cuts_last_hop:
                batch.neighborhood = self.arena.copy_out_neighborhood(sizes)
            if not self._is_verified:
                self._verify(batch)
            self._running = None

    def _schedule_for(self, batch: MiniBatch) -> Schedule:
        with self._growing:
            most = self._schedule.most_seeds
            if any(len(seeds) > most[key] for key, seeds in batch.seeds.items()):
                # Leave room to spare, since each growth means another capture.
                needs = {key: len(seeds) * 5 // 4 for key, seeds in batch.seeds.items()}
                most = {key: max(had, needs.get(key, 0)) for key, had in most.items()}
                grown = Schedule(self.engine, most, self._schedule.cuts_last_hop)
                grown.require_memory(self._device, self._memory_fraction)
                self._schedule = grown
            return self._schedule

    def _capture(self, schedule: Schedule) -> None:
        self.arena = self._replay = None  # Free their memory before allocating more.
        topology, replace = self.engine.topology, self.engine.options.replace
        with torch.inference_mode(False):  # The arena outlives the mode that it was made in.
            arena = Arena(schedule, topology, self._indexes, replace, self._device)
            self._replay = self._device.capture(arena.launch)
        self.arena, self._is_verified = arena, False

    def _verify(self, batch: MiniBatch) -> None:
        expected = dataclasses.replace(batch)
        self.engine.prepare(expected, allocate_fresh)
        self.engine.release()
        for (key, name), value in batch.subgraph.items():
            made = download(self._device, value) if isinstance(value, Tensor) else value
            label = f"{store_label(key)}.{name}"
            require_same(made, expected.subgraph[key, name], label, "sample_on='host'")
        for on_device, on_host in zip(
            batch.neighborhood or (), expected.neighborhood or (), strict=True
        ):
            made = download(self._device, on_device).long()
            require_same(made, on_host.long(), "the last hop", "sample_on='host'")
        self._is_verified = True

    def _place(self, index: CscIndex, label: str) -> kernels.KernelIndex:
        if index not in _checked_indexes:  # Kernels cannot raise, so they must not need to.
            index.native().check()
            _checked_indexes.add(index)

        def start_and_stride(array: Array) -> tuple[Tensor, int]:
            remedy = "Free some of the device's memory for it, or use sample_on='host'."
            self._residents.append(place_constant(array, self._device, label, remedy))
            dtype: Any = torch_dtype(array.dtype)
            return self._residents[-1].start_of(array, dtype), array.strides[0] // array.itemsize

        offsets, sources = start_and_stride(index.offsets)[0], start_and_stride(index.sources)
        edge_ids = (None, 0) if index.edge_ids is None else start_and_stride(index.edge_ids)
        return kernels.KernelIndex(offsets, *sources, *edge_ids)


@functools.cache
def _leap() -> _native.Leap:
    return _native.Leap(kernels.RUN_LENGTH)
