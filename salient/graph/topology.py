"""This module describes a graph's node types, edge types and indexes.

A homogeneous graph has one node type and one edge type, and both are None.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch

from salient._arrays import Array
from salient._checks import brief, integer
from salient._limits import BYTES_PER_INDEXED_NODE, require_memory
from salient.graph.index import CscIndex

NodeType: TypeAlias = str | None
EdgeType: TypeAlias = tuple[str, str, str] | None

REVERSE_PREFIX = "rev_"
_PROBES = 1000


def ends(edge_type: EdgeType) -> tuple[NodeType, NodeType]:
    """Returns the source type and the target type of an edge type."""
    return (None, None) if edge_type is None else (edge_type[0], edge_type[2])


def store_label(key: NodeType | EdgeType) -> str:
    """Returns a store's name as the user would write it, such as `data['paper']`."""
    return "data" if key is None else f"data[{key!r}]"


def checked_node_count(node_type: NodeType, count: Any) -> int:
    """Returns `count` as an int, and raises if that many nodes cannot be indexed in memory."""
    label = store_label(node_type)
    checked = integer(f"{label}.num_nodes", count, least=0)
    require_memory(
        checked * BYTES_PER_INDEXED_NODE,
        f"{label} has {checked} nodes, too many to index: that",
        "If its ids have gaps, number the nodes from 0.",
    )
    return checked


@dataclass(frozen=True, eq=False)
class Topology:
    """A topology holds the number of nodes of each type and the index of each edge type."""

    num_nodes: dict[NodeType, int]
    indexes: dict[EdgeType, CscIndex]
    id_dtype: torch.dtype = torch.int64
    """The node ids in batches have this dtype."""

    @property
    def is_hetero(self) -> bool:
        return None not in self.num_nodes

    def size(self, edge_type: EdgeType) -> tuple[int, int]:
        source, target = ends(edge_type)
        return self.num_nodes[source], self.num_nodes[target]

    def in_degrees(self, node_type: NodeType, nodes: Array) -> Array:
        """Returns how many edges of all types end at each of the nodes."""
        indexes = (index for key, index in self.indexes.items() if ends(key)[1] == node_type)
        return sum((index.degrees()[nodes] for index in indexes), np.zeros(len(nodes), np.int64))

    def node_type(self, name: str, value: Any) -> str:
        """Checks a node type that the user named in the argument `name`."""
        if not isinstance(value, str) or value not in self.num_nodes:
            raise ValueError(
                f"{name} names the node type {brief(value)}, but the graph has "
                f"{list(self.num_nodes)}."
            )
        return value

    def edge_type(self, name: str, value: Any, *, may_be_absent: bool = False) -> EdgeType:
        """Resolves an edge type that the user named in full, by its ends or by its relation."""
        words = value.split("__") if isinstance(value, str) else value
        if isinstance(words, list | tuple) and all(isinstance(word, str) for word in words):
            query = tuple(words)
            known = [key for key in self.indexes if key is not None]
            matches = [key for key in known if query in (key, ends(key), key[1:2])]
            full = (query[0], "to", query[1]) if len(query) == 2 else query
            if len(matches) == 1:
                return matches[0]
            if full in matches or (may_be_absent and not matches and len(full) == 3):
                return self.node_type(name, full[0]), full[1], self.node_type(name, full[2])
            if matches:
                raise ValueError(f"{name} names {value!r}, which could be any of {matches}.")
        raise ValueError(
            f"{name} names the edge type {brief(value)}, but the graph has {list(self.indexes)}."
        )

    def opposites(self, edge_type: EdgeType) -> list[EdgeType]:
        """Returns the edge types that run from this one's target type to its source type."""
        return [other for other in self.indexes if ends(other) == ends(edge_type)[::-1]]

    def named_reverse(self, edge_type: EdgeType) -> EdgeType:
        """Returns the type's reverse under PyG's naming of `rel` and `rev_rel`, or None."""
        if edge_type is None:
            return None
        source, relation, target = edge_type
        for name in (REVERSE_PREFIX + relation, relation.removeprefix(REVERSE_PREFIX)):
            if name != relation and (target, name, source) in self.indexes:
                return target, name, source
        return None

    def reverse_types(self, edge_type: EdgeType) -> list[EdgeType]:
        """Returns every edge type that may hold the reverses of this type's edges.

        Missing one would leak a link's label, so a doubtful type is included.
        """
        source, target = ends(edge_type)
        named = self.named_reverse(edge_type)
        if source == target:
            others = [other for other in self.opposites(edge_type) if other != edge_type]
            mirrors = [
                other for other in others if other == named or self._mirrors(other, edge_type)
            ]
            return [edge_type, *mirrors] if edge_type in self.indexes else mirrors
        if named is not None:
            return [named]
        return [other for other in self.opposites(edge_type) if self.named_reverse(other) is None]

    def _mirrors(self, first: EdgeType, second: EdgeType) -> bool:
        """Tells whether most of one type's edges appear reversed in the other.

        It also returns True if `second` has no edges to judge by.
        """
        one, other = self.indexes[first], self.indexes.get(second)
        if other is None or other.num_edges == 0:
            return True
        return max(share_reversed(one, other), share_reversed(other, one)) > 0.5


def share_reversed(index: CscIndex, within: CscIndex) -> float:
    """Estimates the fraction of the edges of `index` whose reverse is an edge of `within`."""
    positions = np.arange(0, index.num_edges, index.num_edges // _PROBES + 1)
    targets = np.searchsorted(index.offsets, positions, "right") - 1
    return float(
        within.has_links(targets, index.sources_at(positions)).sum() / max(len(positions), 1)
    )


def title_of(kind: NodeType | EdgeType) -> str:
    """Returns what messages call a type."""
    if kind is None:
        return "the graph"
    return kind if isinstance(kind, str) else " ".join(kind)
