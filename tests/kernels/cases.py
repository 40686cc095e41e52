"""Random loaders of every kind that the device's sampler covers."""

import functools
import random

import torch
from torch_geometric.data import Data

from salient import LinkNeighborLoader, NeighborLoader
from tests.support import CITES, WRITES, assert_same_batches, random_edges, random_hetero


def graph_with_a_hub(rng):
    """Node 0 has more edges than any fanout, and the last fifth of the nodes have none."""
    count = rng.choice([1, 7, 90, 400])
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    edges = random_edges(count, count, count * rng.choice([1, 4, 12]), generator)
    edges = torch.cat([edges, random_edges(count, 1, 300, generator)], 1)
    is_sorted = rng.random() < 0.3
    order = edges[1].argsort() if is_sorted else torch.randperm(edges.size(1), generator=generator)
    return Data(
        x=torch.randn(count, 3, generator=generator),
        edge_index=edges[:, order].to(rng.choice([torch.int32, torch.int64])),
        edge_attr=torch.randn(edges.size(1), generator=generator),
    )


def random_loader(number, fanouts=(0, 1, 2, 3, 5, 16, 33, 128)):
    """A function from more arguments to a loader. Each four numbers give the four kinds."""
    rng = random.Random(number)
    is_hetero, has_links = number & 1, number & 2
    data = random_hetero(number) if is_hetero else graph_with_a_hub(rng)
    hops = rng.randint(1, 3)

    def fanout():
        return [rng.choice(fanouts if hop == 0 else fanouts[:5]) for hop in range(hops)]

    num_neighbors = {key: fanout() for key in data.edge_types} if is_hetero else fanout()
    count = rng.randint(3, 30)
    options = {
        "batch_size": count // 2 + 1,  # So that the second batch is short.
        "replace": rng.random() < 0.4,
        "shuffle": rng.random() < 0.5,
        "seed": rng.getrandbits(63),
        "num_workers": rng.choice([0, 2]),
    }

    def seeds(node_type):
        size = (data[node_type] if is_hetero else data).num_nodes
        return torch.tensor([0, size - 1, 0, *rng.choices(range(size), k=count - 3)])

    if not has_links:
        node_type = rng.choice(["paper", "paper", "author", "archive"])
        nodes = (node_type, seeds(node_type)) if is_hetero else seeds(None)
        return functools.partial(NeighborLoader, data, num_neighbors, nodes, **options)
    edge_type = rng.choice([WRITES, CITES])
    links = torch.stack([seeds(edge_type[0]), seeds(edge_type[2])])
    options["neg_sampling"] = rng.choice([None, "binary", ("binary", 1.7), ("triplet", 3)])
    links = (edge_type, links) if is_hetero else links
    return functools.partial(LinkNeighborLoader, data, num_neighbors, links, **options)


def on_host(batches):
    return [batch.cpu() for batch in batches]


def assert_as_on_host(make, **options):
    """Returns the loader that has the options."""
    loader = make(**options)
    assert_same_batches(on_host(loader), make())
    return loader
