"""This module decides whether the host should aggregate a batch's last hop."""

import numpy as np

from salient._arrays import Array, allocate_fresh
from salient.features.slicing import HostRows
from salient.graph.minibatch import MiniBatch
from salient.sampling.seeding import Seeding

_BYTES_PER_EDGE, _BYTES_PER_NODE = 24, 8


def is_aggregating_cheaper(
    seeding: Seeding, batch_size: int, x: HostRows, slot_of: Array | None
) -> bool:
    """Returns whether aggregating on the host sends no more bytes to the device than not doing so.

    On one trial batch, it compares the last hop's new rows and ids with one row of sums per node.

    `slot_of` gives each node's slot in the device's cache, whose rows need not be sent.
    """
    assert seeding.engine is not None
    count = len(seeding.seeds)
    positions = np.random.default_rng(0).choice(count, min(batch_size, count), replace=False)
    seeding.choose(batch := MiniBatch(positions, random_key=0))
    seeding.engine.prepare(batch, allocate_fresh)
    inner_nodes = sum(batch.subgraph[None, "num_sampled_nodes"][:-1])
    outer: Array = batch.subgraph[None, "n_id"].numpy()[inner_nodes:]
    misses = len(outer) if slot_of is None else np.count_nonzero(slot_of[outer] < 0)
    plain = misses * x.shape[1] * x.dtype.itemsize + len(outer) * _BYTES_PER_NODE
    plain += batch.subgraph[None, "num_sampled_edges"][-1] * _BYTES_PER_EDGE
    return bool(inner_nodes * x.shape[1] * np.float32().itemsize <= plain)
