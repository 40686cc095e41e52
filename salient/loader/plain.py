"""This module holds the base class of the loaders that have none of PyG's sampler hooks."""

from typing import Any, ClassVar

import numpy as np

from salient._arrays import Array
from salient.graph import values
from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.base import ThreadedLoader
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.nodes import NodeSeeds
from salient.sampling.seeding import NodeSeeding


class PlainLoader(ThreadedLoader):
    """A plain loader's seeds are plain numbers, which stand for nodes, clusters or steps."""

    _UNUSED_METHODS: ClassVar[tuple[str, ...]] = ()
    """PyG's loader makes its batches in these methods, which the native pipeline never calls."""
    _FIXED_NAMES: ClassVar[tuple[str, ...]] = ()
    """PyG's loader reads these attributes for each batch, but the native sampler only once."""
    _topology: Topology
    _seeds: Array

    def collate_fn(self, index: Any) -> Any:
        """Makes the batch of `index`, which holds entries of `dataset`."""
        source = self._configured_source()
        planned = getattr(index, "planned", None)  # Accelerate's loader passes our own plan.
        batch = planned or source.plan.lone_batch(self._positions_of(index))
        return source.make(self._describe(), batch)

    def _positions_of(self, index: Any) -> Array:
        seeds = values.seed_ids("index", index)
        if not np.isin(seeds, self._seeds).all():
            raise ValueError(f"index must hold entries of the loader's dataset, but is {index}.")
        order = np.argsort(self._seeds, kind="stable")
        return order[np.searchsorted(self._seeds, seeds, sorter=order)]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._FIXED_NAMES and "_source" in vars(self):
            raise AttributeError(f"This loader's {name} cannot be changed. Make a new loader.")
        super().__setattr__(name, value)

    @property
    def _plain_seeding(self) -> NodeSeeding:
        return NodeSeeding(NodeSeeds(None, self._seeds, None, None), None)

    def _read_topology(self, data: Any) -> Topology:
        source = Source(data)
        if source.is_remote or (topology := source.topology()).is_hetero:
            raise ValueError(f"{type(self).__name__} needs a Data or a Graph without node types.")
        return topology

    def _set_up(self, order: OrderOptions, device: DeviceOptions, given: dict[str, Any]) -> None:
        for name in self._UNUSED_METHODS:
            module = getattr(type(self), name).__module__
            if not module.startswith(("torch_geometric.", "salient.")):
                raise TypeError(
                    f"{type(self).__name__} overrides {name}, which salient's loader would never "
                    "call. Derive it from PyG's loader instead."
                )
        super()._set_up(order, device, given)
        # As in PyG, the dataset holds the seeds and not their positions.
        vars(self)["dataset"] = self._seeds
        self._source.steps(self._describe(), is_epoch=False)  # An attribute may be refused.
