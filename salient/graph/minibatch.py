"""What carries a batch from its plan to the model."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from torch import Tensor

from salient._arrays import Array, Output
from salient.graph.attributes import Key, StoreKey
from salient.graph.topology import EdgeType, NodeType

Subgraph: TypeAlias = dict[Key, Any]
"""What sampling gives each type, under PyG's names: `n_id`, `batch` and `num_sampled_nodes`, or
`edge_index`, `e_id` and `num_sampled_edges`. None removes an attribute of that name."""
Neighborhood: TypeAlias = tuple[Tensor, Tensor]
"""The graph's ids of all sampled sources, and the bounds of each node's among them."""
Costs: TypeAlias = defaultdict[str, Any]
"""By the names in `LoaderStats`. What only the device knows is a tensor until the batch is in."""


def no_costs() -> Costs:
    return defaultdict(int)


class Gap(NamedTuple):
    """Rows that another part holds, and where they belong."""

    node_type: NodeType
    ids: Array
    positions: Array
    out: Output


@dataclass(slots=True, eq=False)
class MiniBatch:
    """The plan gives the first three fields, and they alone decide the others."""

    positions: Array
    """Among the loader's seeds."""
    random_key: int
    is_padding: bool | None = None
    """None unless the loader is sharded."""

    seeds: dict[NodeType, Array] = field(default_factory=dict)
    seed_times: Array | None = None
    """This and `tree_labels` have an entry per seed, type after type."""
    tree_labels: Array | None = None
    excluded: dict[EdgeType, tuple[Array, Array]] | None = None
    """The (sources, targets) along which nothing may be sampled."""
    metadata: Any = None
    """About the seeds, in PyG's layout."""
    cuts_last_hop: bool = False
    """Then that hop is only in `neighborhood`."""

    request: Any = None
    """The seeds and randomness, packed for the device's sampler."""
    subgraph: Subgraph = field(default_factory=dict)
    neighborhood: Neighborhood | None = None
    self_loops: dict[StoreKey, Sequence[int]] = field(default_factory=dict)
    """For a batch that goes to a device, how many of each hop's edges have equal ends."""
    on_host: Subgraph = field(default_factory=dict)
    """The subgraph as the host last had it."""
    rows: dict[Key, Any] = field(default_factory=dict)
    is_outdated: Callable[[], bool] | None = None
    """It tells whether rows that were sliced for this batch have been written to since."""
    gaps: list[Gap] = field(default_factory=list)
    when_filled: list[Callable[[], None]] = field(default_factory=list)
    remote_request: Any = None
    event: Any = None
    """After which the device's tensors may be read."""
    costs: Costs = field(default_factory=no_costs)

    def as_planned(self) -> "MiniBatch":
        """The same batch with none of its work done."""
        return MiniBatch(self.positions, self.random_key, self.is_padding)

    def sizes(self) -> dict[Key, int]:
        """How many nodes and edges each type has, by the key of their ids."""
        sizes = {}
        for (store, name), value in self.subgraph.items():
            if name == "n_id":
                sizes[store, name] = value.shape[0]
            elif name == "edge_index":
                sizes[store, "e_id"] = value.shape[1]
        return sizes


class PaddedBatch(NamedTuple):
    """A homogeneous batch whose shapes and addresses never change. Each tensor has the size of the
    largest possible batch, and its real part comes first."""

    x: Tensor
    x_neighbors: Tensor | None
    y: Tensor | None
    """Of the seeds alone."""
    edge_index: Tensor
    bounds: Tensor
    """Of each node's edges."""
    counts: Tensor
    """`[2, hops + 1]`: the real nodes and edges, with the seeds and after each hop."""
    capacities: list[tuple[int, int]]
    """The most that those can be."""
