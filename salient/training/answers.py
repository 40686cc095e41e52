"""What `salient infer` writes for a request, and the score that goes with it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph.topology import NodeType
from salient.inference.files import Key, Rows
from salient.store.naming import Names
from salient.training.tasks.edges import EdgeTask
from salient.training.tasks.links import LinkTask
from salient.training.tasks.metrics import Score
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.task import Task
from salient.training.trained import TrainedModel

_USUAL_K = 10


@dataclass(frozen=True)
class Question:
    """Each field is the flag of that name."""

    part: str | None = None
    """`--nodes`, unless that is all."""
    ids: Path | None = None
    pairs: Path | None = None
    top_k: int | None = None
    embeddings: bool = False
    node_type: str | None = None

    def is_for_lists(self, task_name: str) -> bool:
        is_usual = task_name == "link" and self.pairs is None and not self.embeddings
        return is_usual or self.top_k is not None


@dataclass(frozen=True)
class Answer:
    rows: Rows
    subject: str
    """What was computed, such as `40 nodes`."""
    score: Score | None = None


def answer(trained: TrainedModel, question: Question, fanout: list[int] | None) -> Answer:
    task = trained.task
    if question.embeddings:
        node_type = task.embedded_type("--node-type", question.node_type)
        nodes = _nodes(task, node_type, question)
        keys = {"id": _key(task, node_type, nodes)}
        rows = Rows(keys, trained.embeddings(node_type, nodes, fanout), Tensor.float, "embedding")
        return Answer(rows, f"{len(nodes):,} nodes")
    if isinstance(task, EdgeTask):
        scorer = trained.scorer(fanout)
        make = _lists if question.is_for_lists(task.name) else _pairs
        rows, subject = make(task, task.ranker(scorer), question)
        return Answer(rows, subject, task.score(question.part, scorer) if question.part else None)
    assert isinstance(task, NodeTask)
    if question.top_k is not None or question.pairs is not None:
        raise ValueError(f"--top-k and --pairs need a run on links, but the task is {task.name}.")
    nodes = _nodes(task, task.node_type, question)
    outputs = trained.outputs(task.node_type, nodes, fanout)
    rows = _predictions(task, {"id": _key(task, task.node_type, nodes)}, outputs)
    is_scored = question.part is not None and task.has_labels(nodes)
    return Answer(rows, f"{len(nodes):,} nodes", task.judge(nodes, outputs) if is_scored else None)


def _lists(task: EdgeTask, ranker: Any, question: Question) -> tuple[Rows, str]:
    (source, target), k = task.links.ends, question.top_k or _USUAL_K
    if isinstance(task, LinkTask) and question.part is not None:
        sources, best, scores = task.scoring.top_k(_held_out(question.part), ranker, k)
    else:
        sources = _nodes(task, source, question)
        best, scores = task.new_links(ranker, sources, k)
    owners, places = np.nonzero(best >= 0)
    keys = {
        "id": _key(task, source, sources[owners]),
        "rank": Key(places + 1),
        "candidate": _key(task, target, best[owners, places]),
    }
    rows = Rows(keys, torch.from_numpy(scores[owners, places, None]), Tensor.float, "score")
    return rows, f"the top {k} for {len(sources):,} nodes"


def _pairs(task: EdgeTask, ranker: Any, question: Question) -> tuple[Rows, str]:
    links = task.links
    if question.ids is not None:
        raise ValueError("--ids needs --top-k or --embeddings here. For links, pass --pairs.")
    if question.pairs is None:
        pairs = links.links(part := _held_out(question.part or "test"))
        times = links.times(part, pairs)
    else:
        pairs = _read(task, question.pairs, *links.ends)
        times = links.now(pairs.shape[1])
    keys = {
        name: _key(task, node_type, nodes)
        for name, node_type, nodes in zip(("src", "dst"), links.ends, pairs, strict=True)
    }
    return _predictions(task, keys, ranker.outputs(pairs, times)), f"{pairs.shape[1]:,} pairs"


def _predictions(task: Task, keys: dict[str, Key], outputs: Tensor) -> Rows:
    finish: Callable[[Tensor], Tensor] = task.predictions
    if (targets := task.targets) is None:
        return Rows(keys, outputs, finish, "score")
    if targets.name == "single_label":
        classes = np.array(targets.class_names or range(targets.width))
        return Rows(keys, outputs, finish, "probability", classes)
    return Rows(
        keys, outputs, finish, "prediction" if targets.name == "regression" else "probability"
    )


def _nodes(task: Task, node_type: NodeType, question: Question) -> Array:
    if question.ids is not None:
        nodes: Array = _read(task, question.ids, node_type)[0]
        return nodes
    if question.part is None:
        return np.arange(task.graph._topology.num_nodes[node_type])
    if not isinstance(task, NodeTask) or node_type != task.node_type:
        raise ValueError(f"These nodes have no {question.part} split. To choose some, pass --ids.")
    return task.nodes(question.part)


def _held_out(part: str) -> str:
    if part == "train":
        raise ValueError("Training links would see themselves. Pass --nodes valid or test.")
    return part


def _key(task: Task, node_type: NodeType, nodes: Array) -> Key:
    return Key(nodes, Names(task.graph, node_type).ids_of)


def _read(task: Task, path: Path, *node_types: NodeType) -> Array:
    from salient.convert.id_lists import read_nodes  # It imports pyarrow.

    if not isinstance(task, EdgeTask):
        return read_nodes(path, [Names(task.graph, key) for key in node_types])
    roles = task.graph._columns("edges", task.links.type).get("roles", {})
    ends = ["src", "dst"] if node_types[0] == task.links.ends[0] else ["dst"]
    named = zip(node_types, ends, strict=False)
    return read_nodes(path, [Names(task.graph, key, roles.get(end, ())) for key, end in named])
