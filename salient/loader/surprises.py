"""This module warns where a loader does as PyG does, but the user likely meant otherwise."""

import dataclasses
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._checks import warn
from salient.graph.attributes import classify, stores_of
from salient.graph.source import Source
from salient.graph.topology import Topology, store_label
from salient.sampling.links import LinkSeeds
from salient.sampling.mixing import MixedSeeds, each_type
from salient.sampling.seeding import Seeding

_TELLING_NAME = re.compile(r"x|y|pos|batch|n_id|.*(node|edge).*|(train|val|valid|test)_mask")


def warn_of_graph(source: Source, topology: Topology, seeding: Seeding) -> None:
    """Warns of seeds that get no neighbours, and of attributes that batches may get wrong."""
    if (engine := seeding.engine) is not None and engine.hops > 0:
        targets = {engine.relations.ends(edge_type)[1] for edge_type in topology.indexes}
        is_backward = engine.relations.is_backward
        verb, kind = ("starts", "outgoing") if is_backward else ("ends", "incoming")
        for node_type in [key for key in seeding.most_nodes(1) if key not in targets]:
            warn(
                f"No edge type {verb} at {node_type!r}, so its seeds get no neighbours: sampling "
                f"follows {kind} edges. PyG's ToUndirected transform adds the reverse types."
            )
    links = (seeds for seeds in each_type(seeding.seeds) if isinstance(seeds, LinkSeeds))
    replaced = {(seeds.type, "edge_label_index") for seeds in links}
    if source.is_remote:
        return
    if not topology.is_hetero and topology.num_nodes[None] == topology.indexes[None].num_edges:
        for attribute in classify(source.attributes, topology):
            if not _TELLING_NAME.fullmatch(attribute.name):
                warn(
                    f"{attribute.label} fits both the nodes and the edges, which are equally many. "
                    "As in PyG, it is taken to be the nodes'. Put 'edge' or 'node' in its name."
                )
    for key, store in stores_of(source.attributes).items():
        for name, value in store.items():
            is_index = name == "face" or (name.endswith("index") and name != "edge_index")
            if is_index and (key, name) not in replaced and _holds_ids(value):
                warn(
                    f"As in PyG, {store_label(key)}.{name} passes into each batch with the whole "
                    "graph's ids, which are not the batch's rows. Delete it, or compare it with "
                    "batch.n_id."
                )


def leave_zero_to_negatives(seeds: Any) -> Any:
    """Adds 1 to `edge_label` if its least value is 0, which PyG keeps for binary negatives.

    The labels of all edge types shift together.
    """
    labels = [
        typed_seeds.labels for typed_seeds in each_type(seeds) if typed_seeds.labels is not None
    ]
    try:
        least = min((label.min().item() for label in labels if label.numel() > 0), default=None)
    except RuntimeError as error:
        raise TypeError(f"edge_label cannot be {labels[0].dtype} beside negatives.") from error
    if least != 0:
        return seeds
    if all(((label == 0) | (label == 1)).all() for label in labels):
        warn(
            "As in PyG, edge_label's 0 and 1 become 1 and 2, since sampled negatives take 0. If "
            "its zeros are negatives already, leave out either them or neg_sampling."
        )
    if isinstance(seeds, MixedSeeds):
        return MixedSeeds(
            {key: _shifted(typed_seeds) for key, typed_seeds in seeds.by_type.items()}
        )
    return _shifted(seeds)


def _shifted(seeds: LinkSeeds) -> LinkSeeds:
    if (labels := seeds.labels) is None:
        return seeds
    shifted = labels + 1
    if not labels.is_floating_point() and bool((shifted < labels).any()):
        raise ValueError(
            "Sampled negatives take the label 0, so 1 is added to edge_label, but that overflows "
            f"{labels.dtype}. Use a wider dtype."
        )
    return dataclasses.replace(seeds, labels=shifted)


def _holds_ids(value: object) -> bool:
    dtypes = torch.int32, torch.int64, np.int32, np.int64
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0 and value.dtype in dtypes
