"""This module implements a recommender that is based on LightGCN (He et al., 2020)."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from salient._checks import integer
from salient.nn.aggregation import mean
from salient.nn.typed import by_type, node_stores, typed_layers, untyped


class LightGCN(torch.nn.Module):
    """This model adds up each node's embedding, the mean of its neighbours' embeddings, the mean of
    those means, and so on for each hop.

    It takes means where the paper normalises by both ends' degrees, since a sample can estimate a
    mean without knowing any degree. All output rows have the same norm, so that their dot products
    are cosines divided by `temperature`, which suits a softmax over negatives.

    Args:
        in_channels: The width of `x`, or a dict of them by node type.
        hidden_channels: The width of the rows that are averaged.
        num_layers: The number of layers, which must equal the batches' number of hops.
        out_channels: The width of the output, which must equal `hidden_channels`.
        dropout: The chance that training zeroes an entry of an output.
        metadata: The node types and the edge types, if the graph has any.
        temperature: The lower it is, the more the loss attends to the hardest negatives.
    """

    length: Tensor

    def __init__(
        self,
        in_channels: Any,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        metadata: Any = None,
        temperature: float = 0.2,
    ) -> None:
        super().__init__()
        if out_channels not in (None, hidden_channels):
            raise ValueError(
                f"LightGCN gives embeddings of {hidden_channels} channels for links, but "
                f"{out_channels} outputs are needed. Choose another model."
            )
        self.num_layers = integer("num_layers", num_layers, least=1)
        self.dropout = dropout
        self.register_buffer("length", torch.tensor(temperature**-0.5))
        widths = by_type(in_channels)
        self.node_types = list(widths)
        self.inputs = torch.nn.ModuleList(
            torch.nn.Identity()
            if width == hidden_channels
            else torch.nn.Linear(width, hidden_channels)
            for width in widths.values()
        )

    def forward(self, batch: Any) -> Any:
        """Returns a row for each seed, in a dict by node type if the batch has types."""
        stores = node_stores(batch)
        x = {
            key: projection(stores[key].x.to(self.length.dtype))
            for key, projection in zip(self.node_types, self.inputs, strict=True)
        }
        seeds = {key: store.num_sampled_nodes[0] for key, store in stores.items()}
        totals: dict[Any, Tensor] = {
            key: x[key][:count] for key, count in seeds.items() if count > 0
        }
        for counts, neighbors in typed_layers(batch, self.num_layers):
            means = {key: x[key].new_zeros(count, x[key].size(1)) for key, count in counts.items()}
            for key, edges in neighbors.items():
                source, target = (None, None) if key is None else (key[0], key[2])
                means[target] = means[target] + mean(x[source], edges, x[source].dtype)
            x = means
            totals = {key: total + x[key][: len(total)] for key, total in totals.items()}
        dropped = {
            key: F.dropout(rows, self.dropout, self.training) for key, rows in totals.items()
        }
        return untyped({key: F.normalize(rows) * self.length for key, rows in dropped.items()})
