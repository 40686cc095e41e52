"""Each codec's size and speed, on dense and on sparse features, in memory and from the disk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import salient
from benchmarks import graphs, stores
from benchmarks.harness import Settings, Start, print_table, race
from salient._checks import size_text
from salient.catalogue.synthetic import generate
from salient.convert.options import ConvertOptions
from salient.store.manifest import read_manifest

_SCALE = 0.1
_BATCH_SIZE = 16
_WORDS, _WORDS_PER_NODE = 1433, 18  # As in Cora.
_CODECS = {
    "float32": ConvertOptions(),
    "float16": ConvertOptions(dtype="float16"),
    "int8": ConvertOptions(dtype="int8"),
    "float32, zstd:1": ConvertOptions(compress="zstd:1"),
    "float32, zstd": ConvertOptions(compress="zstd"),
    "float32, zstd:9": ConvertOptions(compress="zstd:9"),
    "float16, zstd": ConvertOptions(dtype="float16", compress="zstd"),
    "int8, zstd": ConvertOptions(dtype="int8", compress="zstd"),
}
_HEADER = ("Codec", "Size", "Of float32", "In memory, rows/ms", "From disk, rows/ms", "MB read")


def run(settings: Settings) -> None:
    for kind in ("dense", "sparse"):
        title = f"{kind.capitalize()} features, 2 threads; from disk with no host cache"
        print_table(title, _HEADER, _rows(_store(kind, settings), settings))


def _store(kind: str, settings: Settings) -> Path:
    path = settings.work / f"{kind}-{settings.scale:g}"
    if not path.exists():
        data = generate(graphs.yardstick_recipe(_SCALE * settings.scale))
        if kind == "sparse":
            words = np.random.default_rng(0).integers(_WORDS, size=(len(data.x), _WORDS_PER_NODE))
            data.x = torch.zeros(len(data.x), _WORDS).scatter_(1, torch.from_numpy(words), 1)
        salient.save(data, path)
    return path


def _rows(plain: Path, settings: Settings) -> Iterator[list[str]]:
    paths = {name: stores.encoded(plain, options) for name, options in _CODECS.items()}
    passes = {}
    for name, path in paths.items():
        for host_cache in (None, "0B"):
            graph = salient.load(path, host_cache=host_cache)
            options = {"batch_size": _BATCH_SIZE, "shuffle": True, "num_workers": 2}
            loader = salient.NeighborLoader(graph, graphs.FANOUT, graph.split["train"], **options)
            passes[name, host_cache] = Start(loader, settings.batches)
    timings = race(passes, settings.rounds, mapped={(name, None) for name in paths})
    sizes = {name: _features_size(path) for name, path in paths.items()}
    for name, size in sizes.items():
        stats = passes[name, "0B"].loader.stats
        both = timings[name, None], timings[name, "0B"]
        yield [
            name,
            size_text(size),
            f"{size / sizes['float32']:.1%}",
            *(f"{each.nodes / each.milliseconds:,.0f}" for each in both),
            f"{stats.bytes_read / stats.batches / 1e6:.1f}",
        ]


def _features_size(path: Path) -> int:
    nodes = read_manifest(path).nodes[0]
    arrays = [nodes.attributes["x"]] if nodes.features is None else nodes.features.arrays()
    return sum(array.size for array in arrays)
