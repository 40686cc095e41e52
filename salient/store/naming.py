"""This module translates between the nodes of one type and the ids by which users know them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.store.original_ids import OriginalIds, as_integers


class NodeIds:
    """This translates between one type's nodes and their original ids.

    The ids 7 and "7" are the same. If a store has no original ids, a node's id is its number.
    """

    def __init__(self, graph: Graph, node_type: NodeType, columns: Iterable[str] = ()) -> None:
        ids = graph.original_ids
        self._ids: OriginalIds | None = ids.get(node_type) if isinstance(ids, dict) else ids
        self._count = graph._topology.num_nodes[node_type]
        self.are_text = self._ids is not None and self._ids.dtype == object
        self._noun = node_type or "node"
        roles = graph._columns("nodes", node_type).get("roles", {})
        self.columns = [*columns, *roles.get("id", ()), self._noun, f"{self._noun} id"]
        """A table's column of these ids may have any of these names."""

    def ids_of(self, nodes: Array) -> Array:
        return nodes if self._ids is None else np.asarray(self._ids[nodes])

    def fingerprints(self, nodes: Array) -> Array:
        """Returns an int64 for each node, which is its id if that is an integer."""
        if not self.are_text:
            return self.ids_of(nodes).astype(np.int64)
        distinct, places = np.unique(nodes, return_inverse=True)
        texts = self.ids_of(distinct).tolist()
        numbers, is_number = as_integers(texts)
        hashes = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)
        return np.asarray(np.where(is_number, numbers, hashes.view(np.int64))[places])

    def find(self, texts: Sequence[str]) -> Array:
        """Returns each id's node, or -1 if no node has that id, or -2 if several do."""
        if self._ids is not None:
            return self._ids._nodes_of(texts)
        nodes, is_number = as_integers(texts)
        return np.where(is_number & (nodes >= 0) & (nodes < self._count), nodes, -1)

    def nodes_of(self, ids: Any) -> Array:
        """Returns the nodes that have these ids, and raises unless each id names exactly one."""
        ids = listed("ids", ids)
        for given in ids:
            if isinstance(given, bool) or not isinstance(given, int | str):
                raise TypeError(f"An id must be an integer or a string, but one is {brief(given)}.")
        nodes = self.find(list(map(str, ids)))
        if len(unknown := np.flatnonzero(nodes < 0)) > 0:
            others = f" In all, {len(unknown):,} ids fail." if len(unknown) > 1 else ""
            owners = self.owners(nodes[unknown[0]])
            raise ValueError(f"The id {ids[unknown[0]]!r} belongs to {owners}.{others}")
        return nodes

    def owners(self, found: int) -> str:
        """Words a negative result of `find` for a message, as in "no node"."""
        return f"{'no' if found == -1 else 'more than one'} {self._noun}"


def listed(name: str, values: Any) -> list[Any]:
    """Returns `values` as a list in which tensors and NumPy values have become Python's own."""
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, Mapping | set) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, but is {brief(values)}.")
    if hasattr(values, "to_numpy"):
        values = np.asarray(values)
    return [
        value.tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value
        for value in values
    ]
