"""This module notices when the training loop changes attributes that workers read ahead of it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from salient._arrays import as_array
from salient.features.rows import is_plain_memory
from salient.graph.attributes import Attribute
from salient.graph.minibatch import MiniBatch
from salient.graph.sharing import Snapshot

_MOST_WHOLE_BYTES = 256 << 10
_MOST_COMPARED_BYTES, _MOST_COMPARED_ROWS = 16 << 10, 128


class WriteWatch:
    """A watch sees every assignment to an attribute, and every write that torch counts.

    torch does not count writes through NumPy or `.data`, so values are compared too: all those of a
    small attribute, and of a large one some evenly spaced rows and each batch's first rows.
    """

    def __init__(self, data: Any, attributes: Sequence[Attribute]) -> None:
        self._data, self._held = data, _values_in(data)
        watched = [attribute for attribute in attributes if is_plain_memory(attribute.value)]
        self._values = [attribute.value for attribute in watched]
        self._versions = Snapshot(self._values)
        self._rows = [_ComparedRows(attribute) for attribute in watched]
        self._latest_has_changed: Callable[[], bool] = lambda: False

    @property
    def has_seen_change(self) -> bool:
        held = _values_in(self._data)
        is_same = len(held) == len(self._held) and all(map(operator.is_, held, self._held))
        # The versions come before the rows, since they also show that a tensor's memory has moved.
        is_same = is_same and self._versions.matches(self._values)
        return (
            not is_same
            or any(rows.have_changed() for rows in self._rows)
            or self._latest_has_changed()
        )

    def follow(self, batch: MiniBatch) -> None:
        """Watches this batch's rows, since a loop most likely writes those of its latest batch."""
        self._latest_has_changed = self.guard(batch)

    def guard(self, batch: MiniBatch) -> Callable[[], bool]:
        """Returns a test of whether the batch's first rows have been written to since this call."""
        copies = []
        for rows in self._rows:
            if len(ids := rows.ids(batch)) > 0:
                copies.append((rows, ids, rows.read(ids)))
        return lambda: any(rows.read(ids) != copy for rows, ids, copy in copies)


class _ComparedRows:
    def __init__(self, attribute: Attribute) -> None:
        value, self._attribute = attribute.value, attribute
        array = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
        self._array = array = np.moveaxis(array, attribute.axis, 0)
        self._is_whole = array.nbytes <= _MOST_WHOLE_BYTES
        self._count = min(_MOST_COMPARED_BYTES // max(array[:1].nbytes, 1) + 1, _MOST_COMPARED_ROWS)
        self._spaced = array if self._is_whole else array[:: len(array) // self._count + 1]
        self._spaced_values = self._spaced.tobytes()

    def have_changed(self) -> bool:
        return self._spaced.tobytes() != self._spaced_values

    def ids(self, batch: MiniBatch) -> Any:
        """Returns the batch's first ids, or none if every row is compared anyway."""
        attribute = self._attribute
        ids: Any = batch.on_host.get(attribute.ids_key)
        if ids is None and attribute.level == "node":  # The device has sampled the batch.
            ids = batch.seeds.get(attribute.store)  # type: ignore[arg-type]
        return () if ids is None or self._is_whole else np.asarray(ids)[: self._count].copy()

    def read(self, ids: Any) -> bytes:
        return bytes(self._array[ids].tobytes())


def _values_in(data: Any) -> list[Any]:
    return [value for store in data.stores for value in store._mapping.values()]
