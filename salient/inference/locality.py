"""This module finds out whether samples can give a model the outputs that it has on the whole
graph.

A sample holds only the edges that lead to its seeds. That is too little for a model that counts
outgoing edges, passes messages against the edges, or normalises over all nodes.
"""

import contextlib
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.calling import rows_of
from salient.inference.layers import checked_rows
from salient.inference.readout import Request, plan_readout
from salient.inference.structure import Probe
from salient.loader.node_loader import NeighborLoader

_HOPS_OF_TRIAL_GRAPH = 3
_TRIED_NODES = 8


def is_local(
    request: Request, graph: Graph, node_type: NodeType, nodes: Array, device: torch.device
) -> bool:
    """Returns whether the model's row for a node depends only on the edges that lead to it.

    On a small subgraph, it compares some nodes' rows when each is the only seed with their rows
    when every node is a seed. Both runs take all neighbours.
    """
    # A model that was written for the whole graph may fail on less, as `x + table.weight` does.
    with contextlib.suppress(IndexError, RuntimeError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They would be about a graph that the user never made.
        together, apart = _rows_both_ways(request, graph, node_type, nodes, device)
        difference = (together - apart).norm()
        return bool(difference <= _tolerance(request.model, device) * together.norm())
    return False


def _rows_both_ways(
    request: Request, graph: Graph, node_type: NodeType, nodes: Array, device: torch.device
) -> tuple[Tensor, Tensor]:
    readout = plan_readout(request, graph, node_type, nodes, None, device)
    probe = Probe(request.model, request.inputs, graph, node_type, nodes, None)
    small = probe.batch(_HOPS_OF_TRIAL_GRAPH)
    for store in small.stores:
        del store["num_sampled_nodes"], store["num_sampled_edges"]
    fanout = [-1] * len(readout.num_neighbors)
    loader = NeighborLoader(small, fanout, node_type, seed=0, num_workers=0, device=device)

    def rows(seeds: Sequence[int]) -> Tensor:
        out = rows_of(readout.apply(loader(seeds)), node_type)
        return checked_rows(out, len(seeds), "The model").double().nan_to_num()

    with contextlib.closing(loader):
        together = rows(range(len(loader)))[:_TRIED_NODES]
        return together, torch.cat([rows([seed]) for seed in range(len(together))])


def _tolerance(model: torch.nn.Module, device: torch.device) -> float:
    """Returns the relative error to allow, since sums in another order round differently."""
    has_halves = any(parameter.element_size() < 4 for parameter in model.parameters())
    return 3e-2 if has_halves or torch.is_autocast_enabled(device.type) else 1e-4
