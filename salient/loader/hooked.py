"""This module holds the base class of the loaders that a user can customise as in PyG."""

import dataclasses
import functools
from typing import Any

from torch_geometric.loader.utils import infer_filter_per_worker
from torch_geometric.sampler import BaseSampler, HeteroSamplerOutput, SamplerOutput

from salient._arrays import Array
from salient._checks import brief, flag, optional_callable, warn
from salient.graph.minibatch import MiniBatch
from salient.graph.sharing import Snapshot
from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.base import ThreadedLoader
from salient.loader.hooks import HookUse, WorkerRole, joining
from salient.loader.layout import Layout
from salient.loader.spec import BatchSpec
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.engine import Engine, SubgraphSampler
from salient.sampling.mixing import MixedSeeds, each_type
from salient.sampling.options import BEYOND_PYG, SamplingOptions
from salient.sampling.sampler import NeighborSampler, native_sampler_of
from salient.sampling.seeding import Seeding
from salient.sampling.subgraph import from_pyg, to_pyg


class HookedLoader(ThreadedLoader):
    """A hooked loader supports PyG's hooks: a `BaseSampler`, `input_data`, and overrides of
    `collate_fn` and `filter_fn`."""

    data: Any
    transform: Any
    transform_sampler_output: Any
    filter_per_worker: bool | None
    custom_cls: Any
    input_data: Any
    _topology: Topology
    _seeds: Any
    _has_seeded = False
    _seeding: tuple[Snapshot, Seeding] | None = None

    def __call__(self, index: Any) -> Any:
        """Returns the batch of the seeds at the positions `index`."""
        source = self._configured_source()
        batch = source.plan.lone_batch(source.plan.read_positions("index", index))
        return source.make(self._describe(), batch)

    def collate_fn(self, index: Any) -> Any:
        """Samples around the seeds at the positions `index`.

        Unless `filter_per_worker=False`, it also slices the attributes.
        """
        with joining(self, index) as (steps, batch):
            batch.positions = self._source.plan.read_positions("index", index)
            if steps.sampler is None:
                output = self._sample_with_custom_sampler(batch.positions)
            else:
                steps.sample(batch)
                output = to_pyg(batch)
            return self.filter_fn(output) if self._filters_in_collate_fn() else output

    def filter_fn(self, out: Any) -> Any:
        """Makes the batch from `out`, which is a sampler's output."""
        with joining(self) as (steps, batch):
            if self.transform_sampler_output is not None:
                out = self.transform_sampler_output(out)
            subgraph = from_pyg(out, self._sampler.edge_permutation, self._topology)
            batch = dataclasses.replace(batch, subgraph=subgraph, metadata=out.metadata, rows={})
            steps.slice(batch)
            steps.pin(batch)
            steps.launch(batch)
            return steps.finish(batch)

    # A subclass provides the following.

    @property
    def _sampler(self) -> Any:
        raise NotImplementedError

    @property
    def _native_sampler(self) -> SubgraphSampler | None:
        return native_sampler_of(self._sampler)

    def _read_seeds(self, inputs: Any, earlier: Any, /) -> Any:
        """Checks one type's `input_data`, and returns it as the seeds that replace `earlier`."""
        raise NotImplementedError

    def _make_seeding(self, engine: Engine | None) -> Seeding:
        raise NotImplementedError

    def _sample_with_custom_sampler(self, positions: Array) -> Any:
        raise NotImplementedError

    # A subclass's constructor calls the following.

    def _choose_sampler(
        self, options: SamplingOptions, given: Any, is_sorted: bool, directed: bool
    ) -> Any:
        """Returns the user's `neighbor_sampler`, or else makes the one that `options` call for."""
        vars(self).update(vars(options), is_sorted=is_sorted, directed=directed)
        self.neighbor_sampler = sampler = given
        source = Source(self.data)
        if given is None:
            sampler = NeighborSampler(
                self.data, is_sorted=is_sorted, directed=directed, **vars(options)
            )
        elif not isinstance(given, BaseSampler):
            raise TypeError(f"neighbor_sampler must be a PyG BaseSampler, but is {brief(given)}.")
        else:
            for name in BEYOND_PYG:
                if getattr(options, name) != getattr(SamplingOptions, name):
                    raise ValueError(
                        f"neighbor_sampler supersedes {name}. Pass that to the sampler."
                    )
        is_ours = isinstance(sampler, NeighborSampler)
        self._topology = sampler._engine.topology if is_ours else source.topology()
        return sampler

    def _set_up(self, order: OrderOptions, device: DeviceOptions, given: dict[str, Any]) -> None:
        self.input_data = self._seeds.to_pyg()
        for name in ("transform", "transform_sampler_output", "custom_cls"):
            optional_callable(name, getattr(self, name))
        if self.filter_per_worker is not None:
            self.filter_per_worker = flag("filter_per_worker", self.filter_per_worker)
        has_cache = device.feature_cache is not None
        if self.filter_per_worker and (has_cache or device.gather_on == "device"):
            option = "feature_cache" if has_cache else "gather_on='device'"
            raise ValueError(
                f"filter_per_worker=True finishes batches on the host, but with {option} only "
                "the device has all of x. Leave one of them out."
            )
        if self.custom_cls is not None and not Source(self.data).is_remote:
            warn("custom_cls has no effect here, as in PyG: batches have the class of data.")
        if isinstance(self._seeds, MixedSeeds) and self._native_sampler is None:
            raise ValueError("A custom neighbor_sampler takes seeds of one type, and not a dict.")
        super()._set_up(order, device, given)

    # The following run for each epoch or batch.

    def _describe(self) -> BatchSpec:
        sampler = self._native_sampler
        time_attr = getattr(self._sampler, "time_attr", vars(self).get("time_attr"))
        return BatchSpec(
            Source(self.data),
            self._topology,
            sampler,
            self._current_seeding(sampler if isinstance(sampler, Engine) else None),
            self.transform,
            functools.partial(Layout, time_attr=time_attr, custom_cls=self.custom_cls),
            self._hooks_in_use,
            bool(self.filter_per_worker),
        )

    def _current_seeding(self, engine: Engine | None) -> Seeding:
        """Returns the seeding, which is made again if `input_data` or `neg_sampling` has changed.

        PyG lets a user change the seeds in that way.
        """
        given = self.input_data
        inputs = list(given.values()) if isinstance(given, dict) else [given]
        settings = [*inputs, vars(self).get("neg_sampling")]
        fields = [
            value for setting in settings for value in getattr(setting, "__dict__", {}).values()
        ]
        fields += [engine, settings[-1]]
        if self._seeding is None or not self._seeding[0].matches(fields):
            if self._has_seeded:
                self._seeds = self._read_input_data(inputs)
            self._has_seeded = True
            self._seeding = Snapshot(fields), self._make_seeding(engine)
        return self._seeding[1]

    def _read_input_data(self, inputs: list[Any]) -> Any:
        earlier = each_type(self._seeds)
        seeds = list(map(self._read_seeds, inputs, earlier))
        now = " and ".join(str(len(typed_seeds)) for typed_seeds in seeds)
        before = " and ".join(str(len(typed_seeds)) for typed_seeds in earlier)
        if now != before:
            raise ValueError(
                f"input_data has {now} seeds, but the loader was made for {before}. Make a new "
                "loader."
            )
        if isinstance(self._seeds, MixedSeeds):
            return MixedSeeds({typed_seeds.type: typed_seeds for typed_seeds in seeds})
        return seeds[0]

    def _hooks_in_use(self, has_trainable: bool) -> HookUse | None:
        """Returns how the user's code takes part in making batches, or None if it does not."""
        has_custom_sampler = self._native_sampler is None
        overrides_collate = self._overrides("collate_fn")
        rewriting = [
            (has_custom_sampler, "a custom neighbor_sampler"),
            (overrides_collate, "an overridden collate_fn"),
            (self._overrides("filter_fn"), "an overridden filter_fn"),
            (self.transform_sampler_output is not None, "transform_sampler_output"),
        ]
        reason = next((reason for is_used, reason in rewriting if is_used), None)
        rewrites = reason is not None
        if self.filter_per_worker and (rewrites or self.transform is not None):
            if not has_trainable:
                reason = reason if rewrites else "filter_per_worker=True"
                return HookUse(self, WorkerRole.EVERYTHING, reason, self._collate_all, rewrites)
            warn("filter_per_worker=True has no effect: it would leave trainable features stale.")
        if has_custom_sampler or overrides_collate:
            if self._asked_for_workers:
                warn(
                    "num_workers has no effect, since a custom sampler or collate_fn runs on the "
                    "consuming thread. If it is thread-safe, pass filter_per_worker=True."
                )
            return HookUse(self, WorkerRole.NOTHING, reason, self._collate_all, rewrites)
        if rewrites or self.filter_per_worker is False:
            reason = reason or "filter_per_worker=False"
            return HookUse(self, WorkerRole.SAMPLING, reason, self._filter_sampled, rewrites)
        return None

    def _collate_all(self, batch: MiniBatch) -> Any:
        out = self.collate_fn(batch.positions.tolist())
        is_raw = isinstance(out, SamplerOutput | HeteroSamplerOutput)
        return self.filter_fn(out) if is_raw or not self._filters_in_collate_fn() else out

    def _filter_sampled(self, batch: MiniBatch) -> Any:
        return self.filter_fn(to_pyg(batch))

    def _overrides(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not getattr(HookedLoader, hook)

    def _filters_in_collate_fn(self) -> bool:
        given = self.filter_per_worker
        return bool(infer_filter_per_worker(self.data) if given is None else given)
