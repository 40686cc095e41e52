"""What sampling produces, and its conversion to and from PyG's sampler outputs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from salient._arrays import Output
from salient._checks import brief
from salient.graph.topology import EdgeType, NodeType


class SampledNodes(NamedTuple):
    ids: Output
    trees: Tensor | None
    """Each node's seed, in a disjoint batch."""
    hop_sizes: list[int] | None


class SampledEdges(NamedTuple):
    rows: Output
    """`[2, E]`: each edge's source and target, as rows of the batch."""
    ids: Output | None
    hop_sizes: list[int] | None


@dataclass(slots=True)
class Subgraph:
    nodes: dict[NodeType, SampledNodes]
    edges: dict[EdgeType, SampledEdges]
    metadata: Any = None
    """About the seeds, in PyG's layout."""

    @property
    def num_nodes(self) -> int:
        return sum([len(each.ids.array) for each in self.nodes.values()])

    @property
    def num_edges(self) -> int:
        return sum([each.rows.array.shape[1] for each in self.edges.values()])

    @property
    def nbytes(self) -> int:
        """At most: an int64 id and tree for each node, and two ends and an id for each edge."""
        return 8 * (2 * self.num_nodes + 3 * self.num_edges)

    def to_pyg(self) -> Any:
        nodes, edges = self.nodes.items(), self.edges.items()
        fields: dict[str, dict[Any, Any]] = {
            "node": {key: each.ids.tensor for key, each in nodes},
            "row": {key: each.rows.tensor[0] for key, each in edges},
            "col": {key: each.rows.tensor[1] for key, each in edges},
            "edge": {key: None if each.ids is None else each.ids.tensor for key, each in edges},
        }
        optional: dict[str, dict[Any, Any]] = {
            "batch": {key: each.trees for key, each in nodes},
            "num_sampled_nodes": {key: each.hop_sizes for key, each in nodes},
            "num_sampled_edges": {key: each.hop_sizes for key, each in edges},
        }
        for name, by_type in optional.items():
            if all(value is not None for value in by_type.values()):
                fields[name] = by_type
        if None in self.nodes:
            plain = {name: by_type[None] for name, by_type in fields.items()}
            return SamplerOutput(**plain, metadata=self.metadata)
        return HeteroSamplerOutput(**fields, metadata=self.metadata)

    @classmethod
    def from_pyg(cls, output: Any, permutation: Any) -> "Subgraph":
        """`permutation` is the sampler's `edge_permutation`."""
        if not isinstance(output, SamplerOutput | HeteroSamplerOutput):
            raise TypeError(
                "The sampler and transform_sampler_output must return a SamplerOutput or a "
                f"HeteroSamplerOutput, but returned {brief(output)}."
            )

        def by_type(value: Any) -> dict[Any, Any]:
            return {None: value} if isinstance(output, SamplerOutput) else value or {}

        nodes = {
            key: SampledNodes(
                _on_host(ids),
                by_type(output.batch).get(key),
                by_type(output.num_sampled_nodes).get(key),
            )
            for key, ids in by_type(output.node).items()
        }
        edges = {}
        for key, sources in by_type(output.row).items():
            ids, order = by_type(output.edge).get(key), by_type(permutation).get(key)
            if ids is not None and order is not None:
                ids = order[ids.to(order.device)]
            edges[key] = SampledEdges(
                _on_host(torch.stack([sources, by_type(output.col)[key]])),
                None if ids is None else _on_host(ids.long()),
                by_type(output.num_sampled_edges).get(key),
            )
        return cls(nodes, edges, output.metadata)


def _on_host(ids: Tensor) -> Output:
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"A sampler's output must hold int32 or int64 ids, but has {brief(ids)}.")
    ids = ids.cpu()
    return Output(ids, ids.numpy())
