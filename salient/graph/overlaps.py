"""This module refuses splits that have an example in common, which would leak into a score."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from salient._arrays import Array
from salient.graph.index import CscIndex

Splits: TypeAlias = Mapping[str, tuple[Array, Mapping[str, Any]]]
"""Each split has its seeds and their attributes."""

SPLITS = ("train", "valid", "test")


def refuse_shared_nodes(subject: str, splits: Splits) -> None:
    """Raises if a node is in two splits. A node at two different times counts as two examples."""
    for first, second in itertools.combinations([name for name in SPLITS if name in splits], 2):
        first_ids, first_attributes = splits[first]
        second_ids, second_attributes = splits[second]
        first_times, second_times = first_attributes.get("time"), second_attributes.get("time")
        if count := _count_shared(first_ids, first_times, second_ids, second_times):
            raise ValueError(
                f"The {first} and {second} splits of {subject} share {count:,} nodes, so a score "
                "would come from data that the model has seen. Put each into one split."
            )


def refuse_shared_links(subject: str, splits: Splits, index: CscIndex, times: Any) -> None:
    """Raises if a held-out link is also an edge, or is in both the valid and the test split.

    `times` are those of the edges. A pair may recur at another time, or as a labelled event.
    """
    for name, (links, attributes) in splits.items():
        when = _time_of(attributes)
        if when is None and {"edge_label", "edge_attr", "edge_id"} & attributes.keys():
            continue
        edges, places = _edges_into(index, np.unique(links[1]))
        others = {"the edges": (edges, None if times is None else np.asarray(times)[places])}
        if name == "test" and "valid" in splits:
            others["the valid split"] = splits["valid"][0], _time_of(splits["valid"][1])
        for where, (pairs, other_times) in others.items():
            is_comparable = (when is None) or other_times is not None
            if is_comparable and (
                count := _count_shared(_keys(links), when, _keys(pairs), other_times)
            ):
                raise ValueError(
                    f"In link_split, {count:,} {name} links of {subject} are also among {where}, "
                    "so a score would come from data that the model has seen. Remove them from one."
                )


def _time_of(attributes: Mapping[str, Any]) -> Any:
    return attributes.get("edge_time", attributes.get("edge_year"))


def _edges_into(index: CscIndex, targets: Array) -> tuple[Array, Array]:
    """Returns the edges that end at `targets`, and their ids."""
    starts, degrees = index.offsets[targets], index.offsets[targets + 1] - index.offsets[targets]
    places = np.arange(degrees.sum()) + (starts - np.cumsum(degrees) + degrees).repeat(degrees)
    edges = np.stack([index.sources[places], targets.repeat(degrees)])
    return edges, places if index.edge_ids is None else index.edge_ids[places]


def _keys(links: Array) -> Array:
    return np.asarray(links[0].astype(np.int64) << 32 ^ links[1])


def _count_shared(keys: Array, times: Any, others: Array, other_times: Any) -> int:
    is_shared = np.isin(keys, others)
    if times is None or other_times is None or not is_shared.any():
        return int(is_shared.sum())
    timed = np.rec.fromarrays([keys, np.asarray(times, np.int64).ravel()])
    timed_others = np.rec.fromarrays([others, np.asarray(other_times, np.int64).ravel()])
    return int(np.isin(timed[is_shared], timed_others[np.isin(others, keys)]).sum())
