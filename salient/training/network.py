"""This module wraps a model in what training adds to it."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.inference.calling import Inputs
from salient.training.standardizing import Standardizer, in_memory
from salient.training.tasks.decoders import Decoder
from salient.training.tasks.task import store_of

_INITIAL_DEVIATION = 0.1


class Network(torch.nn.Module):
    """This standardises features and adds embeddings before a model, and decodes links after it."""

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Inputs,
        table_shapes: Mapping[NodeType, tuple[int, int]],
        decoder: Decoder | None,
        standardizer: Standardizer | None = None,
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.decoder = model, inputs, decoder
        self.standardizer = standardizer
        self.embedded_types = sorted(table_shapes, key=str)
        self.embeddings = torch.nn.ModuleList(
            torch.nn.Embedding(*table_shapes[key], sparse=True) for key in self.embedded_types
        )
        for table in self.embeddings.parameters():
            table.detach().mul_(_INITIAL_DEVIATION)

    def forward(self, batch: Any, decode: Callable[[Any, Any, Any], Any] | None = None) -> Any:
        """Returns the model's output, or `decode(decoder, output, batch)` if that is given.

        Decoding happens here because DDP must see all weights used within one call.
        """
        out = self.inputs.seed_rows(self.model, self.prepared_batch(batch))
        return out if decode is None else decode(self.decoder, out, batch)

    @torch.compiler.disable  # type: ignore[untyped-decorator]  # Sparse gradients do not compile.
    def prepared_batch(self, batch: Any) -> Any:
        """Returns a copy of the batch whose features are standardised and joined to embeddings."""
        batch = copy.copy(batch)
        if self.standardizer is not None:
            self.standardizer(batch)
        for store in batch.node_stores:
            store.batch_size = store.num_sampled_nodes[0]  # Link batches lack this attribute.
        for node_type, table in zip(self.embedded_types, self.embeddings, strict=True):
            store = store_of(batch, node_type)
            store.x = _joined(store, table(store.n_id))
        return batch

    def prepared_graph(self, graph: Graph) -> Graph:
        """Returns a graph whose features are what the model takes, for inference."""
        graph = copy.copy(graph)
        if self.standardizer is not None:
            self.standardizer(graph)
        for node_type, table in zip(self.embedded_types, self.embeddings.parameters(), strict=True):
            store = store_of(graph, node_type)
            store.x = _joined(store, table.detach().cpu())
        return graph


def model_of(network: torch.nn.Module) -> torch.nn.Module:
    """Returns the model inside a network.

    A model to which nothing is added is its own network, so its weights keep their names.
    """
    return network.model if isinstance(network, Network) else network


def _joined(store: Any, rows: Tensor) -> Tensor:
    """Returns the store's features, if it has any, followed by the columns of `rows`."""
    if "x" not in store:
        return rows
    return torch.cat([in_memory(store.x).to(rows.dtype), rows], 1)
