"""An ordinary PyG training script. Only the import of NeighborLoader differs."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import stochastic_blockmodel_graph

from salient import NeighborLoader  # Was: from torch_geometric.loader import NeighborLoader

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

# Four communities, whose features only hint at which one a node is in.
y = torch.arange(4).repeat_interleave(500)
edge_index = stochastic_blockmodel_graph([500] * 4, 0.002 + 0.02 * torch.eye(4))
data = Data(x=torch.randn(2000, 16) + 0.6 * F.one_hot(y, 16), y=y, edge_index=edge_index)
train_mask = torch.rand(2000) < 0.5

train_loader = NeighborLoader(data, [10, 10], input_nodes=train_mask, batch_size=128, shuffle=True)
model = GraphSAGE(16, 64, num_layers=2, out_channels=4, dropout=0.3).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(1, 9):
    for batch in train_loader:
        batch = batch.to(device)
        optimizer.zero_grad()
        out = model(batch.x, batch.edge_index)[: batch.batch_size]
        loss = F.cross_entropy(out, batch.y[: batch.batch_size])
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch}: loss {loss.item():.3f}")

out = model.eval().inference(NeighborLoader(data, [-1], batch_size=512), device=device)
print(f"Test accuracy: {(out.argmax(1) == y)[~train_mask].float().mean():.3f}")
