"""Models as PyG's users write them, for the benchmarks of `salient.accelerate`."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import LayerNorm, Linear, Module, ModuleDict, ModuleList
from torch_geometric import nn
from torch_geometric.data import HeteroData
from torch_geometric.utils import trim_to_layer

from benchmarks.training import DROPOUT, HEADS, HIDDEN

LAYERS = 3


class Stack(Module):
    """With the hop counts, it trims each layer as PyG's manual shows."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        widths = [inputs, *[HIDDEN] * (LAYERS - 1), classes]
        self.convs = ModuleList(map(nn.SAGEConv, widths, widths[1:]))

    def forward(self, x: Tensor, edge_index: Tensor, **hop_counts: list[int]) -> Tensor:
        for depth, conv in enumerate(self.convs):
            if hop_counts:
                x, edge_index, _ = trim_to_layer(depth, x=x, edge_index=edge_index, **hop_counts)
            x = conv(x, edge_index)
            if depth < LAYERS - 1:
                x = F.dropout(F.relu(x), DROPOUT, self.training)
        return x


class Residual(Module):
    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.first, self.last = Linear(inputs, HIDDEN), Linear(HIDDEN, classes)
        self.convs = ModuleList(nn.SAGEConv(HIDDEN, HIDDEN) for _ in range(LAYERS))
        self.norms = ModuleList(LayerNorm(HIDDEN) for _ in range(LAYERS))

    def forward(self, x: Tensor, edge_index: Tensor, **hop_counts: list[int]) -> Tensor:
        x = self.first(x)
        for depth, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            if hop_counts:
                x, edge_index, _ = trim_to_layer(depth, x=x, edge_index=edge_index, **hop_counts)
            x = x + F.dropout(norm(conv(x, edge_index)).relu(), DROPOUT, self.training)
        return self.last(x)


def homogeneous(inputs: int, classes: int) -> dict[str, Callable[[], Module]]:
    shape = inputs, HIDDEN, LAYERS, classes, DROPOUT
    return {
        "PyG's GraphSAGE": lambda: nn.GraphSAGE(*shape),
        "A stack of SAGEConv": lambda: Stack(inputs, classes),
        "PyG's GAT": lambda: nn.GAT(*shape, heads=HEADS),
        "PyG's GCN": lambda: nn.GCN(*shape),
        "A first Linear, skips and layer norm": lambda: Residual(inputs, classes),
    }


def on_tensors(model: Any, batch: Any) -> Any:
    return model(batch.x, batch.edge_index)


class Relational(Module):
    """This has the parts of RelBench's baseline: a PyTorch Frame encoder for each table, each
    row's age at the seed's time, and two layers of GraphSAGE that sum, with layer norm."""

    def __init__(self, data: HeteroData, channels: int = 128) -> None:
        from torch_frame.data.stats import StatType
        from torch_frame.nn import ResNet

        super().__init__()
        facts = {StatType.MEAN: 0.0, StatType.STD: 1.0, StatType.COUNT: (range(10), [1] * 10)}
        self.encoders, self.ages = ModuleDict(), ModuleDict()
        for key, frame in data.tf_dict.items():
            names = frame.col_names_dict
            statistics = {name: facts for group in names.values() for name in group}
            self.encoders[key] = ResNet(channels, channels, 4, statistics, names)
            self.ages[key] = torch.nn.Sequential(
                nn.PositionalEncoding(channels), Linear(channels, channels)
            )
        self.convs, self.norms = ModuleList(), ModuleList()
        for _ in range(2):
            convs = {key: nn.SAGEConv(channels, channels, "sum") for key in data.edge_types}
            self.convs.append(nn.HeteroConv(convs))
            self.norms.append(ModuleDict({key: LayerNorm(channels) for key in data.node_types}))
        self.head = Linear(channels, 2)

    def forward(self, batch: HeteroData, entity: str) -> Tensor:
        seed_time, x = batch[entity].seed_time, {}
        for key, store in batch.node_items():
            age = (seed_time[store.batch] - store.time).float()
            x[key] = self.encoders[key](store.tf) + self.ages[key](age)
        for conv, norms in zip(self.convs, self.norms, strict=True):
            x = {
                key: norms[key](rows).relu() for key, rows in conv(x, batch.edge_index_dict).items()
            }
        out: Tensor = self.head(x[entity][: len(seed_time)])
        return out
