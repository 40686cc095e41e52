"""This module implements `salient.load_run`, which applies a trained model from Python."""

import functools
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._checks import brief, integer, warn
from salient._ranks import Ranks
from salient.catalogue.named import DataConfig, open_dataset
from salient.serving.trained import TrainedModel, answering_checkpoint, inference_config
from salient.store.loading import as_path
from salient.store.naming import NodeIds, listed
from salient.training.run_folder import RunFolder
from salient.training.tasks.seeds import Seeds


def load_run(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
) -> "Run":
    """Opens the best model of a folder that `salient train` wrote.

    Args:
        path: The run folder. If its config names a class of the user's, that code runs.
        data: Another store to answer from. Its features, types and embedded ids must mean the same
            as in training.
        device: The device that the model runs on. It defaults to that of the run's config.
    """
    folder = RunFolder(as_path(path))
    changes: dict[str, Any] = {} if device is None else {"device": str(device)}
    if data is not None:
        changes["data"] = vars(DataConfig("store", str(as_path(data))))
    config = inference_config(folder, (), changes=changes)
    checkpoint, graph = answering_checkpoint(folder, knows_all=True), open_dataset(config.data)
    trained = TrainedModel(config, checkpoint, graph, Ranks(), serves=True, knows_all=True)
    for note in trained.notes:
        warn(note)
    return Run(trained)


class Run:
    """This is a trained model. It takes and returns the node ids of the user's original files."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._task = trained, trained.task
        self._fanout = trained.default_fanout
        self._scorer = functools.lru_cache(maxsize=1)(
            functools.partial(trained.scorer, self._fanout)
        )
        self._names = functools.cache(functools.partial(NodeIds, trained.task.graph))

    @property
    def class_names(self) -> list[str] | None:
        """Returns the names of the columns that `predict` gives, or None if they have no names."""
        return None if self._task.targets is None else self._task.targets.class_names

    def predict(self, ids: Any, at: Any = None) -> Tensor:
        """Returns a row for each id: probabilities, or for regression the values.

        Args:
            ids: The ids of the nodes, or for a run on links the `(source, target)` pairs.
            at: The model sees only what came before this moment, which is a date or a number in the
                store's unit. By default it sees all that the store knows, except that a labelled
                node with a time of its own is judged as of then.
        """
        task, rows = self._task, listed("ids", ids)
        if not rows:
            return torch.empty(0, task.width)
        columns: Any = [rows]
        if len(task.seed_types) == 2:
            malformed = [row for row in rows if not isinstance(row, tuple | list) or len(row) != 2]
            if malformed:
                raise ValueError(
                    f"This run predicts links, so predict takes (source, target) pairs, but got "
                    f"{brief(malformed[0])}. For a node's best targets, call top_k."
                )
            columns = zip(*rows, strict=True)
        ends = zip(task.seed_types, columns, strict=True)
        nodes = np.stack([self._names(node_type).nodes_of(column) for node_type, column in ends])
        scorer = self._scorer(self._trained.moment("at", at))
        times = task.times(task.seed_types[0], nodes[0], scorer.before)
        return task.predictions(task.outputs(Seeds(nodes, times), scorer))

    def embed(self, ids: Any, node_type: str | None = None, at: Any = None) -> Tensor:
        """Returns a row for each of `ids`: the last hidden state, or what a link decoder reads.

        `node_type` defaults to that of the labelled nodes, or of the links' sources. `at` is as for
        `predict`.
        """
        key = self._task.embedded_type("node_type", node_type)
        if len(nodes := self._names(key).nodes_of(ids)) == 0:
            return torch.empty(0, self._task.config.model.hidden_channels)
        return self._trained.embeddings(
            key, nodes, self._fanout, self._trained.moment("at", at)
        ).float()

    def top_k(self, ids: Any, k: int = 10, at: Any = None) -> list[list[tuple[Any, float]]]:
        """Returns for each source in `ids` its `k` best `(target, score)` that it has no link to.

        The first call computes a row for every target, which later calls reuse. `at` is as for
        `predict`.
        """
        task, k = self._task, integer("k", k, least=1)
        sources, targets = (self._names(task.seed_types[end]) for end in (0, -1))
        if len(nodes := sources.nodes_of(ids)) == 0:
            return []
        _, lists, scores = task.top_k(nodes, k, self._scorer(self._trained.moment("at", at)))
        return [
            list(zip(targets.ids_of(best[best >= 0]).tolist(), best_scores.tolist(), strict=False))
            for best, best_scores in zip(lists, scores, strict=True)
        ]
