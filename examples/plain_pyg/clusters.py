"""Cluster-GCN."""

import torch
import torch.nn.functional as F
from common import Net, load, report
from torch_geometric.loader import ClusterData, ClusterLoader

data = load()
loader = ClusterLoader(ClusterData(data, 40, log=False), batch_size=10, shuffle=True)
model = Net(data.num_features)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for _ in range(40):
    for batch in loader:
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index)[batch.train_mask]
        F.cross_entropy(out, batch.y[batch.train_mask]).backward()
        optimizer.step()
with torch.no_grad():
    out = model.eval()(data.x, data.edge_index)
report(out[~data.train_mask], data.y[~data.train_mask])
