"""This module reads a table whose rows are in several files: a folder, a pattern or a list."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset

from salient.convert.formats.table import Blocks, Table

# A place holds a row or line number in this many low bits, and its file's number above them.
_PLACE_BITS = 40
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_in(path: Path) -> dict[Path, dict[str, str]]:
    """Returns the files at a path or pattern, each with the columns that its folders give.

    As in Hive, a folder named `year=2024` gives its files a column `year` that holds 2024.
    """
    if path.is_file():
        return {path: {}}
    if path.is_dir():
        # Given a schema, Arrow opens no file. It skips names that start with . or _.
        listed = pa.dataset.dataset(path.absolute(), pa.schema([]), "ipc").files
        relative_paths = [
            Path(file).relative_to(path.absolute())
            for file in sorted(listed, key=_in_counting_order)
        ]
        files = {path / file: _partition(file.parent) for file in relative_paths}
    else:
        found = glob.glob(str(path), recursive=True)  # noqa: PTH207
        matches = [Path(file) for file in sorted(found, key=_in_counting_order)]
        if not matches:
            raise FileNotFoundError(f"{path} does not exist, and no file matches it.")
        files = {file: _partition(file.parent) for file in matches if file.is_file()}
        if not files:
            for folder in filter(Path.is_dir, matches):
                for file, keys in files_in(folder).items():
                    files[file] = _partition(folder) | keys
    # Spark writes empty files for empty partitions.
    files = {file: keys for file, keys in files.items() if file.stat().st_size > 0}
    if not files:
        raise ValueError(
            f"{path} is no ordinary file, and holds none that has rows. "
            "Name a file, a folder or a pattern. Save a pipe to a file first."
        )
    return files


def _in_counting_order(name: str) -> list[Any]:
    """Returns a sort key by which `part-2` comes before `part-10`."""
    return [
        int(piece) if position % 2 else piece
        for position, piece in enumerate(re.split("([0-9]+)", name))
    ]


def _partition(path: Path) -> dict[str, str]:
    """Returns the keys and values of the path's folders that are named as `key=value`."""
    pairs = [folder.split("=", 1) for folder in path.parts if "=" in folder]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


class MultiFileTable(Table):
    """This table concatenates several files, whose named columns may differ in order."""

    def __init__(self, path: Path, files: list[tuple[Table, dict[str, str]]]) -> None:
        self.path, self._files = path, files
        first, keys = files[0]
        self.names = first.names + [key for key in keys if key not in first.names]
        self.is_array, self.index, self.left_out = first.is_array, first.index, first.left_out
        self.named_index = first.named_index
        self.estimated_rows = sum(file.estimated_rows for file in self.parts)
        marks = {file.decimal for file in self.parts} - {None}
        if len(marks) > 1:
            raise ValueError(f"The files of {path} have different decimal marks.")
        self.decimal = next(iter(marks), None)
        for file, keys in files:
            if file.size is not None:
                raise ValueError(f"{file.path} is a sparse matrix, so it must be the only file.")
            names = file.names + [key for key in keys if key not in file.names]
            if sorted(names) != sorted(self.names):
                raise ValueError(
                    f"The files of {path} must have the same columns, but {first.path} has "
                    f"{_listing(first)}, and {file.path} has {_listing(file)}."
                )

    @property
    def parts(self) -> list[Table]:
        return [file for file, _ in self._files]

    def width_of(self, column: int) -> int:
        first = self._files[0][0]
        return first.width_of(column) if column < len(first.names) else 1

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        for number, (file, keys) in enumerate(self._files):
            if file.names == self.names[: len(file.names)]:
                in_file = {column: column for column in columns if column < len(file.names)}
            else:
                by_name = {name: column for column, name in enumerate(file.names)}
                in_file = {
                    wanted: by_name[self.names[wanted]]
                    for wanted in columns
                    if self.names[wanted] in by_name
                }
            for places, arrays in file.read(list(in_file.values()) or [0], most_rows):
                found = dict(zip(in_file, arrays, strict=False))
                yield (
                    places + (number << _PLACE_BITS),
                    [
                        found[wanted]
                        if wanted in found
                        else pa.repeat(keys[self.names[wanted]], len(places))
                        for wanted in columns
                    ],
                )

    def where(self, place: int) -> str:
        number, place_in_file = divmod(place, 1 << _PLACE_BITS)
        return self._files[number][0].where(place_in_file)


def _listing(table: Table) -> str:
    return str(table.names[:12]) if any(table.names) else f"{len(table.names)} without names"
