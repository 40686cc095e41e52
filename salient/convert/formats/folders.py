"""A table whose rows lie in several files: a folder, a pattern or a list."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.dataset

from salient.convert.formats.table import Blocks, Table

# A place has its file's number above this many bits.
_PLACE_BITS = 40
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def files_in(path: Path) -> dict[Path, dict[str, str]]:
    """Each file, with the columns that its folders stand for, as `year=2024/` does."""
    if path.is_file():
        return {path: {}}
    if path.is_dir():
        # With a schema, no file is opened. Those that start with . or _ are passed over.
        listed = pa.dataset.dataset(path.absolute(), pa.schema([]), "ipc").files
        inner = [
            Path(each).relative_to(path.absolute())
            for each in sorted(listed, key=_in_counting_order)
        ]
        files = {path / each: _partition(each.parent) for each in inner}
    else:
        found = glob.glob(str(path), recursive=True)  # noqa: PTH207
        matches = [Path(each) for each in sorted(found, key=_in_counting_order)]
        if not matches:
            raise FileNotFoundError(f"{path} does not exist, and no file matches it.")
        files = {each: _partition(each.parent) for each in matches if each.is_file()}
        for folder in filter(Path.is_dir, [] if files else matches):
            files |= {file: _partition(folder) | keys for file, keys in files_in(folder).items()}
    # Spark writes empty files for empty parts.
    if not (files := {file: keys for file, keys in files.items() if file.stat().st_size > 0}):
        raise ValueError(f"{path} is no ordinary file, and holds none that has rows.")
    return files


def _in_counting_order(name: str) -> list[Any]:
    """Part 2 comes before part 10."""
    return [int(each) if n % 2 else each for n, each in enumerate(re.split("([0-9]+)", name))]


def _partition(path: Path) -> dict[str, str]:
    pairs = [folder.split("=", 1) for folder in path.parts if "=" in folder]
    return {unquote(key): "" if value == _HIVE_NULL else unquote(value) for key, value in pairs}


class MultiFileTable(Table):
    """Named columns may have another order in each file."""

    def __init__(self, path: Path, parts: list[tuple[Table, dict[str, str]]]) -> None:
        self.path, self._parts = path, parts
        first, keys = parts[0]
        self.names = first.names + [key for key in keys if key not in first.names]
        self.is_array, self.index, self.left_out = first.is_array, first.index, first.left_out
        self.named_index = first.named_index
        self.estimated_rows = sum(part.estimated_rows for part in self.parts)
        marks = {part.decimal for part in self.parts} - {None}
        if len(marks) > 1:
            raise ValueError(f"The files of {path} have different decimal marks.")
        self.decimal = next(iter(marks), None)
        for part, keys in parts:
            if part.size is not None:
                raise ValueError(f"{part.path} is a sparse matrix, so it must be the only file.")
            names = part.names + [key for key in keys if key not in part.names]
            if sorted(names) != sorted(self.names):
                raise ValueError(
                    f"The files of {path} must have the same columns, but {first.path} has "
                    f"{_listing(first)}, and {part.path} has {_listing(part)}."
                )

    @property
    def parts(self) -> list[Table]:
        return [part for part, _ in self._parts]

    def width_of(self, column: int) -> int:
        first = self._parts[0][0]
        return first.width_of(column) if column < len(first.names) else 1

    def read(self, columns: Sequence[int], most_rows: int | None = None) -> Blocks:
        for number, (part, keys) in enumerate(self._parts):
            if part.names == self.names[: len(part.names)]:
                inner = {column: column for column in columns if column < len(part.names)}
            else:
                by_name = {name: column for column, name in enumerate(part.names)}
                inner = {c: by_name[self.names[c]] for c in columns if self.names[c] in by_name}
            for places, arrays in part.read(list(inner.values()) or [0], most_rows):
                found = dict(zip(inner, arrays, strict=False))
                yield (
                    places + (number << _PLACE_BITS),
                    [
                        found[c] if c in found else pa.repeat(keys[self.names[c]], len(places))
                        for c in columns
                    ],
                )

    def where(self, place: int) -> str:
        number, inner = divmod(place, 1 << _PLACE_BITS)
        return self._parts[number][0].where(inner)


def _listing(table: Table) -> str:
    return str(table.names[:12]) if any(table.names) else f"{len(table.names)} without names"
