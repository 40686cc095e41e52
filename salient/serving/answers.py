"""This module computes the rows that `salient infer` writes, and their score."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from salient._arrays import Array
from salient.graph.topology import NodeType
from salient.inference.files import IdColumn, OutputRows
from salient.serving.trained import TrainedModel
from salient.store.naming import NodeIds
from salient.training.tasks.labelled import LabelledTask
from salient.training.tasks.metrics import Score
from salient.training.tasks.seeds import Seeds
from salient.training.tasks.task import Scorer, Task

_DEFAULT_K = 10


@dataclass(frozen=True)
class Question:
    """This says what `salient infer` is asked for. Each field holds the flag of that name."""

    split: str | None = None
    """This is the value of `--nodes`, or None for all nodes."""
    ids: Path | None = None
    pairs: Path | None = None
    top_k: int | None = None
    embeddings: bool = False
    node_type: str | None = None
    at: str | None = None

    def is_for_lists(self, task: Task) -> bool:
        """Tells whether the answer is a top-k list for each source."""
        is_usual = task.answers_with_lists and self.pairs is None and not self.embeddings
        return is_usual or self.top_k is not None


@dataclass(frozen=True)
class Answer:
    """This holds the rows to write, and their score if they cover a labelled split."""

    rows: OutputRows
    subject: str
    """This says what was computed, such as `40 nodes`."""
    score: Score | None = None
    seen: int = 0
    """The model may have trained on this many of the seeds. Unless it is 0, there is no score."""


def answer(trained: TrainedModel, question: Question, fanout: list[int] | None) -> Answer:
    """Computes the embeddings, top-k lists or predictions that the question asks for."""
    at = trained.moment("--at", question.at)
    task, split, scorer = trained.task, question.split, trained.scorer(fanout, at)
    if split == "train" and len(task.seed_types) == 2 and not question.embeddings:
        raise ValueError("Training links would see themselves. Pass --nodes valid or test.")
    if question.embeddings:
        node_type = task.embedded_type("--node-type", question.node_type)
        nodes = _nodes(task, node_type, question)
        keys = {"id": _key(task, node_type, nodes)}
        rows = OutputRows(
            keys, trained.embeddings(node_type, nodes, fanout, at), Tensor.float, "embedding"
        )
        return Answer(rows, f"{len(nodes):,} nodes")
    if question.is_for_lists(task):
        rows, subject = _lists(task, scorer, question)
    else:
        seeds, has_own_times = _seeds(task, question, at)
        if has_own_times and split is None and seeds.times is not None:
            scorer = trained.scorer(fanout, int(seeds.times.min()))
        outputs = task.outputs(seeds, scorer)
        rows = _predictions(task, _keys(task, seeds, has_times=has_own_times), outputs)
        subject = f"{len(seeds):,} {'nodes' if len(task.seed_types) == 1 else 'pairs'}"
    if split is None:
        return Answer(rows, subject)
    if not isinstance(task, LabelledTask):
        score = functools.partial(task.score, split, scorer)
    elif seeds.labels is not None and task.targets.is_labelled(seeds.labels).any():
        score = functools.partial(task.judge, seeds, outputs)
    else:
        return Answer(rows, subject)
    seen = trained.count_seen(split)
    return Answer(rows, subject, None if seen else score(), seen)


def _lists(task: Task, scorer: Scorer, question: Question) -> tuple[OutputRows, str]:
    """Returns a row for each entry of each source's top-k list, and a description of them."""
    source, target, k = task.seed_types[0], task.seed_types[-1], question.top_k or _DEFAULT_K
    sources, best, scores = task.top_k(question.split or _nodes(task, source, question), k, scorer)
    owners, places = np.nonzero(best >= 0)
    keys = {
        "id": _key(task, source, sources[owners]),
        "rank": IdColumn(places + 1),
        "candidate": _key(task, target, best[owners, places]),
    }
    rows = OutputRows(keys, torch.from_numpy(scores[owners, places, None]), Tensor.float, "score")
    return rows, f"the top {k} for {len(sources):,} nodes"


def _seeds(task: Task, question: Question, at: int | None) -> tuple[Seeds, bool]:
    """Returns the seeds, and whether their times are needed to tell them apart."""
    is_link_task = len(task.seed_types) == 2
    if question.pairs is not None and not is_link_task:
        raise ValueError(f"--pairs needs a run on links, but the task is {task.name}.")
    if question.ids is not None and is_link_task:
        raise ValueError("--ids needs --top-k or --embeddings here. For links, pass --pairs.")
    if question.split is not None:
        return task.examples(question.split), bool(is_link_task or task.graph.split_attributes)
    if (path := question.pairs or question.ids) is not None:
        reads_times = at is None and task.neighbors.time_attr is not None
        nodes, times = _read(task, path, *task.seed_types, reads_times=reads_times)
        if times is not None:
            task.require_history(f"Every time in {path}", int(times.max()))
            return Seeds(nodes, times), True
    else:
        nodes = _nodes(task, task.seed_types[0], question)[None]
    return Seeds(nodes, task.times(task.seed_types[0], nodes[0], at)), False


def _keys(task: Task, seeds: Seeds, *, has_times: bool) -> dict[str, IdColumn]:
    """Returns the columns that identify each seed in the output.

    Examples with the same nodes are told apart by their edge ids and their times.
    """
    names = ("id",) if len(task.seed_types) == 1 else ("src", "dst")
    ends = zip(names, task.seed_types, seeds.nodes, strict=True)
    keys = {name: _key(task, node_type, nodes) for name, node_type, nodes in ends}
    if seeds.edge_ids is not None:
        keys = {"edge_id": IdColumn(seeds.edge_ids.numpy(), _edge_ids)} | keys
    if has_times and seeds.times is not None:
        keys["time"] = IdColumn(seeds.times, functools.partial(_as_given, task))
    return keys


def _edge_ids(rows: Array) -> Array:
    """Returns the edge ids as the user gave them, decoding text from its rows of bytes."""
    return (
        rows
        if rows.ndim == 1
        else np.array([bytes(row).rstrip(b"\0").decode() for row in rows], object)
    )


def _as_given(task: Task, times: Array) -> Array:
    """Returns the times as dates if they were converted from dates, and otherwise unchanged."""
    record, unit = task.graph._record, task.graph._made("time_unit")
    tables = [*record.nodes.values(), *record.edges.values()] if record else []
    if unit is None or not any(
        "dates" in ((table or {}).get("settings") or ()) for table in tables
    ):
        return times
    return times.astype(f"datetime64[{'D' if unit == 'day' else unit}]")


def _predictions(task: Task, keys: dict[str, IdColumn], outputs: Tensor) -> OutputRows:
    if (targets := task.targets) is None:
        return OutputRows(keys, outputs, task.predictions, "score")
    if targets.name == "single_label":
        classes = np.array(targets.class_names or range(targets.width))
        return OutputRows(keys, outputs, task.predictions, "probability", classes)
    column = "prediction" if targets.name == "regression" else "probability"
    return OutputRows(keys, outputs, task.predictions, column, names=targets.class_names)


def _nodes(task: Task, node_type: NodeType, question: Question) -> Array:
    """Returns the nodes that the question is about: those of `--ids`, of a split, or all."""
    if question.ids is not None:
        nodes: Array = _read(task, question.ids, node_type)[0][0]
        return nodes
    if question.split is None:
        return np.arange(task.graph._topology.num_nodes[node_type])
    if task.seed_types != (node_type,):
        raise ValueError(f"These nodes have no {question.split} split. To choose some, pass --ids.")
    return np.asarray(task.examples(question.split).nodes[0])


def _key(task: Task, node_type: NodeType, nodes: Array) -> IdColumn:
    return IdColumn(nodes, NodeIds(task.graph, node_type).ids_of)


def _read(
    task: Task, path: Path, *node_types: NodeType, reads_times: bool = False
) -> tuple[Array, Array | None]:
    """Reads a row of nodes for each node type from the user's table, and any times."""
    from salient.convert.id_lists import read_nodes  # This imports pyarrow, which is slow.

    edge_type = task.record.get("edge_type")
    roles = task.graph._columns("edges", tuple(edge_type) if edge_type else None).get("roles", {})
    ends = ["src", "dst"] if node_types[0] == task.seed_types[0] else ["dst"]
    named = zip(node_types, ends, strict=False)
    names = [NodeIds(task.graph, key, roles.get(end, ())) for key, end in named]
    return read_nodes(path, names, reads_times=reads_times, unit=task.graph._made("time_unit"))
