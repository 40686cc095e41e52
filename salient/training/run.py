"""`salient.load_run`."""

import functools
import json
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._checks import brief, integer, warn
from salient._ranks import Ranks
from salient.catalogue.named import DataConfig, open_dataset
from salient.store.loading import as_path
from salient.store.naming import Names, listed
from salient.training.run_folder import RunFolder
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.ranking import Ranker
from salient.training.trained import TrainedModel, inference_config


def load_run(
    path: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
) -> "Run":
    """Opens the best model of a folder that `salient train` wrote.

    Args:
        path: The run folder. If its config names a class of the user's, that code runs.
        data: Another store, whose features, types and embedded ids must mean the same.
        device: Where the model runs. By default, as in the run's config.
    """
    folder = RunFolder(as_path(path))
    changes: dict[str, Any] = {} if device is None else {"device": str(device)}
    if data is not None:
        changes["data"] = vars(DataConfig("store", str(as_path(data))))
    overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in changes.items()]
    config = inference_config(folder, overrides)
    checkpoint = folder.load_checkpoint("best")
    trained = TrainedModel(config, checkpoint, open_dataset(config.data), Ranks(), serves=True)
    for caution in trained.cautions:
        warn(caution)
    return Run(trained)


class Run:
    """A trained model that answers by the ids of the files that its store was converted from."""

    def __init__(self, trained: TrainedModel) -> None:
        self._trained, self._task = trained, trained.task
        self._fanout = trained.default_fanout
        self._names = functools.cache(functools.partial(Names, trained.task.graph))

    @property
    def class_names(self) -> list[str] | None:
        """Of the columns that `predict` gives, if the classes were words."""
        return None if self._task.targets is None else self._task.targets.class_names

    def predict(self, ids: Any) -> Tensor:
        """A row for each id: probabilities, or for regression the values.

        For a run on links, `ids` lists `(source, target)` pairs. The task `link` gives scores.
        """
        task = self._task
        if isinstance(task, NodeTask):
            if len(nodes := self._names(task.node_type).nodes_of(ids)) == 0:
                return torch.empty(0, task.out_channels)
            return task.predictions(self._trained.outputs(task.node_type, nodes, self._fanout))
        pairs = listed("ids", ids)
        if others := [e for e in pairs if not isinstance(e, tuple | list) or len(e) != 2]:
            raise ValueError(
                f"This run predicts links, so predict takes (source, target) pairs, but got "
                f"{brief(others[0])}. For a node's best targets, call top_k."
            )
        if not pairs:
            return torch.empty(0, self._edge_task.width)
        ends = zip(self._edge_task.links.ends, zip(*pairs, strict=True), strict=True)
        links = np.stack([self._names(node_type).nodes_of(each) for node_type, each in ends])
        return task.predictions(self._ranker.outputs(links, self._edge_task.links.now(len(pairs))))

    def embed(self, ids: Any, node_type: str | None = None) -> Tensor:
        """A row for each of `ids`: the last hidden state, or for links what the decoder reads.

        `node_type` defaults to that of the labelled nodes, or of the links' sources.
        """
        key = self._task.embedded_type("node_type", node_type)
        if len(nodes := self._names(key).nodes_of(ids)) == 0:
            return torch.empty(0, self._task.config.model.hidden_channels)
        return self._trained.embeddings(key, nodes, self._fanout).float()

    def top_k(self, ids: Any, k: int = 10) -> list[list[tuple[Any, float]]]:
        """For each source in `ids`, its `k` best `(target, score)` that the store does not link.

        The first call computes a row for every target, which later calls reuse.
        """
        task, k = self._edge_task, integer("k", k, least=1)
        sources, targets = map(self._names, task.links.ends)
        if len(nodes := sources.nodes_of(ids)) == 0:
            return []
        return [
            list(zip(targets.ids_of(best[best >= 0]).tolist(), scores.tolist(), strict=False))
            for best, scores in zip(*task.new_links(self._ranker, nodes, k), strict=True)
        ]

    @property
    def _edge_task(self) -> EdgeTask:
        if not isinstance(self._task, EdgeTask):
            raise ValueError(
                f"top_k needs a run on links, but this one's task is {self._task.name}."
            )
        return self._task

    @functools.cached_property
    def _ranker(self) -> Ranker:
        return self._edge_task.ranker(self._trained.scorer(self._fanout))
