"""GraphSAINT with both of its norms."""

import torch
import torch.nn.functional as F
from common import Net, load, report
from torch_geometric.loader import GraphSAINTRandomWalkSampler
from torch_geometric.utils import degree

data = load()
data.edge_weight = 1 / degree(data.edge_index[1], data.num_nodes)[data.edge_index[1]]
loader = GraphSAINTRandomWalkSampler(
    data, data.num_nodes // 8, 2, 20, sample_coverage=20, log=False
)
model = Net(data.num_features, "add")
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(8):
    for batch in loader:
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index, batch.edge_norm * batch.edge_weight)
        losses = F.cross_entropy(out, batch.y, reduction="none") * batch.node_norm
        losses[batch.train_mask].sum().backward()
        optimizer.step()
with torch.no_grad():
    out = model.eval()(data.x, data.edge_index, data.edge_weight)
report(out[~data.train_mask], data.y[~data.train_mask])
