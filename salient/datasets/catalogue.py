"""The datasets that a config can name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from salient._checks import choice
from salient.datasets import small, synthetic
from salient.datasets.ogb import registry
from salient.datasets.store.loading import load
from salient.graph.graph import Graph

_READERS = {"cora": small.read_cora, "tolokers": small.read_tolokers}


@dataclass(frozen=True)
class DataConfig:
    """The `data` section of a config."""

    name: str = "generated"
    path: str | None = None


def open_dataset(config: DataConfig) -> Graph:
    name = choice("data.name", config.name, ["generated", "store", *_READERS, *registry.NAMES])
    if name == "generated":
        if config.path is not None:
            raise ValueError("data.path is set, but the generated graph reads no files.")
        return Graph.from_pyg(synthetic.generate(synthetic.DEMO))
    if config.path is None:
        raise ValueError(f"data.path must be the folder that holds {name}, but is not set.")
    path = Path(config.path).expanduser()
    return Graph.from_pyg(_READERS[name](path)) if name in _READERS else load(path)


def official_metric(config: DataConfig) -> Callable[[Tensor, Tensor], float] | None:
    """The scorer of logits against labels that the dataset's authors prescribe, if any."""
    return registry.scorer(config.name) if config.name in registry.NAMES else None
