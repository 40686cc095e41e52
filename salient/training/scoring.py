"""The model's outputs in the course of training, which a request to stop can interrupt."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.topology import NodeType
from salient.loader.node_loader import NeighborLoader
from salient.nn.calling import rows_of
from salient.training.stopping import StoppedError, StopVote
from salient.training.tasks.task import Task, rows_for, store_of


def encode(
    task: Task,
    options: dict[str, Any],
    predict: Callable[[Any], Any],
    ranks: Ranks,
    vote: StopVote,
    progress: Callable[[int, int], None],
    node_type: NodeType,
    nodes: Array,
    times: Array | None,
) -> Tensor:
    """An `Encode`, given all but the last three. Its loader is new each time, so its samples are
    the same, and scores differ only by the weights."""
    seeds = nodes if node_type is None else (node_type, nodes)
    loader = NeighborLoader(task.graph, input_nodes=seeds, input_time=times, **options)
    positions, rows = [], []
    with contextlib.closing(loader):
        for step, batch in enumerate(loader, 1):
            vote.cast()
            if not batch.is_padding:
                store = store_of(batch, node_type)
                out = rows_of(predict(batch), node_type)
                out = rows_for(out, store.batch_size, task.out_channels)
                # Copies, since a view would keep a row for every node of the batch.
                rows.append(out.to(torch.float32, copy=True))
                positions.append(store.input_id.clone())
            progress(step, len(loader))
            if vote.has_passed(is_last=step == len(loader)):
                raise StoppedError
    own = [torch.cat(column).cpu() for column in (positions, rows) if column]
    table = torch.empty(len(nodes), task.out_channels)
    for share in filter(None, ranks.share(own)):
        table[share[0]] = share[1]
    return table
