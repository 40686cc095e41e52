"""This module parses a block of delimited text on the calling thread."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.csv


def parse_block(
    text: bytes, types: Mapping[str, Any], parsing: Any = None, **converting: Any
) -> Any:
    """Parses whole lines without a header into an Arrow table with the columns in `types`."""
    reading = pa.csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=[*types])
    options = pa.csv.ConvertOptions(column_types=types, **converting)
    # On Python 3.10, read_csv would search the whole heap at every call, holding the GIL.
    return pa.csv.open_csv(pa.py_buffer(text), reading, parsing, options).read_all()
