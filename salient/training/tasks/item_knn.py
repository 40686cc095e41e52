"""This module implements item-based nearest neighbours (Deshpande and Karypis, 2004).

It serves as a baseline, and as a term of a link's score.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array

_NEIGHBORS, _MOST_PAIRS, _BLOCK_PAIRS = 200, 1 << 29, 1 << 22


class ItemKnn:
    """This scores a pair by summing its target's cosine similarities to the source's targets."""

    def __init__(self, links: Array, size: tuple[int, int]) -> None:
        from scipy import sparse  # SciPy is slow to import, and only item-kNN needs it.

        self._links = sparse.csr_matrix((np.ones(links.shape[1], np.float32), tuple(links)), size)
        self._links.data[:] = 1
        # The work grows with the square of a source's degree, so the largest may be left out.
        degrees = np.diff(self._links.indptr).astype(np.int64)
        order = degrees.argsort(kind="stable")
        counted = self._links[np.sort(order[np.cumsum(degrees[order] ** 2) <= _MOST_PAIRS])]
        unit = counted @ sparse.diags(np.maximum(np.asarray(counted.sum(0))[0], 1) ** -0.5)
        by_target = unit.T.tocsr()
        work = (by_target > 0) @ np.diff(counted.indptr).astype(np.int64)
        blocks = [_largest_of_rows(by_target[rows] @ unit, rows.start) for rows in _blocks(work)]
        self._similar = sparse.vstack(blocks, "csr", np.float32)
        self._transposed = self._similar.T.tocsr()

    def against_all(self, end: int, nodes: Array) -> Any:
        """Returns the sparse matrix of scores of `nodes` at `end` with all nodes at the other."""
        if end == 0:
            return self._links[nodes] @ self._similar
        return (self._links @ self._transposed[nodes].T).T

    def of_pairs(self, sources: Array, targets: Array) -> Array:
        """Returns the score of each source with the target at the same position."""
        scores = np.empty(len(sources), np.float32)
        work = np.diff(self._links.indptr)[sources] + np.diff(self._transposed.indptr)[targets]
        for rows in _blocks(work):
            products = self._links[sources[rows]].multiply(self._transposed[targets[rows]])
            scores[rows] = np.asarray(products.sum(1))[:, 0]
        return scores


@dataclass(frozen=True)
class KnnTerm:
    """This is the weighted term that item-kNN adds to a decoder's scores."""

    knn: ItemKnn
    weight: float

    def of(self, similarities: Array) -> Tensor:
        """Returns the term for these similarities.

        Their logarithm suits logits, and makes one weight fit sources of any degree.
        """
        return torch.from_numpy(similarities).float().mul(10).log1p_().mul_(self.weight)


def _blocks(work: Array) -> list[slice]:
    """Cuts the rows into slices of bounded total cost, where `work` has each row's cost."""
    starts = [0, *(np.flatnonzero(np.diff(np.cumsum(work) // _BLOCK_PAIRS)) + 1).tolist()]
    return [slice(*bounds) for bounds in itertools.pairwise([*starts, len(work)])]


def _largest_of_rows(matrix: Any, first: int) -> Any:
    """Keeps only the largest similarities of each row.

    Row `r` belongs to the target `first + r`, whose similarity to itself is dropped.
    """
    sizes = np.diff(matrix.indptr)
    matrix.data[matrix.indices == np.arange(first, first + len(sizes)).repeat(sizes)] = 0
    for row in np.flatnonzero(sizes > _NEIGHBORS):
        similarities = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        similarities[similarities.argpartition(-_NEIGHBORS)[:-_NEIGHBORS]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()
