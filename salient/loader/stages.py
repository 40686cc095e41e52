"""The stages that one batch goes through, with their costs recorded."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from salient._arrays import Allocator, Array
from salient.features.slicing import Costs, Slicing
from salient.loader.assembly import Assembler
from salient.pipeline.pinning import PinnedMemory
from salient.pipeline.stats import profiler_range
from salient.pipeline.task import Task
from salient.pipeline.transfer import Shipment, Transfer
from salient.sampling.subgraph import Subgraph

Sampling: TypeAlias = Callable[[Array, int, Allocator], Subgraph]
"""Samples around the seeds at some positions, with a random key."""


@dataclass(slots=True)
class Parcel:
    """A batch on its way from `slice` to `finish`."""

    batch: Any
    subgraph: Subgraph | None
    """None once the batch has all its attributes and has been transformed."""
    shipment: Shipment | None = None


@dataclass(frozen=True)
class Stages:
    """`sample`, `slice` and `pack` are safe on any thread; the rest belong to the consumer."""

    sampling: Sampling | None
    """None when the user brought a sampler."""
    assembler: Assembler
    allocate: Allocator
    slicing_threads: int
    transform: Callable[[Any], Any] | None
    pinned: PinnedMemory | None
    transfer: Transfer | None

    def sample(self, task: Task) -> Subgraph:
        assert self.sampling is not None
        started = time.perf_counter()
        with profiler_range("salient.sample"):
            subgraph = self.sampling(task.positions, task.random_key, self.allocate)
        task.bytes_held += subgraph.nbytes
        task.stats.sample_seconds += time.perf_counter() - started
        return subgraph

    def slice(self, task: Task, subgraph: Subgraph) -> Parcel:
        started = time.perf_counter()
        with profiler_range("salient.slice"):
            slicing = Slicing(self.allocate, self.slicing_threads, profiler_range)
            batch = self.assembler.draft(subgraph, slicing)
            if task.is_padding is not None:
                batch.is_padding = task.is_padding
            parcel = self.pack(batch, subgraph)
        _count(task, slicing.costs, subgraph)
        task.stats.slice_seconds += time.perf_counter() - started
        return parcel

    def pack(self, batch: Any, subgraph: Subgraph | None) -> Parcel:
        if self.transfer is not None and self.pinned is not None:
            # A copy from pageable memory may make the host wait.
            batch = self.pinned.pin_rest(batch, spared=self.assembler.shared_ids)
        return Parcel(batch, subgraph)

    def send(self, task: Task, parcel: Parcel) -> None:
        """Starts the copy to the device, if there is one and it has not started."""
        if self.transfer is None or parcel.shipment is not None:
            return
        started = time.perf_counter()
        with profiler_range("salient.transfer"):
            parcel.shipment = self.transfer.send(parcel.batch)
        task.stats.bytes_copied += parcel.shipment.bytes_copied
        task.stats.transfer_seconds += time.perf_counter() - started

    def finish(self, task: Task, parcel: Parcel) -> Any:
        self.send(task, parcel)
        started = time.perf_counter()
        batch, uploaded = parcel.batch, {}
        if self.transfer is not None and parcel.shipment is not None:
            batch, uploaded = self.transfer.receive(parcel.shipment), parcel.shipment.uploaded
        if parcel.subgraph is not None:
            batch = self.assembler.finish(batch, parcel.subgraph, uploaded)
        if self.transfer is not None:
            batch = self.transfer.move_rest(batch)
        assembled = time.perf_counter()
        task.stats.slice_seconds += assembled - started
        if self.transform is not None and parcel.subgraph is not None:
            with profiler_range("salient.transform"):
                batch = self.transform(batch)
            task.stats.transform_seconds += time.perf_counter() - assembled
        if self.pinned is not None and self.transfer is None:
            batch = self.pinned.pin_rest(batch)
        return batch


def _count(task: Task, costs: Costs, subgraph: Subgraph) -> None:
    task.stats.nodes += subgraph.num_nodes
    task.stats.edges += subgraph.num_edges
    task.stats._add(costs)
    task.bytes_held += costs.bytes_sliced
