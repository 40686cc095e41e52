"""This module reads the typed formats that Arrow supports: Parquet, Feather and JSON lines."""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from salient.convert.formats.json_lines import JsonLines
from salient.convert.formats.table import Blocks, Table
from salient.convert.streams import read_ahead
from salient.convert.workspace import Workspace

PANDAS_INDEX = "__index_level_0__"
_OPENERS: dict[str, Callable[[Path], Any]] = {
    "Parquet": functools.partial(pa.dataset.dataset, format="parquet"),
    "Feather": functools.partial(pa.dataset.dataset, format="ipc"),
    "JSON lines": JsonLines,
}
_MEASURED_ROWS = 32
# Reading a column of Parquet holds a page and a dictionary, both compressed and uncompressed.
_BYTES_PER_OPEN_COLUMN = 4 << 20
_TEXT = pa.string(), pa.large_string(), pa.string_view(), pa.null()


class ArrowTable(Table):
    def __init__(self, path: Path, kind: str, workspace: Workspace) -> None:
        self.path, self._kind, self._workspace = path, kind, workspace
        with self._naming_faults():
            self._dataset = _OPENERS[kind](path)
            schema = self._dataset.schema
            self.names, self.estimated_rows = schema.names, self._dataset.count_rows()
            self._range = self._find_index(schema.pandas_metadata or {})
        if not self.names:
            raise ValueError(f"{path} is empty: it has no columns.")
        if len(set(self.names)) < len(self.names):
            raise ValueError(
                f"{path} has several columns of one name: {self.names}. "
                "Give each column its own name."
            )
        self._widths: dict[int, int] = {}
        self._cell_bytes: dict[int, int] = {}
        self._measure(
            [
                column
                for column, dtype in enumerate(schema.types)
                if not pa.types.is_primitive(dtype)
            ]
        )

    def width_of(self, column: int) -> int:
        return self._widths.get(column, 1)

    def fields_of(self, column: int) -> list[str]:
        kind = self._dataset.schema.types[column]
        return [field.name for field in kind] if pa.types.is_struct(kind) else []

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        row_bytes = sum(
            max(8 * self.width_of(column), self._cell_bytes.get(column, 0)) for column in columns
        )
        rows = self._workspace.rows_per_block(row_bytes, len(columns))
        if most_rows is None:
            return read_ahead(self._read(columns, rows, None))
        return self._read(columns, min(rows, most_rows), -(-most_rows // rows))

    def _read(self, columns: Sequence[int], rows: int, most_batches: int | None) -> Blocks:
        """Yields blocks of `rows` rows, and computes pandas' range index, which is not stored."""
        stored = [column for column in columns if self._range is None or column != self.index]
        names, done = [self.names[column] for column in stored or [0]], 0
        with self._naming_faults():
            for batch in self._batches(names, rows, most_batches):
                numbers = np.arange(done, done + len(batch[0]))
                done += len(batch[0])
                found = dict(zip(stored, map(_plain, batch), strict=False))
                if self._range is not None and self.index is not None:
                    found[self.index] = pa.array(self._range[0] + self._range[1] * numbers)
                yield numbers + 1, [found[column] for column in columns]

    def _measure(self, columns: list[int]) -> None:
        """Records the bytes and values per cell of these columns, judging by the first rows."""
        if not columns:
            return
        for places, arrays in self._read(columns, _MEASURED_ROWS, 1):
            for column, array in zip(columns, arrays, strict=True):
                self._cell_bytes[column] = array.nbytes // len(places)
                if pa.types.is_nested(array.type):
                    self._widths[column] = len(array[0].as_py() or [0])
            return

    def _batches(self, names: list[str], rows: int, most: int | None) -> Iterator[list[pa.Array]]:
        """Yields the named columns in batches. `most` is how many are needed, if that is known."""
        if self._kind != "Parquet":
            options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
            for batch in self._dataset.to_batches(names, batch_size=rows, **options):
                if batch.num_rows > 0:
                    yield batch.columns
            return
        # The dataset API is avoided, since it would hold a whole row group, however large.
        with pa.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            step = max(16, self._workspace.memory // 8 // _BYTES_PER_OPEN_COLUMN)
            groups = [names[first : first + step] for first in range(0, len(names), step)]
            streams = [itertools.islice(_columns_of(file, group, rows), most) for group in groups]
            if len(streams) == 1:
                yield from streams[0]
            else:
                yield from _one_at_a_time(streams, self._workspace.scratch)

    def _find_index(self, pandas: dict[str, Any]) -> tuple[int, int] | None:
        """Sets `index` and `named_index` from pandas' metadata.

        A range index is not stored as a column, so its start and step are returned. Otherwise the
        result is None.
        """
        levels = [name for name in pandas.get("index_columns", ()) if name in self.names]
        self.named_index = [self.names.index(name) for name in levels if not name.startswith("__")]
        match pandas.get("index_columns"):
            case [str(name)] if name in self.names:
                self.index = self.names.index(name)
            case [{"start": int(start), "step": int(step), "stop": int(stop), "name": name}]:
                is_whole = step != 0 and len(range(start, stop, step)) == self.estimated_rows
                if is_whole and (name, start, step) != (None, 0, 1) and name not in self.names:
                    self.index = len(self.names)
                    self.names.append(PANDAS_INDEX if name is None else str(name))
                    return start, step
        return None

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        """Adds the file's path and format to any error in reading it."""
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            raise ValueError(f"{self.path} cannot be read as {self._kind}: {error}") from error


def _columns_of(file: Any, names: list[str], rows: int) -> Iterator[list[pa.Array]]:
    """Yields Parquet columns in blocks of `rows` rows, of which only the last may be shorter.

    Arrow's own batches end early wherever a dictionary changes.
    """
    pending: list[pa.Array] = []
    for batch in file.iter_batches(rows, columns=names, use_threads=False):
        found = dict(zip(batch.schema.names, map(_decoded, batch.columns), strict=True))
        arrays = [found[name] for name in names]
        pending = (
            list(map(pa.concat_arrays, zip(pending, arrays, strict=True))) if pending else arrays
        )
        if len(pending[0]) >= rows:
            yield [array[:rows] for array in pending]
            pending = [array[rows:] for array in pending if len(array) > rows]
    if pending:
        yield pending


def _one_at_a_time(
    streams: Sequence[Iterator[list[pa.Array]]], scratch: Path
) -> Iterator[list[pa.Array]]:
    """Yields the blocks of all the streams side by side.

    Each stream is first copied to a temporary file, so that a wide table's columns are not all open
    at once.
    """
    with tempfile.TemporaryFile(dir=scratch) as file:
        extents: list[list[tuple[int, int]]] = [[] for _ in streams]
        for stream, written in zip(streams, extents, strict=True):
            for arrays in stream:
                batch, start = pa.record_batch(arrays, [""] * len(arrays)), file.tell()
                with pa.ipc.new_stream(file, batch.schema) as writer:
                    writer.write_batch(batch)
                written.append((start, file.tell() - start))
        for pieces in zip(*extents, strict=True):
            arrays = []
            for start, size in pieces:
                file.seek(start)
                arrays += pa.ipc.open_stream(file.read(size)).read_next_batch().columns
            yield arrays


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _plain(array: pa.Array) -> pa.Array:
    """Returns the array without dictionary encoding, and text trimmed and without nulls."""
    array = _decoded(array)
    if array.type in _TEXT:
        return pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")
    return array
