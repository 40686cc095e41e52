"""`salient infer`."""

import enum
import json
import os
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from salient._ranks import Ranks
from salient.catalogue.named import open_dataset
from salient.cli.display import Display
from salient.cli.train import Overrides
from salient.inference.files import files_for, write_rows
from salient.training.config import Config
from salient.training.config_file import flatten
from salient.training.launch import join_job
from salient.training.run_folder import RunFolder
from salient.training.trained import Inference, TrainedModel

# The other settings describe the model, or how it was trained.
_FOR_SAMPLING = (
    "seed",
    "loader.feature_cache",
    "loader.sample_on",
    "loader.gather_on",
    "train.capture",
)
_SETTABLE = (
    *("data.", "device", "model.name", "train.metric", "train.precision"),
    *("loader.batch_size", "loader.num_workers", *_FOR_SAMPLING),
)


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
            help="Neighbours for each layer. By default 20 each, or for GIN as it was scored.",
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
) -> None:
    """Apply a run's best model to its graph. Under torchrun, ranks split the nodes."""
    writing = {"out": out, "embeddings": embeddings, "overwrite": overwrite}
    _refuse_beside("sweep", sweep, fanout=fanout, exact=exact, **writing)
    _refuse_beside("exact", exact, fanout=fanout)
    swept = None if sweep is None else _integers("sweep", sweep)
    hops = None if fanout is None else _integers("fanout", fanout)
    path = out or run / ("embeddings.csv" if embeddings else "predictions.csv")
    with join_job() as ranks, Display(ranks) as display:
        folder = RunFolder(run)
        config, checkpoint = ranks.from_first(lambda: _read_run(folder, overrides or [], exact))
        if exact and config.loader.feature_cache is not None:
            display.say("Exact inference does not use the run's loader.feature_cache.")
        layers = len(config.loader.fanout)
        if hops is not None and len(hops) != layers:
            raise ValueError(f"--fanout needs a number for each of {layers} layers, not {fanout}.")
        if swept is None:
            ranks.from_first(lambda: _prepare_output(path, overwrite))
        graph = open_dataset(config.data)
        ranks.wait()
        trained = TrainedModel(config, checkpoint, graph, ranks, spill, display.progress)
        for caution in trained.cautions:
            display.say(f"Warning: {caution}")
        if swept is not None:
            part = nodes or NodeSet.TEST
            _sweep(trained, part, [[each] * layers for each in swept], display, ranks)
        else:
            hops = None if exact else hops or trained.default_fanout
            _write(trained, nodes or NodeSet.ALL, hops, embeddings, path, display, ranks)


def _refuse_beside(name: str, value: Any, **others: Any) -> None:
    given = [other for other, each in others.items() if each not in (None, False)]
    if value not in (None, False) and given:
        raise ValueError(f"--{name} cannot be combined with --{given[0]}.")


def _integers(name: str, text: str) -> list[int]:
    try:
        return [int(part) for part in text.strip("[] ").split(",")]
    except ValueError:
        raise ValueError(f"--{name} takes integers, as in 5,10,20, but got {text!r}.") from None


def _read_run(
    folder: RunFolder, overrides: list[str], exact: bool
) -> tuple[Config, dict[str, Any]]:
    # What made training fast holds as far as this machine and this fanout allow. --set insists.
    saved, trained = flatten(folder.config()), folder.config()
    offloads = trained.train.capture or trained.loader.sample_on != "host"
    relaxed = {
        "loader.sample_on": "auto" if offloads else "host",
        "loader.gather_on": None,
        "train.capture": False,
    }
    if trained.loader.gather_on == "host":
        del relaxed["loader.gather_on"]
    config = folder.config(
        [*(f"{key}={json.dumps(value)}" for key, value in relaxed.items()), *overrides]
    )
    saved |= relaxed
    for key, value in flatten(config).items():
        if value != saved[key] and not key.startswith(_SETTABLE):
            raise ValueError(f"--set cannot change {key} after training, only {list(_SETTABLE)}.")
        if exact and key in _FOR_SAMPLING and value not in (saved[key], None, "host"):
            raise ValueError(f"Exact inference samples nothing, so leave --set {key} out.")
    return config, folder.load_checkpoint("best")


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


def _chosen(trained: TrainedModel, part: NodeSet) -> torch.Tensor:
    supervision = trained.supervision
    return (
        torch.arange(supervision.num_nodes)
        if part is NodeSet.ALL
        else supervision.nodes(part.value)
    )


def _describe(fanout: list[int] | None) -> str:
    return "exact" if fanout is None else ",".join(map(str, fanout))


def _score(trained: TrainedModel, inference: Inference) -> tuple[str, str]:
    score, missing = trained.score(inference)
    remark = f" (without the nodes for which the model gave NaN: {missing:,})" if missing else ""
    return trained.metric.text(score), remark


def _sweep(
    trained: TrainedModel, part: NodeSet, fanouts: list[list[int]], display: Display, ranks: Ranks
) -> None:
    nodes, metric = _chosen(trained, part), trained.metric
    has_exact = trained.has_exact
    trained.apply(nodes[:1], fanouts[0])  # Or the first row would pay for starting torch.
    display.say(f"{'Fanout':<14}{f'{part.value} {metric.name}':>16}{'Seconds':>10}")
    for fanout in [*fanouts, None] if has_exact else fanouts:
        inference = trained.apply(nodes, fanout)
        if ranks.is_first:
            score, remark = _score(trained, inference)
            display.say(f"{_describe(fanout):<14}{score:>16}{inference.seconds:>10.2f}{remark}")
    if not has_exact:
        display.say("There is no exact row: it needs forward_layer, one type and no time.")


def _write(
    trained: TrainedModel,
    part: NodeSet,
    fanout: list[int] | None,
    embeddings: bool,
    path: Path,
    display: Display,
    ranks: Ranks,
) -> None:
    inference = trained.apply(_chosen(trained, part), fanout, embeddings=embeddings)
    if not ranks.is_first:
        return
    write_rows(path, trained.rows(inference, embeddings=embeddings))
    display.say(
        f"Computed {len(inference.nodes):,} nodes in {inference.seconds:.1f} s (fanout "
        f"{_describe(fanout)}), and wrote {' and '.join(map(str, files_for(path)))}"
    )
    if part is not NodeSet.ALL and not embeddings and trained.has_labels(inference.nodes):
        score, remark = _score(trained, inference)
        display.say(f"{part.value.capitalize()} {trained.metric.name}: {score}{remark}")
