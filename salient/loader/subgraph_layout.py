"""Laying out batches that are induced subgraphs, to which PyG adds neither ids nor hop counts."""

import copy
from typing import Any

from torch_geometric.data import Batch

from salient.graph.minibatch import MiniBatch
from salient.graph.source import Source
from salient.graph.topology import Topology
from salient.loader.layout import Layout
from salient.sampling.seeding import Seeding


class SubgraphLayout(Layout):
    _describes_seeds = False

    def __init__(self, source: Source, topology: Topology, seeding: Seeding) -> None:
        super().__init__(source, topology, seeding)
        self._omitted |= {(None, "n_id"), (None, "e_id")}


class SaintLayout(SubgraphLayout):
    _slices_lists = False

    def __init__(
        self, source: Source, topology: Topology, seeding: Seeding, norms: dict[str, Any]
    ) -> None:
        data = copy.copy(source.attributes).update(norms)
        data.num_nodes = topology.num_nodes[None]
        super().__init__(Source(data), topology, seeding)


class ShadowLayout(SubgraphLayout):
    """A batch is a `Batch` of subgraphs, whose `y` has only the seeds' rows."""

    _slices_lists = False

    def __init__(self, source: Source, topology: Topology, seeding: Seeding) -> None:
        super().__init__(source, topology, seeding)
        self.sorted_edges.setdefault(None, False)
        self._has_labels = any(a.name == "y" and a.level == "node" for a in self.attributes)

    def build(self, batch: MiniBatch) -> Any:
        values, (bounds, roots) = super().build(batch).to_dict(), batch.metadata
        values.pop("num_nodes", None)
        if self._has_labels:
            values["y"] = values["y"][roots.to(values["y"].device)]
        return Batch(**values | {"ptr": bounds, "root_n_id": roots})
