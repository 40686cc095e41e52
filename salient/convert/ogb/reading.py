"""This module streams an OGB dataset's files into a store, checking them on the way."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from salient._arrays import Array
from salient.convert.builder import Builder
from salient.convert.edges import EdgeBlock
from salient.convert.ogb.folders import DatasetFiles, EdgeFiles, NodeFiles
from salient.convert.ogb.link_split import write_link_split
from salient.convert.ogb.matrices import Matrix
from salient.convert.workspace import Workspace


def read_dataset(dataset: DatasetFiles, builder: Builder) -> None:
    """Checks that the dataset fits on disk, and adds its nodes and edges to `builder`."""
    nodes, edges = dataset
    features = [(files.count, files.features) for files in nodes if files.features is not None]
    num_nodes = sum(files.count for files in nodes)
    builder.expect(num_nodes, has_features=bool(features))
    store, scratch = builder.disk_needed(
        num_nodes,
        sum(count * matrix.width for count, matrix in features),
        [files.shape for files in edges],
    )
    copy = max((matrix.scratch_bytes for _, matrix in features), default=0)
    scratch = scratch + copy if builder.options.encodes else max(scratch, copy)
    builder.announce_disk(store, scratch, is_exact=True)
    for node_files in nodes:
        _add_nodes(node_files, builder)
    for edge_files in edges:
        shape, held_out = edge_files.shape, None
        if edge_files.split is not None:
            held_out = write_link_split(edge_files.split, shape.num_sources, builder)
        builder.add_edges(shape, functools.partial(_edges, edge_files, builder.workspace))
        if held_out:
            builder.manifest.edges[-1] = replace(builder.manifest.edges[-1], seeds=held_out)


def _add_nodes(files: NodeFiles, builder: Builder) -> None:
    workspace = builder.workspace
    if files.labels is not None:
        builder.add_attribute("y", "int64", _classes(files.labels, files.count, workspace))
    for name, matrix in files.others.items():
        blocks = _integers(matrix, files.count, 1, workspace)
        builder.add_attribute(name, "int64", (block[:, 0] for block in blocks))
    if (matrix_of_x := files.features) is not None:
        blocks = _rows(matrix_of_x, files.count, matrix_of_x.width, workspace)
        builder.add_features(str(matrix_of_x.location), blocks, files.count)
    split = {
        name: (block[:, 0] for block in _ids(matrix, None, [files.count], workspace))
        for name, matrix in files.split.items()
    }
    builder.add_nodes(files.type, files.count, split)


def _edges(files: EdgeFiles, workspace: Workspace) -> Iterator[EdgeBlock]:
    """Yields the edges of one type in blocks, each with its rows of the attributes' files."""
    shape = files.shape
    columns = {
        name: _integers(matrix, shape.count, 1, workspace) for name, matrix in files.others.items()
    }
    held = dict.fromkeys(columns, np.empty(0, np.int64))
    for pairs in _ids(files.pairs, shape.count, [shape.num_sources, shape.num_targets], workspace):
        attributes = {}
        for name, blocks in columns.items():  # An attribute's blocks end at other rows.
            while len(held[name]) < len(pairs):
                held[name] = np.append(held[name], next(blocks))
            attributes[name], held[name] = np.split(held[name], [len(pairs)])
        yield EdgeBlock(pairs[:, 0], pairs[:, 1], attributes)
    for blocks in columns.values():
        list(blocks)  # Reading to the end reveals any extra rows.


def _classes(matrix: Matrix, count: int, workspace: Workspace) -> Iterator[Array]:
    """Yields the class labels in blocks, with -1 for a missing one."""
    done = 0
    for block in _rows(matrix, count, 1, workspace):
        labels = np.where(np.isnan(block[:, 0]), -1.0, block[:, 0])
        is_class = (labels == labels.round()) & (labels >= -1) & (labels < 2**31)
        if not is_class.all():
            row = int(is_class.argmin())
            raise ValueError(
                f"{matrix.location}, row {done + row + 1}: {labels[row]} is not a class."
            )
        done += len(block)
        yield labels


def _ids(
    matrix: Matrix, count: int | None, limits: list[int], workspace: Workspace
) -> Iterator[Array]:
    """Yields blocks of node ids, checking that each column stays below its entry in `limits`."""
    done = 0
    for block in _integers(matrix, count, len(limits), workspace):
        for ids, limit in zip(block.T, limits, strict=True):
            if len(ids) > 0 and not 0 <= ids.min() <= ids.max() < limit:
                row = int(np.argmax((ids < 0) | (ids >= limit)))
                raise ValueError(
                    f"{matrix.location}, row {done + row + 1}: there is no node {ids[row]}, "
                    f"since the dataset has {limit} of them."
                )
        done += len(block)
        yield block


def _integers(
    matrix: Matrix, count: int | None, width: int, workspace: Workspace
) -> Iterator[Array]:
    """Yields the matrix's blocks as int64, and refuses numbers that are not whole."""
    for block in _rows(matrix, count, width, workspace):
        if block.dtype.kind == "f" and not (np.isfinite(block) & (block == block.round())).all():
            raise ValueError(f"{matrix.location} must hold integers, but has other numbers.")
        yield block.astype(np.int64, copy=False)


def _rows(matrix: Matrix, count: int | None, width: int, workspace: Workspace) -> Iterator[Array]:
    """Yields the matrix's blocks, checking its `width` and, if given, its `count` of rows."""
    done = 0
    for block in matrix.blocks(workspace):
        if block.shape[1] != width or block.dtype.kind not in "fiu":
            raise ValueError(
                f"{matrix.location} must have {width} columns of numbers, but has "
                f"{block.shape[1]} of {block.dtype}."
            )
        done += len(block)
        if count is not None and done > count:
            raise ValueError(f"{matrix.location} must have {count} rows, but has more.")
        yield block
    if count is not None and done < count:
        raise ValueError(f"{matrix.location} must have {count} rows, but has {done}.")
