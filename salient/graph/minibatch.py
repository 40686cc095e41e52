"""This module defines the objects that carry a batch from the epoch's plan to the model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from salient._arrays import Array, Output
from salient.graph.attributes import Key, StoreKey
from salient.graph.topology import EdgeType, NodeType

Subgraph: TypeAlias = dict[Key, Any]
"""A subgraph holds what sampling gives each type, under PyG's names.

Node types get `n_id`, `batch` and `num_sampled_nodes`, and edge types get `edge_index`, `e_id` and
`num_sampled_edges`. A value of None removes the attribute of that name.
"""
Neighborhood: TypeAlias = tuple[Tensor, Tensor]
"""A neighborhood holds the global ids of all sampled sources, and each target's offsets in them."""
Costs: TypeAlias = defaultdict[str, Any]
"""Costs are a batch's counters, under the names in `LoaderStats`.

A count that only the device knows is a tensor until the batch has arrived.
"""


def no_costs() -> Costs:
    return defaultdict(int)


class Gap(NamedTuple):
    """A gap names rows that another part holds, and the positions in `out` that they must fill."""

    node_type: NodeType
    ids: Array
    positions: Array
    out: Output


@dataclass(slots=True, eq=False)
class MiniBatch:
    """A mini-batch gathers the results of each stage of loading.

    The epoch's plan gives the first three fields, and they alone decide the others.
    """

    positions: Array
    """These are the positions of the batch's seeds among all of the loader's seeds."""
    random_key: int
    is_padding: bool | None = None
    """This marks a batch that only evens out the shards.

    It is None unless the loader is sharded.
    """

    seeds: dict[NodeType, Array] = field(default_factory=dict)
    seed_times: Array | None = None
    """This and `tree_labels` have an entry per seed, type after type."""
    tree_labels: Array | None = None
    excluded: dict[EdgeType, tuple[Array, Array]] | None = None
    """Sampling must skip the edges between these (sources, targets)."""
    metadata: Any = None
    """This describes the seeds, in the form of PyG's `SamplerOutput.metadata`."""
    cuts_last_hop: bool = False
    """If this is set, the last hop is left out of `subgraph` and appears only in `neighborhood`."""

    request: Any = None
    """This holds the seeds and the random state, packed for the device's sampler."""
    subgraph: Subgraph = field(default_factory=dict)
    neighborhood: Neighborhood | None = None
    self_loops: dict[StoreKey, Sequence[int]] = field(default_factory=dict)
    """For a batch that goes to a device, this counts each hop's edges whose two ends are equal."""
    on_host: Subgraph = field(default_factory=dict)
    """This is the subgraph as the host last had it."""
    rows: dict[Key, Any] = field(default_factory=dict)
    is_outdated: Callable[[], bool] | None = None
    """This tells whether rows that were sliced for this batch have been written to since."""
    gaps: list[Gap] = field(default_factory=list)
    when_filled: list[Callable[[], None]] = field(default_factory=list)
    remote_request: Any = None
    event: Any = None
    """The batch's tensors on the device may be read once this event has passed."""
    costs: Costs = field(default_factory=no_costs)

    def as_planned(self) -> "MiniBatch":
        """Returns the same batch with none of its work done."""
        return MiniBatch(self.positions, self.random_key, self.is_padding)

    def sizes(self) -> dict[Key, int]:
        """Returns the number of nodes or edges of each type, by the key of its `n_id` or `e_id`."""
        sizes = {}
        for (store, name), value in self.subgraph.items():
            if name == "n_id":
                sizes[store, name] = value.shape[0]
            elif name == "edge_index":
                sizes[store, "e_id"] = value.shape[1]
        return sizes


class PaddedBatch(NamedTuple):
    """A padded batch is a homogeneous batch whose shapes and addresses never change.

    Each tensor has the size of the largest possible batch, and its real entries come first.
    """

    x: Tensor
    x_neighbors: Tensor | None
    y: Tensor | None
    """This holds the labels of the seeds only."""
    edge_index: Tensor
    bounds: Tensor
    """These offsets say where each node's edges start and end."""
    counts: Tensor
    """This `[2, hops + 1]` tensor counts the real nodes and edges, at first and after each hop."""
    capacities: list[tuple[int, int]]
    """These are the largest values that `counts` can take."""
