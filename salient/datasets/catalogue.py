"""The datasets that a config can name."""

from dataclasses import dataclass
from pathlib import Path

from salient._checks import choice
from salient.datasets import small, synthetic
from salient.graph.graph import Graph

_READERS = {"cora": small.read_cora, "tolokers": small.read_tolokers}


@dataclass(frozen=True)
class DataConfig:
    """The `data` section of a config."""

    name: str = "generated"
    path: str | None = None


def open_dataset(config: DataConfig) -> Graph:
    name = choice("data.name", config.name, ["generated", *_READERS])
    if name == "generated":
        if config.path is not None:
            raise ValueError("data.path is set, but the generated graph reads no files.")
        return Graph.from_pyg(synthetic.generate(synthetic.DEMO))
    if config.path is None:
        raise ValueError(f"data.path must be the folder that holds {name}, but is not set.")
    return Graph.from_pyg(_READERS[name](Path(config.path).expanduser()))
