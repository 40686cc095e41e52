"""This module reads JSON lines, which have an object on each line."""

import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from salient.convert.streams import open_bytes, whole_lines

_BLOCK_BYTES = 1 << 20


class JsonLines:
    """This class reads JSON lines through the interface of a pyarrow dataset.

    It infers the schema from the whole file, whereas pyarrow would look only at the first block.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._rows, schemas = path, 0, []
        for table in self._tables(None):
            self._rows += table.num_rows
            if table.schema not in schemas:
                schemas.append(table.schema)
        self.schema = pa.unify_schemas(schemas, promote_options="permissive")

    def count_rows(self) -> int:
        return self._rows

    def to_batches(self, names: list[str], batch_size: int, **_: Any) -> Iterator[pa.RecordBatch]:
        for table in self._tables(self.schema):
            for batch in table.select(names).to_batches(batch_size):
                yield pa.record_batch(list(map(_composed, batch.columns)), names)

    def _tables(self, schema: pa.Schema | None) -> Iterator[pa.Table]:
        with open_bytes(self._path) as file:
            for block in filter(bytes.strip, whole_lines(file, _BLOCK_BYTES)):
                reading = pa.json.ReadOptions(use_threads=False, block_size=len(block) + 1)
                yield pa.json.read_json(io.BytesIO(block), reading, pa.json.ParseOptions(schema))


def _composed(array: pa.Array) -> pa.Array:
    """Returns text in Unicode's NFC form, so that an id has one spelling in every format."""
    if array.type != pa.string() or pc.all(pc.string_is_ascii(array)).as_py():
        return array
    # Before pyarrow 26, pc.utf8_normalize decomposes accents instead of composing them.
    texts = [unicodedata.normalize("NFC", text) if text else text for text in array.to_pylist()]
    return pa.array(texts, pa.string())
