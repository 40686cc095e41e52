"""Typed and timed sampling with labels that a transform attaches, in the style of RelBench's."""

import sys

import torch
import torch.nn.functional as F
from common import report
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import HeteroConv, LayerNorm, SAGEConv

torch.manual_seed(0)
buyers, amounts, dates = torch.randint(500, (8000,)), torch.randn(8000), torch.randint(100, (8000,))
data = HeteroData()
data["customer"].x, data["customer"].time = torch.ones(500, 1), torch.zeros(500, dtype=torch.long)
data["order"].x, data["order"].time = amounts[:, None], dates
data["order", "by", "customer"].edge_index = torch.stack([torch.arange(8000), buyers])
data["customer", "made", "order"].edge_index = torch.stack([buyers, torch.arange(8000)])
torch.manual_seed(int(sys.argv[1]) if len(sys.argv) > 1 else 0)


def loader_at(date: int) -> NeighborLoader:
    """The label is whether a customer's amounts so far add up to more than nothing."""
    labels = (torch.zeros(500).index_add_(0, buyers, amounts * (dates <= date)) > 0).long()

    def attach(batch: HeteroData) -> HeteroData:
        batch["customer"].y = labels[batch["customer"].input_id]
        return batch

    seeds = {"input_nodes": "customer", "input_time": torch.full((500,), date)}
    options = {"time_attr": "time", "batch_size": 64, "transform": attach, "num_workers": 0}
    return NeighborLoader(data, [8, 4], persistent_workers=False, shuffle=True, **seeds, **options)


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = torch.nn.ModuleList(
            HeteroConv({key: SAGEConv(-1, 16, "sum") for key in data.edge_types}) for _ in range(2)
        )
        self.norm, self.head = LayerNorm(16, mode="node"), torch.nn.Linear(16, 2)

    def forward(self, batch: HeteroData) -> Tensor:
        x = batch.x_dict
        for conv in self.convs:
            x = {
                key: self.norm(rows).relu() for key, rows in conv(x, batch.edge_index_dict).items()
            }
        return self.head(x["customer"][: len(batch["customer"].seed_time)])


model, loader = Model(), loader_at(40)
model(next(iter(loader)))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(6):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(batch), batch["customer"].y).backward()
        optimizer.step()
with torch.no_grad():
    results = [(model.eval()(batch), batch["customer"].y) for batch in loader_at(60)]
report(*map(torch.cat, zip(*results, strict=True)))
