"""What the node and link loaders share: a `DataLoader` that runs on the native pipeline."""

import contextlib
import copy
import functools
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import DataLoader
from torch_geometric.loader.utils import infer_filter_per_worker

from salient._arrays import Array
from salient._checks import flag, integer, optional_callable, warn
from salient._system import default_threads
from salient.features.cache import FeatureCache
from salient.features.host_cache import fill_host_caches
from salient.graph.attributes import StoreKey
from salient.graph.sharing import Snapshot
from salient.graph.source import Source
from salient.graph.topology import NodeType, Topology
from salient.loader.assembly import Assembler
from salient.loader.caching import stored_features
from salient.loader.epoch import LoaderEpoch
from salient.loader.options import read_dataloader_options
from salient.loader.resources import Resources
from salient.loader.routing import (
    Hooks,
    Making,
    WorkerShare,
    choose_share,
    current_making,
    making_batch,
    route_for,
)
from salient.loader.samplers import engine_of, warn_of_unreachable
from salient.loader.stages import Sampling, Stages
from salient.loader.staleness import check_sizes
from salient.loader.threads import read_cores
from salient.pipeline.iterator import EpochIterator
from salient.pipeline.plan import EpochPlan, Order
from salient.pipeline.prefetch import Prefetcher
from salient.pipeline.shuffling import BlockShuffle
from salient.pipeline.stats import LoaderStats
from salient.pipeline.transfer import Transfer
from salient.sampling.engine import Engine
from salient.sampling.popularity import USUAL_FANOUT, propagate
from salient.sampling.subgraph import Subgraph

_ADDITIONS = ("seed", "shard", "device", "feature_cache", "shuffle_block")


class ThreadedLoader(DataLoader[Any]):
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
        resources = self._resources
        share, stages = self._stages(is_epoch=True)
        route = route_for(share, self, stages)
        tasks, progress = self._plan.start_epoch()
        workers, timeout = None, self.timeout or None
        if self.num_workers > 0 and share is not WorkerShare.NOTHING:
            workers = resources.workers.acquire(
                self.num_workers,
                self.persistent_workers,
                resources.pinner,
                self.worker_init_fn,
                timeout,
            )

        def release(is_stuck: bool) -> None:
            if workers is not None:
                resources.workers.release(workers, patience=0 if is_stuck else None)
            if not self.persistent_workers:
                resources.release_buffers()
                self._release_scratch()

        resources.window.most_batches = self.num_workers * (self.prefetch_factor or 1)
        prefetcher = Prefetcher(tasks, route.prepare, workers, resources.window, timeout)
        self.stats = LoaderStats()
        epoch = LoaderEpoch(prefetcher, stages, route, progress, release)
        iterator = EpochIterator(epoch, self._plan, self.stats, started)
        resources.iterators.add(iterator)
        prefetcher.fill()
        self.stats.wait_seconds = self.stats.elapsed_seconds = time.perf_counter() - started
        return iterator

    def __len__(self) -> int:
        return len(self._plan)

    def __call__(self, index: Any) -> Any:
        """The batch of the seeds at the positions `index`."""
        task = self._plan.lone_task(self._plan.read_positions("index", index))
        share, stages = self._stages(is_epoch=False)
        route = route_for(share, self, stages)
        return route.deliver(task, route.prepare(task))

    def collate_fn(self, index: Any) -> Any:
        """Samples around the seeds at `index`, and unless `filter_per_worker=False` slices too."""
        with self._making() as (_, stages, task):
            task.positions = self._plan.read_positions("index", index)
            if stages.sampling is None:
                output = self._sample_with_foreign(task.positions)
            else:
                output = stages.sample(task).to_pyg()
            return self.filter_fn(output) if self._filters_in_collate_fn else output

    def filter_fn(self, out: Any) -> Any:
        """Makes the batch from a sampler's output."""
        with self._making() as (_, stages, task):
            if self.transform_sampler_output is not None:
                out = self.transform_sampler_output(out)
            subgraph = Subgraph.from_pyg(out, self._sampler.edge_permutation)
            return stages.finish(task, stages.slice(task, subgraph))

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
        """Makes the next `iter()` carry on from that place, with the same batches."""
        self._plan.load_state_dict(state_dict)

    def close(self) -> None:
        """Ends any epoch in progress and frees threads, buffers and caches. It stays usable."""
        if self._held is not None:
            self._held.close()
        self._release_scratch()

    @contextlib.contextmanager
    def enable_cpu_affinity(self, loader_cores: Any = None) -> Iterator[None]:
        """Binds each worker that starts within the block to a core, or to a list of cores."""
        self._require_workers("enable_cpu_affinity")
        with self._resources.workers.setting("cores", read_cores(loader_cores, self.num_workers)):
            yield

    @contextlib.contextmanager
    def enable_multithreading(self, worker_threads: int | None = None) -> Iterator[None]:
        """Lets each worker slice with several threads, in epochs that start within the block."""
        self._require_workers("enable_multithreading")
        if worker_threads is None:
            worker_threads = max(1, default_threads() // self.num_workers)
        threads = integer("worker_threads", worker_threads, least=1, most=1024)
        with self._resources.workers.setting("slicing_threads", threads):
            yield

    def check_worker_number_rationality(self) -> None:
        """Replaces torch's warning about too many processes, since idle threads cost little."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": None, "_plan": copy.copy(self._plan)}

    # What a subclass provides.

    @property
    def _sampler(self) -> Any:
        raise NotImplementedError

    def _read_seeds(self, inputs: Any) -> Any:
        """The checked form of PyG's `input_data`."""
        raise NotImplementedError

    def _sampling(self, engine: Engine) -> Sampling:
        raise NotImplementedError

    def _sample_with_foreign(self, positions: Array) -> Any:
        raise NotImplementedError

    def _seed_attributes(self, metadata: Any) -> Iterable[tuple[StoreKey, str, Any]]:
        raise NotImplementedError

    def _seed_nodes(self) -> tuple[NodeType, Array]:
        """The node that places each seed among its neighbours."""
        raise NotImplementedError

    def _seed_counts(self) -> Mapping[NodeType, Array]:
        """How often each node is expected to be a seed in an epoch."""
        raise NotImplementedError

    # What a subclass's constructor calls, first and last.

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        # A subclass written for PyG may use these names for its own ends, and keeps them.
        self._additions = {name: arguments[name] for name in _ADDITIONS}
        for name, value in arguments.items():
            if name not in ("self", "kwargs") and not (name in _ADDITIONS and name in vars(self)):
                vars(self)[name] = value

    def _set_up(self, seeds: Any, seed_types: Iterable[NodeType], given: dict[str, Any]) -> None:
        """Takes the place of the constructors of PyG's loader and of `DataLoader`."""
        num_seeds = len(seeds)
        self._seeds, self.input_data = seeds, seeds.to_pyg()
        self._seeds_read_from = Snapshot(vars(self.input_data).values())
        self._check_hooks()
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
            self._sampling(engine)  # So that conflicting arguments fail now.
            warn_of_unreachable(engine, seed_types)
        self._caches(Source(self.data))

    def _check_hooks(self) -> None:
        for name in ("transform", "transform_sampler_output", "custom_cls"):
            optional_callable(name, getattr(self, name))
        if self.filter_per_worker is not None:
            self.filter_per_worker = flag("filter_per_worker", self.filter_per_worker)
        if self.filter_per_worker and self._additions["feature_cache"] is not None:
            raise ValueError(
                "filter_per_worker=True finishes batches on the host, but with feature_cache only "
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
        node_type, nodes = self._seed_nodes()
        rows = stored_features(Source(self.data), self._topology).get(node_type)
        if rows is None or rows.order is None:
            return BlockShuffle(size, None)
        return BlockShuffle(size, np.argsort(rows.order.look_up(nodes), kind="stable"))

    def _seed_order(self, options: dict[str, Any], blocks: BlockShuffle | None) -> Order:
        has_sampler = any(options.get(name) is not None for name in ("sampler", "batch_sampler"))
        return Order(
            len(self._seeds),
            self.batch_size or 1,
            bool(options.get("shuffle")),
            self.drop_last,
            self._index_sampler if has_sampler else None,
            blocks,
        )

    # Running.

    @property
    def _resources(self) -> Resources:
        arguments = self._additions["device"], self.pin_memory, self._additions["feature_cache"]
        if self._held is None or self._held.arguments != arguments:
            self.close()
            self._held = Resources(*arguments)
        return self._held

    @property
    def _filters_in_collate_fn(self) -> bool:
        if self.filter_per_worker is None:
            return bool(infer_filter_per_worker(self.data))
        return self.filter_per_worker

    def _stages(self, *, is_epoch: bool) -> tuple[WorkerShare, Stages]:
        """Reads the data's attributes and the loader's own, as they are now."""
        source, engine, resources = Source(self.data), engine_of(self._sampler), self._resources
        self._refresh_seeds()
        check_sizes(source, self._topology)
        assembler = Assembler(
            source,
            self._topology,
            self._seed_attributes,
            getattr(self._sampler, "time_attr", self.time_attr),
            self.custom_cls,
            self._caches(source),
            restores_on_device=resources.copies_to_device and not self.filter_per_worker,
        )
        hooks = Hooks(
            sampling=engine is None or self._overrides("collate_fn"),
            slicing=self.transform_sampler_output is not None or self._overrides("filter_fn"),
            transform=self.transform is not None,
        )
        share = choose_share(hooks, self.filter_per_worker, assembler.has_trainable)
        if share is WorkerShare.NOTHING and is_epoch and self._asked_for_workers:
            warn(
                "num_workers has no effect, since a custom sampler or collate_fn runs on the "
                "consuming thread. If it is thread-safe, pass filter_per_worker=True."
            )
        transfer = None
        if resources.device is not None:
            transfer = Transfer(resources.device, resources.copy_stream, assembler.shared_ids)
        is_seen_on_host = share is not WorkerShare.SAMPLING_AND_SLICING or assembler.hands_ids_out
        return share, Stages(
            None if engine is None else self._sampling(engine),
            assembler,
            resources.allocator(is_reused=is_epoch, is_seen_on_host=is_seen_on_host),
            resources.workers.slicing_threads,
            self.transform,
            resources.pinned,
            transfer,
        )

    def _refresh_seeds(self) -> None:
        """As in PyG, changing `input_data` changes the seeds."""
        fields = vars(self.input_data).values()
        if not self._seeds_read_from.matches(fields):
            seeds = self._read_seeds(self.input_data)
            if len(seeds) != len(self._seeds):
                raise ValueError(
                    f"input_data has {len(seeds)} seeds, but the loader was made for "
                    f"{len(self._seeds)}. Make a new loader."
                )
            self._seeds, self._seeds_read_from = seeds, Snapshot(fields)

    def _caches(self, source: Source) -> dict[NodeType, FeatureCache]:
        """The device's caches. The host's are filled too, with rows that those lack."""
        supply, caches = self._resources.cache_supply, {}
        popularity = functools.cache(self._popularity)
        if supply is not None:
            caches = supply.caches(source, self._topology, popularity)
        fill_host_caches(stored_features(source, self._topology), caches, popularity)
        return caches

    def _popularity(self) -> Mapping[NodeType, Array]:
        engine = engine_of(self._sampler)
        if engine is None and self._additions["feature_cache"] is not None:
            raise ValueError("feature_cache cannot tell which rows a custom sampler will need.")
        usual = dict.fromkeys(self._topology.indexes, USUAL_FANOUT)
        batches = max(self._plan.estimate_batches(), 1)
        rates = {key: each / batches for key, each in self._seed_counts().items()}
        return propagate(self._topology, usual if engine is None else engine.fanouts, rates)

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(ThreadedLoader, hook)

    def _making(self) -> contextlib.AbstractContextManager[Making]:
        """The batch in progress, or a new one if a hook was called directly."""
        making = current_making(self)
        if making is None:
            stages = self._stages(is_epoch=False)[1]
            making = Making(self, stages, self._plan.lone_task(np.empty(0, np.int64)))
        return making_batch(making)

    def _release_scratch(self) -> None:
        if (engine := engine_of(self._sampler)) is not None:
            engine.release()

    def _require_workers(self, name: str) -> None:
        if self.num_workers == 0:
            raise ValueError(f"{name} needs worker threads, but num_workers is 0.")
