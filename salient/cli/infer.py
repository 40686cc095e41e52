"""`salient infer`."""

import enum
import os
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from salient._checks import integer
from salient.catalogue.named import open_together
from salient.cli.display import Display
from salient.cli.train import Overrides
from salient.inference.files import files_for, write_rows
from salient.training.answers import Question, answer
from salient.training.launch import join_job
from salient.training.run_folder import RunFolder
from salient.training.tasks.metrics import Score
from salient.training.tasks.nodes import NodeTask
from salient.training.tasks.task import Task
from salient.training.trained import TrainedModel, inference_config


class NodeSet(str, enum.Enum):
    ALL = "all"
    TRAIN = "train"
    VALID = "valid"
    TEST = "test"


def infer(
    run: Annotated[Path, typer.Argument(help="A folder that salient train wrote.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A .csv, .parquet or .npy file. By default, a CSV in the run folder."),
    ] = None,
    nodes: Annotated[
        NodeSet | None, typer.Option(help="Which nodes. By default all, or test with --sweep.")
    ] = None,
    fanout: Annotated[
        str | None,
        typer.Option(
            metavar="N,N,N",
            help="Neighbours for each layer. By default 20 each, or for GIN and links as scored.",
        ),
    ] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Use every neighbour, one layer at a time.")
    ] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Write the last hidden state, not predictions.")
    ] = False,
    sweep: Annotated[
        str | None,
        typer.Option(
            metavar="N,N,...",
            help="Write nothing; print the score and time at each fanout, and the exact ones.",
        ),
    ] = None,
    spill: Annotated[
        Path | None, typer.Option(help="Keep layers and results in this folder, not in memory.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the output if it exists.")
    ] = False,
    overrides: Overrides = None,
    top_k: Annotated[
        int | None, typer.Option(metavar="K", help="Write each source's best new targets.")
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Predict for the links in this table.")
    ] = None,
    ids: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the nodes in this table.")
    ] = None,
    node_type: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Whose embeddings to write.")
    ] = None,
) -> None:
    """Apply a run's best model to its graph. Under torchrun, ranks split the nodes."""
    asking = {"top_k": top_k, "pairs": pairs, "ids": ids, "embeddings": embeddings}
    _refuse_beside(
        "sweep", sweep, fanout=fanout, exact=exact, out=out, overwrite=overwrite, **asking
    )
    _refuse_beside("exact", exact, fanout=fanout)
    _refuse_beside("pairs", pairs, top_k=top_k, ids=ids, embeddings=embeddings, nodes=nodes)
    _refuse_beside("embeddings", embeddings, top_k=top_k)
    _refuse_beside("ids", ids, nodes=nodes)
    if node_type is not None and not embeddings:
        raise ValueError("--node-type needs --embeddings.")
    if top_k is not None:
        integer("--top-k", top_k, least=1)
    swept = None if sweep is None else _integers("sweep", sweep)
    hops = None if fanout is None else _integers("fanout", fanout)
    part = None if nodes in (None, NodeSet.ALL) else NodeSet(nodes).value
    question = Question(part, ids, pairs, top_k, embeddings, node_type)
    with join_job() as ranks, Display(ranks) as display:
        folder = RunFolder(run)
        config = ranks.from_first(lambda: inference_config(folder, overrides or [], exact))
        checkpoint = ranks.from_first(lambda: folder.load_checkpoint("best"))
        if exact and config.loader.feature_cache is not None:
            display.say("Exact inference does not use the run's loader.feature_cache.")
        layers = len(config.loader.fanout)
        if hops is not None and len(hops) != layers:
            raise ValueError(f"--fanout needs a number for each of {layers} layers, not {fanout}.")
        task_name = checkpoint["task"]["name"]
        if task_name == "edge_label" and nodes is NodeSet.ALL and not (top_k or embeddings):
            raise ValueError("Training links would see themselves. Pass --nodes valid or test.")
        path = _output(run, out, question, task_name)
        if swept is None:
            ranks.from_first(lambda: _prepare_output(path, overwrite))
        graph = open_together(config.data, ranks)
        trained = TrainedModel(config, checkpoint, graph, ranks, spill, display.progress)
        for caution in trained.cautions:
            display.say(f"Warning: {caution}")
        if swept is not None:
            _sweep(trained, nodes or NodeSet.TEST, [[each] * layers for each in swept], display)
            return
        hops, started = None if exact else hops or trained.default_fanout, time.perf_counter()
        result = answer(trained, question, hops)
        seconds = time.perf_counter() - started
        if ranks.is_first:
            write_rows(path, result.rows)
        display.say(
            f"Computed {result.subject} in {seconds:.1f} s (fanout {_describe(hops)}), and wrote "
            f"{' and '.join(map(str, files_for(path)))}"
        )
        if part is not None and result.score is not None:
            score, remark = _score(trained.task, result.score)
            display.say(f"{part.capitalize()} {trained.task.metric.name}: {score}{remark}")


def _refuse_beside(name: str, value: Any, **others: Any) -> None:
    given = [other for other, each in others.items() if each is not None and each is not False]
    if value not in (None, False) and given:
        raise ValueError(f"--{name} cannot be combined with --{given[0].replace('_', '-')}.")


def _integers(name: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.strip("[] ").split(",")]
    except ValueError:
        raise ValueError(f"--{name} takes integers, as in 5,10,20, but got {text!r}.") from None


def _output(run: Path, out: Path | None, question: Question, task_name: str) -> Path:
    if question.embeddings:
        return out or run / "embeddings.csv"
    if out is not None and out.suffix.lower() == ".npy" and task_name in ("link", "edge_label"):
        raise ValueError("A row about a link has two ids, so --out must be .csv or .parquet.")
    return out or run / ("top_k.csv" if question.is_for_lists(task_name) else "predictions.csv")


def _prepare_output(path: Path, overwrite: bool) -> None:
    """Fails now, and not after the work."""
    for each in files_for(path):
        if each.is_dir():
            raise ValueError(f"--out must be a file, but {each} is a folder.")
        if each.exists() and not overwrite:
            raise ValueError(f"{each} exists. Pass --overwrite, or choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{path.parent} is read-only. Choose another --out.")


def _describe(fanout: list[int] | None) -> str:
    return "exact" if fanout is None else ",".join(map(str, fanout))


def _score(task: Task, score: Score) -> tuple[str, str]:
    remark = f" (without the {task.noun} for which the model gave NaN: {score.missing:,})"
    return task.metric.text(score.value), remark if score.missing else ""


def _sweep(
    trained: TrainedModel, part: NodeSet, fanouts: list[list[int]], display: Display
) -> None:
    task = trained.task
    if not isinstance(task, NodeTask) and part not in (NodeSet.VALID, NodeSet.TEST):
        raise ValueError("Only held-out links have a score. Pass --nodes valid or test.")
    node_type = task.embedded_type("", None)
    # Or the first row would pay for starting torch.
    trained.outputs(node_type, np.arange(1), fanouts[0])
    display.say(f"{'Fanout':<14}{f'{part.value} {task.metric.name}':>16}{'Seconds':>10}")
    for fanout in [*fanouts, None] if trained.has_exact else fanouts:
        started = time.perf_counter()
        score, remark = _score(task, task.score(part.value, trained.scorer(fanout)))
        seconds = time.perf_counter() - started
        display.say(f"{_describe(fanout):<14}{score:>16}{seconds:>10.2f}{remark}")
    if not trained.has_exact:
        display.say("There is no exact row, since exact inference would read the future.")
