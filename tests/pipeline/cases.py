"""Loaders of every kind of batch, for the simulated device and the real one."""

import torch

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import WRITES, random_graph, random_hetero


def _nodes(count, **options):
    data = random_graph(400, 3000).update({"scale": torch.tensor([2.0, 3.0])})
    data.x = data.x.bfloat16()
    seeds = torch.arange(count * 4) % 400
    return NeighborLoader(data, [4, 3], seeds, batch_size=4, shuffle=True, seed=1, **options)


def _hetero(count, **options):
    seeds = ("paper", torch.arange(count * 2) % 40)
    return NeighborLoader(random_hetero(), [2, 2], seeds, batch_size=2, seed=1, **options)


def _links(count, **options):
    data = random_hetero()
    chosen = torch.arange(count * 3) % 90
    links, times = data[WRITES].edge_index[:, chosen], data[WRITES].edge_time[chosen]
    options |= {"time_attr": "edge_time", "neg_sampling": "binary", "batch_size": 3}
    return LinkNeighborLoader(data, [2], (WRITES, links), None, times, seed=1, **options)


def _empty(count, **options):
    batches = [[i % 9] * (i % 2) for i in range(count)]
    return NeighborLoader(random_graph(9, 0), [2], batch_sampler=batches, seed=1, **options)


LOADERS = {"nodes": _nodes, "hetero": _hetero, "links": _links, "empty": _empty}
