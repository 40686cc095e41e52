"""Parsing a block of delimited text on the calling thread."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.csv


def parse_block(
    text: bytes, types: Mapping[str, Any], parsing: Any = None, **converting: Any
) -> Any:
    """A table with a column for each of `types`. `text` has whole lines, and no header."""
    reading = pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[*types])
    options = pa.csv.ConvertOptions(column_types=types, **converting)
    # Not read_csv, which on Python 3.10 searches the whole heap at every call, holding the GIL.
    return pa.csv.open_csv(pa.py_buffer(text), reading, parsing, options).read_all()
