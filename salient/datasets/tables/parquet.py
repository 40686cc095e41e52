"""Parquet files."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from salient._arrays import Array
from salient.datasets.convert.workspace import Workspace
from salient.datasets.tables.table import Table


class ParquetTable(Table):
    def __init__(self, path: Path, workspace: Workspace) -> None:
        self.path, self._workspace = path, workspace
        with self._open() as file:
            self._schema = file.schema_arrow
            self.estimated_rows = file.metadata.num_rows
        self.names = self._schema.names
        if not self.names:
            raise ValueError(f"{path} is empty: it has no columns.")
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{path} has several columns of one name: {self.names}.")
        self._widths = [self._measure(column) for column in range(len(self.names))]

    def width_of(self, column: int) -> int:
        return self._widths[column]

    def read(self, columns: Sequence[int]) -> Iterator[tuple[Array, list[pa.Array]]]:
        rows = self._workspace.rows_per_block(8 * sum(map(self.width_of, columns)))
        names, done = [self._schema.names[column] for column in columns], 0
        with self._open() as file:
            for batch in file.iter_batches(rows, columns=names, use_threads=False):
                places = np.arange(done + 1, done + 1 + batch.num_rows)
                yield places, [_plain(batch.column(name)) for name in names]
                done += batch.num_rows

    def _measure(self, column: int) -> int:
        if not pa.types.is_nested(self._schema.types[column]):
            return 1
        with self._open() as file:
            for batch in file.iter_batches(1, columns=[self._schema.names[column]]):
                return len(batch.column(0)[0].as_py() or [0])
        return 1

    @contextlib.contextmanager
    def _open(self) -> Iterator[pa.parquet.ParquetFile]:
        # Buffered, so that a row group of any size is read piece by piece.
        try:
            with pa.parquet.ParquetFile(self.path, buffer_size=1 << 16, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise ValueError(f"{self.path} cannot be read as Parquet: {error}") from error


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if array.type in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
        return pc.utf8_trim_whitespace(array.cast(pa.string())).fill_null("")
    return array
