"""Item-based nearest neighbours (Deshpande and Karypis, 2004), a baseline and part of a score."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array

_NEIGHBORS, _MOST_PAIRS, _BLOCK_PAIRS = 200, 1 << 29, 1 << 22


class ItemKnn:
    """A pair scores the sum of its target's cosine similarities to the source's known targets."""

    def __init__(self, links: Array, size: tuple[int, int]) -> None:
        from scipy import sparse  # It is slow to import, and only lists need it.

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
        """Returns a sparse matrix of the scores of `nodes`, at that end, with all at the other."""
        if end == 0:
            return self._links[nodes] @ self._similar
        return (self._links @ self._transposed[nodes].T).T

    def of_pairs(self, sources: Array, targets: Array) -> Array:
        scores = np.empty(len(sources), np.float32)
        work = np.diff(self._links.indptr)[sources] + np.diff(self._transposed.indptr)[targets]
        for rows in _blocks(work):
            products = self._links[sources[rows]].multiply(self._transposed[targets[rows]])
            scores[rows] = np.asarray(products.sum(1))[:, 0]
        return scores


@dataclass(frozen=True)
class KnnTerm:
    """What item-kNN adds to a decoder's scores."""

    knn: ItemKnn
    weight: float

    def of(self, similarities: Array) -> Tensor:
        """A logarithm suits logits, and makes one weight fit sources of any degree."""
        return torch.from_numpy(similarities).float().mul(10).log1p_().mul_(self.weight)


def _blocks(work: Array) -> list[slice]:
    """Cuts rows into runs that each take a bounded amount of that work."""
    starts = [0, *(np.flatnonzero(np.diff(np.cumsum(work) // _BLOCK_PAIRS)) + 1).tolist()]
    return [slice(*bounds) for bounds in itertools.pairwise([*starts, len(work)])]


def _largest_of_rows(matrix: Any, first: int) -> Any:
    """Row `r` is of the target `first + r`, which is not its own neighbour."""
    sizes = np.diff(matrix.indptr)
    matrix.data[matrix.indices == np.arange(first, first + len(sizes)).repeat(sizes)] = 0
    for row in np.flatnonzero(sizes > _NEIGHBORS):
        own = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        own[own.argpartition(-_NEIGHBORS)[:-_NEIGHBORS]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()
