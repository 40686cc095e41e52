"""Generated datasets in OGB's layouts, written in blocks so that any size fits in memory."""

import contextlib
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from isal import igzip
from torch_geometric.data import Data

from salient._arrays import Array

_BLOCK_VALUES = 1 << 22


def products_like(work: Path, scale: float) -> Path:
    """ogbn-products' counts, in its csv.gz layout. Features have six decimals."""
    folder = work / f"products-{scale:g}"
    nodes, edges = int(2_449_029 * scale), int(61_859_140 * scale)
    if not folder.exists():
        with _generating(folder) as (root, random):
            labels = random.integers(47, size=nodes)
            pairs = (_endpoints(random, nodes, (size, 2)) for size in _block_sizes(edges, 2))
            features = _features(random, labels, 100)
            _write_csv(root / "raw/edge", pairs)
            _write_csv(root / "raw/node-feat", (x.astype(float).round(6) for x in features))
            _write_csv(root / "raw/node-label", [labels])
            _write_csv(root / "raw/num-node-list", [np.array([nodes])])
            _write_csv(root / "raw/num-edge-list", [np.array([edges])])
            _write_split(root / "split/sales_ranking", np.arange(nodes), 0.08, 0.1)
    return folder


def in_products_layout(data: Data, folder: Path) -> None:
    """Writes an undirected graph with masks as ogbn-products' files."""
    with _generating(folder) as (root, _):
        edges, x = (
            data.edge_index[:, data.edge_index[0] <= data.edge_index[1]].T.numpy(),
            data.x.numpy(),
        )
        for name, rows in (("edge", edges), ("node-feat", x), ("node-label", data.y.numpy())):
            _write_csv(root / "raw" / name, np.array_split(rows, 1 + rows.size // _BLOCK_VALUES))
        masks = {"train": data.train_mask, "valid": data.val_mask, "test": data.test_mask}
        for name, mask in masks.items():
            _write_csv(root / "split/sales_ranking" / name, [np.flatnonzero(mask.numpy())])


def papers_like(work: Path, scale: float) -> Path:
    """ogbn-papers100M's counts, in its layout of deflated zip64 members."""
    folder = work / f"papers100M-{scale:g}"
    nodes, edges = int(111_059_956 * scale), int(1_615_685_872 * scale)
    if not folder.exists():
        with _generating(folder) as (root, random):
            classes = random.integers(172, size=nodes)
            labelled = random.permutation(nodes)[: int(0.0139 * nodes)]
            labels = np.full((nodes, 1), np.nan, np.float32)
            labels[labelled, 0] = classes[labelled]
            (root / "raw").mkdir()
            np.savez_compressed(root / "raw/node-label.npz", node_label=labels)
            _write_split(root / "split/time", labelled, 0.78, 0.86)
            with zipfile.ZipFile(root / "raw/data.npz", "w", zipfile.ZIP_DEFLATED, True, 1) as npz:
                ends = (_endpoints(random, nodes, size) for size in _block_sizes(2 * edges, 1))
                years = [random.integers(1950, 2020, nodes)]
                _write_npy(npz, "edge_index", "<i8", (2, edges), ends)
                _write_npy(npz, "node_feat", "<f4", (nodes, 128), _features(random, classes, 128))
                _write_npy(npz, "node_year", "<i8", (nodes, 1), years)
                _write_npy(npz, "num_nodes_list", "<i8", (1,), [np.array([nodes])])
                _write_npy(npz, "num_edges_list", "<i8", (1,), [np.array([edges])])
    return folder


@contextlib.contextmanager
def _generating(folder: Path) -> Iterator[tuple[Path, np.random.Generator]]:
    print(f"Generating {folder}", flush=True)
    partial = folder.with_name(f"{folder.name}.partial")
    (partial / "split").mkdir(parents=True, exist_ok=True)
    yield partial, np.random.default_rng(0)
    partial.rename(folder)


def _block_sizes(rows: int, width: int) -> Iterator[int]:
    step = _BLOCK_VALUES // width
    return (min(step, rows - start) for start in range(0, rows, step))


def _endpoints(random: np.random.Generator, nodes: int, shape: Any) -> Array:
    """With skewed degrees, the well connected nodes being scattered over the ids."""
    ranks = (random.random(shape) ** 1.5 * nodes).astype(np.int64)
    return ranks * 2_654_435_761 % nodes


def _features(random: np.random.Generator, classes: Array, width: int) -> Iterator[Array]:
    means = random.standard_normal((classes.max() + 1, width), np.float32)
    for block in np.array_split(classes, 1 + len(classes) * width // _BLOCK_VALUES):
        yield random.standard_normal((len(block), width), np.float32) + means[block]


def _write_split(folder: Path, nodes: Array, *shares: float) -> None:
    parts = np.split(nodes, [int(share * len(nodes)) for share in shares])
    for name, part in zip(("train", "valid", "test"), parts, strict=True):
        _write_csv(folder / name, [part])


def _write_csv(stem: Path, blocks: Iterable[Array]) -> None:
    stem.parent.mkdir(exist_ok=True)
    with igzip.open(f"{stem}.csv.gz", "wb", compresslevel=3) as file:
        for block in blocks:
            columns = block.reshape(len(block), -1).T
            table = pa.table({str(number): column for number, column in enumerate(columns)})
            text = pa.BufferOutputStream()
            pa.csv.write_csv(table, text, pa.csv.WriteOptions(include_header=False))
            file.write(text.getvalue().to_pybytes())


def _write_npy(
    npz: zipfile.ZipFile, name: str, dtype: str, shape: tuple[int, ...], blocks: Iterable[Array]
) -> None:
    with npz.open(f"{name}.npy", "w", force_zip64=True) as file:
        header = {"descr": dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks:
            file.write(block.astype(dtype, copy=False).tobytes())
