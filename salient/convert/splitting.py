"""Splitting the labelled nodes into train, valid and test."""

from collections.abc import Sequence

import numpy as np

from salient._arrays import Array


def split_nodes(
    y: Array, times: Array | None, shares: Sequence[float], seed: int
) -> dict[str, Array]:
    """By time if there is one, and otherwise at random within each class."""
    has_classes = y.dtype == np.int64
    nodes = np.flatnonzero(y >= 0 if has_classes else ~np.isnan(y.reshape(len(y), -1)).all(1))
    # Not Generator.permutation, whose stream NumPy may change.
    nodes = nodes[np.random.PCG64(seed).random_raw(len(nodes)).argsort(kind="stable")]
    if times is not None:
        nodes = nodes[times[nodes].argsort(kind="stable")]
    elif has_classes:
        # Each class is spread evenly over the order, so any cut takes its share of each.
        nodes = nodes[y[nodes].argsort(kind="stable")]
        _, starts, sizes = np.unique(y[nodes], return_index=True, return_counts=True)
        ranks = np.arange(len(nodes)) - starts.repeat(sizes)
        nodes = nodes[((ranks + 0.5) / sizes.repeat(sizes)).argsort(kind="stable")]
    cuts = np.floor(np.cumsum(shares[:2]) * len(nodes) + 0.5).astype(np.int64)
    split = dict(zip(("train", "valid", "test"), np.split(nodes, cuts), strict=True))
    for (part, members), share in zip(split.items(), shares, strict=True):
        if share > 0 and len(members) == 0:
            raise ValueError(f"--make-split leaves {part} none of the {len(nodes)} labelled nodes.")
    return {part: np.sort(members) for part, members in split.items() if len(members) > 0}
