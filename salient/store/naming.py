"""Between the nodes of one type and the ids by which users know them."""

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
    """7 and "7" are the same id. Where a store has no ids, they are the nodes' numbers."""

    def __init__(self, graph: Graph, node_type: NodeType, columns: Iterable[str] = ()) -> None:
        ids = graph.original_ids
        self._ids: OriginalIds | None = ids.get(node_type) if isinstance(ids, dict) else ids
        self._count = graph._topology.num_nodes[node_type]
        self.are_text = self._ids is not None and self._ids.dtype == object
        self._noun = node_type or "node"
        roles = graph._columns("nodes", node_type).get("roles", {})
        self.columns = [*columns, *roles.get("id", ()), self._noun, f"{self._noun} id"]
        """What a column of these ids may be called."""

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
        """Negative where an id does not name one node."""
        if self._ids is not None:
            return self._ids._nodes_of(texts)
        nodes, is_number = as_integers(texts)
        return np.where(is_number & (nodes >= 0) & (nodes < self._count), nodes, -1)

    def nodes_of(self, ids: Any) -> Array:
        ids = listed("ids", ids)
        for each in ids:
            if isinstance(each, bool) or not isinstance(each, int | str):
                raise TypeError(f"An id must be an integer or a string, but one is {brief(each)}.")
        nodes = self.find(list(map(str, ids)))
        if len(unknown := np.flatnonzero(nodes < 0)) > 0:
            others = f" In all, {len(unknown):,} ids fail." if len(unknown) > 1 else ""
            owners = self.owners(nodes[unknown[0]])
            raise ValueError(f"The id {ids[unknown[0]]!r} belongs to {owners}.{others}")
        return nodes

    def owners(self, found: int) -> str:
        return f"{'no' if found == -1 else 'more than one'} {self._noun}"


def listed(name: str, values: Any) -> list[Any]:
    """With Python's own numbers and strings."""
    is_scalar = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, Mapping | set) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must be a list, but is {brief(values)}.")
    return [
        each.tolist() if isinstance(each, Tensor | np.ndarray | np.generic) else each
        for each in (np.asarray(values) if hasattr(values, "to_numpy") else values)
    ]
