"""GraphSAGE on sampled neighbours, on a generated graph. It prints how long its steps took."""

import time

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import GraphSAGE

torch.manual_seed(0)
count, classes = 100_000, 10
y = torch.arange(count) % classes
targets = torch.arange(count).repeat(20)
sources = torch.randint(count // classes, targets.shape) * classes + y[targets]
x = torch.randn(count, 100) + 0.2 * torch.randn(classes, 100)[y]
data = Data(x=x, y=y, edge_index=torch.stack([sources, targets]))

loader = NeighborLoader(data, [15, 10, 5], torch.arange(2560), batch_size=128, shuffle=True)
model = GraphSAGE(100, 256, 3, classes, dropout=0.5)
optimizer = torch.optim.Adam(model.parameters(), 0.003)

started = time.perf_counter()
for batch in loader:
    optimizer.zero_grad()
    out = model(batch.x, batch.edge_index)[: batch.batch_size]
    F.cross_entropy(out, batch.y[: batch.batch_size]).backward()
    optimizer.step()
print(f"{len(loader)} steps took {time.perf_counter() - started:.1f} s.")
is_right = out.argmax(1) == batch.y[: batch.batch_size]
print(f"Accuracy on the last batch: {is_right.float().mean():.2f}")
