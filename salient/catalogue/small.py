"""This module reads two small public graphs from their published files."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.io import read_planetoid_data
from torch_geometric.utils import to_undirected

_CORA_SUFFIXES = ("x", "tx", "allx", "y", "ty", "ally", "graph", "test.index")


def read_cora(folder: Path) -> Data:
    """Reads Cora, with the split of Yang et al. (2016).

    Its files are pickles, and so must come from a trusted source.
    """
    for suffix in _CORA_SUFFIXES:
        _require(folder / f"ind.cora.{suffix}", "github.com/kimiyoung/planetoid, under data/")
    try:
        return read_planetoid_data(str(folder), "cora")
    except Exception as error:  # Unpickling a damaged file can raise anything.
        raise ValueError(f"The ind.cora.* files in {folder} are damaged: {error!r}") from error


def is_cora(folder: Path) -> bool:
    return (folder / "ind.cora.graph").is_file()


@contextlib.contextmanager
def cora_as_npz(folder: Path) -> Iterator[Path]:
    """Yields Cora as a temporary `.npz` file, so that it converts like any other table."""
    with tempfile.TemporaryDirectory() as scratch:
        arrays = {name: value.numpy() for name, value in read_cora(folder).items()}
        path = Path(scratch, "cora.npz")
        np.savez(path, **arrays)
        yield path


def read_tolokers(folder: Path) -> Data:
    """Reads Tolokers, with standardised features and the first split of Platonov et al. (2023)."""
    path = folder / "tolokers.npz"
    _require(path, "github.com/yandex-research/heterophilous-graphs, under data/")
    try:
        with np.load(path) as file:
            arrays = {name: torch.from_numpy(file[name]) for name in file.files}
        x = arrays["node_features"].float()
        return Data(
            x=(x - x.mean(0)) / x.std(0),
            y=arrays["node_labels"].long(),
            edge_index=to_undirected(arrays["edges"].long().T, num_nodes=len(x)),
            **{f"{split}_mask": arrays[f"{split}_masks"][0] for split in ("train", "val", "test")},
        )
    except Exception as error:  # Reading a damaged archive can raise anything.
        raise ValueError(f"{path} is damaged, or is not the tolokers graph: {error!r}") from error


def _require(path: Path, origin: str) -> None:
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} does not exist. Get it from {origin}, or set data.path to its folder."
        )
