"""A small instance of each of PyG's convolution layers."""

import torch
from torch.nn import Linear, Module, ModuleList
from torch_geometric import nn

from tests.lazy.support import EDGE_WIDTH, RELATIONS, WIDTH

W, E, R = WIDTH, EDGE_WIDTH, RELATIONS
DEGREES = torch.tensor([5, 3, 4, 9, 2])
# Each layer's arguments, and what it takes after x, where that is not just edge_index.
LAYERS = {
    "AGNNConv": lambda: nn.AGNNConv(),
    "APPNP": lambda: nn.APPNP(1, 0.2),
    "ARMAConv": lambda: nn.ARMAConv(W, W, num_stacks=2),
    "AntiSymmetricConv": lambda: nn.AntiSymmetricConv(W),
    "CGConv": (lambda: nn.CGConv(W, E), "edge_index edge_attr"),
    "ChebConv": lambda: nn.ChebConv(W, W, 2),
    "ClusterGCNConv": lambda: nn.ClusterGCNConv(W, W, 0.5),
    "DirGNNConv": lambda: nn.DirGNNConv(nn.SAGEConv(W, W)),
    "EGConv": lambda: nn.EGConv(W, W, ["symnorm", "max", "std"], num_heads=2, num_bases=2),
    "EdgeConv": lambda: nn.EdgeConv(Linear(2 * W, W)),
    "FAConv": (lambda: nn.FAConv(W), "x edge_index"),
    "FastRGCNConv": (lambda: nn.FastRGCNConv(W, W, R), "edge_index edge_type"),
    "FeaStConv": lambda: nn.FeaStConv(W, W, 2),
    "FiLMConv": (lambda: nn.FiLMConv(W, W, R), "edge_index edge_type"),
    "GATConv": lambda: nn.GATConv(W, W // 2, 2),
    "GATConv with edge features": (
        lambda: nn.GATConv(W, W, 2, False, edge_dim=E, residual=True),
        "edge_index edge_attr",
    ),
    "GATv2Conv": (lambda: nn.GATv2Conv(W, W // 2, 2, edge_dim=E), "edge_index edge_attr"),
    "GCN2Conv": (lambda: nn.GCN2Conv(W, 0.2), "x edge_index"),
    "GCNConv": lambda: nn.GCNConv(W, W),
    "GCNConv with weights": (lambda: nn.GCNConv(W, W, improved=True), "edge_index edge_weight"),
    "GCNConv against the edges": lambda: nn.GCNConv(W, W, flow="target_to_source"),
    "GENConv": (
        lambda: nn.GENConv(W, W, learn_t=True, norm="layer", edge_dim=E),
        "edge_index edge_attr",
    ),
    "GINConv": lambda: nn.GINConv(Linear(W, W), train_eps=True),
    "GINEConv": (lambda: nn.GINEConv(Linear(W, W), edge_dim=E), "edge_index edge_attr"),
    "GMMConv": (lambda: nn.GMMConv(W, W, E, 2), "edge_index edge_attr"),
    "GPSConv": lambda: nn.GPSConv(W, nn.SAGEConv(W, W), norm=None),
    "GatedGraphConv": lambda: nn.GatedGraphConv(W, 1),
    "GeneralConv": (
        lambda: nn.GeneralConv(W, W, E, heads=2, attention=True),
        "edge_index edge_attr",
    ),
    "GraphConv": (lambda: nn.GraphConv(W, W, "mean"), "edge_index edge_weight"),
    "HEATConv": (
        lambda: nn.HEATConv(W, W, 2, R, 2, E, 2),
        "edge_index node_type edge_type edge_attr",
    ),
    "HypergraphConv": lambda: nn.HypergraphConv(W, W),
    "LEConv": (lambda: nn.LEConv(W, W), "edge_index edge_weight"),
    "LGConv": lambda: nn.LGConv(),
    "MFConv": lambda: nn.MFConv(W, W, 3),
    "MixHopConv": lambda: nn.MixHopConv(W, W // 2, [0, 1]),
    "NNConv": (lambda: nn.NNConv(W, W, Linear(E, W * W), "max"), "edge_index edge_attr"),
    "PDNConv": (lambda: nn.PDNConv(W, W, E, 4), "edge_index edge_attr"),
    "PNAConv": lambda: nn.PNAConv(
        W, W, ["mean", "max", "std"], ["identity", "amplification"], DEGREES, towers=2
    ),
    "PPFConv": (lambda: nn.PPFConv(Linear(W + 4, W)), "pos pos edge_index"),
    "PointGNNConv": (
        lambda: nn.PointGNNConv(Linear(W, 3), Linear(W + 3, W), Linear(W, W)),
        "pos edge_index",
    ),
    "PointNetConv": (lambda: nn.PointNetConv(Linear(W + 3, W)), "pos edge_index"),
    "PointTransformerConv": (lambda: nn.PointTransformerConv(W, W), "pos edge_index"),
    "RGATConv": (lambda: nn.RGATConv(W, W, R), "edge_index edge_type"),
    "RGCNConv": (lambda: nn.RGCNConv(W, W, R), "edge_index edge_type"),
    "RGCNConv with bases": (lambda: nn.RGCNConv(W, W, R, num_bases=2), "edge_index edge_type"),
    "RGCNConv with blocks": (lambda: nn.RGCNConv(W, W, R, num_blocks=2), "edge_index edge_type"),
    "ResGatedGraphConv": (lambda: nn.ResGatedGraphConv(W, W, edge_dim=E), "edge_index edge_attr"),
    "SAGEConv": lambda: nn.SAGEConv(W, W, normalize=True, project=True),
    "SAGEConv with several aggregations": lambda: nn.SAGEConv(W, W, ["min", "var", "softmax"]),
    "SAGEConv with an LSTM": (lambda: nn.SAGEConv(W, W, "lstm"), "sorted_edges"),
    "SGConv": lambda: nn.SGConv(W, W),
    "SSGConv": lambda: nn.SSGConv(W, W, 0.2),
    "SignedConv": (lambda: nn.SignedConv(W, W // 2, True), "edge_index edge_index"),
    "SimpleConv": (lambda: nn.SimpleConv("mean", "self_loop"), "edge_index edge_weight"),
    "SuperGATConv": lambda: nn.SuperGATConv(W, W // 2, 2).eval(),
    "TAGConv": lambda: nn.TAGConv(W, W, 1),
    "TransformerConv": (
        lambda: nn.TransformerConv(W, W // 2, 2, beta=True, edge_dim=E),
        "edge_index edge_attr",
    ),
    "WLConvContinuous": (lambda: nn.WLConvContinuous(), "edge_index edge_weight"),
}


class TwoLayers(Module):
    def __init__(self, name):
        super().__init__()
        entry = LAYERS[name]
        make, self.inputs = entry if isinstance(entry, tuple) else (entry, "edge_index")
        self.first, self.convs = Linear(W, W), ModuleList([make(), make()])

    def forward(self, batch):
        x = self.first(batch.x)
        for conv in self.convs:
            x = conv(x, *(batch[name] for name in self.inputs.split())).tanh()
        return x
