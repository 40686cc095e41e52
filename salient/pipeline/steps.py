"""This module holds the three steps that make a batch: prepare, launch and finish."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from salient._arrays import Allocator
from salient._device import Upload
from salient.features.slicer import Slicer
from salient.features.slicing import Slicing
from salient.features.watching import WriteWatch
from salient.graph.index_ranges import count_self_loops
from salient.graph.minibatch import MiniBatch
from salient.graph.topology import EdgeType
from salient.pipeline.pinning import PinnedMemory
from salient.pipeline.stats import profiler_range
from salient.pipeline.transfer import Transfer
from salient.pipeline.traversal import map_leaves
from salient.sampling.engine import SubgraphSampler
from salient.sampling.reordering import sort_edges


@dataclass(eq=False)
class Steps:
    """These steps make the batches of one epoch.

    `prepare` samples and slices on the host, and is safe on any thread, as are `sample` and
    `slice`. `launch` issues the device's copies and kernels. `finish` builds what the loop gets.
    """

    choose_seeds: Callable[[MiniBatch], None]
    sampler: SubgraphSampler
    sorted_edges: Mapping[EdgeType, bool]
    """This maps each type whose edges become a matrix to whether that groups them by target."""
    slicer: Slicer
    build: Callable[[MiniBatch], Any]
    transform: Callable[[Any], Any] | None
    allocate: Allocator
    slicing_threads: int
    pinned: PinnedMemory | None
    transfer: Transfer | None
    needs_host_ids: bool
    """This is true if the device samples, but only the host can gather some of the rows."""
    watch: WriteWatch | None = None
    in_lockstep: bool = False
    _sampling: MiniBatch | None = None
    """This is the batch that the device is sampling."""
    _downloading: MiniBatch | None = None
    """This is the batch whose ids are on their way to the host."""

    @property
    def batches_ahead(self) -> int:
        ahead = 0 if self.transfer is None else self.transfer.batches_ahead
        return ahead + 1 if ahead > 0 and self.needs_host_ids else ahead

    @property
    def is_stale(self) -> bool:
        return self.watch is not None and self.watch.has_seen_change

    def prepare(self, batch: MiniBatch) -> None:
        self.sample(batch)
        if batch.request is None:
            self.slice(batch)
            if self.transfer is not None and self.transfer.device.pins:
                _count_self_loops(batch)
        self.pin(batch)

    def launch(self, batch: MiniBatch) -> None:
        """Issues the device's work for a batch, without waiting for it.

        A subgraph's sizes and ids take a while to come back from the device, so they are used at a
        later batch's launch.
        """
        if self.transfer is None:
            return
        self._advance(self.transfer)
        if batch.request is None:
            self._gather(batch, self.transfer)
            return
        with profiler_range("salient.device_sample"), self.transfer.launching(batch) as upload:
            self.sampler.launch(batch, upload)
        self._sampling = batch

    def finish(self, batch: MiniBatch) -> Any:
        if self.transfer is not None:
            while batch in (self._sampling, self._downloading):
                self._advance(self.transfer)
            self.transfer.receive(batch)
        started = time.perf_counter()
        data = self.build(batch)
        if self.watch is not None:
            self.watch.follow(batch)
        if self.transfer is not None:
            data = self.transfer.move_rest(data)
        built = time.perf_counter()
        batch.costs["slice_seconds"] += built - started
        if self.transform is not None:
            with profiler_range("salient.transform"):
                data = self.transform(data)
            batch.costs["transform_seconds"] += time.perf_counter() - built
        if self.pinned is not None and self.transfer is None:
            data = self.pinned.pin_rest(data)
        return data

    def end(self) -> None:
        pass

    def close(self) -> None:
        if self.transfer is not None:
            self.transfer.close()

    def sample(self, batch: MiniBatch) -> None:
        started = time.perf_counter()
        with profiler_range("salient.sample"):
            self.choose_seeds(batch)
            batch.cuts_last_hop = self.slicer.aggregator is not None
            self.sampler.prepare(batch, self.allocate)
        batch.costs["sample_seconds"] += time.perf_counter() - started

    def slice(self, batch: MiniBatch) -> None:
        started = time.perf_counter()
        with profiler_range("salient.slice"):
            self.slicer.admit(batch)
            for edge_type, by_target in self.sorted_edges.items():
                sort_edges(batch.subgraph, edge_type, by_target, self.allocate)
            batch.on_host = batch.subgraph
            if self.watch is not None:
                batch.is_outdated = self.watch.guard(batch)
            slicing = Slicing(self.allocate, self.slicing_threads, profiler_range, batch.costs)
            self.slicer.prepare(batch, slicing)
            batch.gaps, batch.when_filled = slicing.gaps, slicing.when_filled
        batch.costs["slice_seconds"] += time.perf_counter() - started

    def pin(self, batch: MiniBatch) -> None:
        """Pins a batch's subgraph and metadata, since a copy from pageable memory may block."""
        if self.transfer is not None and self.pinned is not None:
            batch.subgraph, batch.metadata = self.pinned.pin_rest(
                (batch.subgraph, batch.metadata), spared=self.transfer.constants
            )

    def _advance(self, transfer: Transfer) -> None:
        """Takes each batch that the device has sampled one step further."""
        if (batch := self._downloading) is not None:
            transfer.device.wait_for(batch.event)
            self.slice(batch)
            self._gather(batch, transfer)
            self._downloading = None
        if (batch := self._sampling) is not None and self.needs_host_ids:
            with profiler_range("salient.transfer"), transfer.launching(batch):
                self.sampler.collect(batch)
                ids = batch.subgraph, batch.neighborhood
                batch.subgraph, batch.neighborhood = map_leaves(ids, transfer.device.download_later)
            self._downloading = batch
        elif batch is not None:
            self._gather(batch, transfer)
        self._sampling = None

    def _gather(self, batch: MiniBatch, transfer: Transfer) -> None:
        with profiler_range("salient.transfer"), transfer.launching(batch) as upload:
            if batch is self._sampling:
                self.sampler.collect(batch)
                self.slicer.admit(batch)
            batch.subgraph, batch.metadata = map_leaves((batch.subgraph, batch.metadata), upload)
            self._launch_rows(batch, upload)
            batch.neighborhood = None

    def _launch_rows(self, batch: MiniBatch, upload: Upload) -> None:
        self.slicer.launch(batch, upload)


def _count_self_loops(batch: MiniBatch) -> None:
    """Counts a batch's self-loops on the host.

    GCN and GAT remove self-loops, and would otherwise wait for the device to count them.
    """
    for (key, name), hop_sizes in batch.subgraph.items():
        if name == "num_sampled_edges" and hop_sizes is not None:
            edges = batch.subgraph[key, "edge_index"].numpy()
            batch.self_loops[key] = count_self_loops(edges, hop_sizes)
