"""This module gives one interface to the three kinds of object that users pass as `data`."""

from dataclasses import dataclass
from typing import Any

from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData

from salient._checks import brief
from salient.graph import reading, remote
from salient.graph.attributes import Attribute, classify, stores_of
from salient.graph.graph import Graph
from salient.graph.topology import Topology, store_label


@dataclass(frozen=True)
class Source:
    """A source wraps a PyG object, a `Graph` or a `(FeatureStore, GraphStore)` pair."""

    data: Any

    def __post_init__(self) -> None:
        if not (self.is_remote or isinstance(self.data, Data | HeteroData | Graph)):
            raise TypeError(
                "data must be a Data, a HeteroData, a salient.Graph or a (FeatureStore, "
                f"GraphStore) pair, but is {brief(self.data)}."
            )

    @property
    def is_remote(self) -> bool:
        return (
            isinstance(self.data, tuple | list)
            and len(self.data) == 2
            and isinstance(self.data[0], FeatureStore)
            and isinstance(self.data[1], GraphStore)
        )

    @property
    def attributes(self) -> Any:
        """Returns the PyG object that holds the attributes. A remote source has no such object."""
        return self.data._attributes if isinstance(self.data, Graph) else self.data

    def topology(self) -> Topology:
        if isinstance(self.data, Graph):
            return self.data._topology
        if self.is_remote:
            return remote.read_topology(*self.data)
        return reading.read_topology(self.data)

    def named(self, argument: str, name: Any, topology: Topology) -> list[Attribute]:
        """Returns every node or edge attribute called `name`, which the user gave as `argument`."""
        if not isinstance(name, str):
            raise TypeError(f"{argument} must be an attribute's name, but is {brief(name)}.")
        if self.is_remote:
            found = remote.read_times(self.data[0], name)
        else:
            found = [
                attribute
                for attribute in classify(self.attributes, topology)
                if attribute.name == name
            ]
            for key, store in stores_of(self.attributes).items():
                if name in store and all(attribute.store != key for attribute in found):
                    raise ValueError(
                        f"{argument} names {store_label(key)}.{name}, which must have one entry "
                        f"per node or per edge, but is {brief(store[name])}."
                    )
        if not found:
            raise ValueError(f"{argument} is {name!r}, but data has no attribute of that name.")
        return found
