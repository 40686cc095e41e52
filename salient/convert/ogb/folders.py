"""This module finds a graph's files in OGB's homogeneous, heterogeneous and binary folders."""

import contextlib
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from salient._checks import size_text
from salient.convert.edges import WEIGHT, EdgeShape, Reverses
from salient.convert.npy import NpyFile
from salient.convert.ogb.matrices import CsvMatrix, Matrix, read_small_table
from salient.convert.ogb.registry import Dataset
from salient.convert.streams import Location, naming_damage, open_bytes, size_of
from salient.convert.workspace import Workspace, require_disk
from salient.graph.overlaps import SPLITS
from salient.graph.topology import EdgeType, NodeType, ends


@dataclass(frozen=True)
class NodeFiles:
    """These are the files of one node type. `others` has its further attributes, by name."""

    type: NodeType
    count: int
    features: Matrix | None
    labels: Matrix | None
    others: dict[str, Matrix]
    split: dict[str, Matrix]


@dataclass(frozen=True)
class EdgeFiles:
    """These are the files of one edge type. `others` has its attributes, by name."""

    shape: EdgeShape
    pairs: Matrix
    others: dict[str, Matrix]
    split: Location | None = None
    """This is the folder of the held-out links, if the dataset has any."""


DatasetFiles = tuple[list[NodeFiles], list[EdgeFiles]]


def find_files(
    dataset: Dataset, root: Location, workspace: Workspace, stack: contextlib.ExitStack
) -> DatasetFiles:
    """Returns the files of each node type and edge type, readable until `stack` closes."""
    raw, split = root / "raw", root / "split" / dataset.split
    if dataset.is_binary:
        return _binary(dataset, raw, split, workspace, stack)
    if dataset.is_hetero:
        return _heterogeneous(dataset, raw, split)
    nodes = NodeFiles(
        None,
        _count(raw / "num-node-list.csv.gz"),
        _csv(raw, "node-feat", np.float32),
        None if dataset.is_for_links else _csv(raw, "node-label", np.float64),
        {name: _csv(raw, name) for name in dataset.node_files},
        {} if dataset.is_for_links else {name: _csv(split, name) for name in SPLITS},
    )
    edges = _csv_edges(dataset, raw, None, {None: nodes.count})
    return [nodes], [replace(edges, split=split) if dataset.is_for_links else edges]


def _heterogeneous(dataset: Dataset, raw: Location, split: Location) -> DatasetFiles:
    path = raw / "num-node-dict.csv.gz"
    counts: dict[NodeType, int] = {
        name: _as_count(path, [cell]) for name, cell in _by_type(path).items()
    }
    has_labels = _by_type(raw / "nodetype-has-label.csv.gz")
    has_split = _by_type(split / "nodetype-has-split.csv.gz")
    nodes = []
    for name in sorted(map(str, counts)):
        folder, features, labels, others, splits = raw / "node-feat" / name, None, None, {}, {}
        if has_labels.get(name) == "True":
            labels = _csv(raw / "node-label" / name, "node-label", np.float64)
        if labels is not None or folder.exists():
            features = _csv(folder, "node-feat", np.float32)
            others = {attribute: _csv(folder, attribute) for attribute in dataset.node_files}
        if has_split.get(name) == "True":
            splits = {split_name: _csv(split / name, split_name) for split_name in SPLITS}
        nodes.append(NodeFiles(name, counts[name], features, labels, others, splits))

    edges = []
    for row in sorted(read_small_table(path := raw / "triplet-type-list.csv.gz")):
        if len(row) != 3 or not {row[0], row[2]} <= counts.keys():
            raise ValueError(f"{path} lists {row}, which does not join two of {list(counts)}.")
        folder = raw / "relations" / "___".join(row)
        edges.append(_csv_edges(dataset, folder, (row[0], row[1], row[2]), counts))
    return nodes, edges


def _binary(
    dataset: Dataset,
    raw: Location,
    split: Location,
    workspace: Workspace,
    stack: contextlib.ExitStack,
) -> DatasetFiles:
    splits = {name: _csv(split, name) for name in SPLITS}
    labels, data = (
        _open_npz(raw / name, workspace, stack) for name in ("node-label.npz", "data.npz")
    )

    def count(name: str) -> int:
        file = NpyFile.at(data / f"{name}.npy")
        cells = [str(value) for block in file.blocks(workspace) for value in block.flat]
        return _as_count(file.location, cells)

    nodes = NodeFiles(
        None,
        count("num_nodes_list"),
        NpyFile.at(data / "node_feat.npy"),
        NpyFile.at(labels / "node_label.npy"),
        {name: NpyFile.at(data / f"{name}.npy") for name in dataset.node_files},
        splits,
    )
    shape = EdgeShape(None, count("num_edges_list"), nodes.count, nodes.count)
    return [nodes], [EdgeFiles(shape, NpyFile.at(data / "edge_index.npy").transposed, {})]


def _open_npz(
    location: Location, workspace: Workspace, stack: contextlib.ExitStack
) -> zipfile.Path:
    """Opens a `.npz` file, after copying it to scratch if it is inside another archive."""
    with open_bytes(location) as source:
        if isinstance(location, zipfile.Path):
            # Reading an archive needs random access, which a member of another archive lacks.
            path = workspace.scratch / location.name
            size = size_of(location)
            require_disk(workspace.scratch, size, f"Unpacking {location}")
            title = f"Unpacking {location.name}, which needs {size_text(size)} of disk"
            with path.open("wb") as copy, workspace.report.step(title, size) as advance:
                while chunk := source.read(1 << 20):
                    advance(copy.write(chunk))
        else:
            path = Path(location)
    with naming_damage(location):
        archive = stack.enter_context(zipfile.ZipFile(path))
    archive.filename = str(location)
    return zipfile.Path(archive)


def _csv_edges(
    dataset: Dataset, folder: Location, edge_type: EdgeType, counts: dict[NodeType, int]
) -> EdgeFiles:
    source, target = ends(edge_type)
    shape = EdgeShape(
        edge_type,
        _count(folder / "num-edge-list.csv.gz"),
        counts[source],
        counts[target],
        {name: "float32" if name == WEIGHT else "int64" for name in dataset.edge_files},
        Reverses.ALL if dataset.adds_reverses else Reverses.NONE,
    )
    return EdgeFiles(
        shape, _csv(folder, "edge"), {name: _csv(folder, name) for name in dataset.edge_files}
    )


def _csv(folder: Location, name: str, dtype: type = np.int64) -> Matrix:
    location = folder / f"{name}.csv.gz"
    if not location.is_file():  # Fail now, and not after an hour's work on the other files.
        raise FileNotFoundError(f"{location} is missing from the dataset.")
    return CsvMatrix(location, dtype)


def _count(location: Location) -> int:
    return _as_count(location, [cell for row in read_small_table(location) for cell in row])


def _as_count(location: Location, cells: list[str]) -> int:
    if len(cells) != 1 or not cells[0].isdecimal():
        raise ValueError(f"{location} must hold one count, but starts with {cells[:3]}.")
    return int(cells[0])


def _by_type(location: Location) -> dict[str, str]:
    """Reads a file with a line of node types and a line of values, and returns them as a dict."""
    rows = read_small_table(location)
    if len(rows) != 2 or len(rows[0]) != len(rows[1]):
        raise ValueError(f"{location} must have a line of node types and a line of values.")
    return dict(zip(*rows, strict=True))
