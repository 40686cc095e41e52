"""This module checks the arguments that decide how a graph is sampled."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from salient._checks import brief, choice, flag, integer, warn
from salient._limits import MOST_HOPS
from salient.graph.topology import EdgeType, Topology
from salient.graph.values import to_numpy

_FLAGS = ("replace", "disjoint", "strict_time", "exclude_seed_edges", "filter_negatives")


@dataclass(frozen=True)
class SamplingOptions:
    """This takes the sampling arguments as users give them, and holds them checked, in one form."""

    num_neighbors: Any
    subgraph_type: Any = SubgraphType.directional
    replace: bool = False
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    time_attr: str | tuple[str, ...] | None = None
    weight_attr: str | None = None
    sampling: str = "neighbor"
    strict_time: bool = False
    time_window: int | None = None
    exclude_seed_edges: bool = False
    filter_negatives: bool = False
    sample_direction: str = "forward"

    def __post_init__(self) -> None:
        checked = {name: flag(name, getattr(self, name)) for name in _FLAGS}
        vars(self).update(checked, subgraph_type=_subgraph_type(self.subgraph_type))
        if self.time_window is not None:
            vars(self)["time_window"] = integer("time_window", self.time_window, least=0)
        choice("temporal_strategy", self.temporal_strategy, ("uniform", "last"))
        choice("sampling", self.sampling, ("neighbor", "labor"))
        choice("sample_direction", self.sample_direction, ("forward", "backward"))
        self._check_conflicts()
        if self.sampling == "labor":
            self._check_labor()

    @property
    def is_temporal(self) -> bool:
        return self.time_attr is not None

    @property
    def time_names(self) -> tuple[str, ...]:
        """Returns the names in `time_attr` as a tuple.

        With several, an edge is as late as the latest of its own times and its source's.
        """
        given = self.time_attr
        if given is None:
            return ()
        return given if isinstance(given, tuple) and given else (given,)  # type: ignore[return-value]

    @property
    def is_disjoint(self) -> bool:
        """Tells whether each seed gets its own nodes, as it must if edges depend on its time."""
        return self.disjoint or self.is_temporal

    def _check_conflicts(self) -> None:
        needs_time = {
            "temporal_strategy='last'": self.temporal_strategy == "last",
            "strict_time": self.strict_time,
            "time_window": self.time_window is not None,
        }
        for option, is_set in needs_time.items():
            if is_set and not self.is_temporal:
                raise ValueError(f"{option} needs time_attr, which is not set.")
        if self.subgraph_type == SubgraphType.induced and self.is_disjoint:
            other = "time_attr" if self.is_temporal else "disjoint=True"
            raise ValueError(f"subgraph_type='induced' cannot be combined with {other}.")
        if self.temporal_strategy == "last" and self.weight_attr is not None:
            raise ValueError(
                "temporal_strategy='last' chooses by time alone and would ignore weight_attr. "
                "Use 'uniform', with time_window to keep to recent edges."
            )

    def _check_labor(self) -> None:
        if self.replace or self.temporal_strategy == "last":
            other = "replace=True" if self.replace else "temporal_strategy='last'"
            raise ValueError(
                f"sampling='labor' draws at random without replacement, so it cannot be combined "
                f"with {other}."
            )
        if self.is_disjoint:
            other = "time_attr" if self.is_temporal else "disjoint=True"
            warn(f"sampling='labor' saves little with {other}, since seeds then share no nodes.")


def read_fanouts(num_neighbors: Any, topology: Topology) -> dict[EdgeType, list[int]]:
    """Returns every edge type's fanout for each hop."""
    given, default = num_neighbors, None
    if isinstance(num_neighbors, NumNeighbors):
        given, default = num_neighbors.values, num_neighbors.default
    if not isinstance(given, Mapping):
        return dict.fromkeys(topology.indexes, read_hops("num_neighbors", given))
    if not topology.is_hetero:
        raise TypeError("num_neighbors must be a list for a homogeneous graph, but is a dict.")

    named = {
        topology.edge_type("num_neighbors", key): read_hops(f"num_neighbors[{key!r}]", value)
        for key, value in given.items()
    }
    if len(named) != len(given):
        raise ValueError(f"num_neighbors names an edge type twice among {list(given)}.")
    missing = [edge_type for edge_type in topology.indexes if edge_type not in named]
    if missing and default is None:
        raise ValueError(f"num_neighbors must cover every edge type, but lacks {missing}.")
    fanouts = {
        edge_type: named[edge_type]
        if edge_type in named
        else read_hops("The default fanout", default)
        for edge_type in topology.indexes
    }
    if len({len(hops) for hops in fanouts.values()}) > 1:
        raise ValueError(
            "In num_neighbors, the number of hops must be the same across all edge types, but it "
            f"is {fanouts}."
        )
    return fanouts


def read_hops(name: str, value: Any) -> list[int]:
    is_vector = isinstance(value, Tensor | np.ndarray) and value.ndim == 1
    hops = to_numpy(name, value)[: MOST_HOPS + 1].tolist() if is_vector else value
    if not isinstance(hops, list | tuple | range):
        raise TypeError(
            f"{name} must be a list with an integer for each hop, such as [15, 10] or [-1], but "
            f"is {brief(value)}."
        )
    if hops[MOST_HOPS:]:
        raise ValueError(f"{name} may have at most {MOST_HOPS} hops, but is {brief(value)}.")
    return [integer(f"{name}[{hop}]", fanout) for hop, fanout in enumerate(hops)]


def _subgraph_type(value: Any) -> Any:
    name = value.value if isinstance(value, SubgraphType) else value
    return SubgraphType(choice("subgraph_type", name, [kind.value for kind in SubgraphType]))


# The fields after `weight_attr` are those that PyG's loaders lack.
BEYOND_PYG = [field.name for field in fields(SamplingOptions)][7:]
UNIFORM = SamplingOptions(num_neighbors=[])
"""Under these options every neighbour is as likely as any other. The caller sets the fanout."""
