"""What the `ogb` package says about its datasets, and its scorer."""

import csv
import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

NODE_NAMES = ("ogbn-arxiv", "ogbn-products", "ogbn-papers100M", "ogbn-mag")
LINK_NAMES = ("ogbl-collab", "ogbl-ppa", "ogbl-citation2")
NAMES = (*NODE_NAMES, *LINK_NAMES)


@dataclass(frozen=True)
class Dataset:
    name: str
    url: str
    archive: str
    release: str
    split: str
    metric: str
    adds_reverses: bool
    is_binary: bool
    is_hetero: bool
    node_files: list[str]
    """Besides features and labels."""
    edge_files: list[str]

    @property
    def is_for_links(self) -> bool:
        return self.name in LINK_NAMES

    @property
    def folder(self) -> str:
        """The name under which `ogb` unpacks it."""
        return self.name.replace("-", "_")


@functools.cache
def describe(name: str) -> Dataset:
    spec = importlib.util.find_spec("ogb")
    if spec is None or spec.origin is None:
        raise ValueError(f"{name} needs the ogb package, which is not installed.")
    task = "nodeproppred" if name in NODE_NAMES else "linkproppred"
    with (Path(spec.origin).parent / task / "master.csv").open(newline="") as file:
        facts = {row[""]: row[name] for row in csv.DictReader(file)}

    def listed(key: str) -> list[str]:
        return [] if facts[key] == "None" else facts[key].split(",")

    return Dataset(
        name=name,
        url=facts["url"],
        archive=f"{facts['download_name']}.zip",
        release=f"RELEASE_v{facts['version']}.txt",
        split=facts["split"],
        metric=facts["eval metric"],
        adds_reverses=facts["add_inverse_edge"] == "True",
        is_binary=facts["binary"] == "True",
        is_hetero=facts["is hetero"] == "True",
        node_files=listed("additional node files"),
        edge_files=listed("additional edge files"),
    )


def import_offline(module: str) -> Any:
    """Imports a module of `ogb`, which would look online for updates if it found `outdated`."""
    modules: dict[str, Any] = sys.modules
    imported = modules.get("outdated")
    modules["outdated"] = None
    try:
        return importlib.import_module(module)
    finally:
        del modules["outdated"]
        if imported is not None:
            modules["outdated"] = imported


def scorer(name: str) -> Callable[[Tensor, Tensor], float]:
    """From logits and class labels to the score that `ogb`'s `Evaluator` gives."""
    evaluator = import_offline("ogb.nodeproppred").Evaluator(name)

    def score(logits: Tensor, labels: Tensor) -> float:
        labels = labels.reshape(-1, 1)
        known = labels[:, 0] >= 0
        pair = {"y_true": labels[known], "y_pred": logits.argmax(1, keepdim=True)[known]}
        return float(evaluator.eval(pair)[describe(name).metric])

    return score


def link_scorer(name: str) -> Callable[[Tensor, Tensor], Any]:
    """From the scores of links and negatives to `ogb`'s hits, or each link's reciprocal rank."""
    evaluator, metric = import_offline("ogb.linkproppred").Evaluator(name), describe(name).metric
    key = "mrr_list" if metric == "mrr" else metric
    return lambda links, others: evaluator.eval({"y_pred_pos": links, "y_pred_neg": others})[key]
