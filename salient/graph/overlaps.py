"""Refusing splits that share an example, since a score on it would be no test."""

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
    """A node at two different times is two examples."""
    for first, second in itertools.combinations([name for name in SPLITS if name in splits], 2):
        ids, times = zip(
            *((splits[a][0], splits[a][1].get("time")) for a in (first, second)), strict=True
        )
        if count := _count_shared(ids[0], times[0], ids[1], times[1]):
            raise ValueError(
                f"The {first} and {second} splits of {subject} share {count:,} nodes, so a score "
                "would come from data that the model has seen. Put each into one split."
            )


def refuse_shared_links(subject: str, splits: Splits, index: CscIndex, times: Any) -> None:
    """`times` are those of the edges. A pair may recur at another time, or as a labelled event."""
    for name, (links, known) in splits.items():
        when = _time_of(known)
        if when is None and {"edge_label", "edge_attr", "edge_id"} & known.keys():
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


def _time_of(known: Mapping[str, Any]) -> Any:
    return known.get("edge_time", known.get("edge_year"))


def _edges_into(index: CscIndex, targets: Array) -> tuple[Array, Array]:
    """Returns those edges and their ids."""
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
    own, theirs = (
        np.rec.fromarrays([a, np.asarray(b, np.int64).ravel()])
        for a, b in ((keys, times), (others, other_times))
    )
    return int(np.isin(own[is_shared], theirs[np.isin(others, keys)]).sum())
