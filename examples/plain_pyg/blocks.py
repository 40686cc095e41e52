"""The older sampler and layer-wise inference, in the style of OGB's scripts."""

import torch
import torch.nn.functional as F
from common import Net, load, report
from torch import Tensor
from torch_geometric.loader import NeighborSampler


class OnBlocks(Net):
    def forward(self, x: Tensor, adjs: list) -> Tensor:
        for depth, (edge_index, _, size) in enumerate(adjs):
            x = self.convs[depth]((x, x[: size[1]]), edge_index)
            x = x.relu() if depth == 0 else x
        return x

    def inference(self, x: Tensor, loader: NeighborSampler) -> Tensor:
        for depth, conv in enumerate(self.convs):
            rows = []
            for _, n_id, adj in loader:
                edge_index, _, size = adj.to("cpu")
                rows.append(conv((x[n_id], x[n_id[: size[1]]]), edge_index).cpu())
            x = torch.cat(rows).relu() if depth == 0 else torch.cat(rows)
        return x


data = load()
loader = NeighborSampler(data.edge_index, [10, 10], data.train_mask, batch_size=128, shuffle=True)
model = OnBlocks(data.num_features)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(8):
    for batch_size, n_id, adjs in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(data.x[n_id], adjs), data.y[n_id[:batch_size]]).backward()
        optimizer.step()
with torch.no_grad():
    out = model.eval().inference(data.x, NeighborSampler(data.edge_index, [-1], batch_size=1024))
report(out[~data.train_mask], data.y[~data.train_mask])
