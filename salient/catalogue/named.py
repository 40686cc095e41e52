"""This module opens the datasets that a config can name."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from salient._checks import byte_size, choice, user_path
from salient._ranks import Ranks
from salient.catalogue import small, synthetic
from salient.convert.ogb import registry
from salient.convert.options import ConvertOptions, compression_level
from salient.graph.graph import Graph
from salient.store.loading import load, read_remote_cache
from salient.store.manifest import read_manifest
from salient.store.parts import any_part, is_in_parts
from salient.store.publishing import StoreExistsError, is_vacant

_READERS = {"cora": small.read_cora, "tolokers": small.read_tolokers}
_CACHES = "host_cache", "remote_cache"


@dataclass(frozen=True)
class DataConfig:
    """This is a config's `data` section. The keys after `remote_cache` are for OGB's datasets."""

    name: str = "generated"
    path: str | None = None
    """This is the store, or for cora and tolokers the folder of their files."""
    host_cache: str | None = None
    """Setting this leaves a store's features on disk, with this much of them in memory."""
    remote_cache: float | str | None = None
    """Each rank caches this much of the other parts: a fraction of a part, or a size."""
    source: str | None = None
    """This is the archive or `ogb` folder, if `salient convert` would not find it by itself."""
    undirected: bool = False
    self_loops: bool = False
    dtype: Literal["float32", "float16", "bfloat16", "int8"] = "float32"
    reorder: bool = False
    compress: str | None = None
    max_memory: str | None = None

    def __post_init__(self) -> None:
        choice("data.name", self.name, ["generated", "store", *_READERS, *registry.NAMES])
        if self.compress is not None:
            compression_level("data.compress", self.compress)
        if self.host_cache is not None:
            byte_size("data.host_cache", self.host_cache)
        read_remote_cache("data.remote_cache", self.remote_cache)
        for cache in _CACHES:
            if getattr(self, cache) is not None and self.name not in ("store", *registry.NAMES):
                raise ValueError(f"data.{cache} needs a store, but data.name is {self.name}.")
        if self.max_memory is not None:
            byte_size("data.max_memory", self.max_memory)
        if self.name in registry.NAMES:
            return
        for key in dataclasses.fields(self):
            is_for_ogb = key.name not in ("name", "path", *_CACHES)
            if is_for_ogb and getattr(self, key.name) != key.default:
                raise ValueError(
                    f"data.{key.name} says how to convert an OGB dataset, but data.name is "
                    f"{self.name}. Leave it out."
                )


def open_dataset(config: DataConfig) -> Graph:
    """Returns the graph that `config` names, after converting an OGB dataset if need be.

    Any number of processes may call this at once: one converts, and the others wait for it.
    """
    if config.name == "generated":
        if config.path is not None:
            raise ValueError("data.path is set, but the generated graph reads no files.")
        return Graph.from_pyg(synthetic.generate(synthetic.DEMO))
    if config.path is None:
        raise ValueError(f"data.path must be the folder that holds {config.name}, but is not set.")
    path = user_path(config.path)
    if config.name in _READERS:
        return Graph.from_pyg(_READERS[config.name](path))
    if config.name == "store" and not path.is_absolute() and not path.exists():
        raise FileNotFoundError(
            f"{path.absolute()} does not exist. data.path starts from the current folder, and not "
            "from the config's. Make a store with `salient convert` or salient.save."
        )
    if config.name in registry.NAMES:
        _ensure_converted(config, path)
    return load(path, host_cache=config.host_cache, remote_cache=config.remote_cache)


def open_together(config: DataConfig, ranks: Ranks) -> Graph:
    """Opens the dataset on every rank of a job, all of which must call this.

    It first checks that no rank lacks its part, which would leave the others waiting for it.
    """
    path = None if config.path is None else user_path(config.path)
    has_parts = ranks.all_gather(path is not None and is_in_parts(path))
    if any(has_parts) and not all(has_parts):
        raise FileNotFoundError(
            f"data.path holds parts for rank {has_parts.index(True)}, but none for rank "
            f"{has_parts.index(False)}. Give each machine its part."
        )
    graph = open_dataset(config)
    ranks.wait()
    return graph


def _ensure_converted(config: DataConfig, path: Path) -> None:
    """Converts the OGB dataset unless `path` holds a store, and checks it against `config`."""
    from salient.convert.ogb.conversion import command_for, convert_ogb  # It imports pyarrow.

    keys = vars(config).keys() & {key.name for key in dataclasses.fields(ConvertOptions)}
    options = ConvertOptions(**{key: getattr(config, key) for key in keys})
    source = config.source or config.name
    if (path / "raw").is_dir():
        raise ValueError(
            f"data.path is where the store goes, but {path} is an ogb folder. Name that as "
            "data.source, and a new folder as data.path."
        )
    if is_vacant(path):
        with contextlib.suppress(StoreExistsError):
            convert_ogb(source, path, options, expected=config.name)
    made = read_manifest(any_part(path)).made
    if (made.get("source"), made.get("options")) != (config.name, options.outcome):
        raise ValueError(
            f"{path} was made from {made.get('source')} with {made.get('options')}, but the config "
            f"asks for {config.name} with {options.outcome}. Change data.path, or run:\n"
            f"  {command_for(source, path, options, '--overwrite')}"
        )
