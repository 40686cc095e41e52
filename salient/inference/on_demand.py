"""Sampled inference on a few nodes at a time, for which a new loader would cost too much."""

from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.layers import choose_aggregate, embedding_depth
from salient.inference.sampled import seed_rows
from salient.loader.node_loader import NeighborLoader


class OnDemand:
    """Gives what `infer` does for one batch. The model stays in evaluation mode, the graph's
    attributes are read once, and the host samples. Any number of threads may call it."""

    def __init__(
        self,
        model: torch.nn.Module,
        graph: Graph,
        fanout: list[int],
        node_type: NodeType,
        *,
        embeddings: bool,
        has_times: bool,
        **options: Any,
    ) -> None:
        hops = fanout[: embedding_depth(model)] if embeddings else fanout
        self._rows = seed_rows(model, node_type, len(hops) if embeddings else None)
        self._device = next((each.device for each in model.parameters()), torch.device("cpu"))
        loader = NeighborLoader(
            graph,
            hops,
            [0] if node_type is None else (node_type, [0]),
            [0] if has_times else None,
            aggregate=choose_aggregate(
                model, graph, feature_cache=None, sample_on="host", gather_on=None
            ),
            num_workers=0,
            **options,
        )
        self._batch_of = loader._first_batch_of_any()

    def __call__(self, nodes: Array, times: Array | None) -> Tensor:
        batch = self._batch_of(nodes, times)
        with torch.inference_mode():
            rows = self._rows(batch if self._device.type == "cpu" else batch.to(self._device))
        return rows.to("cpu", copy=True)  # A view would keep the whole batch's rows.
