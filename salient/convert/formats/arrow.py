"""The formats that Arrow reads with their types: Parquet, Feather and JSON lines."""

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
# Reading a column of Parquet holds a page and a dictionary, each compressed and not.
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
            raise ValueError(f"{path} has several columns of one name: {self.names}.")
        self._widths: dict[int, int] = {}
        self._cell_bytes: dict[int, int] = {}
        self._measure([c for c, each in enumerate(schema.types) if not pa.types.is_primitive(each)])

    def width_of(self, column: int) -> int:
        return self._widths.get(column, 1)

    def fields_of(self, column: int) -> list[str]:
        kind = self._dataset.schema.types[column]
        return [field.name for field in kind] if pa.types.is_struct(kind) else []

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        row_bytes = sum(max(8 * self.width_of(c), self._cell_bytes.get(c, 0)) for c in columns)
        rows = self._workspace.rows_per_block(row_bytes, len(columns))
        if most_rows is None:
            return read_ahead(self._read(columns, rows, None))
        return self._read(columns, min(rows, most_rows), -(-most_rows // rows))

    def _read(self, columns: Sequence[int], rows: int, most_batches: int | None) -> Blocks:
        stored = [column for column in columns if self._range is None or column != self.index]
        names, done = [self.names[column] for column in stored or [0]], 0
        with self._naming_faults():
            for batch in self._batches(names, rows, most_batches):
                numbers = np.arange(done, done := done + len(batch[0]))
                found = dict(zip(stored, map(_plain, batch), strict=False))
                if self._range is not None and self.index is not None:
                    found[self.index] = pa.array(self._range[0] + self._range[1] * numbers)
                yield numbers + 1, [found[column] for column in columns]

    def _measure(self, columns: list[int]) -> None:
        """Those whose cells may be of any size."""
        for places, arrays in self._read(columns, _MEASURED_ROWS, 1) if columns else ():
            for column, array in zip(columns, arrays, strict=True):
                self._cell_bytes[column] = array.nbytes // len(places)
                if pa.types.is_nested(array.type):
                    self._widths[column] = len(array[0].as_py() or [0])
            return

    def _batches(self, names: list[str], rows: int, most: int | None) -> Iterator[list[pa.Array]]:
        """`most` says how many will be taken, if that is known."""
        if self._kind != "Parquet":
            options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
            for batch in self._dataset.to_batches(names, batch_size=rows, **options):
                yield from [batch.columns] * (batch.num_rows > 0)
            return
        # Not through the dataset, which would hold a whole row group, however large.
        with pa.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            step = max(16, self._workspace.memory // 8 // _BYTES_PER_OPEN_COLUMN)
            groups = [names[first : first + step] for first in range(0, len(names), step)]
            streams = [itertools.islice(_columns_of(file, each, rows), most) for each in groups]
            if len(streams) == 1:
                yield from streams[0]
            else:
                yield from _one_at_a_time(streams, self._workspace.scratch)

    def _find_index(self, pandas: dict[str, Any]) -> tuple[int, int] | None:
        """Notes pandas' index. One that is a range has no column: its start and step come back."""
        levels = [name for name in pandas.get("index_columns", ()) if name in self.names]
        self.named_index = [self.names.index(each) for each in levels if not each.startswith("__")]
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
        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            raise ValueError(f"{self.path} cannot be read as {self._kind}: {error}") from error


def _columns_of(file: Any, names: list[str], rows: int) -> Iterator[list[pa.Array]]:
    """In blocks of exactly `rows`, which Arrow cuts short where a dictionary changes."""
    held: list[pa.Array] = []
    for batch in file.iter_batches(rows, columns=names, use_threads=False):
        found = dict(zip(batch.schema.names, map(_decoded, batch.columns), strict=True))
        arrays = [found[name] for name in names]
        held = list(map(pa.concat_arrays, zip(held, arrays, strict=True))) if held else arrays
        if len(held[0]) >= rows:
            yield [each[:rows] for each in held]
            held = [each[rows:] for each in held if len(each) > rows]
    yield from [held] * bool(held)


def _one_at_a_time(
    streams: Sequence[Iterator[list[pa.Array]]], scratch: Path
) -> Iterator[list[pa.Array]]:
    """Joins the streams through a file, so that a wide table's columns are not all open."""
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
    array = _decoded(array)
    if array.type in _TEXT:
        return pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")
    return array
