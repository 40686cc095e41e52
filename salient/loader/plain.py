"""The facade for loaders whose seeds are plain numbers, such as nodes, clusters or steps."""

from typing import Any, ClassVar

from salient._arrays import Array
from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.base import ThreadedLoader
from salient.pipeline.options import DeviceOptions, OrderOptions
from salient.sampling.nodes import NodeSeeds
from salient.sampling.seeding import NodeSeeding


class PlainLoader(ThreadedLoader):
    _UNUSED_METHODS: ClassVar[tuple[str, ...]] = ()
    """PyG's loader makes its batches in these, which the native pipeline never calls."""
    _topology: Topology
    _seeds: Array

    def collate_fn(self, index: Any) -> Any:
        """Makes the batch of the seeds at the positions `index`."""
        source = self._configured_source()
        positions = source.plan.read_positions("index", index)
        batch = getattr(index, "planned", None) or source.plan.lone_batch(positions)
        return source.make(self._describe(), batch)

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
            if not getattr(type(self), name).__module__.startswith(
                ("torch_geometric.", "salient.")
            ):
                raise TypeError(
                    f"{type(self).__name__} overrides {name}, which salient's loader would never "
                    "call. Derive it from PyG's loader instead."
                )
        super()._set_up(order, device, given)
        self._source.steps(self._describe(), is_epoch=False)  # An attribute may be refused.
