"""This module converts a subgraph to and from PyG's sampler outputs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from salient._checks import brief
from salient.graph.minibatch import MiniBatch, Subgraph
from salient.graph.topology import Topology


def to_pyg(batch: MiniBatch) -> Any:
    def by_type(wanted: str) -> dict[Any, Any]:
        return {key: value for (key, name), value in batch.subgraph.items() if name == wanted}

    nodes, edges, edge_ids = by_type("n_id"), by_type("edge_index"), by_type("e_id")
    fields = {
        "node": nodes,
        "row": {key: rows[0] for key, rows in edges.items()},
        "col": {key: rows[1] for key, rows in edges.items()},
        "edge": {key: edge_ids.get(key) for key in edges},
    }
    for name, keys in ("batch", nodes), ("num_sampled_nodes", nodes), ("num_sampled_edges", edges):
        if all(batch.subgraph.get((key, name)) is not None for key in keys):
            fields[name] = by_type(name)
    if None in nodes:
        plain = {name: values[None] for name, values in fields.items()}
        return SamplerOutput(**plain, metadata=batch.metadata)
    return HeteroSamplerOutput(**fields, metadata=batch.metadata)


def from_pyg(output: Any, permutation: Any, topology: Topology) -> Subgraph:
    """Converts a PyG sampler's output to a subgraph, in which the types that it lacks are empty.

    `permutation` is the sampler's `edge_permutation`.
    """
    if not isinstance(output, SamplerOutput | HeteroSamplerOutput):
        raise TypeError(
            "The sampler and transform_sampler_output must return a SamplerOutput or a "
            f"HeteroSamplerOutput, but returned {brief(output)}."
        )

    def by_type(value: Any) -> dict[Any, Any]:
        return {None: value} if isinstance(output, SamplerOutput) else value or {}

    def with_absent(keys: Any, value: Any) -> dict[Any, Any]:
        return {key: torch.empty(0, dtype=torch.int64) for key in keys} | by_type(value)

    subgraph: Subgraph = {}
    for key, ids in with_absent(topology.num_nodes, output.node).items():
        subgraph[key, "n_id"] = _on_host(ids)
        if (trees := by_type(output.batch).get(key)) is not None:
            subgraph[key, "batch"] = trees
        subgraph[key, "num_sampled_nodes"] = by_type(output.num_sampled_nodes).get(key)
    targets = with_absent(topology.indexes, output.col)
    edge_ids = with_absent(topology.indexes.keys() - by_type(output.row).keys(), output.edge)
    for key, sources in with_absent(topology.indexes, output.row).items():
        subgraph[key, "edge_index"] = _on_host(torch.stack([sources, targets[key]]))
        if (ids := edge_ids.get(key)) is not None:
            order = by_type(permutation).get(key)
            ids = ids if order is None else order[ids.to(order.device)]
            subgraph[key, "e_id"] = _on_host(ids.long())
        subgraph[key, "num_sampled_edges"] = by_type(output.num_sampled_edges).get(key)
    return subgraph


def _on_host(ids: Tensor) -> Tensor:
    if ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"A sampler's output must hold int32 or int64 ids, but has {brief(ids)}.")
    return ids.cpu()
