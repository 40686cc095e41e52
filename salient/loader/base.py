"""This module holds the base class of all loaders: a `DataLoader` that wraps a `BatchSource`."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.data import DataLoader

from salient import _migrations
from salient._checks import integer
from salient._system import default_threads
from salient.loader.frameworks import (
    KeptByAccelerate,
    telling_accelerate,
    without_plain_batch_sampler,
)
from salient.loader.options import read_dataloader_options
from salient.loader.source import BatchSource
from salient.loader.spec import BatchSpec
from salient.pipeline.options import DeviceOptions, OrderOptions, WorkerOptions
from salient.pipeline.stats import LoaderStats
from salient.pipeline.threads import read_cores


class _Stats:
    """This descriptor returns a loader's statistics.

    Unlike a property, it gives way if a subclass sets an attribute of the same name.
    """

    def __get__(self, loader: "ThreadedLoader | None", _: Any = None) -> LoaderStats:
        return LoaderStats() if loader is None else loader._source.stats


class ThreadedLoader(KeptByAccelerate):
    """This mixin precedes one of PyG's loaders in a class's bases, and replaces how that runs.

    Lightning rebuilds a loader from the attributes named like its arguments, so it has those.
    """

    stats = _Stats()
    """These are the costs of the latest epoch, so far."""
    _source: BatchSource

    def __iter__(self) -> Any:
        source = self._configured_source()
        epoch = source.start_epoch(lambda: source.route(self._describe(), is_epoch=True))
        return telling_accelerate(epoch, source.plan) if self._hidden_from_accelerate else epoch

    def __len__(self) -> int:
        return len(self._source)

    def set_epoch(self, epoch: int) -> None:
        """Sets the number of the next epoch to `epoch`, and tells a `sampler` that has `set_epoch`.

        Epochs count up by themselves, so this is needed only to repeat or to resume one.
        """
        self._source.plan.set_epoch(integer("epoch", epoch, least=0))

    def state_dict(self) -> dict[str, Any]:
        """Returns the loader's position after the batches that it has delivered so far.

        With `shard`, the state is the same on every rank.
        """
        return self._source.plan.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next `iter()` resume from the position in `state_dict`,
        with the same batches."""
        self._source.plan.load_state_dict(state_dict)

    def close(self) -> None:
        """Ends any epoch in progress and frees threads, buffers and caches.

        The loader stays usable.
        """
        self._source.close()

    @contextlib.contextmanager
    def enable_cpu_affinity(self, loader_cores: Any = None) -> Iterator[None]:
        """Binds each worker that starts within the block to its entry in `loader_cores`.

        An entry is a core or a list of cores. By default the workers divide the usable cores
        evenly.
        """
        cores = read_cores(loader_cores, self._count_workers("enable_cpu_affinity"))
        with self._source.resources.workers.setting("cores", cores):
            yield

    @contextlib.contextmanager
    def enable_multithreading(self, worker_threads: int | None = None) -> Iterator[None]:
        """Lets each worker slice with `worker_threads`, in epochs that start within the block."""
        usual = max(1, default_threads() // self._count_workers("enable_multithreading"))
        threads = usual if worker_threads is None else worker_threads
        threads = integer("worker_threads", threads, least=1, most=1024)
        with self._source.resources.workers.setting("slicing_threads", threads):
            yield

    def check_worker_number_rationality(self) -> None:
        """Replaces torch's warning about too many processes, since idle threads cost little."""

    def __getstate__(self) -> dict[str, Any]:
        source, derived = self._source, ("_source", "_seeding")
        return {
            "version": _migrations.LOADER_PICKLE_VERSION,
            "attributes": {
                name: value for name, value in self._own_attributes.items() if name not in derived
            },
            "order": vars(source.order),
            "device": vars(source.device),
            "plan": source.plan.state_for_copy(),
            "stats": vars(source.stats),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = _migrations.loader_pickle(state)
        vars(self).update(state["attributes"])
        order, device = OrderOptions(**state["order"]), DeviceOptions(**state["device"])
        self._source = BatchSource(self._describe(), order, self._worker_options(), device)
        self._source.plan.load_copied_state(state["plan"])
        self._source.stats = LoaderStats(**state["stats"])

    def _describe(self) -> BatchSpec:
        """Returns what the batches hold, going by the loader's current attributes."""
        raise NotImplementedError

    def _set_up(self, order: OrderOptions, device: DeviceOptions, given: dict[str, Any]) -> None:
        """Takes the place of the constructors of PyG's loader and of `DataLoader`."""
        spec = self._describe()
        count = len(spec.seeding.seeds)
        if order.shard is not False or order.shuffle_block is not None:
            given = without_plain_batch_sampler(given, count)
        options = read_dataloader_options(given)
        self._asked_for_workers, shuffle = bool(given.get("num_workers")), options.get("shuffle")
        if count == 0:  # torch refuses to shuffle nothing.
            options["shuffle"] = False
        DataLoader.__init__(self, range(count), **options)  # type: ignore[arg-type]
        del self.collate_fn  # DataLoader's default would hide the method.
        for name, value in (vars(order) | vars(device)).items():
            if name != "shuffle":  # A subclass written for PyG may use a name for its own ends.
                vars(self).setdefault(name, value)
        has_sampler = any(options.get(name) is not None for name in ("sampler", "batch_sampler"))
        order = dataclasses.replace(
            order,
            batch_size=self.batch_size or 1,
            shuffle=bool(shuffle),
            drop_last=self.drop_last,
            generator=self.generator,
            batch_sampler=self._index_sampler if has_sampler else None,
        )
        self._source = BatchSource(spec, order, self._worker_options(), device)
        self._configured_source().set_up(spec)

    def _configured_source(self) -> BatchSource:
        """Returns the source, updated with the loader's options for workers and pinning.

        As in torch, a user may assign those between epochs.
        """
        source = self._source
        source.workers = self._worker_options()
        if source.device.pin_memory != self.pin_memory:
            source.device = dataclasses.replace(source.device, pin_memory=self.pin_memory)
        return source

    def _worker_options(self) -> WorkerOptions:
        given = self._own_attributes
        options = {field.name: given[field.name] for field in dataclasses.fields(WorkerOptions)}
        options["timeout"] = options["timeout"] or None
        return WorkerOptions(**options)

    def _count_workers(self, method: str) -> int:
        if (count := self._configured_source().workers.num_workers) == 0:
            raise ValueError(f"{method} needs worker threads, but num_workers is 0.")
        return count
