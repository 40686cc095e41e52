"""The formats that Arrow reads with their types: Parquet, Feather and JSON lines."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from salient._arrays import Array
from salient.convert.streams import read_ahead
from salient.convert.tables.table import Table
from salient.convert.workspace import Workspace

PANDAS_INDEX = "__index_level_0__"
_FORMATS = {"Parquet": "parquet", "Feather": "ipc", "JSON lines": "json"}
# Reading a column of Parquet holds a page and a dictionary, each compressed and not.
_BYTES_PER_OPEN_COLUMN = 4 << 20
_TEXT = pa.string(), pa.large_string(), pa.string_view(), pa.null()


class ArrowTable(Table):
    def __init__(self, path: Path, kind: str, workspace: Workspace) -> None:
        self.path, self._kind, self._workspace = path, kind, workspace
        with self._naming_faults():
            self._dataset = pa.dataset.dataset(path, format=_FORMATS[kind])
            schema = self._dataset.schema
            self.names, self.estimated_rows = schema.names, self._dataset.count_rows()
            self._range = self._find_index(schema.pandas_metadata or {})
        if not self.names:
            raise ValueError(f"{path} is empty: it has no columns.")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{path} has several columns of one name: {self.names}.")
        self._widths: dict[int, int] = {}
        nested = [column for column, each in enumerate(schema.types) if pa.types.is_nested(each)]
        with self._naming_faults():
            for batch in self._batches([self.names[c] for c in nested], 1) if nested else ():
                cells = zip(nested, batch, strict=True)
                self._widths = {column: len(each[0].as_py() or [0]) for column, each in cells}
                break

    def width_of(self, column: int) -> int:
        return self._widths.get(column, 1)

    def read(self, columns: Sequence[int]) -> Iterator[tuple[Array, list[pa.Array]]]:
        return read_ahead(self._read(columns))

    def _read(self, columns: Sequence[int]) -> Iterator[tuple[Array, list[pa.Array]]]:
        rows = self._workspace.rows_per_block(8 * sum(map(self.width_of, columns)), len(columns))
        stored = [column for column in columns if self._range is None or column != self.index]
        done = 0
        with self._naming_faults():
            for batch in self._batches([self.names[column] for column in stored or [0]], rows):
                numbers = np.arange(done, done := done + len(batch[0]))
                found = dict(zip(stored, map(_plain, batch), strict=False))
                if self._range is not None and self.index is not None:
                    found[self.index] = pa.array(self._range[0] + self._range[1] * numbers)
                yield numbers + 1, [found[column] for column in columns]

    def _batches(self, names: list[str], rows: int) -> Iterator[list[pa.Array]]:
        if self._kind != "Parquet":
            options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
            for batch in self._dataset.to_batches(names, batch_size=rows, **options):
                arrays = map(_composed, batch.columns) if self._kind == "JSON lines" else batch
                yield from [list(arrays)] * (batch.num_rows > 0)
            return
        # Not through the dataset, which would hold a whole row group, however large.
        with pa.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
            step = max(16, self._workspace.memory // 8 // _BYTES_PER_OPEN_COLUMN)
            groups = [names[first : first + step] for first in range(0, len(names), step)]
            streams = [_columns_of(file, group, rows) for group in groups]
            if len(streams) == 1:
                yield from streams[0]
            else:
                yield from _side_by_side(streams, self._workspace.scratch)

    def _find_index(self, pandas: dict[str, Any]) -> tuple[int, int] | None:
        """Notes pandas' index. One that is a range has no column: its start and step come back."""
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
    for batch in file.iter_batches(rows, columns=names, use_threads=False):
        found = dict(zip(batch.schema.names, batch.columns, strict=True))
        yield [found[name] for name in names]


def _side_by_side(
    streams: list[Iterator[list[pa.Array]]], scratch: Path
) -> Iterator[list[pa.Array]]:
    """Runs one stream at a time, into a file, so that a wide table's columns are not all open."""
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


def _composed(array: pa.Array) -> pa.Array:
    """As all text files are, so that an accent apart from its letter makes no other id."""
    return pc.utf8_normalize(array, "NFC") if array.type == pa.string() else array


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type in _TEXT:
        return pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")
    return array
