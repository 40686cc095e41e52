"""This module lays out batches that are induced subgraphs."""

import copy
from typing import Any

from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.typing import TensorFrame

from salient.graph.minibatch import MiniBatch
from salient.graph.source import Source
from salient.graph.topology import EdgeType, Topology
from salient.loader.layout import Layout
from salient.sampling.seeding import Seeding


def _first_axis(data: Any, store: Any, name: str, value: Any) -> tuple[int, int] | None:
    """Returns the axis along which a value is sliced and its length, or None if it is not.

    PyG's GraphSAINT and ShaDow slice only tensors, and only along their first axis.
    """
    has_rows = isinstance(value, TensorFrame) or (isinstance(value, Tensor) and value.dim() > 0)
    return (0, len(value)) if has_rows else None


class SubgraphLayout(Layout):
    """This layout builds an induced subgraph, to which PyG adds neither ids nor hop counts."""

    _describes_seeds = False

    def __init__(self, source: Source, topology: Topology, seeding: Seeding) -> None:
        super().__init__(source, topology, seeding)
        self._omitted |= {(None, "n_id"), (None, "e_id")}


class ClusterLayout(SubgraphLayout):
    def _take_edges(self, edge_type: EdgeType, store: Any) -> None:
        """Does nothing: the edges come from the clustering, so a matrix
        is an ordinary attribute."""


class SaintLayout(SubgraphLayout):
    _extent = staticmethod(_first_axis)

    def __init__(
        self, source: Source, topology: Topology, seeding: Seeding, norms: dict[str, Any]
    ) -> None:
        data = copy.copy(source.attributes).update(norms)
        data.num_nodes = topology.num_nodes[None]
        super().__init__(Source(data), topology, seeding)


class ShadowLayout(SubgraphLayout):
    """This layout builds a `Batch` of subgraphs, whose `y` has only the seeds' rows."""

    _extent = staticmethod(_first_axis)

    def __init__(self, source: Source, topology: Topology, seeding: Seeding) -> None:
        super().__init__(source, topology, seeding)
        self.sorted_edges.setdefault(None, False)
        self._has_labels = any(
            attribute.name == "y" and attribute.level == "node" for attribute in self.attributes
        )

    def build(self, batch: MiniBatch) -> Any:
        values, (bounds, roots) = super().build(batch).to_dict(), batch.metadata
        values.pop("num_nodes", None)
        if self._has_labels:
            values["y"] = values["y"][roots.to(values["y"].device)]
        return Batch(**values | {"ptr": bounds, "root_n_id": roots})
