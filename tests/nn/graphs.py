"""A small awkward graph, and the models run on all of it by PyG's layers."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch_geometric.data import Data

from salient import nn

NUM_NODES, FEATURES, CLASSES = 120, 6, 4
MODELS = {
    "GraphSAGE": nn.GraphSAGE,
    "GAT": lambda *args, **options: nn.GAT(*args, heads=2, **options),
    "GIN": nn.GIN,
    "SAGERI": nn.SAGERI,
}


def awkward_graph():
    """Directed, with loops, parallel edges, a hub, and ten nodes that no edge enters."""
    random = torch.Generator().manual_seed(0)
    edges = torch.randint(NUM_NODES - 10, (2, 400), generator=random)
    loops = torch.arange(0, 40, 3).expand(2, -1)
    hub = torch.stack([torch.arange(NUM_NODES), torch.full((NUM_NODES,), 7)])
    return Data(
        x=torch.randn(NUM_NODES, FEATURES, generator=random),
        y=torch.randint(CLASSES, (NUM_NODES,), generator=random),
        edge_index=torch.cat([edges, edges[:, :20], loops, loops, hub], dim=1),
    )


def make_model(name, layers=3, **options):
    """With running statistics and biases that are not their initial constants."""
    torch.manual_seed(1)
    model = MODELS[name](FEATURES, 8, layers, CLASSES, **options)
    for key, value in model.state_dict().items():
        if key.endswith(("running_mean", "running_var", "bias")):
            value.add_(torch.rand_like(value) / 4)
    return model


def pyg_twin(model):
    arguments = model.in_channels, model.hidden_channels, model.num_layers, model.out_channels
    twin = pyg.GAT(*arguments, heads=2) if isinstance(model, nn.GAT) else pyg.GraphSAGE(*arguments)
    twin.load_state_dict(model.state_dict())
    return twin.train(model.training)


def reference_forward(model, x, edge_index):
    """For every node, in evaluation mode, without blocks or the package's aggregation."""
    if isinstance(model, nn.GraphSAGE | nn.GAT):
        return pyg_twin(model)(x, edge_index)
    if isinstance(model, nn.GIN):
        for perceptron in model.convs:
            x = perceptron(x + pyg.SimpleConv("sum")(x, edge_index))
        return model.head(x)
    states = [x]
    for depth, (conv, norm) in enumerate(zip(model.convs, model.norms, strict=True)):
        out = conv.lin_l(pyg.SimpleConv("mean")(x, edge_index)) + conv.lin_r(x)
        x = F.leaky_relu(norm(out)) + (x if depth else model.shortcut(x))
        states.append(x)
    return model.head(torch.cat(states, dim=1))
