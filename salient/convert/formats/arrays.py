"""This module reads NumPy's `.npy` and `.npz` files as tables."""

import functools
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from salient._arrays import Array
from salient.convert.formats.table import Blocks, Table
from salient.convert.names import USUAL_NAMES, simplify
from salient.convert.npy import NpyFile
from salient.convert.workspace import Workspace

_EDGE_NAMES = ("edgeindex", "edges", "edgelist")
_SCIPY_NAMES = {"format", "shape", "data"}
_SCIPY_INDEXES = {
    "csr": {"target": "indices"},
    "csc": {"source": "indices"},
    "coo": {"source": "row", "target": "col"},
}
_EDGE_VALUES = USUAL_NAMES["--weight"] | USUAL_NAMES["--time"]


class _Column(NamedTuple):
    """This is one column of a table, which is a slice of the columns of an array."""

    name: str
    blocks: Callable[[int], Iterator[Array]]
    """This yields the array in blocks of the given length. Columns of one array all use it."""
    span: slice
    width: int = 1


class ArrayTable(Table):
    """This is a table whose columns come from NumPy arrays with the same number of rows."""

    is_array = True

    def __init__(self, path: Path, columns: list[_Column], rows: int, workspace: Workspace) -> None:
        self.path, self._columns, self._workspace = path, columns, workspace
        self.names, self.estimated_rows = [column.name for column in columns], rows

    def width_of(self, column: int) -> int:
        return self._columns[column].width

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        rows = self._workspace.rows_per_block(
            8 * sum(column.width for column in self._columns), len(columns)
        )
        chosen = [self._columns[column] for column in columns]
        streams = {array_column.blocks: array_column.blocks(rows) for array_column in chosen}
        for number, blocks in enumerate(zip(*streams.values(), strict=True)):
            by_source = dict(zip(streams, blocks, strict=True))
            places = number * rows + np.arange(1, 1 + len(blocks[0]))
            yield (
                places,
                [
                    self._to_arrow(by_source[array_column.blocks][:, array_column.span])
                    for array_column in chosen
                ],
            )

    def _to_arrow(self, block: Array) -> pa.Array:
        flat = block.ravel()
        if flat.dtype.kind not in "biufUSM" or flat.dtype == np.longdouble:
            raise ValueError(f"{self.path} holds {flat.dtype}, which cannot be converted.")
        try:
            if flat.dtype.kind == "M" and np.datetime_data(flat.dtype)[0] not in ("ms", "us", "ns"):
                flat = flat.astype("datetime64[s]")  # pyarrow lacks months, minutes and others.
            values = pa.array(flat.astype(np.float32) if flat.dtype == np.float16 else flat)
            if flat.dtype.kind in "US":
                values = values.cast(pa.string())
        except (OverflowError, UnicodeError, pa.ArrowException) as error:
            raise ValueError(
                f"{self.path} holds {flat.dtype} that is unreadable: {error}"
            ) from None
        width = block.shape[1]
        return values if width == 1 else pa.FixedSizeListArray.from_arrays(values, width)


def edge_table(path: Path, archive: zipfile.ZipFile | None, workspace: Workspace) -> ArrayTable:
    """Returns the edges in a `.npy` file, or in the `.npz` file that `archive` has open."""
    files = _arrays_in(path, archive)
    if files.keys() > _SCIPY_NAMES:
        return _sparse_matrix(path, files, workspace)
    name = next((name for name in files if simplify(name) in _EDGE_NAMES or len(files) == 1), None)
    if name is None:
        vectors = [files[end] for end in _ends_in(files)] or list(files.values())
        lengths = [file.shape[0] for file in vectors if len(file.shape) == 1]
        return _aligned(path, [], files, max(lengths, default=0), workspace)
    pairs = _by_edge(files.pop(name), name)
    columns = _each_column(pairs, workspace)
    return _aligned(path, columns, files, pairs.shape[0], workspace)


def node_table(
    path: Path, archive: zipfile.ZipFile | None, by_column: bool, workspace: Workspace
) -> ArrayTable:
    """Returns the nodes in a `.npy` or `.npz` file.

    A single matrix is one column of vectors, unless `by_column` makes a table column of each of its
    columns.
    """
    files = _arrays_in(path, archive)
    if files.keys() > _SCIPY_NAMES:
        raise ValueError(f"{path} is a sparse matrix, but features must be dense. Use toarray().")
    ends = _ends_in(files)
    files = {
        name: file
        for name, file in files.items()
        if name not in ends and not simplify(name).startswith("edge")
    }
    # The largest array tells the number of nodes, unless it may have a row per edge.
    shaped = [
        file for name, file in files.items() if file.shape and simplify(name) not in _EDGE_VALUES
    ]
    shaped = shaped or [file for file in files.values() if file.shape]
    rows = max(shaped, key=lambda file: np.prod(file.shape)).shape[0] if shaped else 0
    if archive is None and by_column and shaped and shaped[0].width > 0:
        return ArrayTable(path, _each_column(shaped[0], workspace), rows, workspace)
    return _aligned(path, [], files, rows, workspace)


def _arrays_in(path: Path, archive: zipfile.ZipFile | None) -> dict[str, NpyFile]:
    if archive is None:
        return {"": NpyFile.at(path)}
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    if not archive.namelist():
        raise ValueError(f"{path} is empty: it has no arrays.")
    if not names:
        raise ValueError(
            f"{path} is a zip archive or a workbook, not a .npz. Unpack it, or save it as CSV."
        )
    return {name.removesuffix(".npy"): NpyFile.at(zipfile.Path(archive, name)) for name in names}


def _ends_in(files: dict[str, NpyFile]) -> list[str]:
    """Returns the names of the source and destination arrays, or nothing unless both exist."""
    sources, targets = (
        [name for name in files if simplify(name) in USUAL_NAMES[option]]
        for option in ("--src", "--dst")
    )
    return sources + targets if sources and targets else []


def _by_edge(file: NpyFile, name: str) -> NpyFile:
    """Returns the array with a row per edge, transposing it if it has PyG's shape `[2, E]`."""
    if len(file.shape) != 2 or (
        file.shape[0] != 2 and not 2 <= file.shape[1] <= max(file.shape[0], 4)
    ):
        raise ValueError(
            f"{file.location} must have the shape [2, edges] or [edges, 2 or more], but has "
            f"{list(file.shape)}."
        )
    if file.shape[0] == file.shape[1] > 4:
        raise ValueError(
            f"{file.location} is square, like an adjacency matrix. Save its edges instead, as "
            "numpy.argwhere(matrix) gives them."
        )
    if file.shape == (2, 2) and simplify(name) != "edgeindex":
        raise ValueError(
            f"{file.location} has the shape [2, 2], so its edges could be its rows or its columns. "
            "Save it in a .npz, as edge_index or as src and dst."
        )
    return file.transposed if file.shape[0] == 2 else file


def _each_column(file: NpyFile, workspace: Workspace) -> list[_Column]:
    blocks = functools.partial(file.blocks, workspace)
    return [_Column("", blocks, slice(number, number + 1)) for number in range(file.width)]


def _aligned(
    path: Path, columns: list[_Column], files: dict[str, NpyFile], rows: int, workspace: Workspace
) -> ArrayTable:
    """Returns a table of `columns` and of every array in `files` that has `rows` rows."""
    left_out = []
    for name, file in files.items():
        if file.width == 0:
            left_out.append((name, f"{list(file.shape)} has no columns"))
        elif file.shape[:1] == (rows,):
            blocks = functools.partial(file.blocks, workspace)
            columns.append(_Column(name, blocks, slice(None), file.width))
        else:
            left_out.append((name, f"{list(file.shape)} does not have {rows} rows"))
    if not columns:
        raise ValueError(
            f"{path} has no array that could be its table. "
            "Save one with a row for each node or edge."
        )
    table = ArrayTable(path, columns, rows, workspace)
    table.left_out = left_out
    return table


def _sparse_matrix(path: Path, files: dict[str, NpyFile], workspace: Workspace) -> ArrayTable:
    """Returns the entries of a matrix that `scipy.sparse.save_npz` wrote, as edges."""

    def require(condition: object, problem: str) -> None:
        if not condition:
            raise ValueError(f"{path} is a damaged sparse matrix: {problem}.")

    def read_vector(name: str, kinds: str) -> Array:
        file = files[name]
        require(file.dtype.kind in kinds and len(file.shape) < 2, f"{name} has the wrong type")
        vector = replace(file, shape=file.shape or (1,))
        return np.concatenate([np.empty((0, 1), file.dtype), *vector.blocks(workspace)])[:, 0]

    # SciPy has written the format both as bytes and as UTF-32.
    sparse_format = read_vector("format", "SU").tobytes().replace(b"\0", b"").decode("latin-1")
    if sparse_format not in _SCIPY_INDEXES:
        raise ValueError(
            f"{path} must be a CSR, CSC or COO matrix, but is {sparse_format} or damaged."
        )
    size = read_vector("shape", "iu").tolist()
    require(len(size) in (1, 2) and min(size) >= 0, f"its shape is {size}")
    names = _SCIPY_INDEXES[sparse_format] | {"weight": "data"}
    require(files.keys() >= {*names.values()}, f"it needs the arrays {list(names.values())}")
    arrays = {column: files[name] for column, name in names.items()}
    shapes = {file.shape for file in arrays.values()}
    require(len(shapes) == 1 and len(min(shapes)) == 1, "its entries are not vectors of one length")
    count, major = files["data"].shape[0], []
    if sparse_format != "coo":
        offsets = read_vector("indptr", "iu").astype(np.int64) if "indptr" in files else np.zeros(0)
        is_rising = len(offsets) > 0 and (offsets[:-1] <= offsets[1:]).all()
        require(
            is_rising and (offsets[0], offsets[-1]) == (0, count),
            f"indptr must rise from 0 to {count}",
        )

        def expand_offsets(rows: int) -> Iterator[Array]:
            for start in range(0, count, rows):
                positions = np.arange(start, min(start + rows, count))
                yield np.searchsorted(offsets, positions, "right")[:, None] - 1

        major = [
            _Column("source" if sparse_format == "csr" else "target", expand_offsets, slice(None))
        ]
    table = _aligned(path, major, arrays, count, workspace)
    table.size = size[0], size[-1]
    return table
