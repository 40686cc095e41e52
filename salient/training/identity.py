"""This module matches the nodes and seeds of two stores, by the ids that users gave them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array, mixed_bits
from salient.graph.graph import Graph
from salient.graph.topology import NodeType
from salient.store.naming import NodeIds
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.task import Task

# A run records at most this many training seeds, namely those with the lowest fingerprints.
_MOST_FINGERPRINTS = 1 << 18


def node_fingerprints(graph: Graph, node_type: NodeType, nodes: Array | None = None) -> Array:
    """Returns an int64 for each node that depends only on its id."""
    nodes = np.arange(graph._topology.num_nodes[node_type]) if nodes is None else nodes
    return NodeIds(graph, node_type).fingerprints(nodes)


def seed_fingerprints(task: Task, seeds: Seeds) -> Array:
    """Returns an int64 for each seed, from its nodes and its time or edge id.

    For an unlabelled link without a time between nodes of one type, the order of the ends is
    ignored.
    """
    columns = [
        node_fingerprints(task.graph, *end)
        for end in zip(task.seed_types, seeds.nodes, strict=True)
    ]
    if seeds.stored_times is not None:
        columns.append(seeds.stored_times.numpy())
    elif task.targets is not None and seeds.edge_ids is not None:
        columns += list(seeds.edge_ids.reshape(len(seeds), -1).numpy().T)
    elif task.targets is None and len(set(task.seed_types)) == 1:
        columns = list(np.sort(columns, 0))
    return mixed_bits(*columns)


def seen_in_training(task: Task, earlier: Iterable[Tensor] = ()) -> Tensor:
    """Returns the fingerprints of the training seeds, for a checkpoint.

    `earlier` has those of the other runs that trained the same weights.
    """
    fingerprints = seed_fingerprints(task, task.seeds("train"))
    if len(fingerprints) > _MOST_FINGERPRINTS:
        fingerprints = np.partition(fingerprints, _MOST_FINGERPRINTS)[:_MOST_FINGERPRINTS]
    return torch.from_numpy(np.unique(np.concatenate([fingerprints, *earlier])))


def held_out_digest(task: Task) -> int:
    """Returns a number that changes with the seeds for validation and test."""
    splits = filter(task.has, ("valid", "test"))
    return sum(int(seed_fingerprints(task, task.seeds(split)).sum()) >> 2 for split in splits)


def count_seen(recorded: dict[str, Any], task: Task, split: str, digest: str) -> int:
    """Returns a lower bound on how many seeds of `split` trained a checkpoint's weights.

    Some checkpoints record only a digest of their held-out seeds. If that differs from `digest`,
    any seed may have been trained on, so all are counted.
    """
    seeds = task.seeds(split)
    if "seen" not in recorded:
        return 0 if recorded.get("split") in (None, digest) else len(seeds)
    if recorded["held_out"] == held_out_digest(task):
        return 0
    return int(np.isin(seed_fingerprints(task, seeds), recorded["seen"].numpy()).sum())


def matched_rows(table: Tensor, then: Tensor, now: Array) -> Tensor:
    """Returns the table's rows for the nodes with the fingerprints `now`.

    `then` has the fingerprints of the table's own nodes. A node that it lacks gets zeros.
    """
    if np.array_equal(known := then.numpy(), now):
        return table
    order = known.argsort()
    rows = order[np.minimum(known.searchsorted(now, sorter=order), len(known) - 1)]
    return table[torch.from_numpy(rows)] * torch.from_numpy(known[rows] == now).unsqueeze(1)
