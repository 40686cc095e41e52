"""This module generates graphs with communities, skewed degrees and informative features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch_geometric.data import Data

from salient._arrays import Array

_DEGREE_SPREAD = 1.2
_LARGEST_DEGREE_FACTOR = 700
_TEST_FRACTION = 0.1


@dataclass(frozen=True)
class GraphRecipe:
    """A recipe describes a degree-corrected block model, whose communities decide the classes."""

    num_nodes: int
    num_links: int
    """This counts undirected links, before duplicates are merged."""
    num_features: int
    num_classes: int
    community_size: int
    mixing: float
    """This is the fraction of links that ignore communities."""
    signal: float
    """This is the standard deviation of each feature's class means. That of the noise is 1."""
    num_train: int


DEMO = GraphRecipe(
    num_nodes=100_000,
    num_links=1_000_000,
    num_features=64,
    num_classes=16,
    community_size=500,
    mixing=0.3,
    signal=0.15,
    num_train=30_000,
)


def generate(recipe: GraphRecipe, seed: int = 0) -> Data:
    """Returns an undirected graph whose edges are sorted by target and whose ids are shuffled."""
    random = np.random.default_rng(seed)
    count = recipe.num_nodes
    members = random.permutation(count)
    communities = np.array_split(
        members, range(recipe.community_size, count, recipe.community_size)
    )
    edge_index = _symmetric_edges(_pair_stubs(recipe, communities, random), count)

    y = np.empty(count, np.int64)
    for number, community in enumerate(communities):
        y[community] = number % recipe.num_classes
    means = recipe.signal * random.standard_normal((recipe.num_classes, recipe.num_features))
    x = random.standard_normal((count, recipe.num_features), np.float32)
    x += means.astype(np.float32)[y]

    # As in ogbn-products, the training nodes tend to be the well connected ones.
    prominence = np.bincount(edge_index[1], minlength=count) * random.lognormal(size=count)
    ranked = np.argsort(-prominence, kind="stable")
    others = random.permutation(ranked[recipe.num_train :])
    held_out = int(count * _TEST_FRACTION)
    splits = ranked[: recipe.num_train], others[:held_out], others[held_out : 2 * held_out]
    arrays: dict[str, Array] = {"x": x, "y": y, "edge_index": edge_index}
    for name, nodes in zip(("train_mask", "val_mask", "test_mask"), splits, strict=True):
        arrays[name] = np.zeros(count, bool)
        arrays[name][nodes] = True
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def draw_appeal(count: int, random: np.random.Generator) -> Array:
    """Draws a weight for each of `count` nodes, to which its expected degree is proportional."""
    return random.lognormal(sigma=_DEGREE_SPREAD, size=count).clip(max=_LARGEST_DEGREE_FACTOR)


def _pair_stubs(
    recipe: GraphRecipe, communities: list[Array], random: np.random.Generator
) -> Array:
    """Returns `[2, L]` links, made by giving each node link ends and pairing those at random."""
    appeal = draw_appeal(recipe.num_nodes, random)
    degrees = random.poisson(appeal * (2 * recipe.num_links / appeal.sum()))
    outward = random.binomial(degrees, recipe.mixing)
    pools = [(nodes, degrees[nodes] - outward[nodes]) for nodes in communities]
    pools.append((np.arange(recipe.num_nodes), outward))
    links = []
    for nodes, stubs in pools:
        ends = random.permutation(np.repeat(nodes, stubs))
        links.append(ends[: len(ends) // 2 * 2].reshape(2, -1))
    return np.concatenate(links, axis=1)


def _symmetric_edges(links: Array, num_nodes: int) -> Array:
    """Returns both directions of every link, without duplicates and sorted by target."""
    keys = (links * num_nodes + links[::-1]).ravel()
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    edges = np.empty((2, len(keys)), np.int64)
    np.divmod(keys, num_nodes, out=(edges[1], edges[0]))
    return edges
