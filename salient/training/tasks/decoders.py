"""A decoder computes a link's outputs from the embeddings of its two ends."""

import torch
from torch import Tensor
from torch.nn import Linear


class Decoder(torch.nn.Module):
    """This decoder takes the dot product, and is the base class of the others.

    `forward` broadcasts, and returns a row of outputs for each pair.
    """

    cost = 1
    """`all_pairs` holds this many numbers in memory for each pair."""

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        return (sources * targets).sum(-1, keepdim=True)

    def all_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Returns the matrix of each source's score with each target, for a one-output decoder."""
        return sources @ targets.T


class DistMult(Decoder):
    """This decoder weighs each channel of the product (Yang et al., 2015), and adds a bias."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = Linear(channels, width)
        if width == 1:
            torch.nn.init.ones_(self.linear.weight)

    def forward(self, sources: Tensor, targets: Tensor) -> Tensor:
        out: Tensor = self.linear(sources * targets)
        return out

    def all_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        return (sources * self.linear.weight) @ targets.T + self.linear.bias


class Perceptron(Decoder):
    """This decoder has one hidden layer over both embeddings and their product.

    Unlike the other decoders, it can tell a link from its reverse.
    """

    def __init__(self, channels: int, width: int, edge_channels: int = 0) -> None:
        super().__init__()
        self.cost = 3 * channels
        self.of_product, self.output = Linear(channels, channels), Linear(channels, width)
        self.of_source, self.of_target = (Linear(channels, channels, bias=False) for _ in range(2))
        if edge_channels > 0:
            self.of_edge = Linear(edge_channels, channels, bias=False)

    def forward(self, sources: Tensor, targets: Tensor, features: Tensor | None = None) -> Tensor:
        """Returns a row of outputs for each pair. `features` are the links' own features."""
        hidden = self.of_product(sources * targets)
        if features is not None:
            hidden += self.of_edge(features)
        hidden += self.of_source(sources)
        hidden += self.of_target(targets)
        out: Tensor = self.output(hidden.relu())
        return out

    def all_pairs(self, sources: Tensor, targets: Tensor) -> Tensor:
        return self.forward(sources.unsqueeze(1), targets).squeeze(2)


def make_decoder(name: str, channels: int, width: int, edge_channels: int = 0) -> Decoder:
    """Returns the decoder that `model.decoder` names, with `width` outputs for each link."""
    if name == "mlp":
        return Perceptron(channels, width, edge_channels)
    if edge_channels > 0:
        raise ValueError(
            f"model.decoder {name} cannot read an edge's own features. Choose mlp, or to ignore "
            "them, set model.edge_features=false."
        )
    if name == "distmult":
        return DistMult(channels, width)
    if width > 1:
        raise ValueError(f"model.decoder dot gives one number, but the labels need {width}.")
    return Decoder()
