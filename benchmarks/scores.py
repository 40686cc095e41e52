"""Each model's test score with the shipped configs, and how it follows the inference fanout."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Settings, print_table, torch_threads
from salient._ranks import Ranks
from salient.catalogue.named import open_dataset
from salient.serving.trained import TrainedModel
from salient.training.config_file import load_config
from salient.training.trainer import Hooks, Trainer

_CONFIGS = Path(__file__).parents[1] / "configs"
_FANOUTS = (2, 5, 10, 20, 50)
_MODELS = {
    "GraphSAGE": [],
    "GAT": ["model.args.heads=4"],
    # Its sums grow with the fanout, so it is scored with the one that it was trained with.
    "GIN": ["loader.eval_fanout=null"],
    "SAGERI": [],
}


def run(settings: Settings) -> None:
    if settings.data is None:
        raise SystemExit("This suite needs --data, the folder that holds cora/ and tolokers/.")
    header = ("Model", "salient train", *(f"Fanout {each}" for each in _FANOUTS), "Exact")
    with torch_threads(1):
        for dataset in ("cora", "tolokers"):
            title = f"Test score on {dataset} in %, mean of {settings.rounds} seeds"
            print_table(title, header, (scores(name, dataset, settings) for name in _MODELS))


def scores(model: str, dataset: str, settings: Settings) -> list[str]:
    runs = (list(_one_run(model, dataset, seed, settings)) for seed in range(settings.rounds))
    reported, *swept = ([100 * each for each in column] for column in zip(*runs, strict=True))
    spread = f"{statistics.mean(reported):.1f} ± {statistics.pstdev(reported):.1f}"
    return [model, spread, *(f"{statistics.mean(column):.1f}" for column in swept)]


def _one_run(model: str, dataset: str, seed: int, settings: Settings) -> Iterator[float]:
    changes = f"data.path={settings.data}/{dataset}", f"seed={seed}", f"model.name={model}"
    config = load_config(_CONFIGS / f"{dataset}.yaml", [*changes, *_MODELS[model]])
    graph = open_dataset(config.data)
    trainer = Trainer(graph, config, Ranks())
    yield trainer.run(Hooks())
    best = {"model": trainer.learner.weights(), "task": trainer.task.record}
    trained = TrainedModel(config, best, graph, Ranks())
    layers = len(config.loader.fanout)
    for fanout in (*([each] * layers for each in _FANOUTS), None):
        yield trained.task.score("test", trained.scorer(fanout)).value
