"""This module reads the held-out links of OGB's link datasets, which are pickled NumPy arrays."""

import pickle
from typing import Any

import numpy as np
import torch

from salient._arrays import Array
from salient.convert.builder import Builder
from salient.convert.streams import Location, naming_damage, size_of
from salient.store.manifest import ArrayFile, StoredSeeds

_NAMES = {"weight": "edge_weight", "year": "edge_year"}
_rebuild: Any = np.empty(0).__reduce__()[0]
# Nothing else is unpickled. NumPy 2 moved the function, and older files name its old place.
_ALLOWED: list[Any] = [
    *[(_rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")],
    *[np.ndarray, np.dtype, *(type(np.dtype(code)) for code in "bhilqBHILQefd")],
]


def write_link_split(folder: Location, num_nodes: int, builder: Builder) -> dict[str, StoredSeeds]:
    """Writes the validation and test links in `folder`, with their negatives, to the store."""
    joint = folder / "split_dict.pt"
    splits = _unpickle(joint, builder) if joint.exists() else {}
    held_out = {}
    for split in ("valid", "test"):
        location = joint if splits else folder / f"{split}.pt"
        try:
            arrays = _arrays_of(
                splits[split] if splits else _unpickle(location, builder), num_nodes
            )
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise ValueError(f"{location} does not hold links as ogb saves them: {error}") from None
        files = {
            name: _write(f"edges0.{split}.{name}", array, builder) for name, array in arrays.items()
        }
        held_out[split] = StoredSeeds(files.pop("links"), files)
    return held_out


def _unpickle(location: Location, builder: Builder) -> Any:
    """Loads a `.pt` file, and refuses one that holds anything but arrays and plain data."""
    if not location.is_file():
        raise FileNotFoundError(f"{location} is missing from the dataset.")
    builder.require_memory(3 * size_of(location), f"The links in {location}")
    with naming_damage(location), location.open("rb") as file:
        try:
            with torch.serialization.safe_globals(_ALLOWED):
                return torch.load(file, weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, KeyError, IndexError):
            raise ValueError(f"{location} is damaged, or holds more than arrays.") from None


def _arrays_of(saved: dict[str, Any], num_nodes: int) -> dict[str, Array]:
    """Checks the arrays of one split, and returns them under the names that a store uses."""
    given = {key: np.asarray(value) for key, value in saved.items()}
    if "edge" in given:
        nodes = {"links": given["edge"].T, "negative_links": given["edge_neg"].T}
    else:
        links = np.stack([given["source_node"], given["target_node"]])
        nodes = {"links": links, "negative_targets": given["target_node_neg"]}
    for name, array in nodes.items():
        has_shape = array.ndim == 2 and (len(array) == 2 or name == "negative_targets")
        if not has_shape or array.dtype.kind not in "iu":
            raise TypeError(f"its {name} are {array.dtype} {list(array.shape)}.")
        if not 0 <= array.min(initial=0) <= array.max(initial=0) < num_nodes:
            raise IndexError(f"its {name} are not all among the {num_nodes} nodes.")
    return nodes | {name: given[key] for key, name in _NAMES.items() if key in given}


def _write(name: str, array: Array, builder: Builder) -> ArrayFile:
    dtype = "float32" if name.endswith("weight") else "int64"
    return builder.writer.write(name, dtype, np.array_split(array, 64), array.shape[1:])
