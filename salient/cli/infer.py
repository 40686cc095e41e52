"""This module implements `salient infer`."""

import dataclasses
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
from salient.serving.answers import Question, answer
from salient.serving.trained import TrainedModel, answering_checkpoint, inference_config
from salient.training.launch import join_job
from salient.training.run_folder import RunFolder
from salient.training.tasks.metrics import Score
from salient.training.tasks.task import Task


class SplitChoice(str, enum.Enum):
    """These are the values of `--nodes`."""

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
        SplitChoice | None, typer.Option(help="Which nodes. By default all, or test with --sweep.")
    ] = None,
    fanout: Annotated[
        str | None,
        typer.Option(
            metavar="N,N,N",
            help="Neighbours for each layer. By default, as the run was validated.",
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
        str | None, typer.Option(metavar="TYPE", help="The node type whose embeddings to write.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Answer from what was known before then.")
    ] = None,
) -> None:
    """Apply a run's best model to its graph. Under torchrun, ranks split the nodes."""
    question_flags = {
        "top_k": top_k,
        "pairs": pairs,
        "ids": ids,
        "embeddings": embeddings,
        "at": at,
    }
    _refuse_together(
        "sweep", sweep, fanout=fanout, exact=exact, out=out, overwrite=overwrite, **question_flags
    )
    _refuse_together("exact", exact, fanout=fanout)
    _refuse_together("pairs", pairs, top_k=top_k, ids=ids, embeddings=embeddings, nodes=nodes)
    _refuse_together("embeddings", embeddings, top_k=top_k)
    _refuse_together("ids", ids, nodes=nodes)
    if node_type is not None and not embeddings:
        raise ValueError("--node-type needs --embeddings.")
    if top_k is not None:
        integer("--top-k", top_k, least=1)
    swept = None if sweep is None else _integers("sweep", sweep)
    hops = None if fanout is None else _integers("fanout", fanout)
    split = None if nodes in (None, SplitChoice.ALL) else SplitChoice(nodes).value
    _refuse_together("at", at, nodes=split)
    question = Question(split, ids, pairs, top_k, embeddings, node_type, at)
    with join_job() as ranks, Display(ranks) as display:
        folder = RunFolder(run)
        config = ranks.from_first(lambda: inference_config(folder, overrides or [], exact))
        checkpoint = ranks.from_first(lambda: folder.load_checkpoint("best"))
        if exact and config.loader.feature_cache is not None:
            display.say("Exact inference does not use the run's loader.feature_cache.")
        layers = len(config.loader.fanout)
        if hops is not None and len(hops) != layers:
            raise ValueError(f"--fanout needs a number for each of {layers} layers, not {fanout}.")
        if checkpoint["task"]["name"] == "edge_label" and not (
            split or top_k or embeddings or pairs
        ):
            if at is not None:
                raise ValueError("--at needs --pairs here, to say which links to predict for.")
            if nodes is SplitChoice.ALL:
                raise ValueError("Training links would see themselves. Pass --nodes valid or test.")
            split = "test"
            question = dataclasses.replace(question, split=split)
        knows_all = split is None and swept is None
        if knows_all:
            checkpoint = ranks.from_first(lambda: answering_checkpoint(folder, knows_all=True))
        graph = open_together(config.data, ranks)
        trained = TrainedModel(
            config, checkpoint, graph, ranks, spill, display.progress, knows_all=knows_all
        )
        path = _output(run, out, question, trained.task)
        if swept is None:
            ranks.from_first(lambda: _prepare_output(path, overwrite))
        if exact:
            trained.check_exact()
        for note in trained.notes:
            display.say(note)
        if swept is not None:
            _sweep(
                trained, nodes or SplitChoice.TEST, [[count] * layers for count in swept], display
            )
            return
        hops = None if exact else hops or trained.default_fanout
        started = time.perf_counter()
        result = answer(trained, question, hops)
        seconds = time.perf_counter() - started
        if ranks.is_first:
            write_rows(path, result.rows)
        display.say(
            f"Computed {result.subject} in {seconds:.1f} s (fanout {_describe(hops)}), and wrote "
            f"{' and '.join(map(str, files_for(path)))}"
        )
        if result.seen:
            display.say(_no_score(trained.task, str(split), result.seen))
        if split is not None and result.score is not None:
            score, remark = _score(trained.task, result.score)
            display.say(f"{split.capitalize()} {trained.task.metric.name}: {score}{remark}")


def _no_score(task: Task, split: str, seen: int) -> str:
    seeds = f"{seen:,} {task.noun} of this {split} split"
    return f"There is no score, since the run may have trained on {seeds}."


def _refuse_together(name: str, value: Any, **others: Any) -> None:
    """Refuses the flag `name` if it is given together with any of the `others`."""
    given = [
        flag for flag, setting in others.items() if setting is not None and setting is not False
    ]
    if value not in (None, False) and given:
        raise ValueError(f"--{name} cannot be combined with --{given[0].replace('_', '-')}.")


def _integers(name: str, text: str) -> list[int]:
    try:
        return [int(number) for number in text.strip("[] ").split(",")]
    except ValueError:
        raise ValueError(f"--{name} takes integers, as in 5,10,20, but got {text!r}.") from None


def _output(run: Path, out: Path | None, question: Question, task: Task) -> Path:
    """Returns the path of the output file, which is in the run folder by default."""
    if question.embeddings:
        return out or run / "embeddings.csv"
    if out is not None and out.suffix.lower() == ".npy" and len(task.seed_types) == 2:
        raise ValueError("A row about a link has two ids, so --out must be .csv or .parquet.")
    return out or run / ("top_k.csv" if question.is_for_lists(task) else "predictions.csv")


def _prepare_output(path: Path, overwrite: bool) -> None:
    """Checks that the output can be written, so that a failure comes before the work."""
    for file in files_for(path):
        if file.is_dir():
            raise ValueError(f"--out must be a file, but {file} is a folder.")
        if file.exists() and not overwrite:
            raise ValueError(f"{file} exists. Pass --overwrite, or choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise PermissionError(f"{path.parent} is read-only. Choose another --out.")


def _describe(fanout: list[int] | None) -> str:
    return "exact" if fanout is None else ",".join(map(str, fanout))


def _score(task: Task, score: Score) -> tuple[str, str]:
    """Returns the score as text, and a remark on any seeds that it leaves out."""
    remark = f" (without the {task.noun} for which the model gave NaN: {score.missing:,})"
    return task.metric.text(score.value), remark if score.missing else ""


def _sweep(
    trained: TrainedModel, split: SplitChoice, fanouts: list[list[int]], display: Display
) -> None:
    """Prints the score and the time at each fanout, and for exact inference if that is possible."""
    task = trained.task
    if len(task.seed_types) == 2 and split not in (SplitChoice.VALID, SplitChoice.TEST):
        raise ValueError("Only held-out links have a score. Pass --nodes valid or test.")
    if split is not SplitChoice.ALL and (seen := trained.count_seen(split.value)):
        raise ValueError(_no_score(task, split.value, seen))
    # Without a warm-up, the first row's time would include starting torch.
    node_type, first = task.seed_types[0], np.arange(1)
    trained.scorer(fanouts[0]).encode(node_type, first, task.times(node_type, first))
    display.say(f"{'Fanout':<14}{f'{split.value} {task.metric.name}':>16}{'Seconds':>10}")
    for fanout in [*fanouts, None] if trained.has_exact else fanouts:
        started = time.perf_counter()
        score, remark = _score(task, task.score(split.value, trained.scorer(fanout)))
        seconds = time.perf_counter() - started
        display.say(f"{_describe(fanout):<14}{score:>16}{seconds:>10.2f}{remark}")
    if not trained.has_exact:
        display.say("There is no exact row, since exact inference would read the future.")
