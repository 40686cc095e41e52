"""The model's outputs in the course of training, which a request to stop can interrupt."""

from collections.abc import Callable
from typing import Any

import torch
import xxhash
from torch import Tensor

from salient._arrays import Array
from salient._ranks import Ranks
from salient.graph.topology import NodeType
from salient.loader.node_loader import NeighborLoader
from salient.nn.calling import rows_of
from salient.training.stopping import StoppedError, StopVote
from salient.training.tasks.task import Task, rows_for, store_of

# One for each end of a link, so that an epoch's score finds the loaders of the last.
_KEPT_LOADERS = 2


class ScoringPasses:
    def __init__(
        self, task: Task, options: dict[str, Any], predict: Callable[[Any], Any], ranks: Ranks
    ) -> None:
        self._task, self._options, self._predict, self._ranks = task, options, predict, ranks
        self._loaders: dict[Any, NeighborLoader] = {}

    def encode(
        self,
        vote: StopVote,
        progress: Callable[[int, int], None],
        node_type: NodeType,
        nodes: Array,
        times: Array | None,
    ) -> Tensor:
        """An `Encode`, given the first two."""
        loader, width = self._loader(node_type, nodes, times), self._task.out_channels
        loader.set_epoch(0)  # The same samples each time, so that scores differ by the weights.
        table = torch.zeros(len(nodes), width)
        for step, batch in enumerate(loader, 1):
            vote.cast()
            if not batch.is_padding:
                seeds, out = store_of(batch, node_type), rows_of(self._predict(batch), node_type)
                table[seeds.input_id.cpu()] = rows_for(out, seeds.batch_size, width).float().cpu()
            progress(step, len(loader))
            if vote.has_passed(is_last=step == len(loader)):
                raise StoppedError
        self._ranks.add_up(table)
        return table

    def _loader(self, node_type: NodeType, nodes: Array, times: Array | None) -> NeighborLoader:
        given = (each.tobytes() for each in (nodes, times) if each is not None)
        key = node_type, *map(xxhash.xxh3_128_digest, given)
        if key not in self._loaders:
            self._loaders[key] = NeighborLoader(
                self._task.graph,
                input_nodes=nodes if node_type is None else (node_type, nodes),
                input_time=times,
                **self._options,
            )
            # Only now, so that what the device holds passes from one loader to the next.
            for oldest in list(self._loaders)[:-_KEPT_LOADERS]:
                self._loaders.pop(oldest).close()
        return self._loaders[key]
