"""Telling which nodes and seeds of two stores are the same, by the ids that users gave them."""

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

# Of more training seeds, a checkpoint keeps this many: those with the lowest fingerprints.
_MOST_FINGERPRINTS = 1 << 18


def node_fingerprints(graph: Graph, node_type: NodeType, nodes: Array | None = None) -> Array:
    """Returns an int64 for each node that depends only on its id."""
    nodes = np.arange(graph._topology.num_nodes[node_type]) if nodes is None else nodes
    return NodeIds(graph, node_type).fingerprints(nodes)


def seed_fingerprints(task: Task, seeds: Seeds) -> Array:
    """A seed is its nodes, with its time or its own id. Two nodes of one type have no order."""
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
    """Returns what a checkpoint records. `earlier` has the records of the weights' other runs."""
    own = seed_fingerprints(task, task.seeds("train"))
    if len(own) > _MOST_FINGERPRINTS:
        own = np.partition(own, _MOST_FINGERPRINTS)[:_MOST_FINGERPRINTS]
    return torch.from_numpy(np.unique(np.concatenate([own, *earlier])))


def held_out_digest(task: Task) -> int:
    """Returns a number that changes with the seeds for validation and test."""
    splits = filter(task.has, ("valid", "test"))
    return sum(int(seed_fingerprints(task, task.seeds(split)).sum()) >> 2 for split in splits)


def count_seen(meaning: dict[str, Any], task: Task, split: str, digest: str) -> int:
    """Counts the seeds of that split which trained the weights of a checkpoint, at least.

    Some checkpoints know only the `digest` of their held-out seeds. If this graph has another, any
    of its seeds may have.
    """
    seeds = task.seeds(split)
    if "seen" not in meaning:
        return 0 if meaning.get("split") in (None, digest) else len(seeds)
    if meaning["held_out"] == held_out_digest(task):
        return 0
    return int(np.isin(seed_fingerprints(task, seeds), meaning["seen"].numpy()).sum())


def matched_rows(table: Tensor, then: Tensor, now: Array) -> Tensor:
    """Returns the table's rows for the nodes that have the fingerprints `now`, or else zeros."""
    if np.array_equal(known := then.numpy(), now):
        return table
    order = known.argsort()
    rows = order[np.minimum(known.searchsorted(now, sorter=order), len(known) - 1)]
    return table[torch.from_numpy(rows)] * torch.from_numpy(known[rows] == now).unsqueeze(1)
