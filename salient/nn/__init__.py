"""Models that compute each layer only for the nodes that the next one needs."""

from salient.nn.sage import GraphSAGE

__all__ = ["GraphSAGE"]
