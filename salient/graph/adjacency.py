"""This module reads a PyG store's edges from `edge_index`, or from a sparse `adj` or `adj_t`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from salient import _native
from salient._arrays import Array
from salient._limits import BYTES_PER_INDEXED_EDGE, require_memory
from salient.graph import values
from salient.graph.index import CscIndex
from salient.graph.sharing import SharedResults

_SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)
_indexes: SharedResults[CscIndex] = SharedResults()


@dataclass(frozen=True)
class Adjacency:
    """This wraps a sparse adjacency matrix of torch or torch-sparse.

    An edge's id is its position in the matrix's storage.
    """

    name: str
    """`adj` has a row per source, and `adj_t` a row per target."""
    value: Any

    @classmethod
    def of(cls, store: Any, label: str) -> "Adjacency | None":
        """Returns the store's sparse `adj` or `adj_t`, or None if it has neither."""
        found = [cls(name, store[name]) for name in ("adj", "adj_t") if _is_sparse(store.get(name))]
        if len(found) > 1:
            raise ValueError(f"{label} has both adj and adj_t. Delete one of them.")
        return found[0] if found else None

    @property
    def layout(self) -> torch.layout | None:
        return self.value.layout if isinstance(self.value, Tensor) else None

    @property
    def grouped_by_target(self) -> bool:
        """Tells whether the edges are stored target by target, rather than source by source."""
        return (self.name == "adj_t") != (self.layout == torch.sparse_csc)

    def entries(self) -> Tensor | None:
        """Returns the matrix's stored values, one per edge, or None if it has none."""
        if self.layout is None:
            return self.value.storage.value()  # type: ignore[no-any-return]
        return self._stored().values()

    def edges(self) -> Tensor:
        """Returns the sources and targets as a `[2, E]` tensor."""
        if self.layout is None:
            major, minor, _ = self.value.coo()
        elif self.layout == torch.sparse_coo:
            major, minor = self._stored().indices()
        else:
            by_row = self.layout == torch.sparse_csr
            offsets = self.value.crow_indices() if by_row else self.value.ccol_indices()
            minor = self.value.col_indices() if by_row else self.value.row_indices()
            major = torch.repeat_interleave(offsets.diff()).to(minor.dtype)
        return torch.stack([minor, major] if self.grouped_by_target else [major, minor])

    def like(self, edges: Tensor, entries: Tensor | None, size: tuple[int, int]) -> Any:
        """Returns a new matrix with the same format and orientation as this one.

        `edges` must be in this format's storage order. `size` counts the sources and the targets.
        """
        sources, targets = edges.long()
        rows, columns = (sources, targets) if self.name == "adj" else (targets, sources)
        shape = size if self.name == "adj" else size[::-1]
        if self.layout is None:
            return SparseTensor(
                rows, None, columns, entries, sparse_sizes=shape, is_sorted=True, trust_data=True
            )
        if entries is None:  # Edges that have lost their ids have lost their values too.
            entries = torch.ones(len(rows), dtype=self.value.dtype, device=edges.device)
        full_shape = (*shape, *entries.shape[1:])
        if self.layout == torch.sparse_coo:
            indices = torch.stack([rows, columns])
            return torch.sparse_coo_tensor(indices, entries, full_shape, check_invariants=False)
        major, minor = (targets, sources) if self.grouped_by_target else (sources, targets)
        bounds = torch.arange(size[self.grouped_by_target] + 1, device=edges.device)
        offsets = torch.searchsorted(major, bounds)
        return torch.sparse_compressed_tensor(
            offsets, minor, entries, full_shape, layout=self.layout, check_invariants=False
        )

    def _stored(self) -> Tensor:
        tensor: Tensor = self.value
        return tensor.coalesce() if self.layout == torch.sparse_coo else tensor


def sparse_matrix(index: CscIndex, entries: Tensor | None, *, is_transposed: bool) -> Any:
    """Returns the graph as a `SparseTensor`, or as a stand-in if torch-sparse is missing.

    `entries` has a value for each edge, in the user's order.
    """
    edges, size = index.to_edges(), (index.num_sources, index.num_targets)
    if is_transposed:
        edges, size = edges[::-1], size[::-1]
    order = _native.order_links(edges[1], edges[0], size[0], False)
    rows, columns = torch.from_numpy(edges.take(order, axis=1))
    entries = None if entries is None else entries[torch.from_numpy(order)]
    if WITH_TORCH_SPARSE:
        return SparseTensor(rows, None, columns, entries, size, is_sorted=True)
    return _SparseTensorStandIn(rows, columns, entries, size)


@dataclass(frozen=True, eq=False)
class _SparseTensorStandIn:
    """This replaces `SparseTensor` without torch-sparse, for the methods that scripts call."""

    _rows: Tensor
    _columns: Tensor
    _entries: Tensor | None
    _size: tuple[int, int]

    def coo(self) -> tuple[Tensor, Tensor, Tensor | None]:
        return self._rows, self._columns, self._entries

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]:
        offsets = torch.searchsorted(self._rows, torch.arange(self._size[0] + 1))
        return offsets, self._columns, self._entries

    def nnz(self) -> int:
        return len(self._rows)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._size

    def sparse_size(self, dim: int) -> int:
        return self._size[dim]

    size = sparse_size


def stored_edges(store: Any, label: str) -> tuple[str, Any]:
    """Returns the name and the `[2, E]` ids of the store's edges. E is 0 if it has no edges."""
    if (matrix := Adjacency.of(store, label)) is not None:
        return f"{label}.{matrix.name}", matrix.edges()
    if "edge_index" in store:
        return f"{label}.edge_index", store["edge_index"]
    for name in ("adj", "adj_t"):
        if name in store:
            raise TypeError(
                f"{label}.{name} must be a SparseTensor or a torch COO, CSR or CSC matrix. "
                "Convert it, for instance with .to_sparse_csr()."
            )
    return f"{label}.edge_index", np.empty((2, 0), np.int64)


def index_edges(name: str, edges: Any, size: tuple[int, int], source: Any) -> CscIndex:
    """Checks and indexes `edges`. All who read them from the same `source` share the result."""
    ids: Array = values.integers(name, edges, "node ids")
    require_memory(
        ids.size // 2 * BYTES_PER_INDEXED_EDGE,
        f"Indexing the {ids.size // 2} edges of {name}",
        "`salient convert` indexes them on disk.",
    )

    def build() -> CscIndex:
        return CscIndex.from_edges(values.link_ids(name, ids, *size), *size)

    return _indexes.get(source, ids, (name.rpartition(".")[2], size), build)


def _is_sparse(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.layout in _SPARSE_LAYOUTS and value.dim() - value.dense_dim() == 2
    return isinstance(value, SparseTensor)
