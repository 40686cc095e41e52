"""This module maps ids, which are integers or text, to the numbers 0 to N - 1."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from salient import _native
from salient._arrays import Array


class IdMap:
    """A map numbers ids in the order of their arrival. It takes 7 and "7" for the same id."""

    def __init__(self) -> None:
        self._table = _native.IdTable()
        self.keeps_text = False
        """This is set once the table holds the ids as text, and not as 8-byte integers."""
        self._has_text_ids = False

    def __len__(self) -> int:
        return len(self._table)

    @property
    def memory(self) -> int:
        return self._table.memory

    def find(self, ids: pa.Array) -> Array:
        """Returns the number of each id, or -1 for an id that is unknown."""
        return self._look_up(ids, adds=False)

    def add(self, ids: pa.Array) -> Array:
        """Returns the number of each id, after giving new ids the next free numbers."""
        self._has_text_ids |= len(ids) > 0 and ids.type != pa.int64()
        return self._look_up(ids, adds=True)

    def ids(self) -> pa.Array:
        """Returns all ids, in the order of their numbers."""
        content, offsets = self._table.strings()
        if not self.keeps_text:
            return pa.array(content.view(np.int64))
        text = pa.LargeStringArray.from_buffers(len(self), *map(pa.py_buffer, (offsets, content)))
        return text if self._has_text_ids else text.cast(pa.int64())

    def _look_up(self, ids: pa.Array, *, adds: bool) -> Array:
        numbers = np.empty(len(ids), np.int64)
        if len(ids) == 0:
            return numbers
        if ids.type != pa.int64() and not self.keeps_text:
            known, self._table, self.keeps_text = self.ids(), _native.IdTable(), True
            self._look_up(known, adds=True)
        if self.keeps_text:
            content, offsets = text_buffers(ids)
        else:
            content, offsets = np.asarray(ids).view(np.uint8), np.arange(0, 8 * len(ids) + 1, 8)
        self._table.look_up(content, offsets, adds, numbers)
        return numbers


def text_buffers(ids: pa.Array) -> tuple[Array, Array]:
    """Returns the bytes of the ids as text, and the `len(ids) + 1` offsets that bound them."""
    text = ids.cast(pa.large_string())
    _, bounds, content = text.buffers()
    offsets = np.frombuffer(bounds, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(content or b"", np.uint8, int(offsets[-1])), offsets


def sort_from(ids: pa.Array, start: int) -> tuple[pa.Array, Array]:
    """Sorts the ids from position `start` on. Returns all ids, and each old position's new one."""
    later = ids[start:]
    is_text = later.type != pa.int64()
    order = np.asarray(pc.sort_indices(later)) if is_text else np.asarray(later).argsort()
    order = np.concatenate([np.arange(start), start + order.view(np.int64)])
    numbers = np.empty(len(ids), np.uint32)
    numbers[order] = np.arange(len(ids), dtype=np.uint32)
    return ids.take(order), numbers
