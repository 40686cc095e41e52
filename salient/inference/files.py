"""This module writes rows to `.npy`, Parquet or CSV files, a piece at a time, under the user's
ids."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from torch import Tensor

from salient._arrays import Array
from salient._atomic import replacing
from salient._text import to_cell

_SUFFIXES = (".csv", ".parquet", ".npy")
_PIECE_BYTES = 32 << 20
_BYTES_PER_ID = 64


class IdColumn(NamedTuple):
    """An id column says which node each row is about. `to_ids` maps its values to the user's
    ids."""

    values: Array
    to_ids: Callable[[Array], Array] = np.asarray


@dataclass(frozen=True)
class OutputRows:
    """This holds a model's outputs, with the ids and column names under which to write them."""

    keys: dict[str, IdColumn]
    outputs: Tensor
    finish: Callable[[Tensor], Tensor]
    """This function turns some rows of `outputs` into the float32 matrix to write."""
    column: str
    """This is the prefix of the matrix's column names, to which a number or a class is added."""
    classes: Array | None = None
    """These classes name the columns. A table then also gets each row's most likely class."""
    names: list[str] | None = None
    """These name the columns where a row may have several labels."""

    def pieces(self) -> Iterator[tuple[dict[str, Array], Array]]:
        """Yields the ids and the values of some rows at a time. Without any rows it yields one
        empty piece, from which the columns' names are known."""
        step = max(1, _PIECE_BYTES // (4 * self.outputs.shape[1:].numel() + _BYTES_PER_ID))
        for start in range(0, len(self.outputs) or 1, step):
            piece = slice(start, start + step)
            keys = {name: key.to_ids(key.values[piece]) for name, key in self.keys.items()}
            yield keys, self.finish(self.outputs[piece]).numpy()


def files_for(path: Path) -> list[Path]:
    """Returns the files that writing to `path` makes. An array has no place for ids, so they go
    into a second file beside it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"The output's name must end in one of {list(_SUFFIXES)}, but is {path}.")
    return [path, path.with_suffix(".ids.npy")] if path.suffix.lower() == ".npy" else [path]


def write_rows(path: Path, rows: OutputRows) -> None:
    paths = files_for(path)
    with replacing(path) as file:
        if path.suffix.lower() != ".npy":
            _write_table(file, rows, is_csv=path.suffix.lower() == ".csv")
            return
        with replacing(paths[1]) as id_file:
            _write_arrays(file, id_file, rows)
            file.flush()  # A full disk must show before the ids are replaced.
            os.fsync(file.fileno())


def _write_arrays(file: IO[bytes], id_file: IO[bytes], rows: OutputRows) -> None:
    all_ids: list[Array] = []
    for keys, values in rows.pieces():
        ids = keys["id"]
        if not all_ids:
            shape = len(rows.outputs), values.shape[1]
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(values.tobytes())
        all_ids.append(ids.astype(str) if ids.dtype == object else ids)  # Objects need pickle.
    np.save(id_file, np.concatenate(all_ids), allow_pickle=False)


def _write_table(file: IO[bytes], rows: OutputRows, *, is_csv: bool) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    def cells(array: Array) -> Array:
        is_text = array.dtype.kind in "OU"
        return np.array(list(map(to_cell, array.tolist())), object) if is_csv and is_text else array

    def tables() -> Iterator[Any]:
        for keys, values in rows.pieces():
            columns = {name: cells(ids) for name, ids in keys.items()}
            if rows.classes is not None:
                # For a row of NaNs, argmax would name the first class.
                classes, is_unknown = cells(rows.classes), np.isnan(values).any(1)
                kind = pa.array(classes[:1]).type
                columns["prediction"] = pa.array(classes[values.argmax(1)], kind, mask=is_unknown)
            suffixes = rows.names or range(values.shape[1])
            if rows.classes is not None:
                suffixes = rows.classes.tolist()
            names = (
                [f"{rows.column}_{suffix}" for suffix in suffixes]
                if len(suffixes) > 1
                else [rows.column]
            )
            yield pa.table(columns | dict(zip(names, values.T, strict=True)))

    remaining = tables()
    first = next(remaining)
    kind = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    with kind(file, first.schema) as writer:
        writer.write_table(first)
        for table in remaining:
            writer.write_table(table)
