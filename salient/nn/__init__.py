"""This package holds models that compute each layer only for the nodes that the next one needs."""

from salient.nn.gat import GAT
from salient.nn.gin import GIN
from salient.nn.light_gcn import LightGCN
from salient.nn.sage import GraphSAGE
from salient.nn.sage_ri import SAGERI
from salient.nn.temporal_sage import TemporalSAGE

__all__ = ["GAT", "GIN", "SAGERI", "GraphSAGE", "LightGCN", "TemporalSAGE"]
