"""The ids that nodes had in the user's files."""

from typing import Any

import numpy as np
from torch import Tensor

from salient._arrays import Array
from salient._checks import brief
from salient.graph import values
from salient.store.mapping import StoredArray


class OriginalIds:
    """Indexed like a NumPy vector, of int64 or of `str` objects. Only what is asked for is read."""

    def __init__(self, ids: StoredArray, offsets: StoredArray | None) -> None:
        self._files = ids, offsets
        self._values = ids.array()
        self._offsets = None if offsets is None else offsets.array()

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.int64 if self._offsets is None else object)

    @property
    def checksum(self) -> str:
        """The same for the same ids in the same order."""
        return "".join(each.entry.checksum for each in self._files if each is not None)

    def __len__(self) -> int:
        return len(self._values) if self._offsets is None else len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Tensor):  # NumPy would take a tensor of one entry for a scalar.
            index = index.numpy(force=True)
        if self._offsets is None:
            return self._values[index]
        starts, stops = self._offsets[:-1][index], self._offsets[1:][index]
        bounds = zip(np.ravel(starts).tolist(), np.ravel(stops).tolist(), strict=True)
        texts = np.array([self._text(start, stop) for start, stop in bounds], object)
        return texts.reshape(np.shape(starts))[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return OriginalIds, self._files

    def __repr__(self) -> str:
        return f"OriginalIds({len(self)} ids, starting {self[:3].tolist()})"

    def _text(self, start: int, stop: int) -> str:
        if 0 <= start <= stop <= len(self._values):
            try:
                return str(self._values.data[start:stop], "utf-8")
            except UnicodeDecodeError:
                pass
        raise ValueError(
            f"{self._files[0].path} or its offsets are damaged: bytes {start} to {stop} are not "
            "an id."
        )


def encode_ids(name: str, ids: Any, count: int) -> tuple[Array, Array | None]:
    """The values and offsets that a store holds for a sequence of integers or of strings."""
    if isinstance(ids, OriginalIds):
        encoded = ids._values, ids._offsets
    elif not isinstance(ids, Tensor | np.ndarray | list | tuple):
        return encode_ids(name, np.atleast_1d(ids), count)
    elif len(ids) > 0 and all(isinstance(each, str) for each in ids):
        pieces = [each.encode() for each in ids]
        encoded = np.frombuffer(b"".join(pieces), np.uint8), np.cumsum([0, *map(len, pieces)])
    else:
        encoded = values.integers(name, ids, "or string ids"), None
        values.check_vector(name, encoded[0])
    if len(ids) != count:
        raise ValueError(f"{name} must have one entry per node ({count}), but is {brief(ids)}.")
    return encoded
