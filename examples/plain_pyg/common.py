"""The data and the model of the scripts beside this, which are plain PyG.

salient run examples/plain_pyg/saint.py
"""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv
from torch_geometric.utils import to_undirected


def load() -> Data:
    """The arguments are a seed and tolokers' file. Without that, the graph is generated."""
    torch.manual_seed(0)
    if len(sys.argv) > 2:
        file = np.load(sys.argv[2])
        x, y = torch.tensor(file["node_features"]), torch.tensor(file["node_labels"])
        edges = torch.tensor(file["edges"]).T
    else:
        y = torch.arange(2000) % 2
        x = torch.randn(2000, 8) + 0.3 * y[:, None]
        edges = torch.randint(1000, (2, 12_000)) * 2 + torch.arange(12_000) % 2
    is_training = torch.rand(len(x)) < 0.5
    torch.manual_seed(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
    return Data(x=x, y=y, edge_index=to_undirected(edges), train_mask=is_training)


def report(out: Tensor, y: Tensor) -> None:
    """Prints the area under the ROC curve."""
    margins = out[:, 1] - out[:, 0]
    beaten = torch.searchsorted(margins[y == 0].sort().values, margins[y == 1])
    print(f"Test score: {beaten.float().mean() / (y == 0).sum():.4f}")


class Net(torch.nn.Module):
    def __init__(self, inputs: int, aggr: str = "mean") -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList([GraphConv(inputs, 32, aggr), GraphConv(32, 2, aggr)])

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = F.dropout(self.convs[0](x, edge_index, edge_weight).relu(), 0.1, self.training)
        return self.convs[1](x, edge_index, edge_weight)
