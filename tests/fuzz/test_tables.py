"""Tables in every format that `salient convert` reads, with odd values or damaged bytes."""

import datetime
import decimal
import gzip
import io
import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse

import salient
from salient.convert.from_tables import convert_schema
from salient.convert.guess.flags import REPEATED, schema_of_flags
from salient.convert.guess.options import CHOICES
from salient.convert.options import ConvertOptions
from salient.store.inspecting import compare_checksums
from tests.fuzz.cases import EXTREMES, Case, damaged

pytestmark = pytest.mark.slow

EDGES = {
    "src": [0, 1, 2, 3, 4, 0],
    "dst": [1, 2, 3, 4, 0, 2],
    "weight": [0.5, 1.0, 2.0, 1.5, 1.0, 3.0],
    "time": [f"2024-01-1{day}" for day in range(6)],
}
NODES = {
    "id": [0, 1, 2, 3, 4],
    "age": [3.5, 1.0, 2.0, 8.0, 0.25],
    "label": [0, 1, 0, 2, 1],
    "split": ["train", "train", "valid", "test", ""],
}
WORDS = [
    *("", "NA", "nan", "inf", "1e999", "-0", "007", "1,5", "1.000,5", "9" * 30, "9" * 5000, "²"),
    *("٣", "é", "0000-00-00", "9999-12-31T23:59:59-23:59", "1/2/3", "12:00", "true", "1e18"),
    *map(str, EXTREMES),
]
MARKS = [*'",;\t| #%\n\r\0\x1a\ufeff\u2028', "\r\n", "//", '""']
PIECES = [*(each.encode() for each in WORDS + MARKS * 2), b"\xff", b"\x81", b"\xff\xfe"]
CELLS = [
    *(*EXTREMES, 2**64 - 1, 0.5, 1e308, float("nan"), None, True, "a", b"\xff", [], [1.0, 2.0]),
    *([None], ["a"], [[1]], {"a": 1}, decimal.Decimal("1.5"), datetime.timedelta(1)),
    *(datetime.date.max, datetime.datetime.min, datetime.time(1)),
]
DTYPES = [
    *("?", "i1", "u8", ">i4", "f2", ">f8", "g", "c8", "U3", "S3", "S0", "V4", "O", "i4,i4"),
    *("M8[Y]", "M8[as]", "m8[s]"),
]
SHAPES = [(), (0,), (0, 2), (5, 0), (2, 0), (5, 2), (6, 2), (2, 6), (6, 1), (5, 1, 1), (1,)]
COLUMNS = ["", "1", "2", "0", "99", "3-1", "1-99999999999", "²", "*", "[", ",", "age,age", *NODES]
COLUMN_FLAGS = {
    **dict.fromkeys(("src", "dst", "weight", "time"), (*COLUMNS, *EDGES)),
    **dict.fromkeys(("id", "label", "split", "features", "categorical"), COLUMNS),
    **dict.fromkeys(("relation", "edge_label", "edge_features"), (*COLUMNS, *EDGES)),
    **CHOICES,
    "make_split": ["0.4,0.3,0.3"],
    "hold_out": ["0.2,0.2"],
    "text_ids": [True],
    "edge_type": ["a,to,b", "a,to,a", "a,b"],
}
TEXT_FLAGS = {
    "header": [True, False],
    "delimiter": [",", "space", "1", "\\", ""],
    "decimal": [",", "."],
    "encoding": ["utf-16", "ascii", "utf-7", "idna", "hex", "unicode_escape", "undefined", "\0"],
    "comment": ["", "0", "(", "\n", " "],
    "date_format": ["%Y-%m-%d", "%", "%Y%Y", "%Q", ""],
}
STORE_FLAGS = {
    "undirected": [True],
    "self_loops": [True],
    "dtype": ["float16", "int8"],
    "reorder": [True],
    "compress": ["zstd"],
}


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def text(table, random):
    rows = [list(table), *map(list, zip(*table.values(), strict=True))]
    for _ in range(random.randrange(3)):
        random.choice(rows)[random.randrange(len(table))] = random.choice(WORDS)
    delimiter = random.choice(",;\t ")
    content = "".join(delimiter.join(map(str, row)) + "\n" for row in rows[random.random() < 0.2 :])
    content = content.encode(random.choice(["utf-8"] * 5 + ["utf-16"]))
    return gzip.compress(content, mtime=0) if random.random() < 0.15 else content


def matrix_market(table, random):
    kind = random.choice(["real general", "real symmetric", "integer general"])
    size = [random.choice([count] * 6 + [random.choice(WORDS)]) for count in ("5", "5", "2")]
    return f"%%MatrixMarket matrix coordinate {kind}\n{' '.join(size)}\n1 2 3\n5 1 1\n".encode()


def parquet(table, random):
    name, cell = random.choice(list(table)), random.choice(CELLS)
    cells = [random.choice([cell, cell, cell, None]) for _ in table[name]]
    column = pa.array(cells, pa.uint64() if cell == 2**64 - 1 else None)
    whole = pa.table(table | random.choice([{name: column}, {}]))[: random.choice([0, 9, 9, 9, 9])]
    return written(lambda file: pa.parquet.write_table(whole, file, random.choice([2, 9])))


def odd_array(random, shape=None):
    shape = random.choice(SHAPES) if shape is None else shape
    numbers = np.resize([0, 1, 2, random.choice([3, *EXTREMES])], shape)
    with np.errstate(all="ignore"):
        return np.array(
            numbers.astype(random.choice(DTYPES + ["i8"] * 9)), order=random.choice("CF")
        )


def npy(table, random):
    if random.random() < 0.8:
        array = random.choice([odd_array(random), np.arange(12).reshape(6, 2)])
        return written(lambda file: np.save(file, array))
    shape = tuple(random.choice(EXTREMES) for _ in range(2))
    header = {
        "descr": random.choice(DTYPES),
        "fortran_order": random.random() < 0.5,
        "shape": shape,
    }
    return written(lambda file: np.lib.format.write_array_header_1_0(file, header)) + bytes(99)


def npz(table, random, save=np.savez):
    name = random.choice(list(table))
    odd = odd_array(random, random.choice([None, np.shape(table[name])]))
    return written(lambda file: save(file, **table | random.choice([{name: odd}, {name: odd}, {}])))


def sparse(table, random):
    matrix = scipy.sparse.eye(5, k=1, format=random.choice(["csr", "csc", "coo"]))
    arrays = np.load(io.BytesIO(written(lambda file: scipy.sparse.save_npz(file, matrix))))
    return npz(dict(arrays), random, np.savez_compressed)


def some(flags, random):
    return {name: random.choice(each) for name, each in flags.items() if random.random() < 0.02}


@pytest.mark.parametrize("write", [text, matrix_market, parquet, npy, npz, sparse])
def test_a_table_converts_or_its_fault_is_named(write, fuzz, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It would take most of the time.
    edges, nodes, store = tmp_path / "edges", tmp_path / "nodes", tmp_path / "store"

    def make_case(random):
        is_nodes = write not in (matrix_market, sparse) and random.random() < 0.5
        content = write(NODES if is_nodes else EDGES, random)
        if random.random() < 0.5:
            content = damaged(content, random, PIECES if write in (text, matrix_market) else ())
        edges.write_text("0,1\n1,2\n")
        (nodes if is_nodes else edges).write_bytes(content)
        flags = [some(each, random) for each in (STORE_FLAGS, COLUMN_FLAGS, TEXT_FLAGS)]

        def attempt():
            given = flags[1] | flags[2] | {"edges": edges} | ({"nodes": nodes} if is_nodes else {})
            repeated = {key: [given.pop(key)] if key in given else [] for key in REPEATED}
            schema = schema_of_flags(given | repeated, print)
            convert_schema(schema, store, ConvertOptions(**flags[0]), overwrite=True)
            try:
                compare_checksums(store, lambda _: None)
                salient.load(store).to_pyg().validate()
            except ValueError as error:
                raise AssertionError("The conversion made a damaged store.") from error

        description = f"{'nodes' if is_nodes else 'edges'} {content!r:.300} with {flags}"
        return Case(description, attempt, (str(edges), str(nodes), "--"))

    fuzz(make_case, 200 if write is text else 60)
