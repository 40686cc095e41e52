"""JSON with an object on each line."""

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
    """In the form of a pyarrow dataset, which would know only the first block."""

    def __init__(self, path: Path) -> None:
        self._path, self._rows, schemas = path, 0, []
        for table in self._tables(None):
            self._rows += table.num_rows
            schemas += [table.schema] * (table.schema not in schemas)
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
    """As all text files are, so that an accent apart from its letter makes no other id."""
    if array.type != pa.string() or pc.all(pc.string_is_ascii(array)).as_py():
        return array
    # Not pc.utf8_normalize, which before pyarrow 26 takes accents apart instead.
    texts = [each and unicodedata.normalize("NFC", each) for each in array.to_pylist()]
    return pa.array(texts, pa.string())
