"""This module opens an `x` that is encoded, or that is to stay on disk."""

from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from salient._arrays import Array
from salient.features.files import FeatureFile
from salient.features.media import ChunkedFile, PlainFile
from salient.features.part_rows import Partition, PartRows
from salient.features.slicing import HostRows
from salient.features.store_rows import HostBudget, RowOrder, StoreRows
from salient.features.stored import StoredFeatures
from salient.store.manifest import DTYPES, ArrayFile, Features, Nodes
from salient.store.mapping import StoredArray

_opened_with: WeakKeyDictionary[HostRows, tuple[Any, ...]] = WeakKeyDictionary()


def open_features(
    values: StoredArray, encoding: Features | None, count: int, budget: HostBudget | None
) -> StoredFeatures:
    """Opens `x` as a read-only tensor. With a `budget`, it is read from disk and never mapped."""
    rows = _open_rows(values, encoding, count, budget)
    _opened_with[rows] = values, encoding, count, budget
    return _as_tensor(rows)


def open_part_features(folder: Path, nodes: Nodes, partition: Partition) -> StoredFeatures | None:
    """Adds one node type of this rank's part to `partition`.

    Returns the type's `x` if that is divided among the parts, and otherwise None.
    """
    assert nodes.share is not None
    stored = StoredArray(folder, nodes.share.owners)
    partition.owners[nodes.type] = owners = stored.array()
    is_in_range = owners.max(initial=0) <= max(partition.parts)
    if not is_in_range or np.count_nonzero(owners == partition.part) != nodes.share.count:
        raise ValueError(f"{stored.path} is damaged: it does not match the part's rows.")
    if (x := nodes.features) is None:
        return None
    local_rows = _open_rows(StoredArray(folder, x.values), x, nodes.share.count, None)
    partition.features[nodes.type] = rows = PartRows(local_rows, partition, nodes.type)
    return _as_tensor(rows)


def _for_another_process(x: StoredFeatures) -> tuple[Any, ...]:
    """Pickles `x` for another process, which then opens the store itself.

    An ordinary pickle may outlive the store, so it holds the values instead.
    """
    if x.rows not in _opened_with:
        raise TypeError(
            "x is in parts, so it cannot leave its rank. Call salient.load in each process."
        )
    return open_features, _opened_with[x.rows]


def _as_tensor(rows: HostRows) -> StoredFeatures:
    from salient.features.stored_tensor import StoredTensor

    ForkingPickler.register(StoredTensor, _for_another_process)
    return StoredTensor(rows)


def _open_rows(
    values: StoredArray, encoding: Features | None, count: int, budget: HostBudget | None
) -> StoreRows:
    if encoding is None:
        shape, dtype = tuple(values.entry.shape), DTYPES[values.entry.dtype]
        medium = PlainFile(_open(values, budget))
        return StoreRows(shape, dtype, medium, None, None, budget)
    order = scales = None
    if encoding.row_of is not None:
        row_of = _beside(values, encoding.row_of)
        order = RowOrder(row_of.array(), row_of.path)
    if encoding.scales is not None:
        scales = _beside(values, encoding.scales).array().copy()
    shape, dtype = (count, encoding.width), DTYPES[encoding.dtype]
    return StoreRows(shape, dtype, _medium(values, encoding, count, budget), order, scales, budget)


def _medium(
    values: StoredArray, encoding: Features, count: int, budget: HostBudget | None
) -> Array | PlainFile | ChunkedFile:
    if encoding.chunks is not None:
        offsets, rows = _beside(values, encoding.chunks.offsets), encoding.chunks.rows
        file, size = _open(values, budget), values.entry.size
        return ChunkedFile(file, size, offsets.array(), offsets.path, min(rows, count), count)
    if budget is not None:
        return PlainFile(_open(values, budget))
    return values.array()


def _open(values: StoredArray, budget: HostBudget | None) -> FeatureFile:
    values.check_size()
    return FeatureFile(values.path, is_direct=budget is not None)


def _beside(values: StoredArray, entry: ArrayFile) -> StoredArray:
    return StoredArray(values.folder, entry)
