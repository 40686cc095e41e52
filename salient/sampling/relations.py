"""This module joins a topology to the times and weights that sampling follows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from salient._arrays import Array
from salient.graph import values
from salient.graph.attributes import Attribute
from salient.graph.index import CscIndex, EdgeWeights, Timeline
from salient.graph.sharing import SharedResults
from salient.graph.source import Source
from salient.graph.topology import EdgeType, NodeType, Topology, ends, store_label
from salient.sampling.options import SamplingOptions

_timelines: SharedResults[Timeline] = SharedResults()
_weights: SharedResults[EdgeWeights] = SharedResults()


@dataclass(frozen=True)
class Relation:
    """A relation holds one edge type's index, with the times and weights of its edges."""

    index: CscIndex
    timeline: Timeline | None = None
    """If there is a timeline, `index` is the timeline's index."""
    weights: EdgeWeights | None = None


@dataclass(frozen=True)
class Relations:
    """This is a snapshot: later changes to the user's edges, times and weights do not reach it."""

    topology: Topology
    by_type: dict[EdgeType, Relation]
    node_times: dict[NodeType, Array]
    is_backward: bool = False
    """If this is set, each relation's index is the transpose of the topology's."""

    @classmethod
    def read(cls, source: Source, options: SamplingOptions, is_sorted: bool) -> "Relations":
        topology, is_backward = source.topology(), options.sample_direction == "backward"
        weight_attr = options.weight_attr
        by_type = {
            key: Relation(index.transposed() if is_backward else index)
            for key, index in topology.indexes.items()
        }
        relations = cls(topology, by_type, {}, is_backward)
        if names := options.time_names:
            named = [
                attribute
                for name in names
                for attribute in source.named("time_attr", name, topology)
            ]
            relations._add_times(named, may_mix=isinstance(options.time_attr, tuple))
        if is_sorted and not source.is_remote:
            relations._check_sorted()
        if weight_attr is not None:
            if source.is_remote:
                raise ValueError("weight_attr cannot be used with a (FeatureStore, GraphStore).")
            named = source.named("weight_attr", weight_attr, topology)
            # Node types may have an attribute of that name for another purpose.
            on_edges = [attribute for attribute in named if attribute.level == "edge"]
            for attribute in on_edges or named:
                relations._add_weights(attribute)
        return relations

    def ends(self, edge_type: EdgeType) -> tuple[NodeType, NodeType]:
        """Returns the type of the nodes that sampling finds, and that of those which it expands."""
        source, target = ends(edge_type)
        return (target, source) if self.is_backward else (source, target)

    def _add_times(self, attributes: list[Attribute], *, may_mix: bool) -> None:
        levels = {attribute.level: attribute.label for attribute in attributes}
        if len(levels) > 1 and not may_mix:
            raise ValueError(
                f"time_attr must name node times or edge times, but names both {levels['node']} "
                f"and {levels['edge']}."
            )
        timed_edge_types = {
            attribute.store for attribute in attributes if attribute.level == "edge"
        }
        for attribute in sorted(attributes, key=lambda attribute: attribute.level == "edge"):
            key: Any = attribute.store
            name = f"time_attr ({attribute.label})"
            if attribute.level == "edge":
                index = self.topology.indexes[key]
                times = values.times(name, attribute.value, index.num_edges, "edge")
                if (source_times := self.node_times.get(self.ends(key)[0])) is not None:
                    times = np.maximum(times, source_times[index.to_edges()[int(self.is_backward)]])
                self._order(key, attribute, times)
                continue
            times = values.times(name, attribute.value, self.topology.num_nodes[key], "node")
            self.node_times[key] = times.copy()
            for edge_type in self.by_type:
                if self.ends(edge_type)[0] == key and edge_type not in timed_edge_types:
                    self._order(edge_type, attribute, times)

    def _order(self, edge_type: EdgeType, attribute: Attribute, times: Array) -> None:
        index = self.by_type[edge_type].index
        by_source = attribute.level == "node"
        timeline = _timelines.get(
            attribute.value,
            times,
            (index, by_source),
            lambda: index.order_by_time(times, by_source=by_source),
        )
        self.by_type[edge_type] = Relation(timeline.index, timeline)

    def _add_weights(self, attribute: Attribute) -> None:
        key: Any = attribute.store
        name = f"weight_attr ({attribute.label})"
        relation = self.by_type.get(key)
        if relation is None:
            raise ValueError(f"{name} must have one entry per edge, but belongs to a node type.")
        index = relation.index
        given = values.weights(name, attribute.value, index.num_edges, "edge")
        weights = _weights.get(attribute.value, given, index, lambda: index.weigh(given))
        self.by_type[key] = replace(relation, weights=weights)

    def _check_sorted(self) -> None:
        for edge_type, relation in self.by_type.items():
            edge_ids = relation.index.edge_ids
            if edge_ids is None:
                continue
            position = int(np.argmax(edge_ids != np.arange(len(edge_ids))))
            order = "source" if self.is_backward else "target"
            order += "" if relation.timeline is None else " and then time"
            raise ValueError(
                f"is_sorted=True promises edges in order of {order}, but in "
                f"{store_label(edge_type)} edge {edge_ids[position]} belongs before edge "
                f"{position}. Leave is_sorted out: the order is found without it."
            )
