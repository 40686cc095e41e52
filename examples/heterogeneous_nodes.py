"""Classifies papers through their authors, who have no features and so get an embedding."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected

from salient import NeighborLoader

PAPERS, AUTHORS, FIELDS, WIDTH = 4000, 400, 5, 16
torch.manual_seed(0)

# A paper's features are noise. Its three authors all work in its field.
data = HeteroData()
data["paper"].x = torch.randn(PAPERS, WIDTH)
data["paper"].y = torch.randint(FIELDS, (PAPERS,))
data["author"].num_nodes = AUTHORS
papers = torch.arange(PAPERS).repeat(3)
authors = torch.randint(AUTHORS // FIELDS, papers.shape) * FIELDS + data["paper"].y[papers]
data["author", "writes", "paper"].edge_index = torch.stack([authors, papers])
data = ToUndirected()(data)


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.authors = torch.nn.Embedding(AUTHORS, WIDTH)
        self.gnn = to_hetero(GraphSAGE(WIDTH, 32, 2, out_channels=FIELDS), data.metadata())

    def forward(self, batch: HeteroData) -> Tensor:
        x = {"paper": batch["paper"].x, "author": self.authors(batch["author"].n_id)}
        return self.gnn(x, batch.edge_index_dict)["paper"][: batch["paper"].batch_size]


def labels(batch: HeteroData) -> Tensor:
    return batch["paper"].y[: batch["paper"].batch_size]


fanouts = {("author", "writes", "paper"): [3, 3], ("paper", "rev_writes", "author"): [5, 5]}
is_train = torch.rand(PAPERS) < 0.7
train_loader = NeighborLoader(data, fanouts, ("paper", is_train), batch_size=256, shuffle=True)
test_loader = NeighborLoader(data, fanouts, ("paper", ~is_train), batch_size=256)
model = Classifier()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

for epoch in range(1, 7):
    for batch in train_loader:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch), labels(batch))
        loss.backward()
        optimizer.step()
    print(f"Epoch {epoch}: loss {loss.item():.3f}")

with torch.no_grad():
    hits = torch.cat([model(batch).argmax(1) == labels(batch) for batch in test_loader])
print(f"Test accuracy: {hits.float().mean():.3f}")
