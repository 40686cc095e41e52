"""This module converts the Illinois Graph Benchmark's `.npy` files (Khatua et al., 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from salient._arrays import Array
from salient.convert.builder import build_store
from salient.convert.edges import EdgeShape
from salient.convert.npy import NpyFile
from salient.convert.ogb.folders import EdgeFiles, NodeFiles
from salient.convert.ogb.matrices import Matrix
from salient.convert.ogb.reading import read_dataset
from salient.convert.options import ConvertOptions
from salient.convert.workspace import Workspace

_FEATURES, _EDGES, _USUAL_LABELS = "node_feat.npy", "edge_index.npy", "node_label_19"
_WIDTH = 1024
# In the full graph, only this many papers have labels, and they come first.
_LABELLED = {
    (269_346_174, "node_label_19"): 227_130_858,
    (269_346_174, "node_label_2K"): 153_383_374,  # IGB's own count, 157,675,969, includes zeros.
}


@dataclass(frozen=True)
class _Range:
    """A range of nodes is one split, presented as a `Matrix` of one column."""

    location: Path
    start: int
    stop: int
    width: int = 1
    scratch_bytes: int = 0

    def blocks(self, workspace: Workspace) -> Iterator[Array]:
        step = workspace.rows_per_block(8)
        for first in range(self.start, self.stop, step):
            yield np.arange(first, min(first + step, self.stop))[:, None]


def is_igb(path: Path) -> bool:
    return (_root(path) / "paper__cites__paper" / _EDGES).is_file()


def convert_igb(
    path: Path, destination: Path, options: ConvertOptions, label: str | None, *, overwrite: bool
) -> None:
    """Converts the IGB dataset at `path` into a store. `label` names the file of labels."""
    root = _root(path)
    triplets = [file.parent.name.split("__") for file in sorted(root.glob(f"*__*__*/{_EDGES}"))]
    names = sorted({end for triplet in triplets for end in (triplet[0], triplet[-1])})
    is_hetero = len(triplets) > 1
    nodes = {name: _node_files(root / name, is_hetero, label) for name in names}
    edges = []
    for source, *relation, target in triplets:
        pairs = NpyFile.at(root / "__".join([source, *relation, target]) / _EDGES)
        if len(pairs.shape) != 2 or 2 not in pairs.shape:
            raise ValueError(f"{pairs.location} must be [edges, 2], but is {list(pairs.shape)}.")
        pairs = pairs if pairs.shape[1] == 2 else pairs.transposed
        edge_type = (source, "__".join(relation), target) if is_hetero else None
        shape = EdgeShape(edge_type, pairs.shape[0], nodes[source].count, nodes[target].count)
        edges.append(EdgeFiles(shape, pairs, {}))
    with build_store(destination, options, overwrite) as builder:
        builder.record(source="IGB", reading={"label": label or _USUAL_LABELS})
        read_dataset((list(nodes.values()), edges), builder)


def _root(path: Path) -> Path:
    return path / "processed" if (path / "processed").is_dir() else path


def _node_files(folder: Path, is_hetero: bool, label: str | None) -> NodeFiles:
    """Returns the files of the node type in `folder`. Only papers have labels and a split."""
    labels, split = None, dict[str, Matrix]()
    stem = Path(label or _USUAL_LABELS).stem
    if folder.name == "paper":
        labels = _array(folder / f"{stem}.npy", None, 1)
    x = _array(folder / _FEATURES, None if labels is None else labels.shape[0])
    if labels is not None:
        # This is the split that IGB's own loader makes of its full homogeneous graph.
        count = _LABELLED.get((x.shape[0], stem), x.shape[0])
        cuts = 0, int(0.6 * count), int(0.6 * count) + int(0.2 * count), count
        bounds = zip(("train", "valid", "test"), cuts, cuts[1:], strict=False)
        split = {name: _Range(folder, start, stop) for name, start, stop in bounds}
    return NodeFiles(folder.name if is_hetero else None, x.shape[0], x, labels, {}, split)


def _array(path: Path, rows: int | None, width: int = _WIDTH) -> NpyFile:
    """Opens a `.npy` file, which in the large graphs is bare float32 without a header.

    The shape of a bare file follows from its size and `rows`, or without those, from `width`.
    """
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing from the dataset.")
    with path.open("rb") as file:
        if file.read(6) == np.lib.format.MAGIC_PREFIX:
            return NpyFile.at(path)
    size = path.stat().st_size
    width = size // 4 // rows if rows else width
    if size == 0 or width == 0 or size % (4 * width * (rows or 1)) != 0:
        raise ValueError(
            f"{path} has no header, and its {size} bytes are not whole rows of float32."
        )
    return NpyFile(path, np.dtype("<f4"), (size // 4 // width, width), False, 0)
