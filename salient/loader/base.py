"""What the node and link loaders share: a `DataLoader` that runs on the native pipeline."""

import contextlib
import copy
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from salient._arrays import Array
from salient._checks import choice, flag, integer, optional_callable, warn
from salient._system import default_threads
from salient.features import aggregation
from salient.features.cache import FeatureCache
from salient.features.caching import find_partition, stored_features
from salient.features.host_cache import fill_host_caches
from salient.features.part_rows import Partition
from salient.features.remote_cache import fill_remote_cache
from salient.features.slicer import Slicer
from salient.graph.attributes import Key, StoreKey
from salient.graph.minibatch import MiniBatch
from salient.graph.sharing import Snapshot
from salient.graph.source import Source
from salient.graph.topology import NodeType, Topology
from salient.loader.frameworks import KeptByAccelerate, without_plain_batch_sampler
from salient.loader.hooks import Hooked, HookRoute, WorkerShare, hooks_in_use, rewrites_samples
from salient.loader.layout import Layout
from salient.loader.options import read_dataloader_options
from salient.loader.samplers import engine_of, warn_of_unreachable
from salient.loader.seed_order import homes_of, order_by_rows
from salient.loader.staleness import check_sizes
from salient.loader.surprises import warn_of_attributes
from salient.pipeline.epoch import Epoch, Route
from salient.pipeline.fetching import FetchingSteps
from salient.pipeline.plan import EpochPlan, Order
from salient.pipeline.resources import Resources
from salient.pipeline.shuffling import BlockShuffle
from salient.pipeline.stats import LoaderStats
from salient.pipeline.steps import Steps
from salient.pipeline.threads import WorkerOptions, read_cores
from salient.pipeline.transfer import Transfer
from salient.pipeline.workers import is_worker, lock_of
from salient.sampling.engine import Engine
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import MixedSeeds, each_type, split
from salient.sampling.popularity import USUAL_FANOUT, propagate

_ADDITIONS = (
    "seed",
    "shard",
    "device",
    "feature_cache",
    "shuffle_block",
    "sample_on",
    "gather_on",
    "aggregate",
)
# With their defaults, since older pickles lack them.
_SINCE_FIRST_RELEASE = {"sample_on": "host", "gather_on": None, "aggregate": None}


class ThreadedLoader(Hooked, KeptByAccelerate, DataLoader[Any]):  # type: ignore[misc]
    """Goes before one of PyG's loaders in a class's bases, and replaces how it runs.

    Lightning rebuilds a loader from the attributes named like its arguments, so those hold the
    arguments as they were given.
    """

    data: Any
    transform: Any
    transform_sampler_output: Any
    filter_per_worker: bool | None
    custom_cls: Any
    time_attr: str | None
    input_data: Any
    dataset: Any
    _topology: Topology

    stats: LoaderStats
    """The costs of the latest epoch, so far."""

    def __iter__(self) -> Any:
        started = time.perf_counter()
        with lock_of(self):
            steps, share = self._steps(is_epoch=True)
            if share is WorkerShare.NOTHING and self._asked_for_workers:
                warn(
                    "num_workers has no effect, since a custom sampler or collate_fn runs on the "
                    "consuming thread. If it is thread-safe, pass filter_per_worker=True."
                )
            route = steps if share is None else HookRoute(self, steps, share)
            return self._start_epoch(route, started, has_workers=share is not WorkerShare.NOTHING)

    def __len__(self) -> int:
        return len(self._plan)

    def __call__(self, index: Any) -> Any:
        """The batch of the seeds at the positions `index`."""
        batch = self._plan.lone_batch(self._plan.read_positions("index", index))
        steps, share = self._steps(is_epoch=False)
        route = steps if share is None else HookRoute(self, steps, share)
        route.prepare(batch)
        route.launch(batch)
        return route.finish(batch)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next epoch this one, and tells a `sampler` that has `set_epoch`.

        Epochs count up by themselves, so this is needed only to repeat or to resume one.
        """
        epoch = integer("epoch", epoch, least=0)
        self._plan.set_epoch(epoch)
        inner = getattr(self.batch_sampler, "sampler", self.sampler)
        for sampler in (self.batch_sampler, inner):
            if sampler is not None and hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches delivered so far. It is the same on every sharded rank."""
        return self._plan.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next `iter()` carries on from the place in `state_dict`, with the same batches."""
        self._plan.load_state_dict(state_dict)

    def close(self) -> None:
        """Ends any epoch in progress and frees threads, buffers and caches. It stays usable."""
        if is_worker():
            raise RuntimeError("close() waits for the workers, so one of them cannot call it.")
        with lock_of(self):
            if self._held is not None:
                self._held.close()

    @contextlib.contextmanager
    def enable_cpu_affinity(self, loader_cores: Any = None) -> Iterator[None]:
        """Binds each worker that starts within the block to its entry in `loader_cores`: a core,
        or a list of cores. By default they share the usable cores evenly."""
        self._require_workers("enable_cpu_affinity")
        with self._resources.workers.setting("cores", read_cores(loader_cores, self.num_workers)):
            yield

    @contextlib.contextmanager
    def enable_multithreading(self, worker_threads: int | None = None) -> Iterator[None]:
        """Lets each worker slice with `worker_threads`, in epochs that start within the block."""
        self._require_workers("enable_multithreading")
        if worker_threads is None:
            worker_threads = max(1, default_threads() // self.num_workers)
        threads = integer("worker_threads", worker_threads, least=1, most=1024)
        with self._resources.workers.setting("slicing_threads", threads):
            yield

    def check_worker_number_rationality(self) -> None:
        """Replaces torch's warning about too many processes, since idle threads cost little."""

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"_held": None, "_plan": copy.copy(self._plan)}
        state.pop("_locks", None)
        return state

    # What a subclass provides.

    @property
    def _sampler(self) -> Any:
        raise NotImplementedError

    def _read_seeds(self, inputs: Any, earlier: Any) -> Any:
        """The checked form of one type's `input_data`, which was `earlier` until now."""
        raise NotImplementedError

    def _seed_chooser(self, engine: Engine) -> Callable[[MiniBatch], None]:
        raise NotImplementedError

    def _sample_with_foreign(self, positions: Array) -> Any:
        raise NotImplementedError

    def _most_nodes(self, seeds: Any, count: int) -> Iterable[tuple[NodeType, int]]:
        """The most that a batch with so many of one type's seeds starts from."""
        raise NotImplementedError

    def _node_counts(self, seeds: Any, positions: Array) -> Iterable[tuple[NodeType, Array]]:
        """How often a pass over those seeds is expected to start from each node."""
        raise NotImplementedError

    def _attributes_of(self, seeds: Any, metadata: Any) -> Iterable[tuple[StoreKey, str, Any]]:
        raise NotImplementedError

    # What a subclass's constructor calls, first and last.

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        # A subclass written for PyG may use these names for its own ends, and keeps them.
        self._additions = {name: arguments[name] for name in _ADDITIONS}
        for name, value in arguments.items():
            if name not in ("self", "kwargs") and not (name in _ADDITIONS and name in vars(self)):
                vars(self)[name] = value

    def _set_up(self, seeds: Any, given: dict[str, Any]) -> None:
        """Takes the place of the constructors of PyG's loader and of `DataLoader`."""
        num_seeds = len(seeds)
        self._seeds, self.input_data = seeds, seeds.to_pyg()
        self._seeds_read_from = Snapshot(self._input_fields())
        self._check_hooks()
        if self._additions["shard"] is not False or self._additions["shuffle_block"] is not None:
            given = without_plain_batch_sampler(given, num_seeds)
        options = read_dataloader_options(given)
        blocks = self._block_shuffle(bool(options.get("shuffle")))
        if num_seeds == 0:  # torch refuses to shuffle nothing.
            options["shuffle"] = False
        self._asked_for_workers = bool(given.get("num_workers"))
        self._held: Resources | None = None
        self.stats = LoaderStats()
        DataLoader.__init__(self, range(num_seeds), **options)  # type: ignore[arg-type]
        del self.collate_fn  # DataLoader's default would hide the method.
        order = self._seed_order(options, blocks)
        self._plan = EpochPlan(
            order, self._additions["seed"], self.generator, self._additions["shard"]
        )
        if (engine := engine_of(self._sampler)) is not None:
            self._seed_chooser(engine)  # So that conflicting arguments fail now.
            warn_of_unreachable(engine, self._most_seeds(1))
        elif isinstance(seeds, MixedSeeds):
            raise ValueError("A custom neighbor_sampler takes seeds of one type, and not a dict.")
        links = [each for each in each_type(seeds) if isinstance(each, LinkSeeds)]
        own = {(each.type, "edge_label_index") for each in links}
        warn_of_attributes(Source(self.data), self._topology, own)
        self._caches(Source(self.data))
        # Likewise, and before the model takes the memory.
        if self._resources.offload.is_asked_for or self._additions["aggregate"] is not None:
            self._steps(is_epoch=True)
            self.stats.sampled_on = self._resources.offload.sampled_on

    def _check_hooks(self) -> None:
        for name in ("transform", "transform_sampler_output", "custom_cls"):
            optional_callable(name, getattr(self, name))
        if self.filter_per_worker is not None:
            self.filter_per_worker = flag("filter_per_worker", self.filter_per_worker)
        on_device = {
            "feature_cache": self._additions["feature_cache"] is not None,
            "gather_on='device'": self._additions["gather_on"] == "device",
        }
        for option, is_set in on_device.items():
            if self.filter_per_worker and is_set:
                raise ValueError(
                    f"filter_per_worker=True finishes batches on the host, but with {option} only "
                    "the device has all of x. Leave one of them out."
                )
        if self.custom_cls is not None and not Source(self.data).is_remote:
            warn("custom_cls has no effect here, as in PyG: batches have the class of data.")

    def _block_shuffle(self, is_shuffled: bool) -> BlockShuffle | None:
        if self._additions["shuffle_block"] is None:
            return None
        size = integer("shuffle_block", self._additions["shuffle_block"], least=1)
        if not is_shuffled:
            raise ValueError("shuffle_block needs shuffle=True, and no sampler or batch_sampler.")
        stored = stored_features(Source(self.data), self._topology)
        return BlockShuffle(size, order_by_rows(self._seeds, stored))

    def _seed_order(self, options: dict[str, Any], blocks: BlockShuffle | None) -> Order:
        has_sampler = any(options.get(name) is not None for name in ("sampler", "batch_sampler"))
        return Order(
            len(self._seeds),
            self.batch_size or 1,
            bool(options.get("shuffle")),
            self.drop_last,
            self._index_sampler if has_sampler else None,
            blocks,
            homes_of(self._seeds, self._partition(Source(self.data))),
        )

    def _partition(self, source: Source) -> Partition | None:
        partition = find_partition(source)
        if partition is not None and self.filter_per_worker:
            raise ValueError(
                "filter_per_worker=True finishes batches on the workers, but x is in parts, whose "
                "rows only the loop's thread can fetch. Leave it out."
            )
        if partition is not None and self._additions.get("sample_on") == "device":
            raise ValueError(
                "sample_on='device' does not cover an x in parts. Use sample_on='auto' or 'host'."
            )
        return partition

    # Running.

    @property
    def _resources(self) -> Resources:
        given = _SINCE_FIRST_RELEASE | self._additions
        names = "feature_cache", *_SINCE_FIRST_RELEASE
        arguments: Any = given["device"], self.pin_memory, *(given[name] for name in names)
        if self._held is None or self._held.arguments != arguments:
            if self._held is not None:
                self._held.close()
            self._held = Resources(*arguments)
        return self._held

    def _start_epoch(self, route: Route, started: float, *, has_workers: bool = True) -> Epoch:
        options = WorkerOptions(
            self.num_workers if has_workers else 0,
            self.prefetch_factor or 1,
            self.persistent_workers,
            self.worker_init_fn,
            self.timeout or None,
        )
        self.stats = LoaderStats(sampled_on=self._resources.offload.sampled_on)
        return Epoch(self._plan, route, self._resources, options, self.stats, started)

    def _steps(self, *, is_epoch: bool) -> tuple[Steps, WorkerShare | None]:
        """Reads the data's attributes and the loader's own, as they are now."""
        source, resources = Source(self.data), self._resources
        engine: Any = engine_of(self._sampler)  # Without one, the hooks sample.
        resources.engine = engine
        self._refresh_seeds()
        check_sizes(source, self._topology)
        time_attr = getattr(self._sampler, "time_attr", self.time_attr)
        layout = Layout(source, self._topology, self._seed_attributes, time_attr, self.custom_cls)
        if engine is not None and engine.relations.is_backward:
            layout.mark_backward()
        elif engine is not None:
            layout.is_in_hop_order = not rewrites_samples(self)
        share, hook = hooks_in_use(self, layout.has_trainable) or (None, None)
        caches, device = self._caches(source), resources.device
        copies_ahead = device is not None and device.pins and not self.filter_per_worker
        slicer = Slicer(layout.attributes, caches, restores_on_device=copies_ahead)
        if (aggregate := self._additions.get("aggregate")) is not None:
            self._add_aggregator(
                choice("aggregate", aggregate, ("mean", "sum")), hook, layout, slicer
            )
        sampler, transfer, gathers_all = None, None, False
        if device is not None:
            transfer = Transfer(device, resources.stream, layout.constants)
        if device is not None and is_epoch:  # A lone batch is not worth the setting up.
            most_seeds = self._most_seeds(self.batch_size or 1)
            with device.use(resources.stream):
                sampler, sources = resources.offload.choose(
                    engine, hook, most_seeds, slicer.attributes, caches
                )
            slicer.aggregator = sources.pop(aggregation.KEY, slicer.aggregator)
            slicer.sources |= sources
            gathers_all = len(sources) == len(slicer.sources)
        is_seen_on_host = share is not None or layout.hands_ids_out
        make: Callable[..., Steps] = Steps
        if (partition := self._partition(source)) is not None:
            make = functools.partial(FetchingSteps, partition=partition, timeout=self.timeout)
        steps = make(
            engine and self._seed_chooser(engine),
            sampler or engine,
            layout.sorted_edges,
            slicer,
            layout.build,
            self.transform,
            resources.allocator(is_reused=is_epoch, is_seen_on_host=is_seen_on_host),
            resources.workers.slicing_threads,
            resources.pinned,
            transfer,
            needs_host_ids=layout.needs_host_ids or not gathers_all,
        )
        return steps, share

    def _add_aggregator(self, kind: str, hook: str | None, layout: Layout, slicer: Slicer) -> None:
        resources, engine = self._resources, engine_of(self._sampler)
        if engine is None or rewrites_samples(self):
            raise ValueError(f"aggregate cannot be combined with {hook}, which needs every hop.")
        engine.require_last_hop()
        layout.mark_aggregated(kind)
        slicer.aggregate(
            aggregation.find_features(layout.attributes), kind == "mean", resources.device
        )
        if isinstance(slicer.aggregator, aggregation.InPlaceAggregator) and resources.device:
            resources.offload.require_kernels("aggregate, with x on the device,")
            resources.stream.wait_event(resources.device.current_stream().record_event())

    def _most_seeds(self, batch_size: int) -> Mapping[NodeType, int]:
        most: Counter[NodeType] = Counter()
        for seeds in each_type(self._seeds):
            for node_type, count in self._most_nodes(seeds, min(batch_size, len(seeds))):
                most[node_type] += count
        return most

    def _seed_attributes(self, metadata: Any) -> Iterable[tuple[StoreKey, str, Any]]:
        if not isinstance(self._seeds, MixedSeeds):
            return self._attributes_of(self._seeds, metadata)
        by_type = self._seeds.by_type.items()
        return [each for key, own in by_type for each in self._attributes_of(own, metadata[key])]

    def _inputs(self) -> list[Any]:
        """Each type's `input_data`."""
        given = self.input_data
        return list(given.values()) if isinstance(given, dict) else [given]

    def _input_fields(self) -> list[Any]:
        return [field for inputs in self._inputs() for field in vars(inputs).values()]

    def _refresh_seeds(self) -> None:
        """As in PyG, changing `input_data` changes the seeds."""
        if self._seeds_read_from.matches(fields := self._input_fields()):
            return
        earlier = each_type(self._seeds)
        seeds = list(map(self._read_seeds, self._inputs(), earlier))
        now, before = ([len(each) for each in both] for both in (seeds, earlier))
        if now != before:
            raise ValueError(
                f"input_data has {' and '.join(map(str, now))} seeds, but the loader was made for "
                f"{' and '.join(map(str, before))}. Make a new loader."
            )
        is_mixed = isinstance(self._seeds, MixedSeeds)
        self._seeds = MixedSeeds({each.type: each for each in seeds}) if is_mixed else seeds[0]
        self._seeds_read_from = Snapshot(fields)

    def _caches(self, source: Source) -> dict[Key, FeatureCache]:
        """The device's caches. The remote cache is filled before them, and the host's after."""
        supply, caches = self._resources.cache_supply, {}
        popularity = functools.cache(self._popularity)
        if (partition := find_partition(source)) is not None:
            fill_remote_cache(partition, popularity, self.timeout)
        if supply is not None:
            caches = supply.caches(source, self._topology, popularity)
        fill_host_caches(stored_features(source, self._topology), caches, popularity)
        return {(key, "x"): cache for key, cache in caches.items()}

    def _popularity(self) -> Mapping[NodeType, Array]:
        engine = engine_of(self._sampler)
        if engine is None and self._additions["feature_cache"] is not None:
            raise ValueError("feature_cache cannot tell which rows a custom sampler will need.")
        positions, batches = self._plan.usual_seeds()
        rates: dict[NodeType, Array] = {}
        for seeds, own in split(self._seeds, positions):
            for key, counts in self._node_counts(seeds, own):
                rates[key] = rates.get(key, 0) + counts
        rates = {key: counts / max(batches, 1) for key, counts in rates.items()}
        if engine is not None:
            return engine.popularity(rates)
        return propagate(self._topology, dict.fromkeys(self._topology.indexes, USUAL_FANOUT), rates)

    def _require_workers(self, name: str) -> None:
        if self.num_workers == 0:
            raise ValueError(f"{name} needs worker threads, but num_workers is 0.")
