"""This module makes the batches behind every loader, the trainer and inference."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

from salient._arrays import Array
from salient._checks import integer
from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.caching import find_partition, stored_features
from salient.features.host_cache import fill_host_caches
from salient.features.part_rows import Partition
from salient.features.remote_cache import fill_remote_cache
from salient.features.slicer import Slicer
from salient.features.watching import WriteWatch
from salient.graph.attributes import Key
from salient.graph.minibatch import MiniBatch
from salient.graph.staleness import check_sizes
from salient.graph.topology import NodeType
from salient.loader.hooks import HookRoute, HookUse, WorkerRole
from salient.loader.layout import Layout
from salient.loader.seed_order import homes_of, order_by_rows
from salient.loader.spec import BatchSpec
from salient.loader.surprises import warn_of_graph
from salient.pipeline.coverage import Coverage
from salient.pipeline.epoch import Epoch, Route
from salient.pipeline.fetching import FetchingSteps
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions
from salient.pipeline.plan import EpochPlan, Order
from salient.pipeline.resources import Resources
from salient.pipeline.shuffling import BlockShuffle
from salient.pipeline.stats import LoaderStats, epoch_listeners
from salient.pipeline.steps import Steps
from salient.pipeline.transfer import Transfer
from salient.pipeline.workers import is_worker, lock_of
from salient.sampling.popularity import USUAL_FANOUT, propagate
from salient.sampling.seeding import Seeding


class BatchSource:
    """A batch source owns the plan of the epochs and their resources, and iterates like a loader.

    The loader that wraps it may assign `spec`, `workers` and `device` between epochs.
    """

    def __init__(
        self, spec: BatchSpec, order: OrderOptions, workers: WorkerOptions, device: DeviceOptions
    ) -> None:
        # Hooks refer to their loader, which a cycle would keep alive with its threads.
        self.spec = dataclasses.replace(spec, hooks=None)
        self.order, self.workers, self.device = order, workers, device
        self.stats = LoaderStats()
        self.plan = self._new_plan()
        self._resources: Resources | None = None

    def reseed(self, seeding: Seeding) -> None:
        """Replaces the seeds, and keeps the sampler and whatever lies on the device."""
        self.spec = dataclasses.replace(self.spec, seeding=seeding)
        self.plan = self._new_plan()

    def coverage(self, spec: BatchSpec, hook: str | None = None) -> Coverage:
        """Returns what, if anything, keeps the device from sampling or capturing these batches."""
        return Coverage.of(spec.seeding, has_parts=find_partition(spec.data) is not None, hook=hook)

    def set_up(self, spec: BatchSpec) -> None:
        """Checks the arguments and takes the device's memory, before the model does."""
        if self.device.sample_on == "device":
            self.coverage(spec).require_sampling()
        if spec.sampler is not None:
            spec.seeding.choose  # noqa: B018
        warn_of_graph(spec.data, spec.topology, spec.seeding)
        self.caches(spec)
        if self.device.uses_kernels or self.device.aggregate is not None:
            self.steps(spec, is_epoch=True)
            self.stats.sampled_on = self.resources.offload.sampled_on

    def __len__(self) -> int:
        return len(self.plan)

    def __iter__(self) -> Epoch:
        return self.start_epoch(lambda: self.route(self.spec, is_epoch=True))

    def start_epoch(self, make_route: Callable[[], Route]) -> Epoch:
        started = time.perf_counter()
        with lock_of(self):
            route, workers = make_route(), self.workers
            if isinstance(route, HookRoute) and route.role is WorkerRole.NOTHING:
                workers = WorkerOptions(num_workers=0)
            self.stats = LoaderStats(sampled_on=self.resources.offload.sampled_on)
            for listener in epoch_listeners:
                listener(self.stats)
            return Epoch(self.plan, route, make_route, self.resources, workers, self.stats, started)

    def make(self, spec: BatchSpec, batch: MiniBatch) -> Any:
        """Makes one batch outside any epoch, on this thread."""
        return run_alone(self.route(spec, is_epoch=False), batch)

    def close(self) -> None:
        if is_worker():
            raise RuntimeError("close() waits for the workers, so one of them cannot call it.")
        with lock_of(self):
            if self._resources is not None:
                self._resources.close()

    @property
    def resources(self) -> Resources:
        if self._resources is None or self._resources.options != self.device:
            self.close()
            self._resources = Resources(self.device)
        return self._resources

    def route(self, spec: BatchSpec, *, is_epoch: bool) -> Route:
        """Returns what takes a batch through its steps, by way of the user's hooks
        if there are any."""
        steps, hooks = self.steps(spec, is_epoch=is_epoch)
        return steps if hooks is None else HookRoute(steps, hooks)

    def steps(self, spec: BatchSpec, *, is_epoch: bool) -> tuple[Steps, HookUse | None]:
        """Returns the steps that make a batch from the data's current attributes, and any hooks."""
        resources, seeding = self.resources, spec.seeding
        resources.engine, device = seeding.engine, resources.device
        check_sizes(spec.data, spec.topology)
        layout = spec.layout(spec.data, spec.topology, seeding)
        hooks = None if spec.hooks is None else spec.hooks(layout.has_trainable)
        if hooks is not None and hooks.rewrites_samples:
            layout.is_in_hop_order = False
        # Checking that a cache is up to date would cost more than a lone batch does.
        caches = self.caches(spec) if is_epoch else {}
        copies_ahead = device is not None and device.pins and not spec.filter_per_worker
        slicer = Slicer(layout.attributes, caches, restores_on_device=copies_ahead)
        is_watched = is_epoch and spec.may_change and not spec.data.is_remote
        watch = WriteWatch(spec.data.attributes, layout.attributes) if is_watched else None
        if self.device.aggregate is not None:
            self._add_aggregator(self.device.aggregate, seeding, hooks, layout, slicer)
        sampler: Any = None
        transfer, gathers_all = None, False
        if device is not None:
            transfer = Transfer(device, resources.stream, layout.constants)
        if device is not None and is_epoch:  # A lone batch is not worth the setting up.
            most_seeds = seeding.most_nodes(self.order.batch_size)
            coverage = self.coverage(spec, None if hooks is None else hooks.reason)
            with device.use(resources.stream):
                sampler, sources = resources.offload.choose(
                    seeding.engine,
                    coverage,
                    most_seeds,
                    slicer.attributes,
                    caches,
                    may_change=spec.may_change,
                )
            slicer.aggregator = sources.pop(aggregation.KEY, slicer.aggregator)
            slicer.sources |= sources
            is_host_aggregating = isinstance(slicer.aggregator, aggregation.HostAggregator)
            gathers_all = len(sources) == len(slicer.sources) and not is_host_aggregating
        threads = resources.workers.slicing_threads
        if sampler is not None:  # The loop's thread then slices, and the workers' cores are idle.
            threads = max(threads, self.workers.num_workers)
        is_seen_on_host = hooks is not None or layout.hands_ids_out
        make: Callable[..., Steps] = Steps
        if (partition := self._partition(spec)) is not None:
            timeout, watch = self.workers.timeout, None  # One rank cannot make a batch again.
            make = functools.partial(FetchingSteps, partition=partition, timeout=timeout)
        steps = make(
            None if spec.sampler is None else seeding.choose,
            sampler or spec.sampler,
            layout.sorted_edges,
            slicer,
            layout.build,
            spec.transform,
            resources.allocator(is_reused=is_epoch, is_seen_on_host=is_seen_on_host),
            threads,
            resources.pinned,
            transfer,
            needs_host_ids=sampler is not None and (layout.needs_host_ids or not gathers_all),
            watch=watch,
        )
        return steps, hooks

    def caches(self, spec: BatchSpec) -> dict[Key, FeatureCache]:
        """Fills every cache of `x`, and returns those on the device.

        The remote cache is filled before them, and the host's after them.
        """
        supply, caches = self.resources.cache_supply, {}
        popularity = functools.cache(lambda: self.popularity(spec))
        if (partition := find_partition(spec.data)) is not None:
            fill_remote_cache(partition, popularity, self.workers.timeout)
        if supply is not None:
            caches = supply.caches(spec.data, spec.topology, popularity, spec.may_change)
        fill_host_caches(stored_features(spec.data, spec.topology), caches, popularity)
        return {(key, "x"): cache for key, cache in caches.items()}

    def popularity(self, spec: BatchSpec) -> Mapping[NodeType, Array]:
        """Returns each node's chance of being in a batch."""
        engine, topology = spec.seeding.engine, spec.topology
        if engine is None and self.device.feature_cache is not None:
            raise ValueError("feature_cache cannot tell which rows a custom sampler will need.")
        positions, batches = self.plan.usual_seeds()
        counts = spec.seeding.node_counts(topology, positions)
        rates = {key: count / max(batches, 1) for key, count in counts.items()}
        if engine is not None:
            return engine.popularity(rates)
        return propagate(topology, dict.fromkeys(topology.indexes, USUAL_FANOUT), rates)

    def _add_aggregator(
        self, kind: str, seeding: Seeding, hooks: HookUse | None, layout: Layout, slicer: Slicer
    ) -> None:
        if hooks is not None and hooks.rewrites_samples:
            raise ValueError(
                f"aggregate cannot be combined with {hooks.reason}, which needs every hop."
            )
        assert seeding.engine is not None
        seeding.engine.require_last_hop()
        layout.mark_aggregated(kind)
        resources, x = self.resources, aggregation.find_features(layout.attributes)
        slicer.aggregate(x, kind == "mean", resources.device)
        if isinstance(slicer.aggregator, aggregation.InPlaceAggregator) and resources.device:
            resources.offload.require_kernels("aggregate, with x on the device,")
            resources.stream.wait_event(resources.device.current_stream().record_event())

    def _new_plan(self) -> EpochPlan:
        seeds, order = self.spec.seeding.seeds, self.order
        batching = len(seeds), order.batch_size, order.shuffle, order.drop_last, order.batch_sampler
        placing = self._block_shuffle(), homes_of(seeds, self._partition(self.spec))
        return EpochPlan(Order(*batching, *placing), order.seed, order.generator, order.shard)

    def _block_shuffle(self) -> BlockShuffle | None:
        if self.order.shuffle_block is None:
            return None
        size, spec = integer("shuffle_block", self.order.shuffle_block, least=1), self.spec
        if not self.order.shuffle:
            raise ValueError("shuffle_block needs shuffle=True, and no sampler or batch_sampler.")
        stored = stored_features(spec.data, spec.topology)
        return BlockShuffle(size, order_by_rows(spec.seeding.seeds, stored))

    def _partition(self, spec: BatchSpec) -> Partition | None:
        partition = find_partition(spec.data)
        if partition is not None and spec.filter_per_worker:
            raise ValueError(
                "filter_per_worker=True finishes batches on the workers, but x is in parts, whose "
                "rows only the loop's thread can fetch. Leave it out."
            )
        return partition


def run_alone(route: Route, batch: MiniBatch) -> Any:
    """Takes one batch through all three steps on this thread, and returns the result."""
    route.prepare(batch)
    route.launch(batch)
    return route.finish(batch)
