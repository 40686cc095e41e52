"""This module describes what a config, its data and this machine leave room to change."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from salient._checks import user_path
from salient._system import default_threads, memory_share
from salient.convert.options import ConvertOptions
from salient.graph.graph import Graph
from salient.pipeline.coverage import Coverage
from salient.store.manifest import DTYPES, FILE_NAME, Nodes, read_manifest
from salient.store.parts import is_in_parts
from salient.training.config import Config

_MEMORY_FRACTION_FOR_FEATURES = 0.5


@dataclass(frozen=True)
class Encoding:
    """An encoding says how a store holds its features."""

    dtype: str
    reorder: bool = False
    compress: str | None = None

    def options(self, source: "Encoding") -> ConvertOptions:
        """Returns the options that convert a store from the encoding `source` to this one."""
        dtype = None if self.dtype == source.dtype else self.dtype
        return ConvertOptions(dtype=dtype, reorder=self.reorder, compress=self.compress)


@dataclass(frozen=True)
class Store:
    """This describes a store on disk by its encoding and its sizes."""

    path: Path
    encoding: Encoding
    disk_bytes: int
    feature_file_bytes: int
    feature_bytes: int
    """This is the size of the features when decompressed, as a cache holds them."""

    @classmethod
    def at(cls, path: Path) -> "Store":
        manifest = read_manifest(path)
        encodings, file_sizes, sizes = zip(*map(_features_of, manifest.nodes), strict=True)
        encoding = encodings[sizes.index(max(sizes))]
        if encoding.compress and isinstance(options := manifest.made.get("options"), dict):
            encoding = replace(encoding, compress=options.get("compress", encoding.compress))
        return cls(path, encoding, manifest.size, sum(file_sizes), sum(sizes))


@dataclass(frozen=True)
class Situation:
    """A situation holds the facts about a config, its data and the machine that advice rests on."""

    config: Config
    store: Store | None
    """The store is None for a dataset that is built in memory, or is in parts."""
    feature_bytes: int
    cores: int
    memory_bytes: int
    """This is the most memory that features should take on the host."""
    free_device_bytes: int | None
    """The device's free memory is None if the device is the CPU."""
    has_parts: bool = False
    coverage: Coverage = field(default_factory=Coverage)

    @classmethod
    def of(
        cls, config: Config, graph: Graph, free_device_bytes: int | None, memory_bytes: int
    ) -> "Situation":
        path = None if config.data.path is None else user_path(config.data.path)
        has_parts = path is not None and is_in_parts(path)
        store = None
        if path is not None and (path / FILE_NAME).is_file() and not has_parts:
            store = Store.at(path)
        if store is None:
            size = sum(nodes.x.nbytes for nodes in graph._attributes.node_stores if "x" in nodes)
        else:
            size = store.feature_bytes
        return cls(
            config, store, size, default_threads(), memory_bytes, free_device_bytes, has_parts
        )

    @property
    def has_gpu(self) -> bool:
        return self.free_device_bytes is not None

    @property
    def is_streamed(self) -> bool:
        """This is true if features are read from the disk in every epoch."""
        has_cache = self.config.data.host_cache is not None
        return self.store is not None and (has_cache or not self.features_fit)

    @property
    def features_fit(self) -> bool:
        return self.feature_bytes <= self.memory_bytes


def spare_memory() -> int:
    """Returns the bytes that features may take, leaving room for the index, batches and model."""
    available = min(psutil.virtual_memory().available, memory_share())
    return int(available * _MEMORY_FRACTION_FOR_FEATURES)


def setting_text(value: object) -> str:
    """Returns a value as the text that `--set` reads."""
    return value if isinstance(value, str) else json.dumps(value)


def size_setting(size: int) -> str:
    """Returns a number of bytes as a config's value, such as "1.2GB", rounded
    down to two digits."""
    step = 10 ** max(len(str(size)) - 2, 0)
    power = min((len(str(size)) - 1) // 3, 4)
    return f"{size // step * step / 1000**power:g}{('B', 'KB', 'MB', 'GB', 'TB')[power]}"


def _features_of(nodes: Nodes) -> tuple[Encoding, int, int]:
    """Returns the encoding of one node type's features, and their bytes
    on disk and decompressed."""
    if (x := nodes.features) is not None:
        encoding = Encoding(x.dtype, x.row_of is not None, x.chunks.codec if x.chunks else None)
        size = nodes.count * x.width * DTYPES[x.dtype].itemsize
        return encoding, sum(array.size for array in x.arrays()), size
    if (plain := nodes.attributes.get("x")) is not None:
        return Encoding(plain.dtype), plain.size, plain.size
    return Encoding("float32"), 0, 0
